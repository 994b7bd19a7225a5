/* Which part of an image an output shows, and at what size. */
#ifndef EMLIO_IMAGE_VIEW_H
#define EMLIO_IMAGE_VIEW_H

#include "base/error.h"
#include "plan/random_draws.h"

/* The longest side of an image or an output. A filter's memory grows with it. */
#define EMLIO_MAX_SIDE 1000000

typedef enum emlio_crop {
    EMLIO_CROP_CENTER,
    EMLIO_CROP_RANDOM,
    EMLIO_CROP_NONE,
} emlio_crop;

typedef enum emlio_interpolation {
    EMLIO_BILINEAR,
    EMLIO_BICUBIC,
    EMLIO_NEAREST,
} emlio_interpolation;

/* In that order, and then NULL. */
extern const char *const emlio_interpolation_names[];

/* How views are drawn. Zero stands for a size that is not set. */
typedef struct emlio_geometry {
    int32_t height, width; /* of every output */
    emlio_crop crop;
    emlio_crop_bounds bounds; /* of a random crop */
    /* The image or its random crop is resized to these sides; or else in proportion, by its short
     * side and the most for its long one; or else not at all. */
    int32_t scaled_height, scaled_width;
    int32_t short_side, max_side;
    emlio_interpolation interpolation;
    bool flip;
} emlio_geometry;

/* One direction of a view, before flipping. `length` source pixels from `start` are resized to
 * `scaled`. The output holds `padding` zeros, `count` of those pixels from `first`, then zeros. */
typedef struct emlio_axis {
    int32_t start, length, scaled;
    int32_t padding, first, count;
} emlio_axis;

typedef struct emlio_view {
    int32_t source_height, source_width;
    int32_t height, width; /* of the output, with its padding */
    float crop[4];         /* top, left, height and width in source pixels, before flipping */
    bool flipped;
    emlio_interpolation interpolation;
    emlio_axis rows, columns;
} emlio_view;

/* Works out a view from an image's size and a key from emlio_draw_view_key. EMLIO_EDATA if the
 * output would be empty or absurdly large. */
emlio_status emlio_view_draw(const emlio_geometry *geometry, uint64_t view_key, int32_t height,
                             int32_t width, emlio_view *view, emlio_error *err);

/* The source pixels that a view depends on, with the resize filter's margin. */
emlio_box emlio_view_region(const emlio_view *view);

static inline bool emlio_view_is_padded(const emlio_view *view)
{
    return view->rows.count < view->height || view->columns.count < view->width;
}

/* How many output pixels, row by row, come before the first that is not padding. */
size_t emlio_view_first_pixel(const emlio_view *view);

/* Moves a box (left, top, right, bottom) from source pixels to output pixels, flip included, and
 * clips it to the part of the image that the output shows. False if no area is left. */
bool emlio_view_map_box(const emlio_view *view, double box[4]);

/* EMLIO_EDATA if an image or an output is over a limit. The message begins with `what`. */
emlio_status emlio_image_check_size(const char *what, int64_t height, int64_t width,
                                    emlio_error *err);

#endif
