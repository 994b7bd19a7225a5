/* The options of an image field. */
#ifndef EMLIO_IMAGE_SPEC_H
#define EMLIO_IMAGE_SPEC_H

#include "image/output.h"

typedef struct emlio_image_spec {
    emlio_geometry geometry;
    bool exif;
    emlio_output_format format;
    bool has_mean;
    /* The field acts on these two. */
    bool levels;         /* normalising and erasing are left to a device */
    const char *augment; /* NULL, or borrowed from the options */
} emlio_image_spec;

/* An option that cannot apply beside the others is EMLIO_EINVAL. */
emlio_status emlio_image_spec_parse(const char *const *options, emlio_image_spec *spec,
                                    emlio_error *err);

/* Whether a "key=value" is among those that decide which source pixels a view needs. */
bool emlio_image_option_selects_pixels(const char *option);

#endif
