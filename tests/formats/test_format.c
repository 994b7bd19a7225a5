/* The parsers, on sound input and on seeded damage to it. Damaged input always lies in an
 * allocation of its exact size, so that a sanitizer sees any read past it. */

#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "format/encoding.h"
#include "format/members.h"
#include "format/recognise.h"
#include "support/test.h"

enum {
    TAR_BLOCK = 512,
    ROUNDS = 20000,
    SAMPLES = 3
};

static const char *const wanted[] = {"label", "image"};
static const emlio_selection labels = {.names = {1, wanted}};
static const emlio_selection both = {.names = {2, wanted}};

static size_t draw(uint64_t *seed, size_t below)
{
    return emlio_hash_number(1, ++*seed) % below;
}

static uint8_t *copy_of(const emlio_bytes *bytes, size_t size)
{
    uint8_t *copy = malloc(EMLIO_MAX(size, 1));
    if (!copy || !bytes->data)
        abort();
    return memcpy(copy, bytes->data, size);
}

/* A copy for free() with a few bytes changed, and at times cut short. */
static uint8_t *damage(const emlio_bytes *sound, uint64_t *seed, size_t *size)
{
    static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff, '0', '7', '9', ' ', '/', '.'};
    *size = draw(seed, 4) ? sound->size : draw(seed, sound->size);
    uint8_t *copy = copy_of(sound, *size);
    for (size_t changes = 1 + draw(seed, 4); changes > 0 && *size > 0; changes--) {
        uint8_t byte = draw(seed, 2) ? edges[draw(seed, sizeof edges)] : (uint8_t)draw(seed, 256);
        copy[draw(seed, *size)] = byte;
    }
    return copy;
}

static void assert_within(emlio_span part, emlio_span whole)
{
    assert_true(part.data >= whole.data && part.size <= whole.size);
    assert_true((size_t)(part.data - whole.data) <= whole.size - part.size);
}

static emlio_status read_span(void *context, uint64_t offset, size_t size, uint8_t *into,
                              emlio_error *err)
{
    (void)err;
    const emlio_span *file = context;
    assert_true(offset <= file->size && size <= file->size - offset);
    memcpy(into, file->data + offset, size);
    return EMLIO_OK;
}

/* Whether the file was accepted; then `index` is for the caller to free. */
static bool scan(emlio_span file, const emlio_container *container, emlio_index *index)
{
    emlio_reader scanner = {read_span, &file, .file_size = file.size};
    emlio_error err = {0};
    emlio_content what = {0};
    emlio_file_view view = {.name = "shard", .size = file.size, .head = file};
    assert_true(emlio_recognise_content(&view, &what) == container || what.text);
    *index = (emlio_index){.container = container};
    emlio_status rc = container->index(&scanner, &EMLIO_NO_HINTS, index, &err);
    emlio_reader_free(&scanner);
    if (rc != EMLIO_OK) {
        assert_int_equal(rc, EMLIO_EDATA);
        assert_non_null(strstr(err.message, "offset"));
        emlio_index_free(index);
    }
    return rc == EMLIO_OK;
}

static emlio_bytes make_example(void)
{
    static const char *const entries[] = {
        "\x0a\x05image\x12\x07\x0a\x05\x0a\x03jpg",
        "\x0a\x05label\x12\x06\x1a\x04\x0a\x02\xac\x02\x4b\x08\x01\x4c",
        "\x12\x0d\x12\x0b\x0dwxyz\x0a\x04wxyz\x0a\x01x",
    };
    emlio_bytes example = {0};
    for (size_t i = 0; i < EMLIO_COUNT(entries); i++)
        emlio_example_append(&example, &(emlio_feature){.entry = emlio_span_of(entries[i])});
    return example;
}

static void add_with_crc(emlio_bytes *file, emlio_span bytes)
{
    uint32_t crc = emlio_crc32c(0, bytes.data, bytes.size);
    uint8_t masked[4];
    emlio_store32(masked, (crc >> 15 | crc << 17) + 0xa282ead8U);
    emlio_bytes_add(file, bytes.data, bytes.size);
    emlio_bytes_add(file, masked, sizeof masked);
}

static void add_record(emlio_bytes *file, uint64_t claimed_size, emlio_span payload)
{
    uint8_t length[8];
    emlio_store64(length, claimed_size);
    add_with_crc(file, (emlio_span){length, sizeof length});
    add_with_crc(file, payload);
}

static emlio_bytes make_tfrecord(void)
{
    emlio_bytes file = {0}, example = make_example();
    for (int i = 0; i < SAMPLES; i++)
        add_record(&file, example.size, emlio_bytes_span(&example));
    emlio_bytes_free(&example);
    return file;
}

