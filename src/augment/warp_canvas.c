/* Moves a canvas's pixels. Which output pixels are fill is decided in Pillow's own arithmetic, as
 * is each nearest neighbour; only the filters use ours. */
#include <math.h>

#include "augment/warp.h"
#include "augment/warp_kernels.h"
#include "base/cpu.h"

enum {
    MARGIN = EMLIO_CANVAS_MARGIN
};

/* The columns of an output row that show the input. */
typedef struct span {
    int32_t first, end;
} span;

typedef struct warper {
    const emlio_warp_kernels *kernels;
    const emlio_canvas *in;
    emlio_rows out;
    int32_t height, width; /* of the output */
    emlio_pixel fill;
    double m[6];
    int taps; /* in each direction: 1, 2 or 4 */
    /* For x and then y: the columns of the latest row where it passes 0 and the input's side. */
    int32_t crossings[2][2];
    emlio_warp_source source;
    emlio_warp_taps found;
} warper;

/* Room for `count` items of four bytes, which kernels may overrun. */
static void *take_words(const warper *w, int32_t count)
{
    return emlio_arena_take(w->in->arena, (size_t)count, sizeof(uint32_t));
}

static void pick(const emlio_pixel *in, const uint32_t *offsets, int32_t count, emlio_pixel *out)
{
#pragma GCC unroll 8
    for (int32_t i = 0; i < count; i++)
        out[i] = in[offsets[i]];
}

/* It may overrun by less than a block. */
static void fill_from(emlio_pixel *out, int32_t count, emlio_pixel fill)
{
    const emlio_pixel block[4] = {fill, fill, fill, fill};
    for (int32_t i = 0; i < count; i += 4)
        memcpy(out + i, block, sizeof block);
}

/* Rows are written from the top down, and each from left to right, so whatever overruns its part
 * lands in the margin or on pixels that are yet to be written. */
static emlio_pixel *begin_row(const warper *w, int32_t y, span inside)
{
    emlio_pixel *out = emlio_rows_at(w->out, y);
    fill_from(out, inside.first, w->fill);
    return out + inside.first;
}

static void end_row(const warper *w, int32_t y, span inside)
{
    fill_from(emlio_rows_at(w->out, y) + inside.end, w->width - inside.end, w->fill);
}

/* The pixel of a side that a position shows, as numpy.pad has it; or -1 for fill. */
static int32_t pixel_at(double position, int32_t side, emlio_padding_mode mode)
{
    if (position >= 0 && position < side)
        return (int32_t)position;
    if (mode == EMLIO_PAD_CONSTANT)
        return -1;
    if (mode == EMLIO_PAD_EDGE || side == 1)
        return position < 0 ? 0 : side - 1;
    int64_t repeated = mode == EMLIO_PAD_SYMMETRIC, period = 2 * (side - 1 + repeated);
    int64_t phase = ((int64_t)floor(position) % period + period) % period;
    return (int32_t)(phase < side ? phase : period - repeated - phase);
}

/* Nearest neighbours where a column comes from one column, and a row from one row. Pillow adds up
 * the steps, so their rounding errors add up here too. */
static bool pick_along_axes(const warper *w, emlio_padding_mode mode)
{
    uint32_t *columns = take_words(w, w->width);
    if (!columns)
        return false;
    span inside = {0, 0};
    int32_t count = 0;
    bool consecutive = true;
    double position = w->m[2] + w->m[0] * 0.5;
    for (int32_t x = 0; x < w->width; x++) {
        int32_t column = pixel_at(position, w->in->width, mode);
        position += w->m[0];
        if (column < 0)
            continue;
        columns[count] = (uint32_t)column;
        consecutive &= columns[count] == columns[0] + (uint32_t)count;
        inside = (span){x - count++, x + 1};
    }
    position = w->m[5] + w->m[4] * 0.5;
    for (int32_t y = 0; y < w->height; y++) {
        int32_t row = count > 0 ? pixel_at(position, w->in->height, mode) : -1;
        position += w->m[4];
        span shown = row < 0 ? (span){0, 0} : inside;
        emlio_pixel *out = begin_row(w, y, shown);
        if (row >= 0 && consecutive)
            memcpy(out, emlio_rows_at(w->in->rows, row) + columns[0], (size_t)count * sizeof *out);
        else if (row >= 0)
            pick(emlio_rows_at(w->in->rows, row), columns, count, out);
        end_row(w, y, shown);
    }
    return true;
}

