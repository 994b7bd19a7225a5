/* Reads messages, and trusts nothing in them. Any thread. */
#ifndef EMLIO_PUSH_DECODE_H
#define EMLIO_PUSH_DECODE_H

#include "push/message.h"

typedef struct emlio_message {
    emlio_envelope envelope;
    emlio_error failure;  /* the sender's; if its status is not EMLIO_OK, there is no more */
    emlio_raw_batch *raw; /* whose items do not yet know their shards and records */
    uint64_t *indexes;    /* the sender's number for each of them */
    uint64_t bytes;
    emlio_manifest manifest; /* of message 0 */
} emlio_message;

/* Copies what it needs of `bytes`, and checks every CRC. Clear the message, on failure too. */
emlio_status emlio_message_decode(emlio_span bytes, emlio_buffer_pool *pool, emlio_message *message,
                                  emlio_error *err);
void emlio_message_clear(emlio_message *message);

#endif
