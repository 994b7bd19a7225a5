#include "energy/nvml.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/backoff.h"
#include "energy/counter.h"

#define MILLI 1e-3
#define SHARE_PERIOD EMLIO_SECOND
enum {
    SPARE_SAMPLES = 16 /* for processes that begin between the two calls */
};

/* The part of NVIDIA's management library that we call. It comes with the driver, so it is loaded
 * at run time and declared here. */
enum {
    NVML_SUCCESS = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_TOO_SMALL = 7,
    NVML_NO_DRIVER = 9,
    NVML_GPU_LOST = 15,
    NVML_NEEDS_RESET = 16,
    NVML_BLOCKED = 17,
    NVML_WRONG_VERSION = 18,
    NVML_UUID_BYTES = 96
};

typedef struct nvml_sample {
    unsigned pid;
    unsigned long long microseconds;
    unsigned sm, memory, encoder, decoder; /* percentages */
} nvml_sample;

typedef struct nvml_library {
    void *handle;
    int (*init)(void);
    int (*shutdown)(void);
    int (*count)(unsigned *count);
    int (*device)(unsigned index, void **device);
    int (*uuid)(void *device, char *uuid, unsigned capacity);
    int (*power)(void *device, unsigned *milliwatts);
    /* Old drivers lack these two. */
    int (*energy)(void *device, unsigned long long *millijoules);
    int (*processes)(void *device, nvml_sample *samples, unsigned *count, unsigned long long since);
} nvml_library;

typedef struct gpu {
    void *device; /* NULL while it is away */
    char uuid[NVML_UUID_BYTES];
    bool counts; /* otherwise its power is integrated */
    emlio_counter counter;
    double watts, joules;
    int64_t read_at;
    double share;                     /* ours, in the last period */
    double period_joules, our_joules; /* its joules at that period's end, and our part of them */
} gpu;

struct emlio_nvml {
    nvml_library library;
    bool running;
    int64_t retry_at; /* 0 while all is well */
    emlio_backoff backoff;
    gpu *gpus;
    size_t count;

    emlio_nvml_ours *ours;
    void *context;
    int64_t shared_at, shared_at_wall;
    bool seen_ours; /* NVML has mentioned one of our processes */
    double our_joules;
};

#define LIBRARY "libnvidia-ml.so.1"

static const char install[] = "if this node has an NVIDIA GPU, install its driver; start a "
                              "container with --gpus and the driver capability `utility`";

/* If it cannot, it says why in `prov`, and leaves nothing to unload. */
static bool load_library(nvml_library *library, emlio_provenance *prov)
{
    const char *chosen = secure_getenv("EMLIO_NVML_LIBRARY");
    /* It has threads of its own, which may outlive a shutdown. */
    library->handle =
        dlopen(chosen && *chosen ? chosen : LIBRARY, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!library->handle) {
        emlio_unavailable(prov, install, "NVML cannot be loaded: %s", dlerror());
        return false;
    }
    const struct {
        const char *name;
        void *target;
        bool optional;
    } symbols[] = {
        {"nvmlInit_v2", &library->init, false},
        {"nvmlShutdown", &library->shutdown, false},
        {"nvmlDeviceGetCount_v2", &library->count, false},
        {"nvmlDeviceGetHandleByIndex_v2", &library->device, false},
        {"nvmlDeviceGetUUID", &library->uuid, false},
        {"nvmlDeviceGetPowerUsage", &library->power, false},
        {"nvmlDeviceGetTotalEnergyConsumption", &library->energy, true},
        {"nvmlDeviceGetProcessUtilization", &library->processes, true},
    };
    for (size_t i = 0; i < EMLIO_COUNT(symbols); i++) {
        void *address = dlsym(library->handle, symbols[i].name);
        memcpy(symbols[i].target, &address, sizeof address);
        if (!address && !symbols[i].optional) {
            emlio_unavailable(prov, "update the NVIDIA driver", LIBRARY " has no %s",
                              symbols[i].name);
            dlclose(library->handle);
            return false;
        }
    }
    return true;
}

