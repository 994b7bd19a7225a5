/* A field for `emlio verify` and `emlio pack`, which checks all that can be checked of a sample. */
#include <stdio.h>

#include "base/text.h"
#include "field/image.h"
#include "format/boxes.h"
#include "format/filename.h"
#include "format/members.h"

typedef struct verify_field {
    emlio_bound_field base;
    emlio_image_spec one_pixel; /* made of the whole image, so that all of it is decoded */
} verify_field;

static emlio_status parse_verify(emlio_bound_field *field, const char *const *options,
                                 emlio_error *err)
{
    (void)options;
    static const char *const one_pixel[] = {"size=1", "crop=none", NULL};
    return emlio_image_spec_parse(one_pixel, &((verify_field *)field)->one_pixel, err);
}

static emlio_status verify_image(const verify_field *self, emlio_image_state *state,
                                 emlio_span file, emlio_error *err)
{
    emlio_renderer *renderer = &state->renderer;
    uint8_t pixel[3];
    emlio_status rc = emlio_renderer_open(renderer, file, false, err);
    if (rc == EMLIO_OK)
        rc = emlio_view_draw(&self->one_pixel.geometry, 0, renderer->part.height,
                             renderer->part.width, &state->view, err);
    if (rc != EMLIO_OK)
        return rc;
    return emlio_renderer_render(renderer, &self->one_pixel.format, &state->view, pixel, err);
}

static emlio_status verify_mask(emlio_image_state *state, emlio_span file, emlio_error *err)
{
    int64_t pixel;
    emlio_mask numbers = {.file = file}, colours = {.file = file, .colours = true};
    emlio_status rc = emlio_mask_render(&state->renderer, &numbers, &state->view, &pixel, err);
    if (rc == EMLIO_EDATA &&
        emlio_mask_render(&state->renderer, &colours, &state->view, &pixel, NULL) == EMLIO_OK)
        return EMLIO_OK;
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'mask'");
    return rc;
}

/* The sample's image, with its boxes or mask. Notes in `done` the bytes that it has decoded. */
static emlio_status verify_main_image(const verify_field *self, emlio_sample_ctx *ctx,
                                      const uint8_t *done[2], emlio_error *err)
{
    emlio_image_state *state = ctx->state;
    emlio_value image, other;
    if (ctx->shard->encoding->find(ctx->payload, "image", &image, NULL) != EMLIO_OK ||
        image.kind != EMLIO_VALUE_BYTES || image.count != 1)
        return EMLIO_OK;
    done[0] = image.bytes.data;
    emlio_status rc = verify_image(self, state, image.bytes, err);
    if (rc == EMLIO_OK && ctx->shard->format->has_boxes &&
        emlio_ctx_find(ctx, EMLIO_BOXES_MEMBER, true, &other, NULL) == EMLIO_OK)
        rc = emlio_objects_check(other.bytes, &state->view, err);
    if (rc != EMLIO_OK || !ctx->shard->format->file_per_sample ||
        emlio_ctx_find(ctx, "mask", true, &other, NULL) != EMLIO_OK)
        return rc;
    done[1] = other.bytes.data;
    return verify_mask(state, other.bytes, err);
}

static emlio_status verify_member(const verify_field *self, emlio_sample_ctx *ctx,
                                  const emlio_member *member, emlio_error *err)
{
    static const char *const json[] = {".json", NULL}, *const npy[] = {".npy", NULL};
    char name[EMLIO_MAX_FIELD_NAME + 2];
    snprintf(name, sizeof name, ".%.*s", (int)member->name.size, (const char *)member->name.data);
    emlio_span bytes = {member->data, member->size};
    emlio_status rc = emlio_ctx_inflate(ctx, name + 1, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    if (emlio_text_ends_any(name, json))
        return emlio_ctx_check_json(name + 1, &bytes, err);
    if (emlio_text_ends_any(name, npy) && emlio_npy_recognise(bytes))
        rc = emlio_npy_parse(bytes, bytes.size, &(emlio_npy){0}, err);
    else if (emlio_filename_is_image(name))
        rc = verify_image(self, ctx->state, bytes, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", name + 1);
    return rc;
}

static emlio_status fill_verify(emlio_sample_ctx *ctx, emlio_error *err)
{
    const verify_field *self = (const verify_field *)ctx->field;
    emlio_span line = ctx->payload;
    if (ctx->shard->encoding->is_json)
        return emlio_ctx_check_json(NULL, &line, err);
    if (ctx->schema->verification != EMLIO_VERIFY_CONTENTS)
        return EMLIO_OK;
    const uint8_t *done[2] = {NULL};
    emlio_status rc = verify_main_image(self, ctx, done, err);
    emlio_members walk;
    if (!ctx->shard->encoding->has_members || !emlio_members_of_payload(ctx->payload, &walk))
        return rc;
    for (emlio_member member; rc == EMLIO_OK && emlio_members_next(&walk, &member);)
        if (member.data && (member.size == 0 || (member.data != done[0] && member.data != done[1])))
            rc = verify_member(self, ctx, &member, err);
    return rc;
}

/* Its column has no elements. */
const emlio_field_type emlio_field_type_verify = {
    .kind = "verify",
    .size = sizeof(verify_field),
    .column = {EMLIO_COLUMN_DENSE, EMLIO_BOOL, 1, {0}},
    .thread_state = &emlio_image_thread_state,
    .parse = parse_verify,
    .fill = fill_verify,
};
