/* Tells a source which parts of a stored image will be looked at, and carries such a part back.
 * Both forms are sent (docs/internals/protocol.md):
 *
 *   request  sized field name; then for each view a varint number and its sized options, each of
 *            which ends in a NUL
 *   payload  u16 height, width, top and left; u32 size of the payload that it stands for; u32 size
 *            of the JPEG; the JPEG; the payload without its image */
#ifndef EMLIO_IMAGE_CROP_REQUEST_H
#define EMLIO_IMAGE_CROP_REQUEST_H

#include "image/renderer.h"

enum {
    EMLIO_MAX_VIEWS = 32,
    EMLIO_SPLICED_HEADER = 16
};

typedef struct emlio_crop_request {
    char *name;
    size_t count;
    struct {
        uint32_t number; /* as emlio_draw_view_key takes it */
        emlio_geometry geometry;
    } views[EMLIO_MAX_VIEWS];
} emlio_crop_request;

/* Appends a view's options, but only those that decide which pixels it needs. */
void emlio_crop_request_encode_options(const char *const *options, emlio_bytes *out);

/* Appends a request for the views of `repeats` copies, given that for one. False if they are too
 * many. */
bool emlio_crop_request_repeat(emlio_span request, uint32_t repeats, emlio_bytes *out);

/* EMLIO_END if it is not understood; whole images are then the answer. Free it in any case. */
emlio_status emlio_crop_request_parse(emlio_span bytes, emlio_crop_request *request);
void emlio_crop_request_free(emlio_crop_request *request);

/* All the pixels that a sample's views depend on. False if the image is to go whole. */
bool emlio_crop_request_region(const emlio_crop_request *request, uint64_t draw_key, int32_t height,
                               int32_t width, emlio_box *region);

typedef struct emlio_spliced {
    emlio_image_part part;
    uint32_t whole_size;
    emlio_span jpeg, rest;
} emlio_spliced;

void emlio_spliced_write_header(const emlio_spliced *spliced, uint8_t header[EMLIO_SPLICED_HEADER]);

/* False if it is malformed. */
bool emlio_spliced_read(emlio_span payload, emlio_spliced *spliced);

#endif
