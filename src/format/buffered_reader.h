/* A window that moves over one file, for walking headers. It grows while they are close together
 * and shrinks when they are far apart, so that large payloads are never read. */
#ifndef EMLIO_FORMAT_BUFFERED_READER_H
#define EMLIO_FORMAT_BUFFERED_READER_H

#include "base/bytes.h"
#include "base/error.h"

/* Fill in the first four members and leave the rest zero. */
typedef struct emlio_reader {
    /* Reads exactly `size` bytes or fails. */
    emlio_status (*read)(void *context, uint64_t offset, size_t size, uint8_t *into,
                         emlio_error *err);
    void *context;
    uint64_t file_size;
    bool streaming; /* a read costs a round trip, so read far ahead, payloads and all */

    size_t between; /* set by a format that knows how many bytes lie between two payloads */
    emlio_bytes window;
    uint64_t window_offset, last_end;
} emlio_reader;

/* Points at bytes that the caller knows to lie within the file. Valid until the next call. */
emlio_status emlio_reader_peek(emlio_reader *reader, uint64_t offset, size_t size,
                               const uint8_t **data, emlio_error *err);

/* The same for at least `size` bytes, or all that are left, and any more that have been read. */
emlio_status emlio_reader_view(emlio_reader *reader, uint64_t offset, uint64_t size,
                               emlio_span *view, emlio_error *err);

/* Whether a peek would need no read. */
static inline bool emlio_reader_holds(const emlio_reader *reader, uint64_t offset, uint64_t size)
{
    return reader->window.data && offset >= reader->window_offset &&
           offset + size <= reader->window_offset + reader->window.size;
}

void emlio_reader_free(emlio_reader *reader);

#endif
