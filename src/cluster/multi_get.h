/* Asks several daemons for block ranges at once, with one call to each. */
#ifndef EMLIO_CLUSTER_MULTI_GET_H
#define EMLIO_CLUSTER_MULTI_GET_H

#include "rpc/peer_table.h"

/* Set the first three members and leave the rest zero; then add, and receive. */
typedef struct emlio_multi_get {
    emlio_peer_table *peers;
    emlio_op op;
    const emlio_watch *watch;

    emlio_error unreachable; /* why a daemon could not be asked, if its status is not EMLIO_OK */
    emlio_error failure;     /* likewise: a daemon's own, or a cancellation */
    uint64_t bytes;          /* that came */

    struct emlio_multi_get_call {
        emlio_peer_call call;
        emlio_block_range *ranges[EMLIO_MAX_BLOCK_RANGES];
        size_t count;
        bool sent;
    } calls[EMLIO_MAX_BLOCK_RANGES];
    size_t count, tried;
} emlio_multi_get;

/* At most EMLIO_MAX_BLOCK_RANGES times. */
void emlio_multi_get_add(emlio_multi_get *get, size_t member, emlio_block_range *range);

/* Adds it for the next member down its block's ranking, as emlio_peer_table_next finds that. False,
 * with nothing added, at the ranking's end and at this daemon. */
bool emlio_multi_get_add_next(emlio_multi_get *get, emlio_block_range *range, uint64_t *ceiling,
                              bool insist);

/* Only for a caller who has other work before it receives. */
void emlio_multi_get_send(emlio_multi_get *get);

/* Ranges that did not come stay wanted. Returns the status of `failure`. */
emlio_status emlio_multi_get_receive(emlio_multi_get *get, emlio_error *err);

#endif
