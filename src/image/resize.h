/* The stage that resizes and flips. */
#ifndef EMLIO_IMAGE_RESIZE_H
#define EMLIO_IMAGE_RESIZE_H

#include "image/kernels.h"

/* Takes the view's region, and gives `next` the view without its padding. NULL if memory ran
 * out. */
emlio_stage *emlio_resize_stage(emlio_arena *arena, const emlio_kernels *kernels,
                                const emlio_view *view, emlio_interpolation interpolation,
                                emlio_stage *next);

#endif
