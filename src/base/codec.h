/* Decompression. Each codec is a few calls to its library, and a row of the table in codec.c. The
 * checksums that a stream carries are checked. Any thread. */
#ifndef EMLIO_BASE_CODEC_H
#define EMLIO_BASE_CODEC_H

#include "base/bytes.h"
#include "base/error.h"

typedef enum emlio_codec_result {
    EMLIO_CODEC_MORE,
    EMLIO_CODEC_END, /* of one stream, which another may follow */
    EMLIO_CODEC_DAMAGED,
    EMLIO_CODEC_BAD_CHECKSUM,
    EMLIO_CODEC_LARGE_WINDOW, /* it would take more memory than the limit on inflated size */
    EMLIO_CODEC_NO_MEMORY,
} emlio_codec_result;

typedef struct emlio_codec_io {
    emlio_span input; /* like the room, at most 1 GiB */
    uint8_t *output;
    size_t room;
    ptrdiff_t used; /* below 0 to give back earlier input that lay beyond the stream's end */
    size_t made;
} emlio_codec_io;

typedef struct emlio_codec {
    const char *description;            /* of a file in it, as in "gzip data" */
    const char *const *extensions;      /* ending in NULL */
    bool (*detect)(emlio_span head);    /* NULL if its streams have no header */
    void *(*open)(uint64_t max_window); /* the state for one stream, or NULL */
    emlio_codec_result (*step)(void *state, emlio_codec_io *io);
    void (*close)(void *state);
    void *(*copy)(const void *state); /* to go on from later, or NULL; only deflate has this */
} emlio_codec;

extern const emlio_codec emlio_codec_gzip, emlio_codec_zlib, emlio_codec_deflate, emlio_codec_zstd,
    emlio_codec_xz, emlio_codec_bzip2;

/* The codec whose header this begins with, or NULL. */
const emlio_codec *emlio_codec_detect(emlio_span head);

/* The length of the codec's extension that a file's name ends in, in any case; or 0. */
size_t emlio_codec_extension_length(const char *name);

typedef struct emlio_decompression {
    const emlio_codec *codec;
    /* Gives the input from `offset` on: at least 128 KiB of it, or all that is left. */
    emlio_status (*fetch)(void *context, uint64_t offset, emlio_span *input, emlio_error *err);
    /* Takes the next output. Any status but EMLIO_OK ends the work, and is returned. */
    emlio_status (*store)(void *context, emlio_span output, emlio_error *err);
    void *context;
    uint64_t input_size;
    bool head_only; /* `store` will soon stop it, so a large window is never filled */
} emlio_decompression;

/* Decodes every stream of the input. EMLIO_EDATA, giving the offset, if it is damaged or cut short.
 * The same for output that is over the limits on both inflated size and ratio. */
emlio_status emlio_decompress(const emlio_decompression *work, emlio_error *err);

/* Appends to `output`. EMLIO_EDATA too if there would be more than `limit` bytes, or than the limit
 * on inflated size. */
emlio_status emlio_decompress_span(const emlio_codec *codec, emlio_span input, uint64_t limit,
                                   emlio_bytes *output, emlio_error *err);

/* For output whose size is known, and has been checked against the limits. EMLIO_EDATA too if it
 * turns out to have another. */
emlio_status emlio_decompress_into(const emlio_codec *codec, emlio_span input, uint8_t *output,
                                   size_t size, emlio_error *err);

#endif
