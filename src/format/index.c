#include "format/index.h"

#include <inttypes.h>

#include "base/hash.h"

enum {
    MAX_FIELDS = 4096
};

emlio_status emlio_index_add(emlio_index *index, uint64_t offset, uint64_t size, uint32_t check,
                             emlio_error *err)
{
    if (size > emlio_limit(EMLIO_LIMIT_RECORD))
        return emlio_fail_limit(err, EMLIO_LIMIT_RECORD, "a sample of %" PRIu64 " bytes is", size);
    if (index->count == UINT32_MAX)
        return emlio_fail(err, EMLIO_EDATA, "a shard holds at most %" PRIu32 " samples",
                          UINT32_MAX);
    emlio_record record = {offset, (uint32_t)size, check};
    emlio_bytes_add(&index->records, &record, sizeof record);
    index->count++;
    index->bytes += size;
    index->fingerprint = emlio_hash_number(index->fingerprint, size);
    return index->records.failed || index->tables.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

emlio_status emlio_index_add_field(emlio_index *index, emlio_span name, uint64_t bytes,
                                   emlio_error *err)
{
    /* A file may have millions of different names, so a full list is not searched. */
    if (index->fields.count == MAX_FIELDS)
        return EMLIO_OK;
    for (size_t i = 0; i < index->fields.count; i++) {
        if (emlio_span_equal(name, emlio_span_of(index->fields.items[i]))) {
            emlio_index_field_bytes(index)[i] += bytes;
            return EMLIO_OK;
        }
    }
    emlio_bytes_add(&index->field_bytes, &bytes, sizeof bytes);
    if (index->field_bytes.failed || !emlio_strvec_take(&index->fields, emlio_span_to_text(name)))
        return emlio_fail_memory(err);
    return EMLIO_OK;
}

bool emlio_index_records_are_valid(const emlio_index *index)
{
    return index->records.size == index->count * sizeof(emlio_record);
}

void emlio_index_shrink(emlio_index *index)
{
    emlio_bytes_shrink(&index->records);
    emlio_bytes_shrink(&index->tables);
}

void emlio_index_free(emlio_index *index)
{
    emlio_bytes_free(&index->records);
    emlio_bytes_free(&index->tables);
    emlio_bytes_free(&index->field_bytes);
    emlio_strvec_free(&index->fields);
    *index = (emlio_index){0};
}
