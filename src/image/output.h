/* The last stage, which writes the output array. */
#ifndef EMLIO_IMAGE_OUTPUT_H
#define EMLIO_IMAGE_OUTPUT_H

#include "image/kernels.h"

/* Writes the view's padding to `out` now, and its other pixels as it takes them. NULL if memory
 * ran out. */
emlio_stage *emlio_output_stage(emlio_arena *arena, const emlio_kernels *kernels,
                                const emlio_encoding *encoding, const emlio_view *view, void *out);

#endif
