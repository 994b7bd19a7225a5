/* A window that moves over one file, for walking headers. It grows while they are close together
 * and shrinks when they are far apart, so that large payloads are never read. */
#ifndef EMLIO_FORMAT_SCANNER_H
#define EMLIO_FORMAT_SCANNER_H

#include "base/bytes.h"
#include "base/error.h"

/* Fill in the first three members and leave the rest zero. */
typedef struct emlio_scanner {
    /* Reads exactly `size` bytes or fails. */
    emlio_status (*read)(void *context, uint64_t offset, size_t size, uint8_t *into,
                         emlio_error *err);
    void *context;
    uint64_t file_size;

    emlio_bytes window;
    uint64_t window_offset, last_end;
} emlio_scanner;

/* Points at bytes that the caller knows to lie within the file. Valid until the next call. */
emlio_status emlio_scanner_peek(emlio_scanner *scanner, uint64_t offset, size_t size,
                                const uint8_t **data, emlio_error *err);

void emlio_scanner_free(emlio_scanner *scanner);

#endif
