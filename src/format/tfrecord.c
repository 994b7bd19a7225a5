#include "format/tfrecord.h"

#include <inttypes.h>

#include "base/hash.h"
#include "format/example.h"

enum {
    FRAMING = EMLIO_TFRECORD_HEADER + EMLIO_TFRECORD_FOOTER,
    SAMPLED_RECORDS = 64
};
#define SAMPLED_BYTES (256 * EMLIO_KIB)

static uint32_t load_crc(const uint8_t *masked)
{
    uint32_t rotated = emlio_load32(masked) - 0xa282ead8U;
    return rotated << 15 | rotated >> 17;
}

bool emlio_tfrecord_recognise(emlio_span head)
{
    return head.size >= EMLIO_TFRECORD_HEADER &&
           emlio_crc32c(0, head.data, 8) == load_crc(head.data + 8);
}

static emlio_status scan_record(emlio_scanner *scanner, uint64_t *offset, emlio_index *index,
                                emlio_error *err)
{
    uint64_t left = scanner->file_size - *offset;
    if (left < FRAMING)
        return emlio_fail(err, EMLIO_EDATA, "the file is cut short: only %" PRIu64 " bytes remain",
                          left);
    const uint8_t *bytes;
    emlio_status rc = emlio_scanner_peek(scanner, *offset, EMLIO_TFRECORD_HEADER, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!emlio_tfrecord_recognise((emlio_span){bytes, EMLIO_TFRECORD_HEADER}))
        return emlio_fail(err, EMLIO_EDATA, "the record's length is damaged: it fails its CRC");
    uint64_t size = emlio_load64(bytes);
    if (size > left - FRAMING)
        return emlio_fail(err, EMLIO_EDATA,
                          "the file is cut short: the record needs %" PRIu64 " bytes and %" PRIu64
                          " remain",
                          size, left - FRAMING);

    uint64_t footer = *offset + EMLIO_TFRECORD_HEADER + size;
    rc = emlio_scanner_peek(scanner, footer, EMLIO_TFRECORD_FOOTER, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    uint32_t crc = load_crc(bytes);
    index->fingerprint = emlio_hash_number(index->fingerprint, crc);
    rc = emlio_index_add(index, *offset, size, crc, err);
    if (rc == EMLIO_OK)
        *offset = footer + EMLIO_TFRECORD_FOOTER;
    return rc;
}

static emlio_status add_fields(emlio_span payload, emlio_index *index, emlio_error *err)
{
    if (!emlio_example_valid(payload))
        return EMLIO_OK;
    emlio_status rc = EMLIO_OK;
    emlio_example walk = emlio_example_begin(payload);
    for (emlio_feature feature; rc == EMLIO_OK && emlio_example_next(&walk, &feature);)
        rc = emlio_index_add_field(index, feature.name, err);
    return rc;
}

/* Reads a few records, and further ones only while none of them has been sound. */
static emlio_status sample_fields(emlio_scanner *scanner, emlio_index *index, emlio_error *err)
{
    uint64_t count = EMLIO_MIN(emlio_index_count(index), SAMPLED_RECORDS), sound_bytes = 0;
    emlio_status rc = EMLIO_OK;
    for (uint64_t i = 0; i < count && sound_bytes < SAMPLED_BYTES && rc == EMLIO_OK; i++) {
        const emlio_record *record = emlio_index_record(index, i);
        emlio_span payload = {.size = record->size};
        rc = emlio_scanner_peek(scanner, record->offset + EMLIO_TFRECORD_HEADER, payload.size,
                                &payload.data, err);
        if (rc != EMLIO_OK)
            break;
        bool sound = emlio_crc32c(0, payload.data, payload.size) == record->check;
        sound_bytes += sound ? payload.size : 0;
        /* Names from a damaged record beat none: reading it will then say what is wrong. */
        if (sound || (i + 1 == count && sound_bytes == 0))
            rc = add_fields(payload, index, err);
    }
    return rc;
}

emlio_status emlio_tfrecord_scan(emlio_scanner *scanner, emlio_index *index, emlio_error *err)
{
    for (uint64_t offset = 0; offset < scanner->file_size;) {
        emlio_status rc = scan_record(scanner, &offset, index, err);
        if (rc != EMLIO_OK) {
            emlio_error_prefix(err, "record %" PRIu64 " at offset %" PRIu64,
                               emlio_index_count(index), offset);
            return rc;
        }
    }
    return sample_fields(scanner, index, err);
}
