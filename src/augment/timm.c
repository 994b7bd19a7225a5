/* timm's RandAugment, which differs from torchvision's in its operations, in their ranges, and in
 * leaving each one to chance. */
#include <math.h>

#include "augment/transform.h"
#include "base/text.h"

enum {
    FULL_MAGNITUDE = 10,
    MAX_DEVIATION = 100, /* one above this makes the magnitude uniform */
    RANDOM_INTERPOLATION = EMLIO_NEAREST + 1,
    IMAGES_INTERPOLATION
};

/* A layer chooses evenly among these and the five warps. */
static const emlio_operation_kind colours[] = {
    EMLIO_OP_AUTOCONTRAST, EMLIO_OP_EQUALIZE,     EMLIO_OP_INVERT,     EMLIO_OP_POSTERIZE,
    EMLIO_OP_SOLARIZE,     EMLIO_OP_SOLARIZE_ADD, EMLIO_OP_SATURATION, EMLIO_OP_CONTRAST,
    EMLIO_OP_BRIGHTNESS,   EMLIO_OP_SHARPNESS};

enum {
    ROTATE = EMLIO_COUNT(colours),
    SHEAR_X,
    SHEAR_Y,
    TRANSLATE_X,
    TRANSLATE_Y,
    CHOICES
};

typedef struct timm {
    emlio_transform base;
    const char *config;
    double magnitude, deviation, max_magnitude, layers, increasing, chance;
} timm;

#define AT(member) EMLIO_OPTION_AT(timm, member)

/* The sections of a config string, each a key and a number. No key begins with an earlier one. */
static const struct section {
    const char *key;
    size_t offset, size;
    double most;
    bool whole;
} sections[] = {
    {"mstd", AT(deviation), .most = EMLIO_MAX_ARGUMENT},
    {"mmax", AT(max_magnitude), .most = 1000, .whole = true},
    {"m", AT(magnitude), .most = 1000, .whole = true},
    {"n", AT(layers), .most = EMLIO_MAX_OPERATIONS, .whole = true},
    {"inc", AT(increasing), .most = 1, .whole = true},
    {"p", AT(chance), .most = 1},
};

static emlio_status check_section(const struct section *row, const char *text,
                                  const emlio_numbers *number, emlio_error *err)
{
    if (strcmp(row->key, "inc") == 0 && number->values[0] == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "timm takes '%s' to mean 'inc1': write that, or leave it out", text);
    return row->whole ? emlio_check_whole(row->key, number, 0, row->most, err)
                      : emlio_check_numbers(row->key, number, 0, row->most, err);
}

/* `seen` has a flag for each row. Of two sections with one key, timm takes the first for some keys
 * and the last for others. */
static emlio_status read_section(timm *self, const char *text, bool *seen, emlio_error *err)
{
    for (size_t i = 0; i < EMLIO_COUNT(sections); i++) {
        const struct section *row = &sections[i];
        emlio_numbers number;
        if (!emlio_text_starts(text, row->key) ||
            emlio_parse_numbers(text, text + strlen(row->key), 1, 1, &number, NULL) != EMLIO_OK)
            continue;
        if (seen[i])
            return emlio_fail(err, EMLIO_EINVAL, "the section '%s' is given twice", row->key);
        seen[i] = true;
        memcpy((char *)self + row->offset, number.values, row->size);
        return check_section(row, text, &number, err);
    }
    return emlio_fail(err, EMLIO_EINVAL,
                      "the section '%s' is not supported; m, n, p, mstd, mmax and inc are, each "
                      "with a number",
                      text);
}

static emlio_status read_config(timm *self, emlio_error *err)
{
    char *rest = (char *)self->config; /* the recipe's own copy */
    const char *policy = rest ? strsep(&rest, "-") : "";
    if (strcmp(policy, "rand") != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the policy '%s' is not supported; 'rand' is, as in "
                          "'rand-m9-mstd0.5-inc1', and so is torchvision's AutoAugment",
                          policy);
    self->magnitude = FULL_MAGNITUDE;
    self->layers = 2;
    self->chance = 0.5;
    bool seen[EMLIO_COUNT(sections)] = {false};
    while (rest)
        if (read_section(self, strsep(&rest, "-"), seen, err) != EMLIO_OK)
            return EMLIO_EINVAL;
    if (self->max_magnitude == 0)
        self->max_magnitude = FULL_MAGNITUDE;
    return EMLIO_OK;
}

