/* The erased field, for an image field whose levels a device is to normalise. Such an image draws
 * its erasures and leaves them undone. For each of them, in order, this field has two arrays: the
 * top and left of the box, and the floats to paste there. */
#include "field/image.h"

static bool write_patch(const emlio_sample_ctx *ctx, emlio_erasure erasure)
{
    const emlio_output_format *format = &erasure.eraser->format;
    emlio_box *box = &erasure.box;
    int64_t shape[3];
    emlio_output_shape(format, box->height, box->width, shape);
    int64_t *corner = emlio_ctx_reserve(ctx, EMLIO_INT64, 1, &(int64_t){2});
    void *patch = emlio_ctx_reserve(ctx, format->dtype, 3, shape);
    if (!corner || !patch)
        return false;
    corner[0] = box->top;
    corner[1] = box->left;
    box->top = box->left = 0;
    emlio_erase(&erasure, box->height, box->width, patch);
    return true;
}

static emlio_status fill_erased(emlio_sample_ctx *ctx, emlio_error *err)
{
    const emlio_operations *drawn = &((emlio_image_state *)ctx->state)->drawn;
    emlio_column_clear(ctx->column, ctx->slot.number, true);
    for (size_t i = 0; i < drawn->count; i++)
        if (drawn->items[i].kind == EMLIO_OP_ERASE && !write_patch(ctx, drawn->items[i].erasure))
            return emlio_fail_memory(err);
    return EMLIO_OK;
}

static const emlio_option erased_options[] = {{EMLIO_FIELD_OF}, {0}};

const emlio_field_type emlio_field_type_erased = {
    .kind = "erased",
    .options = erased_options,
    .column.kind = EMLIO_COLUMN_GROUP,
    .follows = emlio_field_is_image,
    .thread_state = &emlio_image_thread_state,
    .fill = fill_erased,
};
