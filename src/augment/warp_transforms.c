/* The transforms that move pixels, and the warps that the policies share. */
#include <math.h>

#include "augment/transform.h"
#include "augment/trig.h"

static emlio_warp_arguments *add_warp(emlio_draws *draws, const emlio_transform *style,
                                      emlio_operation_kind kind, emlio_warp warp)
{
    warp.interpolation = (emlio_interpolation)style->interpolation;
    for (int c = 0; c < 3; c++)
        warp.fill.channel[c] = (uint8_t)style->fill.values[c];
    emlio_operation *operation = emlio_draws_add(draws, kind);
    operation->warp = warp;
    draws->operations->height = warp.height;
    draws->operations->width = warp.width;
    return &operation->asked;
}

static void add_affine(emlio_draws *draws, const emlio_transform *style, emlio_affine affine)
{
    const emlio_operations *image = draws->operations;
    emlio_warp warp = emlio_warp_affine(image->height, image->width, &affine);
    add_warp(draws, style, EMLIO_OP_AFFINE, warp)->affine = affine;
}

static void add_rotation(emlio_draws *draws, const emlio_transform *style, double angle,
                         const double *center, bool expand)
{
    const emlio_operations *image = draws->operations;
    emlio_warp warp = emlio_warp_rotate(image->height, image->width, angle, center, expand);
    *add_warp(draws, style, EMLIO_OP_ROTATE, warp) =
        (emlio_warp_arguments){.affine = {.angle = angle, .center = center}, .expand = expand};
}

void emlio_draws_rotate(emlio_draws *draws, const emlio_transform *style, double angle)
{
    add_rotation(draws, style, angle, NULL, false);
}

void emlio_draws_translate(emlio_draws *draws, const emlio_transform *style, int axis,
                           double pixels)
{
    emlio_affine affine = {.scale = 1};
    affine.translate[axis] = pixels;
    add_affine(draws, style, affine);
}

void emlio_draws_shear(emlio_draws *draws, const emlio_transform *style, int axis, double slope)
{
    static const double top_left[2] = {0, 0};
    emlio_affine affine = {.scale = 1, .center = top_left};
    affine.shear[axis] = emlio_atan(slope) * (180 / M_PI);
    add_affine(draws, style, affine);
}

/* ---- RandomAffine and RandomRotation ---- */

typedef struct motion {
    emlio_transform base;
    emlio_numbers degrees, translate, scale, shear, center;
    bool expand;
} motion;

#define NUMBERS(type, key, least, most)                                                            \
#key, EMLIO_OPTION_NUMBERS, EMLIO_OPTION_AT(type, key), .min = (least), .max = (most)

static const emlio_option motion_options[] = {{NUMBERS(motion, degrees, 1, 2)},
                                              {NUMBERS(motion, center, 2, 2)},
                                              {EMLIO_TRANSFORM_INTERPOLATION},
                                              {EMLIO_TRANSFORM_FILL},
                                              {0}};

/* One number is the most in either direction. */
static emlio_status check_angles(const char *name, emlio_numbers *angles, double most,
                                 emlio_error *err)
{
    if (angles->count == 3)
        return emlio_fail(err, EMLIO_EINVAL, "%s must be 1, 2 or 4 numbers", name);
    if (angles->count > 1)
        return emlio_check_range(name, angles, -most, most, err);
    emlio_status rc = emlio_check_numbers(name, angles, 0, most, err);
    *angles = (emlio_numbers){2, {-angles->values[0], angles->values[0]}};
    return rc;
}

