/* Asks several daemons for slices at once, with one call to each. */
#ifndef EMLIO_CLUSTER_MULTI_GET_H
#define EMLIO_CLUSTER_MULTI_GET_H

#include "rpc/peer_table.h"

/* Set the first three members and leave the rest zero; then add, send and receive. */
typedef struct emlio_multi_get {
    emlio_peer_table *roster;
    emlio_op op;
    const emlio_watch *watch;

    emlio_error missed;  /* why a daemon could not be asked, if its status is not EMLIO_OK */
    emlio_error failure; /* likewise: a daemon's own, or a cancellation */
    uint64_t bytes;      /* that came */

    struct emlio_multi_get_leg {
        emlio_peer_call dialogue;
        emlio_block_range *slices[EMLIO_MAX_BLOCK_RANGES];
        size_t count;
        bool sent;
    } legs[EMLIO_MAX_BLOCK_RANGES];
    size_t count;
} emlio_multi_get;

/* At most EMLIO_MAX_BLOCK_RANGES times. */
void emlio_multi_get_add(emlio_multi_get *relay, size_t member, emlio_block_range *slice);
void emlio_multi_get_send(emlio_multi_get *relay);

/* Slices that did not come stay wanted. Returns the status of `failure`. */
emlio_status emlio_multi_get_receive(emlio_multi_get *relay, emlio_error *err);

#endif
