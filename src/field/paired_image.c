/* The paired field: another stored image in the geometry of an image field. It takes that field's
 * crop, flip and warps, none of its other operations, and has an output format of its own. */
#include <stdlib.h>

#include "field/image.h"

typedef struct paired_field {
    emlio_bound_field base;
    emlio_image_spec spec; /* for its format */
    bool nearest;          /* in place of the image's interpolations */
} paired_field;

static bool has_key(const char *option, const char *key)
{
    size_t length = strlen(key);
    return strncmp(option, key, length) == 0 && option[length] == '=';
}

static bool is_format_option(const char *option)
{
    static const char *const keys[] = {"mean", "std", "dtype", "layout", "mode"};
    for (size_t i = 0; i < EMLIO_COUNT(keys); i++)
        if (has_key(option, keys[i]))
            return true;
    return false;
}

static emlio_status read_own_option(paired_field *self, const char *option, emlio_error *err)
{
    static const emlio_option leader_option[] = {{EMLIO_FIELD_OF}, {0}};
    if (has_key(option, "of"))
        return emlio_options_set(leader_option, option, self, err);
    if (strcmp(option, "interpolation=nearest") != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "%.*s cannot apply with like, which gives the geometry: such an image "
                          "takes only mean, std, dtype, layout, mode and interpolation='nearest'",
                          (int)strcspn(option, "="), option);
    self->nearest = true;
    return EMLIO_OK;
}

static emlio_status parse_paired(emlio_bound_field *field, const char *const *options,
                                 emlio_error *err)
{
    paired_field *self = (paired_field *)field;
    EMLIO_VEC(const char *) format = {0};
    emlio_status rc = EMLIO_OK;
    for (; options && *options && rc == EMLIO_OK; options++) {
        if (is_format_option(*options))
            EMLIO_VEC_PUSH(&format, *options);
        else
            rc = read_own_option(self, *options, err);
    }
    if (rc == EMLIO_OK)
        rc = EMLIO_VEC_PUSH(&format, NULL) ? emlio_image_spec_parse(format.items, &self->spec, err)
                                           : emlio_fail_memory(err);
    free(format.items);
    return rc;
}

static emlio_status bind_paired(emlio_bound_field *field, emlio_error *err)
{
    const emlio_output_format *format = &((paired_field *)field)->spec.format;
    emlio_recipe_traits like = emlio_image_field_traits(field->leader);
    if (like.height > 0) {
        field->column = (emlio_column_spec){EMLIO_COLUMN_DENSE, format->dtype, .ndim = 3};
        emlio_output_shape(format, like.height, like.width, field->column.shape);
    }
    return emlio_field_select(field, false, err);
}

