/* Frames and messages: whole, split and damaged. */
#include <stdlib.h>

#include "base/hash.h"
#include "net/socket.h"
#include "support/test.h"
#include "wire/control.h"
#include "wire/frame.h"
#include "wire/read_msg.h"

enum {
    TYPES = EMLIO_FRAME_DATA,
    MUTANTS = 20000
};

static emlio_manifest manifest;
static emlio_bytes messages[TYPES + 1]; /* a frame of each type */

static int write_messages(void **state)
{
    (void)state;
    emlio_manifest_add(
        &manifest,
        &(emlio_shard){"", "a.tar", &emlio_format_tar, .count = 9, .bytes = 900, .fingerprint = 1},
        NULL);
    emlio_manifest_add(&manifest,
                       &(emlio_shard){"", "cat", &emlio_format_folder, .count = 3, .bytes = 70000,
                                      .fingerprint = 2},
                       NULL);
    emlio_manifest_add(&manifest,
                       &(emlio_shard){"", "a.bin", &emlio_format_tokens,
                                      .tokens = {500, EMLIO_UINT16, .windows = {8, 4}}},
                       NULL);
    emlio_manifest_warn(&manifest, "a warning");
    emlio_names names = {2, (const char *[]){"image", "label"}};
    emlio_sample items[] = {{0, 8, .size = 5, .crc = 6}, {1, 2, .offset = 7, .damaged = true}};

    emlio_write_hello(&messages[EMLIO_FRAME_HELLO],
                      &(emlio_hello){1, 2, true, {3}, 4, .calls = true});
    emlio_write_open(&messages[EMLIO_FRAME_OPEN],
                     &(emlio_open){1, "train", true, true, {4}, 5, 6, true});
    emlio_write_progress(&messages[EMLIO_FRAME_PROGRESS], 3, 100000);
    emlio_write_opened(&messages[EMLIO_FRAME_OPENED], &manifest, names, false);
    emlio_write_error(&messages[EMLIO_FRAME_ERROR], &(emlio_error){EMLIO_EAUTH, "no"});
    emlio_write_read(&messages[EMLIO_FRAME_READ],
                     &(emlio_read_head){7, 2, true, false, {16, 0}, emlio_span_of("crops")}, names,
                     items);
    emlio_write_data(&messages[EMLIO_FRAME_DATA], &(emlio_data_head){.id = 7, .count = 2}, items);
    return 0;
}

static int free_messages(void **state)
{
    (void)state;
    emlio_manifest_free(&manifest);
    for (size_t i = 0; i <= TYPES; i++)
        emlio_bytes_free(&messages[i]);
    return 0;
}

static emlio_span body_of(const emlio_bytes *frame)
{
    return (emlio_span){frame->data + EMLIO_FRAME_HEADER, frame->size - EMLIO_FRAME_HEADER};
}

static emlio_status feed(emlio_frame_reader *reader, const uint8_t *data, size_t size,
                         emlio_frame *frame)
{
    emlio_status rc = EMLIO_OK;
    for (size_t wanted; size > 0 && rc == EMLIO_OK; data += wanted, size -= wanted) {
        uint8_t *space = emlio_frame_space(reader, &wanted);
        assert_true(wanted > 0);
        wanted = EMLIO_MIN(wanted, size);
        memcpy(space, data, wanted);
        rc = emlio_frame_filled(reader, wanted, frame, NULL);
    }
    return rc;
}

static void a_frame_may_be_split_at_any_byte(void **state)
{
    (void)state;
    emlio_frame_reader reader = {.limit = 4096};
    emlio_bytes empty = {0};
    emlio_frame_end(&empty, emlio_frame_begin(&empty), EMLIO_FRAME_READ);
    for (uint32_t type = 0; type <= TYPES; type++) {
        const emlio_bytes *sent = type ? &messages[type] : &empty;
        for (size_t at = 0; at < sent->size; at++) {
            emlio_frame frame = {0};
            assert_int_equal(feed(&reader, sent->data, at, &frame), EMLIO_OK);
            assert_int_equal(frame.type, 0);
            assert_int_equal(feed(&reader, sent->data + at, sent->size - at, &frame), EMLIO_OK);
            assert_int_equal(frame.type, type ? type : EMLIO_FRAME_READ);
            assert_true(emlio_span_equal(frame.body, body_of(sent)));
        }
    }
    emlio_bytes_free(&empty);
    emlio_bytes_free(&reader.body);
}

static emlio_status read_frame(const emlio_bytes *sent, size_t limit)
{
    emlio_frame_reader reader = {.limit = limit};
    emlio_frame frame;
    emlio_status rc = feed(&reader, sent->data, sent->size, &frame);
    emlio_bytes_free(&reader.body);
    return rc;
}

static void every_flipped_bit_and_oversized_frame_is_refused(void **state)
{
    (void)state;
    for (emlio_bytes *sent = &messages[1]; sent <= &messages[TYPES]; sent++) {
        assert_int_equal(read_frame(sent, body_of(sent).size), EMLIO_OK);
        assert_int_equal(read_frame(sent, body_of(sent).size - 1), EMLIO_ESOURCE);
        for (size_t bit = 0; bit < 8 * sent->size; bit++) {
            sent->data[bit / 8] ^= 1U << bit % 8;
            assert_int_equal(read_frame(sent, SIZE_MAX), EMLIO_ESOURCE);
            sent->data[bit / 8] ^= 1U << bit % 8;
        }
    }
}

