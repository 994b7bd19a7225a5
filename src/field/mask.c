/* The mask field: a class number for each pixel, in the geometry of an image field. */
#include "base/vec.h"
#include "field/image.h"

typedef struct mask_field {
    emlio_bound_field base;
    int64_t fill;                /* wherever the image is padded or filled */
    EMLIO_VEC(uint32_t) colours; /* that stand for the classes, with red in the lowest byte */
} mask_field;

static size_t find_colour(const mask_field *self, uint32_t colour)
{
    size_t place = 0;
    while (place < self->colours.count && self->colours.items[place] != colour)
        place++;
    return place;
}

static bool read_colour(emlio_span text, uint32_t *colour)
{
    for (uint64_t level, shift = 0; shift < 24; shift += 8) {
        if ((shift > 0 && !emlio_span_take_prefix(&text, ",")) ||
            !emlio_span_take_decimal(&text, &level) || level > UINT8_MAX)
            return false;
        *colour |= (uint32_t)level << shift;
    }
    return text.size == 0;
}

static emlio_status add_colour(const char *key, const char *text, void *field, emlio_error *err)
{
    (void)key;
    mask_field *self = field;
    uint32_t colour = 0;
    if (!read_colour(emlio_span_of(text), &colour) ||
        find_colour(self, colour) < self->colours.count)
        return emlio_fail(err, EMLIO_EINVAL,
                          "colors must be distinct triples of numbers from 0 to 255, unlike (%s)",
                          text);
    return EMLIO_VEC_PUSH(&self->colours, colour) ? EMLIO_OK : emlio_fail_memory(err);
}

static const emlio_option mask_options[] = {{EMLIO_FIELD_OF},
                                            {"fill", EMLIO_OPTION_INT,
                                             EMLIO_OPTION_AT(mask_field, fill), .min = INT64_MIN,
                                             .max = INT64_MAX, .initial = "255"},
                                            {"color", EMLIO_OPTION_CUSTOM, .parse = add_colour},
                                            {0}};

static emlio_status bind_mask(emlio_bound_field *field, emlio_error *err)
{
    emlio_recipe_traits like = emlio_image_field_traits(field->leader);
    if (like.height > 0)
        field->column =
            (emlio_column_spec){EMLIO_COLUMN_DENSE, EMLIO_INT64, 2, {like.height, like.width}};
    return emlio_field_select(field, false, err);
}

/* Padding comes as -1. */
static emlio_status number_colours(const mask_field *self, int64_t *pixels, size_t count,
                                   emlio_error *err)
{
    size_t place = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t colour = (uint32_t)pixels[i] & 0xffffff;
        if (pixels[i] >= 0 && self->colours.items[place] != colour)
            place = find_colour(self, colour);
        if (place == self->colours.count)
            return emlio_fail(err, EMLIO_EDATA, "the colour (%u, %u, %u) is not among those given",
                              colour & 0xff, colour >> 8 & 0xff, colour >> 16);
        pixels[i] = pixels[i] < 0 ? self->fill : (int64_t)place;
    }
    return EMLIO_OK;
}

/* Renders the mask as its image was before the drawn operations, and follows those. */
static emlio_status render_and_warp(emlio_image_state *state, const emlio_mask *mask, int64_t *out,
                                    emlio_error *err)
{
    emlio_planes numbers = {.item_size = sizeof *out,
                            .count = 1,
                            .height = state->view.height,
                            .width = state->view.width};
    int64_t *unmoved = numbers.items = malloc(emlio_planes_size(&numbers));
    if (!unmoved)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_mask_render(&state->renderer, mask, &state->view, unmoved, err);
    for (size_t i = 0; i < state->drawn.count && rc == EMLIO_OK; i++) {
        const emlio_warp *warp = emlio_operation_warp(&state->drawn.items[i]);
        if (warp && !emlio_warp_planes(warp, &mask->fill, &state->renderer.arena, &numbers))
            rc = emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        memcpy(out, numbers.items, emlio_planes_size(&numbers));
    emlio_renderer_close(&state->renderer);
    free(unmoved);
    return rc;
}

static emlio_status fill_mask(emlio_sample_ctx *ctx, emlio_error *err)
{
    const mask_field *self = (const mask_field *)ctx->field;
    emlio_image_state *state = ctx->state;
    bool colours = self->colours.count > 0;
    emlio_mask mask = {
        .orientation = state->orientation, .colours = colours, .fill = colours ? -1 : self->fill};
    emlio_status rc = emlio_ctx_find_bytes(ctx, ctx->field->name, &mask.file, err);
    if (rc != EMLIO_OK)
        return rc;
    const int64_t shape[] = {state->drawn.height, state->drawn.width};
    int64_t *out = emlio_ctx_reserve(ctx, EMLIO_INT64, 2, shape);
    if (!out)
        return emlio_fail_memory(err);
    if (emlio_operations_have_warp(&state->drawn))
        rc = render_and_warp(state, &mask, out, err);
    else
        rc = emlio_mask_render(&state->renderer, &mask, &state->view, out, err);
    if (rc == EMLIO_OK && colours)
        rc = number_colours(self, out, (size_t)(shape[0] * shape[1]), err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", ctx->field->name);
    return rc;
}

static void clear_mask(emlio_bound_field *field)
{
    free(((mask_field *)field)->colours.items);
}

const emlio_field_type emlio_field_type_mask = {
    .kind = "mask",
    .default_name = "mask",
    .missing_hint = " (a folder's masks come from #masks=FOLDER)",
    .size = sizeof(mask_field),
    .options = mask_options,
    .column.kind = EMLIO_COLUMN_LIST,
    .thread_state = &emlio_image_thread_state,
    .follows = emlio_field_is_image,
    .bind = bind_mask,
    .fill = fill_mask,
    .clear = clear_mask,
};
