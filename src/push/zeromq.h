/* What both ends need of ZeroMQ: endpoints and a context. */
#ifndef EMLIO_PUSH_ZEROMQ_H
#define EMLIO_PUSH_ZEROMQ_H

#include <zmq.h>

#include "net/socket.h"

#define EMLIO_ENDPOINT_SCHEME "tcp://"
enum {
    EMLIO_ENDPOINT_TEXT = sizeof EMLIO_ENDPOINT_SCHEME + EMLIO_ADDRESS_TEXT,
    EMLIO_ZMTP_GREETING = 64
};

/* tcp://HOST:PORT. For `*`, the host is empty and the port is 0. */
emlio_status emlio_endpoint_parse(const char *text, emlio_address *address, emlio_error *err);

/* Starts a context and its threads, if `descriptors` are to spare beyond its own: libzmq aborts the
 * process in places where it finds none. */
emlio_status emlio_zmq_start(unsigned threads, size_t descriptors, void **context,
                             emlio_error *err);
/* Close every socket first. Accepts NULL. */
void emlio_zmq_end(void *context);

static inline bool emlio_zmq_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

/* Whether the peer of a loopback connection is this user's or root's. EMLIO_END if it has left. */
emlio_status emlio_peer_is_own(int fd, bool *own, emlio_error *err);

/* A number that no other process or call will draw. */
emlio_status emlio_draw_identity(uint64_t *identity, emlio_error *err);

#endif
