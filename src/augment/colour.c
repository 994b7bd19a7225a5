#include "augment/colour.h"

#include "augment/colour_kernels.h"

enum {
    SOLARIZE_ADD_BELOW = 128,
    /* Neighbours often have one level, and a counter cannot be raised again at once. So adjacent
     * pixels are counted apart. */
    COUNTER_SETS = 4
};

typedef struct histogram {
    uint32_t channel[3][EMLIO_LEVELS];
} histogram;

static void map_every_channel(emlio_canvas *canvas, const uint8_t levels[EMLIO_LEVELS])
{
    emlio_level_table table;
    for (int c = 0; c < 3; c++)
        memcpy(table.channel[c], levels, EMLIO_LEVELS);
    emlio_canvas_map(canvas, &table);
}

static inline void count_pixel(histogram *counts, const emlio_pixel *pixel)
{
    uint32_t value = emlio_pixel_value(*pixel);
    counts->channel[0][value & UINT8_MAX]++;
    counts->channel[1][value >> 8 & UINT8_MAX]++;
    counts->channel[2][value >> 16 & UINT8_MAX]++;
}

/* The counts go through the pending table, so that the pixels need not. */
static void count_levels(const emlio_canvas *canvas, histogram *counts)
{
    histogram sets[COUNTER_SETS] = {0};
    for (int32_t y = 0; y < canvas->height; y++) {
        const emlio_pixel *pixel = emlio_rows_at(canvas->rows, y), *end = pixel + canvas->width;
        for (; end - pixel >= COUNTER_SETS; pixel += COUNTER_SETS)
#pragma GCC unroll 4
            for (int i = 0; i < COUNTER_SETS; i++)
                count_pixel(&sets[i], pixel + i);
        for (; pixel < end; pixel++)
            count_pixel(&sets[0], pixel);
    }
    *counts = (histogram){0};
    for (int c = 0; c < 3; c++)
        for (int level = 0; level < EMLIO_LEVELS; level++) {
            uint32_t count = 0;
            for (int i = 0; i < COUNTER_SETS; i++)
                count += sets[i].channel[c][level];
            counts->channel[c][canvas->has_table ? canvas->table.channel[c][level] : level] +=
                count;
        }
}

