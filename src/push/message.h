/* The message that carries one batch (docs/reference/push.md). No I/O. */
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
    uint64_t least, most;
} emlio_envelope_key;

enum {
    EMLIO_ENVELOPE_KEYS = sizeof(emlio_envelope) / sizeof(uint64_t)
};

#define EMLIO_ENVELOPE_KEY(name, least, most)                                                      \
    {                                                                                              \
#name, offsetof(emlio_envelope, name), least, most                                         \
    }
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

#endif
