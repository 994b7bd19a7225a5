/* Checks all that can be checked of a sample, whatever fields it has. */
#include <stdio.h>

#include "base/text.h"
#include "base/unicode.h"
#include "field/sample_ctx.h"
#include "format/boxes.h"
#include "format/filename.h"
#include "format/json.h"
#include "format/members.h"

static bool is_json(emlio_span text, size_t *fault)
{
    emlio_span value;
    emlio_span_take_prefix(&text, EMLIO_UTF8_BOM);
    return emlio_json_check(text, &value, fault) &&
           (*fault = emlio_utf8_valid_length(text)) == text.size;
}

/* The schema's view is of the whole image, so all of it is decoded. */
static emlio_status decode(emlio_sample_ctx *a, emlio_span encoded, emlio_view *view,
                           emlio_error *err)
{
    int32_t height, width;
    uint8_t pixel[3];
    emlio_status rc = emlio_renderer_open(a->renderer, encoded, false, &height, &width, err);
    if (rc == EMLIO_OK)
        rc = emlio_image_view(a->schema->whole_image, 0, height, width, view, err);
    return rc == EMLIO_OK
               ? emlio_renderer_render(a->renderer, a->schema->whole_image, view, pixel, err)
               : rc;
}

static emlio_status inspect_image(emlio_sample_ctx *a, const uint8_t *done[2], emlio_error *err)
{
    emlio_value image, other;
    emlio_view view;
    int64_t pixel;
    if (a->shard->encoding->find(a->payload, "image", &image, NULL) != EMLIO_OK ||
        image.kind != EMLIO_VALUE_BYTES || image.count != 1)
        return EMLIO_OK;
    done[0] = image.bytes.data;
    emlio_status rc = decode(a, image.bytes, &view, err);
    if (rc == EMLIO_OK && a->shard->format->has_boxes &&
        emlio_sample_ctx_find(a, EMLIO_BOXES_MEMBER, true, &other, NULL) == EMLIO_OK)
        rc = emlio_check_objects(other.bytes, &view, err);
    if (rc != EMLIO_OK || !a->shard->format->file_per_sample ||
        emlio_sample_ctx_find(a, "mask", true, &other, NULL) != EMLIO_OK)
        return rc;
    done[1] = other.bytes.data;
    rc = emlio_renderer_render_mask(a->renderer, a->schema->whole_image, &view, image.bytes,
                                    other.bytes, false, 0, &pixel, err);
    /* A mask in colours is sound too. */
    if (rc == EMLIO_EDATA &&
        emlio_renderer_render_mask(a->renderer, a->schema->whole_image, &view, image.bytes,
                                   other.bytes, true, 0, &pixel, NULL) == EMLIO_OK)
        return EMLIO_OK;
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'mask'");
    return rc;
}

static emlio_status inspect_member(emlio_sample_ctx *a, const emlio_member *member,
                                   emlio_error *err)
{
    static const char *const json[] = {".json", NULL}, *const npy[] = {".npy", NULL};
    char name[EMLIO_MAX_FIELD_NAME + 2];
    snprintf(name, sizeof name, ".%.*s", (int)member->name.size, (const char *)member->name.data);
    emlio_span bytes = {member->data, member->size};
    size_t fault;
    emlio_status rc = emlio_sample_ctx_inflate(a, name + 1, &bytes, err);
    if (rc != EMLIO_OK)
        return rc;
    if (emlio_text_ends_any(name, json) && !is_json(bytes, &fault))
        rc = emlio_json_is_too_deep(bytes, err)
                 ? EMLIO_EDATA
                 : emlio_fail(err, EMLIO_EDATA, "it is not valid JSON in UTF-8, from its byte %zu",
                              fault);
    else if (emlio_text_ends_any(name, npy) && emlio_npy_recognise(bytes))
        rc = emlio_npy_parse(bytes, bytes.size, &(emlio_npy){0}, err);
    else if (emlio_filename_is_image(name))
        rc = decode(a, bytes, &(emlio_view){0}, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", name + 1);
    return rc;
}

emlio_status emlio_inspect(emlio_sample_ctx *a, emlio_error *err)
{
    size_t fault;
    if (a->shard->encoding->is_json)
        return is_json(a->payload, &fault)               ? EMLIO_OK
               : emlio_json_is_too_deep(a->payload, err) ? EMLIO_EDATA
                                                         : emlio_payload_fail_line(fault, err);
    if (!a->schema->whole_image)
        return EMLIO_OK;
    const uint8_t *done[2] = {NULL};
    emlio_status rc = inspect_image(a, done, err);
    emlio_members walk;
    if (!a->shard->encoding->has_members || !emlio_members_of_payload(a->payload, &walk))
        return rc;
    for (emlio_member member; rc == EMLIO_OK && emlio_members_next(&walk, &member);)
        if (member.data && (member.size == 0 || (member.data != done[0] && member.data != done[1])))
            rc = inspect_member(a, &member, err);
    return rc;
}
