#include "image/kernels.h"

#include "base/cpu.h"

typedef struct channel_sums {
    int32_t red, green, blue;
} channel_sums;

static inline void accumulate(channel_sums *s, const emlio_weight_pair *pair, const emlio_pixel *a,
                              const emlio_pixel *b)
{
    int32_t first = emlio_weight_of(pair, 0), second = emlio_weight_of(pair, 1);
    s->red += a->channel[0] * first + b->channel[0] * second;
    s->green += a->channel[1] * first + b->channel[1] * second;
    s->blue += a->channel[2] * first + b->channel[2] * second;
}

static inline uint8_t round_sum(int32_t sum)
{
    int32_t level = (sum + (1 << (EMLIO_WEIGHT_BITS - 1))) >> EMLIO_WEIGHT_BITS;
    return (uint8_t)EMLIO_CLAMP(level, 0, UINT8_MAX);
}

static inline emlio_pixel round_sums(channel_sums s)
{
    return (emlio_pixel){{round_sum(s.red), round_sum(s.green), round_sum(s.blue)}};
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
        channel_sums s = {0};
        for (int32_t tap = 0; tap < filter->taps; tap += 2)
            accumulate(&s, pair++, &window[tap], &window[tap + 1]);
        out[x] = round_sums(s);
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
        channel_sums s = {0};
        for (int32_t tap = 0; tap < taps; tap += 2)
            accumulate(&s, &weights[tap / 2], &in[tap][x], &in[tap + 1][x]);
        out[x] = round_sums(s);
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

const uint8_t *emlio_output_piece(const emlio_output_format *format, int piece)
{
    static const uint8_t places[2][3][16] = {
        {{0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60},
         {1, 5, 9, 13, 17, 21, 25, 29, 33, 37, 41, 45, 49, 53, 57, 61},
         {2, 6, 10, 14, 18, 22, 26, 30, 34, 38, 42, 46, 50, 54, 58, 62}},
        {{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 16, 17, 18, 20},
         {21, 22, 24, 25, 26, 28, 29, 30, 32, 33, 34, 36, 37, 38, 40, 41},
         {42, 44, 45, 46, 48, 49, 50, 52, 53, 54, 56, 57, 58, 60, 61, 62}}};
    return places[!format->planar && format->channels == 3][piece];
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