/* Makes `prov` unavailable, with what a result means and what to do about it. */
static void explain(int result, emlio_provenance *prov)
{
    static const char allow[] = "give this user or container access to /dev/nvidia*";
    static const char reset[] = "run `sudo nvidia-smi --gpu-reset`, or reboot";
    static const struct {
        int result;
        const char *reason, *remedy;
    } known[] = {
        {NVML_NOT_SUPPORTED, "the GPU reports neither energy nor power",
         "for a virtual GPU, measure on its host"},
        {NVML_NO_PERMISSION, "this process may not use the GPU", allow},
        {NVML_BLOCKED, "the system keeps this process from the GPU", allow},
        {NVML_NO_DRIVER, "the NVIDIA driver is not loaded",
         "if this node has an NVIDIA GPU, run `sudo modprobe nvidia`"},
        {NVML_GPU_LOST, "the GPU has fallen off the bus", reset},
        {NVML_NEEDS_RESET, "the GPU needs a reset", reset},
        {NVML_WRONG_VERSION, "NVML and the loaded driver differ in version",
         "reboot, so that the updated driver is loaded"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(known); i++) {
        if (known[i].result == result) {
            emlio_unavailable(prov, known[i].remedy, "%s", known[i].reason);
            return;
        }
    }
    emlio_unavailable(prov, "see what nvidia-smi says", "NVML failed with error %d", result);
}

static int read_energy(const emlio_nvml *n, gpu *g, bool first)
{
    unsigned long long millijoules;
    int result = n->library.energy(g->device, &millijoules);
    if (result == NVML_SUCCESS) {
        (first ? emlio_counter_start : emlio_counter_advance)(&g->counter, millijoules,
                                                              emlio_now());
        g->joules = g->counter.joules;
    }
    return result;
}

static int read_power(const emlio_nvml *n, gpu *g, bool first)
{
    unsigned milliwatts;
    int result = n->library.power(g->device, &milliwatts);
    if (result == NVML_SUCCESS) {
        int64_t now = emlio_now();
        double watts = milliwatts * MILLI;
        g->joules += first ? 0 : (g->watts + watts) / 2 * emlio_seconds(now - g->read_at);
        g->watts = watts;
        g->read_at = now;
    }
    return result;
}

static int read_gpu(const emlio_nvml *n, gpu *g, bool first)
{
    if (!g->device)
        return NVML_GPU_LOST;
    return g->counts ? read_energy(n, g, first) : read_power(n, g, first);
}

static int identify(const emlio_nvml *n, unsigned index, gpu *g)
{
    *g = (gpu){.counter.unit = MILLI};
    int result = n->library.device(index, &g->device);
    if (result == NVML_SUCCESS && n->library.uuid(g->device, g->uuid, sizeof g->uuid) != 0)
        snprintf(g->uuid, sizeof g->uuid, "%u", index);
    return result;
}

static int start(emlio_nvml *n, unsigned *count)
{
    int result = n->library.init();
    n->running = result == NVML_SUCCESS;
    return n->running ? n->library.count(count) : result;
}

/* Handles do not outlive a reload of the driver, and the GPUs may come back in another order. */
static void restart(emlio_nvml *n)
{
    for (size_t i = 0; i < n->count; i++)
        n->gpus[i].device = NULL;
    if (n->running)
        n->library.shutdown();
    unsigned count;
    if (start(n, &count) != NVML_SUCCESS)
        return;
    for (unsigned index = 0; index < count; index++) {
        gpu found;
        if (identify(n, index, &found) != NVML_SUCCESS)
            continue;
        for (size_t i = 0; i < n->count; i++)
            if (strcmp(n->gpus[i].uuid, found.uuid) == 0)
                n->gpus[i].device = found.device;
    }
}

static bool read_all(emlio_nvml *n)
{
    if (n->retry_at && emlio_now() >= n->retry_at) {
        restart(n);
        n->retry_at = 0;
    }
    bool all_read = true;
    for (size_t i = 0; i < n->count; i++)
        all_read &= read_gpu(n, &n->gpus[i], false) == NVML_SUCCESS;
    if (all_read) {
        n->retry_at = 0;
        emlio_backoff_reset(&n->backoff);
    } else if (!n->retry_at) {
        n->retry_at = emlio_now() + emlio_backoff_next(&n->backoff);
    }
    return all_read;
}

/* Our part of all processes' use of the GPU since it was last asked for; 0 if none is reported. */
static double ask_share(emlio_nvml *n, const gpu *g)
{
    unsigned long long since = (unsigned long long)n->shared_at_wall / 1000;
    unsigned count = 0;
    int result = n->library.processes(g->device, NULL, &count, since);
    if ((result != NVML_SUCCESS && result != NVML_TOO_SMALL) || count == 0)
        return 0;
    count += SPARE_SAMPLES;
    nvml_sample *samples = calloc(count, sizeof *samples);
    if (!samples || n->library.processes(g->device, samples, &count, since) != NVML_SUCCESS)
        count = 0;
    double ours = 0, all = 0;
    for (unsigned i = 0; i < count; i++) {
        bool is_ours = samples[i].pid != 0 && n->ours(n->context, (pid_t)samples[i].pid);
        n->seen_ours |= is_ours;
        ours += is_ours ? samples[i].sm : 0;
        all += samples[i].sm;
    }
    free(samples);
    return all > 0 ? ours / all : 0;
}

static void mark_period(emlio_nvml *n)
{
    n->shared_at = emlio_now();
    n->shared_at_wall = emlio_read_clock(CLOCK_REALTIME);
}

/* The last period's share stands in for this one's until it ends. */
static void attribute_energy(emlio_nvml *n)
{
    bool due = emlio_now() - n->shared_at >= SHARE_PERIOD;
    double joules = 0;
    for (gpu *g = n->gpus; g < n->gpus + n->count; g++) {
        if (due) {
            g->share = ask_share(n, g);
            g->our_joules += g->share * (g->joules - g->period_joules);
            g->period_joules = g->joules;
        }
        joules += g->our_joules + g->share * (g->joules - g->period_joules);
    }
    if (due)
        mark_period(n);
    n->our_joules = fmax(n->our_joules, joules);
}

bool emlio_nvml_read(emlio_nvml *n, double amounts[EMLIO_QUANTITIES])
{
    if (!read_all(n))
        return false;
    if (n->ours && n->library.processes)
        attribute_energy(n);
    double joules = 0;
    for (size_t i = 0; i < n->count; i++)
        joules += n->gpus[i].joules;
    if (joules > 0)
        amounts[EMLIO_GPU] = joules;
    if (joules > 0 && n->seen_ours)
        amounts[EMLIO_PROCESS_GPU] = n->our_joules;
    return true;
}

static int probe(const emlio_nvml *n, unsigned index, gpu *g)
{
    int result = identify(n, index, g);
    if (result != NVML_SUCCESS)
        return result;
    g->counts = n->library.energy && read_energy(n, g, true) == NVML_SUCCESS;
    return g->counts ? NVML_SUCCESS : read_power(n, g, true);
}

static bool is_withheld(int result)
{
    return result == NVML_NO_PERMISSION || result == NVML_BLOCKED;
}

/* A GPU that a scheduler withholds is someone else's. Any other that fails makes the sum short. */
static void describe(const emlio_nvml *n, unsigned present, int failure, emlio_provenance *prov)
{
    size_t counting = 0;
    for (size_t i = 0; i < n->count; i++)
        counting += n->gpus[i].counts;
    const char *method =
        counting == n->count ? "energy counter" : "energy counter, or else integrated power,";
    if (counting == 0)
        method = "power, integrated over time,";
    if (failure == NVML_SUCCESS) {
        emlio_provenance_set(prov, EMLIO_MEASURED, "", "NVML, the %s of %u GPU%s", method, present,
                             present == 1 ? "" : "s");
        return;
    }
    emlio_provenance why;
    explain(failure, &why);
    emlio_provenance_set(prov, is_withheld(failure) ? EMLIO_MEASURED : EMLIO_ESTIMATED, why.remedy,
                         "NVML, the %s of only %zu of %u GPUs; for another, %s", method, n->count,
                         present, why.reason);
}

static void list_devices(const emlio_nvml *n, emlio_provenance *prov)
{
    for (size_t i = 0, used = 0; i < n->count && used < sizeof prov->devices; i++) {
        uint32_t word = emlio_crc32c(0, n->gpus[i].uuid, strlen(n->gpus[i].uuid));
        used += (size_t)snprintf(prov->devices + used, sizeof prov->devices - used,
                                 "%08" PRIx32 " ", word);
    }
}

static bool find_gpus(emlio_nvml *n, emlio_provenance *prov)
{
    unsigned present;
    int failure = start(n, &present);
    if (failure != NVML_SUCCESS) {
        explain(failure, prov);
        return false;
    }
    if (present == 0) {
        emlio_unavailable(prov, "in a container, pass the GPUs in with --gpus",
                          "the NVIDIA driver shows no GPU");
        return false;
    }
    if (!(n->gpus = calloc(present, sizeof *n->gpus)))
        return false;
    for (unsigned index = 0; index < present; index++) {
        int result = probe(n, index, &n->gpus[n->count]);
        if (result == NVML_SUCCESS)
            n->count++;
        else if (failure == NVML_SUCCESS || is_withheld(failure))
            failure = result;
    }
    if (n->count == 0)
        explain(failure, prov);
    else
        describe(n, present, failure, prov);
    return n->count > 0;
}

emlio_nvml *emlio_nvml_open(emlio_provenance *prov, emlio_nvml_ours *ours, void *context)
{
    *prov->devices = '\0';
    emlio_unavailable(prov, "", "memory ran out");
    emlio_nvml *n = calloc(1, sizeof *n);
    if (!n || !load_library(&n->library, prov)) {
        free(n);
        return NULL;
    }
    if (!find_gpus(n, prov)) {
        emlio_nvml_close(n);
        return NULL;
    }
    /* Waking a GPU can take a second, and the totals begin only now. */
    for (size_t i = 0; i < n->count; i++)
        read_gpu(n, &n->gpus[i], true);
    list_devices(n, prov);
    n->backoff = (emlio_backoff){.min = EMLIO_SECOND / 2, .max = 30 * EMLIO_SECOND};
    n->ours = ours;
    n->context = context;
    mark_period(n);
    return n;
}

void emlio_nvml_close(emlio_nvml *n)
{
    if (!n)
        return;
    if (n->running)
        n->library.shutdown();
    dlclose(n->library.handle);
    free(n->gpus);
    free(n);
}
