/* A view for another library to decode and resize, as DALI does on a GPU: a file, and a geometry
 * that is relative to that file.
 *
 * Other decoders paint over a cut, give up on a whole batch for one bad file, and differ on rare
 * kinds. So only an ordinary JPEG is handed over as it is stored. Any other view is made here, with
 * the errors of any image field, and is handed over as a PPM or PGM file. */
#ifndef EMLIO_IMAGE_PASSTHROUGH_H
#define EMLIO_IMAGE_PASSTHROUGH_H

#include "image/image.h"

/* What is left to do with the file, in this order. Pairs are vertical, then horizontal. */
typedef struct emlio_geometry {
    float corner[2], extent[2]; /* the whole pixels to decode, with the resize filter's margin */
    float start[2], end[2];     /* the part of those to resize, from the corner */
    float size[2];              /* of the output */
    float flipped;
} emlio_geometry;

typedef struct emlio_passthrough {
    emlio_geometry geometry;
    size_t
        rendered_size; /* of the file that emlio_passthrough_render makes; 0 for the stored one */
} emlio_passthrough;

/* Decides how to hand over a view of the open image. */
emlio_status emlio_passthrough_plan(emlio_renderer *renderer, const emlio_image_spec *spec,
                                    const emlio_view *view, emlio_passthrough *handover,
                                    emlio_error *err);

/* Writes `rendered_size` bytes. The image must still be open. */
emlio_status emlio_passthrough_render(emlio_renderer *renderer, const emlio_image_spec *spec,
                                      const emlio_view *view, uint8_t *out, emlio_error *err);

#endif
