#include "store/outage_watch.h"

#include "base/clock.h"

/* The first is less than a command waits for a daemon. */
#define MAX_FAILING (3 * EMLIO_SECOND)
#define MAX_SILENCE (10 * EMLIO_SECOND)

static bool notice(void *context, const emlio_event *event)
{
    emlio_outage *outage = context;
    int64_t now = emlio_now();
    if (event->kind == EMLIO_EVENT_PROGRESS) {
        atomic_store(&outage->since, now);
        atomic_store(&outage->failing, false);
    }
    if (event->kind == EMLIO_EVENT_WARNING)
        atomic_store(&outage->failing, true);
    if (now - atomic_load(&outage->since) >=
        (atomic_load(&outage->failing) ? MAX_FAILING : MAX_SILENCE))
        atomic_store(&outage->found, true);
    const emlio_watch *outer = outage->outer;
    return (!outer || !outer->notify || outer->notify(outer->context, event)) &&
           !atomic_load(&outage->found);
}

void emlio_outage_begin(emlio_outage *outage, const emlio_watch *outer)
{
    *outage = (emlio_outage){{notice, outage}, outer, .since = emlio_now()};
}
