/* One PUSH socket, and what is known of its connection. One thread sends while another oversees. */
#ifndef EMLIO_PUSH_PUSH_CONN_H
#define EMLIO_PUSH_PUSH_CONN_H

#include "push/auth.h"
#include "push/encode.h"
#include "push/zeromq.h"

enum {
    EMLIO_OUTLET_DESCRIPTORS = 6
};

typedef struct emlio_outlet emlio_outlet;

typedef enum emlio_outlet_state {
    EMLIO_OUTLET_CONNECTING,
    EMLIO_OUTLET_OPEN, /* to a receiver that may have the samples */
    EMLIO_OUTLET_DONE, /* the receiver's host has acknowledged the last message */
    EMLIO_OUTLET_FAILED,
} emlio_outlet_state;

/* Returns at once, and keeps trying to connect. It borrows `access`. Close it, on failure too. */
emlio_status emlio_outlet_open(void *context, const emlio_address *address,
                               const emlio_push_access *access, int64_t timeout,
                               emlio_outlet **outlet, emlio_error *err);
/* Once nothing sends. Accepts NULL. */
void emlio_outlet_close(emlio_outlet *outlet);
/* After the context has ended. Accepts NULL. */
void emlio_outlet_free(emlio_outlet *outlet);

/* For the sending thread, once the outlet is open. Blocks at the high-water mark until there is
 * room, or the context is shut down: EMLIO_ECANCELED. Takes the buffer either way. */
emlio_status emlio_outlet_send(emlio_outlet *outlet, emlio_packed message, bool last,
                               emlio_error *err);

/* For the overseer: check whenever this item is ready, and several times a second. A check may
 * change the item. `err` is filled when the state becomes EMLIO_OUTLET_FAILED, and left alone
 * otherwise. */
zmq_pollitem_t emlio_outlet_news(const emlio_outlet *outlet);
emlio_outlet_state emlio_outlet_check(emlio_outlet *outlet, emlio_error *err);

#endif
