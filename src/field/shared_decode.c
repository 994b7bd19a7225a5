#include "field/shared_decode.h"

#include "field/image.h"

/* A thread holds no more, about 64 MiB. The views of an image that does not fit each stream from
 * a decode of their own. */
#define MAX_PIXELS (16 * EMLIO_MIB)

typedef struct shared_image {
    struct shared_image *next;
    const emlio_bound_field *field; /* the first that looks at it */
    emlio_decoded_image image;
} shared_image;

/* Whether `other` is a view that is rendered from the same pixels. */
static bool shares_pixels(const emlio_bound_field *field, const emlio_bound_field *other)
{
    return field->type == other->type && strcmp(field->name, other->name) == 0 &&
           emlio_image_field_spec(field)->exif == emlio_image_field_spec(other)->exif;
}

static size_t count_views(const emlio_bound_field *field)
{
    const emlio_batch_schema *schema = field->schema;
    size_t fields = 0;
    for (size_t i = 0; i < schema->count; i++)
        fields += shares_pixels(field, schema->fields[i]);
    return fields * schema->repeats;
}

/* The stored pixels of all views of the open image. Copies that lie in other batches count too, so
 * that the damage that is found does not depend on where a batch ends. */
static emlio_status find_region(const emlio_sample_ctx *ctx, const emlio_bound_field *field,
                                const emlio_renderer *renderer, emlio_box *region, emlio_error *err)
{
    const emlio_batch_schema *schema = ctx->schema;
    int32_t top = INT32_MAX, left = INT32_MAX, bottom = 0, right = 0;
    for (size_t i = 0; i < schema->count; i++) {
        if (!shares_pixels(field, schema->fields[i]))
            continue;
        for (uint32_t copy = 0; copy < schema->repeats; copy++) {
            emlio_view view;
            emlio_box box;
            emlio_status rc = emlio_image_field_view(
                schema->fields[i], emlio_draw_copy_key(ctx->sample_key, copy),
                renderer->part.height, renderer->part.width, &view, err);
            if (rc == EMLIO_OK)
                rc = emlio_renderer_locate(renderer, &view, &box, err);
            if (rc != EMLIO_OK)
                return rc;
            top = EMLIO_MIN(top, box.top);
            left = EMLIO_MIN(left, box.left);
            bottom = EMLIO_MAX(bottom, box.top + box.height);
            right = EMLIO_MAX(right, box.left + box.width);
        }
    }
    *region = (emlio_box){top, left, bottom - top, right - left};
    return EMLIO_OK;
}

/* Puts decoded pixels in the place of the open image, if they fit. */
static emlio_status share(emlio_sample_ctx *ctx, const emlio_bound_field *field,
                          emlio_renderer *renderer, emlio_error *err)
{
    emlio_shared_decode *self = ctx->decoded;
    emlio_box region;
    emlio_status rc = find_region(ctx, field, renderer, &region, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t pixels = (uint64_t)region.height * (uint64_t)region.width;
    if (pixels > MAX_PIXELS - self->pixels)
        return EMLIO_OK;
    shared_image *shared = emlio_arena_take(&self->arena, 1, sizeof *shared);
    if (!shared)
        return emlio_fail_memory(err);
    *shared = (shared_image){.next = self->images, .field = field};
    rc = emlio_renderer_decode(renderer, region, &self->arena, &shared->image, err);
    if (rc != EMLIO_OK)
        return rc;
    self->images = shared;
    self->pixels += pixels;
    emlio_renderer_open_decoded(renderer, &shared->image);
    return EMLIO_OK;
}

emlio_status emlio_shared_decode_open(emlio_sample_ctx *ctx, const emlio_bound_field *field,
                                      emlio_error *err)
{
    emlio_renderer *renderer = &((emlio_image_state *)ctx->state)->renderer;
    for (shared_image *shared = ctx->decoded->images; shared; shared = shared->next) {
        if (shares_pixels(shared->field, field)) {
            emlio_renderer_open_decoded(renderer, &shared->image);
            return EMLIO_OK;
        }
    }
    emlio_status rc = emlio_image_field_open(ctx, field, err);
    /* Over 8 bits, views of different types need different pixels. */
    if (rc != EMLIO_OK || renderer->header.deep_white > 0 || count_views(field) == 1)
        return rc;
    return share(ctx, field, renderer, err);
}

void emlio_shared_decode_reset(emlio_shared_decode *self)
{
    emlio_arena_reset(&self->arena);
    self->images = NULL;
    self->pixels = 0;
}

void emlio_shared_decode_clear(emlio_shared_decode *self)
{
    emlio_arena_free(&self->arena);
}
