#include "field/assemble.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "field/sample_ctx.h"
#include "format/json.h"
#include "format/packed.h"
#include "image/passthrough.h"

enum {
    CROP_NUMBERS = 5,
    GEOMETRY_NUMBERS = sizeof(emlio_geometry) / sizeof(float)
};

static emlio_column *add_array_column(emlio_batch *batch, const emlio_bound_field *field,
                                      emlio_buffer_pool *pool)
{
    const emlio_array_spec *spec = &field->array;
    if (emlio_bound_field_is_stacked(field) && spec->dtype != EMLIO_NO_DTYPE)
        return emlio_batch_add_column(batch, EMLIO_COLUMN_DENSE, (emlio_dtype)spec->dtype,
                                      spec->ndim, spec->shape, pool);
    return emlio_batch_add_column(batch, EMLIO_COLUMN_LIST, EMLIO_UINT8, 1, NULL, pool);
}

static emlio_column *add_column(emlio_batch *batch, const emlio_batch_schema *schema,
                                const emlio_bound_field *field, emlio_buffer_pool *pool)
{
    if (field->many || field->kind == EMLIO_FIELD_OBJECTS)
        return emlio_batch_add_column(batch, EMLIO_COLUMN_GROUP, EMLIO_UINT8, 1, NULL, pool);
    int64_t shape[3] = {0};
    switch (field->kind) {
    case EMLIO_FIELD_IMAGE: {
        bool fixed = emlio_image_spec_shape(field->image, shape);
        return emlio_batch_add_column(batch, fixed ? EMLIO_COLUMN_DENSE : EMLIO_COLUMN_LIST,
                                      emlio_image_spec_dtype(field->image), 3, shape, pool);
    }
    case EMLIO_FIELD_DEEP:
        return emlio_batch_add_column(batch, EMLIO_COLUMN_LIST, emlio_image_spec_dtype(field->deep),
                                      3, shape, pool);
    case EMLIO_FIELD_MASK: {
        bool fixed = emlio_image_spec_sides(schema->fields[field->of].image, shape);
        return emlio_batch_add_column(batch, fixed ? EMLIO_COLUMN_DENSE : EMLIO_COLUMN_LIST,
                                      EMLIO_INT64, 2, shape, pool);
    }
    case EMLIO_FIELD_ARRAY:
    case EMLIO_FIELD_TOKENS:
        return add_array_column(batch, field, pool);
    case EMLIO_FIELD_TEXT:
    case EMLIO_FIELD_JSON:
        return emlio_batch_add_column(batch, EMLIO_COLUMN_UTF8, EMLIO_UINT8, 1, NULL, pool);
    case EMLIO_FIELD_CROP:
    case EMLIO_FIELD_GEOMETRY:
        shape[0] = field->kind == EMLIO_FIELD_CROP ? CROP_NUMBERS : GEOMETRY_NUMBERS;
        return emlio_batch_add_column(batch, EMLIO_COLUMN_DENSE, EMLIO_FLOAT32, 1, shape, pool);
    case EMLIO_FIELD_SIZE:
        shape[0] = 2;
        return emlio_batch_add_column(batch, EMLIO_COLUMN_DENSE, EMLIO_INT64, 1, shape, pool);
    case EMLIO_FIELD_LABEL:
    case EMLIO_FIELD_INDEX:
    case EMLIO_FIELD_SEED:
        return emlio_batch_add_column(batch, EMLIO_COLUMN_DENSE, EMLIO_INT64, 0, NULL, pool);
    case EMLIO_FIELD_VALID:
        return emlio_batch_add_column(batch, EMLIO_COLUMN_DENSE, EMLIO_BOOL, 0, NULL, pool);
    case EMLIO_FIELD_KEY:
        return emlio_batch_add_column(batch, EMLIO_COLUMN_TEXT, EMLIO_UINT8, 1, NULL, pool);
    default:
        return emlio_batch_add_column(batch, EMLIO_COLUMN_LIST, EMLIO_UINT8, 1, NULL, pool);
    }
}

emlio_batch *emlio_assemble_begin(const emlio_batch_schema *schema, size_t size,
                                  emlio_buffer_pool *pool)
{
    emlio_batch *batch = emlio_batch_new(size, schema->count);
    for (size_t i = 0; batch && i < schema->count; i++) {
        if (!add_column(batch, schema, &schema->fields[i], pool)) {
            emlio_batch_free(batch);
            return NULL;
        }
    }
    return batch;
}

