/* The daemons that serve one dataset: who ranks where for an extent, who has stopped answering, and
 * kept connections to each. The list is constant; a change of members makes a new one. Any thread.
 */
#ifndef EMLIO_RPC_PEER_TABLE_H
#define EMLIO_RPC_PEER_TABLE_H

#include <jansson.h>

#include "rpc/sync_call.h"
#include "wire/calls.h"

#define EMLIO_NO_MEMBER SIZE_MAX

typedef struct emlio_peer_table emlio_peer_table;

typedef struct emlio_peer_table_setup {
    emlio_names members;
    const char *const *addresses; /* where to reach each, if not at its name; or NULL */
    size_t self;                  /* or EMLIO_NO_MEMBER */
    const char *dataset;
    emlio_credentials *credentials;
    emlio_watch log; /* told when a member stops answering, and when it is back */
} emlio_peer_table_setup;

emlio_status emlio_peer_table_new(const emlio_peer_table_setup *setup, emlio_peer_table **roster,
                                  emlio_error *err);
emlio_peer_table *emlio_peer_table_retain(emlio_peer_table *roster);
/* Accepts NULL. */
void emlio_peer_table_release(emlio_peer_table *roster);

emlio_names emlio_peer_table_members(const emlio_peer_table *roster);
size_t emlio_peer_table_self(const emlio_peer_table *roster);

/* How many members outrank this daemon. EMLIO_NO_MEMBER if there are some and it is none of them.
 */
size_t emlio_peer_table_rank(const emlio_peer_table *roster, uint16_t slot);

/* Walks down the ranking. `*ceiling` starts as UINT64_MAX, and 0 ends the walk. Members that are
 * resting are passed over, unless you `insist`. EMLIO_NO_MEMBER at the end. */
size_t emlio_peer_table_next(emlio_peer_table *roster, uint16_t slot, uint64_t *ceiling,
                             bool insist);

/* False while a member that failed is resting. After a silence, one caller is let through first. */
bool emlio_peer_table_may_try(emlio_peer_table *roster, size_t member);

/* One call. Set the first three members, ask, hear if that succeeded, and end it in any case. */
typedef struct emlio_peer_call {
    emlio_peer_table *roster;
    size_t member;
    const emlio_watch *watch;

    emlio_span result;
    bool lost; /* after a failure: that was not the daemon's answer */
    bool heard;
    int64_t began;
    emlio_sync_conn *line;
} emlio_peer_call;

/* Messages name the member. */
emlio_status emlio_peer_call_send(emlio_peer_call *dialogue, const emlio_bytes *call,
                                  emlio_error *err);
emlio_status emlio_peer_call_receive(emlio_peer_call *dialogue, emlio_error *err);
void emlio_peer_call_end(emlio_peer_call *dialogue);

/* Asks and hears. */
emlio_status emlio_peer_call_run(emlio_peer_call *dialogue, emlio_op op, emlio_span argument,
                                 emlio_error *err);

/* A whole dialogue, for a call that takes no argument and is answered in JSON. */
emlio_status emlio_peer_call_json(emlio_peer_call *dialogue, emlio_op op, json_t **result,
                                  emlio_error *err);

#endif