/* Nearest neighbours for positions that are too large for Pillow's fixed point. */
static void pick_in_doubles(const warper *w)
{
    const double *m = w->m;
    double row_x = m[2] + m[1] * 0.5 + m[0] * 0.5, row_y = m[5] + m[4] * 0.5 + m[3] * 0.5;
    for (int32_t y = 0; y < w->height; y++) {
        emlio_pixel *out = emlio_rows_at(w->out, y);
        double at_x = row_x, at_y = row_y;
        for (int32_t x = 0; x < w->width; x++) {
            int32_t column = pixel_at(at_x, w->in->width, EMLIO_PAD_CONSTANT);
            int32_t row = pixel_at(at_y, w->in->height, EMLIO_PAD_CONSTANT);
            out[x] = column < 0 || row < 0 ? w->fill : emlio_rows_at(w->in->rows, row)[column];
            at_x += m[0];
            at_y += m[3];
        }
        row_x += m[1];
        row_y += m[4];
    }
}

/* `m` is one row of a matrix. */
static double position_of(const double m[3], int32_t x, int32_t y)
{
    return m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2];
}

/* The first column of row `y` that lies past `edge`. Positions are monotonic in both directions,
 * even as rounded, so it is found by a short walk from the column for the row above. */
static int32_t find_crossing(const double m[3], double edge, int32_t y, int32_t width, int32_t x)
{
    bool rising = m[0] >= 0;
    while (x < width && (position_of(m, x, y) >= edge) != rising)
        x++;
    while (x > 0 && (position_of(m, x - 1, y) >= edge) == rising)
        x--;
    return x;
}

static span find_span(warper *w, int32_t y)
{
    span inside = {0, w->width};
    for (size_t axis = 0; axis < 2; axis++) {
        const double *m = w->m + 3 * axis;
        int32_t *at = w->crossings[axis];
        at[0] = find_crossing(m, 0, y, w->width, at[0]);
        at[1] = find_crossing(m, axis ? w->in->height : w->in->width, y, w->width, at[1]);
        inside.first = EMLIO_MAX(inside.first, EMLIO_MIN(at[0], at[1]));
        inside.end = EMLIO_MIN(inside.end, EMLIO_MAX(at[0], at[1]));
    }
    return inside.first < inside.end ? inside : (span){0, 0};
}

/* With 32 fractional bits. A distance that does not fit leads out of any image. */
static uint64_t to_fixed(double pixels)
{
    return fabs(pixels) < 0x1p30 ? (uint64_t)(int64_t)(pixels * 0x1p32) : 0;
}

/* The place of an output pixel's first tap along one axis, counted from the margin's edge. */
static uint64_t first_tap(const warper *w, size_t axis, int32_t x, int32_t y)
{
    return to_fixed(position_of(w->m + 3 * axis, x, y)) + to_fixed(MARGIN - (w->taps - 1) / 2.0);
}

static bool make_steps(const warper *w, double step, emlio_warp_steps *steps)
{
    *steps = (emlio_warp_steps){take_words(w, w->width), take_words(w, w->width)};
    if (!steps->whole || !steps->fraction)
        return false;
    for (int32_t x = 0; x < w->width; x++) {
        uint64_t distance = to_fixed(step * x);
        steps->whole[x] = (uint32_t)(distance >> 32);
        steps->fraction[x] = (uint32_t)distance;
    }
    return true;
}

