/* EXIF orientation: reading it, and the stage that turns an image upright. */
#ifndef EMLIO_IMAGE_ORIENT_H
#define EMLIO_IMAGE_ORIENT_H

#include "image/stage.h"
#include "plan/random_draws.h"

/* What makes the stored image upright: first the reversals, then the transposition. */
typedef struct emlio_orientation {
    bool reverse_rows, reverse_columns, transpose;
} emlio_orientation;

/* Reads a TIFF structure, which may follow "Exif\0\0". A missing, unreadable or unknown
 * orientation means that the image is upright already. */
emlio_orientation emlio_orientation_read(emlio_span exif);

static inline bool emlio_orientation_is_upright(emlio_orientation orientation)
{
    return !orientation.reverse_rows && !orientation.reverse_columns && !orientation.transpose;
}

/* Where a region of the upright image lies in the stored one, which has the given size. */
emlio_box emlio_orientation_locate(emlio_orientation orientation, emlio_box upright, int32_t height,
                                   int32_t width);

/* Where the stored pixels of a region go in its upright rows. */
typedef struct emlio_turn {
    int32_t width, rows_left; /* as stored */
    /* The place of the next stored row's first pixel, and its moves along a row and down. */
    ptrdiff_t place, column_step, row_step;
} emlio_turn;

emlio_turn emlio_turn_of(emlio_orientation orientation, emlio_box upright, size_t stride);

/* Takes the stored pixels of a region and gives them to `next` upright. It holds the whole
 * region. NULL if memory ran out. */
emlio_stage *emlio_orient_stage(emlio_arena *arena, emlio_orientation orientation,
                                emlio_box upright, emlio_stage *next);

#endif
