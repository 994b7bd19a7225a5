/* The image field, and those that report on it: its crop and its source's size. For DALI, an
 * `encoded` field passes the file through, and a `geometry` field says what is left to do. For a
 * uint8 field that a device is to normalise, a `deep` field has the samples of over 8 bits, as
 * floats; their place in the image field is then zeros. */
#include "field/image.h"

#include <stdlib.h>

#include "image/crop_request.h"

enum {
    CROP_NUMBERS = 5,
    GEOMETRY_NUMBERS = sizeof(emlio_passthrough_geometry) / sizeof(float)
};

extern const emlio_field_type emlio_field_type_image, emlio_field_type_encoded,
    emlio_field_type_size;

/* Of each type here that has a spec. A size field uses only its `exif`. */
typedef struct image_field {
    emlio_bound_field base;
    emlio_image_spec spec;
    emlio_recipe *recipe; /* NULL without `augment` */
    bool means_floats;    /* also if it leaves making them to a device */
    uint32_t view_number; /* its place among the image fields, on which its draws depend */
    bool has_deep;
    emlio_bytes crop_options;         /* its share of the crop request */
    emlio_validated_jpegs *validated; /* of an encoded field */
    bool owns_validated;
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

emlio_recipe_traits emlio_image_field_traits(const emlio_bound_field *field)
{
    const image_field *self = (const image_field *)field;
    const emlio_geometry *geometry = &self->spec.geometry;
    return self->recipe
               ? emlio_recipe_traits_of(self->recipe)
               : (emlio_recipe_traits){.height = geometry->height, .width = geometry->width};
}

static emlio_status parse_recipe(image_field *self, emlio_error *err)
{
    const emlio_image_spec *spec = &self->spec;
    if (!spec->augment)
        return EMLIO_OK;
    if (is_encoded(&self->base))
        return emlio_fail(err, EMLIO_EINVAL, "an encoded field has no pixels to augment");
    const emlio_recipe_input input = {.height = spec->geometry.height,
                                      .width = spec->geometry.width,
                                      .interpolation = spec->geometry.interpolation,
                                      .format = &spec->format,
                                      .has_mean = spec->has_mean};
    return emlio_recipe_parse(spec->augment, &input, &self->recipe, err);
}

static emlio_status parse_image(emlio_bound_field *field, const char *const *options,
                                emlio_error *err)
{
    image_field *self = (image_field *)field;
    emlio_status rc = emlio_image_spec_parse(options, &self->spec, err);
    if (rc == EMLIO_OK)
        rc = parse_recipe(self, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_output_format *format = &self->spec.format;
    self->means_floats = format->dtype != EMLIO_UINT8;
    if (self->spec.levels)
        emlio_output_format_init(format, EMLIO_UINT8, format->channels, format->planar,
                                 (double[]){0, 0, 0}, (double[]){1, 1, 1});
    emlio_crop_request_encode_options(options, &self->crop_options);
    return self->crop_options.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static void clear_image(emlio_bound_field *field)
{
    image_field *self = (image_field *)field;
    emlio_recipe_free(self->recipe);
    emlio_bytes_free(&self->crop_options);
    if (self->owns_validated)
        free(self->validated);
}

static bool may_be_one_value(const char *a, const char *b)
{
    return emlio_field_exists(a, (emlio_names){1, &b}) ||
           emlio_field_exists(b, (emlio_names){1, &a});
}

static bool needs_whole_image(const emlio_bound_field *field)
{
    if (field->type == &emlio_field_type_size)
        return emlio_image_field_spec(field)->exif;
    if (!emlio_field_is_image(field))
        return true;
    const emlio_image_spec *spec = emlio_image_field_spec(field);
    return spec->exif || spec->geometry.height == 0 || spec->geometry.crop == EMLIO_CROP_NONE;
}

/* Whether all fields can do with a part of the stored image `name`. */
static bool can_crop(const emlio_batch_schema *schema, const char *name)
{
    size_t views = 0;
    for (size_t i = 0; i < schema->count; i++) {
        const emlio_bound_field *other = schema->fields[i];
        if (other->type->reads_record)
            return false;
        if (!other->name || !may_be_one_value(name, other->name))
            continue;
        if (strcmp(name, other->name) != 0 || needs_whole_image(other))
            return false;
        views += emlio_field_is_image(other);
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

/* Asks the source for only the pixels that the views of the stored image `name` look at. */
static void request_crops(emlio_batch_schema *schema, const char *name)
{
    emlio_bytes *request = &schema->crop_request;
    emlio_bytes_add_sized(request, emlio_span_of(name));
    for (size_t i = 0, views = 0; i < schema->count; i++) {
        if (!emlio_field_is_image(schema->fields[i]))
            continue;
        const image_field *image = (image_field *)schema->fields[i];
        if (strcmp(image->base.name, name) == 0) {
            emlio_bytes_add_varint(request, views);
            emlio_bytes_add_sized(request, emlio_bytes_span(&image->crop_options));
        }
        views++;
    }
    schema->selection.crops = emlio_bytes_span(request);
    schema->cropped = name;
    schema->unwrap = unwrap_spliced;
}

static emlio_status bind_view(emlio_bound_field *field, emlio_error *err)
{
    emlio_batch_schema *schema = field->schema;
    for (size_t i = 0; i < field->number; i++)
        ((image_field *)field)->view_number += emlio_field_is_image(schema->fields[i]);
    if (schema->may_crop && !schema->cropped && can_crop(schema, field->name))
        request_crops(schema, field->name);
    if (schema->crop_request.failed)
        return emlio_fail_memory(err);
    return emlio_field_select(field, false, err);
}

emlio_status emlio_image_field_open(emlio_sample_ctx *ctx, const emlio_bound_field *field,
                                    emlio_error *err)
{
    emlio_renderer *renderer = &((emlio_image_state *)ctx->state)->renderer;
    emlio_spliced spliced;
    if (ctx->sample->spliced && strcmp(field->name, ctx->schema->cropped) == 0 &&
        emlio_spliced_read(emlio_sample_payload(ctx->sample), &spliced))
        return emlio_renderer_open_part(renderer, spliced.jpeg, spliced.part, err);
    emlio_span file;
    bool exif = emlio_image_field_spec(field)->exif;
    emlio_status rc = emlio_ctx_find_bytes(ctx, field->name, &file, err);
    return rc == EMLIO_OK ? emlio_renderer_open(renderer, file, exif, err) : rc;
}

static uint64_t view_key(const emlio_bound_field *field, uint64_t draw_key)
{
    return emlio_draw_view_key(draw_key, ((const image_field *)field)->view_number);
}

emlio_status emlio_image_field_view(const emlio_bound_field *field, uint64_t draw_key,
                                    int32_t height, int32_t width, emlio_view *view,
                                    emlio_error *err)
{
    return emlio_view_draw(&emlio_image_field_spec(field)->geometry, view_key(field, draw_key),
                           height, width, view, err);
}

/* Opens the image, and draws its view and its operations into the state. */
static emlio_status open_view(const image_field *self, emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_image_state *state = ctx->state;
    emlio_view *view = &state->view;
    uint64_t key = ctx->slot.draw_key;
    emlio_status rc = is_decoded(&self->base) ? emlio_shared_decode_open(ctx, &self->base, err)
                                              : emlio_image_field_open(ctx, &self->base, err);
    if (rc != EMLIO_OK)
        return rc;
    state->orientation = state->renderer.orientation;
    emlio_image_part image = state->renderer.part;
    rc = emlio_image_field_view(&self->base, key, image.height, image.width, view, err);
    if (rc != EMLIO_OK)
        return rc;
    return emlio_recipe_draw(self->recipe, view_key(&self->base, key), view->height, view->width,
                             &state->drawn, err);
}

/* Room in the column for the state's view, as its operations leave it. */
static void *reserve(const emlio_output_format *format, const emlio_sample_ctx *ctx)
{
    const emlio_operations *drawn = &((emlio_image_state *)ctx->state)->drawn;
    int64_t shape[3];
    emlio_output_shape(format, drawn->height, drawn->width, shape);
    return emlio_ctx_reserve(ctx, format->dtype, 3, shape);
}

static emlio_status render_augmented(emlio_image_state *state, const emlio_output_format *format,
                                     void *out, emlio_error *err)
{
    emlio_renderer *renderer = &state->renderer;
    const emlio_view *view = &state->view;
    emlio_canvas canvas;
    if (!emlio_canvas_init(&canvas, &renderer->arena, view->height, view->width, format->channels))
        return emlio_fail_memory(err);
    emlio_status rc = emlio_renderer_stream(renderer, view, format->channels == 1,
                                            emlio_canvas_stage(&canvas, view), err);
    if (rc == EMLIO_OK && !emlio_operations_apply(&state->drawn, &canvas))
        rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        emlio_canvas_write(&canvas, format, out);
    emlio_renderer_close(renderer);
    return rc;
}

/* Writes the state's view of the open image, after all its operations but erasing. */
static emlio_status render(emlio_image_state *state, const emlio_output_format *format, void *out,
                           emlio_error *err)
{
    if (!out)
        return emlio_fail_memory(err);
    if (emlio_operations_need_canvas(&state->drawn))
        return render_augmented(state, format, out, err);
    return emlio_renderer_render(&state->renderer, format, &state->view, out, err);
}

static emlio_status bind_image(emlio_bound_field *field, emlio_error *err)
{
    const emlio_output_format *format = &emlio_image_field_spec(field)->format;
    emlio_recipe_traits output = emlio_image_field_traits(field);
    if (output.height > 0) {
        field->column = (emlio_column_spec){EMLIO_COLUMN_DENSE, format->dtype, .ndim = 3};
        emlio_output_shape(format, output.height, output.width, field->column.shape);
    }
    return bind_view(field, err);
}

static emlio_status fill_image(emlio_sample_ctx *ctx, emlio_error *err)
{
    const image_field *self = (const image_field *)ctx->field;
    const emlio_output_format *format = &self->spec.format;
    emlio_image_state *state = ctx->state;
    emlio_status rc = open_view(self, ctx, err);
    if (rc != EMLIO_OK)
        return rc;
    bool deep = state->renderer.header.deep_white > 0;
    if (deep && (self->means_floats || self->has_deep) &&
        emlio_image_field_traits(&self->base).needs_canvas)
        return emlio_fail(
            err, EMLIO_EDATA,
            "the image has over 8 bits a channel, and augment would keep only 8: to accept that, "
            "convert the file to 8 bits, or ask for uint8 pixels without mean and std; to keep "
            "them all, do no more than erase");
    state->left_to_deep = self->has_deep && deep;
    void *out = reserve(format, ctx);
    if (out && state->left_to_deep) {
        memset(out, 0,
               (size_t)state->view.height * (size_t)state->view.width * (size_t)format->channels);
        return EMLIO_OK;
    }
    rc = render(state, format, out, err);
    if (rc == EMLIO_OK && !self->spec.levels)
        emlio_operations_erase(&state->drawn, out);
    return rc;
}

const emlio_field_type emlio_field_type_image = {
    .kind = "image",
    .default_name = "image",
    .size = sizeof(image_field),
    .column.kind = EMLIO_COLUMN_LIST,
    .thread_state = &emlio_image_thread_state,
    .parse = parse_image,
    .bind = bind_image,
    .fill = fill_image,
    .clear = clear_image,
};

static const emlio_option follower_options[] = {{EMLIO_FIELD_OF}, {0}};

static emlio_status fill_crop(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    const emlio_view *view = &((emlio_image_state *)ctx->state)->view;
    float *numbers = memcpy(emlio_ctx_slot(ctx), view->crop, sizeof view->crop);
    numbers[CROP_NUMBERS - 1] = view->flipped;
    return EMLIO_OK;
}

const emlio_field_type emlio_field_type_crop = {
    .kind = "crop",
    .options = follower_options,
    .column = {EMLIO_COLUMN_DENSE, EMLIO_FLOAT32, 1, {CROP_NUMBERS}},
    .follows = emlio_field_is_image,
    .thread_state = &emlio_image_thread_state,
    .fill = fill_crop,
};

static const emlio_option size_options[] = {
    {"exif", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(image_field, spec.exif)}, {0}};

static emlio_status fill_size(emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_status rc = emlio_image_field_open(ctx, ctx->field, err);
    const emlio_image_part *image = &((emlio_image_state *)ctx->state)->renderer.part;
    int64_t *sides = emlio_ctx_slot(ctx);
    sides[0] = image->height;
    sides[1] = image->width;
    return rc;
}

const emlio_field_type emlio_field_type_size = {
    .kind = "size",
    .default_name = "image",
    .size = sizeof(image_field),
    .options = size_options,
    .column = {EMLIO_COLUMN_DENSE, EMLIO_INT64, 1, {2}},
    .thread_state = &emlio_image_thread_state,
    .fill = fill_size,
};

/* Encoded fields share the first one's set, since their views are usually of one file. */
static emlio_status bind_encoded(emlio_bound_field *field, emlio_error *err)
{
    emlio_bound_field **first = field->schema->fields;
    while (!is_encoded(*first))
        first++;
    image_field *self = (image_field *)field;
    self->owns_validated = *first == field;
    self->validated = self->owns_validated
                          ? emlio_validated_jpegs_new(field->schema->manifest->samples)
                          : ((image_field *)*first)->validated;
    return self->validated ? bind_view(field, err) : emlio_fail_memory(err);
}

static emlio_status fill_encoded(emlio_sample_ctx *ctx, emlio_error *err)
{
    const image_field *self = (const image_field *)ctx->field;
    const emlio_output_format *format = &self->spec.format;
    emlio_image_state *state = ctx->state;
    emlio_status rc = open_view(self, ctx, err);
    if (rc == EMLIO_OK)
        rc = emlio_passthrough_plan(&state->renderer, format, &state->view, self->validated,
                                    &state->passthrough, err);
    if (rc != EMLIO_OK)
        return rc;
    int64_t size = (int64_t)state->passthrough.rendered_size;
    if (size == 0)
        return emlio_ctx_share(ctx, state->renderer.file, err);
    void *out = emlio_ctx_reserve(ctx, EMLIO_UINT8, 1, &size);
    if (!out)
        return emlio_fail_memory(err);
    return emlio_passthrough_render(&state->renderer, format, &state->view, out, err);
}

const emlio_field_type emlio_field_type_encoded = {
    .kind = "encoded",
    .default_name = "image",
    .size = sizeof(image_field),
    .column.kind = EMLIO_COLUMN_LIST,
    .thread_state = &emlio_image_thread_state,
    .parse = parse_image,
    .bind = bind_encoded,
    .fill = fill_encoded,
    .clear = clear_image,
};

static emlio_status fill_geometry(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    const emlio_image_state *state = ctx->state;
    *(emlio_passthrough_geometry *)emlio_ctx_slot(ctx) = state->passthrough.geometry;
    return EMLIO_OK;
}

const emlio_field_type emlio_field_type_geometry = {
    .kind = "geometry",
    .options = follower_options,
    .column = {EMLIO_COLUMN_DENSE, EMLIO_FLOAT32, 1, {GEOMETRY_NUMBERS}},
    .follows = is_encoded,
    .thread_state = &emlio_image_thread_state,
    .fill = fill_geometry,
};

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

static emlio_status bind_deep(emlio_bound_field *field, emlio_error *err)
{
    image_field *image = (image_field *)field->leader;
    const emlio_image_spec *levels = &image->spec, *floats = emlio_image_field_spec(field);
    if (levels->format.dtype != EMLIO_UINT8 || levels->format.channels != floats->format.channels ||
        levels->format.planar != floats->format.planar ||
        levels->geometry.interpolation != floats->geometry.interpolation)
        return emlio_fail(err, EMLIO_EINVAL,
                          "a deep field must be of a uint8 image field with the same mode, layout "
                          "and interpolation");
    if (image->recipe && !levels->levels)
        return emlio_fail(err, EMLIO_EINVAL,
                          "a deep field can be of an augmented image only if that has levels=true");
    image->has_deep = true;
    return EMLIO_OK;
}

static emlio_status fill_deep(emlio_sample_ctx *ctx, emlio_error *err)
{
    if (!((emlio_image_state *)ctx->state)->left_to_deep)
        return EMLIO_END;
    /* A mask may have had the renderer meanwhile. */
    emlio_status rc = emlio_image_field_open(ctx, ctx->field->leader, err);
    const emlio_output_format *format = &emlio_image_field_spec(ctx->field)->format;
    return rc == EMLIO_OK ? render(ctx->state, format, reserve(format, ctx), err) : rc;
}

const emlio_field_type emlio_field_type_deep = {
    .kind = "deep",
    .size = sizeof(image_field),
    .column.kind = EMLIO_COLUMN_LIST,
    .follows = is_decoded,
    .thread_state = &emlio_image_thread_state,
    .parse = parse_deep,
    .bind = bind_deep,
    .fill = fill_deep,
};
