/* RandAugment, TrivialAugmentWide and AutoAugment as torchvision has them. Each picks among the
 * same steps, whose magnitudes come from evenly spaced bins. */
#include <math.h>

#include "augment/transform.h"

typedef enum step {
    IDENTITY,
    SHEAR_X,
    SHEAR_Y,
    TRANSLATE_X,
    TRANSLATE_Y,
    ROTATE,
    BRIGHTNESS,
    SATURATION,
    CONTRAST,
    SHARPNESS,
    POSTERIZE,
    SOLARIZE,
    AUTOCONTRAST,
    EQUALIZE,
    INVERT, /* only AutoAugment has this one, so it is also the number of the others */
} step;

/* Of the steps that move no pixels. */
static const emlio_operation_kind kinds[] = {
    [BRIGHTNESS] = EMLIO_OP_BRIGHTNESS,
    [SATURATION] = EMLIO_OP_SATURATION,
    [CONTRAST] = EMLIO_OP_CONTRAST,
    [SHARPNESS] = EMLIO_OP_SHARPNESS,
    [POSTERIZE] = EMLIO_OP_POSTERIZE,
    [SOLARIZE] = EMLIO_OP_SOLARIZE,
    [AUTOCONTRAST] = EMLIO_OP_AUTOCONTRAST,
    [EQUALIZE] = EMLIO_OP_EQUALIZE,
    [INVERT] = EMLIO_OP_INVERT,
};

/* The magnitudes of the last bin. */
typedef struct ranges {
    double slope, degrees, factor, dropped_bits;
    double pixels, fraction_of_side; /* a translation is their sum */
} ranges;

static const ranges usual = {
    .slope = 0.3, .degrees = 30, .factor = 0.9, .dropped_bits = 4, .fraction_of_side = 150.0 / 331};
static const ranges wide = {
    .slope = 0.99, .degrees = 135, .factor = 0.99, .dropped_bits = 6, .pixels = 32};

typedef struct policy_transform {
    emlio_transform base;
    int32_t steps, bin, bins;
    int dataset;
} policy_transform;

#define AT(member) EMLIO_OPTION_AT(policy_transform, member)
#define BINS                                                                                       \
    "num_magnitude_bins", EMLIO_OPTION_INT, AT(bins), .min = 2, .max = 1000, .initial = "31"

/* torch.linspace, in its own precision and from the nearer end, since some results are rounded to
 * whole pixels and levels. The product is exact, as in torch's fused multiply-add. */
static double linspace(double first, double last, int32_t bins, int32_t bin)
{
    double spacing = ((float)last - (float)first) / (float)(bins - 1);
    return (float)(bin < bins / 2 ? (float)first + spacing * bin
                                  : (float)last - spacing * (bins - 1 - bin));
}

static double amount_of(step what, const ranges *most, int32_t bins, int32_t bin, double sign)
{
    if (what == POSTERIZE)
        return rintf(8 - (float)bin / (float)((bins - 1) / most->dropped_bits));
    if (what == SOLARIZE)
        return UINT8_MAX * linspace(1, 0, bins, bin);
    return 1 + sign * linspace(0, most->factor, bins, bin);
}

static void add_step(const policy_transform *self, const ranges *most, step what, int32_t bin,
                     emlio_draws *draws)
{
    const emlio_transform *style = &self->base;
    int32_t bins = self->bins;
    int axis = what == SHEAR_Y || what == TRANSLATE_Y;
    int32_t side = axis == 0 ? draws->operations->width : draws->operations->height;
    double pixels = most->pixels + most->fraction_of_side * side, sign = emlio_draws_sign(draws);
    if (what == SHEAR_X || what == SHEAR_Y)
        emlio_draws_shear(draws, style, axis, sign * linspace(0, most->slope, bins, bin));
    else if (what == TRANSLATE_X || what == TRANSLATE_Y)
        emlio_draws_translate(draws, style, axis, sign * floor(linspace(0, pixels, bins, bin)));
    else if (what == ROTATE)
        emlio_draws_rotate(draws, style, sign * linspace(0, most->degrees, bins, bin));
    else if (what != IDENTITY)
        emlio_draws_add(draws, kinds[what])->amount = amount_of(what, most, bins, bin, sign);
}

/* ---- RandAugment ---- */

static emlio_status check_rand(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    const policy_transform *self = (const policy_transform *)transform;
    if (self->bin >= self->bins)
        return emlio_fail(err, EMLIO_EINVAL,
                          "magnitude must be below num_magnitude_bins, which is %d, not %d",
                          self->bins, self->bin);
    return emlio_outlook_add_warps(outlook, transform, self->steps, err);
}

static emlio_status draw_rand(const emlio_transform *transform, emlio_draws *draws,
                              emlio_error *err)
{
    (void)err;
    const policy_transform *self = (const policy_transform *)transform;
    for (int32_t i = 0; i < self->steps; i++)
        add_step(self, &usual, (step)emlio_draws_below(draws, INVERT), self->bin, draws);
    return EMLIO_OK;
}

