/* One accepted connection, read through a PULL socket of its own. One thread uses it. */
#ifndef EMLIO_PUSH_INLET_H
#define EMLIO_PUSH_INLET_H

#include <stdatomic.h>

#include "push/zeromq.h"

enum {
    EMLIO_INLET_DESCRIPTORS = 7
};

typedef struct emlio_inlet emlio_inlet;

/* `fd` stays yours. `*progress` grows as bytes arrive. Close the inlet, on failure too. */
emlio_status emlio_inlet_open(void *context, int fd, atomic_uint_fast64_t *progress,
                              emlio_inlet **inlet, emlio_error *err);
/* Accepts NULL. */
void emlio_inlet_close(emlio_inlet *inlet);

/* Waits for the next message. Nothing is read from the connection between calls. EMLIO_END when
 * the peer has left, or is no PUSH socket; EMLIO_ECANCELED once the context is shut down. */
emlio_status emlio_inlet_receive(emlio_inlet *inlet, zmq_msg_t *message, emlio_error *err);

#endif
