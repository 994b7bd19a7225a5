#include "image/spec.h"

#include <float.h>
#include <math.h>

#include "base/limits.h"
#include "base/options.h"

enum {
    NOT_GIVEN = -1,
    DTYPE_UINT8 = 0,
    LAYOUT_CHW = 0,
    MODE_RGB = 0
};

static const emlio_dtype dtype_choices[] = {EMLIO_UINT8, EMLIO_FLOAT16, EMLIO_FLOAT32,
                                            EMLIO_FLOAT64, EMLIO_BFLOAT16};

/* The options as they were given. */
typedef struct image_options {
    emlio_numbers size, resize, scale, ratio, mean, std;
    int64_t max_size;
    int crop, interpolation, dtype, layout, mode;
    bool flip, exif, levels;
    const char *augment;
} image_options;

/* In the order of their enums, and of dtype_choices. */
static const char *const crops[] = {"center", "random", "none", NULL};
static const char *const dtypes[] = {"uint8", "float16", "float32", "float64", "bfloat16", NULL};
static const char *const layouts[] = {"CHW", "HWC", NULL};
static const char *const modes[] = {"RGB", "L", NULL};

#define AT(member) EMLIO_OPTION_AT(image_options, member)

/* Only these are sent to a daemon. One that does not know an option sends whole images, so add a
 * row here only for what changes emlio_view_region. */
static const emlio_option region_options[] = {
    {"size", EMLIO_OPTION_NUMBERS, AT(size), .min = 1, .max = 2},
    {"crop", EMLIO_OPTION_CHOICE, AT(crop), .choices = crops},
    {"resize", EMLIO_OPTION_NUMBERS, AT(resize), .min = 1, .max = 2},
    {"max_size", EMLIO_OPTION_INT, AT(max_size), .min = 1, .max = EMLIO_MAX_SIDE},
    {"scale", EMLIO_OPTION_NUMBERS, AT(scale), .min = 2, .max = 2},
    {"ratio", EMLIO_OPTION_NUMBERS, AT(ratio), .min = 2, .max = 2},
    {"interpolation", EMLIO_OPTION_CHOICE, AT(interpolation), .choices = emlio_interpolation_names},
    {0}};

static const emlio_option all_options[] = {
    {.type = EMLIO_OPTION_GROUP, .group = region_options},
    {"flip", EMLIO_OPTION_BOOL, AT(flip)},
    {"mean", EMLIO_OPTION_NUMBERS, AT(mean), .min = 1, .max = 3},
    {"std", EMLIO_OPTION_NUMBERS, AT(std), .min = 1, .max = 3},
    {"dtype", EMLIO_OPTION_CHOICE, AT(dtype), .choices = dtypes},
    {"layout", EMLIO_OPTION_CHOICE, AT(layout), .choices = layouts},
    {"mode", EMLIO_OPTION_CHOICE, AT(mode), .choices = modes},
    {"exif", EMLIO_OPTION_BOOL, AT(exif)},
    {"augment", EMLIO_OPTION_TEXT, AT(augment)},
    {"levels", EMLIO_OPTION_BOOL, AT(levels)},
    {0}};

bool emlio_image_option_selects_pixels(const char *option)
{
    return emlio_options_set(region_options, option, &(image_options){0}, NULL) == EMLIO_OK;
}

/* Number `i`, where a single number stands for all. */
static double number_or(const emlio_numbers *numbers, int i, double fallback)
{
    return numbers->count == 0 ? fallback : numbers->values[numbers->count == 1 ? 0 : i];
}

static int channels_of(const image_options *o)
{
    return o->mode == MODE_RGB ? 3 : 1;
}

static bool normalises(const image_options *o)
{
    return o->mean.count || o->std.count;
}

/* Why some option cannot apply beside the others, or NULL. */
static const char *find_conflict(const image_options *o)
{
    bool random = o->crop == EMLIO_CROP_RANDOM;
    if (random && !o->size.count)
        return "crop='random' needs a size";
    if (!random && o->scale.count)
        return "scale applies only with crop='random'";
    if (!random && o->ratio.count)
        return "ratio applies only with crop='random'";
    if (random && o->resize.count)
        return "resize cannot apply with crop='random', which resizes its crop to size";
    if (o->crop == EMLIO_CROP_NONE && o->size.count && o->resize.count)
        return "resize cannot apply with a size and no crop: the whole image is resized to size";
    if (o->max_size && o->resize.count != 1)
        return "max_size applies only with resize as one number, the short side";
    if (o->max_size && (double)o->max_size <= o->resize.values[0])
        return "max_size must be greater than resize";
    if (o->interpolation != EMLIO_BILINEAR && !o->size.count && !o->resize.count)
        return "interpolation applies only with size or resize";
    if (normalises(o) && o->dtype == DTYPE_UINT8)
        return "mean and std need a float dtype, not uint8";
    return NULL;
}

