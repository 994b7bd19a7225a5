#include "image/grey.h"

typedef struct greyer {
    emlio_stage stage, *next;
    int32_t width;
} greyer;

/* ITU-R BT.601 with 16 fractional bits, as in Pillow. A grey pixel keeps its level. */
static uint8_t luma_of(emlio_pixel pixel)
{
    const uint8_t *rgb = pixel.channel;
    return (uint8_t)((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16);
}

static void take(emlio_stage *stage, emlio_rows rows)
{
    const greyer g = *EMLIO_CONTAINER(stage, greyer, stage);
    for (int32_t row = 0; row < rows.count; row++) {
        emlio_pixel *pixels = emlio_rows_at(rows, row);
        for (int32_t x = 0; x < g.width; x++)
            pixels[x].channel[0] = luma_of(pixels[x]);
    }
    g.next->take(g.next, rows);
}

emlio_stage *emlio_grey_stage(emlio_arena *arena, int32_t width, emlio_stage *next)
{
    greyer *g = emlio_arena_take(arena, 1, sizeof *g);
    if (!g)
        return NULL;
    *g = (greyer){.stage = {take}, .next = next, .width = width};
    return &g->stage;
}
