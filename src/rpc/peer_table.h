/* The daemons that serve one dataset: who ranks where for an extent, who has stopped answering, and
 * kept connections to each. The list is constant; a change of members makes a new one. Any thread.
 */
#ifndef EMLIO_RPC_PEER_TABLE_H
#define EMLIO_RPC_PEER_TABLE_H

#include <jansson.h>

#include "rpc/sync_call.h"
#include "wire/calls.h"

#define EMLIO_NOBODY SIZE_MAX

typedef struct emlio_roster emlio_roster;

typedef struct emlio_roster_setup {
    emlio_names members;
    const char *const *addresses; /* where to reach each, if not at its name; or NULL */
    size_t self;                  /* or EMLIO_NOBODY */
    const char *dataset;
    emlio_credentials *credentials;
    emlio_watch log; /* told when a member stops answering, and when it is back */
} emlio_roster_setup;

emlio_status emlio_roster_new(const emlio_roster_setup *setup, emlio_roster **roster,
                              emlio_error *err);
emlio_roster *emlio_roster_retain(emlio_roster *roster);
/* Accepts NULL. */
void emlio_roster_release(emlio_roster *roster);

emlio_names emlio_roster_members(const emlio_roster *roster);
size_t emlio_roster_self(const emlio_roster *roster);

/* How many members outrank this daemon. EMLIO_NOBODY if there are some and it is none of them. */
size_t emlio_roster_rank(const emlio_roster *roster, uint16_t slot);

/* Walks down the ranking. `*ceiling` starts as UINT64_MAX, and 0 ends the walk. Members that are
 * resting are passed over, unless you `insist`. EMLIO_NOBODY at the end. */
size_t emlio_roster_next(emlio_roster *roster, uint16_t slot, uint64_t *ceiling, bool insist);

/* False while a member that failed is resting. After a silence, one caller is let through first. */
bool emlio_roster_worth_asking(emlio_roster *roster, size_t member);

/* One call. Set the first three members, ask, hear if that succeeded, and end it in any case. */
typedef struct emlio_dialogue {
    emlio_roster *roster;
    size_t member;
    const emlio_watch *watch;

    emlio_span result;
    bool lost; /* after a failure: that was not the daemon's answer */
    bool heard;
    int64_t began;
    emlio_line *line;
} emlio_dialogue;

/* Messages name the member. */
emlio_status emlio_dialogue_ask(emlio_dialogue *dialogue, const emlio_bytes *call,
                                emlio_error *err);
emlio_status emlio_dialogue_hear(emlio_dialogue *dialogue, emlio_error *err);
void emlio_dialogue_end(emlio_dialogue *dialogue);

/* Asks and hears. */
emlio_status emlio_dialogue_call(emlio_dialogue *dialogue, emlio_op op, emlio_span argument,
                                 emlio_error *err);

/* A whole dialogue, for a call that takes no argument and is answered in JSON. */
emlio_status emlio_dialogue_json(emlio_dialogue *dialogue, emlio_op op, json_t **result,
                                 emlio_error *err);

#endif