/* A file that does not say how to turn it is turned with its image, as a mask is. */
static emlio_status open_paired(emlio_sample_ctx *ctx, emlio_span file, emlio_error *err)
{
    emlio_image_state *state = ctx->state;
    emlio_renderer *renderer = &state->renderer;
    bool exif = emlio_image_field_spec(ctx->field->leader)->exif;
    emlio_status rc = emlio_renderer_open(renderer, file, exif, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_image_part *own = &renderer->part;
    bool turned_with_image = emlio_orientation_is_upright(renderer->orientation);
    if (turned_with_image)
        renderer->orientation = state->orientation;
    bool transposed = turned_with_image && state->orientation.transpose;
    if (transposed)
        *own = (emlio_image_part){.height = own->width, .width = own->height};
    if (own->height == state->view.source_height && own->width == state->view.source_width)
        return EMLIO_OK;
    return emlio_fail(
        err, EMLIO_EDATA, "the image is %dx%d%s, but '%s', which it is like, is %dx%d", own->width,
        own->height, transposed ? " after the other's EXIF rotation" : "", ctx->field->leader->name,
        state->view.source_width, state->view.source_height);
}

/* The image's warp, with this field's interpolation, and with the fill in this field's mode. */
static emlio_warp adapt_warp(const paired_field *self, emlio_warp warp)
{
    if (self->nearest)
        warp.interpolation = EMLIO_NEAREST;
    uint8_t *fill = warp.fill.channel;
    if (emlio_image_field_spec(self->base.leader)->format.channels == 1)
        fill[1] = fill[2] = fill[0];
    if (self->spec.format.channels == 1)
        fill[0] = (uint8_t)emlio_luma(fill[0], fill[1], fill[2]);
    return warp;
}

static emlio_status warp_levels(const paired_field *self, emlio_image_state *state,
                                const emlio_view *view, void *out, emlio_error *err)
{
    const emlio_output_format *format = &self->spec.format;
    emlio_canvas canvas;
    if (!emlio_canvas_init(&canvas, &state->renderer.arena, view->height, view->width,
                           format->channels))
        return emlio_fail_memory(err);
    emlio_status rc = emlio_renderer_stream(&state->renderer, view, format->channels == 1,
                                            emlio_canvas_stage(&canvas, view), err);
    if (rc != EMLIO_OK)
        return rc;
    for (size_t i = 0; i < state->drawn.count; i++) {
        const emlio_warp *drawn = emlio_operation_warp(&state->drawn.items[i]);
        if (!drawn)
            continue;
        emlio_warp warp = adapt_warp(self, *drawn);
        if (!emlio_warp_canvas(&warp, &canvas))
            return emlio_fail_memory(err);
    }
    emlio_canvas_write(&canvas, format, out);
    return EMLIO_OK;
}

static emlio_status move_elements(const paired_field *self, const emlio_warp *drawn,
                                  emlio_arena *arena, emlio_planes *elements, emlio_error *err)
{
    const emlio_output_format *format = &self->spec.format;
    emlio_warp warp = adapt_warp(self, *drawn);
    if (warp.interpolation != EMLIO_NEAREST)
        return emlio_fail(err, EMLIO_EDATA,
                          "the image has over 8 bits, and a warp that interpolates would keep only "
                          "8: give it interpolation='nearest', which keeps them all");
    uint8_t fill[3 * sizeof(double)];
    const size_t size = format->element_size;
    for (size_t c = 0; c < (size_t)format->channels; c++)
        memcpy(fill + c * size, format->table[c] + warp.fill.channel[c] * size, size);
    return emlio_warp_planes(&warp, fill, arena, elements) ? EMLIO_OK : emlio_fail_memory(err);
}

/* An image of over 8 bits, such as a depth map, fits no canvas, so its final floats are moved. */
static emlio_status warp_elements(const paired_field *self, emlio_image_state *state,
                                  const emlio_view *view, void *out, emlio_error *err)
{
    const emlio_output_format *format = &self->spec.format;
    emlio_planes elements = {.item_size = emlio_output_pixel_step(format),
                             .count = format->planar ? (size_t)format->channels : 1,
                             .height = view->height,
                             .width = view->width};
    void *unmoved = elements.items = malloc(emlio_planes_size(&elements));
    if (!unmoved)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_renderer_render(&state->renderer, format, view, unmoved, err);
    for (size_t i = 0; i < state->drawn.count && rc == EMLIO_OK; i++) {
        const emlio_warp *drawn = emlio_operation_warp(&state->drawn.items[i]);
        if (drawn)
            rc = move_elements(self, drawn, &state->renderer.arena, &elements, err);
    }
    if (rc == EMLIO_OK)
        memcpy(out, elements.items, emlio_planes_size(&elements));
    free(unmoved);
    return rc;
}

static emlio_status render_paired(emlio_sample_ctx *ctx, emlio_error *err)
{
    const paired_field *self = (const paired_field *)ctx->field;
    const emlio_output_format *format = &self->spec.format;
    emlio_image_state *state = ctx->state;
    int64_t shape[3];
    emlio_output_shape(format, state->drawn.height, state->drawn.width, shape);
    void *out = emlio_ctx_reserve(ctx, format->dtype, 3, shape);
    if (!out)
        return emlio_fail_memory(err);
    emlio_view view = state->view;
    if (self->nearest)
        view.interpolation = EMLIO_NEAREST;
    if (!emlio_operations_have_warp(&state->drawn))
        return emlio_renderer_render(&state->renderer, format, &view, out, err);
    if (state->renderer.header.deep_white > 0 && format->dtype != EMLIO_UINT8)
        return warp_elements(self, state, &view, out, err);
    return warp_levels(self, state, &view, out, err);
}

static emlio_status fill_paired(emlio_sample_ctx *ctx, emlio_error *err)
{
    emlio_span file;
    emlio_status rc = emlio_ctx_find_bytes(ctx, ctx->field->name, &file, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = open_paired(ctx, file, err);
    if (rc == EMLIO_OK)
        rc = render_paired(ctx, err);
    emlio_renderer_close(&((emlio_image_state *)ctx->state)->renderer);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", ctx->field->name);
    return rc;
}

const emlio_field_type emlio_field_type_paired = {
    .kind = "paired",
    .default_name = "image",
    .size = sizeof(paired_field),
    .column.kind = EMLIO_COLUMN_LIST,
    .thread_state = &emlio_image_thread_state,
    .follows = emlio_field_is_image,
    .parse = parse_paired,
    .bind = bind_paired,
    .fill = fill_paired,
};
