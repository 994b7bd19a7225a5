#include "augment/blur.h"

#include "augment/colour_kernels.h"
#include "plan/random_draws.h"

/* Taps beyond this many sigmas are dropped. Together they weigh about as much as the rounding
 * error of a float. */
static const double GAUSSIAN_REACH = 5.3;

static double bell(int32_t distance, double sigma)
{
    double sigmas = distance / sigma;
    return emlio_portable_exp(-sigmas * sigmas / 2);
}

static bool make_filter(emlio_arena *arena, emlio_gaussian gaussian, emlio_blur_filter *filter)
{
    int32_t radius = gaussian.taps / 2;
    if (radius > GAUSSIAN_REACH * gaussian.sigma)
        radius = (int32_t)(GAUSSIAN_REACH * gaussian.sigma);
    float *weights = emlio_arena_take(arena, (size_t)radius + 1, sizeof *weights);
    if (!weights)
        return false;
    double total = 1;
    for (int32_t k = 1; k <= radius; k++)
        total += 2 * bell(k, gaussian.sigma);
    for (int32_t k = 0; k <= radius; k++)
        weights[k] = (float)(bell(k, gaussian.sigma) / total);
    *filter = (emlio_blur_filter){weights, radius};
    return true;
}

/* Rows are blurred sideways into a ring of lines, and stay floats until they have been blurred
 * downwards too. A row is overwritten only after it has gone into the ring. */
typedef struct separable_blur {
    const emlio_colour_kernels *kernels;
    emlio_blur_filter across, down;
    emlio_line_shape shape;
    float *split; /* a line with room for the reflections around each plane */
    /* The line of each row from -down.radius on. Beyond the image they are the reflected rows'. */
    float **lines;
} separable_blur;

static size_t whole_vectors(int32_t count)
{
    return (size_t)emlio_div_up((uint64_t)count, EMLIO_WIDEST_VECTOR) * EMLIO_WIDEST_VECTOR;
}

static bool make_lines(separable_blur *b, const emlio_canvas *canvas)
{
    const int32_t radius = b->down.radius, last = canvas->height - 1;
    const size_t ring_size = (size_t)EMLIO_MIN(2 * radius + 2, canvas->height);
    const size_t margin = whole_vectors(b->across.radius);
    b->shape = (emlio_line_shape){(size_t)canvas->width, whole_vectors(canvas->width) + 2 * margin};
    const size_t line_length = 3 * b->shape.pitch;
    float *split = emlio_arena_take(canvas->arena, line_length, sizeof *split);
    float *ring = emlio_arena_take(canvas->arena, ring_size, line_length * sizeof *ring);
    float **lines = emlio_arena_take(canvas->arena, (size_t)canvas->height + 2 * (size_t)radius + 1,
                                     sizeof *lines);
    if (!split || !ring || !lines)
        return false;
    /* Spare lanes read the margins, and would be slow if those held denormal numbers. */
    memset(split, 0, line_length * sizeof *split);
    b->split = split + margin;
    b->lines = lines + radius;
    for (size_t y = 0; y <= (size_t)last; y++)
        b->lines[y] = ring + y % ring_size * line_length;
    for (int32_t k = 1; k <= radius; k++) {
        b->lines[-k] = b->lines[k];
        b->lines[last + k] = b->lines[last - k];
    }
    /* The last pair of rows may end in the canvas's margin, where any line will do. */
    b->lines[last + radius + 1] = b->lines[last];
    return true;
}

static void blur_row(const separable_blur *b, const emlio_pixel *row, float *line)
{
    b->kernels->split_row(b->shape, row, b->split);
    for (size_t c = 0; c < 3; c++) {
        float *first = b->split + c * b->shape.pitch, *last = first + b->shape.width - 1;
        for (int32_t k = 1; k <= b->across.radius; k++) {
            first[-k] = first[k];
            last[k] = last[-k];
        }
    }
    b->kernels->blur_across(b->across, b->shape, b->split, line);
}

bool emlio_gaussian_blur(emlio_canvas *canvas, emlio_gaussian across, emlio_gaussian down)
{
    separable_blur b = {.kernels = emlio_colour_kernels_choose()};
    if (!make_filter(canvas->arena, across, &b.across) ||
        !make_filter(canvas->arena, down, &b.down))
        return false;
    if (b.across.radius == 0 && b.down.radius == 0)
        return true;
    if (!make_lines(&b, canvas))
        return false;
    emlio_canvas_apply_table(canvas);
    for (int32_t y = 0, taken = 0; y < canvas->height; y += 2) {
        for (; taken < EMLIO_MIN(y + 2 + b.down.radius, canvas->height); taken++)
            blur_row(&b, emlio_rows_at(canvas->rows, taken), b.lines[taken]);
        b.kernels->blur_down(b.down, b.shape, b.lines + y, emlio_rows_at(canvas->rows, y),
                             emlio_rows_at(canvas->rows, y + 1));
    }
    return true;
}

void emlio_adjust_sharpness(emlio_canvas *canvas, double factor)
{
    emlio_canvas_apply_table(canvas);
    const emlio_colour_kernels *kernels = emlio_colour_kernels_choose();
    const size_t width = (size_t)canvas->width;
    for (int32_t y = 0; y < canvas->height; y++) {
        const emlio_pixel *in = emlio_rows_at(canvas->rows, y);
        emlio_pixel *out = emlio_rows_at(canvas->spare, y);
        /* Pillow leaves the outermost pixels as they are. */
        if (y == 0 || y == canvas->height - 1)
            memcpy(out, in, width * sizeof *out);
        else
            kernels->sharpen(emlio_blend_alpha(factor), in, canvas->rows.stride, width, out);
        out[0] = in[0];
        out[width - 1] = in[width - 1];
    }
    emlio_canvas_swap(canvas);
}
