/* What both ends need of ZeroMQ: endpoints and a context. */
#ifndef EMLIO_PUSH_ZEROMQ_H
#define EMLIO_PUSH_ZEROMQ_H

#include <zmq.h>

#include "base/lazy_library.h"
#include "net/socket.h"

/* clang-format off */
#define EMLIO_ZMQ_FUNCTIONS(F) \
    F(zmq_, bind) F(zmq_, close) F(zmq_, connect) F(zmq_, ctx_new) F(zmq_, ctx_set) \
    F(zmq_, ctx_shutdown) F(zmq_, ctx_term) F(zmq_, curve_public) F(zmq_, getsockopt) \
    F(zmq_, msg_close) F(zmq_, msg_data) F(zmq_, msg_init) F(zmq_, msg_init_data) \
    F(zmq_, msg_recv) F(zmq_, msg_send) F(zmq_, msg_size) F(zmq_, poll) F(zmq_, recv) \
    F(zmq_, send) F(zmq_, setsockopt) F(zmq_, socket) F(zmq_, socket_monitor) F(zmq_, strerror) \
    F(zmq_, z85_decode) F(zmq_, z85_encode)
/* clang-format on */

extern struct emlio_zmq {
    EMLIO_ZMQ_FUNCTIONS(EMLIO_LIBRARY_POINTER)
} emlio_zmq;

emlio_status emlio_zmq_load(emlio_error *err);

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
    return emlio_zmq.setsockopt(socket, option, &value, sizeof value) == 0;
}

/* Whether the peer of a loopback connection is this user's or root's. EMLIO_END if it has left. */
emlio_status emlio_peer_is_own(int fd, bool *own, emlio_error *err);

/* A number that no other process or call will draw. */
emlio_status emlio_draw_identity(uint64_t *identity, emlio_error *err);

#endif
