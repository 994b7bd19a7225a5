/* The operations that move pixels. A warp is a plain value, made for an input of one size. It moves
 * an image as Pillow does, and that image's masks and boxes in the same way. Any thread. */
#ifndef EMLIO_AUGMENT_WARP_H
#define EMLIO_AUGMENT_WARP_H

#include "augment/canvas.h"
#include "image/view.h"

typedef enum emlio_padding_mode {
    EMLIO_PAD_CONSTANT,
    EMLIO_PAD_EDGE,
    EMLIO_PAD_REFLECT,
    EMLIO_PAD_SYMMETRIC,
} emlio_padding_mode;

/* The functions below make one with nearest neighbours and a black fill; set those two afterwards.
 */
typedef struct emlio_warp {
    int32_t height, width; /* of the output */
    emlio_interpolation interpolation;
    emlio_pixel fill;
    /* The output's point (x, y) shows the input's (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]).
     */
    double matrix[6];
    emlio_padding_mode padding_mode; /* only a crop may have another than constant */
} emlio_warp;

/* The arguments of torchvision's `affine`. Pairs are x and y, in pixels or degrees. */
typedef struct emlio_affine {
    double angle, translate[2], scale, shear[2];
    const double *center; /* NULL for the middle of the image */
} emlio_affine;

/* `height` and `width` are the input's, and all numbers must be finite. */
emlio_warp emlio_warp_affine(int32_t height, int32_t width, const emlio_affine *affine);
/* Pillow's `transform(AFFINE)`, which timm's shears and translations call. */
emlio_warp emlio_warp_matrix(int32_t height, int32_t width, const double matrix[6]);
/* Pillow's `rotate`: anticlockwise, in degrees. `center` may be NULL. With `expand`, the output is
 * large enough to hold the whole input, so its size depends on the angle. */
emlio_warp emlio_warp_rotate(int32_t height, int32_t width, double angle, const double *center,
                             bool expand);
emlio_warp emlio_warp_vertical_flip(int32_t height, int32_t width);
/* `box` is in the input's pixels, and may reach outside it by any distance. */
emlio_warp emlio_warp_crop(emlio_box box, emlio_padding_mode padding_mode);

/* Replaces the canvas's pixels, and its size, by the warp's output. Nearest neighbours keep all
 * four bytes of a pixel, which may thus hold a number. False if memory runs out. */
bool emlio_warp_canvas(const emlio_warp *warp, emlio_canvas *canvas);

/* [planes, height, width] items of any size, such as a mask's numbers. */
typedef struct emlio_planes {
    void *items;
    size_t item_size, count;
    int32_t height, width;
} emlio_planes;

static inline size_t emlio_planes_size(const emlio_planes *planes)
{
    return planes->count * (size_t)planes->height * (size_t)planes->width * planes->item_size;
}

/* Replaces `planes` by the warp's output, which is in `arena`. It takes nearest neighbours, and
 * `fill` has an item for each plane, whatever the warp says. False if memory runs out. */
bool emlio_warp_planes(const emlio_warp *warp, const void *fill, emlio_arena *arena,
                       emlio_planes *planes);

/* Replaces a box (left, top, right, bottom) by the one around its moved corners, clipped to the
 * output. False if no area is left. */
bool emlio_warp_box(const emlio_warp *warp, double box[4]);

#endif