static emlio_status open_image(emlio_sample_ctx *a, const emlio_bound_field *field, int32_t *height,
                               int32_t *width, emlio_error *err)
{
    if (emlio_sample_ctx_is_spliced(a, field)) {
        *height = a->spliced.part.height;
        *width = a->spliced.part.width;
        return emlio_renderer_open_part(a->renderer, a->spliced.jpeg, a->spliced.part, err);
    }
    emlio_span encoded;
    emlio_status rc = emlio_sample_ctx_find_bytes(a, field->name, &encoded, err);
    return rc == EMLIO_OK
               ? emlio_renderer_open(a->renderer, encoded, field->exif, height, width, err)
               : rc;
}

/* Fills each field of `kind` that describes the field at `image`. */
static void describe(const emlio_sample_ctx *a, size_t image, emlio_field_kind kind,
                     const void *numbers, size_t size)
{
    for (size_t i = 0; i < a->schema->count; i++)
        if (a->schema->fields[i].kind == kind && (size_t)a->schema->fields[i].of == image)
            memcpy(emlio_sample_ctx_slot(a, i), numbers, size);
}

/* Opens a field's image, draws its view, and fills its crop fields. */
static emlio_status open_view(emlio_sample_ctx *a, size_t number, emlio_view *view,
                              emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    int32_t height, width;
    emlio_status rc = open_image(a, field, &height, &width, err);
    if (rc == EMLIO_OK)
        rc = emlio_image_view(field->image, emlio_draw_view_key(a->place->draw_key, field->view),
                              height, width, view, err);
    if (rc != EMLIO_OK)
        return rc;
    float crop[CROP_NUMBERS] = {[CROP_NUMBERS - 1] = view->flipped};
    memcpy(crop, view->crop, sizeof view->crop);
    describe(a, number, EMLIO_FIELD_CROP, crop, sizeof crop);
    return EMLIO_OK;
}

static emlio_status render_image(emlio_sample_ctx *a, size_t number, const emlio_view *view,
                                 emlio_error *err)
{
    emlio_column *column = emlio_sample_ctx_column(a, number);
    void *out = emlio_column_kind_of(column) == EMLIO_COLUMN_DENSE
                    ? emlio_sample_ctx_slot(a, number)
                    : emlio_column_allocate(column, a->place->slot, view->shape, a->pool);
    const emlio_image_spec *spec = a->schema->fields[number].image;
    for (size_t i = 0; out && i < a->schema->count; i++) {
        const emlio_bound_field *other = &a->schema->fields[i];
        if (other->kind != EMLIO_FIELD_DEEP || (size_t)other->of != number)
            continue;
        emlio_column_clear(emlio_sample_ctx_column(a, i), a->place->slot, false);
        if (!emlio_renderer_is_deep(a->renderer) || spec != a->schema->fields[number].image)
            continue;
        memset(out, 0, (size_t)(view->shape[0] * view->shape[1] * view->shape[2]));
        spec = other->deep;
        out = emlio_column_allocate(emlio_sample_ctx_column(a, i), a->place->slot, view->shape,
                                    a->pool);
    }
    return out ? emlio_renderer_render(a->renderer, spec, view, out, err) : emlio_fail_memory(err);
}

static emlio_status put_size(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    int32_t height = 0, width = 0;
    emlio_status rc = open_image(a, &a->schema->fields[number], &height, &width, err);
    int64_t *size = emlio_sample_ctx_slot(a, number);
    size[0] = height;
    size[1] = width;
    return rc;
}

/* A JSON label is a whole number, or text like a stored one. */
static emlio_status simplify_label(emlio_sample_ctx *a, const char *name, emlio_value *value,
                                   emlio_error *err)
{
    emlio_value json = *value;
    bool number = emlio_json_whole(json.bytes, &value->number);
    value->kind = number ? EMLIO_VALUE_INTS : EMLIO_VALUE_BYTES;
    return emlio_json_is_string(json.bytes)
               ? emlio_sample_ctx_bytes(a, name, &json, &value->bytes, err)
               : EMLIO_OK;
}

