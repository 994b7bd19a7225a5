#include "field/assembler.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/codec.h"
#include "base/text.h"
#include "base/unicode.h"
#include "format/json.h"
#include "format/packed.h"
#include "plan/random_draws.h"

struct emlio_assembler {
    const emlio_batch_schema *schema;
    emlio_buffer_pool *pool;
    emlio_shared_decode decoded;
    void *states[]; /* by field; of those that share one, the first owns it */
};

static size_t state_owner(const emlio_batch_schema *schema, size_t field)
{
    size_t first = 0;
    while (schema->fields[first]->type->thread_state != schema->fields[field]->type->thread_state)
        first++;
    return first;
}

emlio_assembler *emlio_assembler_new(const emlio_batch_schema *schema, emlio_buffer_pool *pool)
{
    emlio_assembler *self = calloc(1, sizeof *self + schema->count * sizeof *self->states);
    if (!self)
        return NULL;
    self->schema = schema;
    self->pool = pool;
    for (size_t i = 0; i < schema->count; i++) {
        const emlio_thread_state_type *type = schema->fields[i]->type->thread_state;
        if (!type)
            continue;
        size_t owner = state_owner(schema, i);
        self->states[i] = owner == i ? calloc(1, type->size) : self->states[owner];
        if (!self->states[i]) {
            emlio_assembler_free(self);
            return NULL;
        }
    }
    return self;
}

void emlio_assembler_free(emlio_assembler *self)
{
    if (!self)
        return;
    emlio_shared_decode_clear(&self->decoded);
    for (size_t i = 0; i < self->schema->count; i++) {
        if (self->states[i] && state_owner(self->schema, i) == i) {
            self->schema->fields[i]->type->thread_state->clear(self->states[i]);
            free(self->states[i]);
        }
    }
    free(self);
}

static void name_sample(const emlio_sample_ctx *ctx, emlio_span key, emlio_error *err)
{
    const emlio_shard *shard = ctx->shard;
    const emlio_sample *sample = ctx->sample;
    const char *slash = *shard->root && *emlio_text_basename(shard->root) ? "/" : "";
    uint64_t number = shard->first + sample->record;
    int length = (int)key.size;
    if (shard->format->file_per_sample)
        emlio_error_prefix(err, "%s%s%.*s: sample %" PRIu64 " at offset 0", shard->root, slash,
                           length, (const char *)key.data, number);
    else if (shard->encoding->has_members)
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " (%.*s) at offset %" PRIu64, shard->root,
                           slash, shard->name, number, length, (const char *)key.data,
                           sample->offset);
    else if (shard->encoding->is_json)
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " at line %" PRIu64, shard->root, slash,
                           shard->name, number, sample->offset);
    else
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " (%s %" PRIu32 ") at offset %" PRIu64,
                           shard->root, slash, shard->name, number, shard->encoding->unit,
                           sample->record, sample->offset);
}

static emlio_status fail_damaged(const emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_span reason = ctx->payload, key = reason, separator;
    emlio_span_take(&reason, strnlen((const char *)reason.data, reason.size), &key);
    emlio_span_take(&reason, 1, &separator);
    emlio_error_set(err, EMLIO_EDATA, "%.*s", (int)reason.size, (const char *)reason.data);
    name_sample(ctx, key, err);
    return EMLIO_EDATA;
}

