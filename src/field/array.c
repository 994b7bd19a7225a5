/* The fields that give numbers: arrays, and windows of tokens. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype_convert.h"
#include "base/text.h"
#include "field/assembler.h"
#include "field/tensor.h"
#include "format/json.h"
#include "format/packed.h"

enum {
    MAX_ELEMENTS = 1 << 30,
    SHAPE_TEXT = 24 * EMLIO_MAX_DIMS
};

typedef struct array_field {
    emlio_bound_field base;
    int dtype; /* EMLIO_NO_DTYPE: as stored */
    bool many; /* an array for each step of a sequence */
    bool has_shape;
    bool is_open; /* one side is -1 */
    int ndim;
    int64_t shape[EMLIO_MAX_DIMS];
    uint64_t count;    /* the product of the other sides */
    uint64_t fallback; /* in its lowest bytes, the element for a sample that lacks the field */
    const char *shape_text, *default_text; /* valid only in parse_array */
} array_field;

/* Whether all samples have one shape, and so become one array. */
static bool is_stacked(const array_field *self)
{
    return self->has_shape && !self->is_open && !self->many;
}

static void choose_column(array_field *self)
{
    emlio_column_spec *column = &self->base.column;
    column->kind = self->many ? EMLIO_COLUMN_GROUP : EMLIO_COLUMN_LIST;
    if (is_stacked(self) && self->dtype != EMLIO_NO_DTYPE) {
        *column =
            (emlio_column_spec){EMLIO_COLUMN_DENSE, (emlio_dtype)self->dtype, .ndim = self->ndim};
        memcpy(column->shape, self->shape, sizeof self->shape);
    }
}

static bool take_side(emlio_span *text, array_field *self)
{
    uint64_t side;
    if (self->ndim == EMLIO_MAX_DIMS - 1 || (self->ndim > 0 && !emlio_span_take_prefix(text, ",")))
        return false;
    if (!self->is_open && emlio_span_take_prefix(text, "-1")) {
        self->is_open = true;
        self->shape[self->ndim++] = -1;
        return true;
    }
    if (!emlio_span_take_decimal(text, &side) || side > MAX_ELEMENTS)
        return false;
    self->shape[self->ndim++] = (int64_t)side;
    self->count *= side;
    return self->count <= MAX_ELEMENTS;
}

static bool read_shape(const char *given, array_field *self)
{
    self->has_shape = true;
    self->count = 1;
    for (emlio_span text = emlio_span_of(given); text.size > 0;)
        if (!take_side(&text, self))
            return false;
    return !self->is_open || self->count > 0;
}

static bool read_fallback(const char *given, array_field *self)
{
    emlio_span text = emlio_span_of(given);
    emlio_dtype dtype = (emlio_dtype)self->dtype;
    int64_t whole;
    double real;
    if (emlio_json_whole(text, &whole))
        return emlio_convert(&whole, EMLIO_INT64, &self->fallback, dtype, 1, NULL) == EMLIO_OK;
    if (dtype == EMLIO_UINT64 && text.size > 0 && strspn(given, "0123456789") == text.size) {
        errno = 0;
        self->fallback = strtoull(given, NULL, 10);
        return errno == 0;
    }
    return emlio_dtype_is_float(dtype) && emlio_json_real(text, &real) &&
           emlio_convert(&real, EMLIO_FLOAT64, &self->fallback, dtype, 1, NULL) == EMLIO_OK;
}

#define AT(member) EMLIO_OPTION_AT(array_field, member)
static const emlio_option array_options[] = {
    {EMLIO_FIELD_OPTIONAL},
    {"many", EMLIO_OPTION_BOOL, AT(many)},
    {"dtype", EMLIO_OPTION_CHOICE, AT(dtype), .choices = emlio_dtype_names},
    {"shape", EMLIO_OPTION_TEXT, AT(shape_text)},
    {"default", EMLIO_OPTION_TEXT, AT(default_text)},
    {0}};

