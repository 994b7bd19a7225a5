#include "image/mask.h"

enum {
    WITHOUT_ALPHA = 0xffffff,
    SEEN_PLACES = 1 << 16
};

typedef struct writer {
    emlio_stage stage;
    int64_t *out;
    size_t offset, stride;
    int32_t width; /* of the rows that it takes */
    bool is_signed;
} writer;

static void write_rows(emlio_stage *stage, emlio_rows rows)
{
    writer *w = EMLIO_CONTAINER(stage, writer, stage);
    for (int32_t row = 0; row < rows.count; row++, w->offset += w->stride) {
        const emlio_pixel *in = emlio_rows_at(rows, row);
        int64_t *out = w->out + w->offset;
        for (int32_t x = 0; x < w->width; x++) {
            uint32_t value = emlio_pixel_value(in[x]);
            out[x] = w->is_signed ? (int64_t)(int32_t)value : (int64_t)value;
        }
    }
}

emlio_stage *emlio_mask_output_stage(emlio_arena *arena, const emlio_image_spec *spec,
                                     const emlio_view *view, bool is_signed, int64_t fill,
                                     int64_t *out)
{
    writer *w = emlio_arena_take(arena, 1, sizeof *w);
    if (!w)
        return NULL;
    const emlio_axis *rows = &view->rows, *columns = &view->columns;
    int32_t height = emlio_view_height(spec, view), width = emlio_view_width(spec, view);
    if (rows->count < height || columns->count < width)
        for (size_t i = 0; i < (size_t)height * (size_t)width; i++)
            out[i] = fill;
    int32_t left = view->flipped ? width - columns->count - columns->padding : columns->padding;
    *w = (writer){.stage = {write_rows},
                  .out = out,
                  .offset = (size_t)rows->padding * (size_t)width + (size_t)left,
                  .stride = (size_t)width,
                  .width = columns->count,
                  .is_signed = is_signed};
    return &w->stage;
}

static void check_greys(emlio_mask_checker *c, emlio_pixel *pixels)
{
    for (int32_t x = 0; x < c->width; x++) {
        const uint8_t *rgb = pixels[x].channel;
        if (rgb[0] != rgb[1] || rgb[0] != rgb[2]) {
            c->coloured = true;
            c->colour = pixels[x];
            return;
        }
        pixels[x] = emlio_pixel_of_value(rgb[0]);
    }
}

static void check_alpha(emlio_mask_checker *c, emlio_pixel *pixels)
{
    for (int32_t x = 0; x < c->width; x++) {
        uint32_t pixel = emlio_pixel_value(pixels[x]), value = pixel & WITHOUT_ALPHA;
        /* No two numbers of 16 bits share a place, and no two greys. */
        uint32_t *seen = &c->seen[(value + (value >> 16) * 2) % SEEN_PLACES];
        c->in_alpha |= (*seen & WITHOUT_ALPHA) == value && *seen != pixel;
        *seen = pixel;
        pixels[x] = emlio_pixel_of_value(value);
    }
}

static void check_rows(emlio_stage *stage, emlio_rows rows)
{
    emlio_mask_checker *c = EMLIO_CONTAINER(stage, emlio_mask_checker, stage);
    for (int32_t row = 0; row < rows.count; row++, c->row++) {
        if (c->alpha)
            check_alpha(c, emlio_rows_at(rows, row));
        if (c->greys && !c->coloured)
            check_greys(c, emlio_rows_at(rows, row));
        if (c->row >= c->region.top && c->row < c->region.top + c->region.height)
            c->next->take(c->next, emlio_rows_part(rows, row, c->region.left, 1));
    }
}

emlio_stage *emlio_mask_checker_start(emlio_mask_checker *checker, emlio_arena *arena)
{
    checker->stage.take = check_rows;
    if (!checker->alpha)
        return &checker->stage;
    checker->seen = emlio_arena_take(arena, SEEN_PLACES, sizeof *checker->seen);
    if (!checker->seen)
        return NULL;
    /* Each place begins with a value that belongs in another. */
    for (uint32_t place = 0; place < SEEN_PLACES; place++)
        checker->seen[place] = place ^ 1;
    return &checker->stage;
}

emlio_status emlio_mask_checker_verdict(const emlio_mask_checker *checker, emlio_error *err)
{
    const uint8_t *rgb = checker->colour.channel;
    if (checker->in_alpha)
        return emlio_fail(err, EMLIO_EDATA,
                          "the mask has pixels that differ only in their alpha channel: save the "
                          "channel that holds the classes as a grey image");
    if (!checker->coloured)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA,
                      "the mask holds colours, such as (%d, %d, %d), not class numbers: number "
                      "them by Mask(colors=[...])",
                      rgb[0], rgb[1], rgb[2]);
}
