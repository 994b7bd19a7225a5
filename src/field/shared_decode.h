/* One decode for all the views of a stored image: those of several fields, and of a sample's
 * copies. The box around their regions is decoded when the first is filled, and kept until the
 * sample is done. An image with one view streams from its decoder instead. */
#ifndef EMLIO_FIELD_SHARED_DECODE_H
#define EMLIO_FIELD_SHARED_DECODE_H

#include "field/field.h"
#include "image/renderer.h"

/* A worker thread's decoded images, of one sample. All zeros is a new one. */
typedef struct emlio_shared_decode {
    emlio_arena arena;
    struct shared_image *images; /* a list, in the arena */
    uint64_t pixels;             /* in all of them */
} emlio_shared_decode;

/* Opens an image field's stored image in the thread's renderer, for that field's view. */
emlio_status emlio_shared_decode_open(emlio_sample_ctx *ctx, const emlio_bound_field *field,
                                      emlio_error *err);

/* After each sample. */
void emlio_shared_decode_reset(emlio_shared_decode *decoded);
/* Frees its memory. */
void emlio_shared_decode_clear(emlio_shared_decode *decoded);

#endif
