/* The fields that give bytes, whole records, text and JSON. */
#include "base/unicode.h"
#include "field/assembler.h"
#include "format/json.h"
#include "format/packed.h"

/* Of bytes and text. */
typedef struct string_field {
    emlio_bound_field base;
    bool many; /* a group of strings for each sample */
} string_field;

static const emlio_option string_options[] = {
    {EMLIO_FIELD_OPTIONAL}, {"many", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(string_field, many)}, {0}};

static emlio_status bind_strings(emlio_bound_field *field, emlio_error *err)
{
    if (((string_field *)field)->many)
        field->column.kind = EMLIO_COLUMN_GROUP;
    return emlio_field_select(field, false, err);
}

typedef emlio_status string_writer(emlio_sample_ctx *ctx, emlio_span string, emlio_error *err);

static emlio_status write_text(emlio_sample_ctx *ctx, emlio_span string, emlio_error *err)
{
    size_t valid = emlio_utf8_valid_length(string);
    if (valid == string.size)
        return emlio_ctx_copy(ctx, string, err);
    return emlio_fail(err, EMLIO_EDATA,
                      "'%s' is not UTF-8 text at its byte %zu; Bytes(name) gives it as it is",
                      ctx->field->name, valid);
}

static emlio_status write_one(emlio_sample_ctx *ctx, const emlio_value *value, string_writer *write,
                              emlio_error *err)
{
    emlio_span string;
    emlio_status rc = emlio_ctx_bytes(ctx, ctx->field->name, value, &string, err);
    return rc == EMLIO_OK ? write(ctx, string, err) : rc;
}

static emlio_status write_value(emlio_sample_ctx *ctx, emlio_value *value, string_writer *write,
                                emlio_error *err)
{
    if (ctx->field->column.kind != EMLIO_COLUMN_GROUP)
        return write_one(ctx, value, write, err);
    emlio_column_clear(ctx->column, ctx->slot.number, true);
    emlio_status rc = EMLIO_OK;
    emlio_span walk;
    if (value->kind == EMLIO_VALUE_JSON && emlio_json_enter(value->bytes, '[', &walk)) {
        while (rc == EMLIO_OK && emlio_json_next(&walk, &value->bytes))
            rc = write_one(ctx, value, write, err);
        return rc;
    }
    if (value->kind != EMLIO_VALUE_BYTES || !value->feature.entry.data)
        return value->count > 0 ? write_one(ctx, value, write, err) : EMLIO_OK;
    emlio_feature_values contents = {0};
    if (!emlio_feature_read_values(&value->feature, &contents))
        rc = emlio_fail_memory(err);
    for (size_t i = 0; i < value->count && rc == EMLIO_OK; i++)
        rc = write(ctx, ((const emlio_span *)(void *)contents.values.data)[i], err);
    emlio_feature_values_free(&contents);
    return rc;
}

static emlio_status fill_bytes(emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_value value;
    emlio_status rc = emlio_ctx_value(ctx, &value, err);
    return rc == EMLIO_OK ? write_value(ctx, &value, emlio_ctx_share, err) : rc;
}

const emlio_field_type emlio_field_type_bytes = {
    .kind = "bytes",
    .default_name = "image",
    .size = sizeof(string_field),
    .options = string_options,
    .column.kind = EMLIO_COLUMN_LIST,
    .bind = bind_strings,
    .fill = fill_bytes,
};

static emlio_status fill_text(emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_value value;
    emlio_status rc = emlio_ctx_value(ctx, &value, err);
    if (rc == EMLIO_OK && value.kind == EMLIO_VALUE_BYTES && value.count == 1) {
        value.feature = (emlio_feature){0};
        rc = emlio_ctx_inflate(ctx, ctx->field->name, &value.bytes, err);
    }
    return rc == EMLIO_OK ? write_value(ctx, &value, write_text, err) : rc;
}

const emlio_field_type emlio_field_type_text = {
    .kind = "text",
    .default_name = "",
    .size = sizeof(string_field),
    .options = string_options,
    .column.kind = EMLIO_COLUMN_UTF8,
    .bind = bind_strings,
    .fill = fill_text,
};

static emlio_status bind_record(emlio_bound_field *field, emlio_error *err)
{
    const emlio_manifest *manifest = field->schema->manifest;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        if (!shard->encoding->is_record)
            return emlio_fail(err, EMLIO_EINVAL,
                              "Record() needs TFRecord shards or JSON Lines, but %s is in %s "
                              "format: use Bytes(name)",
                              shard->name, emlio_shard_format_name(shard));
    }
    return EMLIO_OK;
}

static emlio_status fill_record(emlio_sample_ctx *ctx, emlio_error *err)
{
    return emlio_ctx_share(ctx, ctx->payload, err);
}

const emlio_field_type emlio_field_type_record = {
    .kind = "record",
    .column.kind = EMLIO_COLUMN_LIST,
    .reads_record = true,
    .bind = bind_record,
    .fill = fill_record,
};

static const emlio_option json_options[] = {{EMLIO_FIELD_OPTIONAL}, {0}};

/* With no name it is the whole line or, where samples have members, the one named json. */
static emlio_status bind_json(emlio_bound_field *field, emlio_error *err)
{
    emlio_batch_schema *schema = field->schema;
    bool lines = field->unnamed && (schema->has_lines || schema->packed_lines);
    return emlio_field_select(field, lines, err);
}

static emlio_status find_json(emlio_sample_ctx *ctx, emlio_span *text, emlio_error *err)
{
    emlio_value value;
    emlio_status rc = EMLIO_END;
    if (ctx->field->unnamed && ctx->schema->packed_lines)
        rc = ctx->shard->encoding->find(ctx->payload, EMLIO_PACKED_LINE, &value, NULL);
    if (rc != EMLIO_OK)
        rc = emlio_ctx_find(ctx, ctx->field->name, ctx->field->optional, &value, err);
    if (rc != EMLIO_OK)
        return rc;
    *text = value.bytes;
    if (value.kind != EMLIO_VALUE_JSON)
        rc = emlio_ctx_bytes(ctx, ctx->field->name, &value, text, err);
    return rc == EMLIO_OK ? emlio_ctx_inflate(ctx, ctx->field->name, text, err) : rc;
}

static emlio_status fill_json(emlio_sample_ctx *ctx, emlio_error *err)
{
    bool is_line = ctx->field->unnamed && ctx->shard->encoding->is_json;
    emlio_span text = ctx->payload;
    emlio_status rc = is_line ? EMLIO_OK : find_json(ctx, &text, err);
    if (rc == EMLIO_OK)
        rc = emlio_ctx_check_json(is_line ? NULL : ctx->field->name, &text, err);
    return rc == EMLIO_OK ? emlio_ctx_copy(ctx, text, err) : rc;
}

const emlio_field_type emlio_field_type_json = {
    .kind = "json",
    .default_name = "json",
    .options = json_options,
    .column.kind = EMLIO_COLUMN_UTF8,
    .bind = bind_json,
    .fill = fill_json,
};
