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

/* Inlined with a constant `size`, which makes each copy one move. */
static inline void look_up_row(const emlio_output_format *format, const emlio_pixel *in,
                               int32_t width, uint8_t *out, size_t plane_size, size_t size)
{
    size_t pixel_step = emlio_output_pixel_step(format);
    for (int c = 0; c < format->channels; c++) {
        uint8_t *element = out + (size_t)c * (format->planar ? plane_size : size);
        for (size_t x = 0; x < (size_t)width; x++)
            memcpy(element + x * pixel_step, format->table[c] + in[x].channel[c] * size, size);
    }
}

static void write_row(const emlio_output_format *format, const emlio_pixel *in, int32_t width,
                      uint8_t *out, size_t plane_size)
{
    if (format->element_size == 1)
        look_up_row(format, in, width, out, plane_size, 1);
    else if (format->element_size == 2)
        look_up_row(format, in, width, out, plane_size, 2);
    else if (format->element_size == 4)
        look_up_row(format, in, width, out, plane_size, 4);
    else
        look_up_row(format, in, width, out, plane_size, 8);
}

const emlio_kernels emlio_kernels_plain = {filter_rows, blend_rows, write_row};

emlio_kernels emlio_kernels_choose(void)
{
    emlio_kernels kernels = emlio_kernels_plain;
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_AVX2)
        emlio_kernels_use_avx2(&kernels);
#endif
    return kernels;
}
