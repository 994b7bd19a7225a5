/* The transforms that move no pixels. */
#include <math.h>

#include "augment/transform.h"

/* ---- One operation with fixed arguments, by chance ---- */

typedef struct single {
    emlio_transform base;
    emlio_numbers amount;
} single;

#define AMOUNT(key) key, EMLIO_OPTION_NUMBERS, EMLIO_OPTION_AT(single, amount), .min = 1, .max = 1

static emlio_status check_amount(const single *self, emlio_error *err)
{
    const char *name = self->base.type->options[0].key;
    if (emlio_check_given(name, &self->amount, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    switch (self->base.type->operation) {
    case EMLIO_OP_POSTERIZE:
        return emlio_check_whole(name, &self->amount, 0, 8, err);
    case EMLIO_OP_SOLARIZE:
        if (emlio_check_level(name, self->amount.values[0], err) != EMLIO_OK)
            return EMLIO_EINVAL;
        return emlio_check_numbers(name, &self->amount, 0, EMLIO_LEVELS, err);
    default:
        return emlio_check_numbers(name, &self->amount, 0, EMLIO_MAX_ARGUMENT, err);
    }
}

static emlio_status check_single(emlio_transform *transform, emlio_outlook *outlook,
                                 emlio_error *err)
{
    bool has_amount = transform->type->options[0].type == EMLIO_OPTION_NUMBERS;
    if (has_amount && check_amount((single *)transform, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    return emlio_outlook_add(outlook, 1, err);
}

static emlio_status draw_single(const emlio_transform *transform, emlio_draws *draws,
                                emlio_error *err)
{
    (void)err;
    emlio_draws_add(draws, transform->type->operation)->amount =
        ((const single *)transform)->amount.values[0];
    return EMLIO_OK;
}

#define SINGLE(title, kind, ...)                                                                   \
    {                                                                                              \
        .name = (title), .size = sizeof(single),                                                   \
        .options = (const emlio_option[]){__VA_ARGS__, {0}}, .operation = (kind),                  \
        .check = check_single, .draw = draw_single,                                                \
    }
#define EVEN_CHANCE EMLIO_TRANSFORM_CHANCE("p", "0.5")

const emlio_transform_type emlio_transform_greyscale =
    SINGLE("RandomGrayscale", EMLIO_OP_GREYSCALE, {EMLIO_TRANSFORM_CHANCE("p", "0.1")});
const emlio_transform_type emlio_transform_equalize =
    SINGLE("RandomEqualize", EMLIO_OP_EQUALIZE, {EVEN_CHANCE});
const emlio_transform_type emlio_transform_autocontrast =
    SINGLE("RandomAutocontrast", EMLIO_OP_AUTOCONTRAST, {EVEN_CHANCE});
const emlio_transform_type emlio_transform_invert =
    SINGLE("RandomInvert", EMLIO_OP_INVERT, {EVEN_CHANCE});
const emlio_transform_type emlio_transform_solarize =
    SINGLE("RandomSolarize", EMLIO_OP_SOLARIZE, {AMOUNT("threshold")}, {EVEN_CHANCE});
const emlio_transform_type emlio_transform_posterize =
    SINGLE("RandomPosterize", EMLIO_OP_POSTERIZE, {AMOUNT("bits")}, {EVEN_CHANCE});
const emlio_transform_type emlio_transform_sharpness = SINGLE(
    "RandomAdjustSharpness", EMLIO_OP_SHARPNESS, {AMOUNT("sharpness_factor")}, {EVEN_CHANCE});

/* ---- ColorJitter ---- */

enum {
    JITTERS = EMLIO_OP_HUE + 1
};

typedef struct jitter {
    emlio_transform base;
    emlio_numbers ranges[JITTERS]; /* by the kind of operation; empty for one that is left out */
} jitter;

#define RANGE(key, kind)                                                                           \
    [kind] = {key, EMLIO_OPTION_NUMBERS, EMLIO_OPTION_AT(jitter, ranges[kind]), .min = 1, .max = 2}

static const emlio_option jitter_options[JITTERS + 1] = {
    RANGE("brightness", EMLIO_OP_BRIGHTNESS),
    RANGE("contrast", EMLIO_OP_CONTRAST),
    RANGE("saturation", EMLIO_OP_SATURATION),
    RANGE("hue", EMLIO_OP_HUE),
};

/* One number is the distance on either side of no change. */
static emlio_status check_jitter_range(int kind, emlio_numbers *range, emlio_error *err)
{
    const char *name = jitter_options[kind].key;
    bool hue = kind == EMLIO_OP_HUE;
    double neutral = hue ? 0 : 1, low = hue ? -0.5 : 0, high = hue ? 0.5 : EMLIO_MAX_ARGUMENT;
    if (range->count == 1) {
        double reach = range->values[0];
        if (emlio_check_numbers(name, range, 0, high, err) != EMLIO_OK)
            return EMLIO_EINVAL;
        *range = (emlio_numbers){2, {fmax(low, neutral - reach), neutral + reach}};
    }
    if (range->values[0] == neutral && range->values[1] == neutral)
        range->count = 0;
    return emlio_check_range(name, range, low, high, err);
}

static emlio_status check_jitter(emlio_transform *transform, emlio_outlook *outlook,
                                 emlio_error *err)
{
    emlio_numbers *ranges = ((jitter *)transform)->ranges;
    int count = 0;
    for (int kind = 0; kind < JITTERS; kind++) {
        if (check_jitter_range(kind, &ranges[kind], err) != EMLIO_OK)
            return EMLIO_EINVAL;
        count += ranges[kind].count > 0;
    }
    return emlio_outlook_add(outlook, count, err);
}

static emlio_status draw_jitter(const emlio_transform *transform, emlio_draws *draws,
                                emlio_error *err)
{
    (void)err;
    emlio_operation_kind unused[JITTERS] = {EMLIO_OP_BRIGHTNESS, EMLIO_OP_CONTRAST,
                                            EMLIO_OP_SATURATION, EMLIO_OP_HUE};
    for (int left = JITTERS; left > 0; left--) {
        int32_t place = emlio_draws_below(draws, left);
        emlio_operation_kind kind = unused[place];
        unused[place] = unused[left - 1];
        const emlio_numbers *range = &((const jitter *)transform)->ranges[kind];
        double amount = emlio_draws_uniform(draws, range->values[0], range->values[1]);
        if (range->count > 0)
            emlio_draws_add(draws, kind)->amount = amount;
    }
    return EMLIO_OK;
}

const emlio_transform_type emlio_transform_jitter = {
    .name = "ColorJitter",
    .size = sizeof(jitter),
    .options = jitter_options,
    .check = check_jitter,
    .draw = draw_jitter,
};

/* ---- GaussianBlur ---- */

enum {
    MAX_TAPS = 999
};

typedef struct blur {
    emlio_transform base;
    emlio_numbers taps, sigma;
    int32_t across, down;
} blur;

static const emlio_option blur_options[] = {
    {"kernel_size", EMLIO_OPTION_NUMBERS, EMLIO_OPTION_AT(blur, taps), .min = 1, .max = 2},
    {"sigma", EMLIO_OPTION_NUMBERS, EMLIO_OPTION_AT(blur, sigma), .min = 1, .max = 2,
     .initial = "0.1,2"},
    {0}};

static emlio_status check_room(const blur *self, int32_t height, int32_t width, emlio_status status,
                               emlio_error *err)
{
    if (self->across / 2 < width && self->down / 2 < height)
        return EMLIO_OK;
    return emlio_fail(err, status,
                      "kernel_size must be less than twice the image's side, but is %d across and "
                      "%d down for an image %d wide and %d high",
                      self->across, self->down, width, height);
}

static emlio_status check_blur(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    blur *self = (blur *)transform;
    const emlio_recipe_traits *image = &outlook->traits;
    if (emlio_check_given("kernel_size", &self->taps, err) != EMLIO_OK ||
        emlio_check_whole("kernel_size", &self->taps, 1, MAX_TAPS, err) != EMLIO_OK ||
        emlio_check_range("sigma", &self->sigma, 1 / EMLIO_MAX_ARGUMENT, EMLIO_MAX_ARGUMENT, err) !=
            EMLIO_OK)
        return EMLIO_EINVAL;
    self->across = (int32_t)self->taps.values[0];
    self->down = (int32_t)self->taps.values[self->taps.count - 1];
    if (self->across % 2 == 0 || self->down % 2 == 0)
        return emlio_fail(err, EMLIO_EINVAL, "kernel_size must be odd");
    if (image->height > 0 &&
        check_room(self, image->height, image->width, EMLIO_EINVAL, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    return emlio_outlook_add(outlook, 1, err);
}

static emlio_status draw_blur(const emlio_transform *transform, emlio_draws *draws,
                              emlio_error *err)
{
    const blur *self = (const blur *)transform;
    double sigma = emlio_draws_uniform(draws, self->sigma.values[0], self->sigma.values[1]);
    emlio_operation *operation = emlio_draws_add(draws, EMLIO_OP_BLUR);
    operation->blur[0] = (emlio_gaussian){self->across, sigma};
    operation->blur[1] = (emlio_gaussian){self->down, sigma};
    return check_room(self, draws->operations->height, draws->operations->width, EMLIO_EDATA, err);
}

const emlio_transform_type emlio_transform_blur = {
    .name = "GaussianBlur",
    .size = sizeof(blur),
    .options = blur_options,
    .check = check_blur,
    .draw = draw_blur,
};
