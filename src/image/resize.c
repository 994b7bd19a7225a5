#include "image/resize.h"

#include <math.h>

#include "image/kernels.h"

/* A filter's curve, stretched over the source when the image shrinks. */
typedef struct filter_curve {
    bool cubic;
    double step;    /* source pixels for each output pixel */
    double radius;  /* in source pixels */
    double squeeze; /* from a distance in source pixels to the curve's argument */
} filter_curve;

static filter_curve curve_of(const emlio_axis *axis, emlio_interpolation interpolation)
{
    bool cubic = interpolation == EMLIO_BICUBIC;
    double step = (double)axis->length / axis->scaled, stretch = fmax(step, 1);
    return (filter_curve){cubic, step, (cubic ? 2 : 1) * stretch, 1 / stretch};
}

/* A triangle, or Keys's cubic with a = -1/2. */
static double curve_at(const filter_curve *c, double distance)
{
    double x = fabs(distance * c->squeeze);
    if (!c->cubic)
        return x < 1 ? 1 - x : 0;
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double centre_of(const filter_curve *c, const emlio_axis *axis, int32_t output)
{
    return (axis->first + output + 0.5) * c->step;
}

/* The pixels under the curve for one output, counted from the axis's start. */
static emlio_interval window_of(const filter_curve *c, const emlio_axis *axis, int32_t output)
{
    double centre = centre_of(c, axis, output);
    int32_t start = (int32_t)(centre - c->radius + 0.5), end = (int32_t)(centre + c->radius + 0.5);
    start = EMLIO_MAX(start, 0);
    return (emlio_interval){start, EMLIO_MIN(end, axis->length) - start};
}

static bool only_copies(const emlio_axis *axis, emlio_interpolation interpolation)
{
    return interpolation == EMLIO_NEAREST || axis->length == axis->scaled;
}

/* Pillow finds nearest neighbours by repeated addition, whose rounding decides the ties. */
static double advance(double position, double step, int32_t steps)
{
    for (int32_t i = 0; i < steps; i++)
        position += step;
    return position;
}

static int32_t pixel_at(const emlio_axis *axis, double position)
{
    return EMLIO_MIN((int32_t)position, axis->length - 1);
}

emlio_interval emlio_filter_reach(const emlio_axis *axis, emlio_interpolation interpolation)
{
    filter_curve c = curve_of(axis, interpolation);
    int32_t start, end;
    if (only_copies(axis, interpolation)) {
        double position = advance(c.step / 2, c.step, axis->first);
        start = pixel_at(axis, position);
        end = pixel_at(axis, advance(position, c.step, axis->count - 1)) + 1;
    } else {
        emlio_interval last = window_of(&c, axis, axis->count - 1);
        start = window_of(&c, axis, 0).start;
        end = last.start + last.length;
    }
    return (emlio_interval){axis->start + start, end - start};
}

static void fill_copies(emlio_filter *filter, const filter_curve *c, const emlio_axis *axis,
                        bool reversed)
{
    double position = advance(c->step / 2, c->step, axis->first);
    int32_t origin = pixel_at(axis, position);
    for (int32_t i = 0; i < axis->count; i++) {
        filter->starts[reversed ? axis->count - 1 - i : i] = pixel_at(axis, position) - origin;
        position += c->step;
    }
}

static int32_t count_taps(const filter_curve *c, const emlio_axis *axis)
{
    int32_t max = 1;
    for (int32_t i = 0; i < axis->count; i++) {
        int32_t length = window_of(c, axis, i).length;
        max = EMLIO_MAX(max, length);
    }
    return max + max % 2;
}

static void set_weight(emlio_weight_pair *pairs, uint32_t tap, double share)
{
    int32_t weight = (int32_t)(share * (1 << EMLIO_WEIGHT_BITS) + copysign(0.5, share));
    pairs[tap / 2].high[tap % 2] = (int16_t)(weight >> EMLIO_WEIGHT_LOW_BITS);
    pairs[tap / 2].low[tap % 2] = (int16_t)(weight & ((1 << EMLIO_WEIGHT_LOW_BITS) - 1));
}

/* Weighs the pixels of `window`, which begins at tap `first`. */
static void weigh(emlio_weight_pair *pairs, int32_t first, const filter_curve *c,
                  emlio_interval window, double centre)
{
    double total = 0;
    for (int32_t i = 0; i < window.length; i++)
        total += curve_at(c, window.start + i - centre + 0.5);
    for (int32_t i = 0; i < window.length; i++)
        set_weight(pairs, (uint32_t)(first + i),
                   curve_at(c, window.start + i - centre + 0.5) / total);
}

static void fill_weights(emlio_filter *filter, const filter_curve *c, const emlio_axis *axis,
                         bool reversed)
{
    size_t pairs = (size_t)filter->taps / 2;
    int32_t origin = window_of(c, axis, 0).start;
    /* Windows near the end start early, with zero weights, rather than overhang it. */
    int32_t last_start = EMLIO_MAX(filter->inputs - filter->taps, 0);
    memset(filter->weights, 0, (size_t)axis->count * pairs * sizeof *filter->weights);
    for (int32_t i = 0; i < axis->count; i++) {
        size_t place = (size_t)(reversed ? axis->count - 1 - i : i);
        emlio_interval window = window_of(c, axis, i);
        int32_t start = EMLIO_MIN(window.start - origin, last_start);
        filter->starts[place] = start;
        weigh(filter->weights + place * pairs, window.start - origin - start, c, window,
              centre_of(c, axis, i));
    }
}

bool emlio_filter_new(emlio_arena *arena, const emlio_axis *axis, emlio_interpolation interpolation,
                      bool reversed, emlio_filter *filter)
{
    filter_curve c = curve_of(axis, interpolation);
    size_t outputs = (size_t)axis->count;
    *filter = (emlio_filter){
        .inputs = emlio_filter_reach(axis, interpolation).length,
        .outputs = axis->count,
        .taps = only_copies(axis, interpolation) ? 1 : count_taps(&c, axis),
        .starts = emlio_arena_take(arena, outputs, sizeof *filter->starts),
    };
    if (!filter->starts)
        return false;
    if (filter->taps == 1) {
        fill_copies(filter, &c, axis, reversed);
        return true;
    }
    filter->weights =
        emlio_arena_take(arena, outputs, (size_t)filter->taps / 2 * sizeof *filter->weights);
    if (filter->weights)
        fill_weights(filter, &c, axis, reversed);
    return filter->weights != NULL;
}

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
    emlio_rows blended;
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

/* Adds one row or two to the ring. */
static void add_rows(resizer *r, emlio_rows rows)
{
    emlio_pixel **slots = &r->ring[r->taken % r->ring_size];
    if (r->across.taps == 1) {
        for (int32_t i = 0; i < rows.count; i++)
            copy_row(r, emlio_rows_at(rows, i), slots[i]);
    } else {
        const emlio_pixel *in[2] = {rows.pixels, emlio_rows_at(rows, rows.count - 1)};
        emlio_pixel *out[2] = {slots[0], slots[rows.count - 1]};
        r->kernels.filter_rows(&r->across, in, out);
    }
    r->taken += rows.count;
}

static void give_ready_rows(resizer *r)
{
    const emlio_filter *down = &r->down;
    for (; r->given < down->outputs; r->given++) {
        int32_t start = down->starts[r->given];
        if (r->taken < EMLIO_MIN(start + down->taps, down->inputs))
            return;
        emlio_pixel **window = &r->ring[start % r->ring_size];
        if (down->taps == 1)
            memcpy(r->blended.pixels, *window, (size_t)r->across.outputs * sizeof **window);
        else
            r->kernels.blend_rows(emlio_filter_weights(down, r->given), down->taps, window,
                                  r->across.outputs, r->blended.pixels);
        r->next->take(r->next, r->blended);
    }
}

static void take(emlio_stage *stage, emlio_rows rows)
{
    resizer *r = EMLIO_CONTAINER(stage, resizer, stage);
    for (int32_t row = 0; row < rows.count; row += 2) {
        add_rows(r, emlio_rows_part(rows, row, 0, EMLIO_MIN(rows.count - row, 2)));
        give_ready_rows(r);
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
    *r = (resizer){.stage = {take},
                   .next = next,
                   .kernels = emlio_kernels_choose(),
                   .unchanged_across = columns->length == columns->scaled && !flip};
    bool made = emlio_filter_new(arena, columns, interpolation, flip, &r->across) &&
                emlio_filter_new(arena, rows, interpolation, false, &r->down) &&
                emlio_rows_new(arena, 1, columns->count, &r->blended) && make_ring(r, arena);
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
