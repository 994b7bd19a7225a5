/* Frames and every message that a peer can send, in either mode. Messages come bare, since a
 * frame's CRCs would keep the fuzzer out of them. What is read must survive being written again. */
#include "base/hash.h"
#include "dataset/file_list.h"
#include "dataset/placement_map.h"
#include "fuzz/fuzz.h"
#include "image/crop_request.h"
#include "push/message.h"
#include "wire/calls.h"
#include "wire/control.h"
#include "wire/frame.h"
#include "wire/read_msg.h"

enum {
    FRAME_LIMIT = 4096
};

static emlio_span body_of(const emlio_bytes *frame)
{
    return (emlio_span){frame->data + EMLIO_FRAME_HEADER, frame->size - EMLIO_FRAME_HEADER};
}

/* Returns how many bytes made whole frames. */
static size_t feed(emlio_span stream, size_t step)
{
    emlio_frame_reader reader = {.limit = FRAME_LIMIT};
    emlio_error err = {0};
    emlio_bytes again = {0};
    emlio_frame frame;
    for (emlio_span rest = stream, piece; rest.size > 0;) {
        size_t wanted;
        uint8_t *space = emlio_frame_space(&reader, &wanted);
        REQUIRE(wanted > 0 && wanted <= FRAME_LIMIT &&
                emlio_span_take(&rest, EMLIO_MIN(EMLIO_MIN(wanted, step), rest.size), &piece));
        memcpy(space, piece.data, piece.size);
        if (!fuzz_ok(emlio_frame_filled(&reader, piece.size, &frame, &err), &err))
            break;
        if (frame.type != 0) {
            size_t start = emlio_frame_begin(&again);
            emlio_bytes_add(&again, frame.body.data, frame.body.size);
            emlio_frame_end(&again, start, (emlio_frame_type)frame.type);
        }
    }
    size_t whole = again.size;
    REQUIRE(emlio_span_equal(emlio_bytes_span(&again), (emlio_span){stream.data, whole}));
    emlio_bytes_free(&again);
    emlio_bytes_free(&reader.body);
    return whole;
}

static bool read_frames(emlio_span stream)
{
    size_t whole = feed(stream, SIZE_MAX);
    REQUIRE(feed(stream, 1 + stream.size % 7) == whole);
    return whole == stream.size;
}

static bool read_mended_frames(emlio_span stream)
{
    uint8_t *copy = fuzz_copy(stream);
    for (size_t at = 0, size; at + EMLIO_FRAME_HEADER <= stream.size;
         at += EMLIO_FRAME_HEADER + size) {
        uint8_t *header = copy + at;
        size = EMLIO_MIN(emlio_load32(header + 8), stream.size - at - EMLIO_FRAME_HEADER);
        emlio_store32(header + 12, emlio_crc32c(0, header + EMLIO_FRAME_HEADER, size));
        emlio_store32(header + 16, emlio_crc32c(0, header, 16));
    }
    bool sound = read_frames((emlio_span){copy, stream.size});
    free(copy);
    return sound;
}

static bool read_hello(emlio_span body)
{
    emlio_hello hello = {0}, copy = {0};
    emlio_error err = {0};
    if (!fuzz_ok(emlio_read_hello(body, &hello, &err), &err))
        return false;
    emlio_bytes frame = {0};
    emlio_write_hello(&frame, &hello);
    REQUIRE(emlio_read_hello(body_of(&frame), &copy, NULL) == EMLIO_OK &&
            copy.clock == hello.clock && copy.needs_token == hello.needs_token &&
            memcmp(copy.nonce, hello.nonce, sizeof copy.nonce) == 0);
    emlio_bytes_free(&frame);
    return fuzz_ok(
        emlio_answer_hello(&hello, "token", &(emlio_open){.protocol = EMLIO_PROTOCOL}, &err), &err);
}

static bool read_open(emlio_span body)
{
    emlio_open open, copy;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_read_open(body, &open, &err), &err))
        return false;
    emlio_bytes frame = {0};
    emlio_write_open(&frame, &open);
    REQUIRE(emlio_read_open(body_of(&frame), &copy, NULL) == EMLIO_OK &&
            strcmp(copy.dataset, open.dataset) == 0 && copy.snapshot == open.snapshot &&
            memcmp(copy.proof, open.proof, sizeof copy.proof) == 0);
    emlio_bytes_free(&frame);
    return true;
}