static void seal(uint8_t *header)
{
    unsigned sum = 0;
    memset(header + 148, ' ', 8);
    for (size_t i = 0; i < TAR_BLOCK; i++)
        sum += header[i];
    snprintf((char *)header + 148, 8, "%06o", sum & 0777777);
}

static void add_member(emlio_bytes *file, char type, const char *name, const char *content)
{
    char blocks[2][TAR_BLOCK] = {{0}};
    snprintf(blocks[0], 100, "%s", name);
    snprintf(blocks[0] + 124, 12, "%011o", (unsigned)strlen(content));
    blocks[0][156] = type;
    snprintf(blocks[0] + 257, 6, "ustar");
    seal((uint8_t *)blocks[0]);
    snprintf(blocks[1], sizeof blocks[1], "%s", content);
    emlio_bytes_add(file, blocks, sizeof blocks);
}

/* Every other block is a header. */
static emlio_bytes make_tar(void)
{
    static const uint8_t end[2 * TAR_BLOCK];
    emlio_bytes file = {0};
    add_member(&file, '0', "a.jpg", "picture");
    add_member(&file, 'x', "pax", "14 path=b.jpg\n10 size=7\n");
    add_member(&file, '0', "short", "picture");
    add_member(&file, 'L', "gnu", "long/c.jpg");
    add_member(&file, '0', "short", "picture");
    add_member(&file, '0', "a.cls", "300");
    emlio_bytes_add(&file, end, sizeof end);
    return file;
}

static void cut_tfrecords_pass_only_between_records(void **state)
{
    (void)state;
    emlio_bytes file = make_tfrecord();
    size_t stride = file.size / SAMPLES;
    for (size_t size = 0; size <= file.size; size++) {
        emlio_index index;
        bool accepted = scan((emlio_span){file.data, size}, &emlio_container_tfrecord, &index);
        assert_int_equal(accepted, size % stride == 0);
        if (accepted) {
            assert_int_equal(index.count, size / stride);
            emlio_index_free(&index);
        }
    }
    emlio_bytes_free(&file);
}

static void huge_lengths_with_sound_crcs_are_refused(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < 64; i++) {
        emlio_bytes file = {0};
        emlio_index index;
        add_record(&file, i < 32 ? UINT64_MAX - i : (UINT64_C(1) << i) + 1, emlio_span_of("x"));
        assert_false(scan(emlio_bytes_span(&file), &emlio_container_tfrecord, &index));
        emlio_bytes_free(&file);
    }
}

static void damaged_tfrecords_never_lose_a_record(void **state)
{
    (void)state;
    emlio_bytes sound = make_tfrecord();
    size_t accepted = 0, size;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        uint8_t *file = damage(&sound, &seed, &size);
        emlio_index index;
        if (scan((emlio_span){file, size}, &emlio_container_tfrecord, &index)) {
            assert_int_equal(index.count * (sound.size / SAMPLES), size);
            emlio_index_free(&index);
            accepted++;
        }
        free(file);
    }
    assert_in_range(accepted, 1, ROUNDS - 1);
    emlio_bytes_free(&sound);
}

static bool find(const emlio_encoding *encoding, emlio_span payload, const char *name,
                 emlio_value *value)
{
    emlio_error err;
    if (encoding->find(payload, name, value, &err) != EMLIO_OK)
        return false;
    if (value->kind == EMLIO_VALUE_BYTES && value->count > 0)
        assert_within(value->bytes, payload);
    return true;
}

static void cutting_a_damaged_example_down_keeps_its_answer(void **state)
{
    (void)state;
    const emlio_encoding *encoding = &emlio_encoding_example;
    emlio_bytes sound = make_example();
    emlio_value before = {0}, after = {0};
    assert_true(find(encoding, emlio_bytes_span(&sound), "label", &before));
    assert_int_equal(before.number, 300);
    size_t answered = 0, size;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        uint8_t *payload = damage(&sound, &seed, &size);
        answered += find(encoding, (emlio_span){payload, size}, "image", &before);
        answered += find(encoding, (emlio_span){payload, size}, "x", &before);
        bool found = find(encoding, (emlio_span){payload, size}, "label", &before);
        size_t kept = encoding->narrow(&labels, payload, size);
        assert_true(kept <= size);
        assert_int_equal(find(encoding, (emlio_span){payload, kept}, "label", &after), found);
        if (found)
            assert_true(before.kind == after.kind && before.count == after.count &&
                        before.number == after.number);
        free(payload);
    }
    assert_true(answered > 0);
    emlio_bytes_free(&sound);
}

