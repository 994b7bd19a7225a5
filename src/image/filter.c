#include "image/filter.h"

#include <math.h>

#include "image/kernels.h"

static emlio_filter_curve curve_of(const emlio_axis *axis, emlio_interpolation interpolation)
{
    bool cubic = interpolation == EMLIO_BICUBIC;
    double step = (double)axis->length / axis->scaled, stretch = fmax(step, 1);
    return (emlio_filter_curve){
        .cubic = cubic, .step = step, .radius = (cubic ? 2 : 1) * stretch, .squeeze = 1 / stretch};
}

/* A triangle, or Keys's cubic with a = -1/2. */
static double curve_at(const emlio_filter_curve *c, double distance)
{
    double x = fabs(distance * c->squeeze);
    if (!c->cubic)
        return x < 1 ? 1 - x : 0;
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double centre_of(const emlio_filter_curve *c, const emlio_axis *axis, int32_t output)
{
    return (axis->first + output + 0.5) * c->step;
}

/* The pixels under the curve for one output, counted from the axis's start. */
static emlio_interval window_of(const emlio_filter_curve *c, const emlio_axis *axis, int32_t output)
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
    emlio_filter_curve c = curve_of(axis, interpolation);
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

static void fill_copies(emlio_filter *filter, const emlio_filter_curve *c, const emlio_axis *axis,
                        bool reversed)
{
    double position = advance(c->step / 2, c->step, axis->first);
    int32_t origin = pixel_at(axis, position);
    for (int32_t i = 0; i < axis->count; i++) {
        filter->starts[reversed ? axis->count - 1 - i : i] = pixel_at(axis, position) - origin;
        position += c->step;
    }
}

static int32_t count_taps(const emlio_filter_curve *c, const emlio_axis *axis)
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
static void weigh(emlio_weight_pair *pairs, int32_t first, const emlio_filter_curve *c,
                  emlio_interval window, double centre)
{
    double total = 0;
    for (int32_t i = 0; i < window.length; i++)
        total += curve_at(c, window.start + i - centre + 0.5);
    for (int32_t i = 0; i < window.length; i++)
        set_weight(pairs, (uint32_t)(first + i),
                   curve_at(c, window.start + i - centre + 0.5) / total);
}

void emlio_filter_fill_weights(const emlio_filter *filter, const emlio_filter_curve *curve,
                               const emlio_axis *axis, bool reversed)
{
    size_t pairs = (size_t)filter->taps / 2;
    /* Windows near the end start early, with zero weights, rather than overhang it. */
    int32_t last_start = EMLIO_MAX(filter->inputs - filter->taps, 0);
    memset(filter->weights, 0, (size_t)axis->count * pairs * sizeof *filter->weights);
    for (int32_t i = 0; i < axis->count; i++) {
        size_t place = (size_t)(reversed ? axis->count - 1 - i : i);
        emlio_interval window = window_of(curve, axis, i);
        int32_t start = EMLIO_MIN(window.start - curve->origin, last_start);
        filter->starts[place] = start;
        weigh(filter->weights + place * pairs, window.start - curve->origin - start, curve, window,
              centre_of(curve, axis, i));
    }
}

bool emlio_filter_new(emlio_arena *arena, const emlio_axis *axis, emlio_interpolation interpolation,
                      bool reversed, emlio_filter *filter)
{
    emlio_filter_curve c = curve_of(axis, interpolation);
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
    if (!filter->weights)
        return false;
    c.origin = window_of(&c, axis, 0).start;
    emlio_kernels_choose().fill_weights(filter, &c, axis, reversed);
    return true;
}

int32_t emlio_filter_spread(const emlio_filter *filter, size_t count)
{
    int32_t spread = 0;
    for (size_t first = 0; first < (size_t)filter->outputs; first += count)
        spread = EMLIO_MAX(spread, emlio_filter_starts(filter, first, count).length);
    return spread;
}
