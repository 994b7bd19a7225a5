#include "batch/assemble.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "image/handover.h"

enum {
    CROP_NUMBERS = 5,
    GEOMETRY_NUMBERS = sizeof(emlio_geometry) / sizeof(float)
};

typedef struct assembly {
    const emlio_recipe *recipe;
    const emlio_placement *place;
    const emlio_shard *shard;
    emlio_span payload;
    emlio_batch *batch;
    emlio_imager *imager;
    emlio_pool *pool;
} assembly;

static emlio_column *add_column(emlio_batch *batch, const emlio_recipe_field *field,
                                emlio_pool *pool)
{
    int64_t shape[3] = {0};
    switch (field->kind) {
    case EMLIO_FIELD_IMAGE: {
        bool fixed = emlio_image_spec_shape(field->image, shape);
        return emlio_batch_add_column(batch, fixed ? EMLIO_COLUMN_DENSE : EMLIO_COLUMN_LIST,
                                      emlio_image_spec_dtype(field->image), 3, shape, pool);
    }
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

emlio_batch *emlio_assemble_begin(const emlio_recipe *recipe, size_t size, emlio_pool *pool)
{
    emlio_batch *batch = emlio_batch_new(size, recipe->count);
    for (size_t i = 0; batch && i < recipe->count; i++) {
        if (!add_column(batch, &recipe->fields[i], pool)) {
            emlio_batch_free(batch);
            return NULL;
        }
    }
    return batch;
}

static void *slot_of(const assembly *a, size_t field)
{
    return emlio_column_slot(emlio_batch_column(a->batch, field), a->place->slot);
}

static emlio_status find_bytes(const assembly *a, const char *name, emlio_span *bytes,
                               emlio_error *err)
{
    static const char *const kinds[] = {"values", "byte strings", "floats", "integers"};
    emlio_value value;
    emlio_status rc = emlio_sample_find(a->shard->format, a->payload, name, &value, err);
    if (rc != EMLIO_OK)
        return rc;
    if (value.kind != EMLIO_VALUE_BYTES || value.count != 1)
        return emlio_fail(err, EMLIO_EDATA, "'%s' holds %" PRIu64 " %s, not one byte string", name,
                          value.count, kinds[value.kind]);
    *bytes = value.bytes;
    return EMLIO_OK;
}

static emlio_status open_image(const assembly *a, const emlio_recipe_field *field, int32_t *height,
                               int32_t *width, emlio_error *err)
{
    emlio_span encoded;
    emlio_status rc = find_bytes(a, field->name, &encoded, err);
    return rc == EMLIO_OK ? emlio_imager_open(a->imager, encoded, field->exif, height, width, err)
                          : rc;
}

/* Fills each field of `kind` that describes the field at `image`. */
static void describe(const assembly *a, size_t image, emlio_field_kind kind, const void *numbers,
                     size_t size)
{
    for (size_t i = 0; i < a->recipe->count; i++)
        if (a->recipe->fields[i].kind == kind && (size_t)a->recipe->fields[i].of == image)
            memcpy(slot_of(a, i), numbers, size);
}

/* Opens a field's image, draws its view, and fills its crop fields. */
static emlio_status open_view(const assembly *a, size_t number, emlio_view *view, emlio_error *err)
{
    const emlio_recipe_field *field = &a->recipe->fields[number];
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

static emlio_status put_image(const assembly *a, size_t number, emlio_error *err)
{
    emlio_view view;
    emlio_status rc = open_view(a, number, &view, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_column *column = emlio_batch_column(a->batch, number);
    void *out = emlio_column_kind_of(column) == EMLIO_COLUMN_DENSE
                    ? slot_of(a, number)
                    : emlio_column_allocate(column, a->place->slot, view.shape, a->pool);
    return out ? emlio_imager_render(a->imager, a->recipe->fields[number].image, &view, out, err)
               : emlio_fail_memory(err);
}

static emlio_status put_size(const assembly *a, size_t number, emlio_error *err)
{
    int32_t height = 0, width = 0;
    emlio_status rc = open_image(a, &a->recipe->fields[number], &height, &width, err);
    int64_t *size = slot_of(a, number);
    size[0] = height;
    size[1] = width;
    return rc;
}

static emlio_status put_label(const assembly *a, size_t number, emlio_error *err)
{
    const emlio_recipe_field *field = &a->recipe->fields[number];
    if (a->shard->format == EMLIO_FORMAT_FOLDER)
        return emlio_label_of_folder(field->label, a->shard, slot_of(a, number), err);
    emlio_value value;
    emlio_status rc = emlio_sample_find(a->shard->format, a->payload, field->name, &value, err);
    return rc == EMLIO_OK ? emlio_label_of_value(field->label, &value, slot_of(a, number), err)
                          : rc;
}

static emlio_status put_copy(const assembly *a, size_t number, emlio_span bytes, emlio_error *err)
{
    int64_t size = (int64_t)bytes.size;
    void *out =
        emlio_column_allocate(emlio_batch_column(a->batch, number), a->place->slot, &size, a->pool);
    if (!out)
        return emlio_fail_memory(err);
    memcpy(out, bytes.data, bytes.size);
    return EMLIO_OK;
}

/* A batch is writable, so two fields must not be views of the same bytes. */
static bool overlaps_earlier(const assembly *a, size_t number, emlio_span bytes)
{
    for (size_t i = 0; i < number; i++) {
        emlio_field_kind kind = a->recipe->fields[i].kind;
        if (kind != EMLIO_FIELD_BYTES && kind != EMLIO_FIELD_RECORD && kind != EMLIO_FIELD_ENCODED)
            continue;
        const emlio_array *other =
            emlio_column_array(emlio_batch_column(a->batch, i), a->place->slot);
        uintptr_t theirs = (uintptr_t)other->data, ours = (uintptr_t)bytes.data;
        if (theirs < ours + bytes.size && ours < theirs + (size_t)other->shape[0])
            return true;
    }
    return false;
}

static emlio_status put_bytes(const assembly *a, size_t number, emlio_error *err)
{
    const char *name = a->recipe->fields[number].name;
    emlio_span bytes = a->payload;
    emlio_status rc = name ? find_bytes(a, name, &bytes, err) : EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    /* A view keeps its whole buffer alive, so a caption is not made one of its image's. */
    bool minor = a->payload.size - bytes.size > EMLIO_MAX(bytes.size, EMLIO_KIB);
    if (minor || overlaps_earlier(a, number, bytes))
        return put_copy(a, number, bytes, err);
    emlio_column_share(emlio_batch_column(a->batch, number), a->place->slot, bytes.data, bytes.size,
                       a->place->item->buffer);
    return EMLIO_OK;
}

static emlio_status put_encoded(const assembly *a, size_t number, emlio_error *err)
{
    const emlio_image_spec *spec = a->recipe->fields[number].image;
    emlio_view view;
    emlio_handover handover;
    emlio_status rc = open_view(a, number, &view, err);
    if (rc == EMLIO_OK)
        rc = emlio_handover_plan(a->imager, spec, &view, &handover, err);
    if (rc != EMLIO_OK)
        return rc;
    describe(a, number, EMLIO_FIELD_GEOMETRY, &handover.geometry, sizeof handover.geometry);
    if (!handover.rendered_size)
        return put_bytes(a, number, err);
    int64_t size = (int64_t)handover.rendered_size;
    void *out =
        emlio_column_allocate(emlio_batch_column(a->batch, number), a->place->slot, &size, a->pool);
    return out ? emlio_handover_render(a->imager, spec, &view, out, err) : emlio_fail_memory(err);
}

static emlio_status put_key(const assembly *a, size_t number, emlio_error *err)
{
    if (a->shard->format != EMLIO_FORMAT_TFRECORD)
        return put_copy(a, number, emlio_sample_key(a->shard->format, a->payload), err);
    char *key = emlio_text_format("%s:%" PRIu32, a->shard->name, a->place->item->record);
    emlio_status rc = key ? put_copy(a, number, emlio_span_of(key), err) : emlio_fail_memory(err);
    free(key);
    return rc;
}

static emlio_status put_field(const assembly *a, size_t number, emlio_error *err)
{
    switch (a->recipe->fields[number].kind) {
    case EMLIO_FIELD_IMAGE:
        return put_image(a, number, err);
    case EMLIO_FIELD_ENCODED:
        return put_encoded(a, number, err);
    case EMLIO_FIELD_CROP:
    case EMLIO_FIELD_GEOMETRY:
        break; /* filled with its image */
    case EMLIO_FIELD_SIZE:
        return put_size(a, number, err);
    case EMLIO_FIELD_LABEL:
        return put_label(a, number, err);
    case EMLIO_FIELD_BYTES:
    case EMLIO_FIELD_RECORD:
        return put_bytes(a, number, err);
    case EMLIO_FIELD_INDEX:
        *(int64_t *)slot_of(a, number) = (int64_t)(a->shard->first + a->place->item->record);
        break;
    case EMLIO_FIELD_KEY:
        return put_key(a, number, err);
    case EMLIO_FIELD_VALID:
        *(bool *)slot_of(a, number) = a->place->valid;
        break;
    case EMLIO_FIELD_SEED:
        *(int64_t *)slot_of(a, number) = emlio_draw_seed(a->place->draw_key);
        break;
    }
    return EMLIO_OK;
}

static void name_sample(const assembly *a, emlio_span key, emlio_error *err)
{
    const emlio_shard *shard = a->shard;
    const emlio_item *item = a->place->item;
    const char *slash = *shard->root && *emlio_text_basename(shard->root) ? "/" : "";
    uint64_t sample = shard->first + item->record;
    int length = (int)key.size;
    if (shard->format == EMLIO_FORMAT_FOLDER)
        emlio_error_prefix(err, "%s%s%.*s: sample %" PRIu64 " at offset 0", shard->root, slash,
                           length, (const char *)key.data, sample);
    else if (shard->format == EMLIO_FORMAT_TAR)
        emlio_error_prefix(err, "%s%s%s: sample %" PRIu64 " (%.*s) at offset %" PRIu64, shard->root,
                           slash, shard->name, sample, length, (const char *)key.data,
                           item->offset);
    else
        emlio_error_prefix(err,
                           "%s%s%s: sample %" PRIu64 " (record %" PRIu32 ") at offset %" PRIu64,
                           shard->root, slash, shard->name, sample, item->record, item->offset);
}

static emlio_status fail_damaged(const assembly *a, emlio_error *err)
{
    emlio_span reason = a->payload, key = reason, separator;
    emlio_span_take(&reason, strnlen((const char *)reason.data, reason.size), &key);
    emlio_span_take(&reason, 1, &separator);
    emlio_error_set(err, EMLIO_EDATA, "%.*s", (int)reason.size, (const char *)reason.data);
    name_sample(a, key, err);
    return EMLIO_EDATA;
}

emlio_status emlio_assemble(const emlio_recipe *recipe, const emlio_placement *placement,
                            emlio_batch *batch, emlio_imager *imager, emlio_pool *pool,
                            emlio_error *err)
{
    const emlio_item *item = placement->item;
    assembly a = {
        recipe, placement, &recipe->manifest->shards[item->shard], emlio_item_payload(item), batch,
        imager, pool};
    if (item->damaged)
        return fail_damaged(&a, err);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < recipe->count && rc == EMLIO_OK; i++)
        rc = put_field(&a, i, err);
    if (rc != EMLIO_OK)
        name_sample(&a, emlio_sample_key(a.shard->format, a.payload), err);
    return rc;
}
