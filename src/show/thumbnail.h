/* One image as a contact sheet shows it: scaled, under its mask and its boxes. */
#ifndef EMLIO_SHOW_THUMBNAIL_H
#define EMLIO_SHOW_THUMBNAIL_H

#include "emlio.h"
#include "show/bitmap.h"

/* Everything in it is borrowed. */
typedef struct emlio_annotated_image {
    const emlio_rgb *pixels;
    int32_t height, width;
    /* The proportions to show it in, if its pixels are stretched. Otherwise zeros. */
    int64_t true_height, true_width;

    const int64_t *mask; /* a class for each pixel, or NULL. 0 is the background. */
    int64_t mask_fill;   /* stands for no class */

    size_t box_count;
    const float *boxes; /* left, top, right and bottom of each */
    const int64_t *box_labels, *box_crowds;
    emlio_names box_classes; /* the labels' names, as far as they have any */
} emlio_annotated_image;

/* How large text and lines are on a thumbnail whose long side is `side`. */
static inline int emlio_thumbnail_zoom(int32_t side)
{
    return 1 + side / 400;
}

/* The long side becomes `side`. The pixels are NULL if memory ran out. */
emlio_bitmap emlio_thumbnail_draw(const emlio_annotated_image *image, int32_t side);

#endif
