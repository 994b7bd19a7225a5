#include "image/output.h"

#include <string.h>

typedef struct writer {
    emlio_stage stage;
    const emlio_kernels *kernels;
    const emlio_encoding *encoding;
    uint8_t *out;
    size_t offset; /* of the next row's first element */
    size_t row_size, plane_size;
    int32_t width; /* of the rows that it takes */
} writer;

static void take(emlio_stage *stage, emlio_rows rows)
{
    writer *w = EMLIO_CONTAINER(stage, writer, stage);
    for (int32_t row = 0; row < rows.count; row++, w->offset += w->row_size)
        w->kernels->encode_row(w->encoding, emlio_rows_at(rows, row), w->width, w->out + w->offset,
                               w->plane_size);
}

/* Padding is black before it is normalised, so its elements need not be zero. */
static bool paint_black(writer *w, emlio_arena *arena, int32_t height)
{
    emlio_rows black;
    if (!emlio_rows_new(arena, 1, w->width, &black))
        return false;
    memset(black.pixels, 0, black.stride * sizeof *black.pixels);
    take(&w->stage, (emlio_rows){.pixels = black.pixels, .stride = 0, .count = height});
    return true;
}

emlio_stage *emlio_output_stage(emlio_arena *arena, const emlio_kernels *kernels,
                                const emlio_encoding *encoding, const emlio_view *view, void *out)
{
    int32_t height = (int32_t)view->shape[encoding->planar ? 1 : 0];
    int32_t width = (int32_t)view->shape[encoding->planar ? 2 : 1];
    size_t pixel_step = emlio_encoding_pixel_step(encoding), row_size = (size_t)width * pixel_step;
    writer *w = emlio_arena_take(arena, 1, sizeof *w);
    if (!w)
        return NULL;
    *w = (writer){.stage = {take},
                  .kernels = kernels,
                  .encoding = encoding,
                  .out = out,
                  .row_size = row_size,
                  .plane_size = (size_t)height * row_size,
                  .width = width};

    const emlio_axis *rows = &view->rows, *columns = &view->columns;
    if ((rows->count < height || columns->count < width) && !paint_black(w, arena, height))
        return NULL;
    int32_t left = view->flipped ? width - columns->count - columns->padding : columns->padding;
    w->offset = (size_t)rows->padding * row_size + (size_t)left * pixel_step;
    w->width = columns->count;
    return &w->stage;
}
