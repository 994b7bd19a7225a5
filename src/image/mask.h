/* The stages that only masks need. A mask's pixels hold numbers (emlio_pixel_of_value), which the
 * stages that turn and copy pixels pass on untouched. */
#ifndef EMLIO_IMAGE_MASK_H
#define EMLIO_IMAGE_MASK_H

#include "image/image.h"
#include "image/stage.h"

/* The last stage. It writes `fill` at once wherever the view is padded. NULL if memory ran out. */
emlio_stage *emlio_mask_output_stage(emlio_arena *arena, const emlio_image_spec *spec,
                                     const emlio_view *view, bool is_signed, int64_t fill,
                                     int64_t *out);

/* Takes a whole image, so that its verdict does not depend on the crop, and gives `next` the pixels
 * of `region` without their alpha. Fill in the first five members, and call
 * emlio_mask_checker_start. */
typedef struct emlio_mask_checker {
    emlio_stage *next;
    emlio_box region;
    int32_t width;
    bool greys; /* the pixels are RGB that must be grey, and are given as numbers */
    bool alpha; /* they come with alpha, which must not tell pixels of one value apart */

    emlio_stage stage;
    uint32_t *seen; /* the latest pixel of each value, with its alpha */
    int32_t row;
    bool coloured, in_alpha;
    emlio_pixel colour; /* the first that is not grey */
} emlio_mask_checker;

/* NULL if memory ran out. */
emlio_stage *emlio_mask_checker_start(emlio_mask_checker *checker, emlio_arena *arena);

/* EMLIO_EDATA if either check failed. */
emlio_status emlio_mask_checker_verdict(const emlio_mask_checker *checker, emlio_error *err);

#endif
