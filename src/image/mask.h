/* Decodes a segmentation mask to its class numbers. */
#ifndef EMLIO_IMAGE_MASK_H
#define EMLIO_IMAGE_MASK_H

#include "image/renderer.h"

typedef struct emlio_mask {
    emlio_span file;
    emlio_orientation orientation; /* its image's, which it follows */
    bool colours; /* each number is to hold red, green and blue in its lowest bytes */
    int64_t fill; /* for padding */
} emlio_mask;

/* Writes [height, width] numbers for a view of the mask's image, by nearest neighbours. A mask is
 * EMLIO_EDATA if it is lossy, in its alpha channel, of another size than the stored image, or in
 * colours that were not asked for. It needs no open image, and leaves none. */
emlio_status emlio_mask_render(emlio_renderer *renderer, const emlio_mask *mask,
                               const emlio_view *view, int64_t *out, emlio_error *err);

#endif
