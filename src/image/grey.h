/* The stage that turns colour to grey. */
#ifndef EMLIO_IMAGE_GREY_H
#define EMLIO_IMAGE_GREY_H

#include "image/stage.h"

/* ITU-R BT.601 with 16 fractional bits, as in Pillow, for levels of up to 16 bits. A grey pixel
 * keeps its level. */
static inline uint32_t emlio_luma(uint32_t red, uint32_t green, uint32_t blue)
{
    return (19595 * red + 38470 * green + 7471 * blue + (1U << 15)) >> 16;
}

/* Puts each pixel's luma in its first channel. NULL if memory ran out. */
emlio_stage *emlio_grey_stage(emlio_arena *arena, int32_t width, emlio_stage *next);

#endif
