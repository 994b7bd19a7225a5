#include "augment/erase.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/hash.h"

enum {
    QUANTILES = 1 << EMLIO_NOISE_BITS,
    ELEMENTS_PER_HASH = 64 / EMLIO_NOISE_BITS
};

/* The middles of equally likely slices of the standard normal distribution's upper half. */
static double quantiles[QUANTILES / 2];

/* The area under the density from 0 to x, divided by the density at x (Marsaglia, 2004). */
static double area_over_density(double x)
{
    double sum = x, term = x;
    for (int odd = 3; term > 1e-17 * sum; odd += 2)
        sum += term *= x * x / odd;
    return sum;
}

/* Newton's method, from each quantile to the next. */
static void find_quantiles(void)
{
    const double root_two_pi = 2.5066282746310002;
    double x = 0;
    for (int i = 0; i < QUANTILES / 2; i++) {
        double area = (i + 0.5) / QUANTILES;
        for (int step = 0; step < 6; step++)
            x += area * root_two_pi * emlio_portable_exp(x * x / 2) - area_over_density(x);
        quantiles[i] = x;
    }
}

static void store(const emlio_output_format *format, double value, uint8_t *element)
{
    if (format->dtype == EMLIO_UINT8)
        *element = (uint8_t)value;
    else
        emlio_output_store(format, 0, value, element);
}

emlio_eraser *emlio_eraser_new(const emlio_output_format *format)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    emlio_eraser *eraser = malloc(sizeof *eraser);
    if (!eraser)
        return NULL;
    emlio_output_format_init(&eraser->format, format->dtype, format->channels, format->planar,
                             (double[]){0, 0, 0}, (double[]){1, 1, 1});
    if (format->dtype == EMLIO_UINT8)
        return eraser;
    pthread_once(&once, find_quantiles);
    for (size_t i = 0; i < QUANTILES; i++)
        store(&eraser->format, i % 2 ? -quantiles[i / 2] : quantiles[i / 2],
              eraser->noise + i * format->element_size);
    return eraser;
}

/* One channel of one row of a box. */
typedef struct element_run {
    uint8_t *first;
    size_t count, step;
} element_run;

/* Where a box lies in an array. Distances are in bytes. */
typedef struct box_place {
    element_run first_row; /* of the first channel */
    size_t rows, row_step, channel_step;
} box_place;

/* Writes the first row element by element, and copies it to the others. */
static void write_constant(const emlio_erasure *erasure, box_place place)
{
    const emlio_output_format *format = &erasure->eraser->format;
    const element_run row = place.first_row;
    for (size_t c = 0; c < (size_t)format->channels; c++) {
        uint8_t *first = row.first + c * place.channel_step;
        store(format, erasure->value[c], first);
        for (size_t x = 1; x < row.count; x++)
            memcpy(first + x * row.step, first, format->element_size);
    }
    for (size_t plane = 0; plane < (size_t)(format->planar ? format->channels : 1); plane++) {
        uint8_t *first = row.first + plane * place.channel_step;
        for (size_t y = 1; y < place.rows; y++)
            memcpy(first + y * place.row_step, first, row.count * row.step);
    }
}

static EMLIO_INLINE void look_up_noise(element_run to, const uint8_t *noise, uint64_t bits,
                                       size_t size)
{
#pragma GCC unroll 5
    for (size_t x = 0; x < to.count; x++, bits >>= EMLIO_NOISE_BITS)
        memcpy(to.first + x * to.step, noise + bits % QUANTILES * size, size);
}

/* `size` is a constant, so that each copy is one move. */
static EMLIO_INLINE void write_noise_run(element_run to, const uint8_t *noise, uint64_t key,
                                         size_t size)
{
    uint64_t number = 0;
    for (; to.count > ELEMENTS_PER_HASH; to.count -= ELEMENTS_PER_HASH) {
        element_run group = {to.first, ELEMENTS_PER_HASH, to.step};
        look_up_noise(group, noise, emlio_hash_number(key, number++), size);
        to.first += ELEMENTS_PER_HASH * to.step;
    }
    look_up_noise(to, noise, emlio_hash_number(key, number), size);
}

static void write_noise(const emlio_erasure *erasure, box_place place)
{
    const emlio_eraser *eraser = erasure->eraser;
    size_t size = eraser->format.element_size;
    for (size_t c = 0; c < (size_t)eraser->format.channels; c++) {
        for (size_t y = 0; y < place.rows; y++) {
            uint64_t key = emlio_hash_number(emlio_hash_number(erasure->key, c), y);
            element_run to = place.first_row;
            to.first += c * place.channel_step + y * place.row_step;
            if (size == sizeof(uint16_t))
                write_noise_run(to, eraser->noise, key, sizeof(uint16_t));
            else if (size == sizeof(float))
                write_noise_run(to, eraser->noise, key, sizeof(float));
            else
                write_noise_run(to, eraser->noise, key, sizeof(double));
        }
    }
}

void emlio_erase(const emlio_erasure *erasure, int32_t height, int32_t width, void *out)
{
    const emlio_output_format *format = &erasure->eraser->format;
    const emlio_box box = erasure->box;
    size_t step = emlio_output_pixel_step(format), row_step = (size_t)width * step;
    uint8_t *corner = (uint8_t *)out + (size_t)box.top * row_step + (size_t)box.left * step;
    const box_place place = {.first_row = {corner, (size_t)box.width, step},
                             .rows = (size_t)box.height,
                             .row_step = row_step,
                             .channel_step =
                                 format->planar ? (size_t)height * row_step : format->element_size};
    if (erasure->noise)
        write_noise(erasure, place);
    else
        write_constant(erasure, place);
}
