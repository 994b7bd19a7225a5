/* Decodes a mask to its class numbers. Its pixels hold numbers (emlio_pixel_of_value), which the
 * stages that turn and copy pixels pass on untouched. */
#include "image/renderer.h"

enum {
    WITHOUT_ALPHA = 0xffffff,
    SEEN_PLACES = 1 << 16
};

typedef struct mask_writer {
    emlio_stage stage;
    int64_t *out;
    size_t offset, stride;
    int32_t width; /* of the rows that it takes */
    bool is_signed;
} mask_writer;

static void write_rows(emlio_stage *stage, emlio_rows rows)
{
    mask_writer *w = EMLIO_CONTAINER(stage, mask_writer, stage);
    for (int32_t row = 0; row < rows.count; row++, w->offset += w->stride) {
        const emlio_pixel *in = emlio_rows_at(rows, row);
        int64_t *out = w->out + w->offset;
        for (int32_t x = 0; x < w->width; x++) {
            uint32_t value = emlio_pixel_value(in[x]);
            out[x] = w->is_signed ? (int64_t)(int32_t)value : (int64_t)value;
        }
    }
}

/* Takes a whole image, so that its verdict does not depend on the crop, and gives `next` the pixels
 * of `region` without their alpha. */
typedef struct mask_checker {
    emlio_stage stage, *next;
    emlio_box region;
    int32_t width, row;
    bool greys;     /* the pixels are RGB that must be grey, and are given as numbers */
    uint32_t *seen; /* if they have alpha: the latest pixel of each value */
    bool coloured, in_alpha;
    emlio_pixel colour; /* the first that is not grey */
} mask_checker;

static void check_greys(mask_checker *c, emlio_pixel *pixels)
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

static void check_alpha(mask_checker *c, emlio_pixel *pixels)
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
    mask_checker *c = EMLIO_CONTAINER(stage, mask_checker, stage);
    for (int32_t row = 0; row < rows.count; row++, c->row++) {
        if (c->seen)
            check_alpha(c, emlio_rows_at(rows, row));
        if (c->greys && !c->coloured)
            check_greys(c, emlio_rows_at(rows, row));
        if (c->row >= c->region.top && c->row < c->region.top + c->region.height)
            c->next->take(c->next, emlio_rows_part(rows, row, c->region.left, 1));
    }
}

static emlio_status verdict_of(const mask_checker *checker, emlio_error *err)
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

static emlio_status decode_mask(emlio_renderer *renderer, bool colours, emlio_box stored,
                                emlio_stage *next, emlio_error *err)
{
    const emlio_decoder *decoder = renderer->decoder;
    const emlio_image_header *header = &renderer->header;
    if (header->lossy)
        return emlio_fail(err, EMLIO_EDATA,
                          "the mask was saved with lossy compression, such as JPEG's, which turns "
                          "class numbers into others: threshold it and save it as PNG, or load it "
                          "from Bytes()");
    if (!colours && header->content == EMLIO_DEEP_COLOURS)
        return emlio_fail(err, EMLIO_EDATA,
                          "the mask holds colours of over 8 bits, not class numbers: save it as a "
                          "palette or grey image");
    bool greys = !colours && header->content == EMLIO_COLOURS;
    emlio_decode_request request = {stored, &renderer->arena, next, .values = !colours && !greys};
    if (!greys && !header->alpha)
        return decoder->decode(renderer->decoder_state, &request, err);
    mask_checker checker = {.stage = {check_rows},
                            .next = next,
                            .region = stored,
                            .width = header->width,
                            .greys = greys};
    if (header->alpha) {
        checker.seen = emlio_arena_take(&renderer->arena, SEEN_PLACES, sizeof *checker.seen);
        if (!checker.seen)
            return emlio_fail_memory(err);
        /* Each place begins with a value that belongs in another. */
        for (uint32_t place = 0; place < SEEN_PLACES; place++)
            checker.seen[place] = place ^ 1;
    }
    request.region = (emlio_box){0, 0, header->height, header->width};
    request.next = &checker.stage;
    emlio_status rc = decoder->decode(renderer->decoder_state, &request, err);
    return rc == EMLIO_OK ? verdict_of(&checker, err) : rc;
}

static emlio_status render_open_mask(emlio_renderer *renderer, const emlio_mask *mask,
                                     emlio_view view, int64_t *out, emlio_error *err)
{
    const emlio_image_header *header = &renderer->header;
    bool transpose = mask->orientation.transpose;
    int32_t height = transpose ? view.source_width : view.source_height;
    int32_t width = transpose ? view.source_height : view.source_width;
    if (renderer->part.height != height || renderer->part.width != width)
        return emlio_fail(err, EMLIO_EDATA, "the mask is %dx%d, but its image is %dx%d%s",
                          renderer->part.width, renderer->part.height, width, height,
                          transpose ? " before its EXIF rotation" : "");
    if (emlio_view_is_padded(&view))
        for (size_t i = 0; i < (size_t)view.height * (size_t)view.width; i++)
            out[i] = mask->fill;
    mask_writer last = {.stage = {write_rows},
                        .out = out,
                        .offset = emlio_view_first_pixel(&view),
                        .stride = (size_t)view.width,
                        .width = view.columns.count,
                        .is_signed = !mask->colours && header->content == EMLIO_SIGNED_VALUES};
    renderer->orientation = mask->orientation;
    view.interpolation = EMLIO_NEAREST;
    emlio_stage *first = emlio_geometry_stages(renderer, &view, false, &last.stage);
    if (!first)
        return emlio_fail_memory(err);
    emlio_box stored = emlio_orientation_locate(mask->orientation, emlio_view_region(&view),
                                                header->height, header->width);
    return decode_mask(renderer, mask->colours, stored, first, err);
}

emlio_status emlio_mask_render(emlio_renderer *renderer, const emlio_mask *mask,
                               const emlio_view *view, int64_t *out, emlio_error *err)
{
    emlio_status rc = emlio_renderer_open(renderer, mask->file, false, err);
    if (rc == EMLIO_OK)
        rc = render_open_mask(renderer, mask, *view, out, err);
    emlio_renderer_close(renderer);
    return rc;
}
