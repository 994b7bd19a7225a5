/* Decides which replica is asked for what, and when another is asked too. It does no I/O and reads
 * no clock. One thread. */
#ifndef EMLIO_WIRE_REPLICA_BALANCER_H
#define EMLIO_WIRE_REPLICA_BALANCER_H

#include "base/list.h"

typedef struct emlio_balancer emlio_balancer;

/* Something to fetch from any one of its holders. Set the first four members. */
typedef struct emlio_balancer_entry {
    uint64_t bytes;    /* an estimate */
    uint32_t *holders; /* the balancer reorders them */
    uint32_t holder_count;
    /* The others would only pass it on to the first holder, so they are asked only if that one is
     * lost or refuses. */
    bool owned;

    uint32_t asked; /* this many of the first holders */
    uint32_t out;   /* attempts under way */
    int64_t due;    /* when the latest should end */
    emlio_link link;
} emlio_balancer_entry;

typedef enum emlio_attempt_result {
    EMLIO_ATTEMPT_ANSWERED,
    EMLIO_ATTEMPT_REFUSED,
    EMLIO_ATTEMPT_CANCELED,
} emlio_attempt_result;

/* Starts an attempt, or returns false to be asked again later. It must not call the balancer. */
typedef bool emlio_balancer_send(void *context, emlio_balancer_entry *entry, uint32_t holder);

/* For free(), or NULL. */
emlio_balancer *emlio_balancer_new(size_t holders, emlio_balancer_send *send, void *context);

/* Entries are needed in the order added. Until it is removed, one whose attempts have all ended is
 * sent to a holder that has not been asked. */
void emlio_balancer_add(emlio_balancer *self, emlio_balancer_entry *entry);
void emlio_balancer_remove(emlio_balancer_entry *entry);

/* Every attempt ends once, also after its entry has been removed. */
void emlio_balancer_ended(emlio_balancer *self, emlio_balancer_entry *entry, uint32_t holder,
                          emlio_attempt_result result, int64_t now);

/* Lets a holder that refused an entry be asked for it again, in case it has been fixed. */
void emlio_balancer_ask_again(emlio_balancer *self, emlio_balancer_entry *entry, uint32_t holder);

void emlio_balancer_set_link(emlio_balancer *self, uint32_t holder, int64_t rtt, bool down);
/* For owned entries. A holder is lost while it is down, or has long been silent. */
bool emlio_balancer_is_lost(const emlio_balancer *self, uint32_t holder, int64_t now);

/* Starts the attempts that are due. Returns whether time alone can make more of them due. */
bool emlio_balancer_step(emlio_balancer *self, int64_t now);

#endif
