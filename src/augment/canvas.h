/* The 8-bit image that augmentations work on. It lives in an arena, until that is reset.
 *
 * The image is its pixels mapped through a pending look-up table. An operation that maps each
 * level by itself changes only the table, so a run of them costs one pass over the pixels. Any
 * other operation calls emlio_canvas_apply_table before it reads them. */
#ifndef EMLIO_AUGMENT_CANVAS_H
#define EMLIO_AUGMENT_CANVAS_H

#include "image/output.h"

enum {
    /* This many pixels beyond every edge of the image may be read and overwritten. */
    EMLIO_CANVAS_MARGIN = 2
};

typedef struct emlio_canvas {
    emlio_arena *arena; /* operations take their working memory here too */
    int32_t height, width;
    int channels; /* 3, or 1 for grey; a pixel's other bytes mean nothing */
    /* Rows are aligned and padded as by emlio_rows_new. Both images have a margin. */
    emlio_rows rows, spare;
    bool has_table;
    emlio_level_table table; /* unset unless has_table */
} emlio_canvas;

/* The pixels are unset. False if memory ran out. */
bool emlio_canvas_init(emlio_canvas *canvas, emlio_arena *arena, int32_t height, int32_t width,
                       int channels);

/* For a canvas of the view's size: makes the view's padding black now, and fills in the other
 * pixels as it takes them. NULL if memory ran out. */
emlio_stage *emlio_canvas_stage(emlio_canvas *canvas, const emlio_view *view);

/* Makes the spare rows the image, once an operation has written its result there. */
static inline void emlio_canvas_swap(emlio_canvas *canvas)
{
    emlio_rows result = canvas->spare;
    canvas->spare = canvas->rows;
    canvas->rows = result;
}

/* Maps the image through `table`, by joining it to the pending one. */
void emlio_canvas_map(emlio_canvas *canvas, const emlio_level_table *table);

/* Maps the pixels through the pending table, if there is one, and drops it. */
void emlio_canvas_apply_table(emlio_canvas *canvas);

/* Writes the whole image as an array of `format`, applying the pending table on the way. The
 * canvas is of no use afterwards. */
void emlio_canvas_write(emlio_canvas *canvas, const emlio_output_format *format, void *out);

#endif
