/* One of a client's connections to a daemon: the handshake, then replies. It turns bytes into
 * events, and knows nothing of requests. One thread. */
#ifndef EMLIO_RPC_CONNECTION_H
#define EMLIO_RPC_CONNECTION_H

#include "rpc/credentials.h"
#include "wire/read_msg.h"

/* What all of a client's streams ask for. */
typedef struct emlio_stream_setup {
    emlio_open open;
    emlio_credentials *credentials;
    emlio_buffer_pool *pool;
    bool fast; /* so much is arriving that packets are large, and each is worth waking for */
} emlio_stream_setup;

typedef struct emlio_stream {
    emlio_channel channel;
    const emlio_stream_setup *setup;
    enum {
        EMLIO_STREAM_GREETING,
        EMLIO_STREAM_OPENING,
        EMLIO_STREAM_READY,
        EMLIO_STREAM_RECEIVING,
    } state;
    int64_t asked_at, rtt;
    bool has_clock;
    int64_t clock_lead; /* the time in the daemon's greeting, less ours when that arrived */
    /* After a failure: it was the daemon's considered answer, or the peer is not a daemon. */
    bool refused, foreign;
    bool crops;     /* the daemon takes them in a request */
    uint64_t heard; /* bytes that the owner has not yet taken note of */

    emlio_data_head reply;
    emlio_buffer *buffer;
    uint64_t received, consumed;
    uint32_t row;
} emlio_stream;

typedef struct emlio_stream_event {
    enum {
        EMLIO_STREAM_IDLE, /* nothing more until epoll says so */
        EMLIO_STREAM_INDEXING,
        EMLIO_STREAM_OPENED,
        EMLIO_STREAM_REPLY,  /* `stream->reply` is set; its items follow */
        EMLIO_STREAM_ITEM,   /* it has arrived, and has not been checked */
        EMLIO_STREAM_LANDED, /* that was the reply's last item */
    } kind;
    uint64_t done, total; /* INDEXING */
    emlio_span body;      /* OPENED */
    uint32_t row;         /* ITEM */
    emlio_sample item;    /* ITEM; its buffer is borrowed */
} emlio_stream_event;

/* Takes `fd`, a socket that is connecting to `host`, on failure too. */
emlio_status emlio_stream_open(emlio_stream *stream, int fd, const char *host, int epoll,
                               const emlio_stream_setup *setup, emlio_error *err);

/* After a failure, close the stream. */
emlio_status emlio_stream_next(emlio_stream *stream, emlio_stream_event *event, emlio_error *err);

void emlio_stream_close(emlio_stream *stream);

#endif