/* The level of the image's mean, or of ImageNet's if it has none, as in create_transform. */
static emlio_numbers usual_fill(const emlio_recipe_input *input)
{
    const emlio_output_format *format = input->format;
    emlio_numbers fill = {3, {124, 116, 104}};
    if (format->channels == 1)
        fill = (emlio_numbers){1, {emlio_luma(124, 116, 104)}};
    for (int c = 0; input->has_mean && c < fill.count; c++)
        fill.values[c] = rint(UINT8_MAX * EMLIO_CLAMP(format->mean[c], 0.0, 1.0));
    return fill;
}

static emlio_status check_timm(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    timm *self = (timm *)transform;
    if (read_config(self, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (transform->fill.count == 0)
        transform->fill = usual_fill(outlook->input);
    if (transform->interpolation == IMAGES_INTERPOLATION)
        transform->interpolation = (int)outlook->input->interpolation;
    return emlio_outlook_add_warps(outlook, transform, (int64_t)self->layers, err);
}

/* As a fraction of the full one. */
static double draw_magnitude(const timm *self, emlio_draws *draws)
{
    double magnitude = self->magnitude;
    if (self->deviation > MAX_DEVIATION)
        magnitude = emlio_draws_uniform(draws, 0, magnitude);
    else
        magnitude += self->deviation * emlio_draws_normal(draws);
    return EMLIO_CLAMP(magnitude, 0.0, self->max_magnitude) / FULL_MAGNITUDE;
}

static double amount_of(const timm *self, emlio_operation_kind kind, double level, double sign)
{
    double bits = floor(level * 4), threshold = fmin(256, floor(level * 256));
    switch (kind) {
    case EMLIO_OP_POSTERIZE:
        return self->increasing ? fmax(0, 4 - bits) : fmin(8, bits);
    case EMLIO_OP_SOLARIZE:
        return self->increasing ? 256 - threshold : threshold;
    case EMLIO_OP_SOLARIZE_ADD:
        return fmin(128, floor(level * 110));
    default:
        return self->increasing ? fmax(0.1, 1 + sign * level * 0.9) : level * 1.8 + 0.1;
    }
}

static void draw_layer(const timm *self, emlio_draws *draws)
{
    int32_t choice = emlio_draws_below(draws, CHOICES);
    if (!emlio_draws_chance(draws, self->chance))
        return;
    int axis = choice == SHEAR_Y || choice == TRANSLATE_Y;
    int32_t side = axis == 0 ? draws->operations->width : draws->operations->height;
    double level = draw_magnitude(self, draws);
    double sign = emlio_draws_sign(draws);
    emlio_transform style = self->base;
    if (style.interpolation == RANDOM_INTERPOLATION)
        style.interpolation = emlio_draws_chance(draws, 0.5) ? EMLIO_BILINEAR : EMLIO_BICUBIC;

    if (choice == ROTATE)
        emlio_draws_rotate(draws, &style, sign * level * 30);
    else if (choice == SHEAR_X || choice == SHEAR_Y)
        emlio_draws_shear(draws, &style, axis, sign * level * 0.3);
    else if (choice == TRANSLATE_X || choice == TRANSLATE_Y)
        emlio_draws_translate(draws, &style, axis, sign * level * 0.45 * side);
    else
        emlio_draws_add(draws, colours[choice])->amount =
            amount_of(self, colours[choice], level, sign);
}

static emlio_status draw_timm(const emlio_transform *transform, emlio_draws *draws,
                              emlio_error *err)
{
    (void)err;
    const timm *self = (const timm *)transform;
    for (int layer = 0; layer < self->layers; layer++)
        draw_layer(self, draws);
    return EMLIO_OK;
}

static const emlio_option timm_options[] = {
    {"config", EMLIO_OPTION_TEXT, AT(config)},
    {"interpolation", EMLIO_OPTION_CHOICE, AT(base.interpolation),
     .choices = (const char *const[]){"bilinear", "bicubic", "nearest", "random", "image", NULL},
     .initial = "image"},
    {EMLIO_TRANSFORM_FILL},
    {0}};

const emlio_transform_type emlio_transform_timm = {
    .name = "timm",
    .size = sizeof(timm),
    .options = timm_options,
    .check = check_timm,
    .draw = draw_timm,
};
