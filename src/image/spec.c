#include "image/spec.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/options.h"
#include "base/util.h"

enum {
    NOT_GIVEN = -1,
    DTYPE_UINT8 = 0,
    LAYOUT_CHW = 0,
    MODE_RGB = 0
};

static const emlio_dtype dtype_choices[] = {EMLIO_UINT8, EMLIO_FLOAT16, EMLIO_FLOAT32,
                                            EMLIO_FLOAT64, EMLIO_BFLOAT16};

/* The options as they were given. */
typedef struct request {
    emlio_numbers size, resize, scale, ratio, mean, std;
    int64_t max_size;
    int crop, interpolation, dtype, layout, mode;
    bool flip, exif;
} request;

static emlio_status parse(const char *const *options, request *r, emlio_error *err)
{
    /* In the order of their enums, and of dtype_choices. */
    static const char *const crops[] = {"center", "random", "none", NULL};
    static const char *const interpolations[] = {"bilinear", "bicubic", "nearest", NULL};
    static const char *const dtypes[] = {"uint8",   "float16",  "float32",
                                         "float64", "bfloat16", NULL};
    static const char *const layouts[] = {"CHW", "HWC", NULL};
    static const char *const modes[] = {"RGB", "L", NULL};
    const emlio_option table[] = {
        {"size", EMLIO_OPTION_NUMBERS, &r->size, .min = 1, .max = 2},
        {"crop", EMLIO_OPTION_CHOICE, &r->crop, .choices = crops},
        {"resize", EMLIO_OPTION_NUMBERS, &r->resize, .min = 1, .max = 2},
        {"max_size", EMLIO_OPTION_INT, &r->max_size, .min = 1, .max = EMLIO_MAX_SIDE},
        {"scale", EMLIO_OPTION_NUMBERS, &r->scale, .min = 2, .max = 2},
        {"ratio", EMLIO_OPTION_NUMBERS, &r->ratio, .min = 2, .max = 2},
        {"flip", EMLIO_OPTION_BOOL, .target = &r->flip},
        {"interpolation", EMLIO_OPTION_CHOICE, &r->interpolation, .choices = interpolations},
        {"mean", EMLIO_OPTION_NUMBERS, &r->mean, .min = 1, .max = 3},
        {"std", EMLIO_OPTION_NUMBERS, &r->std, .min = 1, .max = 3},
        {"dtype", EMLIO_OPTION_CHOICE, &r->dtype, .choices = dtypes},
        {"layout", EMLIO_OPTION_CHOICE, &r->layout, .choices = layouts},
        {"mode", EMLIO_OPTION_CHOICE, &r->mode, .choices = modes},
        {"exif", EMLIO_OPTION_BOOL, .target = &r->exif},
    };
    *r = (request){.dtype = NOT_GIVEN};
    return emlio_options_parse(options, table, EMLIO_COUNT(table), err);
}

/* Number `i`, where a single number stands for all. */
static double number_or(const emlio_numbers *numbers, int i, double fallback)
{
    return numbers->count == 0 ? fallback : numbers->values[numbers->count == 1 ? 0 : i];
}

static int channels_of(const request *r)
{
    return r->mode == MODE_RGB ? 3 : 1;
}

static bool normalises(const request *r)
{
    return r->mean.count || r->std.count;
}

