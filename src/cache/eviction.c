#include "cache/eviction.h"

#include <string.h>

#include "base/clock.h"
#include "base/util.h"

#define MAX_IDLE (3600 * EMLIO_SECOND)
/* Between two epochs' reads of one block, no other is read more than twice. */
#define HOTTER 3.0

/* Training reads every block equally often, so swapping one for another gains no hit, and costs
 * the origin a whole block. What is cached therefore stays, unless the workload has moved on. */
static bool steady_evicts(const emlio_eviction_input *input)
{
    return input->surplus > 0 || input->reads > HOTTER || input->idle > MAX_IDLE;
}

static bool lru_evicts(const emlio_eviction_input *input)
{
    (void)input;
    return true;
}

const emlio_eviction *emlio_eviction_named(const char *name)
{
    static const emlio_eviction policies[] = {{"steady", steady_evicts}, {"lru", lru_evicts}};
    for (size_t i = 0; i < EMLIO_COUNT(policies); i++)
        if (strcmp(name, policies[i].name) == 0)
            return &policies[i];
    return NULL;
}
