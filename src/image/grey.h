/* The stage that turns colour to grey. */
#ifndef EMLIO_IMAGE_GREY_H
#define EMLIO_IMAGE_GREY_H

#include "image/stage.h"

/* Puts each pixel's luma in its first channel. NULL if memory ran out. */
emlio_stage *emlio_grey_stage(emlio_arena *arena, int32_t width, emlio_stage *next);

#endif