static bool prepare_source(warper *w)
{
    const emlio_canvas *in = w->in;
    const uint32_t stride = (uint32_t)in->rows.stride;
    const uint32_t spare = 2 * MARGIN - (uint32_t)w->taps;
    w->source = (emlio_warp_source){.pixels = in->rows.pixels - MARGIN * (in->rows.stride + 1),
                                    .stride = stride,
                                    .last = ((uint32_t)in->height + spare) * stride +
                                            (uint32_t)in->width + spare};
    w->found = (emlio_warp_taps){take_words(w, w->width), take_words(w, w->width),
                                 take_words(w, w->width)};
    return w->found.offsets && w->found.x_fractions && w->found.y_fractions &&
           make_steps(w, w->m[0], &w->source.x) && make_steps(w, w->m[3], &w->source.y);
}

/* Any matrix, with any number of taps. */
static void sample_rows(warper *w)
{
    for (int32_t y = 0; y < w->height; y++) {
        span inside = find_span(w, y);
        int32_t count = inside.end - inside.first;
        emlio_pixel *out = begin_row(w, y, inside);
        w->kernels->locate(&w->source, first_tap(w, 0, inside.first, y),
                           first_tap(w, 1, inside.first, y), count, &w->found);
        if (w->taps == 1)
            pick(w->source.pixels, w->found.offsets, count, out);
        else
            w->kernels->interpolate(&w->source, &w->found, w->taps, count, out);
        end_row(w, y, inside);
    }
}

/* For a shear or shift along x, or a shift along y. The pixels of a row have the same weights, and
 * their taps are `tap_step` apart in the direction of `axis`. */
static void blend_shifted_rows(warper *w, size_t axis)
{
    const size_t stride = w->source.stride, tap_step = axis ? stride : 1;
    for (int32_t y = 0; y < w->height; y++) {
        span inside = find_span(w, y);
        emlio_pixel *out = begin_row(w, y, inside);
        if (inside.first < inside.end) {
            uint64_t at[2] = {first_tap(w, 0, inside.first, y), first_tap(w, 1, inside.first, y)};
            /* In the other direction, one tap has all the weight. */
            at[!axis] += to_fixed(w->taps == 4);
            const emlio_pixel *in = w->source.pixels + (at[1] >> 32) * stride + (at[0] >> 32);
            uint32_t weights[2];
            emlio_warp_weights((uint32_t)at[axis], w->taps, weights);
            emlio_warp_blend blend = {.weights = {&weights[0], &weights[1]}};
            for (int tap = 0; tap < w->taps; tap++)
                blend.rows[tap] = in + (size_t)tap * tap_step;
            w->kernels->blend(&blend, w->taps, inside.end - inside.first, out);
        }
        end_row(w, y, inside);
    }
}

/* For a shear along y. The pixels of a column have the same weights, and each row of taps serves
 * several output rows, so it is picked only once. */
static bool blend_sheared_columns(warper *w)
{
    emlio_rows ring;
    uint32_t *weights[2] = {take_words(w, w->width), take_words(w, w->width)};
    if (!weights[0] || !weights[1] || !emlio_rows_new(w->in->arena, w->taps, w->width, &ring))
        return false;
    const uint64_t left = first_tap(w, 0, 0, 0) + to_fixed(w->taps == 4);
    const uint64_t top = first_tap(w, 1, 0, 0);
    w->kernels->locate(&w->source, left, top, w->width, &w->found);
    for (int32_t x = 0; x < w->width; x++) {
        uint32_t words[2];
        emlio_warp_weights(w->found.y_fractions[x], w->taps, words);
        weights[0][x] = words[0];
        weights[1][x] = words[1];
    }
    /* Single taps are located from here on, which reach to the margin's last row. */
    w->source.last += (uint32_t)(w->taps - 1) * (w->source.stride + 1);
    for (int32_t row = 0; row < w->height + w->taps - 1; row++) {
        w->kernels->locate(&w->source, left, top + to_fixed(row), w->width, &w->found);
        pick(w->source.pixels, w->found.offsets, w->width, emlio_rows_at(ring, row % w->taps));
        int32_t y = row - (w->taps - 1);
        if (y < 0)
            continue;
        span inside = find_span(w, y);
        emlio_warp_blend blend = {.weights = {weights[0] + inside.first, weights[1] + inside.first},
                                  .per_pixel = true};
        for (int tap = 0; tap < w->taps; tap++)
            blend.rows[tap] = emlio_rows_at(ring, (y + tap) % w->taps) + inside.first;
        w->kernels->blend(&blend, w->taps, inside.end - inside.first, begin_row(w, y, inside));
        end_row(w, y, inside);
    }
    return true;
}