static emlio_status fill_slot(emlio_assembler *self, emlio_sample_ctx *ctx, emlio_batch *batch,
                              emlio_error *err)
{
    for (size_t i = 0; i < self->schema->count; i++) {
        const emlio_bound_field *field = ctx->field = self->schema->fill_order[i];
        ctx->column = emlio_batch_column(batch, field->number);
        ctx->state = self->states[field->number];
        emlio_status rc = field->type->fill(ctx, err);
        if (rc == EMLIO_END)
            emlio_column_clear(ctx->column, ctx->slot.number, false);
        else if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}

emlio_status emlio_assembler_fill(emlio_assembler *self, const emlio_sample *sample,
                                  emlio_batch_slot slot, emlio_batch *batch, emlio_error *err)
{
    const emlio_batch_schema *schema = self->schema;
    emlio_sample_ctx ctx = {.schema = schema,
                            .shard = &schema->manifest->shards[sample->shard],
                            .sample = sample,
                            .payload = emlio_sample_payload(sample),
                            .slot = slot,
                            .pool = self->pool,
                            .sample_key = slot.draw_key,
                            .decoded = &self->decoded,
                            .shared_start = UINTPTR_MAX};
    uint32_t whole_size;
    if (sample->damaged)
        return fail_damaged(&ctx, err);
    if (sample->spliced && !(schema->unwrap && schema->unwrap(&ctx.payload, &whole_size)))
        return emlio_fail(
            err, EMLIO_ESOURCE,
            "the source sent a part of an image that is malformed, or was not asked for");
    emlio_status rc = EMLIO_OK;
    for (uint32_t i = 0; i <= slot.more_copies && rc == EMLIO_OK; i++) {
        ctx.slot.number = slot.number + i;
        ctx.slot.draw_key = emlio_draw_copy_key(slot.draw_key, slot.copy + i);
        rc = fill_slot(self, &ctx, batch, err);
    }
    emlio_shared_decode_reset(&self->decoded);
    if (rc != EMLIO_OK)
        name_sample(&ctx, emlio_payload_key(ctx.shard->encoding, ctx.payload), err);
    emlio_bytes_free(&ctx.unescaped);
    emlio_bytes_free(&ctx.inflated);
    return rc;
}

emlio_status emlio_assembler_finish(emlio_assembler *self, emlio_batch *batch, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < self->schema->count && rc == EMLIO_OK; i++) {
        const emlio_bound_field *field = self->schema->fill_order[i];
        if (field->type->finish_batch)
            rc = field->type->finish_batch(field, batch, self->pool, err);
    }
    return rc;
}

emlio_status emlio_ctx_find(const emlio_sample_ctx *ctx, const char *name, bool optional,
                            emlio_value *value, emlio_error *err)
{
    const emlio_encoding *encoding = ctx->shard->encoding;
    emlio_span payload = ctx->payload;
    /* A packed line says more than the features that were made from it. */
    if (ctx->schema->packed_lines && encoding->has_features &&
        encoding->find(payload, EMLIO_PACKED_LINE, value, NULL) == EMLIO_OK) {
        encoding = &emlio_encoding_json;
        payload = value->bytes;
    }
    emlio_status rc = encoding->find(payload, name, value, err);
    return rc == EMLIO_END && !optional ? emlio_payload_fail_missing(encoding, payload, name, err)
                                        : rc;
}

emlio_status emlio_ctx_value(const emlio_sample_ctx *ctx, emlio_value *value, emlio_error *err)
{
    const emlio_bound_field *field = ctx->field;
    emlio_status rc = emlio_ctx_find(ctx, field->name, field->optional, value, err);
    return rc == EMLIO_OK && field->optional && emlio_value_is_null(value) ? EMLIO_END : rc;
}

emlio_status emlio_ctx_bytes(emlio_sample_ctx *ctx, const char *name, const emlio_value *value,
                             emlio_span *bytes, emlio_error *err)
{
    static const char *const kinds[] = {"values", "byte strings", "floats", "integers"};
    *bytes = value->bytes;
    if (value->kind == EMLIO_VALUE_JSON) {
        if (!emlio_json_is_string(value->bytes))
            return emlio_fail(err, EMLIO_EDATA,
                              "'%s' is %.*s, not a string; Json(name) gives any value", name,
                              (int)EMLIO_MIN(bytes->size, 40), (const char *)bytes->data);
        *bytes = emlio_json_text(value->bytes, &ctx->unescaped);
        return ctx->unescaped.failed ? emlio_fail_memory(err) : EMLIO_OK;
    }
    if (value->kind == EMLIO_VALUE_BYTES && value->count == 1)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA, "'%s' holds %" PRIu64 " %s, not one byte string%s", name,
                      value->count, kinds[value->kind],
                      value->kind > EMLIO_VALUE_BYTES
                          ? "; Array(name) gives numbers"
                          : "; Bytes and Text give lists with many=True");
}

