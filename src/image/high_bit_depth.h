/* The one stage of an image that has over 8 bits a sample and is wanted as floats. It turns, greys,
 * resizes and normalises with the geometry and filters of the 8-bit stages, but rounds nothing
 * between the filter's passes. */
#ifndef EMLIO_IMAGE_HIGH_BIT_DEPTH_H
#define EMLIO_IMAGE_HIGH_BIT_DEPTH_H

#include "image/decoder.h"
#include "image/kernels.h"
#include "image/orient.h"
#include "image/spec.h"

/* Takes the deep pixels of the view's region as they are stored, and holds them all. It writes the
 * padding to `out` now, and the rest when it has the last row. NULL if memory ran out. */
emlio_stage *emlio_deep_stage(emlio_arena *arena, const emlio_kernels *kernels,
                              const emlio_image_spec *spec, const emlio_view *view,
                              const emlio_image_header *header, emlio_orientation orientation,
                              void *out);

#endif