static const emlio_option rand_options[] = {
    {"num_ops", EMLIO_OPTION_INT, AT(steps), .max = EMLIO_MAX_OPERATIONS, .initial = "2"},
    {"magnitude", EMLIO_OPTION_INT, AT(bin), .max = 999, .initial = "9"},
    {BINS},
    {EMLIO_TRANSFORM_INTERPOLATION},
    {EMLIO_TRANSFORM_FILL},
    {0}};

const emlio_transform_type emlio_transform_rand_augment = {
    .name = "RandAugment",
    .size = sizeof(policy_transform),
    .options = rand_options,
    .check = check_rand,
    .draw = draw_rand,
};

/* ---- TrivialAugmentWide ---- */

static emlio_status check_trivial(emlio_transform *transform, emlio_outlook *outlook,
                                  emlio_error *err)
{
    return emlio_outlook_add_warps(outlook, transform, 1, err);
}

static emlio_status draw_trivial(const emlio_transform *transform, emlio_draws *draws,
                                 emlio_error *err)
{
    (void)err;
    const policy_transform *self = (const policy_transform *)transform;
    step what = (step)emlio_draws_below(draws, INVERT);
    add_step(self, &wide, what, emlio_draws_below(draws, self->bins), draws);
    return EMLIO_OK;
}

static const emlio_option trivial_options[] = {
    {BINS}, {EMLIO_TRANSFORM_INTERPOLATION}, {EMLIO_TRANSFORM_FILL}, {0}};

const emlio_transform_type emlio_transform_trivial_augment = {
    .name = "TrivialAugmentWide",
    .size = sizeof(policy_transform),
    .options = trivial_options,
    .check = check_trivial,
    .draw = draw_trivial,
};

/* ---- AutoAugment ---- */

enum {
    DATASETS = 3,
    SUB_POLICIES = 25,
    LEARNED_STEPS = 2,
    LEARNED_BINS = 10
};

typedef struct learned_step {
    uint8_t what, chance_in_tenths, bin;
} learned_step;