static bool parse_opened(emlio_span body)
{
    emlio_manifest got = {0};
    uint64_t snapshot;
    bool sound = emlio_read_opened(body, "root", (emlio_windows){0}, &got, &snapshot,
                                   &(bool){false}, NULL) == EMLIO_OK;
    for (uint64_t i = 0; sound && got.samples > 0 && i < 2; i++) {
        uint64_t sample = i * (got.samples - 1);
        const emlio_shard *shard = &got.shards[emlio_manifest_locate(&got, sample)];
        assert_true(sample - shard->first < shard->count && shard->format);
    }
    emlio_manifest_free(&got);
    return sound;
}

static bool parse_read(emlio_span body)
{
    emlio_read_head head;
    emlio_strvec fields = {0};
    emlio_sample *items = NULL;
    bool sound = emlio_read_read(body, &manifest, &head, &fields, &items, NULL) == EMLIO_OK;
    for (uint32_t i = 0; sound && i < head.count; i++)
        assert_true(items[i].shard < manifest.shard_count &&
                    items[i].record < manifest.shards[items[i].shard].count);
    free(items);
    emlio_strvec_free(&fields);
    return sound;
}

static bool parse_data(emlio_span body)
{
    emlio_data_head head;
    if (emlio_read_data(body, &head, NULL) != EMLIO_OK)
        return false;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < head.count; i++) {
        emlio_sample item;
        emlio_data_row(&head, i, &item);
        bytes += item.size;
    }
    assert_true(bytes == head.bytes && bytes <= 2 * EMLIO_GIB);
    return true;
}

/* Whether the body is accepted. What is accepted must be safe to act on. */
static bool parse(uint32_t type, emlio_span body)
{
    emlio_hello hello;
    emlio_open open;
    emlio_error err;
    uint64_t done, total;
    switch (type) {
    case EMLIO_FRAME_HELLO:
        return emlio_read_hello(body, &hello, &err) == EMLIO_OK;
    case EMLIO_FRAME_OPEN:
        return emlio_read_open(body, &open, &err) == EMLIO_OK;
    case EMLIO_FRAME_PROGRESS:
        return emlio_read_progress(body, &done, &total, &err) == EMLIO_OK;
    case EMLIO_FRAME_OPENED:
        return parse_opened(body);
    case EMLIO_FRAME_ERROR:
        assert_int_not_equal(emlio_read_error(body, &err), EMLIO_OK);
        return err.status == EMLIO_EAUTH;
    case EMLIO_FRAME_READ:
        return parse_read(body);
    default:
        return parse_data(body);
    }
}

/* The copy has no spare byte, so that a sanitizer sees any read beyond it. */
static bool parse_mutant(uint32_t type, size_t size, unsigned changes, uint64_t seed)
{
    uint8_t *copy = malloc(size);
    if (!copy)
        abort();
    memcpy(copy, body_of(&messages[type]).data, size);
    for (unsigned i = 0; i < changes; i++) {
        uint64_t random = emlio_hash_number(seed, i);
        /* Half of the new bytes are msgpack's tags for sized values. */
        copy[(random >> 16) % size] = (uint8_t)(random & 256 ? random : 0xc0 + random % 32);
    }
    bool sound = parse(type, (emlio_span){copy, size});
    free(copy);
    return sound;
}

static void parsers_survive_mutation(void **state)
{
    (void)state;
    for (uint32_t type = 1; type <= TYPES; type++) {
        size_t size = body_of(&messages[type]).size, accepted = 0;
        assert_true(parse_mutant(type, size, 0, 0));
        assert_false(parse(type, emlio_span_of("")));
        /* A READ may end after any of its fields. */
        for (size_t kept = 1; kept < size; kept++)
            assert_true(!parse_mutant(type, kept, 0, 0) || type == EMLIO_FRAME_READ);
        for (unsigned seed = 0; seed < MUTANTS; seed++)
            accepted += parse_mutant(type, size, 1 + seed % 4, seed);
        assert_in_range(accepted, 1, MUTANTS - 1);
    }
}

static void claimed_sizes_and_deep_nesting_are_refused(void **state)
{
    (void)state;
    uint8_t nested[4000];
    memset(nested, 0x91, sizeof nested);
    nested[sizeof nested - 1] = 0;
    const emlio_span bodies[] = {emlio_span_of("\xdf\xff\xff\xff\xff"),
                                 emlio_span_of("\x81\xa1k\xdd\xff\xff\xff\xff"),
                                 emlio_span_of("\x81\xa1k\xc6\xff\xff\xff\xff"),
                                 {nested, sizeof nested}};
    for (uint32_t type = 1; type <= EMLIO_FRAME_ERROR; type++)
        for (size_t i = 0; i < EMLIO_COUNT(bodies); i++)
            assert_false(parse(type, bodies[i]));
}

static void addresses_are_parsed_or_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"host", "host:7420"},  {"host:1", "host:1"}, {"[::1]", "[::1]:7420"},
        {"[::1]:9", "[::1]:9"}, {":80", ":80"},       {"::1", NULL},
        {"host:", NULL},        {"host:65536", NULL}, {"host:-1", NULL},
        {"[::1", NULL},         {"[::1]x", NULL},     {"user@host", NULL},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_address address;
        char text[EMLIO_ADDRESS_TEXT];
        emlio_status rc = emlio_address_parse(emlio_span_of(cases[i][0]), &address, NULL);
        assert_int_equal(rc, cases[i][1] ? EMLIO_OK : EMLIO_EINVAL);
        if (rc == EMLIO_OK) {
            emlio_address_format(&address, text);
            assert_string_equal(text, cases[i][1]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_may_be_split_at_any_byte),
        cmocka_unit_test(every_flipped_bit_and_oversized_frame_is_refused),
        cmocka_unit_test(parsers_survive_mutation),
        cmocka_unit_test(claimed_sizes_and_deep_nesting_are_refused),
        cmocka_unit_test(addresses_are_parsed_or_refused),
    };
    return cmocka_run_group_tests(tests, write_messages, free_messages);
}