static bool read_notice(emlio_span body)
{
    uint64_t done, total;
    emlio_error err = {0};
    REQUIRE(emlio_read_error(body, &err) != EMLIO_OK && !strpbrk(err.message, "\n\r\x1b"));
    return err.status == EMLIO_EAUTH ||
           fuzz_ok(emlio_read_progress(body, &done, &total, &err), &err);
}

static void check_manifest(const emlio_manifest *manifest)
{
    emlio_placement_map extents;
    REQUIRE(emlio_placement_map_read(&extents, manifest));
    for (uint32_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        if (shard->count == 0)
            continue;
        REQUIRE(emlio_manifest_locate(manifest, shard->first + shard->count - 1) == i);
        if (extents.count > 0)
            emlio_placement_map_slot(&extents, manifest, i, shard->count - 1);
    }
    emlio_placement_map_free(&extents);
}

static bool read_opened(emlio_span body)
{
    emlio_manifest manifest = {0}, copy = {0};
    emlio_error err = {0};
    uint64_t snapshot;
    bool crops;
    bool sound = fuzz_ok(
        emlio_read_opened(body, "root", (emlio_windows){0}, &manifest, &snapshot, &crops, &err),
        &err);
    if (sound) {
        check_manifest(&manifest);
        emlio_bytes frame = {0};
        emlio_write_opened(&frame, &manifest, emlio_strvec_view(&manifest.datasets), false);
        emlio_status rc = emlio_read_opened(body_of(&frame), "root", (emlio_windows){0}, &copy,
                                            &snapshot, &crops, NULL);
        REQUIRE(rc == EMLIO_OK && copy.fingerprint == manifest.fingerprint &&
                copy.samples == manifest.samples);
        REQUIRE(emlio_check_opened(body, &manifest, NULL) == EMLIO_OK);
        emlio_bytes_free(&frame);
    }
    emlio_manifest_free(&manifest);
    emlio_manifest_free(&copy);
    return sound;
}

static bool read_wish(emlio_span wish)
{
    emlio_crop_request crops;
    emlio_box box;
    bool sound = emlio_crop_request_parse(wish, &crops) == EMLIO_OK;
    int32_t height = 1 + (int32_t)(emlio_hash_bytes(0, wish.data, wish.size) % 500), width = 375;
    if (sound && emlio_crop_request_region(&crops, wish.size, height, width, &box))
        REQUIRE(box.top >= 0 && box.left >= 0 && box.height > 0 && box.width > 0 &&
                box.top + box.height <= height && box.left + box.width <= width);
    emlio_crop_request_free(&crops);
    return sound;
}

static bool read_request(emlio_span body)
{
    enum {
        RECORDS = 10,
        TOKENS = 1000
    };
    emlio_shard shards[] = {
        {.encoding = &emlio_encoding_example, .count = RECORDS},
        {.encoding = &emlio_encoding_window, .tokens = {TOKENS, EMLIO_UINT16, .windows = {8, 8}}}};
    emlio_manifest manifest = {.shards = shards, .shard_count = EMLIO_COUNT(shards)};
    emlio_read_head head;
    emlio_strvec fields = {0};
    emlio_sample *items = NULL;
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_read_read(body, &manifest, &head, &fields, &items, &err), &err);
    for (uint32_t i = 0; sound && i < head.count; i++) {
        emlio_windows windows = emlio_windows_choose(shards[1].tokens.windows, head.windows);
        REQUIRE(items[i].shard == 0
                    ? items[i].record < RECORDS
                    : items[i].shard == 1 &&
                          (uint64_t)items[i].record * windows.stride + windows.length <= TOKENS);
    }
    REQUIRE(!sound || fuzz_lies_in(head.crops, body));
    emlio_strvec_free(&fields);
    free(items);
    return sound;
}

static bool read_data(emlio_span body)
{
    emlio_data_head head;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_read_data(body, &head, &err), &err))
        return false;
    uint64_t bytes = 0;
    for (uint32_t row = 0; row < head.count; row++) {
        emlio_sample item;
        emlio_data_row(&head, row, &item);
        bytes += item.size;
    }
    REQUIRE(head.count > 0 && bytes == head.bytes && bytes <= 2 * EMLIO_GIB);
    return true;
}