/* The policies of Cubuk et al., "AutoAugment", as torchvision 0.26 lists them. */
static const learned_step learned[DATASETS][SUB_POLICIES][LEARNED_STEPS] = {
    /* ImageNet */
    {
        {{POSTERIZE, 4, 8}, {ROTATE, 6, 9}},     {{SOLARIZE, 6, 5}, {AUTOCONTRAST, 6, 0}},
        {{EQUALIZE, 8, 0}, {EQUALIZE, 6, 0}},    {{POSTERIZE, 6, 7}, {POSTERIZE, 6, 6}},
        {{EQUALIZE, 4, 0}, {SOLARIZE, 2, 4}},    {{EQUALIZE, 4, 0}, {ROTATE, 8, 8}},
        {{SOLARIZE, 6, 3}, {EQUALIZE, 6, 0}},    {{POSTERIZE, 8, 5}, {EQUALIZE, 10, 0}},
        {{ROTATE, 2, 3}, {SOLARIZE, 6, 8}},      {{EQUALIZE, 6, 0}, {POSTERIZE, 4, 6}},
        {{ROTATE, 8, 8}, {SATURATION, 4, 0}},    {{ROTATE, 4, 9}, {EQUALIZE, 6, 0}},
        {{EQUALIZE, 0, 0}, {EQUALIZE, 8, 0}},    {{INVERT, 6, 0}, {EQUALIZE, 10, 0}},
        {{SATURATION, 6, 4}, {CONTRAST, 10, 8}}, {{ROTATE, 8, 8}, {SATURATION, 10, 2}},
        {{SATURATION, 8, 8}, {SOLARIZE, 8, 7}},  {{SHARPNESS, 4, 7}, {INVERT, 6, 0}},
        {{SHEAR_X, 6, 5}, {EQUALIZE, 10, 0}},    {{SATURATION, 4, 0}, {EQUALIZE, 6, 0}},
        {{EQUALIZE, 4, 0}, {SOLARIZE, 2, 4}},    {{SOLARIZE, 6, 5}, {AUTOCONTRAST, 6, 0}},
        {{INVERT, 6, 0}, {EQUALIZE, 10, 0}},     {{SATURATION, 6, 4}, {CONTRAST, 10, 8}},
        {{EQUALIZE, 8, 0}, {EQUALIZE, 6, 0}},
    },
    /* CIFAR-10 */
    {
        {{INVERT, 1, 0}, {CONTRAST, 2, 6}},          {{ROTATE, 7, 2}, {TRANSLATE_X, 3, 9}},
        {{SHARPNESS, 8, 1}, {SHARPNESS, 9, 3}},      {{SHEAR_Y, 5, 8}, {TRANSLATE_Y, 7, 9}},
        {{AUTOCONTRAST, 5, 0}, {EQUALIZE, 9, 0}},    {{SHEAR_Y, 2, 7}, {POSTERIZE, 3, 7}},
        {{SATURATION, 4, 3}, {BRIGHTNESS, 6, 7}},    {{SHARPNESS, 3, 9}, {BRIGHTNESS, 7, 9}},
        {{EQUALIZE, 6, 0}, {EQUALIZE, 5, 0}},        {{CONTRAST, 6, 7}, {SHARPNESS, 6, 5}},
        {{SATURATION, 7, 7}, {TRANSLATE_X, 5, 8}},   {{EQUALIZE, 3, 0}, {AUTOCONTRAST, 4, 0}},
        {{TRANSLATE_Y, 4, 3}, {SHARPNESS, 2, 6}},    {{BRIGHTNESS, 9, 6}, {SATURATION, 2, 8}},
        {{SOLARIZE, 5, 2}, {INVERT, 0, 0}},          {{EQUALIZE, 2, 0}, {AUTOCONTRAST, 6, 0}},
        {{EQUALIZE, 2, 0}, {EQUALIZE, 6, 0}},        {{SATURATION, 9, 9}, {EQUALIZE, 6, 0}},
        {{AUTOCONTRAST, 8, 0}, {SOLARIZE, 2, 8}},    {{BRIGHTNESS, 1, 3}, {SATURATION, 7, 0}},
        {{SOLARIZE, 4, 5}, {AUTOCONTRAST, 9, 0}},    {{TRANSLATE_Y, 9, 9}, {TRANSLATE_Y, 7, 9}},
        {{AUTOCONTRAST, 9, 0}, {SOLARIZE, 8, 3}},    {{EQUALIZE, 8, 0}, {INVERT, 1, 0}},
        {{TRANSLATE_Y, 7, 9}, {AUTOCONTRAST, 9, 0}},
    },
    /* SVHN */
    {
        {{SHEAR_X, 9, 4}, {INVERT, 2, 0}},       {{SHEAR_Y, 9, 8}, {INVERT, 7, 0}},
        {{EQUALIZE, 6, 0}, {SOLARIZE, 6, 6}},    {{INVERT, 9, 0}, {EQUALIZE, 6, 0}},
        {{EQUALIZE, 6, 0}, {ROTATE, 9, 3}},      {{SHEAR_X, 9, 4}, {AUTOCONTRAST, 8, 0}},
        {{SHEAR_Y, 9, 8}, {INVERT, 4, 0}},       {{SHEAR_Y, 9, 5}, {SOLARIZE, 2, 6}},
        {{INVERT, 9, 0}, {AUTOCONTRAST, 8, 0}},  {{EQUALIZE, 6, 0}, {ROTATE, 9, 3}},
        {{SHEAR_X, 9, 4}, {SOLARIZE, 3, 3}},     {{SHEAR_Y, 8, 8}, {INVERT, 7, 0}},
        {{EQUALIZE, 9, 0}, {TRANSLATE_Y, 6, 6}}, {{INVERT, 9, 0}, {EQUALIZE, 6, 0}},
        {{CONTRAST, 3, 3}, {ROTATE, 8, 4}},      {{INVERT, 8, 0}, {TRANSLATE_Y, 0, 2}},
        {{SHEAR_Y, 7, 6}, {SOLARIZE, 4, 8}},     {{INVERT, 6, 0}, {ROTATE, 8, 4}},
        {{SHEAR_Y, 3, 7}, {TRANSLATE_X, 9, 3}},  {{SHEAR_X, 1, 6}, {INVERT, 6, 0}},
        {{SOLARIZE, 7, 2}, {TRANSLATE_Y, 6, 7}}, {{SHEAR_Y, 8, 4}, {INVERT, 8, 0}},
        {{SHEAR_X, 7, 9}, {TRANSLATE_Y, 8, 3}},  {{SHEAR_Y, 8, 5}, {AUTOCONTRAST, 7, 0}},
        {{SHEAR_X, 7, 2}, {INVERT, 1, 0}},
    },
};

static emlio_status check_auto(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    ((policy_transform *)transform)->bins = LEARNED_BINS;
    return emlio_outlook_add_warps(outlook, transform, LEARNED_STEPS, err);
}

static emlio_status draw_auto(const emlio_transform *transform, emlio_draws *draws,
                              emlio_error *err)
{
    (void)err;
    const policy_transform *self = (const policy_transform *)transform;
    const learned_step *steps = learned[self->dataset][emlio_draws_below(draws, SUB_POLICIES)];
    for (int i = 0; i < LEARNED_STEPS; i++)
        if (emlio_draws_below(draws, 10) < steps[i].chance_in_tenths)
            add_step(self, &usual, (step)steps[i].what, steps[i].bin, draws);
    return EMLIO_OK;
}

static const emlio_option auto_options[] = {
    {"policy", EMLIO_OPTION_CHOICE, AT(dataset),
     .choices = (const char *const[]){"imagenet", "cifar10", "svhn", NULL}},
    {EMLIO_TRANSFORM_INTERPOLATION},
    {EMLIO_TRANSFORM_FILL},
    {0}};

const emlio_transform_type emlio_transform_auto_augment = {
    .name = "AutoAugment",
    .size = sizeof(policy_transform),
    .options = auto_options,
    .check = check_auto,
    .draw = draw_auto,
};
