/* The operations that were drawn for an image field, as JSON. */
#include <stdlib.h>

#include "field/image.h"

static emlio_status fill_applied(emlio_sample_ctx *ctx, emlio_error *err)
{
    const emlio_image_state *state = ctx->state;
    int channels = emlio_image_field_spec(ctx->field->leader)->format.channels;
    char *text = emlio_operations_describe(&state->drawn, channels);
    if (!text)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_ctx_copy(ctx, emlio_span_of(text), err);
    free(text);
    return rc;
}

const emlio_field_type emlio_field_type_applied = {
    .kind = "applied",
    .options = (const emlio_option[]){{EMLIO_FIELD_OF}, {0}},
    .column.kind = EMLIO_COLUMN_UTF8,
    .follows = emlio_field_is_image,
    .thread_state = &emlio_image_thread_state,
    .fill = fill_applied,
};