static bool read_call(emlio_span body)
{
    emlio_span rest = body;
    bool sound = emlio_take_op(&rest) != 0;
    for (emlio_block_request wish;
         sound && rest.size > 0 && (sound = emlio_take_block_request(&rest, &wish));)
        REQUIRE(fuzz_lies_in(wish.name, body) && wish.size > 0 &&
                wish.offset / EMLIO_BLOCK_SIZE == (wish.offset + wish.size - 1) / EMLIO_BLOCK_SIZE);
    return sound;
}

static bool read_fetched(emlio_span body)
{
    uint8_t first[3], second[5];
    emlio_block_range a = {.into = first, .size = sizeof first},
                      b = {.into = second, .size = sizeof second};
    emlio_error err = {0};
    if (emlio_read_answer(&body, &err) != EMLIO_OK) {
        REQUIRE(!strpbrk(err.message, "\n\r\x1b"));
        return false;
    }
    return fuzz_ok(emlio_read_fetched(body, (emlio_block_range *[]){&a, &b}, 2, &err), &err);
}

static bool read_sources(emlio_span body)
{
    emlio_sources_answer answer;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_read_sources(body, &answer, &err), &err))
        return false;
    REQUIRE(fuzz_lies_in(answer.root_name, body) && fuzz_lies_in(answer.sources, body));
    for (emlio_span source; answer.sources.size > 0;)
        REQUIRE(emlio_span_take_sized(&answer.sources, &source));
    return true;
}

static emlio_status visit_name(void *context, const char *name, const emlio_stat *stat,
                               emlio_error *err)
{
    (void)context;
    (void)err;
    REQUIRE(!strchr(name, '/') && stat->kind <= EMLIO_ENTRY_OTHER);
    return EMLIO_OK;
}

static bool read_listing(emlio_span body)
{
    emlio_file_list *inventory, *copy;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_file_list_decode(body, "", NULL, &inventory, &err), &err))
        return false;
    emlio_bytes again = {0};
    emlio_file_list_encode(inventory, &again);
    REQUIRE(emlio_file_list_decode(emlio_bytes_span(&again), "", NULL, &copy, NULL) == EMLIO_OK &&
            copy->digest == inventory->digest);
    for (size_t i = 0; i < inventory->count; i++) {
        REQUIRE(emlio_file_list_find_name(inventory, inventory->files[i].name) ==
                &inventory->files[i]);
        emlio_file_list_visit_folder(inventory, inventory->files[i].path, visit_name, NULL, NULL);
    }
    emlio_bytes_free(&again);
    emlio_file_list_release(copy);
    emlio_file_list_release(inventory);
    return true;
}

static bool unpack_push(emlio_span bytes)
{
    uint8_t *copy = fuzz_copy(bytes);
    size_t covered = bytes.size - EMLIO_PUSH_CRC_BYTES;
    if (bytes.size >= EMLIO_PUSH_CRC_BYTES)
        emlio_store32(copy + covered, emlio_crc32c(0, copy, covered));
    emlio_message message;
    emlio_error err = {0};
    bool sound = fuzz_ok(
        emlio_message_decode((emlio_span){copy, bytes.size}, fuzz_pool(), &message, &err), &err);
    free(copy);
    for (uint32_t i = 0; sound && message.raw && i < message.raw->count; i++) {
        const emlio_sample *item = &message.raw->samples[i].item;
        REQUIRE(item->size <= bytes.size && emlio_crc32c(0, item->data, item->size) == item->crc);
    }
    if (sound)
        check_manifest(&message.manifest);
    emlio_message_clear(&message);
    return sound;
}

const fuzz_parser fuzz_wire[] = {{'f', read_frames}, {'m', read_mended_frames}, {'h', read_hello},
                                 {'o', read_open},   {'n', read_notice},        {'O', read_opened},
                                 {'w', read_wish},   {'r', read_request},       {'d', read_data},
                                 {'c', read_call},   {'a', read_fetched},       {'l', read_listing},
                                 {'p', unpack_push}, {'s', read_sources},       {0}};
