#include "format/tfrecord.h"

#include <inttypes.h>

#include "base/hash.h"
#include "format/container.h"

enum {
    FRAMING = EMLIO_TFRECORD_HEADER + EMLIO_TFRECORD_FOOTER,
    FIRST_RECORDS = 64,
    FIRST_RECORDS_AT_HAND = 1024,
    SAMPLING_STEP = 256
};
#define CRC_MASK 0xa282ead8U
#define FIRST_BYTES (256 * EMLIO_KIB)

static uint32_t load_crc(const uint8_t *masked)
{
    uint32_t rotated = emlio_load32(masked) - CRC_MASK;
    return rotated << 15 | rotated >> 17;
}

static bool has_valid_length(emlio_span head)
{
    return head.size >= EMLIO_TFRECORD_HEADER &&
           emlio_crc32c(0, head.data, 8) == load_crc(head.data + 8);
}

/* Names come from the first records, the last, and some in between. */
static bool is_sampled(const emlio_reader *reader, const emlio_index *index, uint64_t offset,
                       uint64_t size)
{
    uint64_t number = index->count;
    if (size > emlio_limit(EMLIO_LIMIT_RECORD))
        return false;
    if (number % SAMPLING_STEP == 0 || offset + FRAMING + size == reader->file_size)
        return true;
    if (number < FIRST_RECORDS && (offset < FIRST_BYTES || index->fields.count == 0))
        return true;
    return number < FIRST_RECORDS_AT_HAND && emlio_reader_holds(reader, offset, FRAMING + size);
}

static emlio_status add_fields(emlio_reader *reader, uint64_t offset, uint64_t size,
                               emlio_index *index, emlio_error *err)
{
    emlio_span payload = {.size = size};
    emlio_status rc = emlio_reader_peek(reader, offset + EMLIO_TFRECORD_HEADER,
                                        size + EMLIO_TFRECORD_FOOTER, &payload.data, err);
    if (rc != EMLIO_OK)
        return rc;
    /* Names from a damaged record beat none: reading it will then say what is wrong. */
    bool last_chance = index->fields.count == 0 && offset + FRAMING + size == reader->file_size;
    if (!emlio_example_valid(payload) ||
        (!last_chance && emlio_crc32c(0, payload.data, size) != load_crc(payload.data + size)))
        return EMLIO_OK;
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; rc == EMLIO_OK && emlio_example_next(&walk, &feature);)
        rc = emlio_index_add_field(index, feature.name, 0, err);
    return rc;
}

static emlio_status scan_record(emlio_reader *reader, uint64_t *offset, emlio_index *index,
                                emlio_error *err)
{
    uint64_t left = reader->file_size - *offset;
    if (left < FRAMING)
        return emlio_fail(err, EMLIO_EDATA, "the file is cut short: only %" PRIu64 " bytes remain",
                          left);
    const uint8_t *bytes;
    emlio_status rc = emlio_reader_peek(reader, *offset, EMLIO_TFRECORD_HEADER, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!has_valid_length((emlio_span){bytes, EMLIO_TFRECORD_HEADER}))
        return emlio_fail(err, EMLIO_EDATA, "the record's length is damaged: it fails its CRC");
    uint64_t size = emlio_load64(bytes);
    if (size > left - FRAMING)
        return emlio_fail(err, EMLIO_EDATA,
                          "the file is cut short: the record needs %" PRIu64 " bytes and %" PRIu64
                          " remain",
                          size, left - FRAMING);

    uint64_t footer = *offset + EMLIO_TFRECORD_HEADER + size;
    if (is_sampled(reader, index, *offset, size))
        rc = add_fields(reader, *offset, size, index, err);
    if (rc == EMLIO_OK)
        rc = emlio_reader_peek(reader, footer, EMLIO_TFRECORD_FOOTER, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    uint32_t crc = load_crc(bytes);
    index->fingerprint = emlio_hash_number(index->fingerprint, crc);
    rc = emlio_index_add(index, *offset, size, crc, err);
    if (rc == EMLIO_OK)
        *offset = footer + EMLIO_TFRECORD_FOOTER;
    return rc;
}

/* Checks the framing, but not the payloads. */
static emlio_status index_records(emlio_reader *reader, const emlio_hints *hints,
                                  emlio_index *index, emlio_error *err)
{
    (void)hints;
    reader->between = FRAMING;
    for (uint64_t offset = 0; offset < reader->file_size;) {
        emlio_status rc = scan_record(reader, &offset, index, err);
        if (rc != EMLIO_OK) {
            emlio_error_prefix(err, "record %" PRIu64 " at offset %" PRIu64, index->count, offset);
            return rc;
        }
    }
    return EMLIO_OK;
}

static bool recognise(emlio_file_view *file)
{
    return has_valid_length(file->head);
}

static void plan_record(const emlio_index *index, uint32_t number, const emlio_selection *selection,
                        emlio_read_plan *plan)
{
    const emlio_record *record = emlio_index_record(index, number);
    plan->position = record->offset;
    emlio_read_plan_run(plan, selection, record->offset + EMLIO_TFRECORD_HEADER, record->size,
                        record->check);
}

const emlio_container emlio_container_tfrecord = {
    .name = "tfrecord",
    .format = &emlio_format_tfrecord,
    .file_has_crcs = true,
    .recognise = recognise,
    .index = index_records,
    .is_valid = emlio_index_records_are_valid,
    .plan = plan_record,
};

static void append_with_crc(emlio_bytes *file, emlio_span bytes)
{
    uint32_t crc = emlio_crc32c(0, bytes.data, bytes.size);
    uint8_t masked[EMLIO_TFRECORD_FOOTER];
    emlio_store32(masked, (crc >> 15 | crc << 17) + CRC_MASK);
    emlio_bytes_add(file, bytes.data, bytes.size);
    emlio_bytes_add(file, masked, sizeof masked);
}

void emlio_tfrecord_append(emlio_bytes *file, emlio_span payload)
{
    uint8_t length[sizeof(uint64_t)];
    emlio_store64(length, payload.size);
    append_with_crc(file, (emlio_span){length, sizeof length});
    append_with_crc(file, payload);
}
