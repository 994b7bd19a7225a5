#include "image/output.h"

#include <string.h>

typedef struct writer {
    emlio_stage stage;
    const emlio_kernels *kernels;
    const emlio_output_format *encoding;
    uint8_t *out;
    emlio_output_place place; /* of the next row */
    int32_t width;            /* of the rows that it takes */
} writer;

static void take(emlio_stage *stage, emlio_rows rows)
{
    writer *w = EMLIO_CONTAINER(stage, writer, stage);
    for (int32_t row = 0; row < rows.count; row++, w->place.offset += w->place.row_size)
        w->kernels->encode_row(w->encoding, emlio_rows_at(rows, row), w->width,
                               w->out + w->place.offset, w->place.plane_size);
}

emlio_output_place emlio_output_place_of(const emlio_output_format *encoding,
                                         const emlio_view *view)
{
    const emlio_axis *rows = &view->rows, *columns = &view->columns;
    int32_t height = (int32_t)view->shape[encoding->planar ? 1 : 0];
    int32_t width = (int32_t)view->shape[encoding->planar ? 2 : 1];
    int32_t left = view->flipped ? width - columns->count - columns->padding : columns->padding;
    size_t pixel_step = emlio_output_format_pixel_step(encoding),
           row_size = (size_t)width * pixel_step;
    return (emlio_output_place){.height = height,
                                .width = width,
                                .offset =
                                    (size_t)rows->padding * row_size + (size_t)left * pixel_step,
                                .row_size = row_size,
                                .plane_size = (size_t)height * row_size};
}

/* Padding is black before it is normalised, so its elements need not be zero. */
bool emlio_output_pad(emlio_arena *arena, const emlio_kernels *kernels,
                      const emlio_output_format *encoding, const emlio_view *view, void *out)
{
    emlio_output_place place = emlio_output_place_of(encoding, view);
    emlio_rows black;
    if (view->rows.count >= place.height && view->columns.count >= place.width)
        return true;
    if (!emlio_rows_new(arena, 1, place.width, &black))
        return false;
    memset(black.pixels, 0, black.stride * sizeof *black.pixels);
    for (size_t row = 0; row < (size_t)place.height; row++)
        kernels->encode_row(encoding, black.pixels, place.width,
                            (uint8_t *)out + row * place.row_size, place.plane_size);
    return true;
}

emlio_stage *emlio_output_stage(emlio_arena *arena, const emlio_kernels *kernels,
                                const emlio_output_format *encoding, const emlio_view *view,
                                void *out)
{
    writer *w = emlio_arena_take(arena, 1, sizeof *w);
    if (!w || !emlio_output_pad(arena, kernels, encoding, view, out))
        return NULL;
    *w = (writer){.stage = {take},
                  .kernels = kernels,
                  .encoding = encoding,
                  .out = out,
                  .place = emlio_output_place_of(encoding, view),
                  .width = view->columns.count};
    return &w->stage;
}
