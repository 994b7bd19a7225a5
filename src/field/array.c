/* The fields that give numbers: arrays, and windows of tokens. */
#include <inttypes.h>
#include <stdio.h>

#include "base/convert.h"
#include "base/text.h"
#include "field/sample_ctx.h"
#include "field/tensor.h"
#include "format/json.h"

enum {
    SHAPE_TEXT = 24 * EMLIO_MAX_DIMS
};

static const char *show_shape(int ndim, const int64_t *shape, char text[SHAPE_TEXT])
{
    int length = snprintf(text, SHAPE_TEXT, "(");
    for (int i = 0; i < ndim; i++)
        length += snprintf(text + length, SHAPE_TEXT - (size_t)length, "%s%" PRId64, i ? ", " : "",
                           shape[i]);
    snprintf(text + length, SHAPE_TEXT - (size_t)length, ndim == 1 ? ",)" : ")");
    return text;
}

/* Whether the axes of `fine` can be merged, neighbour with neighbour, into those of `coarse`. They
 * have the same size, above 0. */
static bool merges_into(int fine_ndim, const int64_t *fine, int coarse_ndim, const int64_t *coarse)
{
    int64_t merged = 1, wanted = 1;
    for (int c = 0, f = 0; c < coarse_ndim; c++) {
        for (wanted *= coarse[c]; merged < wanted && f < fine_ndim;)
            merged *= fine[f++];
        if (merged != wanted)
            return false;
    }
    return true;
}

/* Axes may be merged or split, but [H, W, C] is not passed off as [C, H, W]. */
static emlio_status reshape(const emlio_array_spec *spec, emlio_npy *layout, emlio_error *err)
{
    int64_t shape[EMLIO_MAX_DIMS];
    uint64_t open_side = spec->is_open ? layout->count / spec->count : 1;
    bool fits = layout->count == open_side * spec->count;
    for (int i = 0; i < spec->ndim; i++)
        shape[i] = spec->shape[i] < 0 ? (int64_t)open_side : spec->shape[i];
    if (fits && layout->count > 0)
        fits = merges_into(layout->ndim, layout->shape, spec->ndim, shape) ||
               merges_into(spec->ndim, shape, layout->ndim, layout->shape);
    char has[SHAPE_TEXT], needs[SHAPE_TEXT];
    if (!fits)
        return emlio_fail(err, EMLIO_EDATA, "its shape is %s, not %s",
                          show_shape(layout->ndim, layout->shape, has),
                          show_shape(spec->ndim, spec->shape, needs));
    layout->ndim = spec->ndim;
    memcpy(layout->shape, shape, (size_t)spec->ndim * sizeof *shape);
    return EMLIO_OK;
}

static emlio_status place(emlio_sample_ctx *a, size_t number, emlio_npy layout, const uint8_t *data,
                          emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    const emlio_array_spec *spec = &field->array;
    emlio_status rc = spec->has_shape ? reshape(spec, &layout, err) : EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;
    emlio_column *column = emlio_sample_ctx_column(a, number);
    emlio_dtype dtype = spec->dtype == EMLIO_NO_DTYPE ? layout.dtype : (emlio_dtype)spec->dtype;
    emlio_array array = {NULL, dtype, layout.ndim, layout.shape};
    void *out = emlio_column_kind_of(column) == EMLIO_COLUMN_DENSE
                    ? emlio_sample_ctx_slot(a, number)
                : field->many ? emlio_column_add_part(column, a->place->slot, &array, a->pool)
                              : emlio_column_allocate_as(column, a->place->slot, &array, a->pool);
    return out ? emlio_convert(data, layout.dtype, out, dtype, layout.count, err)
               : emlio_fail_memory(err);
}

