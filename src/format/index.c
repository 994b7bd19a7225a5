#include "format/index.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/limits.h"

enum {
    MOST_FIELDS = 4096
};

emlio_status emlio_index_add(emlio_index *index, uint64_t offset, uint64_t size, uint32_t check,
                             emlio_error *err)
{
    if (size > emlio_limit(EMLIO_LIMIT_RECORD))
        return emlio_fail_limit(err, EMLIO_LIMIT_RECORD, "a sample of %" PRIu64 " bytes is", size);
    if (emlio_index_count(index) == UINT32_MAX)
        return emlio_fail(err, EMLIO_EDATA, "a shard holds at most %" PRIu32 " samples",
                          UINT32_MAX);
    emlio_record record = {offset, (uint32_t)size, check};
    emlio_bytes_add(&index->records, &record, sizeof record);
    index->bytes += size;
    index->fingerprint = emlio_hash_number(index->fingerprint, size);
    return index->records.failed || index->tables.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

emlio_status emlio_index_add_field(emlio_index *index, emlio_span name, emlio_error *err)
{
    if (index->fields.count == MOST_FIELDS)
        return EMLIO_OK;
    for (size_t i = 0; i < index->fields.count; i++)
        if (emlio_span_equal(name, emlio_span_of(index->fields.items[i])))
            return EMLIO_OK;
    return emlio_strvec_take(&index->fields, emlio_span_to_text(name)) ? EMLIO_OK
                                                                       : emlio_fail_memory(err);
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
    emlio_strvec_free(&index->fields);
}
