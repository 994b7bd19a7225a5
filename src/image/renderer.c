#include "image/renderer.h"

#include "image/resize.h"

void emlio_renderer_close(emlio_renderer *self)
{
    if (self->decoder && self->decoder->close)
        self->decoder->close(self->decoder_state);
    self->decoder = NULL;
    emlio_arena_reset(&self->arena);
}

void emlio_renderer_clear(emlio_renderer *self)
{
    emlio_renderer_close(self);
    emlio_arena_free(&self->arena);
}

static emlio_status read_header(emlio_renderer *self, bool exif, emlio_error *err)
{
    const emlio_decoder *decoder;
    emlio_status rc = emlio_decoder_sniff(self->file, &decoder, err);
    if (rc != EMLIO_OK)
        return rc;
    self->decoder_state = emlio_arena_take(&self->arena, 1, decoder->state_size);
    if (!self->decoder_state)
        return emlio_fail_memory(err);
    memset(self->decoder_state, 0, decoder->state_size);
    self->decoder = decoder;
    rc = decoder->open(self->decoder_state, self->file, exif, &self->header, err);
    if (rc != EMLIO_OK)
        return rc;
    return emlio_image_check_size("the image claims to be", self->header.height, self->header.width,
                                  err);
}

emlio_status emlio_renderer_open(emlio_renderer *self, emlio_span file, bool exif, emlio_error *err)
{
    emlio_renderer_close(self);
    *self = (emlio_renderer){.arena = self->arena, .file = file};
    emlio_status rc = read_header(self, exif, err);
    if (rc != EMLIO_OK) {
        emlio_renderer_close(self);
        return rc;
    }
    self->orientation = emlio_orientation_read(self->header.exif);
    self->part.height = self->orientation.transpose ? self->header.width : self->header.height;
    self->part.width = self->orientation.transpose ? self->header.height : self->header.width;
    return EMLIO_OK;
}

emlio_status emlio_renderer_open_part(emlio_renderer *self, emlio_span file, emlio_image_part part,
                                      emlio_error *err)
{
    emlio_status rc = emlio_renderer_open(self, file, false, err);
    self->part = part;
    self->spliced = true;
    return rc;
}

emlio_status emlio_renderer_locate(const emlio_renderer *self, const emlio_view *view,
                                   emlio_box *stored, emlio_error *err)
{
    const emlio_image_header *header = &self->header;
    if (!self->decoder || view->source_height != self->part.height ||
        view->source_width != self->part.width)
        return emlio_fail(err, EMLIO_ESTATE, "the view is not of an open image");
    *stored = emlio_orientation_locate(self->orientation, emlio_view_region(view), header->height,
                                       header->width);
    stored->top -= self->part.top;
    stored->left -= self->part.left;
    if (stored->top < 0 || stored->left < 0 || stored->top + stored->height > header->height ||
        stored->left + stored->width > header->width)
        return emlio_fail(
            err, EMLIO_ESOURCE,
            "the source sent another part of the image than is needed: use crops=False");
    return EMLIO_OK;
}

/* Gives each pixel's luma as its first channel. */
typedef struct grey_stage {
    emlio_stage stage, *next;
    emlio_rows grey;
    int32_t width;
} grey_stage;

static void take_grey(emlio_stage *stage, emlio_rows rows)
{
    const grey_stage g = *EMLIO_CONTAINER(stage, grey_stage, stage);
    for (int32_t top = 0; top < rows.count; top += g.grey.count) {
        emlio_rows grey = emlio_rows_part(g.grey, 0, 0, EMLIO_MIN(g.grey.count, rows.count - top));
        for (int32_t row = 0; row < grey.count; row++) {
            const emlio_pixel *in = emlio_rows_at(rows, top + row);
            emlio_pixel *out = emlio_rows_at(grey, row);
            for (int32_t x = 0; x < g.width; x++) {
                const uint8_t *rgb = in[x].channel;
                out[x] = emlio_pixel_of_value(emlio_luma(rgb[0], rgb[1], rgb[2]));
            }
        }
        g.next->take(g.next, grey);
    }
}

