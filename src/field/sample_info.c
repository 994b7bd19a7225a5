/* The fields that say which sample it is, and not what it holds. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "field/assembler.h"
#include "format/packed.h"
#include "plan/random_draws.h"

static emlio_status fill_index(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    *(int64_t *)emlio_ctx_slot(ctx) = (int64_t)(ctx->shard->first + ctx->sample->record);
    return EMLIO_OK;
}

static emlio_status fill_valid(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    *(bool *)emlio_ctx_slot(ctx) = ctx->slot.valid;
    return EMLIO_OK;
}

static emlio_status fill_seed(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    *(int64_t *)emlio_ctx_slot(ctx) = emlio_draw_seed(ctx->slot.draw_key);
    return EMLIO_OK;
}

static emlio_status bind_key(emlio_bound_field *field, emlio_error *err)
{
    emlio_batch_schema *schema = field->schema;
    if (schema->packed_keys && !emlio_strvec_add(&schema->stored_names, EMLIO_PACKED_KEY))
        return emlio_fail_memory(err);
    return EMLIO_OK;
}

static emlio_status fill_key(emlio_sample_ctx *ctx, emlio_error *err)
{
    const emlio_encoding *encoding = ctx->shard->encoding;
    emlio_value packed;
    if (encoding->has_members)
        return emlio_ctx_copy(ctx, emlio_payload_key(encoding, ctx->payload), err);
    if (ctx->schema->packed_keys && encoding->has_features &&
        encoding->find(ctx->payload, EMLIO_PACKED_KEY, &packed, NULL) == EMLIO_OK)
        return emlio_ctx_copy(ctx, packed.bytes, err);
    char *key = emlio_text_format("%s:%" PRIu32, ctx->shard->name, ctx->sample->record);
    if (!key)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_ctx_copy(ctx, emlio_span_of(key), err);
    free(key);
    return rc;
}

const emlio_field_type emlio_field_type_index = {
    .kind = "index", .column = {EMLIO_COLUMN_DENSE, .dtype = EMLIO_INT64}, .fill = fill_index};

const emlio_field_type emlio_field_type_valid = {
    .kind = "valid", .column = {EMLIO_COLUMN_DENSE, .dtype = EMLIO_BOOL}, .fill = fill_valid};

const emlio_field_type emlio_field_type_seed = {
    .kind = "seed", .column = {EMLIO_COLUMN_DENSE, .dtype = EMLIO_INT64}, .fill = fill_seed};

const emlio_field_type emlio_field_type_key = {
    .kind = "key", .column.kind = EMLIO_COLUMN_TEXT, .bind = bind_key, .fill = fill_key};
