/* The message that carries one batch (docs/reference/push.md). No I/O; any thread. */
#ifndef EMLIO_PUSH_MESSAGE_H
#define EMLIO_PUSH_MESSAGE_H

#include "loader/pipeline.h"

#define EMLIO_PUSH_MAX_MESSAGE EMLIO_GIB
enum {
    EMLIO_PUSH_VERSION = 1,
    EMLIO_PUSH_HIGH_WATER_MARK = 16,
    EMLIO_PUSH_MAX_STREAMS = 64,
    EMLIO_PUSH_CRC_BYTES = 4 /* at a message's end */
};

/* A sender numbers its messages to one receiver from 0, through all epochs. Message n travels on
 * connection n mod `streams`, so each connection's next message is known. */
typedef struct emlio_envelope {
    uint64_t sender; /* drawn when it starts */
    uint64_t rank, world_size, batch_size, seed, epochs, steps, streams;
    uint64_t epoch, step; /* only these differ from one message to the next */
} emlio_envelope;

typedef struct emlio_envelope_key {
    const char *name;
    size_t offset;
    uint64_t min, max;
} emlio_envelope_key;

enum {
    EMLIO_ENVELOPE_KEYS = sizeof(emlio_envelope) / sizeof(uint64_t)
};

/* clang-format off */
#define EMLIO_ENVELOPE_KEY(name, min, max) {#name, offsetof(emlio_envelope, name), min, max}
/* clang-format on */
static const emlio_envelope_key emlio_envelope_keys[EMLIO_ENVELOPE_KEYS] = {
    EMLIO_ENVELOPE_KEY(sender, 0, UINT64_MAX),
    EMLIO_ENVELOPE_KEY(rank, 0, EMLIO_MAX_WORLD - 1),
    EMLIO_ENVELOPE_KEY(world_size, 1, EMLIO_MAX_WORLD),
    EMLIO_ENVELOPE_KEY(batch_size, 1, EMLIO_MAX_BATCH),
    EMLIO_ENVELOPE_KEY(seed, 0, UINT64_MAX),
    EMLIO_ENVELOPE_KEY(epochs, 1, INT32_MAX),
    EMLIO_ENVELOPE_KEY(steps, 1, UINT32_MAX),
    EMLIO_ENVELOPE_KEY(streams, 1, EMLIO_PUSH_MAX_STREAMS),
    EMLIO_ENVELOPE_KEY(epoch, 0, INT32_MAX),
    EMLIO_ENVELOPE_KEY(step, 0, UINT32_MAX),
};

static inline uint64_t emlio_envelope_number(const emlio_envelope *envelope)
{
    return envelope->epoch * envelope->steps + envelope->step;
}

typedef struct emlio_encoded_message {
    emlio_buffer *buffer; /* yours to release */
    size_t size;
} emlio_encoded_message;

/* Message 0 describes the dataset too. Class folders give labels only if it `has_classes`. */
emlio_status emlio_message_encode(const emlio_envelope *envelope, const emlio_manifest *manifest,
                                  bool has_classes, const emlio_raw_batch *raw,
                                  emlio_buffer_pool *pool, emlio_encoded_message *packed,
                                  emlio_error *err);

/* Says why the envelope's batch, and all after it, will not come. */
emlio_status emlio_message_encode_failure(const emlio_envelope *envelope,
                                          const emlio_error *failure, emlio_buffer_pool *pool,
                                          emlio_encoded_message *packed, emlio_error *err);

typedef struct emlio_message {
    emlio_envelope envelope;
    emlio_error failure;  /* the sender's; if its status is not EMLIO_OK, there is no more */
    emlio_raw_batch *raw; /* whose samples do not yet know their shards and records */
    uint64_t *indexes;    /* the sender's number for each of them */
    uint64_t bytes;
    emlio_manifest manifest; /* of message 0 */
} emlio_message;

/* Trusts nothing in the message. Copies what it needs of `bytes`, and checks every CRC. Clear the
 * message, on failure too. */
emlio_status emlio_message_decode(emlio_span bytes, emlio_buffer_pool *pool, emlio_message *message,
                                  emlio_error *err);
void emlio_message_clear(emlio_message *message);

#endif
