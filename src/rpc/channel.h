/* Frames over a transport. Clients and servers both use it, each on one thread. */
#ifndef EMLIO_RPC_CHANNEL_H
#define EMLIO_RPC_CHANNEL_H

#include "net/tls_session.h"
#include "wire/frame.h"

/* To open one, set `transport` and `reader.limit`. All zeros is a closed one. */
typedef struct emlio_channel {
    emlio_transport *transport;
    emlio_frame_reader reader;
    emlio_bytes out; /* frames to send */
    size_t out_sent;
} emlio_channel;

void emlio_channel_close(emlio_channel *self);

/* These two do what they can without blocking. `frame->type` is 0 if none is whole yet. */
emlio_status emlio_channel_next(emlio_channel *self, emlio_frame *frame, emlio_error *err);
/* Sends `out`, but not before TLS is up. It has all gone when `out.size` is 0. */
emlio_status emlio_channel_flush(emlio_channel *self, emlio_error *err);

static inline bool emlio_channel_readable(const emlio_channel *self)
{
    return self->transport && emlio_transport_state_of(self->transport).readable;
}

static inline bool emlio_channel_writable(const emlio_channel *self)
{
    return emlio_transport_state_of(self->transport).writable;
}

#endif
