/* The image field, and those that report on it: its crop and its source's size. For DALI, an
 * `encoded` field passes the file through, and a `geometry` field says what is left to do. For a
 * uint8 field that a device is to normalise, a `deep` field has the samples of over 8 bits, as
 * floats; their place in the image field is then zeros. */
#include "field/image.h"

#include <stdlib.h>

#include "image/crop_request.h"

enum {
    CROP_NUMBERS = 5
};

extern const emlio_field_type emlio_field_type_image, emlio_field_type_encoded,
    emlio_field_type_size;

/* Also of size and deep fields, which use only a part of the spec. */
typedef struct image_field {
    emlio_bound_field base;
    emlio_image_spec spec;
    uint32_t view_number; /* its place among the image fields, on which its draws depend */
    bool has_deep;
    bool cropped;                     /* the source may send only a part of its file */
    emlio_bytes crop_options;         /* its share of the crop request */
    emlio_bytes crop_request;         /* in the first field that is cropped */
    emlio_validated_jpegs *validated; /* in the first encoded field */
    const struct image_field *first_encoded;
} image_field;

static void clear_state(void *state)
{
    emlio_renderer_clear(&((emlio_image_state *)state)->renderer);
}

const emlio_thread_state_type emlio_image_thread_state = {sizeof(emlio_image_state), clear_state};

static bool is_decoded(const emlio_bound_field *field)
{
    return field->type == &emlio_field_type_image;
}

static bool is_encoded(const emlio_bound_field *field)
{
    return field->type == &emlio_field_type_encoded;
}

bool emlio_field_is_image(const emlio_bound_field *field)
{
    return is_decoded(field) || is_encoded(field);
}

const emlio_image_spec *emlio_image_field_spec(const emlio_bound_field *field)
{
    return &((const image_field *)field)->spec;
}