static emlio_status check_sides(const char *key, const emlio_numbers *sides, emlio_error *err)
{
    for (int i = 0; i < sides->count; i++) {
        double side = sides->values[i];
        if (side < 1 || side > EMLIO_MAX_SIDE || side != floor(side))
            return emlio_fail(err, EMLIO_EINVAL, "%s must be in whole pixels from 1 to %d, not %g",
                              key, EMLIO_MAX_SIDE, side);
    }
    if (number_or(sides, 0, 0) * number_or(sides, 1, 0) > (double)emlio_limit(EMLIO_LIMIT_PIXELS)) {
        emlio_error_set_limit(err, EMLIO_EINVAL, EMLIO_LIMIT_PIXELS, "%s must not be", key);
        return EMLIO_EINVAL;
    }
    return EMLIO_OK;
}

static emlio_status check_bounds(const char *key, const emlio_numbers *bounds, emlio_error *err)
{
    if (bounds->count && (bounds->values[0] <= 0 || bounds->values[0] > bounds->values[1]))
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s must be two numbers above 0, the lower first, not %g and %g", key,
                          bounds->values[0], bounds->values[1]);
    return EMLIO_OK;
}

static emlio_status check_normalisation(const image_options *o, emlio_error *err)
{
    int channels = channels_of(o);
    if ((o->mean.count > 1 && o->mean.count != channels) ||
        (o->std.count > 1 && o->std.count != channels))
        return emlio_fail(err, EMLIO_EINVAL, "mean and std must each be %s",
                          channels == 1 ? "1 number with mode='L'" : "1 or 3 numbers");
    for (int c = 0; c < channels; c++) {
        double mean = number_or(&o->mean, c, 0), std = number_or(&o->std, c, 1);
        if (std <= 0)
            return emlio_fail(err, EMLIO_EINVAL, "std must be above 0, not %g", std);
        if ((fabs(mean) + 1) / std > FLT_MAX)
            return emlio_fail(err, EMLIO_EINVAL, "mean %g and std %g overflow float32", mean, std);
    }
    return EMLIO_OK;
}

static emlio_geometry geometry_of(const image_options *o)
{
    emlio_geometry geometry = {
        .height = (int32_t)number_or(&o->size, 0, 0),
        .width = (int32_t)number_or(&o->size, 1, 0),
        .crop = (emlio_crop)o->crop,
        .bounds.scale = {number_or(&o->scale, 0, 0.08), number_or(&o->scale, 1, 1)},
        .bounds.ratio = {number_or(&o->ratio, 0, 3.0 / 4), number_or(&o->ratio, 1, 4.0 / 3)},
        .interpolation = (emlio_interpolation)o->interpolation,
        .flip = o->flip,
    };
    const emlio_numbers *target = o->resize.count ? &o->resize : &o->size;
    if (target->count == 1 && (o->resize.count || o->crop == EMLIO_CROP_CENTER)) {
        geometry.short_side = (int32_t)target->values[0];
        geometry.max_side = (int32_t)o->max_size;
    } else {
        geometry.scaled_height = (int32_t)number_or(target, 0, 0);
        geometry.scaled_width = (int32_t)number_or(target, 1, 0);
    }
    return geometry;
}

static void set_format(emlio_output_format *format, const image_options *o)
{
    double mean[3], std[3];
    for (int c = 0; c < 3; c++) {
        mean[c] = number_or(&o->mean, c, 0);
        std[c] = number_or(&o->std, c, 1);
    }
    emlio_dtype implied = normalises(o) ? EMLIO_FLOAT32 : EMLIO_UINT8;
    emlio_output_format_init(format, o->dtype == NOT_GIVEN ? implied : dtype_choices[o->dtype],
                             channels_of(o), o->layout == LAYOUT_CHW, mean, std);
}

emlio_status emlio_image_spec_parse(const char *const *options, emlio_image_spec *spec,
                                    emlio_error *err)
{
    image_options o = {.dtype = NOT_GIVEN};
    if (emlio_limits_load(err) != EMLIO_OK ||
        emlio_options_read(all_options, options, &o, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    const char *conflict = find_conflict(&o);
    if (conflict)
        return emlio_fail(err, EMLIO_EINVAL, "%s", conflict);
    if (check_sides("size", &o.size, err) != EMLIO_OK ||
        check_sides("resize", &o.resize, err) != EMLIO_OK ||
        check_bounds("scale", &o.scale, err) != EMLIO_OK ||
        check_bounds("ratio", &o.ratio, err) != EMLIO_OK ||
        check_normalisation(&o, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    spec->geometry = geometry_of(&o);
    spec->exif = o.exif;
    spec->has_mean = o.mean.count > 0;
    spec->levels = o.levels;
    spec->augment = o.augment;
    set_format(&spec->format, &o);
    return EMLIO_OK;
}
