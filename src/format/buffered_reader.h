/* A window that moves over one file, for walking headers. It grows while they are close together
 * and shrinks when they are far apart, so that large payloads are never read. */
#ifndef EMLIO_FORMAT_BUFFERED_READER_H
#define EMLIO_FORMAT_BUFFERED_READER_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"

/* How much of a file's start recognition has at hand. */
#define EMLIO_HEAD_BYTES (4 * EMLIO_KIB)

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

/* A file as recognition sees it. All but its head is read only if that is asked for. */
typedef struct emlio_file_view {
    const char *name;
    uint64_t size;   /* UINT64_MAX if it is not known */
    emlio_span head; /* at least EMLIO_HEAD_BYTES, or all of the file */
    /* The rest is zeros in the view of a decoded head. */
    emlio_reader *reader;
    /* Opens the file whose path is this one's, less `cut` bytes, plus `suffix`. `*sidecar` is NULL
     * if there is none, and is valid until the next call. */
    emlio_status (*open_sidecar)(struct emlio_file_view *file, size_t cut, const char *suffix,
                                 emlio_reader **sidecar);
    /* Decodes the start; EMLIO_END if there may be more. NULL unless the file begins as compressed
     * data or UTF-16 text does. */
    emlio_status (*decode_head)(struct emlio_file_view *file, emlio_bytes *head, emlio_error *err);
    emlio_status status; /* of the first read that failed */
    emlio_error *err;
} emlio_file_view;

/* Zeros stand for bytes that are not there, or cannot be read. */
void emlio_file_view_read(emlio_file_view *file, uint64_t offset, size_t size, uint8_t *into);

/* Reads the last `size` bytes, in the same way. */
void emlio_file_view_tail(emlio_file_view *file, size_t size, uint8_t *into);

#endif
