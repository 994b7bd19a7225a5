/* A client's connection to a daemon. It resolves the name, tries each address, shakes hands, and
 * then turns what arrives into events. When to connect, what to ask and how long to wait is left to
 * its users: source/daemon_client, source/rank_peers and rpc/peer_table. One thread. */
#ifndef EMLIO_RPC_CONNECTION_H
#define EMLIO_RPC_CONNECTION_H

#include "net/resolver.h"
#include "rpc/credentials.h"
#include "wire/read_msg.h"

/* What all of a client's connections share. */
typedef struct emlio_conn_setup {
    emlio_open open;
    emlio_credentials *credentials;
    emlio_poller *poller;    /* with NULL, a step may wait briefly for a look-up */
    emlio_buffer_pool *pool; /* for samples */
    bool fast; /* so much is arriving that packets are large, and each is worth waking for */
} emlio_conn_setup;

/* What the connections to one host share. Set `address`, and clear `resolver` at the end. */
typedef struct emlio_endpoint {
    emlio_address address;
    emlio_resolver resolver;
    unsigned greeted;    /* open connections that have had a HELLO; their address stays in use */
    unsigned moves;      /* from one address to the next */
    emlio_error failure; /* at an address where something answered, unless its status is OK */
} emlio_endpoint;

/* All zeros is a closed one. Write requests to `channel.out`, and flush it. */
typedef struct emlio_conn {
    emlio_channel channel;
    enum {
        EMLIO_CONN_CLOSED,
        EMLIO_CONN_RESOLVING,
        EMLIO_CONN_GREETING,
        EMLIO_CONN_OPENING,
        EMLIO_CONN_READY,
        EMLIO_CONN_RECEIVING,
    } state;
    int64_t rtt;
    bool has_clock;
    int64_t clock_lead; /* the time in the daemon's HELLO, less ours when that arrived */
    /* After a failure: it was the daemon's considered answer, or the peer is not a daemon. */
    bool refused, foreign;
    uint64_t received; /* bytes; the user may reset it */
    emlio_data_head reply;

    const emlio_conn_setup *setup; /* the rest is the module's own */
    emlio_endpoint *endpoint;
    unsigned moves; /* the endpoint's, when this one connected */
    int64_t since;  /* it began to connect, or sent the OPEN */
    emlio_buffer *buffer;
    uint64_t filled, consumed;
    uint32_t row;
} emlio_conn;

typedef struct emlio_conn_event {
    enum {
        EMLIO_CONN_IDLE,
        EMLIO_CONN_PROGRESS,
        EMLIO_CONN_OPENED,
        EMLIO_CONN_ANSWER,    /* to a call */
        EMLIO_CONN_REPLY,     /* `conn->reply` is set; its samples follow */
        EMLIO_CONN_SAMPLE,    /* it has not been checked */
        EMLIO_CONN_REPLY_END, /* that was the last sample */
    } kind;
    uint64_t done, total; /* PROGRESS */
    emlio_span body;      /* OPENED and ANSWER; valid until the next event */
    uint32_t row;         /* SAMPLE */
    emlio_sample sample;  /* SAMPLE; its buffer is borrowed */
} emlio_conn_event;

/* It borrows both. The work begins with the first emlio_conn_next. */
void emlio_conn_open(emlio_conn *conn, const emlio_conn_setup *setup, emlio_endpoint *endpoint);
/* If it has had no HELLO, the next connection will begin at the host's next address. */
void emlio_conn_close(emlio_conn *conn);

/* Call it while the connection is due. After a failure, close it. `err` must not be NULL. */
emlio_status emlio_conn_next(emlio_conn *conn, emlio_conn_event *event, emlio_error *err);

/* Gives up waiting for a HELLO at this address. False if there is no other to go on with. */
bool emlio_conn_skip_address(emlio_conn *conn);

/* Until the HELLO it depends on the resolver and the clock, so it is due after every wait. */
static inline bool emlio_conn_is_due(const emlio_conn *conn)
{
    return conn->state == EMLIO_CONN_RESOLVING || conn->state == EMLIO_CONN_GREETING ||
           emlio_channel_readable(&conn->channel);
}

#endif
