#include "format/buffered_reader.h"

#define MIN_WINDOW (4 * EMLIO_KIB)
#define MAX_WINDOW (256 * EMLIO_KIB)
#define FAR_APART (16 * EMLIO_KIB)
#define STREAMING_WINDOW (8 * EMLIO_MIB)

static uint64_t next_size(const emlio_reader *reader, uint64_t offset)
{
    uint64_t size = reader->window.size;
    if (reader->streaming && offset > reader->last_end + STREAMING_WINDOW)
        return MIN_WINDOW;
    if (reader->streaming)
        return EMLIO_CLAMP(8 * size, MIN_WINDOW, STREAMING_WINDOW);
    if (offset > reader->last_end + FAR_APART)
        return reader->between ? reader->between : MIN_WINDOW;
    return EMLIO_CLAMP(2 * size, MIN_WINDOW, MAX_WINDOW);
}

static emlio_status move_window(emlio_reader *reader, uint64_t offset, size_t size,
                                emlio_error *err)
{
    emlio_bytes *window = &reader->window;
    uint64_t wanted = next_size(reader, offset), kept = 0;
    wanted = EMLIO_CLAMP(wanted, size, reader->file_size - offset);
    if (emlio_reader_holds(reader, offset, 1)) {
        kept = reader->window_offset + window->size - offset;
        memmove(window->data, window->data + (window->size - kept), kept);
    }
    window->size = kept;
    reader->window_offset = offset;
    uint8_t *into = emlio_bytes_extend(window, wanted - kept);
    if (!into)
        return emlio_fail_memory(err);
    emlio_status rc = reader->read(reader->context, offset + kept, wanted - kept, into, err);
    if (rc != EMLIO_OK)
        window->size = 0;
    return rc;
}

emlio_status emlio_reader_peek(emlio_reader *reader, uint64_t offset, size_t size,
                               const uint8_t **data, emlio_error *err)
{
    if (!emlio_reader_holds(reader, offset, size)) {
        emlio_status rc = move_window(reader, offset, size, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    reader->last_end = offset + size;
    *data = reader->window.data + (offset - reader->window_offset);
    return EMLIO_OK;
}

emlio_status emlio_reader_view(emlio_reader *reader, uint64_t offset, uint64_t size,
                               emlio_span *view, emlio_error *err)
{
    *view = (emlio_span){0};
    size = EMLIO_MIN(size, reader->file_size - offset);
    emlio_status rc = emlio_reader_peek(reader, offset, size, &view->data, err);
    if (rc == EMLIO_OK) {
        reader->last_end = reader->window_offset + reader->window.size;
        view->size = reader->last_end - offset;
    }
    return rc;
}

void emlio_reader_free(emlio_reader *reader)
{
    emlio_bytes_free(&reader->window);
}

void emlio_file_view_read(emlio_file_view *file, uint64_t offset, size_t size, uint8_t *into)
{
    memset(into, 0, size);
    if (!file->reader || file->status != EMLIO_OK || offset >= file->size)
        return;
    const uint8_t *bytes;
    size = EMLIO_MIN(size, file->size - offset);
    file->status = emlio_reader_peek(file->reader, offset, size, &bytes, file->err);
    if (file->status == EMLIO_OK)
        memcpy(into, bytes, size);
}

void emlio_file_view_tail(emlio_file_view *file, size_t size, uint8_t *into)
{
    emlio_file_view_read(file, file->size - EMLIO_MIN(file->size, size), size, into);
}
