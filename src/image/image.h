/* Encoded bytes in, pixels out: decode, crop, resize, flip and normalise in one pass. */
#ifndef EMLIO_IMAGE_IMAGE_H
#define EMLIO_IMAGE_IMAGE_H

#include "base/bytes.h"
#include "base/error.h"
#include "image/validated_jpegs.h"
#include "plan/random_draws.h"

/* What an image field asks for. Immutable, so threads may share it. */
typedef struct emlio_image_spec emlio_image_spec;

/* Options: size, crop, resize, max_size, scale, ratio, flip, interpolation, mean, std, dtype,
 * layout, mode, exif. One that cannot apply is EMLIO_EINVAL. */
emlio_status emlio_image_spec_new(const char *const *options, emlio_image_spec **spec,
                                  emlio_error *err);
/* Accepts NULL. */
void emlio_image_spec_free(emlio_image_spec *spec);
emlio_dtype emlio_image_spec_dtype(const emlio_image_spec *spec);
bool emlio_image_spec_exif(const emlio_image_spec *spec);
/* Whether an output can leave some of an image out. */
bool emlio_image_spec_crops(const emlio_image_spec *spec);

/* Whether `levels` gives uint8, and its views can be rendered by `spec`. */
bool emlio_image_spec_is_levels_of(const emlio_image_spec *levels, const emlio_image_spec *spec);

/* Sets `shape` and returns true if every output has the same one. */
bool emlio_image_spec_shape(const emlio_image_spec *spec, int64_t shape[3]);

/* The same for the height and width alone. */
bool emlio_image_spec_sides(const emlio_image_spec *spec, int64_t sides[2]);

/* One direction of a view, before flipping. `length` source pixels from `start` are resized to
 * `scaled`. The output holds `padding` zeros, `count` of those pixels from `first`, then zeros. */
typedef struct emlio_axis {
    int32_t start, length, scaled;
    int32_t padding, first, count;
} emlio_axis;

/* What one output shows of one image. */
typedef struct emlio_view {
    int32_t source_height, source_width;
    float crop[4]; /* top, left, height and width in source pixels, before flipping */
    bool flipped;
    int64_t shape[3]; /* of the output, in the spec's layout */
    emlio_axis rows, columns;
} emlio_view;

/* Works out a view from an image's size and a key from emlio_draw_view_key. EMLIO_EDATA if the
 * output would be empty or absurdly large. */
emlio_status emlio_image_view(const emlio_image_spec *spec, uint64_t view_key, int32_t height,
                              int32_t width, emlio_view *view, emlio_error *err);

/* The sides of the output, whatever the layout. */
int32_t emlio_view_height(const emlio_image_spec *spec, const emlio_view *view);
int32_t emlio_view_width(const emlio_image_spec *spec, const emlio_view *view);

/* Moves a box (left, top, right, bottom) from source pixels to output pixels, flip included, and
 * clips it to the part of the image that the output shows. False if no area is left. */
bool emlio_view_map_box(const emlio_image_spec *spec, const emlio_view *view, double box[4]);

/* The source pixels that a view depends on, with the resize filter's margin. */
emlio_box emlio_image_region(const emlio_image_spec *spec, const emlio_view *view);

/* Decoders and scratch memory, kept from one image to the next. One thread at a time. */
typedef struct emlio_renderer emlio_renderer;

emlio_renderer *emlio_renderer_new(void);
/* Accepts NULL. */
void emlio_renderer_free(emlio_renderer *renderer);

/* Lets emlio_renderer_check_ordinary read each file's codes only once. It borrows `set`. */
void emlio_renderer_use_validated(emlio_renderer *renderer, emlio_validated_jpegs *set);

/* Recognises an image by content and reads its size, after EXIF rotation if `exif`. Borrows
 * `encoded` until the next open. Bad bytes are EMLIO_EDATA, saying what they really are. */
emlio_status emlio_renderer_open(emlio_renderer *renderer, emlio_span encoded, bool exif,
                                 int32_t *height, int32_t *width, emlio_error *err);

/* Where a spliced file lies in the image that it was cut from. */
typedef struct emlio_image_part {
    int32_t height, width; /* of that image */
    int32_t top, left;
} emlio_image_part;

/* Opens such a file. Views are then of the whole image, and must need no pixels outside the part.
 */
emlio_status emlio_renderer_open_part(emlio_renderer *renderer, emlio_span encoded,
                                      emlio_image_part part, emlio_error *err);

/* Whether the open image has over 8 bits a sample, all of which a float output keeps. */
bool emlio_renderer_is_deep(const emlio_renderer *renderer);

/* The pixels of the open file that a view depends on. EMLIO_ESOURCE if it lacks some. */
emlio_status emlio_renderer_locate(const emlio_renderer *renderer, const emlio_image_spec *spec,
                                   const emlio_view *view, emlio_box *stored, emlio_error *err);

/* Whether the open image is an upright JPEG that all decoders agree on, judging by its headers,
 * markers and codes. If it is, it is closed; if not, it can be rendered. */
emlio_status emlio_renderer_check_ordinary(emlio_renderer *renderer, bool *ordinary,
                                           emlio_error *err);

/* Writes the view of the open image to `out`, and nothing past it. At most once for each open. */
emlio_status emlio_renderer_render(emlio_renderer *renderer, const emlio_image_spec *spec,
                                   const emlio_view *view, void *out, emlio_error *err);

/* Writes the numbers that `mask` stores to `out`, [height, width] of the view that `spec` takes of
 * `image`: nearest neighbours, with `fill` for padding. The image is read only for its EXIF
 * orientation, which the mask follows. A mask is EMLIO_EDATA if it is lossy, in its alpha channel,
 * or of another size than the stored image. So is one of colours; but with `colours`, each number
 * holds red, green and blue in its lowest bytes. It needs no open image, and leaves none. */
emlio_status emlio_renderer_render_mask(emlio_renderer *renderer, const emlio_image_spec *spec,
                                        const emlio_view *view, emlio_span image, emlio_span mask,
                                        bool colours, int64_t fill, int64_t *out, emlio_error *err);

#endif