/* Pillow's taps stop at the edges, which is the same as repeating those. */
static void repeat_edges(const emlio_canvas *canvas)
{
    const emlio_rows rows = canvas->rows;
    const int32_t right = canvas->width - 1;
    for (int32_t y = 0; y < canvas->height; y++) {
        emlio_pixel *row = emlio_rows_at(rows, y);
        for (int32_t i = 1; i <= MARGIN; i++) {
            row[-i] = row[0];
            row[right + i] = row[right];
        }
    }
    emlio_pixel *top = rows.pixels - MARGIN,
                *bottom = emlio_rows_at(rows, canvas->height - 1) - MARGIN;
    const size_t size = (size_t)(canvas->width + 2 * MARGIN) * sizeof *top;
    for (size_t i = 1; i <= MARGIN; i++) {
        memcpy(top - i * rows.stride, top, size);
        memcpy(bottom + i * rows.stride, bottom, size);
    }
}

/* Whether Pillow finds nearest neighbours with 16 fractional bits. */
static bool fits_fixed_point(const warper *w)
{
    for (int corner = 0; corner < 4; corner++) {
        double x = corner & 1 ? w->width : 0, y = corner & 2 ? w->height : 0;
        for (const double *m = w->m; m < w->m + 6; m += 3)
            if (!(fabs(x * m[0] + y * m[1] + m[2]) < 0x1p15))
                return false;
    }
    return true;
}

static double round_to_16_bits(double value)
{
    return floor(value * 0x1p16 + 0.5) * 0x1p-16;
}

static bool warp_nearest(warper *w, emlio_padding_mode mode)
{
    if (w->m[1] == 0 && w->m[3] == 0)
        return pick_along_axes(w, mode);
    if (!fits_fixed_point(w)) {
        pick_in_doubles(w);
        return true;
    }
    /* Doubles hold every sum of the rounded numbers exactly. */
    for (double *m = w->m; m < w->m + 6; m += 3) {
        double first_centre = round_to_16_bits(m[2] + m[0] * 0.5 + m[1] * 0.5);
        m[0] = round_to_16_bits(m[0]);
        m[1] = round_to_16_bits(m[1]);
        m[2] = first_centre - m[0] * 0.5 - m[1] * 0.5;
    }
    if (!prepare_source(w))
        return false;
    sample_rows(w);
    return true;
}

static bool is_whole(double value)
{
    return value == floor(value);
}

/* Whether one row of a matrix takes each pixel's centre to a centre, and so needs no filter. */
static bool keeps_centres(const double m[3])
{
    return is_whole(m[0]) && is_whole(m[1]) && is_whole(2 * m[2]) &&
           is_whole(position_of(m, 0, 0) - 0.5);
}

static bool warp_filtered(warper *w)
{
    if (!prepare_source(w))
        return false;
    repeat_edges(w->in);
    const double *m = w->m;
    bool unscaled = m[0] == 1 && m[4] == 1 && fits_fixed_point(w);
    bool along_x = unscaled && m[3] == 0 && is_whole(m[5]);
    bool along_y = unscaled && m[1] == 0 && is_whole(m[2]);
    if (along_y && m[3] != 0)
        return blend_sheared_columns(w);
    if (along_x || along_y)
        blend_shifted_rows(w, along_y);
    else
        sample_rows(w);
    return true;
}