static emlio_status check_motion(emlio_transform *transform, emlio_outlook *outlook,
                                 emlio_error *err)
{
    const double most = EMLIO_MAX_ARGUMENT, steepest_shear = 89.9;
    motion *self = (motion *)transform;
    if (emlio_check_given("degrees", &self->degrees, err) != EMLIO_OK ||
        check_angles("degrees", &self->degrees, most, err) != EMLIO_OK ||
        check_angles("shear", &self->shear, steepest_shear, err) != EMLIO_OK ||
        emlio_check_numbers("translate", &self->translate, 0, 1, err) != EMLIO_OK ||
        emlio_check_range("scale", &self->scale, 1 / most, most, err) != EMLIO_OK ||
        emlio_check_numbers("center", &self->center, -most, most, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (self->expand)
        outlook->traits.height = outlook->traits.width = 0;
    return emlio_outlook_add_warps(outlook, transform, 1, err);
}

static double draw_between(emlio_draws *draws, const double ends[2])
{
    return emlio_draws_uniform(draws, ends[0], ends[1]);
}

static const double *center_of(const motion *self)
{
    return self->center.count ? self->center.values : NULL;
}

static emlio_status draw_affine(const emlio_transform *transform, emlio_draws *draws,
                                emlio_error *err)
{
    (void)err;
    const motion *self = (const motion *)transform;
    const int32_t sides[2] = {draws->operations->width, draws->operations->height};
    emlio_affine affine = {.center = center_of(self)};
    affine.angle = draw_between(draws, self->degrees.values);
    affine.scale = draw_between(draws, self->scale.values);
    for (size_t axis = 0; axis < 2; axis++) {
        double reach = self->translate.values[axis] * sides[axis];
        affine.translate[axis] = rint(emlio_draws_uniform(draws, -reach, reach));
        affine.shear[axis] = draw_between(draws, &self->shear.values[2 * axis]);
    }
    add_affine(draws, transform, affine);
    return EMLIO_OK;
}

const emlio_transform_type emlio_transform_affine = {
    .name = "RandomAffine",
    .size = sizeof(motion),
    .options = (const emlio_option[]){{.type = EMLIO_OPTION_GROUP, .group = motion_options},
                                      {NUMBERS(motion, translate, 2, 2)},
                                      {NUMBERS(motion, scale, 2, 2), .initial = "1,1"},
                                      {NUMBERS(motion, shear, 1, 4)},
                                      {0}},
    .check = check_motion,
    .draw = draw_affine,
};

static emlio_status draw_rotation(const emlio_transform *transform, emlio_draws *draws,
                                  emlio_error *err)
{
    const motion *self = (const motion *)transform;
    double angle = draw_between(draws, self->degrees.values);
    add_rotation(draws, transform, angle, center_of(self), self->expand);
    return emlio_image_check_size("the rotated image would be", draws->operations->height,
                                  draws->operations->width, err);
}

const emlio_transform_type emlio_transform_rotation = {
    .name = "RandomRotation",
    .size = sizeof(motion),
    .options =
        (const emlio_option[]){{.type = EMLIO_OPTION_GROUP, .group = motion_options},
                               {"expand", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(motion, expand)},
                               {0}},
    .check = check_motion,
    .draw = draw_rotation,
};

/* ---- RandomCrop ---- */

enum {
    LEFT,
    TOP,
    RIGHT,
    BOTTOM,
    EDGES
};

typedef struct crop {
    emlio_transform base;
    emlio_numbers size, padding;
    bool pad_if_needed;
    emlio_padding_mode padding_mode;
    int32_t height, width;
} crop;

static const emlio_option crop_options[] = {
    {NUMBERS(crop, size, 1, 2)},
    {NUMBERS(crop, padding, 1, 4), .initial = "0"},
    {"pad_if_needed", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(crop, pad_if_needed)},
    {"padding_mode", EMLIO_OPTION_CHOICE, EMLIO_OPTION_AT(crop, padding_mode),
     .choices = emlio_padding_mode_names},
    {EMLIO_TRANSFORM_FILL},
    {0}};

/* The padding of an image of this size, or `status` if the crop does not fit even so. As in
 * torchvision, pad_if_needed adds all that is lacking to both ends. */
static emlio_status find_padding(const crop *self, int32_t height, int32_t width,
                                 int32_t padding[EDGES], emlio_status status, emlio_error *err)
{
    for (int edge = 0; edge < EDGES; edge++)
        padding[edge] = (int32_t)self->padding.values[edge % self->padding.count];
    height += padding[TOP] + padding[BOTTOM];
    width += padding[LEFT] + padding[RIGHT];
    const int32_t lacking[2] = {EMLIO_MAX(self->width - width, 0),
                                EMLIO_MAX(self->height - height, 0)};
    if (!self->pad_if_needed && (lacking[LEFT] || lacking[TOP]))
        return emlio_fail(err, status,
                          "a size of (%d, %d) does not fit in the image, which is (%d, %d) with "
                          "its padding: add padding, or pad_if_needed=True",
                          self->height, self->width, height, width);
    for (int edge = 0; edge < EDGES; edge++)
        padding[edge] += lacking[edge % 2];
    return EMLIO_OK;
}

static emlio_status check_crop(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    crop *self = (crop *)transform;
    emlio_recipe_traits *image = &outlook->traits;
    if (self->padding.count == 3)
        return emlio_fail(err, EMLIO_EINVAL, "padding must be 1, 2 or 4 numbers");
    if (emlio_check_given("size", &self->size, err) != EMLIO_OK ||
        emlio_check_whole("size", &self->size, 1, EMLIO_MAX_SIDE, err) != EMLIO_OK ||
        emlio_check_whole("padding", &self->padding, 0, EMLIO_MAX_SIDE, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    self->height = (int32_t)self->size.values[0];
    self->width = (int32_t)self->size.values[self->size.count - 1];
    emlio_error too_large;
    if (emlio_image_check_size("size is", self->height, self->width, &too_large) != EMLIO_OK)
        return emlio_fail(err, EMLIO_EINVAL, "%s", too_large.message);
    int32_t padding[EDGES];
    if (image->height > 0 &&
        find_padding(self, image->height, image->width, padding, EMLIO_EINVAL, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    image->height = self->height;
    image->width = self->width;
    image->repeats_pixels |= self->padding_mode != EMLIO_PAD_CONSTANT;
    transform->interpolation = EMLIO_NEAREST;
    return emlio_outlook_add_warps(outlook, transform, 1, err);
}

static emlio_status draw_crop(const emlio_transform *transform, emlio_draws *draws,
                              emlio_error *err)
{
    const crop *self = (const crop *)transform;
    int32_t height = draws->operations->height, width = draws->operations->width, padding[EDGES];
    emlio_status rc = find_padding(self, height, width, padding, EMLIO_EDATA, err);
    if (rc != EMLIO_OK)
        return rc;
    int32_t spare_rows = padding[TOP] + height + padding[BOTTOM] - self->height;
    int32_t spare_columns = padding[LEFT] + width + padding[RIGHT] - self->width;
    emlio_box box = {.height = self->height, .width = self->width};
    box.top = emlio_draws_below(draws, spare_rows + 1) - padding[TOP];
    box.left = emlio_draws_below(draws, spare_columns + 1) - padding[LEFT];
    emlio_warp warp = emlio_warp_crop(box, self->padding_mode);
    memcpy(add_warp(draws, transform, EMLIO_OP_CROP, warp)->padding, padding, sizeof padding);
    return EMLIO_OK;
}

const emlio_transform_type emlio_transform_crop = {
    .name = "RandomCrop",
    .size = sizeof(crop),
    .options = crop_options,
    .check = check_crop,
    .draw = draw_crop,
};

/* ---- RandomVerticalFlip ---- */

static emlio_status check_flip(emlio_transform *transform, emlio_outlook *outlook, emlio_error *err)
{
    transform->interpolation = EMLIO_NEAREST;
    return emlio_outlook_add(outlook, 1, err);
}

static emlio_status draw_flip(const emlio_transform *transform, emlio_draws *draws,
                              emlio_error *err)
{
    (void)err;
    const emlio_operations *image = draws->operations;
    add_warp(draws, transform, EMLIO_OP_VERTICAL_FLIP,
             emlio_warp_vertical_flip(image->height, image->width));
    return EMLIO_OK;
}

const emlio_transform_type emlio_transform_vertical_flip = {
    .name = "RandomVerticalFlip",
    .options = (const emlio_option[]){{EMLIO_TRANSFORM_CHANCE("p", "0.5")}, {0}},
    .check = check_flip,
    .draw = draw_flip,
};
