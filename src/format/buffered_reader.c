#include "format/buffered_reader.h"

#include "base/util.h"

#define SMALLEST_WINDOW (4 * EMLIO_KIB)
#define LARGEST_WINDOW (256 * EMLIO_KIB)
#define FAR_APART (16 * EMLIO_KIB)
#define STREAMING_WINDOW (8 * EMLIO_MIB)

static uint64_t next_size(const emlio_scanner *scanner, uint64_t offset)
{
    uint64_t size = scanner->window.size;
    if (scanner->streaming)
        return offset > scanner->last_end + STREAMING_WINDOW
                   ? SMALLEST_WINDOW
                   : EMLIO_CLAMP(8 * size, SMALLEST_WINDOW, STREAMING_WINDOW);
    if (offset > scanner->last_end + FAR_APART)
        return scanner->between ? scanner->between : SMALLEST_WINDOW;
    return EMLIO_CLAMP(2 * size, SMALLEST_WINDOW, LARGEST_WINDOW);
}

static emlio_status move_window(emlio_scanner *scanner, uint64_t offset, size_t size,
                                emlio_error *err)
{
    emlio_bytes *window = &scanner->window;
    uint64_t wanted = next_size(scanner, offset), kept = 0;
    wanted = EMLIO_CLAMP(wanted, size, scanner->file_size - offset);
    if (emlio_scanner_holds(scanner, offset, 1)) {
        kept = scanner->window_offset + window->size - offset;
        memmove(window->data, window->data + (window->size - kept), kept);
    }
    window->size = kept;
    scanner->window_offset = offset;
    uint8_t *into = emlio_bytes_extend(window, wanted - kept);
    if (!into)
        return emlio_fail_memory(err);
    emlio_status rc = scanner->read(scanner->context, offset + kept, wanted - kept, into, err);
    if (rc != EMLIO_OK)
        window->size = 0;
    return rc;
}

emlio_status emlio_scanner_peek(emlio_scanner *scanner, uint64_t offset, size_t size,
                                const uint8_t **data, emlio_error *err)
{
    if (!emlio_scanner_holds(scanner, offset, size)) {
        emlio_status rc = move_window(scanner, offset, size, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    scanner->last_end = offset + size;
    *data = scanner->window.data + (offset - scanner->window_offset);
    return EMLIO_OK;
}

emlio_status emlio_scanner_view(emlio_scanner *scanner, uint64_t offset, uint64_t size,
                                emlio_span *view, emlio_error *err)
{
    *view = (emlio_span){0};
    size = EMLIO_MIN(size, scanner->file_size - offset);
    emlio_status rc = emlio_scanner_peek(scanner, offset, size, &view->data, err);
    if (rc == EMLIO_OK) {
        scanner->last_end = scanner->window_offset + scanner->window.size;
        view->size = scanner->last_end - offset;
    }
    return rc;
}

void emlio_scanner_free(emlio_scanner *scanner)
{
    emlio_bytes_free(&scanner->window);
}
