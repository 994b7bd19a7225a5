/* The fields that give bytes, text and JSON. */
#include "base/unicode.h"
#include "field/sample_ctx.h"
#include "format/json.h"
#include "format/packed.h"

emlio_status emlio_put_copy(const emlio_sample_ctx *a, size_t number, emlio_span bytes,
                            emlio_error *err)
{
    int64_t size = (int64_t)bytes.size;
    void *out =
        emlio_column_allocate(emlio_sample_ctx_column(a, number), a->place->slot, &size, a->pool);
    if (!out)
        return emlio_fail_memory(err);
    if (size > 0)
        memcpy(out, bytes.data, bytes.size);
    return EMLIO_OK;
}

/* A batch is writable, so two fields must not be views of the same bytes. */
static bool overlaps_earlier(const emlio_sample_ctx *a, size_t number, emlio_span bytes)
{
    for (size_t i = 0; i < number; i++) {
        emlio_field_kind kind = a->schema->fields[i].kind;
        if ((kind != EMLIO_FIELD_BYTES && kind != EMLIO_FIELD_RECORD &&
             kind != EMLIO_FIELD_ENCODED) ||
            a->schema->fields[i].many)
            continue;
        const emlio_array *other =
            emlio_column_array(emlio_sample_ctx_column(a, i), a->place->slot);
        uintptr_t theirs = (uintptr_t)other->data, ours = (uintptr_t)bytes.data;
        if (theirs < ours + bytes.size && ours < theirs + (size_t)other->shape[0])
            return true;
    }
    return false;
}

static emlio_status put_view(const emlio_sample_ctx *a, size_t number, emlio_span bytes,
                             emlio_error *err)
{
    /* A view keeps its whole buffer alive, so a caption is not made one of its image's. */
    bool minor = a->place->item->size - bytes.size > EMLIO_MAX(bytes.size, EMLIO_KIB);
    if (minor || bytes.data == a->unescaped.data || overlaps_earlier(a, number, bytes))
        return emlio_put_copy(a, number, bytes, err);
    emlio_column_share(emlio_sample_ctx_column(a, number), a->place->slot, bytes.data, bytes.size,
                       a->place->item->buffer);
    return EMLIO_OK;
}

static emlio_status check_text(const char *name, emlio_span text, emlio_error *err)
{
    size_t valid = emlio_utf8_valid_length(text);
    if (valid == text.size)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA,
                      "'%s' is not UTF-8 text at its byte %zu; Bytes(name) gives it as it is", name,
                      valid);
}

static emlio_status add_string(emlio_sample_ctx *a, size_t number, emlio_span string,
                               emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    emlio_status rc =
        field->kind == EMLIO_FIELD_TEXT ? check_text(field->name, string, err) : EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    emlio_array array = {NULL, EMLIO_UINT8, 1, &(int64_t){(int64_t)string.size}};
    void *out =
        emlio_column_add_part(emlio_sample_ctx_column(a, number), a->place->slot, &array, a->pool);
    if (out && string.size > 0)
        memcpy(out, string.data, string.size);
    return out ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status put_many(emlio_sample_ctx *a, size_t number, emlio_value value,
                             emlio_error *err)
{
    const char *name = a->schema->fields[number].name;
    emlio_span walk, string;
    emlio_status rc = EMLIO_OK;
    emlio_column_clear(emlio_sample_ctx_column(a, number), a->place->slot, true);
    if (value.kind == EMLIO_VALUE_JSON && emlio_json_enter(value.bytes, '[', &walk)) {
        while (rc == EMLIO_OK && emlio_json_next(&walk, &value.bytes))
            if ((rc = emlio_sample_ctx_bytes(a, name, &value, &string, err)) == EMLIO_OK)
                rc = add_string(a, number, string, err);
    } else if (value.kind == EMLIO_VALUE_BYTES && value.feature.entry.data) {
        emlio_feature_values contents = {0};
        rc = emlio_feature_read_values(&value.feature, &contents) ? EMLIO_OK
                                                                  : emlio_fail_memory(err);
        for (size_t i = 0; i < value.count && rc == EMLIO_OK; i++)
            rc = add_string(a, number, ((const emlio_span *)(void *)contents.values.data)[i], err);
        emlio_feature_values_free(&contents);
    } else if (value.count > 0 &&
               (rc = emlio_sample_ctx_bytes(a, name, &value, &string, err)) == EMLIO_OK) {
        rc = add_string(a, number, string, err);
    }
    return rc;
}

emlio_status emlio_put_strings(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    if (!field->name)
        return put_view(a, number, a->payload, err);
    if (emlio_sample_ctx_is_spliced(a, field))
        return put_view(a, number, a->spliced.jpeg, err);
    emlio_value value;
    emlio_span bytes;
    emlio_status rc = emlio_sample_ctx_find(a, field->name, field->optional, &value, err);
    if (rc == EMLIO_OK && field->optional && emlio_value_is_null(&value))
        return EMLIO_END;
    if (rc == EMLIO_OK && field->kind == EMLIO_FIELD_TEXT && value.kind == EMLIO_VALUE_BYTES &&
        value.count == 1) {
        value.feature = (emlio_feature){0};
        rc = emlio_sample_ctx_inflate(a, field->name, &value.bytes, err);
    }
    if (rc == EMLIO_OK && field->many)
        return put_many(a, number, value, err);
    if (rc == EMLIO_OK)
        rc = emlio_sample_ctx_bytes(a, field->name, &value, &bytes, err);
    if (rc != EMLIO_OK || field->kind != EMLIO_FIELD_TEXT)
        return rc == EMLIO_OK ? put_view(a, number, bytes, err) : rc;
    rc = check_text(field->name, bytes, err);
    return rc == EMLIO_OK ? emlio_put_copy(a, number, bytes, err) : rc;
}

/* With no name it is the whole line or, where samples have members, the one named json. */
static emlio_status find_json(emlio_sample_ctx *a, const emlio_bound_field *field, emlio_span *text,
                              emlio_error *err)
{
    emlio_value value;
    const emlio_encoding *encoding = a->shard->encoding;
    *text = a->payload;
    if (field->whole_line && encoding->is_json)
        return EMLIO_OK;
    emlio_status rc = field->whole_line && a->schema->packed_lines
                          ? encoding->find(a->payload, EMLIO_PACKED_LINE, &value, NULL)
                          : EMLIO_END;
    if (rc != EMLIO_OK &&
        (rc = emlio_sample_ctx_find(a, field->name, field->optional, &value, err)) != EMLIO_OK)
        return rc;
    *text = value.bytes;
    if (value.kind != EMLIO_VALUE_JSON)
        rc = emlio_sample_ctx_bytes(a, field->name, &value, text, err);
    return rc == EMLIO_OK ? emlio_sample_ctx_inflate(a, field->name, text, err) : rc;
}

emlio_status emlio_put_json(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    emlio_span text, value;
    emlio_status rc = find_json(a, field, &text, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_span_take_prefix(&text, EMLIO_UTF8_BOM);
    size_t fault;
    if (emlio_json_check(text, &value, &fault) &&
        (fault = emlio_utf8_valid_length(text)) == text.size)
        return emlio_put_copy(a, number, value, err);
    if (emlio_json_is_too_deep(text, err))
        return EMLIO_EDATA;
    if (field->whole_line && a->shard->encoding->is_json)
        return emlio_payload_fail_line(fault, err);
    return emlio_fail(err, EMLIO_EDATA, "'%s' is not valid JSON in UTF-8, from its byte %zu",
                      field->name, fault);
}