emlio_stage *emlio_geometry_stages(emlio_renderer *self, const emlio_view *view, bool grey,
                                   emlio_stage *last)
{
    emlio_box region = emlio_view_region(view);
    emlio_stage *first = last ? emlio_resize_stage(&self->arena, view, last) : NULL;
    if (first && grey) {
        grey_stage *g = emlio_arena_take(&self->arena, 1, sizeof *g);
        emlio_rows rows;
        if (!g || !emlio_rows_new(&self->arena, EMLIO_STRIP_ROWS, region.width, &rows))
            return NULL;
        *g = (grey_stage){.stage = {take_grey}, .next = first, .grey = rows, .width = region.width};
        first = &g->stage;
    }
    if (first && !emlio_orientation_is_upright(self->orientation))
        first = emlio_orient_stage(&self->arena, self->orientation, region, first);
    return first;
}

static emlio_status decode(emlio_renderer *self, emlio_box region, bool deep, emlio_stage *first,
                           emlio_error *err)
{
    emlio_decode_request request = {
        .region = region, .arena = &self->arena, .next = first, .deep = deep};
    return first ? self->decoder->decode(self->decoder_state, &request, err)
                 : emlio_fail_memory(err);
}

emlio_status emlio_renderer_stream(emlio_renderer *self, const emlio_view *view, bool grey,
                                   emlio_stage *last, emlio_error *err)
{
    emlio_box region;
    emlio_status rc = emlio_renderer_locate(self, view, &region, err);
    if (rc != EMLIO_OK)
        return rc;
    return decode(self, region, false, emlio_geometry_stages(self, view, grey, last), err);
}

emlio_status emlio_renderer_render(emlio_renderer *self, const emlio_output_format *format,
                                   const emlio_view *view, void *out, emlio_error *err)
{
    emlio_box region;
    emlio_status rc = emlio_renderer_locate(self, view, &region, err);
    if (rc != EMLIO_OK)
        return rc;
    bool deep = self->header.deep_white > 0 && format->dtype != EMLIO_UINT8;
    emlio_stage *first =
        deep ? emlio_deep_stage(self, format, view, out)
             : emlio_geometry_stages(self, view, format->channels == 1,
                                     emlio_output_stage(&self->arena, format, view, out));
    rc = decode(self, region, deep, first, err);
    emlio_renderer_close(self);
    return rc;
}

/* Copies the rows that it takes. */
typedef struct copy_stage {
    emlio_stage stage;
    emlio_rows rest;
    size_t row_size;
} copy_stage;

static void take_copy(emlio_stage *stage, emlio_rows rows)
{
    copy_stage *c = EMLIO_CONTAINER(stage, copy_stage, stage);
    for (int32_t row = 0; row < rows.count; row++)
        memcpy(emlio_rows_at(c->rest, row), emlio_rows_at(rows, row), c->row_size);
    c->rest = emlio_rows_part(c->rest, rows.count, 0, c->rest.count - rows.count);
}

emlio_status emlio_renderer_decode(emlio_renderer *self, emlio_box stored, emlio_arena *arena,
                                   emlio_decoded_image *image, emlio_error *err)
{
    *image = (emlio_decoded_image){.header = self->header,
                                   .orientation = self->orientation,
                                   .part = self->part,
                                   .region = stored};
    image->header.exif = (emlio_span){0};
    bool has_room = emlio_rows_new(arena, stored.height, stored.width, &image->rows);
    copy_stage copy = {{take_copy}, image->rows, (size_t)stored.width * sizeof(emlio_pixel)};
    emlio_status rc = decode(self, stored, false, has_room ? &copy.stage : NULL, err);
    emlio_renderer_close(self);
    return rc;
}

/* The rows are lent without a copy, since no geometry stage writes to those that it takes. */
static emlio_status lend_rows(void *state, const emlio_decode_request *request, emlio_error *err)
{
    const emlio_decoded_image *image = state;
    emlio_box wanted = request->region, held = image->region;
    int32_t top = wanted.top - held.top, left = wanted.left - held.left;
    if (request->deep || request->values || top < 0 || left < 0 ||
        top + wanted.height > held.height || left + wanted.width > held.width)
        return emlio_fail(err, EMLIO_ESTATE, "the view needs pixels that were not decoded");
    request->next->take(request->next, emlio_rows_part(image->rows, top, left, wanted.height));
    return EMLIO_OK;
}

void emlio_renderer_open_decoded(emlio_renderer *self, emlio_decoded_image *image)
{
    static const emlio_decoder from_memory = {.decode = lend_rows};
    emlio_renderer_close(self);
    *self = (emlio_renderer){.arena = self->arena,
                             .decoder = &from_memory,
                             .decoder_state = image,
                             .header = image->header,
                             .orientation = image->orientation,
                             .part = image->part};
}