static emlio_status parse_array(emlio_bound_field *field, const char *const *options,
                                emlio_error *err)
{
    array_field *self = (array_field *)field;
    self->dtype = EMLIO_NO_DTYPE;
    if (emlio_options_read(array_options, options, self, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    const char *shape = self->shape_text, *fallback = self->default_text;
    if (self->dtype == EMLIO_BFLOAT16)
        return emlio_fail(err, EMLIO_EINVAL,
                          "an array cannot be bfloat16: choose float16 or float32");
    if (shape && !read_shape(shape, self))
        return emlio_fail(err, EMLIO_EINVAL,
                          "shape must be at most %d whole numbers, of which one may be -1, for at "
                          "most 2^30 elements, not (%s)",
                          EMLIO_MAX_DIMS - 1, shape);
    if (fallback && (!shape || self->is_open || self->dtype == EMLIO_NO_DTYPE))
        return emlio_fail(err, EMLIO_EINVAL, "an array's default needs a dtype and a fixed shape");
    if (fallback && !read_fallback(fallback, self))
        return emlio_fail(err, EMLIO_EINVAL, "default must be a number that fits %s, not %s",
                          emlio_dtype_names[self->dtype], fallback);
    if (field->optional && !fallback && is_stacked(self))
        return emlio_fail(err, EMLIO_EINVAL,
                          "an optional array of fixed shape needs a number as its default");
    field->optional |= fallback != NULL;
    choose_column(self);
    return EMLIO_OK;
}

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
static emlio_status reshape(const array_field *self, emlio_npy *layout, emlio_error *err)
{
    int64_t shape[EMLIO_MAX_DIMS];
    uint64_t open_side = self->is_open ? layout->count / self->count : 1;
    bool fits = layout->count == open_side * self->count;
    for (int i = 0; i < self->ndim; i++)
        shape[i] = self->shape[i] < 0 ? (int64_t)open_side : self->shape[i];
    if (fits && layout->count > 0)
        fits = merges_into(layout->ndim, layout->shape, self->ndim, shape) ||
               merges_into(self->ndim, shape, layout->ndim, layout->shape);
    char has[SHAPE_TEXT], needs[SHAPE_TEXT];
    if (!fits)
        return emlio_fail(err, EMLIO_EDATA, "its shape is %s, not %s",
                          show_shape(layout->ndim, layout->shape, has),
                          show_shape(self->ndim, self->shape, needs));
    layout->ndim = self->ndim;
    memcpy(layout->shape, shape, (size_t)self->ndim * sizeof *shape);
    return EMLIO_OK;
}

static emlio_status write_array(const array_field *self, emlio_sample_ctx *ctx, emlio_npy layout,
                                const uint8_t *data, emlio_error *err)
{
    if (self->has_shape && reshape(self, &layout, err) != EMLIO_OK)
        return EMLIO_EDATA;
    emlio_dtype dtype = self->dtype == EMLIO_NO_DTYPE ? layout.dtype : (emlio_dtype)self->dtype;
    void *out = emlio_ctx_reserve(ctx, dtype, layout.ndim, layout.shape);
    if (!out)
        return emlio_fail_memory(err);
    return emlio_convert(data, layout.dtype, out, dtype, layout.count, err);
}

/* An array for each step of a sequence, or each element of a JSON list. */
static emlio_status write_steps(const array_field *self, emlio_sample_ctx *ctx,
                                const emlio_value *value, emlio_tensor *tensor, emlio_error *err)
{
    emlio_span walk, element;
    emlio_status rc = EMLIO_OK;
    emlio_column_clear(ctx->column, ctx->slot.number, true);
    if (value->kind == EMLIO_VALUE_JSON && emlio_json_enter(value->bytes, '[', &walk)) {
        while (rc == EMLIO_OK && emlio_json_next(&walk, &element)) {
            rc = emlio_tensor_of_json(element, self->dtype, tensor, err);
            if (rc == EMLIO_OK)
                rc = write_array(self, ctx, tensor->layout, tensor->data, err);
        }
        return rc;
    }
    if (!value->feature.sequence)
        return emlio_fail(err, EMLIO_EDATA,
                          "many=True needs a SequenceExample's feature list, or a JSON list");
    rc = emlio_tensor_of_value(value, self->dtype, tensor, err);
    emlio_npy step = {tensor->layout.dtype, .ndim = 1};
    for (size_t at = 0, offset = 0; rc == EMLIO_OK && at < tensor->contents.steps.size;
         at += sizeof step.count) {
        step.count = emlio_load64(tensor->contents.steps.data + at);
        step.shape[0] = (int64_t)step.count;
        rc = write_array(self, ctx, step, step.count ? tensor->data + offset : NULL, err);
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

static emlio_status write_numbers(const array_field *self, emlio_sample_ctx *ctx,
                                  emlio_value *value, emlio_tensor *tensor, emlio_error *err)
{
    if (ctx->shard->encoding->is_window) {
        emlio_dtype dtype = ctx->shard->tokens.dtype;
        uint64_t count = value->bytes.size / emlio_dtype_width(dtype);
        emlio_npy window = {dtype, .ndim = 1, .shape = {(int64_t)count}, .count = count};
        return write_array(self, ctx, window, value->bytes.data, err);
    }
    if (value->kind == EMLIO_VALUE_BYTES && value->count == 1 && !value->feature.sequence) {
        emlio_status rc = emlio_ctx_inflate(ctx, self->base.name, &value->bytes, err);
        if (rc != EMLIO_OK)
            return rc;
        if (is_written_out(self->base.name) && !emlio_npy_recognise(value->bytes))
            value->kind = EMLIO_VALUE_JSON;
    }
    if (self->many)
        return write_steps(self, ctx, value, tensor, err);
    emlio_status rc = emlio_tensor_of_value(value, self->dtype, tensor, err);
    if (rc != EMLIO_OK)
        return rc;
    if (tensor->ragged && !(self->has_shape && self->ndim == 1))
        return emlio_fail(err, EMLIO_EDATA,
                          "its steps differ in length: many=True gives an array for each, and "
                          "shape=(-1,) joins them");
    return write_array(self, ctx, tensor->layout, tensor->data, err);
}

static emlio_status fill_array(emlio_sample_ctx *ctx, emlio_error *err)
{
    const array_field *self = (const array_field *)ctx->field;
    emlio_value value;
    emlio_status rc = emlio_ctx_value(ctx, &value, err);
    if (rc == EMLIO_END && is_stacked(self)) {
        size_t width = emlio_dtype_width((emlio_dtype)self->dtype);
        uint8_t *out = emlio_ctx_slot(ctx);
        for (uint64_t i = 0; i < self->count; i++)
            memcpy(out + i * width, &self->fallback, width);
        return EMLIO_OK;
    }
    if (rc != EMLIO_OK)
        return rc;
    emlio_tensor tensor = {0};
    rc = write_numbers(self, ctx, &value, &tensor, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", ctx->field->name);
    emlio_feature_values_free(&tensor.contents);
    return rc;
}

/* An array that was given no dtype has waited for its samples to show theirs. */
static emlio_status stack_arrays(const emlio_bound_field *field, emlio_batch *batch,
                                 emlio_buffer_pool *pool, emlio_error *err)
{
    if (!is_stacked((const array_field *)field) || field->column.kind == EMLIO_COLUMN_DENSE)
        return EMLIO_OK;
    return emlio_column_stack(emlio_batch_column(batch, field->number), pool, err);
}

const emlio_field_type emlio_field_type_array = {
    .kind = "array",
    .default_name = "",
    .size = sizeof(array_field),
    .parse = parse_array,
    .fill = fill_array,
    .finish_batch = stack_arrays,
};

/* The window length of shard `i` or, past the shards, the one that a packed field's name states. */
static uint64_t window_length(const emlio_manifest *manifest, size_t i)
{
    if (i < manifest->shard_count)
        return manifest->shards[i].tokens.windows.length;
    uint64_t length = 0;
    emlio_span name = emlio_span_of(manifest->fields.items[i - manifest->shard_count]);
    if (emlio_span_take_prefix(&name, EMLIO_PACKED_WINDOW))
        emlio_span_take_decimal(&name, &length);
    return length;
}

/* Windows are an array whose length the dataset decides. */
static emlio_status bind_tokens(emlio_bound_field *field, emlio_error *err)
{
    const emlio_manifest *manifest = field->schema->manifest;
    emlio_status rc = emlio_field_select(field, false, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t shortest = UINT64_MAX, longest = 0;
    for (size_t i = 0; i < manifest->shard_count + manifest->fields.count; i++) {
        uint64_t length = window_length(manifest, i);
        shortest = length > 0 ? EMLIO_MIN(shortest, length) : shortest;
        longest = EMLIO_MAX(longest, length);
    }
    if (longest == 0 || longest > EMLIO_MAX_WINDOW)
        return emlio_fail(err, EMLIO_EINVAL,
                          "Tokens() needs token files: for lists of tokens, use Array(name)");
    if (shortest != longest)
        return emlio_fail(err, EMLIO_EINVAL,
                          "Tokens() needs windows of one length, not of %" PRIu64 " and %" PRIu64,
                          shortest, longest);
    array_field *self = (array_field *)field;
    *self = (array_field){.base = *field,
                          .dtype = EMLIO_INT64,
                          .has_shape = true,
                          .ndim = 1,
                          .shape = {(int64_t)longest},
                          .count = longest};
    choose_column(self);
    return EMLIO_OK;
}

const emlio_field_type emlio_field_type_tokens = {
    .kind = "tokens",
    .default_name = "tokens",
    .missing_hint = " (for lists of tokens, use Array)",
    .size = sizeof(array_field),
    .bind = bind_tokens,
    .fill = fill_array,
};
