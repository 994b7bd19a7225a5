#include "augment/erase.h"

#include <pthread.h>
#include <stdlib.h>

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

static inline void write_constant(element_run to, const uint8_t *element, size_t size)
{
    for (size_t x = 0; x < to.count; x++)
        memcpy(to.first + x * to.step, element, size);
}

static inline void look_up_noise(element_run to, const uint8_t *noise, uint64_t bits, size_t size)
{
#pragma GCC unroll 5
    for (size_t x = 0; x < to.count; x++, bits >>= EMLIO_NOISE_BITS)
        memcpy(to.first + x * to.step, noise + bits % QUANTILES * size, size);
}

static inline void write_noise(element_run to, const uint8_t *noise, uint64_t key, size_t size)
{
    uint64_t number = 0;
    for (; to.count > ELEMENTS_PER_HASH; to.count -= ELEMENTS_PER_HASH) {
        element_run group = {to.first, ELEMENTS_PER_HASH, to.step};
        look_up_noise(group, noise, emlio_hash_number(key, number++), size);
        to.first += ELEMENTS_PER_HASH * to.step;
    }
    look_up_noise(to, noise, emlio_hash_number(key, number), size);
}

/* Always inlined, so that `size` is a constant and each copy is one move. */
static inline __attribute__((always_inline)) void
erase_elements(const emlio_erasure *erasure, size_t height, size_t width, uint8_t *out, size_t size)
{
    const emlio_output_format *format = &erasure->eraser->format;
    const emlio_box box = erasure->box;
    size_t step = emlio_output_pixel_step(format), row_size = width * step;
    out += (size_t)box.top * row_size + (size_t)box.left * step;
    for (int c = 0; c < format->channels; c++, out += format->planar ? height * row_size : size) {
        uint8_t element[sizeof(double)];
        store(format, erasure->value[c], element);
        uint64_t key = emlio_hash_number(erasure->key, (uint64_t)c);
        for (size_t y = 0; y < (size_t)box.height; y++) {
            element_run to = {out + y * row_size, (size_t)box.width, step};
            if (erasure->noise)
                write_noise(to, erasure->eraser->noise, emlio_hash_number(key, y), size);
            else
                write_constant(to, element, size);
        }
    }
}

void emlio_erase(const emlio_erasure *erasure, int32_t height, int32_t width, void *out)
{
    size_t size = erasure->eraser->format.element_size;
    if (size == 1)
        erase_elements(erasure, (size_t)height, (size_t)width, out, 1);
    else if (size == 2)
        erase_elements(erasure, (size_t)height, (size_t)width, out, 2);
    else if (size == 4)
        erase_elements(erasure, (size_t)height, (size_t)width, out, 4);
    else
        erase_elements(erasure, (size_t)height, (size_t)width, out, 8);
}
