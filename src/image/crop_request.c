#include "image/crop_request.h"

#include <stdlib.h>

#include "image/spec.h"

enum {
    MAX_OPTIONS = 64
};

void emlio_crop_request_encode_options(const char *const *options, emlio_bytes *out)
{
    for (; options && *options; options++)
        if (emlio_image_option_selects_pixels(*options))
            emlio_bytes_add(out, *options, strlen(*options) + 1);
}

bool emlio_crop_request_repeat(emlio_span request, uint32_t repeats, emlio_bytes *out)
{
    emlio_span name, options;
    uint64_t number, count = 0;
    if (!emlio_span_take_sized(&request, &name))
        return false;
    emlio_bytes_add_sized(out, name);
    while (emlio_span_take_varint(&request, &number) && emlio_span_take_sized(&request, &options)) {
        if ((count += repeats) > EMLIO_MAX_VIEWS)
            return false;
        for (uint32_t copy = 0; copy < repeats; copy++) {
            emlio_bytes_add_varint(out, emlio_copy_view((uint32_t)number, copy));
            emlio_bytes_add_sized(out, options);
        }
    }
    return true;
}

/* Released clients send all of a field's options. */
static emlio_status take_view(emlio_span *bytes, emlio_crop_request *request)
{
    uint64_t number;
    emlio_span text, option;
    const char *options[MAX_OPTIONS + 1] = {NULL};
    if (request->count == EMLIO_MAX_VIEWS || !emlio_span_take_varint(bytes, &number) ||
        !emlio_span_take_sized(bytes, &text))
        return EMLIO_END;
    for (size_t i = 0; text.size > 0; i++) {
        if (i == MAX_OPTIONS ||
            !emlio_span_take(&text, strnlen((const char *)text.data, text.size) + 1, &option))
            return EMLIO_END;
        options[i] = (const char *)option.data;
    }
    emlio_image_spec spec;
    if (emlio_image_spec_parse(options, &spec, NULL) != EMLIO_OK || spec.exif)
        return EMLIO_END;
    request->views[request->count].number = (uint32_t)number;
    request->views[request->count++].geometry = spec.geometry;
    return EMLIO_OK;
}

emlio_status emlio_crop_request_parse(emlio_span bytes, emlio_crop_request *request)
{
    emlio_span name;
    *request = (emlio_crop_request){0};
    if (!emlio_span_take_sized(&bytes, &name) || bytes.size == 0)
        return EMLIO_END;
    emlio_status rc = (request->name = emlio_span_to_text(name)) ? EMLIO_OK : EMLIO_ENOMEM;
    while (rc == EMLIO_OK && bytes.size > 0)
        rc = take_view(&bytes, request);
    return rc;
}

void emlio_crop_request_free(emlio_crop_request *request)
{
    free(request->name);
}

bool emlio_crop_request_region(const emlio_crop_request *request, uint64_t draw_key, int32_t height,
                               int32_t width, emlio_box *region)
{
    int32_t top = height, left = width, bottom = 0, right = 0;
    for (size_t i = 0; i < request->count; i++) {
        uint64_t key = emlio_draw_view_key(draw_key, request->views[i].number);
        emlio_view view;
        if (emlio_view_draw(&request->views[i].geometry, key, height, width, &view, NULL) !=
            EMLIO_OK)
            return false;
        emlio_box box = emlio_view_region(&view);
        top = EMLIO_MIN(top, box.top);
        left = EMLIO_MIN(left, box.left);
        bottom = EMLIO_MAX(bottom, box.top + box.height);
        right = EMLIO_MAX(right, box.left + box.width);
    }
    *region = (emlio_box){top, left, bottom - top, right - left};
    return true;
}

void emlio_spliced_write_header(const emlio_spliced *spliced, uint8_t header[EMLIO_SPLICED_HEADER])
{
    const emlio_image_part *part = &spliced->part;
    emlio_store32(header, (uint32_t)part->height | (uint32_t)part->width << 16);
    emlio_store32(header + 4, (uint32_t)part->top | (uint32_t)part->left << 16);
    emlio_store32(header + 8, spliced->whole_size);
    emlio_store32(header + 12, (uint32_t)spliced->jpeg.size);
}

bool emlio_spliced_read(emlio_span payload, emlio_spliced *spliced)
{
    emlio_span header;
    if (!emlio_span_take(&payload, EMLIO_SPLICED_HEADER, &header) ||
        !emlio_span_take(&payload, emlio_load32(header.data + 12), &spliced->jpeg))
        return false;
    uint32_t sides = emlio_load32(header.data), corner = emlio_load32(header.data + 4);
    spliced->part = (emlio_image_part){(int32_t)(sides & UINT16_MAX), (int32_t)(sides >> 16),
                                       (int32_t)(corner & UINT16_MAX), (int32_t)(corner >> 16)};
    spliced->whole_size = emlio_load32(header.data + 8);
    spliced->rest = payload;
    return spliced->part.height > 0 && spliced->part.width > 0;
}
