/* What an image format provides. sniff.c lists the formats. */
#ifndef EMLIO_IMAGE_DECODER_H
#define EMLIO_IMAGE_DECODER_H

#include "base/error.h"
#include "image/stage.h"
#include "plan/random_draws.h"

enum {
    /* How many rows to decode before passing them on: few enough to stay in the nearest cache. */
    EMLIO_STRIP_ROWS = 8
};

/* What a file stores for each pixel, alpha aside. */
typedef enum emlio_pixel_content {
    EMLIO_COLOURS,      /* RGB pixels show all of it */
    EMLIO_DEEP_COLOURS, /* of over 8 bits a channel */
    EMLIO_VALUES,       /* one number: a grey level or a palette index */
    EMLIO_SIGNED_VALUES,
} emlio_pixel_content;

typedef struct emlio_image_header {
    int32_t height, width; /* as stored */
    emlio_span exif;       /* empty if there is none; valid until the decoder is closed */
    emlio_pixel_content content;
    uint16_t deep_white; /* the level of white if that is over 255, and otherwise 0 */
    bool alpha;          /* pixels and values come with it in their fourth byte */
    bool lossy;          /* its compression may have changed the values */
} emlio_image_header;

/* The pixels of `region` are to go to `next`: as 8-bit RGB, unless one of the flags is set. */
typedef struct emlio_decode_request {
    emlio_box region;
    emlio_arena *arena;
    emlio_stage *next;
    bool values; /* as numbers; only for a content of values */
    bool deep;   /* as deep pixels; only with a `deep_white` */
} emlio_decode_request;

/* Each hook gets `state_size` bytes of its own, which are zeros at first. */
typedef struct emlio_decoder {
    size_t state_size;
    /* Reads the header, with nothing allocated by the size that it claims. Borrows `encoded`. The
     * search for EXIF data may be left out unless `exif`. */
    emlio_status (*open)(void *state, emlio_span encoded, bool exif, emlio_image_header *header,
                         emlio_error *err);
    /* A file that is cut short fails whatever the region. At most once. */
    emlio_status (*decode)(void *state, const emlio_decode_request *request, emlio_error *err);
    /* Follows every open, even one that failed. May be NULL. */
    void (*close)(void *state);
} emlio_decoder;

extern const emlio_decoder emlio_decoder_jpeg, emlio_decoder_png, emlio_decoder_webp,
    emlio_decoder_bmp, emlio_decoder_netpbm, emlio_decoder_tiff, emlio_decoder_gif;

/* Whether the open JPEG is one that all decoders agree on: grey or YCbCr of a usual sampling, in
 * one Huffman-coded scan that runs up to the file's end marker, under valid and tidy headers. No
 * pixel is decoded, but the scan's codes are read unless it is `known_valid`. The decode hook may
 * follow only if the file is not ordinary. */
emlio_status emlio_jpeg_check_ordinary(void *state, bool known_valid, emlio_arena *arena,
                                       bool *ordinary, emlio_error *err);

/* Value `i` of a row whose values have 1, 2, 4 or 8 bits, the first in the highest. */
static inline uint32_t emlio_packed_value(const uint8_t *row, size_t i, unsigned bits)
{
    return (uint32_t)row[i * bits / 8] >> (8 - bits - i * bits % 8) & ((1U << bits) - 1);
}

/* An alpha of 16 bits as one byte, in which both small numbers and levels stay apart. */
static inline uint8_t emlio_fold_alpha(uint32_t alpha)
{
    return (uint8_t)(alpha | alpha >> 8);
}

/* Chooses by content. Anything else is EMLIO_EDATA, saying what the bytes are. */
emlio_status emlio_decoder_sniff(emlio_span encoded, const emlio_decoder **decoder,
                                 emlio_error *err);

#endif
