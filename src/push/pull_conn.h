/* One accepted connection, read through a PULL socket of its own. One thread uses it. */
#ifndef EMLIO_PUSH_PULL_CONN_H
#define EMLIO_PUSH_PULL_CONN_H

#include <stdatomic.h>

#include "push/auth.h"
#include "push/zeromq.h"

enum {
    EMLIO_PULL_CONN_DESCRIPTORS = 7
};

typedef struct emlio_pull_conn emlio_pull_conn;

/* `fd` stays yours. `*progress` grows as bytes arrive. Close it, on failure too. */
emlio_status emlio_pull_conn_open(void *context, int fd, atomic_uint_fast64_t *progress,
                                  emlio_pull_conn **conn, emlio_error *err);
/* Accepts NULL. */
void emlio_pull_conn_close(emlio_pull_conn *conn);

/* First: waits until the peer has shown that it may send, for a few seconds at most. EMLIO_END if
 * it leaves, or does not speak ZMTP. EMLIO_EAUTH if it is refused, and EMLIO_ESOURCE if it may try
 * again by another mechanism; it is told of both, and the error says why. With a token, the context
 * must have a ZAP handler. */
emlio_status emlio_pull_conn_admit(emlio_pull_conn *conn, const emlio_push_auth *auth,
                                   emlio_error *err);

/* Waits for the next message. Nothing is read from the connection between calls. EMLIO_END when
 * the peer has left, or is no PUSH socket; EMLIO_ECANCELED once the context is shut down. */
emlio_status emlio_pull_conn_receive(emlio_pull_conn *conn, zmq_msg_t *message, emlio_error *err);

#endif
