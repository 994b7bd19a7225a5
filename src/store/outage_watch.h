/* A watch for calls that can be done without. It gives up soon on a store that is down, which would
 * otherwise be retried until its timeout. */
#ifndef EMLIO_STORE_OUTAGE_WATCH_H
#define EMLIO_STORE_OUTAGE_WATCH_H

#include <stdatomic.h>

#include "base/error.h"

typedef struct emlio_outage {
    emlio_watch watch; /* the one to pass on */
    const emlio_watch *outer;
    _Atomic int64_t since;      /* the last progress */
    atomic_bool failing, found; /* there has been an error since then; it has given up */
} emlio_outage;

/* `outer`, which may be NULL, is told of every event and may cancel too. */
void emlio_outage_begin(emlio_outage *outage, const emlio_watch *outer);

/* Whether that is why a call has failed. */
static inline bool emlio_outage_is_cause(const emlio_outage *outage)
{
    return atomic_load(&outage->found) || atomic_load(&outage->failing);
}

#endif
