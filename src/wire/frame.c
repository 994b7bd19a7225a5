#include "wire/frame.h"

#include "base/hash.h"
#include "base/util.h"

enum {
    TYPE_AT = 4,
    SIZE_AT = 8,
    BODY_CRC_AT = 12,
    HEADER_CRC_AT = 16
};

static const uint8_t magic[] = {'E', 'M', 'L', 'I'};

size_t emlio_frame_begin(emlio_bytes *out)
{
    size_t start = out->size;
    emlio_bytes_extend(out, EMLIO_FRAME_HEADER);
    return start;
}

void emlio_frame_end(emlio_bytes *out, size_t start, emlio_frame_type type)
{
    if (out->failed)
        return;
    uint8_t *header = out->data + start;
    size_t size = out->size - start - EMLIO_FRAME_HEADER;
    memcpy(header, magic, sizeof magic);
    emlio_store32(header + TYPE_AT, type);
    emlio_store32(header + SIZE_AT, (uint32_t)size);
    emlio_store32(header + BODY_CRC_AT, emlio_crc32c(0, header + EMLIO_FRAME_HEADER, size));
    emlio_store32(header + HEADER_CRC_AT, emlio_crc32c(0, header, HEADER_CRC_AT));
}

uint8_t *emlio_frame_space(emlio_frame_reader *reader, size_t *size)
{
    if (reader->filled < EMLIO_FRAME_HEADER) {
        *size = EMLIO_FRAME_HEADER - reader->filled;
        return reader->header + reader->filled;
    }
    size_t done = reader->filled - EMLIO_FRAME_HEADER;
    *size = reader->body.size - done;
    return reader->body.data + done;
}

bool emlio_frame_has_magic(const emlio_frame_reader *reader)
{
    return memcmp(reader->header, magic, EMLIO_MIN(reader->filled, sizeof magic)) == 0;
}

static emlio_status begin_body(emlio_frame_reader *reader, emlio_error *err)
{
    const uint8_t *header = reader->header;
    if (emlio_load32(header + HEADER_CRC_AT) != emlio_crc32c(0, header, HEADER_CRC_AT) ||
        emlio_load32(header + TYPE_AT) == 0)
        return emlio_fail(err, EMLIO_ESOURCE, "a frame's header was damaged in transit");
    size_t size = emlio_load32(header + SIZE_AT);
    reader->too_large = size > reader->limit;
    if (reader->too_large)
        return emlio_fail(err, EMLIO_ESOURCE, "a frame of %zu bytes is over the limit of %zu", size,
                          reader->limit);
    reader->body.size = 0;
    return emlio_bytes_extend(&reader->body, size) ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_frame_filled(emlio_frame_reader *reader, size_t size, emlio_frame *frame,
                                emlio_error *err)
{
    frame->type = 0;
    reader->filled += size;
    if (!emlio_frame_has_magic(reader))
        return emlio_fail(err, EMLIO_ESOURCE, "the peer does not speak EMLIO's protocol");
    if (reader->filled < EMLIO_FRAME_HEADER)
        return EMLIO_OK;
    if (reader->filled == EMLIO_FRAME_HEADER) {
        emlio_status rc = begin_body(reader, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    if (reader->filled < EMLIO_FRAME_HEADER + reader->body.size)
        return EMLIO_OK;
    if (emlio_load32(reader->header + BODY_CRC_AT) !=
        emlio_crc32c(0, reader->body.data, reader->body.size))
        return emlio_fail(err, EMLIO_ESOURCE, "a frame's body was damaged in transit");
    *frame = (emlio_frame){emlio_load32(reader->header + TYPE_AT), emlio_bytes_span(&reader->body)};
    reader->filled = 0;
    return EMLIO_OK;
}
