/* libm's exp and log differ in the last bit between platforms, which could move a crop by a pixel.
 * The series here use only operations that IEEE 754 defines exactly. */
#include "plan/random_draws.h"

#include <math.h>

#include "base/hash.h"

enum {
    DOMAIN_SAMPLE = 2,
    DOMAIN_SUBSTITUTE = 3,
    DOMAIN_WEIGHTED = 4,
    CROP_ATTEMPTS = 10
};

static const double LN2 = 0.6931471805599453;

static double portable_log(double x)
{
    int exponent;
    double mantissa = frexp(x, &exponent);
    double z = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int k = 35; k >= 1; k -= 2)
        sum = sum * z * z + 1.0 / k;
    return 2 * z * sum + exponent * LN2;
}

static double portable_exp(double x)
{
    double exponent = rint(x / LN2), rest = x - exponent * LN2, sum = 1;
    for (int k = 14; k >= 1; k--)
        sum = 1 + sum * rest / k;
    return ldexp(sum, (int)exponent);
}

static double uniform(uint64_t key, uint64_t draw, double low, double high)
{
    return low + (high - low) * emlio_draw_real(emlio_hash_number(key, draw));
}

static int32_t up_to(uint64_t key, uint64_t draw, int32_t most)
{
    return (int32_t)(emlio_hash_number(key, draw) % ((uint64_t)most + 1));
}

static uint64_t epoch_key(uint64_t domain, uint64_t seed, uint64_t epoch)
{
    return emlio_hash_number(emlio_hash_number(domain, seed), epoch);
}

uint64_t emlio_draw_sample_key(uint64_t seed, uint64_t epoch, uint64_t sample, uint64_t repeat)
{
    uint64_t key = epoch_key(DOMAIN_SAMPLE, seed, epoch);
    return emlio_hash_number(emlio_hash_number(key, sample), repeat);
}

uint64_t emlio_draw_view_key(uint64_t sample_key, uint32_t view)
{
    return emlio_hash_number(sample_key, view);
}

int64_t emlio_draw_seed(uint64_t sample_key)
{
    return (int64_t)(emlio_draw_view_key(sample_key, UINT32_MAX) >> 1);
}

bool emlio_draw_flip(uint64_t view_key)
{
    return emlio_hash_number(view_key, 0) >> 63;
}

/* As much of the middle as the ratios allow. */
static emlio_box fallback_crop(const emlio_crop_bounds *bounds, int32_t height, int32_t width)
{
    double ratio = (double)width / height;
    int32_t h = height, w = width;
    if (ratio < bounds->ratio[0])
        h = (int32_t)fmax(1, rint(width / bounds->ratio[0]));
    else if (ratio > bounds->ratio[1])
        w = (int32_t)fmax(1, rint(height * bounds->ratio[1]));
    return (emlio_box){(height - h) / 2, (width - w) / 2, h, w};
}

emlio_box emlio_draw_crop(uint64_t view_key, const emlio_crop_bounds *bounds, int32_t height,
                          int32_t width)
{
    double low = portable_log(bounds->ratio[0]), high = portable_log(bounds->ratio[1]);
    for (uint64_t draw = 1; draw < 4 * CROP_ATTEMPTS; draw += 4) {
        double share = uniform(view_key, draw, bounds->scale[0], bounds->scale[1]);
        double area = (double)width * height * share;
        double ratio = portable_exp(uniform(view_key, draw + 1, low, high));
        double w = rint(sqrt(area * ratio)), h = rint(sqrt(area / ratio));
        if (w > 0 && w <= width && h > 0 && h <= height)
            return (emlio_box){up_to(view_key, draw + 2, height - (int32_t)h),
                               up_to(view_key, draw + 3, width - (int32_t)w), (int32_t)h,
                               (int32_t)w};
    }
    return fallback_crop(bounds, height, width);
}

uint64_t emlio_draw_substitute(uint64_t seed, uint64_t epoch, uint64_t damaged, uint32_t attempt,
                               uint64_t samples)
{
    if (samples < 2)
        return damaged;
    uint64_t key = emlio_hash_number(epoch_key(DOMAIN_SUBSTITUTE, seed, epoch), damaged);
    return (damaged + 1 + emlio_hash_number(key, attempt) % (samples - 1)) % samples;
}

uint64_t emlio_draw_weighted(uint64_t seed, uint64_t epoch, uint64_t position)
{
    return emlio_hash_number(epoch_key(DOMAIN_WEIGHTED, seed, epoch), position);
}