/* Why some option cannot apply beside the others, or NULL. */
static const char *find_conflict(const request *r)
{
    bool random = r->crop == EMLIO_CROP_RANDOM;
    if (random && !r->size.count)
        return "crop='random' needs a size";
    if (!random && r->scale.count)
        return "scale applies only with crop='random'";
    if (!random && r->ratio.count)
        return "ratio applies only with crop='random'";
    if (random && r->resize.count)
        return "resize cannot apply with crop='random', which resizes its crop to size";
    if (r->crop == EMLIO_CROP_NONE && r->size.count && r->resize.count)
        return "resize cannot apply with a size and no crop: the whole image is resized to size";
    if (r->max_size && r->resize.count != 1)
        return "max_size applies only with resize as one number, the short side";
    if (r->max_size && (double)r->max_size <= r->resize.values[0])
        return "max_size must be greater than resize";
    if (r->interpolation != EMLIO_BILINEAR && !r->size.count && !r->resize.count)
        return "interpolation applies only with size or resize";
    if (normalises(r) && r->dtype == DTYPE_UINT8)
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

static emlio_status check_normalisation(const request *r, emlio_error *err)
{
    int channels = channels_of(r);
    if ((r->mean.count > 1 && r->mean.count != channels) ||
        (r->std.count > 1 && r->std.count != channels))
        return emlio_fail(err, EMLIO_EINVAL, "mean and std must each be %s",
                          channels == 1 ? "1 number with mode='L'" : "1 or 3 numbers");
    for (int c = 0; c < channels; c++) {
        double mean = number_or(&r->mean, c, 0), std = number_or(&r->std, c, 1);
        if (std <= 0)
            return emlio_fail(err, EMLIO_EINVAL, "std must be above 0, not %g", std);
        if ((fabs(mean) + 1) / std > FLT_MAX)
            return emlio_fail(err, EMLIO_EINVAL, "mean %g and std %g overflow float32", mean, std);
    }
    return EMLIO_OK;
}

static emlio_status check(const request *r, emlio_error *err)
{
    const char *conflict = find_conflict(r);
    if (conflict)
        return emlio_fail(err, EMLIO_EINVAL, "%s", conflict);
    emlio_status rc = check_sides("size", &r->size, err);
    if (rc == EMLIO_OK)
        rc = check_sides("resize", &r->resize, err);
    if (rc == EMLIO_OK)
        rc = check_bounds("scale", &r->scale, err);
    if (rc == EMLIO_OK)
        rc = check_bounds("ratio", &r->ratio, err);
    return rc == EMLIO_OK ? check_normalisation(r, err) : rc;
}

static void set_geometry(emlio_image_spec *spec, const request *r)
{
    spec->height = (int32_t)number_or(&r->size, 0, 0);
    spec->width = (int32_t)number_or(&r->size, 1, 0);
    spec->crop = (emlio_crop)r->crop;
    spec->bounds = (emlio_crop_bounds){
        .scale = {number_or(&r->scale, 0, 0.08), number_or(&r->scale, 1, 1)},
        .ratio = {number_or(&r->ratio, 0, 3.0 / 4), number_or(&r->ratio, 1, 4.0 / 3)},
    };
    const emlio_numbers *target = r->resize.count ? &r->resize : &r->size;
    if (target->count == 1 && (r->resize.count || r->crop == EMLIO_CROP_CENTER)) {
        spec->short_side = (int32_t)target->values[0];
        spec->max_side = (int32_t)r->max_size;
    } else {
        spec->scaled_height = (int32_t)number_or(target, 0, 0);
        spec->scaled_width = (int32_t)number_or(target, 1, 0);
    }
}

static void set_encoding(emlio_output_format *encoding, const request *r)
{
    double mean[3], std[3];
    for (int c = 0; c < 3; c++) {
        mean[c] = number_or(&r->mean, c, 0);
        std[c] = number_or(&r->std, c, 1);
    }
    emlio_dtype implied = normalises(r) ? EMLIO_FLOAT32 : EMLIO_UINT8;
    emlio_output_format_init(encoding, r->dtype == NOT_GIVEN ? implied : dtype_choices[r->dtype],
                             channels_of(r), r->layout == LAYOUT_CHW, mean, std);
}

emlio_status emlio_image_spec_new(const char *const *options, emlio_image_spec **spec,
                                  emlio_error *err)
{
    request r;
    emlio_status rc = emlio_limits_load(err);
    if (rc == EMLIO_OK)
        rc = parse(options, &r, err);
    if (rc == EMLIO_OK)
        rc = check(&r, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_image_spec *made = calloc(1, sizeof *made);
    if (!made)
        return emlio_fail_memory(err);
    set_geometry(made, &r);
    set_encoding(&made->encoding, &r);
    made->interpolation = (emlio_interpolation)r.interpolation;
    made->flip = r.flip;
    made->exif = r.exif;
    *spec = made;
    return EMLIO_OK;
}

void emlio_image_spec_free(emlio_image_spec *spec)
{
    free(spec);
}

emlio_dtype emlio_image_spec_dtype(const emlio_image_spec *spec)
{
    return spec->encoding.dtype;
}

bool emlio_image_spec_is_levels_of(const emlio_image_spec *levels, const emlio_image_spec *spec)
{
    const emlio_output_format *a = &levels->encoding, *b = &spec->encoding;
    return a->dtype == EMLIO_UINT8 && a->channels == b->channels && a->planar == b->planar &&
           levels->interpolation == spec->interpolation;
}

bool emlio_image_spec_exif(const emlio_image_spec *spec)
{
    return spec->exif;
}

void emlio_image_spec_lay_out(const emlio_image_spec *spec, int32_t height, int32_t width,
                              int64_t shape[3])
{
    bool planar = spec->encoding.planar;
    shape[planar ? 0 : 2] = spec->encoding.channels;
    shape[planar ? 1 : 0] = height;
    shape[planar ? 2 : 1] = width;
}

bool emlio_image_spec_shape(const emlio_image_spec *spec, int64_t shape[3])
{
    emlio_image_spec_lay_out(spec, spec->height, spec->width, shape);
    return spec->height > 0;
}

bool emlio_image_spec_sides(const emlio_image_spec *spec, int64_t sides[2])
{
    sides[0] = spec->height;
    sides[1] = spec->width;
    return spec->height > 0;
}

bool emlio_image_spec_crops(const emlio_image_spec *spec)
{
    return spec->height > 0 && spec->crop != EMLIO_CROP_NONE;
}
