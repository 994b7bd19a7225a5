/* Calls: questions about a dataset's files and cache, one at a time on a connection
 * (docs/internals/protocol.md). Writers append a whole frame; readers take a frame's body. No I/O.
 */
#ifndef EMLIO_WIRE_CALLS_H
#define EMLIO_WIRE_CALLS_H

#include "dataset/block_range.h"
#include "wire/frame.h"

#define EMLIO_MAX_ANSWER (2 * EMLIO_GIB)

/* The numbers are sent. */
typedef enum emlio_op {
    EMLIO_OP_LIST = 1,
    EMLIO_OP_FETCH = 2,      /* from wherever the bytes are */
    EMLIO_OP_FETCH_OWN = 3,  /* the daemon is to act as their owner */
    EMLIO_OP_FETCH_HELD = 4, /* only if it has them */
    EMLIO_OP_STATUS = 5,
    EMLIO_OP_HOLDINGS = 6,
    EMLIO_OP_ADMIN = 7,
    EMLIO_OP_STATS = 8,   /* of the whole daemon */
    EMLIO_OP_SOURCES = 9, /* how the files make up the dataset, for a daemon in front of this one */
    EMLIO_OP_TRACE = 10,  /* whether daemons in front of each other form a loop */
} emlio_op;

void emlio_write_call(emlio_bytes *out, emlio_op op, emlio_span argument);
/* Leaves the argument. 0 if there is no op. */
unsigned emlio_take_op(emlio_span *body);

void emlio_write_fetch(emlio_bytes *out, emlio_op op, emlio_block_range *const *ranges,
                       size_t count);

/* What a fetch says of one range. */
typedef struct emlio_block_request {
    emlio_span name;
    uint64_t stamp, offset;
    uint32_t size;
} emlio_block_request;

/* False unless it is whole, not empty and within one block. */
bool emlio_take_block_request(emlio_span *argument, emlio_block_request *request);

/* Begin with an empty `out`, append the result, then end. A failure replaces the result. */
void emlio_answer_begin(emlio_bytes *out);
void emlio_answer_end(emlio_bytes *out, const emlio_error *failure);

/* Leaves the result, or returns the daemon's failure. */
emlio_status emlio_read_answer(emlio_span *body, emlio_error *err);

typedef struct emlio_sources_answer {
    uint64_t digest;
    emlio_span root_name;
    emlio_span sources; /* each is sized */
    emlio_span links;   /* each is a sized name and a varint */
} emlio_sources_answer;

emlio_status emlio_read_sources(emlio_span result, emlio_sources_answer *answer, emlio_error *err);

/* Copies the ranges that a fetch's result has, and sets the state of all. */
emlio_status emlio_read_fetched(emlio_span result, emlio_block_range *const *ranges, size_t count,
                                emlio_error *err);

#endif
