/* TFRecord framing, and Examples. */
#include "base/hash.h"
#include "format/encoding.h"
#include "format/tfrecord.h"
#include "fuzz/fuzz.h"

static void mend_lengths(uint8_t *file, size_t size)
{
    for (size_t at = 0; at + EMLIO_TFRECORD_HEADER <= size;) {
        uint32_t crc = emlio_crc32c(0, file + at, 8);
        emlio_store32(file + at + 8, (crc >> 15 | crc << 17) + 0xa282ead8U);
        at += EMLIO_TFRECORD_HEADER + EMLIO_MIN(emlio_load64(file + at), size) +
              EMLIO_TFRECORD_FOOTER;
    }
}

/* The records must cover the file, and a sound one must be what our writer makes of its payload. */
static bool index_file(emlio_span file)
{
    emlio_index index;
    bool sound = fuzz_scan(file, &emlio_container_tfrecord, EMLIO_NO_DTYPE, &index);
    emlio_span rest = file, framed;
    for (uint64_t i = 0; sound && i < index.count; i++) {
        const emlio_record *record = emlio_index_record(&index, i);
        REQUIRE(record->offset == file.size - rest.size &&
                emlio_span_take(&rest, EMLIO_TFRECORD_HEADER + record->size + EMLIO_TFRECORD_FOOTER,
                                &framed));
        emlio_span payload = {framed.data + EMLIO_TFRECORD_HEADER, record->size};
        emlio_bytes again = {0};
        emlio_tfrecord_append(&again, payload);
        REQUIRE(emlio_span_equal(emlio_bytes_span(&again), framed) ==
                (emlio_crc32c(0, payload.data, payload.size) == record->check));
        emlio_bytes_free(&again);
    }
    REQUIRE(!sound || rest.size == 0);
    emlio_index_free(&index);
    return sound;
}

static bool index_mended_file(emlio_span file)
{
    uint8_t *copy = fuzz_copy(file);
    mend_lengths(copy, file.size);
    bool sound = index_file((emlio_span){copy, file.size});
    free(copy);
    return sound;
}

static void check_feature(const emlio_feature *feature)
{
    emlio_value value;
    emlio_feature_values contents = {0};
    if (!emlio_feature_value(feature, &value))
        return;
    size_t width = value.kind == EMLIO_VALUE_BYTES    ? sizeof(emlio_span)
                   : value.kind == EMLIO_VALUE_FLOATS ? sizeof(float)
                                                      : sizeof(int64_t);
    REQUIRE(emlio_feature_read_values(feature, &contents) &&
            contents.values.size == value.count * width);
    emlio_feature_values_free(&contents);
}

/* A daemon cuts an Example down to what is asked for. That must find what the whole would. */
static void check_selection(emlio_span payload)
{
    static const char *const names[] = {"label", "image"};
    uint8_t *copy = fuzz_copy(payload);
    emlio_selection selection = {.names = {EMLIO_COUNT(names), names}};
    emlio_span cut = {copy, emlio_encoding_example.narrow(&selection, copy, payload.size)};
    REQUIRE(cut.size <= payload.size);
    for (size_t i = 0; i < EMLIO_COUNT(names); i++) {
        emlio_value a, b;
        emlio_status rc = emlio_encoding_example.find(payload, names[i], &a, NULL);
        REQUIRE(emlio_encoding_example.find(cut, names[i], &b, NULL) == rc);
        REQUIRE(rc != EMLIO_OK || emlio_span_equal(a.feature.entry, b.feature.entry));
    }
    free(copy);
}

static bool read_example(emlio_span payload)
{
    emlio_bytes again = {0};
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; emlio_example_next(&walk, &feature);) {
        REQUIRE(fuzz_lies_in(feature.entry, payload) && fuzz_lies_in(feature.name, feature.entry));
        check_feature(&feature);
        emlio_example_append(&again, &feature);
    }
    REQUIRE(emlio_example_valid(emlio_bytes_span(&again)));
    emlio_bytes_free(&again);
    check_selection(payload);
    return fuzz_fields(&emlio_format_tfrecord, payload);
}

const fuzz_parser fuzz_tfrecord[] = {
    {'f', index_file}, {'m', index_mended_file}, {'e', read_example}, {0}};
