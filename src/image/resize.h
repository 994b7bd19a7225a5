/* The stage that resizes and flips, by filtering across and down. */
#ifndef EMLIO_IMAGE_RESIZE_H
#define EMLIO_IMAGE_RESIZE_H

#include "image/filter.h"
#include "image/stage.h"

/* Takes the view's region, whose rows it only reads, and gives `next` the view less its padding.
 * NULL if memory ran out. */
emlio_stage *emlio_resize_stage(emlio_arena *arena, const emlio_view *view, emlio_stage *next);

#endif