static emlio_status parse_image(emlio_bound_field *field, const char *const *options,
                                emlio_error *err)
{
    image_field *self = (image_field *)field;
    emlio_status rc = emlio_image_spec_parse(options, &self->spec, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_crop_request_encode_options(options, &self->crop_options);
    return self->crop_options.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static void clear_image(emlio_bound_field *field)
{
    image_field *self = (image_field *)field;
    emlio_bytes_free(&self->crop_options);
    emlio_bytes_free(&self->crop_request);
    free(self->validated);
}

static bool may_be_one_value(const char *a, const char *b)
{
    return emlio_field_exists(a, (emlio_names){1, &b}) ||
           emlio_field_exists(b, (emlio_names){1, &a});
}

/* Whether no field needs the whole of the stored image `name`. */
static bool can_crop(const emlio_batch_schema *schema, const char *name)
{
    size_t views = 0;
    for (size_t i = 0; i < schema->count; i++) {
        const emlio_bound_field *other = schema->fields[i];
        if (other->type->reads_record)
            return false;
        if (!other->name || !may_be_one_value(name, other->name))
            continue;
        bool is_size = other->type == &emlio_field_type_size;
        if (strcmp(name, other->name) != 0 || !(is_size || emlio_field_is_image(other)))
            return false;
        const emlio_image_spec *spec = emlio_image_field_spec(other);
        if (spec->exif || !(is_size || emlio_geometry_crops(&spec->geometry)))
            return false;
        views += !is_size;
    }
    return views <= EMLIO_MAX_VIEWS;
}

static bool unwrap_spliced(emlio_span *payload, uint32_t *whole_size)
{
    emlio_spliced spliced;
    if (!emlio_spliced_read(*payload, &spliced))
        return false;
    *payload = spliced.rest;
    *whole_size = spliced.whole_size;
    return true;
}

static uint32_t count_images_before(const emlio_batch_schema *schema, size_t number)
{
    uint32_t count = 0;
    for (size_t i = 0; i < number; i++)
        count += emlio_field_is_image(schema->fields[i]);
    return count;
}

/* Asks the source for only the pixels that the views of this field's stored image look at. */
static bool request_crops(image_field *self)
{
    emlio_batch_schema *schema = self->base.schema;
    emlio_bytes *request = &self->crop_request;
    emlio_bytes_add_sized(request, emlio_span_of(self->base.name));
    for (size_t i = 0; i < schema->count; i++) {
        if (!schema->fields[i]->name || strcmp(schema->fields[i]->name, self->base.name) != 0)
            continue;
        image_field *other = (image_field *)schema->fields[i];
        other->cropped = true;
        if (emlio_field_is_image(&other->base)) {
            emlio_bytes_add_varint(request, count_images_before(schema, i));
            emlio_bytes_add_sized(request, emlio_bytes_span(&other->crop_options));
        }
    }
    schema->selection.crops = emlio_bytes_span(request);
    schema->unwrap = unwrap_spliced;
    return !request->failed;
}

static emlio_status bind_view(image_field *self, emlio_error *err)
{
    emlio_batch_schema *schema = self->base.schema;
    self->view_number = count_images_before(schema, self->base.number);
    bool crops = schema->may_crop && !schema->unwrap && can_crop(schema, self->base.name);
    if (crops && !request_crops(self))
        return emlio_fail_memory(err);
    return emlio_field_select(&self->base, false, err);
}

/* Opens the field's image in the renderer, and gives its file. */
static emlio_status open_image(const image_field *self, emlio_sample_ctx *ctx, emlio_span *file,
                               emlio_error *err)
{
    emlio_image_state *state = ctx->state;
    emlio_spliced spliced;
    if (self->cropped && ctx->sample->spliced &&
        emlio_spliced_read(emlio_sample_payload(ctx->sample), &spliced)) {
        *file = spliced.jpeg;
        return emlio_renderer_open_part(&state->renderer, *file, spliced.part, err);
    }
    emlio_status rc = emlio_sample_ctx_find_bytes(ctx, self->base.name, file, err);
    return rc == EMLIO_OK ? emlio_renderer_open(&state->renderer, *file, self->spec.exif, err) : rc;
}

static emlio_status open_view(const image_field *self, emlio_sample_ctx *ctx, emlio_span *file,
                              emlio_error *err)
{
    emlio_image_state *state = ctx->state;
    emlio_status rc = open_image(self, ctx, file, err);
    if (rc != EMLIO_OK)
        return rc;
    state->orientation = state->renderer.orientation;
    const emlio_image_part *image = &state->renderer.part;
    uint64_t key = emlio_draw_view_key(ctx->slot.draw_key, self->view_number);
    return emlio_view_draw(&self->spec.geometry, key, image->height, image->width, &state->view,
                           err);
}

/* Writes the state's view of the open image into the column, or else zeros. */
static emlio_status render(const emlio_output_format *format, emlio_sample_ctx *ctx, bool zeros,
                           emlio_error *err)
{
    emlio_image_state *state = ctx->state;
    int64_t shape[3];
    emlio_output_format_shape(format, state->view.height, state->view.width, shape);
    void *out = emlio_sample_ctx_reserve(ctx, format->dtype, 3, shape);
    if (!out)
        return emlio_fail_memory(err);
    if (!zeros)
        return emlio_renderer_render(&state->renderer, format, &state->view, out, err);
    memset(out, 0, (size_t)(shape[0] * shape[1] * shape[2]) * format->element_size);
    return EMLIO_OK;
}

static emlio_status bind_image(emlio_bound_field *field, emlio_error *err)
{
    image_field *self = (image_field *)field;
    const emlio_geometry *geometry = &self->spec.geometry;
    if (geometry->height > 0) {
        field->column = (emlio_column_spec){EMLIO_COLUMN_DENSE, self->spec.format.dtype, .ndim = 3};
        emlio_output_format_shape(&self->spec.format, geometry->height, geometry->width,
                                  field->column.shape);
    }
    return bind_view(self, err);
}

static emlio_status fill_image(emlio_sample_ctx *ctx, emlio_error *err)
{
    const image_field *self = (const image_field *)ctx->field;
    emlio_image_state *state = ctx->state;
    emlio_status rc = open_view(self, ctx, &(emlio_span){0}, err);
    if (rc != EMLIO_OK)
        return rc;
    state->left_to_deep = self->has_deep && state->renderer.header.deep_white > 0;
    return render(&self->spec.format, ctx, state->left_to_deep, err);
}

const emlio_field_type emlio_field_type_image = {.kind = "image",
                                                 .default_name = "image",
                                                 .size = sizeof(image_field),
                                                 .column = {EMLIO_COLUMN_LIST},
                                                 .thread_state = &emlio_image_thread_state,
                                                 .parse = parse_image,
                                                 .bind = bind_image,
                                                 .fill = fill_image,
                                                 .clear = clear_image};

static const emlio_option follower_options[] = {EMLIO_FIELD_OPTION_OF, {0}};

static emlio_status fill_crop(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    const emlio_view *view = &((emlio_image_state *)ctx->state)->view;
    float *numbers = memcpy(emlio_sample_ctx_slot(ctx), view->crop, sizeof view->crop);
    numbers[CROP_NUMBERS - 1] = view->flipped;
    return EMLIO_OK;
}

const emlio_field_type emlio_field_type_crop = {
    .kind = "crop",
    .options = follower_options,
    .column = {EMLIO_COLUMN_DENSE, EMLIO_FLOAT32, 1, {CROP_NUMBERS}},
    .follows = emlio_field_is_image,
    .thread_state = &emlio_image_thread_state,
    .fill = fill_crop};

static const emlio_option size_options[] = {
    {"exif", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(image_field, spec.exif)}, {0}};

static emlio_status fill_size(emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_status rc = open_image((const image_field *)ctx->field, ctx, &(emlio_span){0}, err);
    const emlio_image_part *image = &((emlio_image_state *)ctx->state)->renderer.part;
    int64_t *sides = emlio_sample_ctx_slot(ctx);
    sides[0] = image->height;
    sides[1] = image->width;
    return rc;
}

const emlio_field_type emlio_field_type_size = {.kind = "size",
                                                .default_name = "image",
                                                .size = sizeof(image_field),
                                                .options = size_options,
                                                .column = {EMLIO_COLUMN_DENSE, EMLIO_INT64, 1, {2}},
                                                .thread_state = &emlio_image_thread_state,
                                                .fill = fill_size};

static emlio_status bind_encoded(emlio_bound_field *field, emlio_error *err)
{
    emlio_batch_schema *schema = field->schema;
    image_field *self = (image_field *)field;
    size_t first = 0;
    while (!is_encoded(schema->fields[first]))
        first++;
    self->first_encoded = (image_field *)schema->fields[first];
    if (self->first_encoded == self)
        self->validated = emlio_validated_jpegs_new(schema->manifest->samples);
    return self->first_encoded->validated ? bind_view(self, err) : emlio_fail_memory(err);
}

static emlio_status fill_encoded(emlio_sample_ctx *ctx, emlio_error *err)
{
    const image_field *self = (const image_field *)ctx->field;
    const emlio_output_format *format = &self->spec.format;
    emlio_image_state *state = ctx->state;
    emlio_span file;
    emlio_status rc = open_view(self, ctx, &file, err);
    if (rc == EMLIO_OK)
        rc = emlio_passthrough_plan(&state->renderer, format, &state->view,
                                    self->first_encoded->validated, &state->passthrough, err);
    if (rc != EMLIO_OK)
        return rc;
    int64_t size = (int64_t)state->passthrough.rendered_size;
    if (size == 0)
        return emlio_sample_ctx_share(ctx, file, err);
    void *out = emlio_sample_ctx_reserve(ctx, EMLIO_UINT8, 1, &size);
    if (!out)
        return emlio_fail_memory(err);
    return emlio_passthrough_render(&state->renderer, format, &state->view, out, err);
}

const emlio_field_type emlio_field_type_encoded = {.kind = "encoded",
                                                   .default_name = "image",
                                                   .size = sizeof(image_field),
                                                   .column = {EMLIO_COLUMN_LIST},
                                                   .thread_state = &emlio_image_thread_state,
                                                   .parse = parse_image,
                                                   .bind = bind_encoded,
                                                   .fill = fill_encoded,
                                                   .clear = clear_image};

static emlio_status fill_geometry(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    const emlio_image_state *state = ctx->state;
    *(emlio_passthrough_geometry *)emlio_sample_ctx_slot(ctx) = state->passthrough.geometry;
    return EMLIO_OK;
}

const emlio_field_type emlio_field_type_geometry = {
    .kind = "geometry",
    .options = follower_options,
    .column = {EMLIO_COLUMN_DENSE,
               EMLIO_FLOAT32,
               1,
               {sizeof(emlio_passthrough_geometry) / sizeof(float)}},
    .follows = is_encoded,
    .thread_state = &emlio_image_thread_state,
    .fill = fill_geometry};

/* The first option is `of`, and the others are those of the image as floats. */
static emlio_status parse_deep(emlio_bound_field *field, const char *const *options,
                               emlio_error *err)
{
    if (!options || !*options)
        return emlio_fail(err, EMLIO_EINVAL, "a deep field needs the option of");
    if (emlio_options_set(follower_options, *options, field, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    return emlio_image_spec_parse(options + 1, &((image_field *)field)->spec, err);
}

static bool is_uint8_of(const emlio_image_spec *levels, const emlio_image_spec *floats)
{
    const emlio_output_format *a = &levels->format, *b = &floats->format;
    return a->dtype == EMLIO_UINT8 && a->channels == b->channels && a->planar == b->planar &&
           levels->geometry.interpolation == floats->geometry.interpolation;
}

static emlio_status bind_deep(emlio_bound_field *field, emlio_error *err)
{
    image_field *image = (image_field *)field->leader;
    if (!is_uint8_of(&image->spec, emlio_image_field_spec(field)))
        return emlio_fail(err, EMLIO_EINVAL,
                          "a deep field must be of a uint8 image field with the same mode, layout "
                          "and interpolation");
    image->has_deep = true;
    return EMLIO_OK;
}

static emlio_status fill_deep(emlio_sample_ctx *ctx, emlio_error *err)
{
    if (!((emlio_image_state *)ctx->state)->left_to_deep)
        return EMLIO_END;
    /* A mask may have had the renderer meanwhile. */
    emlio_status rc =
        open_image((const image_field *)ctx->field->leader, ctx, &(emlio_span){0}, err);
    return rc == EMLIO_OK ? render(&emlio_image_field_spec(ctx->field)->format, ctx, false, err)
                          : rc;
}

const emlio_field_type emlio_field_type_deep = {.kind = "deep",
                                                .size = sizeof(image_field),
                                                .column = {EMLIO_COLUMN_LIST},
                                                .follows = is_decoded,
                                                .thread_state = &emlio_image_thread_state,
                                                .parse = parse_deep,
                                                .bind = bind_deep,
                                                .fill = fill_deep};
