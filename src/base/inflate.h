/* Decompresses gzip, of any number of members, and zlib. Their checksums are checked. */
#ifndef EMLIO_BASE_INFLATE_H
#define EMLIO_BASE_INFLATE_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_inflation {
    /* Gives the input from `offset` on: at least 128 KiB of it, or all that is left. */
    emlio_status (*fetch)(void *context, uint64_t offset, emlio_span *input, emlio_error *err);
    /* Takes the next output. Any status but EMLIO_OK ends the work, and is returned. */
    emlio_status (*store)(void *context, emlio_span output, emlio_error *err);
    void *context;
    uint64_t input_size;
} emlio_inflation;

bool emlio_is_gzip(emlio_span head);
bool emlio_is_zlib(emlio_span head);

/* EMLIO_EDATA, giving the offset, if the input is damaged or cut short. The same for output that is
 * over the limits on both inflated size and ratio. */
emlio_status emlio_inflate(const emlio_inflation *work, emlio_error *err);

/* Appends to `output`. EMLIO_EDATA too if there would be more than `limit` bytes, or than the limit
 * on inflated size. */
emlio_status emlio_inflate_span(emlio_span input, uint64_t limit, emlio_bytes *output,
                                emlio_error *err);

#endif
