#include "image/kernels.h"

#include "base/cpu.h"

enum {
    LANES = sizeof(emlio_pixel),
    ONE_HALF = 1 << (EMLIO_WEIGHT_BITS - 1)
};

static inline void accumulate(int32_t sums[LANES], const emlio_weight_pair *pair, emlio_pixel a,
                              emlio_pixel b)
{
    for (int c = 0; c < LANES; c++)
        sums[c] +=
            a.channel[c] * emlio_weight_of(pair, 0) + b.channel[c] * emlio_weight_of(pair, 1);
}

static inline emlio_pixel round_sums(const int32_t sums[LANES])
{
    emlio_pixel pixel;
    for (int c = 0; c < LANES; c++) {
        int32_t level = (sums[c] + ONE_HALF) >> EMLIO_WEIGHT_BITS;
        pixel.channel[c] = (uint8_t)EMLIO_CLAMP(level, 0, UINT8_MAX);
    }
    return pixel;
}

static bool pack_nothing(emlio_arena *arena, emlio_filter *filter)
{
    (void)arena, (void)filter;
    return true;
}

static void filter_row(const emlio_filter *filter, const emlio_pixel *in, emlio_pixel *out)
{
    const emlio_weight_pair *pair = filter->weights;
    for (int32_t x = 0; x < filter->outputs; x++) {
        const emlio_pixel *window = in + filter->starts[x];
        int32_t sums[LANES] = {0};
        for (int32_t tap = 0; tap < filter->taps; tap += 2)
            accumulate(sums, pair++, window[tap], window[tap + 1]);
        out[x] = round_sums(sums);
    }
}

static void filter_rows(const emlio_filter *filter, const emlio_pixel *const in[2],
                        emlio_pixel *const out[2])
{
    filter_row(filter, in[0], out[0]);
    filter_row(filter, in[1], out[1]);
}

static void blend_rows(const emlio_weight_pair *weights, int32_t taps, emlio_pixel *const *in,
                       int32_t width, emlio_pixel *out)
{
    for (int32_t x = 0; x < width; x++) {
        int32_t sums[LANES] = {0};
        for (int32_t tap = 0; tap < taps; tap += 2)
            accumulate(sums, &weights[tap / 2], in[tap][x], in[tap + 1][x]);
        out[x] = round_sums(sums);
    }
}

static void look_up(const emlio_level_table *table, emlio_pixel *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t *rgb = pixels[i].channel;
        rgb[0] = table->channel[0][rgb[0]];
        rgb[1] = table->channel[1][rgb[1]];
        rgb[2] = table->channel[2][rgb[2]];
    }
}

/* Inlined with a constant `size`, which makes each copy one move. */
static EMLIO_INLINE void write_sized(const emlio_output_format *format, emlio_rows in,
                                     int32_t width, emlio_output_place place, size_t size)
{
    size_t pixel_step = emlio_output_pixel_step(format);
    size_t channel_step = format->planar ? place.plane_size : size;
    for (int32_t y = 0; y < in.count; y++) {
        const emlio_pixel *row = emlio_rows_at(in, y);
        for (int c = 0; c < format->channels; c++) {
            uint8_t *out = place.first + (size_t)y * place.row_size + (size_t)c * channel_step;
            for (size_t x = 0; x < (size_t)width; x++)
                memcpy(out + x * pixel_step, format->table[c] + row[x].channel[c] * size, size);
        }
    }
}

static void write_rows(const emlio_output_format *format, emlio_rows in, int32_t width,
                       emlio_output_place place)
{
    if (format->element_size == 1)
        write_sized(format, in, width, place, 1);
    else if (format->element_size == 2)
        write_sized(format, in, width, place, 2);
    else if (format->element_size == 4)
        write_sized(format, in, width, place, 4);
    else
        write_sized(format, in, width, place, 8);
}

void emlio_kernels_write_rest(const emlio_output_format *format, emlio_rows in, int32_t first,
                              int32_t width, emlio_output_place place)
{
    if (first == width)
        return;
    place.first += (size_t)first * emlio_output_pixel_step(format);
    write_rows(format, emlio_rows_part(in, 0, first, in.count), width - first, place);
}

const emlio_kernels emlio_kernels_plain = {
    .fill_weights = emlio_filter_fill_weights,
    .pack_filter = pack_nothing,
    .filter_rows = filter_rows,
    .blend_rows = blend_rows,
    .look_up = look_up,
    .write_rows = write_rows,
};

emlio_kernels emlio_kernels_choose(void)
{
    emlio_kernels kernels = emlio_kernels_plain;
#if defined(__x86_64__)
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        emlio_kernels_use_avx2(&kernels);
    if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
        emlio_kernels_use_avx512(&kernels);
#elif defined(__aarch64__)
    if (emlio_cpu_flags() & EMLIO_CPU_NEON)
        emlio_kernels_use_neon(&kernels);
#endif
    return kernels;
}