static emlio_status put_label(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    int64_t *label = emlio_sample_ctx_slot(a, number);
    if (a->shard->format->is_class)
        return emlio_label_of_folder(field->label, a->shard, label, err);
    emlio_value value;
    emlio_status rc = field->by_class
                          ? emlio_sample_ctx_find(a, EMLIO_PACKED_CLASS, true, &value, err)
                          : EMLIO_END;
    if (rc == EMLIO_OK && !emlio_label_spec_has_names(field->label))
        emlio_label_number_class(a->schema->manifest, &value);
    if (rc == EMLIO_END)
        rc = emlio_sample_ctx_find(a, field->name, field->optional, &value, err);
    if (rc == EMLIO_END ||
        (rc == EMLIO_OK && field->optional && (value.count == 0 || emlio_value_is_null(&value)))) {
        *label = field->fill;
        return EMLIO_OK;
    }
    if (rc == EMLIO_OK && value.kind == EMLIO_VALUE_JSON)
        rc = simplify_label(a, field->name, &value, err);
    return rc == EMLIO_OK ? emlio_label_of_value(field->label, &value, label, err) : rc;
}

static emlio_status hand_over_image(emlio_sample_ctx *a, size_t number, const emlio_view *view,
                                    emlio_error *err)
{
    const emlio_image_spec *spec = a->schema->fields[number].image;
    emlio_passthrough handover;
    emlio_status rc = emlio_passthrough_plan(a->renderer, spec, view, &handover, err);
    if (rc != EMLIO_OK)
        return rc;
    describe(a, number, EMLIO_FIELD_GEOMETRY, &handover.geometry, sizeof handover.geometry);
    if (!handover.rendered_size)
        return emlio_put_strings(a, number, err);
    int64_t size = (int64_t)handover.rendered_size;
    void *out =
        emlio_column_allocate(emlio_sample_ctx_column(a, number), a->place->slot, &size, a->pool);
    return out ? emlio_passthrough_render(a->renderer, spec, view, out, err)
               : emlio_fail_memory(err);
}

/* Also fills the fields that follow the image. */
static emlio_status put_image(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    const emlio_bound_field *fields = a->schema->fields;
    emlio_view view;
    emlio_status rc = open_view(a, number, &view, err);
    if (rc == EMLIO_OK)
        rc = (fields[number].kind == EMLIO_FIELD_IMAGE ? render_image
                                                       : hand_over_image)(a, number, &view, err);
    for (size_t i = 0; i < a->schema->count && rc == EMLIO_OK; i++) {
        if (fields[i].kind == EMLIO_FIELD_MASK && (size_t)fields[i].of == number)
            rc = emlio_put_mask(a, i, &view, err);
        if (fields[i].kind == EMLIO_FIELD_OBJECTS && (size_t)fields[i].of == number)
            rc = emlio_put_objects(a, i, &view, err);
    }
    return rc;
}

static emlio_status put_key(const emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    const emlio_encoding *encoding = a->shard->encoding;
    emlio_value packed;
    if (encoding->has_members)
        return emlio_put_copy(a, number, emlio_payload_key(encoding, a->payload), err);
    if (a->schema->packed_keys && encoding->has_features &&
        encoding->find(a->payload, EMLIO_PACKED_KEY, &packed, NULL) == EMLIO_OK)
        return emlio_put_copy(a, number, packed.bytes, err);
    char *key = emlio_text_format("%s:%" PRIu32, a->shard->name, a->place->item->record);
    emlio_status rc =
        key ? emlio_put_copy(a, number, emlio_span_of(key), err) : emlio_fail_memory(err);
    free(key);
    return rc;
}

static emlio_status put_field(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    switch (a->schema->fields[number].kind) {
    case EMLIO_FIELD_IMAGE:
    case EMLIO_FIELD_ENCODED:
        return put_image(a, number, err);
    case EMLIO_FIELD_MASK:
    case EMLIO_FIELD_OBJECTS:
    case EMLIO_FIELD_CROP:
    case EMLIO_FIELD_GEOMETRY:
    case EMLIO_FIELD_DEEP:
        break; /* filled with its image */
    case EMLIO_FIELD_SIZE:
        return put_size(a, number, err);
    case EMLIO_FIELD_LABEL:
        return put_label(a, number, err);
    case EMLIO_FIELD_BYTES:
    case EMLIO_FIELD_RECORD:
    case EMLIO_FIELD_TEXT:
        return emlio_put_strings(a, number, err);
    case EMLIO_FIELD_JSON:
        return emlio_put_json(a, number, err);
    case EMLIO_FIELD_ARRAY:
    case EMLIO_FIELD_TOKENS:
        return emlio_put_array(a, number, err);
    case EMLIO_FIELD_INDEX:
        *(int64_t *)emlio_sample_ctx_slot(a, number) =
            (int64_t)(a->shard->first + a->place->item->record);
        break;
    case EMLIO_FIELD_KEY:
        return put_key(a, number, err);
    case EMLIO_FIELD_VALID:
        *(bool *)emlio_sample_ctx_slot(a, number) = a->place->valid;
        break;
    case EMLIO_FIELD_SEED:
        *(int64_t *)emlio_sample_ctx_slot(a, number) = emlio_draw_seed(a->place->draw_key);
        break;
    }
    return EMLIO_OK;
}

