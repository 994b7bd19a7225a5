#include "field/sample_ctx.h"

#include <inttypes.h>

#include "base/codec.h"
#include "base/text.h"
#include "format/json.h"
#include "format/packed.h"

emlio_status emlio_sample_ctx_find(const emlio_sample_ctx *a, const char *name, bool optional,
                                   emlio_value *value, emlio_error *err)
{
    const emlio_encoding *encoding = a->shard->encoding;
    emlio_span payload = a->payload;
    /* A packed line says more than the features that were made from it. */
    if (a->schema->packed_lines && encoding->has_features &&
        encoding->find(payload, EMLIO_PACKED_LINE, value, NULL) == EMLIO_OK) {
        encoding = &emlio_encoding_json;
        payload = value->bytes;
    }
    emlio_status rc = encoding->find(payload, name, value, err);
    return rc == EMLIO_END && !optional ? emlio_payload_fail_missing(encoding, payload, name, err)
                                        : rc;
}

emlio_status emlio_sample_ctx_bytes(emlio_sample_ctx *a, const char *name, const emlio_value *value,
                                    emlio_span *bytes, emlio_error *err)
{
    static const char *const kinds[] = {"values", "byte strings", "floats", "integers"};
    *bytes = value->bytes;
    if (value->kind == EMLIO_VALUE_JSON) {
        if (!emlio_json_is_string(value->bytes))
            return emlio_fail(err, EMLIO_EDATA,
                              "'%s' is %.*s, not a string; Json(name) gives any value", name,
                              (int)EMLIO_MIN(bytes->size, 40), (const char *)bytes->data);
        *bytes = emlio_json_text(value->bytes, &a->unescaped);
        return a->unescaped.failed ? emlio_fail_memory(err) : EMLIO_OK;
    }
    if (value->kind == EMLIO_VALUE_BYTES && value->count == 1)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA, "'%s' holds %" PRIu64 " %s, not one byte string%s", name,
                      value->count, kinds[value->kind],
                      value->kind > EMLIO_VALUE_BYTES
                          ? "; Array(name) gives numbers"
                          : "; Bytes and Text give lists with many=True");
}

emlio_status emlio_sample_ctx_find_bytes(emlio_sample_ctx *a, const char *name, emlio_span *bytes,
                                         emlio_error *err)
{
    emlio_value value;
    emlio_status rc = emlio_sample_ctx_find(a, name, false, &value, err);
    return rc == EMLIO_OK ? emlio_sample_ctx_bytes(a, name, &value, bytes, err) : rc;
}

emlio_status emlio_sample_ctx_inflate(emlio_sample_ctx *a, const char *name, emlio_span *bytes,
                                      emlio_error *err)
{
    static const char *const gzip[] = {".gz", NULL};
    if (!emlio_text_ends_any(name, gzip) || !emlio_codec_gzip.detect(*bytes))
        return EMLIO_OK;
    a->inflated.size = 0;
    emlio_status rc =
        emlio_decompress_span(&emlio_codec_gzip, *bytes, EMLIO_MAX_RECORD_LIMIT, &a->inflated, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", name);
    *bytes = emlio_bytes_span(&a->inflated);
    return rc;
}
