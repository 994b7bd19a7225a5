#include "cache/eviction.h"

#include <string.h>

#include "base/clock.h"

#define ABANDONED (3600 * EMLIO_SECOND)
/* Between two epochs' reads of one extent, no other is read more than twice. */
#define HOTTER 3.0

/* Training reads every extent equally often, so swapping one for another gains no hit, and costs
 * the origin a whole extent. What is held therefore stays, unless the workload has moved on. */
static bool steady_yields(const emlio_eviction_input *contest)
{
    return contest->lead > 0 || contest->reads > HOTTER || contest->idle > ABANDONED;
}

static bool lru_yields(const emlio_eviction_input *contest)
{
    (void)contest;
    return true;
}

const emlio_eviction emlio_eviction_steady = {"steady", steady_yields};
const emlio_eviction emlio_eviction_lru = {"lru", lru_yields};

const emlio_eviction *emlio_eviction_named(const char *name)
{
    return strcmp(name, emlio_eviction_steady.name) == 0 ? &emlio_eviction_steady
           : strcmp(name, emlio_eviction_lru.name) == 0  ? &emlio_eviction_lru
                                                         : NULL;
}
