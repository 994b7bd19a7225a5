/* What a kind of transport implements. Every connection begins on its TCP socket, and another kind
 * takes it over by setting `ops` and `context`, as net/tls_session.c does. Only for src/net/. */
#ifndef EMLIO_NET_TRANSPORT_OPS_H
#define EMLIO_NET_TRANSPORT_OPS_H

#include "net/transport.h"

/* The first three are as in net/transport.h, and clear `readable` or `writable` if they would
 * block. All but `receive` and `send` may be NULL. */
typedef struct emlio_transport_ops {
    emlio_status (*receive)(emlio_transport *t, uint8_t *into, size_t size, size_t *got,
                            emlio_error *err);
    emlio_status (*send)(emlio_transport *t, struct iovec *pieces, size_t count, bool more,
                         size_t *sent, emlio_error *err);
    emlio_status (*send_file)(emlio_transport *t, int fd, uint64_t offset, size_t size,
                              size_t *sent, emlio_error *err);
    /* Whether a receive has something of its own to write, once the socket has room. */
    bool (*wants_room)(const void *context);
    /* True if it held back input, so that other connections would get a turn. */
    bool (*end_turn)(void *context);
    void (*free)(void *context);
    int read_ahead; /* bytes that it may have taken from the socket and cannot yet hand over */
} emlio_transport_ops;

extern const emlio_transport_ops emlio_tcp_ops;

struct emlio_transport {
    const emlio_transport_ops *ops;
    void *context;
    int fd;
    emlio_transport_state state;

    emlio_poller *poller; /* or NULL */
    void *owner;
    int wake_bytes;
    int64_t stalled_since; /* or 0 */
    size_t unacknowledged; /* when it was last asked */
};

#endif
