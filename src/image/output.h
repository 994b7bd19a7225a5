/* The last stage, which writes the output array. */
#ifndef EMLIO_IMAGE_OUTPUT_H
#define EMLIO_IMAGE_OUTPUT_H

#include "image/kernels.h"

/* Where a view's pixels lie in its output. Sizes and the offset are in bytes. */
typedef struct emlio_output_place {
    int32_t height, width; /* with the padding */
    size_t offset;         /* of the first element that is not padding */
    size_t row_size, plane_size;
} emlio_output_place;

emlio_output_place emlio_output_place_of(const emlio_output_format *encoding,
                                         const emlio_view *view);

/* Writes the view's padding, if it has any. False if memory ran out. */
bool emlio_output_pad(emlio_arena *arena, const emlio_kernels *kernels,
                      const emlio_output_format *encoding, const emlio_view *view, void *out);

/* Writes the view's padding to `out` now, and its other pixels as it takes them. NULL if memory
 * ran out. */
emlio_stage *emlio_output_stage(emlio_arena *arena, const emlio_kernels *kernels,
                                const emlio_output_format *encoding, const emlio_view *view,
                                void *out);

#endif
