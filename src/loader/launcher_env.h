/* What the job's launcher says in the environment. emlio_launcher_ranks is public. */
#ifndef EMLIO_LOADER_LAUNCHER_ENV_H
#define EMLIO_LOADER_LAUNCHER_ENV_H

#include <stdint.h>

/* How many ranks run on this node. `world_size` is the job's as far as the caller knows, for
 * programs that start their own ranks and leave no count in the environment. */
unsigned emlio_launcher_node_ranks(uint32_t world_size);

/* The usable CPUs, less those that other ranks on this node would count too. */
unsigned emlio_launcher_rank_cpus(uint32_t world_size);

/* The same, for a caller that has no ranks. */
static inline unsigned emlio_launcher_cpu_share(void)
{
    return emlio_launcher_rank_cpus(1);
}

#endif