emlio_status emlio_ctx_find_bytes(emlio_sample_ctx *ctx, const char *name, emlio_span *bytes,
                                  emlio_error *err)
{
    emlio_value value;
    emlio_status rc = emlio_ctx_find(ctx, name, false, &value, err);
    return rc == EMLIO_OK ? emlio_ctx_bytes(ctx, name, &value, bytes, err) : rc;
}

emlio_status emlio_ctx_inflate(emlio_sample_ctx *ctx, const char *name, emlio_span *bytes,
                               emlio_error *err)
{
    static const char *const gzip[] = {".gz", NULL};
    if (!emlio_text_ends_any(name, gzip) || !emlio_codec_gzip.detect(*bytes))
        return EMLIO_OK;
    ctx->inflated.size = 0;
    emlio_status rc = emlio_decompress_span(&emlio_codec_gzip, *bytes, EMLIO_MAX_RECORD_LIMIT,
                                            &ctx->inflated, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", name);
    *bytes = emlio_bytes_span(&ctx->inflated);
    return rc;
}

emlio_status emlio_ctx_check_json(const char *name, emlio_span *text, emlio_error *err)
{
    emlio_span_take_prefix(text, EMLIO_UTF8_BOM);
    emlio_span all = *text;
    size_t fault;
    if (emlio_json_check(all, text, &fault) && (fault = emlio_utf8_valid_length(all)) == all.size)
        return EMLIO_OK;
    if (emlio_json_is_too_deep(all, err)) {
        if (name)
            emlio_error_prefix(err, "'%s'", name);
        return EMLIO_EDATA;
    }
    if (!name)
        return emlio_payload_fail_line(fault, err);
    return emlio_fail(err, EMLIO_EDATA, "'%s' is not valid JSON in UTF-8, from its byte %zu", name,
                      fault);
}

void *emlio_ctx_reserve(const emlio_sample_ctx *ctx, emlio_dtype dtype, int ndim,
                        const int64_t *shape)
{
    emlio_array like = {.dtype = dtype, .ndim = ndim, .shape = shape};
    return emlio_column_reserve(ctx->column, ctx->slot.number, &like, ctx->pool);
}

emlio_status emlio_ctx_copy(const emlio_sample_ctx *ctx, emlio_span bytes, emlio_error *err)
{
    void *out = emlio_ctx_reserve(ctx, EMLIO_UINT8, 1, &(int64_t){(int64_t)bytes.size});
    if (!out)
        return emlio_fail_memory(err);
    if (bytes.size > 0)
        memcpy(out, bytes.data, bytes.size);
    return EMLIO_OK;
}

emlio_status emlio_ctx_share(emlio_sample_ctx *ctx, emlio_span bytes, emlio_error *err)
{
    uintptr_t start = (uintptr_t)bytes.data, end = start + bytes.size;
    /* A view keeps its whole buffer alive, so a caption is not made one of its image's. */
    bool minor = ctx->sample->size - bytes.size > EMLIO_MAX(bytes.size, EMLIO_KIB);
    /* A batch is writable, so two fields must not be views of the same bytes. */
    bool overlaps = ctx->shared_start < end && start < ctx->shared_end;
    if (minor || overlaps || bytes.data == ctx->unescaped.data ||
        emlio_column_kind_of(ctx->column) == EMLIO_COLUMN_GROUP)
        return emlio_ctx_copy(ctx, bytes, err);
    ctx->shared_start = EMLIO_MIN(ctx->shared_start, start);
    ctx->shared_end = EMLIO_MAX(ctx->shared_end, end);
    emlio_column_share(ctx->column, ctx->slot.number, bytes, ctx->sample->buffer);
    return EMLIO_OK;
}
