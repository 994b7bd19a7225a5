/* Asks several daemons for slices at once, with one call to each. */
#ifndef EMLIO_CLUSTER_MULTI_GET_H
#define EMLIO_CLUSTER_MULTI_GET_H

#include "rpc/peer_table.h"

/* Set the first three members and leave the rest zero; then add, send and receive. */
typedef struct emlio_relay {
    emlio_roster *roster;
    emlio_op op;
    const emlio_watch *watch;

    emlio_error missed;  /* why a daemon could not be asked, if its status is not EMLIO_OK */
    emlio_error failure; /* likewise: a daemon's own, or a cancellation */
    uint64_t bytes;      /* that came */

    struct emlio_relay_leg {
        emlio_dialogue dialogue;
        emlio_slice *slices[EMLIO_MOST_SLICES];
        size_t count;
        bool sent;
    } legs[EMLIO_MOST_SLICES];
    size_t count;
} emlio_relay;

/* At most EMLIO_MOST_SLICES times. */
void emlio_relay_add(emlio_relay *relay, size_t member, emlio_slice *slice);
void emlio_relay_send(emlio_relay *relay);

/* Slices that did not come stay wanted. Returns the status of `failure`. */
emlio_status emlio_relay_receive(emlio_relay *relay, emlio_error *err);

#endif
