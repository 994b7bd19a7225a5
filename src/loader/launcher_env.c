#include "loader/launcher_env.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/options.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/util.h"
#include "plan/plan.h"

enum {
    MAX_GPUS = 16
};

/* In order of precedence: under `srun torchrun`, and under MPICH's mpiexec in a Slurm job, Slurm
 * counts launchers. SLURM_NTASKS is no use, since a batch script has it even when it starts no
 * tasks. */
typedef enum launcher {
    TORCHRUN, /* and the launchers of DeepSpeed and Lightning */
    OPEN_MPI,
    MVAPICH,
    MPICH, /* and Intel MPI */
    SLURM,
    NO_LAUNCHER
} launcher;

static const struct {
    const char *name, *rank, *world_size, *on_node;
} launchers[] = {
    [TORCHRUN] = {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    [OPEN_MPI] = {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                  "OMPI_COMM_WORLD_LOCAL_SIZE"},
    [MVAPICH] = {"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                 "MV2_COMM_WORLD_LOCAL_SIZE"},
    [MPICH] = {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    [SLURM] = {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
};

/* 0 if it is unset. */
static long number(const char *variable)
{
    return strtol(emlio_text_variable(variable, "0"), NULL, 10);
}

static bool is_set(const char *variable)
{
    return emlio_text_variable(variable, NULL) != NULL;
}

/* `srun --pty` gives task 0 a terminal, and the other tasks' shells end at once. The steps that are
 * started from that shell inherit SLURM_PTY_PORT, but their tasks read from pipes. */
static bool is_in_slurms_terminal(void)
{
    if (!is_set("SLURM_PTY_PORT") || number("SLURM_PROCID") != 0)
        return false;
    char link[64], input[64] = "";
    snprintf(link, sizeof link, "/proc/%ld/fd/0", number("SLURM_TASK_PID"));
    return readlink(link, input, sizeof input - 1) < 0 || emlio_text_starts(input, "/dev/pts/");
}

/* `srun --mpi=pmi2` repeats its own numbers in MPICH's variables. */
static bool is_slurms_pmi(void)
{
    return !is_set("MPI_LOCALNRANKS") && number("PMI_SIZE") == number("SLURM_STEP_NUM_TASKS") &&
           number("PMI_RANK") == number("SLURM_PROCID");
}

static bool has_launched(launcher which)
{
    if (!is_set(launchers[which].world_size))
        return false;
    if (which == MPICH)
        return !is_slurms_pmi();
    return which != SLURM || !is_in_slurms_terminal();
}

static launcher find_launcher(launcher first)
{
    while (first < NO_LAUNCHER && !has_launched(first))
        first++;
    return first;
}

static const char *rank_variable(launcher which)
{
    /* Lightning sets no RANK. On its first node that is LOCAL_RANK; elsewhere it cannot be told. */
    if (which == TORCHRUN && !is_set("RANK") && is_set("LOCAL_RANK") && is_set("NODE_RANK") &&
        number("NODE_RANK") == 0)
        return "LOCAL_RANK";
    return launchers[which].rank;
}

static emlio_status read_ranks(launcher which, int64_t *own, int64_t *all, emlio_error *err)
{
    const char *world_size = launchers[which].world_size, *rank = rank_variable(which);
    if (emlio_parse_int(world_size, getenv(world_size), 1, EMLIO_MAX_WORLD, all, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    const char *given = emlio_text_variable(rank, NULL);
    if (!given && *all > 1)
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s is set but %s is not: set both, or pass rank and world_size",
                          world_size, rank);
    return given ? emlio_parse_int(rank, given, 0, *all - 1, own, err) : EMLIO_OK;
}

emlio_status emlio_launcher_ranks(uint32_t *rank, uint32_t *world_size, const char **name,
                                  emlio_error *err)
{
    launcher found = find_launcher(TORCHRUN);
    int64_t own = 0, all = 1;
    if (found != NO_LAUNCHER && read_ranks(found, &own, &all, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    long tasks = number("SLURM_STEP_NUM_TASKS");
    if (found == NO_LAUNCHER && tasks > 1 && number("SLURM_TASK_PID") == getpid())
        return emlio_fail(err, EMLIO_EINVAL,
                          "`srun --pty` started this program as the first of %ld tasks, and the "
                          "others may have ended: pass rank=0, world_size=1 to read everything, "
                          "or leave out --pty to give each task a share",
                          tasks);
    *rank = (uint32_t)own;
    *world_size = (uint32_t)all;
    if (name)
        *name = found == NO_LAUNCHER ? NULL : launchers[found].name;
    return EMLIO_OK;
}

/* Slurm lists the counts of all nodes, as in "4(x2),3". */
static long slurm_node_tasks(void)
{
    const char *counts = emlio_text_variable(launchers[SLURM].on_node, "0");
    for (long node = number("SLURM_NODEID");;) {
        char *end;
        long tasks = strtol(counts, &end, 10);
        long nodes = emlio_text_starts(end, "(x") ? strtol(end + 2, &end, 10) : 1;
        const char *comma = strchr(end, ',');
        if (node < nodes || nodes < 1 || !comma)
            return tasks;
        node -= nodes;
        counts = comma + 1;
    }
}

/* 0 if it does not say. */
static long stated_node_ranks(launcher which)
{
    if (which == SLURM)
        return slurm_node_tasks();
    if (which == TORCHRUN && !is_set("LOCAL_WORLD_SIZE"))
        return number("LOCAL_SIZE"); /* DeepSpeed's name */
    return number(launchers[which].on_node);
}

static long count_gpus(void)
{
    long gpus = 0;
    for (int i = 0; i < MAX_GPUS; i++) {
        char device[32];
        snprintf(device, sizeof device, "/dev/nvidia%d", i);
        gpus += access(device, F_OK) == 0;
    }
    return gpus;
}

/* Lightning and torch.multiprocessing state no count. Only one node can reach a master on
 * loopback, and otherwise they start a rank for each GPU. */
static long estimated_node_ranks(long world_size)
{
    const char *master = emlio_text_variable("MASTER_ADDR", is_set("LOCAL_RANK") ? "::1" : NULL);
    if (!master)
        return 1;
    if (strcmp(master, "localhost") == 0 || strcmp(master, "::1") == 0 ||
        emlio_text_starts(master, "127."))
        return world_size;
    long gpus = count_gpus(), last = EMLIO_CLAMP(number("LOCAL_RANK"), 0, EMLIO_MAX_WORLD);
    return EMLIO_MIN(EMLIO_MAX(gpus, last + 1), world_size);
}

/* The launcher that counts the ranks of this node. A script may have copied RANK and WORLD_SIZE
 * from the one that started it. */
static launcher find_counting_launcher(void)
{
    launcher first = find_launcher(TORCHRUN);
    for (launcher each = first; each != NO_LAUNCHER; each = find_launcher(each + 1))
        if (stated_node_ranks(each) > 0 &&
            number(launchers[each].world_size) == number(launchers[first].world_size))
            return each;
    return NO_LAUNCHER;
}

unsigned emlio_launcher_node_ranks(uint32_t world_size)
{
    launcher counting = find_counting_launcher();
    long ranks = counting == NO_LAUNCHER
                     ? estimated_node_ranks(EMLIO_MAX(number("WORLD_SIZE"), (long)world_size))
                     : stated_node_ranks(counting);
    return (unsigned)EMLIO_CLAMP(ranks, 1, EMLIO_MAX_WORLD);
}

unsigned emlio_launcher_rank_cpus(uint32_t world_size)
{
    launcher counting = find_counting_launcher();
    long ranks = emlio_launcher_node_ranks(world_size), cpus = emlio_affinity_cpus();
    /* Ranks that are confined to no more than their share have been given CPUs of their own. */
    bool confined = counting != NO_LAUNCHER && counting != TORCHRUN &&
                    cpus <= sysconf(_SC_NPROCESSORS_ONLN) / ranks;
    long quota = emlio_cgroup_cpus(EMLIO_OWN_CGROUPS, EMLIO_CGROUP_MOUNTS) / ranks;
    return (unsigned)EMLIO_CLAMP(confined ? cpus : cpus / ranks, 1, EMLIO_MAX(quota, 1));
}