static void name_sample(const emlio_sample_ctx *a, emlio_span key, emlio_error *err)
{
    const emlio_shard *shard = a->shard;
    const emlio_sample *item = a->place->item;
    const char *slash = *shard->root && *emlio_text_basename(shard->root) ? "/" : "";
    uint64_t sample = shard->first + item->record;
    int length = (int)key.size;
    if (shard->format->file_per_sample)
        emlio_error_prefix(err, "%s%s%.*s: sample %" PRIu64 " at offset 0", shard->root, slash,
                           length, (const char *)key.data, sample);
    else if (shard->encoding->has_members)
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " (%.*s) at offset %" PRIu64, shard->root,
                           slash, shard->name, sample, length, (const char *)key.data,
                           item->offset);
    else if (shard->encoding->is_json)
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " at line %" PRIu64, shard->root, slash,
                           shard->name, sample, item->offset);
    else
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " (%s %" PRIu32 ") at offset %" PRIu64,
                           shard->root, slash, shard->name, sample, shard->encoding->unit,
                           item->record, item->offset);
}

static emlio_status fail_damaged(const emlio_sample_ctx *a, emlio_error *err)
{
    emlio_span reason = a->payload, key = reason, separator;
    emlio_span_take(&reason, strnlen((const char *)reason.data, reason.size), &key);
    emlio_span_take(&reason, 1, &separator);
    emlio_error_set(err, EMLIO_EDATA, "%.*s", (int)reason.size, (const char *)reason.data);
    name_sample(a, key, err);
    return EMLIO_EDATA;
}

emlio_status emlio_assemble(const emlio_batch_schema *schema, const emlio_batch_slot *placement,
                            emlio_batch *batch, emlio_renderer *renderer, emlio_buffer_pool *pool,
                            emlio_error *err)
{
    const emlio_sample *item = placement->item;
    emlio_sample_ctx a = {schema,
                          placement,
                          &schema->manifest->shards[item->shard],
                          emlio_sample_payload(item),
                          batch,
                          renderer,
                          .pool = pool};
    if (item->damaged)
        return fail_damaged(&a, err);
    if (item->spliced && (!schema->cropped || !emlio_spliced_read(a.payload, &a.spliced)))
        return emlio_fail(
            err, EMLIO_ESOURCE,
            "the source sent a part of an image that is malformed, or was not asked for");
    a.payload = item->spliced ? a.spliced.rest : a.payload;
    emlio_status rc = schema->inspects ? emlio_inspect(&a, err) : EMLIO_OK;
    for (size_t i = 0; i < schema->count && rc == EMLIO_OK; i++) {
        rc = put_field(&a, i, err);
        /* The field is optional, and the sample lacks it. */
        if (rc == EMLIO_END) {
            emlio_column_clear(emlio_sample_ctx_column(&a, i), placement->slot, false);
            rc = EMLIO_OK;
        }
    }
    if (rc != EMLIO_OK)
        name_sample(&a, emlio_payload_key(a.shard->encoding, a.payload), err);
    emlio_bytes_free(&a.unescaped);
    emlio_bytes_free(&a.inflated);
    return rc;
}

emlio_status emlio_assemble_end(const emlio_batch_schema *schema, emlio_batch *batch,
                                emlio_buffer_pool *pool, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    /* An array that was given no dtype has waited for its samples to show theirs. */
    for (size_t i = 0; i < schema->count && rc == EMLIO_OK; i++)
        if (emlio_bound_field_is_stacked(&schema->fields[i]) &&
            schema->fields[i].array.dtype == EMLIO_NO_DTYPE)
            rc = emlio_column_stack(emlio_batch_column(batch, i), pool, err);
    return rc;
}
