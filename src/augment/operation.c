#include "augment/operation.h"

#include "augment/colour.h"

const char *const emlio_padding_mode_names[] = {"constant", "edge", "reflect", "symmetric", NULL};

static bool apply(const emlio_operation *operation, emlio_canvas *canvas)
{
    switch (operation->kind) {
    case EMLIO_OP_BRIGHTNESS:
        emlio_adjust_brightness(canvas, operation->amount);
        break;
    case EMLIO_OP_CONTRAST:
        emlio_adjust_contrast(canvas, operation->amount);
        break;
    case EMLIO_OP_SATURATION:
        emlio_adjust_saturation(canvas, operation->amount);
        break;
    case EMLIO_OP_HUE:
        emlio_adjust_hue(canvas, operation->amount);
        break;
    case EMLIO_OP_SHARPNESS:
        emlio_adjust_sharpness(canvas, operation->amount);
        break;
    case EMLIO_OP_POSTERIZE:
        emlio_posterize(canvas, (int)operation->amount);
        break;
    case EMLIO_OP_SOLARIZE:
        emlio_solarize(canvas, operation->amount);
        break;
    case EMLIO_OP_SOLARIZE_ADD:
        emlio_solarize_add(canvas, (int)operation->amount);
        break;
    case EMLIO_OP_AUTOCONTRAST:
        emlio_autocontrast(canvas);
        break;
    case EMLIO_OP_EQUALIZE:
        emlio_equalize(canvas);
        break;
    case EMLIO_OP_INVERT:
        emlio_invert(canvas);
        break;
    case EMLIO_OP_GREYSCALE:
        emlio_greyscale(canvas);
        break;
    case EMLIO_OP_AFFINE:
    case EMLIO_OP_ROTATE:
    case EMLIO_OP_VERTICAL_FLIP:
    case EMLIO_OP_CROP:
        return emlio_warp_canvas(&operation->warp, canvas);
    case EMLIO_OP_BLUR:
        return emlio_gaussian_blur(canvas, operation->blur[0], operation->blur[1]);
    case EMLIO_OP_ERASE:
        break;
    }
    return true;
}

bool emlio_operations_apply(const emlio_operations *operations, emlio_canvas *canvas)
{
    for (size_t i = 0; i < operations->count; i++)
        if (!apply(&operations->items[i], canvas))
            return false;
    return true;
}

void emlio_operations_erase(const emlio_operations *operations, void *out)
{
    for (size_t i = 0; i < operations->count; i++)
        if (operations->items[i].kind == EMLIO_OP_ERASE)
            emlio_erase(&operations->items[i].erasure, operations->height, operations->width, out);
}