/* An array for each step of a sequence, or each element of a JSON list. */
static emlio_status place_steps(emlio_sample_ctx *a, size_t number, const emlio_value *value,
                                emlio_tensor *tensor, emlio_error *err)
{
    emlio_span walk, element;
    emlio_status rc = EMLIO_OK;
    emlio_column_clear(emlio_sample_ctx_column(a, number), a->place->slot, true);
    if (value->kind == EMLIO_VALUE_JSON && emlio_json_enter(value->bytes, '[', &walk)) {
        while (rc == EMLIO_OK && emlio_json_next(&walk, &element))
            if ((rc = emlio_tensor_of_json_as(element, a->schema->fields[number].array.dtype,
                                              tensor, err)) == EMLIO_OK)
                rc = place(a, number, tensor->layout, tensor->data, err);
        return rc;
    }
    if (!value->feature.sequence)
        return emlio_fail(err, EMLIO_EDATA,
                          "many=True needs a SequenceExample's feature list, or a JSON list");
    rc = emlio_tensor_of_value(value, a->schema->fields[number].array.dtype, tensor, err);
    emlio_npy step = {tensor->layout.dtype, .ndim = 1};
    for (size_t at = 0, offset = 0; rc == EMLIO_OK && at < tensor->contents.steps.size;
         at += sizeof step.count) {
        step.count = emlio_load64(tensor->contents.steps.data + at);
        step.shape[0] = (int64_t)step.count;
        rc = place(a, number, step, step.count ? tensor->data + offset : NULL, err);
        offset += step.count * emlio_dtype_width(step.dtype);
    }
    return rc;
}

/* WebDataset's extensions for numbers that are written out. */
static bool is_written_out(const char *name)
{
    static const char *const endings[] = {".json",    ".txt",    ".cls", ".cls2",
                                          ".index",   ".inx",    ".id",  ".label",
                                          ".json.gz", ".txt.gz", NULL};
    char dotted[EMLIO_MAX_FIELD_NAME + 2];
    snprintf(dotted, sizeof dotted, ".%s", name);
    return emlio_text_ends_any(dotted, endings);
}

static emlio_status place_value(emlio_sample_ctx *a, size_t number, emlio_value *value,
                                emlio_tensor *tensor, emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    if (a->shard->encoding->is_window) {
        emlio_dtype dtype = a->shard->tokens.dtype;
        uint64_t count = value->bytes.size / emlio_dtype_width(dtype);
        emlio_npy window = {dtype, .ndim = 1, .shape = {(int64_t)count}, .count = count};
        return place(a, number, window, value->bytes.data, err);
    }
    emlio_status rc = EMLIO_OK;
    if (value->kind == EMLIO_VALUE_BYTES && value->count == 1 && !value->feature.sequence) {
        rc = emlio_sample_ctx_inflate(a, field->name, &value->bytes, err);
        if (is_written_out(field->name) && !emlio_npy_recognise(value->bytes))
            value->kind = EMLIO_VALUE_JSON;
    }
    if (rc == EMLIO_OK && field->many)
        return place_steps(a, number, value, tensor, err);
    if (rc == EMLIO_OK)
        rc = emlio_tensor_of_value(value, field->array.dtype, tensor, err);
    if (rc == EMLIO_OK && tensor->ragged && !(field->array.has_shape && field->array.ndim == 1))
        return emlio_fail(err, EMLIO_EDATA,
                          "its steps differ in length: many=True gives an array for each, and "
                          "shape=(-1,) joins them");
    return rc == EMLIO_OK ? place(a, number, tensor->layout, tensor->data, err) : rc;
}

static emlio_status place_default(emlio_sample_ctx *a, size_t number)
{
    const emlio_array_spec *spec = &a->schema->fields[number].array;
    size_t width = emlio_dtype_width((emlio_dtype)spec->dtype);
    uint8_t *out = emlio_sample_ctx_slot(a, number);
    for (uint64_t i = 0; i < spec->count; i++)
        memcpy(out + i * width, &spec->fill, width);
    return EMLIO_OK;
}

emlio_status emlio_put_array(emlio_sample_ctx *a, size_t number, emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    emlio_value value;
    emlio_status rc = emlio_sample_ctx_find(a, field->name, field->optional, &value, err);
    if (rc == EMLIO_END || (rc == EMLIO_OK && field->optional && emlio_value_is_null(&value)))
        return emlio_bound_field_is_stacked(field) ? place_default(a, number) : EMLIO_END;
    if (rc != EMLIO_OK)
        return rc;
    emlio_tensor tensor = {0};
    rc = place_value(a, number, &value, &tensor, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", field->name);
    emlio_tensor_free(&tensor);
    return rc;
}
