/* Decides which replica is asked for what, and when another is asked too. It does no I/O and reads
 * no clock. One thread. */
#ifndef EMLIO_WIRE_REPLICA_BALANCER_H
#define EMLIO_WIRE_REPLICA_BALANCER_H

#include "base/list.h"

typedef struct emlio_balance emlio_balance;

/* Something to fetch from any one of its holders. Set the first four members. */
typedef struct emlio_errand {
    uint64_t bytes;    /* an estimate */
    uint32_t *holders; /* the balance reorders them */
    uint32_t holder_count;
    /* The others would only pass it on to the first holder, so they are asked only if that one is
     * lost or refuses. */
    bool owned;

    uint32_t asked; /* this many of the first holders */
    uint32_t out;   /* trips under way */
    int64_t due;    /* when the latest should land */
    emlio_link link;
} emlio_errand;

typedef enum emlio_landing {
    EMLIO_LANDING_ANSWERED,
    EMLIO_LANDING_REFUSED,
    EMLIO_LANDING_CANCELED,
} emlio_landing;

/* Starts a trip, or returns false to be asked again later. It must not call the balance. */
typedef bool emlio_balance_send(void *context, emlio_errand *errand, uint32_t holder);

emlio_balance *emlio_balance_new(size_t holders, emlio_balance_send *send, void *context);
void emlio_balance_free(emlio_balance *balance);

/* Errands are needed in the order added. Until it is removed, one whose trips have all landed is
 * sent to a holder that has not been asked. */
void emlio_balance_add(emlio_balance *balance, emlio_errand *errand);
void emlio_balance_remove(emlio_errand *errand);

/* Every trip lands once, also after its errand has been removed. */
void emlio_balance_landed(emlio_balance *balance, emlio_errand *errand, uint32_t holder,
                          emlio_landing landing, int64_t now);

/* Lets a holder that refused an errand be asked for it again, in case it is mended. */
void emlio_balance_ask_again(emlio_balance *balance, emlio_errand *errand, uint32_t holder);

void emlio_balance_set_rtt(emlio_balance *balance, uint32_t holder, int64_t rtt);

/* These two are for owned errands. A holder is lost while it is down, or has long been silent. */
void emlio_balance_set_down(emlio_balance *balance, uint32_t holder, bool down);
bool emlio_balance_is_lost(const emlio_balance *balance, uint32_t holder, int64_t now);

/* Starts the trips that are due. Returns whether time alone can make more of them due. */
bool emlio_balance_step(emlio_balance *balance, int64_t now);

#endif
