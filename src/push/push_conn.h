/* One PUSH socket, and what is known of its connection. One thread sends and another supervises. */
#ifndef EMLIO_PUSH_PUSH_CONN_H
#define EMLIO_PUSH_PUSH_CONN_H

#include "push/auth.h"
#include "push/message.h"
#include "push/zeromq.h"

enum {
    EMLIO_PUSH_CONN_DESCRIPTORS = 6
};

typedef struct emlio_push_conn emlio_push_conn;

typedef enum emlio_push_conn_state {
    EMLIO_PUSH_CONN_CONNECTING,
    EMLIO_PUSH_CONN_OPEN, /* to a receiver that may have the samples */
    EMLIO_PUSH_CONN_DONE, /* the receiver's host has acknowledged the last message */
    EMLIO_PUSH_CONN_FAILED,
} emlio_push_conn_state;

/* Returns at once, and keeps trying to connect. It borrows `auth`. Close it, on failure too. */
emlio_status emlio_push_conn_open(void *context, const emlio_address *address,
                                  const emlio_push_auth *auth, int64_t timeout,
                                  emlio_push_conn **conn, emlio_error *err);
/* Once nothing sends. Accepts NULL. ZeroMQ uses its memory until the context has ended: free() it
 * then. */
void emlio_push_conn_close(emlio_push_conn *conn);

/* For the sending thread, once it is open. Blocks at the high-water mark until there is
 * room, or the context is shut down: EMLIO_ECANCELED. Takes the buffer either way. */
emlio_status emlio_push_conn_send(emlio_push_conn *conn, emlio_encoded_message message, bool last,
                                  emlio_error *err);

/* For the supervisor: check whenever this item is ready, and several times a second. A check may
 * change the item. `err` is filled when the state becomes EMLIO_PUSH_CONN_FAILED, and left alone
 * otherwise. */
zmq_pollitem_t emlio_push_conn_poll_item(const emlio_push_conn *conn);
emlio_push_conn_state emlio_push_conn_check(emlio_push_conn *conn, emlio_error *err);

#endif