static void cut_tars_pass_only_with_an_end_marker(void **state)
{
    (void)state;
    emlio_bytes file = make_tar();
    for (size_t size = 0; size <= file.size; size++) {
        emlio_index index;
        bool accepted = scan((emlio_span){file.data, size}, &emlio_container_tar, &index);
        assert_int_equal(accepted, size >= file.size - TAR_BLOCK);
        if (accepted) {
            assert_int_equal(index.count, SAMPLES);
            emlio_index_free(&index);
        }
    }
    emlio_bytes_free(&file);
}

static void assert_members_within(const emlio_index *index, size_t file_size)
{
    for (uint64_t i = 0; i < index->count; i++) {
        const emlio_record *record = emlio_index_record(index, i);
        emlio_members members = emlio_members_of_record(index, record);
        uint64_t total = 0;
        for (emlio_member member; emlio_members_next(&members, &member); total += member.size)
            assert_true(member.offset <= file_size && member.size <= file_size - member.offset);
        assert_int_equal(total, record->size);
    }
}

/* Checksums are mended, or little damage would get past them. */
static void damaged_tars_give_only_members_within_the_file(void **state)
{
    (void)state;
    static const size_t places[] = {0, 1, 124, 133, 134, 135, 156, 345, 512, 513, 514, 526, 534};
    static const char bytes[] = "\0\x80\xff 01579xgLKS/.\n";
    const size_t pair = 2 * (size_t)TAR_BLOCK;
    emlio_bytes sound = make_tar();
    size_t accepted = 0, size;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        uint8_t *file = damage(&sound, &seed, &size);
        for (size_t at = 0; at + 2 * pair <= size; at += pair) {
            size_t place = places[draw(&seed, EMLIO_COUNT(places))];
            if (draw(&seed, 3) == 0)
                file[at + place] = (uint8_t)bytes[draw(&seed, sizeof bytes)];
            seal(file + at);
        }
        emlio_index index;
        if (scan((emlio_span){file, size}, &emlio_container_tar, &index)) {
            assert_members_within(&index, size);
            emlio_index_free(&index);
            accepted++;
        }
        free(file);
    }
    assert_in_range(accepted, 1, ROUNDS - 1);
    emlio_bytes_free(&sound);
}

static void damaged_member_tables_give_only_bytes_within_the_payload(void **state)
{
    (void)state;
    emlio_bytes file = make_tar(), sound = {0};
    emlio_index index;
    assert_true(scan(emlio_bytes_span(&file), &emlio_container_tar, &index));
    emlio_read_plan plan = {0};
    assert_true(emlio_read_plan_make(&plan, &index, 0, &both));
    assert_int_equal(plan.pieces.count, 3);
    assert_int_equal(plan.size, plan.scratch.size + 10);
    emlio_bytes_add(&sound, plan.scratch.data, plan.scratch.size);
    emlio_read_plan_free(&plan);
    emlio_bytes_add(&sound, "picture300", 10);

    size_t answered = 0, size;
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        uint8_t *data = damage(&sound, &seed, &size);
        emlio_span payload = {data, size},
                   key = emlio_payload_key(&emlio_encoding_members, payload);
        emlio_value value;
        for (size_t i = 0; i < EMLIO_COUNT(wanted); i++)
            answered += find(&emlio_encoding_members, payload, wanted[i], &value);
        if (key.size > 0)
            assert_within(key, payload);
        free(data);
    }
    assert_in_range(answered, 1, 2 * ROUNDS - 1);
    emlio_bytes_free(&sound);
    emlio_index_free(&index);
    emlio_bytes_free(&file);
}

static void names_too_long_for_a_payload_are_refused(void **state)
{
    (void)state;
    const size_t size = 17 * EMLIO_MIB;
    uint8_t *name = calloc(size, 1);
    emlio_member member = {.name = {name, name ? size : 0}};
    emlio_index index = {0};
    emlio_status rc = emlio_members_add(&index, emlio_span_of("key"), &member, 1, 0, NULL);
    emlio_index_free(&index);
    free(name);
    assert_int_equal(rc, EMLIO_EDATA);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cut_tfrecords_pass_only_between_records),
        cmocka_unit_test(huge_lengths_with_sound_crcs_are_refused),
        cmocka_unit_test(damaged_tfrecords_never_lose_a_record),
        cmocka_unit_test(cutting_a_damaged_example_down_keeps_its_answer),
        cmocka_unit_test(cut_tars_pass_only_with_an_end_marker),
        cmocka_unit_test(damaged_tars_give_only_members_within_the_file),
        cmocka_unit_test(damaged_member_tables_give_only_bytes_within_the_payload),
        cmocka_unit_test(names_too_long_for_a_payload_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
