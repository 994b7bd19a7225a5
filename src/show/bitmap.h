/* Pixels to draw on. Whatever falls outside them is left out. */
#ifndef EMLIO_SHOW_BITMAP_H
#define EMLIO_SHOW_BITMAP_H

#include "base/bytes.h"

typedef struct emlio_rgb {
    uint8_t levels[3];
} emlio_rgb;

typedef struct emlio_bitmap {
    emlio_rgb *pixels; /* row by row, for free() */
    int32_t height, width;
} emlio_bitmap;

typedef struct emlio_rectangle {
    int32_t left, top, width, height;
} emlio_rectangle;

/* Its pixels are not set. They are NULL if memory ran out. */
emlio_bitmap emlio_bitmap_new(int32_t height, int32_t width);

static inline emlio_rgb *emlio_bitmap_at(const emlio_bitmap *bitmap, int32_t x, int32_t y)
{
    return bitmap->pixels + (size_t)y * (size_t)bitmap->width + (size_t)x;
}

void emlio_bitmap_fill(emlio_bitmap *bitmap, emlio_rectangle area, emlio_rgb colour);

/* Writes ASCII on one line, with each pixel of the font as a square of `zoom`. */
void emlio_bitmap_write(emlio_bitmap *bitmap, int32_t left, int32_t top, emlio_span text, int zoom,
                        emlio_rgb colour);

/* `part` must fit. */
void emlio_bitmap_paste(emlio_bitmap *bitmap, int32_t left, int32_t top, const emlio_bitmap *part);

#endif
