/* An image file in, pixels out: decode, orient, crop, resize, flip and normalise in one pass. */
#ifndef EMLIO_IMAGE_RENDERER_H
#define EMLIO_IMAGE_RENDERER_H

#include "image/decoder.h"
#include "image/orient.h"
#include "image/output.h"

/* Where a file lies in an image. Only a spliced one is less than the whole. */
typedef struct emlio_image_part {
    int32_t height, width; /* of that image, upright */
    int32_t top, left;
} emlio_image_part;

/* Scratch memory, kept from one image to the next, and the open image. All zeros is a new one. One
 * thread at a time. */
typedef struct emlio_renderer {
    emlio_arena arena;
    const emlio_decoder *decoder; /* NULL if no image is open */
    void *decoder_state;
    emlio_span file;
    emlio_image_header header;
    emlio_orientation orientation;
    emlio_image_part part;
    bool spliced; /* and so its scan was checked when it was indexed */
} emlio_renderer;

/* Frees its memory. */
void emlio_renderer_clear(emlio_renderer *renderer);

/* Recognises an image by content and reads its header, with the orientation if `exif`. Borrows
 * `file` until it is closed. Bad bytes are EMLIO_EDATA, saying what they really are. */
emlio_status emlio_renderer_open(emlio_renderer *renderer, emlio_span file, bool exif,
                                 emlio_error *err);

/* Opens a spliced file. Views are of the whole image, and must need no pixels outside the part. */
emlio_status emlio_renderer_open_part(emlio_renderer *renderer, emlio_span file,
                                      emlio_image_part part, emlio_error *err);

/* Each open does this first. */
void emlio_renderer_close(emlio_renderer *renderer);

/* The pixels of the open file that a view depends on. EMLIO_ESOURCE if it lacks some. */
emlio_status emlio_renderer_locate(const emlio_renderer *renderer, const emlio_view *view,
                                   emlio_box *stored, emlio_error *err);

/* Writes the view of the open image to `out`, and nothing past it. Closes the image. */
emlio_status emlio_renderer_render(emlio_renderer *renderer, const emlio_output_format *format,
                                   const emlio_view *view, void *out, emlio_error *err);

/* Gives `last` the view of the open image as 8-bit rows, less its padding. The image stays open, so
 * that its arena does too, but cannot be decoded again. A NULL `last` is EMLIO_ENOMEM. */
emlio_status emlio_renderer_stream(emlio_renderer *renderer, const emlio_view *view, bool grey,
                                   emlio_stage *last, emlio_error *err);

/* A region of an image as 8-bit pixels, from which any number of views can be rendered. */
typedef struct emlio_decoded_image {
    emlio_image_header header;
    emlio_orientation orientation;
    emlio_image_part part;
    emlio_box region; /* of the file, as stored */
    emlio_rows rows;
} emlio_decoded_image;

/* Decodes a region of the open image, as from emlio_renderer_locate, into memory from `arena`.
 * Closes the image. */
emlio_status emlio_renderer_decode(emlio_renderer *renderer, emlio_box stored, emlio_arena *arena,
                                   emlio_decoded_image *image, emlio_error *err);

/* Opens it in place of its file, for one view within its region. Borrows it until it is closed. */
void emlio_renderer_open_decoded(emlio_renderer *renderer, emlio_decoded_image *image);

/* A segmentation mask. */
typedef struct emlio_mask {
    emlio_span file;
    emlio_orientation orientation; /* its image's, which it follows */
    bool colours; /* each number is to hold red, green and blue in its lowest bytes */
    int64_t fill; /* for padding */
} emlio_mask;

/* Writes [height, width] numbers for a view of the mask's image, by nearest neighbours. A mask is
 * EMLIO_EDATA if it is lossy, in its alpha channel, of another size than the stored image, or in
 * colours that were not asked for. It needs no open image, and leaves none. */
emlio_status emlio_mask_render(emlio_renderer *renderer, const emlio_mask *mask,
                               const emlio_view *view, int64_t *out, emlio_error *err);

/* For this folder. The first puts before `last` the stages that orient and resize, and turn colour
 * to `grey`. The second is in high_bit_depth.c. NULL if memory runs out, or `last` is NULL. */
emlio_stage *emlio_geometry_stages(emlio_renderer *renderer, const emlio_view *view, bool grey,
                                   emlio_stage *last);
emlio_stage *emlio_deep_stage(emlio_renderer *renderer, const emlio_output_format *format,
                              const emlio_view *view, void *out);

#endif
