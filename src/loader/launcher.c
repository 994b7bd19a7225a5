#include "loader/launcher.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/options.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/util.h"
#include "plan/plan.h"

/* In order of precedence: under `srun torchrun`, Slurm counts launchers. SLURM_NTASKS is no use,
 * since a batch script has it even when it starts no tasks. */
static const struct launcher {
    const char *name, *rank, *world_size, *on_node;
} launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
};

static const struct launcher *find_launcher(void)
{
    for (size_t i = 0; i < EMLIO_COUNT(launchers); i++)
        if (emlio_text_variable(launchers[i].world_size, NULL))
            return &launchers[i];
    return NULL;
}

emlio_status emlio_launcher_ranks(uint32_t *rank, uint32_t *world_size, const char **name,
                                  emlio_error *err)
{
    const struct launcher *launcher = find_launcher();
    int64_t own = 0, all = 1;
    if (launcher) {
        emlio_option size = {launcher->world_size, EMLIO_OPTION_INT, &all, .min = 1,
                             .max = EMLIO_MAX_WORLD};
        if (emlio_option_set(&size, emlio_text_variable(launcher->world_size, NULL), err) !=
            EMLIO_OK)
            return EMLIO_EINVAL;
        const char *given = emlio_text_variable(launcher->rank, NULL);
        if (!given && all > 1)
            return emlio_fail(err, EMLIO_EINVAL,
                              "%s is set but %s is not: set both, or pass rank and world_size",
                              launcher->world_size, launcher->rank);
        emlio_option place = {launcher->rank, EMLIO_OPTION_INT, &own, .max = all - 1};
        if (given && emlio_option_set(&place, given, err) != EMLIO_OK)
            return EMLIO_EINVAL;
    }
    *rank = (uint32_t)own;
    *world_size = (uint32_t)all;
    if (name)
        *name = launcher ? launcher->name : NULL;
    return EMLIO_OK;
}

unsigned emlio_launcher_node_ranks(void)
{
    const struct launcher *launcher = find_launcher();
    const char *text = launcher ? emlio_text_variable(launcher->on_node, NULL) : NULL;
    long ranks = text ? strtol(text, NULL, 10) : 1;
    return (unsigned)EMLIO_CLAMP(ranks, 1, EMLIO_MAX_WORLD);
}

unsigned emlio_launcher_cpu_share(void)
{
    const struct launcher *launcher = find_launcher();
    long ranks = emlio_launcher_node_ranks(), usable = emlio_usable_cpus();
    /* Ranks that are confined to no more than their share have been given CPUs of their own. */
    bool confined =
        launcher && launcher != launchers && usable <= sysconf(_SC_NPROCESSORS_ONLN) / ranks;
    return (unsigned)(confined ? usable : EMLIO_MAX(usable / ranks, 1));
}
