/* The `augment` option of an image field: a list of random transforms, such as
 *
 *     RandomApply(p=0.8 ColorJitter(brightness=0.4 hue=-0.1,0.1)) RandomErasing(p=0.25)
 *
 * docs/reference/augmentation.md has the grammar. A recipe is constant, so any thread may draw. */
#ifndef EMLIO_AUGMENT_RECIPE_H
#define EMLIO_AUGMENT_RECIPE_H

#include "augment/operation.h"

enum {
    EMLIO_MAX_RECIPE_BYTES = 16384,
    EMLIO_MAX_RECIPE_DEPTH = 8,
    EMLIO_MAX_TRANSFORMS = 128 /* at all depths together */
};

typedef struct emlio_recipe emlio_recipe;

/* The views that a recipe is for. */
typedef struct emlio_recipe_input {
    int32_t height, width; /* 0 if they vary */
    emlio_interpolation interpolation;
    const emlio_output_format *format;
    bool has_mean;
} emlio_recipe_input;

/* What a recipe may do, whatever is drawn. */
typedef struct emlio_recipe_traits {
    int32_t height, width; /* of every output, or 0 if they vary */
    bool needs_canvas;     /* it may do more than erase */
    bool repeats_pixels;   /* it may pad with the image's own pixels */
} emlio_recipe_traits;

/* EMLIO_EINVAL unless the recipe can work on that input. Free `*recipe` only on success. */
emlio_status emlio_recipe_parse(const char *text, const emlio_recipe_input *input,
                                emlio_recipe **recipe, emlio_error *err);
/* Accepts NULL. */
void emlio_recipe_free(emlio_recipe *recipe);

emlio_recipe_traits emlio_recipe_traits_of(const emlio_recipe *recipe);

/* Draws the operations for a view of this size, with its key from emlio_draw_view_key. A NULL
 * recipe draws none. EMLIO_EDATA if the view is too small for one of them, or grows too large. */
emlio_status emlio_recipe_draw(const emlio_recipe *recipe, uint64_t view_key, int32_t height,
                               int32_t width, emlio_operations *operations, emlio_error *err);

#endif
