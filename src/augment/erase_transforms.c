/* torchvision's RandomErasing, and timm's, which is the same with other names and several boxes. */
#include <math.h>

#include "augment/transform.h"

enum {
    ATTEMPTS = 10
};

/* In the order of timm's names for them. */
typedef enum erasing_mode {
    CONSTANT,
    RANDOM_COLOUR,
    NOISE,
} erasing_mode;

typedef struct erasing {
    emlio_transform base;
    emlio_numbers scale, ratio, value;
    emlio_numbers max_aspect; /* timm's, which joins `ratio` */
    erasing_mode mode;
    int32_t min_count, max_count;
    bool inplace;
    double log_ratio[2];
    const emlio_eraser *eraser;
} erasing;

#define AT(member) EMLIO_OPTION_AT(erasing, member)

static emlio_status check_value(erasing *self, const emlio_outlook *outlook, emlio_error *err)
{
    const double largest_float16 = 65504;
    if (emlio_check_channels("value", &self->value, outlook, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (outlook->input->format->dtype != EMLIO_UINT8)
        return emlio_check_numbers("value", &self->value, -largest_float16, largest_float16, err);
    if (self->mode != CONSTANT)
        return emlio_fail(err, EMLIO_EINVAL,
                          "random values are normal, so they need floats: give the image a mean "
                          "and std, or a float dtype");
    return emlio_check_whole("value, for uint8 pixels,", &self->value, 0, UINT8_MAX, err);
}

/* The two types have their own names for the bounds. */
static emlio_status check_boxes(erasing *self, const char *scale, const char *ratio,
                                emlio_outlook *outlook, emlio_error *err)
{
    const double most = EMLIO_MAX_ARGUMENT;
    if (emlio_check_range(scale, &self->scale, 0, 1, err) != EMLIO_OK ||
        emlio_check_range(ratio, &self->ratio, 1 / most, most, err) != EMLIO_OK ||
        check_value(self, outlook, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    for (int end = 0; end < 2; end++)
        self->log_ratio[end] = emlio_portable_log(self->ratio.values[end]);
    if (!*outlook->eraser && !(*outlook->eraser = emlio_eraser_new(outlook->input->format)))
        return emlio_fail_memory(err);
    self->eraser = *outlook->eraser;
    outlook->operations += self->max_count;
    outlook->erased = true;
    return EMLIO_OK;
}

/* One of `count` boxes, which share the area. It is empty if no attempt fits. */
static emlio_box draw_box(const erasing *self, emlio_draws *draws, int32_t count)
{
    int32_t height = draws->operations->height, width = draws->operations->width;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        double share = emlio_draws_uniform(draws, self->scale.values[0], self->scale.values[1]);
        double area = share * height * width / count;
        double ratio =
            emlio_portable_exp(emlio_draws_uniform(draws, self->log_ratio[0], self->log_ratio[1]));
        double h = rint(sqrt(area * ratio)), w = rint(sqrt(area / ratio));
        if (h >= height || w >= width)
            continue;
        emlio_box box = {.height = (int32_t)h, .width = (int32_t)w};
        box.top = emlio_draws_below(draws, height - box.height + 1);
        box.left = emlio_draws_below(draws, width - box.width + 1);
        return box;
    }
    return (emlio_box){0};
}

static emlio_status draw_erasing(const emlio_transform *transform, emlio_draws *draws,
                                 emlio_error *err)
{
    (void)err;
    const erasing *self = (const erasing *)transform;
    int32_t count =
        self->min_count + emlio_draws_below(draws, self->max_count - self->min_count + 1);
    for (int32_t i = 0; i < count; i++) {
        emlio_erasure erasure = {.eraser = self->eraser, .noise = self->mode == NOISE};
        erasure.box = draw_box(self, draws, count);
        erasure.key = emlio_draws_bits(draws);
        for (int c = 0; c < 3; c++)
            erasure.value[c] =
                self->mode == RANDOM_COLOUR ? emlio_draws_normal(draws) : self->value.values[c];
        if (erasure.box.height > 0 && erasure.box.width > 0)
            emlio_draws_add(draws, EMLIO_OP_ERASE)->erasure = erasure;
    }
    return EMLIO_OK;
}

/* ---- RandomErasing ---- */

/* "random" leaves no numbers. */
static emlio_status parse_value(const char *name, const char *text, void *member, emlio_error *err)
{
    *(emlio_numbers *)member = (emlio_numbers){0};
    if (strcmp(text, "random") == 0 ||
        emlio_parse_numbers(name, text, 1, 3, member, NULL) == EMLIO_OK)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL, "%s must be 1 or 3 numbers, or 'random', not '%s'", name,
                      text);
}

static const emlio_option torchvision_options[] = {
    {EMLIO_TRANSFORM_CHANCE("p", "0.5")},
    {"scale", EMLIO_OPTION_NUMBERS, AT(scale), .min = 2, .max = 2, .initial = "0.02,0.33"},
    {"ratio", EMLIO_OPTION_NUMBERS, AT(ratio), .min = 2, .max = 2, .initial = "0.3,3.3"},
    {"value", EMLIO_OPTION_CUSTOM, AT(value), .parse = parse_value, .initial = "0"},
    {"inplace", EMLIO_OPTION_BOOL, AT(inplace)},
    {0}};

static emlio_status check_torchvision(emlio_transform *transform, emlio_outlook *outlook,
                                      emlio_error *err)
{
    erasing *self = (erasing *)transform;
    self->mode = self->value.count ? CONSTANT : NOISE;
    self->min_count = self->max_count = 1;
    return check_boxes(self, "scale", "ratio", outlook, err);
}

const emlio_transform_type emlio_transform_erasing = {
    .name = "RandomErasing",
    .size = sizeof(erasing),
    .options = torchvision_options,
    .check = check_torchvision,
    .draw = draw_erasing,
};

/* ---- timm_erasing ---- */

static const emlio_option timm_options[] = {
    {EMLIO_TRANSFORM_CHANCE("probability", "0.5")},
    {"min_area", EMLIO_OPTION_CUSTOM, AT(scale.values[0]), .parse = emlio_parse_fraction,
     .initial = "0.02"},
    {"max_area", EMLIO_OPTION_CUSTOM, AT(scale.values[1]), .parse = emlio_parse_fraction,
     .initial = "0.3333333333333333"},
    {"min_aspect", EMLIO_OPTION_NUMBERS, AT(ratio), .min = 1, .max = 1, .initial = "0.3"},
    {"max_aspect", EMLIO_OPTION_NUMBERS, AT(max_aspect), .min = 1, .max = 1},
    {"mode", EMLIO_OPTION_CHOICE, AT(mode),
     .choices = (const char *const[]){"const", "rand", "pixel", NULL}},
    {"min_count", EMLIO_OPTION_INT, AT(min_count), .min = 1, .max = EMLIO_MAX_OPERATIONS,
     .initial = "1"},
    {"max_count", EMLIO_OPTION_INT, AT(max_count), .min = 1, .max = EMLIO_MAX_OPERATIONS},
    {0}};

static emlio_status check_timm(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    erasing *self = (erasing *)transform;
    double *aspects = self->ratio.values;
    if (aspects[0] <= 0)
        return emlio_fail(err, EMLIO_EINVAL, "min_aspect must be above 0");
    aspects[1] = self->max_aspect.count ? self->max_aspect.values[0] : 1 / aspects[0];
    self->scale.count = self->ratio.count = 2;
    if (self->max_count == 0)
        self->max_count = self->min_count;
    if (self->max_count < self->min_count)
        return emlio_fail(err, EMLIO_EINVAL, "max_count must be at least min_count");
    return check_boxes(self, "min_area and max_area", "min_aspect and max_aspect", outlook, err);
}

const emlio_transform_type emlio_transform_timm_erasing = {
    .name = "timm_erasing",
    .size = sizeof(erasing),
    .options = timm_options,
    .check = check_timm,
    .draw = draw_erasing,
};
