/* The inside of an image spec, for this folder only. */
#ifndef EMLIO_IMAGE_SPEC_H
#define EMLIO_IMAGE_SPEC_H

#include "image/filter.h"
#include "image/output_format.h"

/* The longest side of an image or an output. A filter's memory grows with it. */
#define EMLIO_MAX_SIDE 1000000

typedef enum emlio_crop {
    EMLIO_CROP_CENTER,
    EMLIO_CROP_RANDOM,
    EMLIO_CROP_NONE,
} emlio_crop;

/* Zero stands for a size that is not set. */
struct emlio_image_spec {
    int32_t height, width; /* of the output */
    emlio_crop crop;
    emlio_crop_bounds bounds; /* of a random crop */
    /* The image or its random crop is resized to these sides; or else in proportion, by its short
     * side and the most for its long one; or else not at all. */
    int32_t scaled_height, scaled_width;
    int32_t short_side, max_side;
    emlio_interpolation interpolation;
    bool flip, exif;
    emlio_output_format encoding;
};

/* EMLIO_EDATA if an image or an output is over a limit. The message begins with `what`. */
emlio_status emlio_image_check_size(const char *what, int64_t height, int64_t width,
                                    emlio_error *err);

/* The shape of an output of this height and width. */
void emlio_image_spec_lay_out(const emlio_image_spec *spec, int32_t height, int32_t width,
                              int64_t shape[3]);

#endif