/* Moves every level away from `base` by the factor. */
static void scale_levels(emlio_canvas *canvas, int base, double factor)
{
    uint8_t levels[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        levels[level] = emlio_blend(base, level, emlio_blend_alpha(factor));
    map_every_channel(canvas, levels);
}

void emlio_adjust_brightness(emlio_canvas *canvas, double factor)
{
    scale_levels(canvas, 0, factor);
}

static uint64_t sum_grey(const emlio_canvas *canvas)
{
    uint64_t sum = 0;
    for (int32_t y = 0; y < canvas->height; y++)
        for (int32_t x = 0; x < canvas->width; x++)
            sum += emlio_rows_at(canvas->rows, y)[x].channel[0];
    return sum;
}

void emlio_adjust_contrast(emlio_canvas *canvas, double factor)
{
    emlio_canvas_apply_table(canvas);
    uint64_t count = (uint64_t)canvas->height * (uint64_t)canvas->width;
    uint64_t sum = canvas->channels == 1
                       ? sum_grey(canvas)
                       : emlio_colour_kernels_choose()->sum_luma(canvas->rows, canvas->width);
    scale_levels(canvas, (int)((sum + count / 2) / count), factor);
}

void emlio_adjust_saturation(emlio_canvas *canvas, double factor)
{
    if (canvas->channels == 1)
        return;
    emlio_canvas_apply_table(canvas);
    const emlio_colour_kernels *kernels = emlio_colour_kernels_choose();
    for (int32_t y = 0; y < canvas->height; y++)
        kernels->saturate(emlio_blend_alpha(factor), emlio_rows_at(canvas->rows, y),
                          (size_t)canvas->width);
}

void emlio_adjust_hue(emlio_canvas *canvas, double turns)
{
    if (canvas->channels == 1)
        return;
    emlio_canvas_apply_table(canvas);
    const emlio_colour_kernels *kernels = emlio_colour_kernels_choose();
    for (int32_t y = 0; y < canvas->height; y++)
        kernels->shift_hue((uint8_t)(int)(turns * UINT8_MAX), emlio_rows_at(canvas->rows, y),
                           (size_t)canvas->width);
}

void emlio_greyscale(emlio_canvas *canvas)
{
    if (canvas->channels == 1)
        return;
    emlio_canvas_apply_table(canvas);
    const emlio_colour_kernels *kernels = emlio_colour_kernels_choose();
    for (int32_t y = 0; y < canvas->height; y++)
        kernels->to_grey(emlio_rows_at(canvas->rows, y), (size_t)canvas->width);
}

void emlio_posterize(emlio_canvas *canvas, int bits)
{
    uint8_t levels[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        levels[level] = (uint8_t)(level & ~(UINT8_MAX >> bits));
    map_every_channel(canvas, levels);
}

void emlio_solarize(emlio_canvas *canvas, double threshold)
{
    uint8_t levels[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        levels[level] = (uint8_t)(level < threshold ? level : UINT8_MAX - level);
    map_every_channel(canvas, levels);
}

void emlio_solarize_add(emlio_canvas *canvas, int amount)
{
    uint8_t levels[EMLIO_LEVELS];
    for (int level = 0; level < EMLIO_LEVELS; level++)
        levels[level] =
            (uint8_t)(level < SOLARIZE_ADD_BELOW ? EMLIO_MIN(level + amount, UINT8_MAX) : level);
    map_every_channel(canvas, levels);
}

void emlio_invert(emlio_canvas *canvas)
{
    emlio_solarize(canvas, 0);
}

/* The doubles are Pillow's, in which the highest level may come to 254. */
static void stretch(int low, int high, uint8_t levels[EMLIO_LEVELS])
{
    double scale = low < high ? 255.0 / (high - low) : 1;
    double offset = low < high ? -low * scale : 0;
    for (int level = 0; level < EMLIO_LEVELS; level++) {
        int stretched = (int)(level * scale + offset);
        levels[level] = (uint8_t)EMLIO_CLAMP(stretched, 0, UINT8_MAX);
    }
}

/* Applying the table and then finding the range is much quicker than a histogram. */
void emlio_autocontrast(emlio_canvas *canvas)
{
    emlio_canvas_apply_table(canvas);
    emlio_level_range range =
        emlio_colour_kernels_choose()->find_range(canvas->rows, canvas->width);
    emlio_level_table table;
    for (int c = 0; c < 3; c++)
        stretch(range.low.channel[c], range.high.channel[c], table.channel[c]);
    emlio_canvas_map(canvas, &table);
}

/* Each new level gets an equal share of the pixels that are darker than the lightest. */
static void spread(const uint32_t counts[EMLIO_LEVELS], uint32_t total,
                   uint8_t levels[EMLIO_LEVELS])
{
    int lightest = UINT8_MAX;
    while (counts[lightest] == 0)
        lightest--;
    uint32_t share = (total - counts[lightest]) / UINT8_MAX, darker = share / 2;
    for (uint32_t level = 0; level < EMLIO_LEVELS; level++) {
        uint32_t equalized = share ? darker / share : level;
        levels[level] = (uint8_t)EMLIO_MIN(equalized, UINT8_MAX);
        darker += counts[level];
    }
}

void emlio_equalize(emlio_canvas *canvas)
{
    histogram counts;
    count_levels(canvas, &counts);
    emlio_level_table table;
    for (int c = 0; c < 3; c++)
        spread(counts.channel[c], (uint32_t)canvas->height * (uint32_t)canvas->width,
               table.channel[c]);
    emlio_canvas_map(canvas, &table);
}
