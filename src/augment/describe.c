/* Operations as JSON, under the names of torchvision.transforms.v2.functional and its parameters.
 * Jansson's "o" takes a value over, and fails for NULL. */
#include "augment/operation.h"
#include "base/jansson_io.h"

/* Of the operations that have one argument or none. */
static const struct {
    const char *name, *parameter;
    bool whole;
} simple[] = {
    [EMLIO_OP_BRIGHTNESS] = {"adjust_brightness", "brightness_factor", false},
    [EMLIO_OP_CONTRAST] = {"adjust_contrast", "contrast_factor", false},
    [EMLIO_OP_SATURATION] = {"adjust_saturation", "saturation_factor", false},
    [EMLIO_OP_HUE] = {"adjust_hue", "hue_factor", false},
    [EMLIO_OP_SHARPNESS] = {"adjust_sharpness", "sharpness_factor", false},
    [EMLIO_OP_POSTERIZE] = {"posterize", "bits", true},
    [EMLIO_OP_SOLARIZE] = {"solarize", "threshold", false},
    [EMLIO_OP_SOLARIZE_ADD] = {"solarize_add", "add", true},
    [EMLIO_OP_AUTOCONTRAST] = {.name = "autocontrast"},
    [EMLIO_OP_EQUALIZE] = {.name = "equalize"},
    [EMLIO_OP_INVERT] = {.name = "invert"},
    [EMLIO_OP_VERTICAL_FLIP] = {.name = "vertical_flip"},
};

static json_t *describe_simple(const emlio_operation *operation)
{
    const char *name = simple[operation->kind].name, *parameter = simple[operation->kind].parameter;
    if (!parameter)
        return json_pack("[s{}]", name);
    if (simple[operation->kind].whole)
        return json_pack("[s{si}]", name, parameter, (int)operation->amount);
    return json_pack("[s{sf}]", name, parameter, operation->amount);
}

static json_t *pair(const double *numbers)
{
    return numbers ? json_pack("[ff]", numbers[0], numbers[1]) : json_null();
}

static json_t *fill_of(const emlio_warp *warp, int channels)
{
    const uint8_t *fill = warp->fill.channel;
    return json_pack(channels == 1 ? "[i]" : "[iii]", fill[0], fill[1], fill[2]);
}

static json_t *describe_affine(const emlio_affine *affine, const emlio_warp *warp, int channels)
{
    return json_pack("[s{sf so sf so ss so so}]", "affine", "angle", affine->angle, "translate",
                     pair(affine->translate), "scale", affine->scale, "shear", pair(affine->shear),
                     "interpolation", emlio_interpolation_names[warp->interpolation], "fill",
                     fill_of(warp, channels), "center", pair(affine->center));
}

static json_t *describe_rotation(const emlio_operation *operation, int channels)
{
    const emlio_warp_arguments *asked = &operation->asked;
    return json_pack("[s{sf ss sb so so}]", "rotate", "angle", asked->affine.angle, "interpolation",
                     emlio_interpolation_names[operation->warp.interpolation], "expand",
                     asked->expand, "center", pair(asked->affine.center), "fill",
                     fill_of(&operation->warp, channels));
}

static json_t *describe_padding(const emlio_operation *crop, int channels)
{
    const int32_t *padding = crop->asked.padding;
    bool constant = crop->warp.padding_mode == EMLIO_PAD_CONSTANT;
    return json_pack("[s{s[iiii] so ss}]", "pad", "padding", padding[0], padding[1], padding[2],
                     padding[3], "fill", constant ? fill_of(&crop->warp, channels) : json_null(),
                     "padding_mode", emlio_padding_mode_names[crop->warp.padding_mode]);
}

static json_t *describe_crop(const emlio_warp *warp, const int32_t padding[4])
{
    return json_pack("[s{si si si si}]", "crop", "top", (int)warp->matrix[5] + padding[1], "left",
                     (int)warp->matrix[2] + padding[0], "height", warp->height, "width",
                     warp->width);
}

static json_t *describe_erasure(const emlio_erasure *erasure, int channels)
{
    const double *v = erasure->value;
    const emlio_box *box = &erasure->box;
    json_t *value = erasure->noise ? json_string("random")
                                   : json_pack(channels == 1 ? "[f]" : "[fff]", v[0], v[1], v[2]);
    return json_pack("[s{si si si si so}]", "erase", "i", box->top, "j", box->left, "h",
                     box->height, "w", box->width, "v", value);
}

static json_t *describe(const emlio_operation *operation, int channels)
{
    const emlio_gaussian *blur = operation->blur;
    switch (operation->kind) {
    case EMLIO_OP_GREYSCALE:
        return json_pack("[s{si}]", "rgb_to_grayscale", "num_output_channels", channels);
    case EMLIO_OP_AFFINE:
        return describe_affine(&operation->asked.affine, &operation->warp, channels);
    case EMLIO_OP_ROTATE:
        return describe_rotation(operation, channels);
    case EMLIO_OP_CROP:
        return describe_crop(&operation->warp, operation->asked.padding);
    case EMLIO_OP_BLUR:
        return json_pack("[s{s[ii] s[ff]}]", "gaussian_blur", "kernel_size", blur[0].taps,
                         blur[1].taps, "sigma", blur[0].sigma, blur[1].sigma);
    case EMLIO_OP_ERASE:
        return describe_erasure(&operation->erasure, channels);
    default:
        return describe_simple(operation);
    }
}

static bool pads(const emlio_operation *operation)
{
    const int32_t *padding = operation->asked.padding;
    return operation->kind == EMLIO_OP_CROP && (padding[0] | padding[1] | padding[2] | padding[3]);
}

char *emlio_operations_describe(const emlio_operations *operations, int channels)
{
    json_t *list = json_array();
    int failed = 0;
    for (size_t i = 0; i < operations->count; i++) {
        const emlio_operation *operation = &operations->items[i];
        if (pads(operation))
            failed |= json_array_append_new(list, describe_padding(operation, channels));
        failed |= json_array_append_new(list, describe(operation, channels));
    }
    char *text = failed ? NULL : emlio_json_dump(list, JSON_COMPACT);
    json_decref(list);
    return text;
}
