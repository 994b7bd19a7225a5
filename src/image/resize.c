#include "image/resize.h"

#include "image/kernels.h"

enum {
    /* Rows are filtered sideways this many at a time, and so are passed on as many at a time. */
    PAIR = 2
};

/* Rows are filtered sideways as they arrive, two at a time, into a ring. An output row is blended
 * as soon as the ring holds its last input. So a waiting output has at most taps - 1 inputs there,
 * and a ring of taps + 1 rows never overwrites one that is still needed. */
typedef struct resizer {
    emlio_stage stage, *next;
    emlio_kernels kernels;
    emlio_filter across, down;
    bool unchanged_across;
    int32_t ring_size;
    emlio_pixel **ring; /* lists its rows twice, so that no window of it wraps */
    emlio_rows ready;   /* a pair of output rows */
    int32_t taken, given;
} resizer;

static void copy_row(const resizer *r, const emlio_pixel *in, emlio_pixel *out)
{
    const int32_t *starts = r->across.starts;
    size_t width = (size_t)r->across.outputs;
    if (r->unchanged_across)
        memcpy(out, in, width * sizeof *out);
    else
        for (size_t x = 0; x < width; x++)
            out[x] = in[starts[x]];
}

/* Filters one row or two sideways. */
static void filter_across(const resizer *r, emlio_rows rows, emlio_pixel *const slots[PAIR])
{
    if (r->across.taps == 1) {
        for (int32_t i = 0; i < rows.count; i++)
            copy_row(r, emlio_rows_at(rows, i), slots[i]);
        return;
    }
    const emlio_pixel *in[PAIR] = {rows.pixels, emlio_rows_at(rows, rows.count - 1)};
    emlio_pixel *out[PAIR] = {slots[0], slots[rows.count - 1]};
    r->kernels.filter_rows(&r->across, in, out);
}

static void give_ready_rows(resizer *r)
{
    const emlio_filter *down = &r->down;
    for (; r->given < down->outputs; r->given++) {
        int32_t start = down->starts[r->given], waiting = r->given % PAIR;
        if (r->taken < EMLIO_MIN(start + down->taps, down->inputs))
            return;
        emlio_pixel **window = &r->ring[start % r->ring_size];
        emlio_pixel *out = emlio_rows_at(r->ready, waiting++);
        if (down->taps == 1)
            memcpy(out, *window, (size_t)r->across.outputs * sizeof *out);
        else
            r->kernels.blend_rows(emlio_filter_weights(down, r->given), down->taps, window,
                                  r->across.outputs, out);
        if (waiting == PAIR || r->given + 1 == down->outputs)
            r->next->take(r->next, emlio_rows_part(r->ready, 0, 0, waiting));
    }
}

static void take(emlio_stage *stage, emlio_rows rows)
{
    resizer *r = EMLIO_CONTAINER(stage, resizer, stage);
    for (int32_t row = 0; row < rows.count; row += PAIR) {
        emlio_rows pair = emlio_rows_part(rows, row, 0, EMLIO_MIN(rows.count - row, PAIR));
        filter_across(r, pair, &r->ring[r->taken % r->ring_size]);
        r->taken += pair.count;
        give_ready_rows(r);
    }
}

/* For an image that keeps its height, and so needs no ring. */
static void take_across_only(emlio_stage *stage, emlio_rows rows)
{
    resizer *r = EMLIO_CONTAINER(stage, resizer, stage);
    emlio_pixel *const slots[PAIR] = {r->ready.pixels, emlio_rows_at(r->ready, 1)};
    for (int32_t row = 0; row < rows.count; row += PAIR) {
        emlio_rows pair = emlio_rows_part(rows, row, 0, EMLIO_MIN(rows.count - row, PAIR));
        filter_across(r, pair, slots);
        r->next->take(r->next, emlio_rows_part(r->ready, 0, 0, pair.count));
    }
}

static bool make_ring(resizer *r, emlio_arena *arena)
{
    emlio_rows rows;
    r->ring_size = r->down.taps + 1;
    r->ring = emlio_arena_take(arena, 2 * (size_t)r->ring_size, sizeof(emlio_pixel *));
    if (!r->ring || !emlio_rows_new(arena, r->ring_size, r->across.outputs, &rows))
        return false;
    for (int32_t i = 0; i < r->ring_size; i++)
        r->ring[i] = r->ring[i + r->ring_size] = emlio_rows_at(rows, i);
    return true;
}

static emlio_stage *new_resizer(emlio_arena *arena, const emlio_axis *rows,
                                const emlio_axis *columns, bool flip,
                                emlio_interpolation interpolation, emlio_stage *next)
{
    resizer *r = emlio_arena_take(arena, 1, sizeof *r);
    if (!r)
        return NULL;
    bool unchanged_down = rows->length == rows->scaled;
    *r = (resizer){.stage = {unchanged_down ? take_across_only : take},
                   .next = next,
                   .kernels = emlio_kernels_choose(),
                   .unchanged_across = columns->length == columns->scaled && !flip};
    if (!emlio_filter_new(arena, columns, interpolation, flip, &r->across) ||
        (r->across.taps > 1 && !r->kernels.pack_filter(arena, &r->across)) ||
        !emlio_rows_new(arena, PAIR, columns->count, &r->ready))
        return NULL;
    if (unchanged_down)
        return &r->stage;
    bool made =
        emlio_filter_new(arena, rows, interpolation, false, &r->down) && make_ring(r, arena);
    return made ? &r->stage : NULL;
}

static emlio_axis unchanged(int32_t length)
{
    return (emlio_axis){.length = length, .scaled = length, .count = length};
}

/* Pillow 13 filters downwards first if an image loses over twice as many rows as columns. The
 * order shows in the result, since pixels are rounded and clamped between the passes. */
static bool goes_down_first(const emlio_axis *rows, const emlio_axis *columns)
{
    int32_t rows_lost = rows->length - rows->scaled;
    return rows_lost > 0 && rows_lost > 2 * (columns->length - columns->scaled);
}

emlio_stage *emlio_resize_stage(emlio_arena *arena, const emlio_view *view, emlio_stage *next)
{
    emlio_interpolation interpolation = view->interpolation;
    const emlio_axis *rows = &view->rows, *columns = &view->columns;
    if (interpolation == EMLIO_NEAREST || !goes_down_first(rows, columns))
        return new_resizer(arena, rows, columns, view->flipped, interpolation, next);

    emlio_axis same_rows = unchanged(rows->count);
    emlio_axis same_columns = unchanged(emlio_filter_reach(columns, interpolation).length);
    next = new_resizer(arena, &same_rows, columns, view->flipped, interpolation, next);
    return next ? new_resizer(arena, rows, &same_columns, false, interpolation, next) : NULL;
}
