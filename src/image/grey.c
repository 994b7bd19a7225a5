#include "image/grey.h"

typedef struct greyer {
    emlio_stage stage, *next;
    int32_t width;
} greyer;

static void take(emlio_stage *stage, emlio_rows rows)
{
    const greyer g = *EMLIO_CONTAINER(stage, greyer, stage);
    for (int32_t row = 0; row < rows.count; row++) {
        emlio_pixel *pixels = emlio_rows_at(rows, row);
        for (int32_t x = 0; x < g.width; x++) {
            const uint8_t *rgb = pixels[x].channel;
            pixels[x].channel[0] = (uint8_t)emlio_luma(rgb[0], rgb[1], rgb[2]);
        }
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
