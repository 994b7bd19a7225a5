/* libm's exp and log differ in the last bit between platforms, which could move a crop by a pixel.
 * The series here use only operations that IEEE 754 defines exactly. */
#include "plan/random_draws.h"

#include <math.h>

#include "base/hash.h"
#include "base/util.h"

enum {
    DOMAIN_SAMPLE = 2,
    DOMAIN_SUBSTITUTE = 3,
    DOMAIN_WEIGHTED = 4,
    DOMAIN_BATCH = 5,
    CROP_ATTEMPTS = 10,
    MAX_EXPONENT = 700
};

static const double LN2 = 0.6931471805599453;

double emlio_portable_log(double x)
{
    int exponent;
    double mantissa = frexp(x, &exponent);
    double z = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int k = 35; k >= 1; k -= 2)
        sum = sum * z * z + 1.0 / k;
    return 2 * z * sum + exponent * LN2;
}

double emlio_portable_exp(double x)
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

/* The inverse of emlio_mix. */
static uint64_t unmix(uint64_t x)
{
    x = (x ^ x >> 31 ^ x >> 62) * 0x319642b2d24d8ec3U;
    x = (x ^ x >> 27 ^ x >> 54) * 0x96de1b173f119089U;
    return x ^ x >> 30 ^ x >> 60;
}

/* emlio_hash_number(key, n) is mix(mix(key + c) ^ n), so flipping bits of the inner mix is the same
 * as flipping those of every n. */
uint64_t emlio_draw_copy_key(uint64_t sample_key, uint32_t copy)
{
    const uint64_t c = 0x9e3779b97f4a7c15U;
    return unmix(emlio_mix(sample_key + c) ^ emlio_copy_view(0, copy)) - c;
}

uint64_t emlio_draw_batch_key(uint64_t seed, uint64_t epoch, uint64_t position)
{
    return emlio_hash_number(epoch_key(DOMAIN_BATCH, seed, epoch), position);
}

static double log_of_uniform(uint64_t key, uint64_t draw)
{
    return emlio_portable_log(1 - uniform(key, draw, 0, 1));
}

/* The logarithm of a Gamma(shape) number, by Marsaglia and Tsang's method, for a shape from 1 up.
 * Its normal numbers come from the polar method. Three attempts in four succeed. */
static double log_of_gamma(uint64_t key, double shape)
{
    double d = shape - 1.0 / 3;
    for (uint64_t draw = 0;; draw += 3) {
        double a = uniform(key, draw, -1, 1), b = uniform(key, draw + 1, -1, 1), s = a * a + b * b;
        if (s >= 1 || s == 0)
            continue;
        double normal = a * sqrt(-2 * emlio_portable_log(s) / s), root = 1 + normal / sqrt(9 * d);
        if (root <= 0)
            continue;
        double v = root * root * root;
        if (log_of_uniform(key, draw + 2) <
            normal * normal / 2 + d * (1 - v + emlio_portable_log(v)))
            return emlio_portable_log(d * v);
    }
}

/* It is y / (x + y) for two Gamma(alpha) numbers, each a Gamma(alpha + 1) one times a uniform one
 * to the power 1 / alpha. A small alpha would underflow, but for the logarithms. */
double emlio_draw_beta(uint64_t key, double alpha)
{
    double log_ratio = log_of_gamma(emlio_hash_number(key, 0), alpha + 1) -
                       log_of_gamma(emlio_hash_number(key, 1), alpha + 1) +
                       (log_of_uniform(key, 2) - log_of_uniform(key, 3)) / alpha;
    return 1 / (1 + emlio_portable_exp(EMLIO_CLAMP(log_ratio, -MAX_EXPONENT, MAX_EXPONENT)));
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
    double low = emlio_portable_log(bounds->ratio[0]), high = emlio_portable_log(bounds->ratio[1]);
    for (uint64_t draw = 1; draw < 4 * CROP_ATTEMPTS; draw += 4) {
        double share = uniform(view_key, draw, bounds->scale[0], bounds->scale[1]);
        double area = (double)width * height * share;
        double ratio = emlio_portable_exp(uniform(view_key, draw + 1, low, high));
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
