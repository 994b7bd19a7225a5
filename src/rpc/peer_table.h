/* The daemons that serve one dataset, and blocking calls to them. It knows how they rank for each
 * block, backs off from those that fail, and keeps idle connections. The list is constant: a change
 * of members makes a new table. Any thread. */
#ifndef EMLIO_RPC_PEER_TABLE_H
#define EMLIO_RPC_PEER_TABLE_H

#include <jansson.h>

#include "base/clock.h"
#include "rpc/credentials.h"
#include "wire/calls.h"

#define EMLIO_NO_MEMBER SIZE_MAX
/* A daemon that is working on a call keeps saying so. One that is silent for this long is lost. */
#define EMLIO_CALL_TIMEOUT (3 * EMLIO_SECOND)

typedef struct emlio_peer_table emlio_peer_table;

typedef struct emlio_peer_table_setup {
    emlio_names members;
    const char *const *addresses; /* where to reach each, if not at its name; or NULL */
    size_t self;                  /* or EMLIO_NO_MEMBER */
    const char *dataset;
    emlio_credentials *credentials;
    emlio_watch log; /* told when a member stops answering, and when it is back */
} emlio_peer_table_setup;

emlio_status emlio_peer_table_new(const emlio_peer_table_setup *setup, emlio_peer_table **table,
                                  emlio_error *err);
emlio_peer_table *emlio_peer_table_retain(emlio_peer_table *table);
/* Accepts NULL. */
void emlio_peer_table_release(emlio_peer_table *table);

emlio_names emlio_peer_table_members(const emlio_peer_table *table);
size_t emlio_peer_table_self(const emlio_peer_table *table);

/* How many members outrank this daemon. EMLIO_NO_MEMBER if it is not in a list that has some. */
size_t emlio_peer_table_rank(const emlio_peer_table *table, uint16_t slot);

/* Walks down the ranking. `*ceiling` starts as UINT64_MAX, and 0 ends the walk. Members that are
 * backed off from are skipped, unless you `force` it. EMLIO_NO_MEMBER at the end. */
size_t emlio_peer_table_next(emlio_peer_table *table, uint16_t slot, uint64_t *ceiling, bool force);

/* False during the back-off after a failure. After a silence, one caller is let through first. */
bool emlio_peer_table_may_try(emlio_peer_table *table, size_t member);

/* One call. Set the first three members, send, receive if that succeeded, and always end it. */
typedef struct emlio_peer_call {
    emlio_peer_table *table;
    size_t member;
    const emlio_watch *watch;

    emlio_span result; /* valid until the end */
    bool answered;     /* if only with an error */
    bool lost;         /* after a failure: that was not the daemon's answer to the call */
    bool refused;      /* and it is permanent, such as a wrong token, dataset or host name */

    int64_t began_at; /* the rest is the module's own */
    struct emlio_blocking_conn *conn;
} emlio_peer_call;

/* `request` is a whole frame. Messages name the member. */
emlio_status emlio_peer_call_send(emlio_peer_call *call, const emlio_bytes *request,
                                  emlio_error *err);
emlio_status emlio_peer_call_receive(emlio_peer_call *call, emlio_error *err);
void emlio_peer_call_end(emlio_peer_call *call);

/* Sends and receives. */
emlio_status emlio_peer_call_run(emlio_peer_call *call, emlio_op op, emlio_span argument,
                                 emlio_error *err);

/* A whole call, for one that takes no argument and is answered in JSON. */
emlio_status emlio_peer_call_json(emlio_peer_call *call, emlio_op op, json_t **result,
                                  emlio_error *err);

#endif
