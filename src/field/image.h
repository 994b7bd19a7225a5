/* What the image field offers to the fields that follow it. */
#ifndef EMLIO_FIELD_IMAGE_H
#define EMLIO_FIELD_IMAGE_H

#include "augment/recipe.h"
#include "field/assembler.h"
#include "image/passthrough.h"
#include "image/spec.h"

/* The thread state of all fields that deal with images. */
typedef struct emlio_image_state {
    emlio_renderer renderer;
    /* Of the image field that was filled last. */
    emlio_view view;        /* before its operations */
    emlio_operations drawn; /* none if it has no `augment` */
    emlio_orientation orientation;
    emlio_passthrough passthrough;
    bool left_to_deep; /* it wrote zeros, and a deep field is to have the pixels */
} emlio_image_state;

extern const emlio_thread_state_type emlio_image_thread_state;

/* Whether it is an image field, decoded or passed through; and the spec of one that is. */
bool emlio_field_is_image(const emlio_bound_field *field);
const emlio_image_spec *emlio_image_field_spec(const emlio_bound_field *field);
/* What an image field's `augment` may do. The height and width are set even if it has none. */
emlio_recipe_traits emlio_image_field_traits(const emlio_bound_field *field);

/* Opens a field's stored image in the thread's renderer. */
emlio_status emlio_image_field_open(emlio_sample_ctx *ctx, const emlio_bound_field *field,
                                    emlio_error *err);

/* The view that an image field takes of an image of this size, for a sample's draw key. */
emlio_status emlio_image_field_view(const emlio_bound_field *field, uint64_t draw_key,
                                    int32_t height, int32_t width, emlio_view *view,
                                    emlio_error *err);

/* From objects.c: whether a COCO sample's annotations fit its image. */
emlio_status emlio_objects_check(emlio_span annotations, const emlio_view *view, emlio_error *err);

#endif
