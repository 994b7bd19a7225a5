/* Frames: a checked header and a checked body (docs/internals/protocol.md). No I/O. */
#ifndef EMLIO_WIRE_FRAME_H
#define EMLIO_WIRE_FRAME_H

#include "base/bytes.h"
#include "base/error.h"

enum {
    EMLIO_FRAME_HEADER = 20
};

typedef enum emlio_frame_type {
    EMLIO_FRAME_HELLO = 1,
    EMLIO_FRAME_OPEN = 2,
    EMLIO_FRAME_PROGRESS = 3,
    EMLIO_FRAME_OPENED = 4,
    EMLIO_FRAME_ERROR = 5,
    EMLIO_FRAME_READ = 6,
    EMLIO_FRAME_DATA = 7,
    EMLIO_FRAME_CALL = 8,
    EMLIO_FRAME_ANSWER = 9,
} emlio_frame_type;

typedef struct emlio_frame {
    uint32_t type;
    emlio_span body;
} emlio_frame;

/* To write a frame: begin, append the body, then end with what begin returned. */
size_t emlio_frame_begin(emlio_bytes *out);
void emlio_frame_end(emlio_bytes *out, size_t start, emlio_frame_type type);

/* Set `limit` and leave the rest zero. Free `body` at the end. It never asks for a byte beyond the
 * frame. */
typedef struct emlio_frame_reader {
    size_t limit; /* on a body's size */
    uint8_t header[EMLIO_FRAME_HEADER];
    size_t filled; /* of header and body together */
    emlio_bytes body;
    bool too_large; /* after a failure: the header was valid, but over the limit */
} emlio_frame_reader;

/* Where the next bytes belong, and how many are wanted there. */
uint8_t *emlio_frame_space(emlio_frame_reader *reader, size_t *size);

/* Takes note of `size` bytes put there. `frame->type` is 0 until a frame is whole; its body is
 * valid until the reader is next used. A failure is final. */
emlio_status emlio_frame_filled(emlio_frame_reader *reader, size_t size, emlio_frame *frame,
                                emlio_error *err);

/* Whether what has been read so far begins as a frame does. */
bool emlio_frame_has_magic(const emlio_frame_reader *reader);

#endif
