#include "format/scanner.h"

#include "base/util.h"

#define SMALLEST_WINDOW (4 * EMLIO_KIB)
#define LARGEST_WINDOW (512 * EMLIO_KIB)
#define FAR_APART (16 * EMLIO_KIB)

static emlio_status move_window(emlio_scanner *scanner, uint64_t offset, size_t size,
                                emlio_error *err)
{
    uint64_t wanted = offset > scanner->last_end + FAR_APART ? 0 : 2 * scanner->window.size;
    wanted = EMLIO_CLAMP(wanted, SMALLEST_WINDOW, LARGEST_WINDOW);
    wanted = EMLIO_CLAMP(wanted, size, scanner->file_size - offset);
    scanner->window.size = 0;
    scanner->window_offset = offset;
    uint8_t *into = emlio_bytes_extend(&scanner->window, wanted);
    if (!into)
        return emlio_fail_memory(err);
    emlio_status rc = scanner->read(scanner->context, offset, wanted, into, err);
    if (rc != EMLIO_OK)
        scanner->window.size = 0;
    return rc;
}

emlio_status emlio_scanner_peek(emlio_scanner *scanner, uint64_t offset, size_t size,
                                const uint8_t **data, emlio_error *err)
{
    if (!scanner->window.data || offset < scanner->window_offset ||
        offset + size > scanner->window_offset + scanner->window.size) {
        emlio_status rc = move_window(scanner, offset, size, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    scanner->last_end = offset + size;
    *data = scanner->window.data + (offset - scanner->window_offset);
    return EMLIO_OK;
}

void emlio_scanner_free(emlio_scanner *scanner)
{
    emlio_bytes_free(&scanner->window);
}