static bool run(const emlio_warp *warp, const emlio_canvas *in, emlio_rows out)
{
    warper w = {.kernels = emlio_warp_kernels_choose(),
                .in = in,
                .out = out,
                .height = warp->height,
                .width = warp->width,
                .fill = warp->fill,
                .taps = 1};
    memcpy(w.m, warp->matrix, sizeof w.m);
    if (warp->interpolation == EMLIO_NEAREST || (keeps_centres(w.m) && keeps_centres(w.m + 3)))
        return warp_nearest(&w, warp->padding_mode);
    w.taps = warp->interpolation == EMLIO_BICUBIC ? 4 : 2;
    return warp_filtered(&w);
}

static bool is_identity(const double m[6])
{
    return m[0] == 1 && m[1] == 0 && m[2] == 0 && m[3] == 0 && m[4] == 1 && m[5] == 0;
}

bool emlio_warp_canvas(const emlio_warp *warp, emlio_canvas *canvas)
{
    bool same_size = warp->height == canvas->height && warp->width == canvas->width;
    if (same_size && is_identity(warp->matrix))
        return true;
    emlio_canvas_apply_table(canvas);
    if (same_size) {
        bool done = run(warp, canvas, canvas->spare);
        emlio_canvas_swap(canvas);
        return done;
    }
    emlio_canvas resized;
    if (!emlio_canvas_init(&resized, canvas->arena, warp->height, warp->width, canvas->channels) ||
        !run(warp, canvas, resized.rows))
        return false;
    *canvas = resized;
    return true;
}

/* Place 0 is the fill, and the others count the input's items from 1. */
static EMLIO_INLINE void copy_items(const emlio_canvas *places, const uint8_t *in,
                                    const uint8_t *fill, size_t size, uint8_t *out)
{
    for (int32_t y = 0; y < places->height; y++) {
        const emlio_pixel *row = emlio_rows_at(places->rows, y);
        for (int32_t x = 0; x < places->width; x++, out += size) {
            size_t place = emlio_pixel_value(row[x]);
            memcpy(out, place ? in + (place - 1) * size : fill, size);
        }
    }
}

/* A canvas of the items' places is warped, so they move exactly as pixels do. */
bool emlio_warp_planes(const emlio_warp *warp, const void *fill, emlio_arena *arena,
                       emlio_planes *planes)
{
    const emlio_planes in = *planes;
    planes->height = warp->height;
    planes->width = warp->width;
    planes->items = emlio_arena_take(arena, emlio_planes_size(planes), 1);
    emlio_canvas places;
    if (!planes->items || !emlio_canvas_init(&places, arena, in.height, in.width, 3))
        return false;
    uint32_t place = 0;
    for (int32_t y = 0; y < in.height; y++)
        for (int32_t x = 0; x < in.width; x++)
            emlio_rows_at(places.rows, y)[x] = emlio_pixel_of_value(++place);
    emlio_warp nearest = *warp;
    nearest.interpolation = EMLIO_NEAREST;
    nearest.fill = emlio_pixel_of_value(0);
    if (!emlio_warp_canvas(&nearest, &places))
        return false;
    for (size_t i = 0; i < in.count; i++) {
        const uint8_t *from = (uint8_t *)in.items + i * emlio_planes_size(&in) / in.count;
        const uint8_t *blank = (const uint8_t *)fill + i * in.item_size;
        uint8_t *to = (uint8_t *)planes->items + i * emlio_planes_size(planes) / in.count;
        if (in.item_size == sizeof(int64_t))
            copy_items(&places, from, blank, sizeof(int64_t), to);
        else
            copy_items(&places, from, blank, in.item_size, to);
    }
    return true;
}
