#include "augment/canvas.h"

#include "image/kernels.h"

/* A row's left margin is the end of the row above, which keeps rows aligned. */
static bool make_image(emlio_arena *arena, int32_t height, int32_t width, emlio_rows *rows)
{
    const int32_t above = EMLIO_CANVAS_MARGIN + 1;
    if (!emlio_rows_new(arena, above + height + EMLIO_CANVAS_MARGIN,
                        width + 2 * EMLIO_CANVAS_MARGIN, rows))
        return false;
    *rows = emlio_rows_part(*rows, above, 0, height);
    return true;
}

static size_t pixels_with_padding(emlio_rows rows)
{
    return (size_t)rows.count * rows.stride;
}

bool emlio_canvas_init(emlio_canvas *canvas, emlio_arena *arena, int32_t height, int32_t width,
                       int channels)
{
    *canvas =
        (emlio_canvas){.arena = arena, .height = height, .width = width, .channels = channels};
    return make_image(arena, height, width, &canvas->rows) &&
           make_image(arena, height, width, &canvas->spare);
}

typedef struct collector {
    emlio_stage stage;
    emlio_rows rows; /* the part that is not padding */
    int32_t width, taken;
} collector;

static void take(emlio_stage *stage, emlio_rows rows)
{
    collector *c = EMLIO_CONTAINER(stage, collector, stage);
    for (int32_t y = 0; y < rows.count; y++)
        memcpy(emlio_rows_at(c->rows, c->taken++), emlio_rows_at(rows, y),
               (size_t)c->width * sizeof(emlio_pixel));
}

emlio_stage *emlio_canvas_stage(emlio_canvas *canvas, const emlio_view *view)
{
    collector *c = emlio_arena_take(canvas->arena, 1, sizeof *c);
    if (!c)
        return NULL;
    size_t first = emlio_view_first_pixel(view), width = (size_t)view->width;
    *c = (collector){.stage = {take},
                     .rows = emlio_rows_part(canvas->rows, (int32_t)(first / width),
                                             (int32_t)(first % width), view->rows.count),
                     .width = view->columns.count};
    if (emlio_view_is_padded(view))
        memset(canvas->rows.pixels, 0, pixels_with_padding(canvas->rows) * sizeof(emlio_pixel));
    return &c->stage;
}

void emlio_canvas_map(emlio_canvas *canvas, const emlio_level_table *table)
{
    if (!canvas->has_table) {
        canvas->table = *table;
        canvas->has_table = true;
        return;
    }
    for (int c = 0; c < 3; c++) {
        uint8_t *pending = canvas->table.channel[c];
        for (int level = 0; level < EMLIO_LEVELS; level++)
            pending[level] = table->channel[c][pending[level]];
    }
}

void emlio_canvas_apply_table(emlio_canvas *canvas)
{
    if (canvas->has_table)
        emlio_kernels_choose().look_up(&canvas->table, canvas->rows.pixels,
                                       pixels_with_padding(canvas->rows));
    canvas->has_table = false;
}

void emlio_canvas_write(emlio_canvas *canvas, const emlio_output_format *format, void *out)
{
    emlio_output_write(format, canvas->rows, canvas->width,
                       canvas->has_table ? &canvas->table : NULL, out);
}
