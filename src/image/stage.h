/* An image flows from its decoder to the output through a chain of stages, a few rows at a time,
 * so that pixels stay in the cache and a huge image is never whole in memory. A stage takes all its
 * memory when it is made, and so cannot fail later. */
#ifndef EMLIO_IMAGE_STAGE_H
#define EMLIO_IMAGE_STAGE_H

#include "base/bytes.h"
#include "base/util.h"
#include "image/arena.h"

/* The fourth byte lets vector code treat a pixel as one 32-bit lane. It holds alpha if the image's
 * header says so, which only masks look at. */
typedef struct emlio_pixel {
    uint8_t channel[4];
} emlio_pixel;

/* In a mask, the bytes hold one number. */
static inline emlio_pixel emlio_pixel_of_value(uint32_t value)
{
    emlio_pixel pixel;
    emlio_store32(pixel.channel, value);
    return pixel;
}

static inline uint32_t emlio_pixel_value(emlio_pixel pixel)
{
    return emlio_load32(pixel.channel);
}

/* ITU-R BT.601 with 16 fractional bits, as in Pillow, for levels of up to 16 bits. A grey pixel
 * keeps its level. */
static inline uint32_t emlio_luma(uint32_t red, uint32_t green, uint32_t blue)
{
    return (19595 * red + 38470 * green + 7471 * blue + (1U << 15)) >> 16;
}

/* A pixel of over 8 bits a channel takes the room of two in a row. */
typedef struct emlio_deep_pixel {
    uint16_t channel[4];
} emlio_deep_pixel;

static inline emlio_deep_pixel emlio_deep_pixel_at(const emlio_pixel *row, size_t x)
{
    emlio_deep_pixel pixel;
    memcpy(&pixel, row + 2 * x, sizeof pixel);
    return pixel;
}

static inline void emlio_deep_pixel_put(emlio_pixel *row, size_t x, emlio_deep_pixel pixel)
{
    memcpy(row + 2 * x, &pixel, sizeof pixel);
}

/* Rows of pixels in an arena, which makes it safe to read a little past the end of any of them. */
typedef struct emlio_rows {
    emlio_pixel *pixels;
    size_t stride; /* in pixels */
    int32_t count;
} emlio_rows;

typedef struct emlio_stage emlio_stage;
struct emlio_stage {
    /* Takes the next rows, from the top down. It may overwrite them, and must not keep them. */
    void (*take)(emlio_stage *stage, emlio_rows rows);
};

/* Makes unset rows, each aligned and padded to whole vectors. False if memory ran out. */
static inline bool emlio_rows_new(emlio_arena *arena, int32_t count, int32_t width,
                                  emlio_rows *rows)
{
    const size_t unit = EMLIO_ARENA_SLACK / sizeof(emlio_pixel);
    size_t stride = (size_t)emlio_div_up((uint64_t)width, unit) * unit;
    emlio_pixel *pixels = emlio_arena_take(arena, (size_t)count, stride * sizeof *pixels);
    *rows = (emlio_rows){pixels, stride, count};
    return pixels != NULL;
}

static inline emlio_pixel *emlio_rows_at(emlio_rows rows, int32_t row)
{
    return rows.pixels + (size_t)row * rows.stride;
}

/* `count` rows from `top`, without their first `left` pixels. */
static inline emlio_rows emlio_rows_part(emlio_rows rows, int32_t top, int32_t left, int32_t count)
{
    return (emlio_rows){emlio_rows_at(rows, top) + left, rows.stride, count};
}

#endif
