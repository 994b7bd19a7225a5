#include "energy/nvml.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/util.h"
#include "energy/counter.h"
#include "energy/nvml_library.h"

#define MILLI 1e-3
#define SHARE_PERIOD EMLIO_SECOND
#define FIRST_RETRY (EMLIO_SECOND / 2)
#define LONGEST_RETRY (30 * EMLIO_SECOND)
enum {
    SPARE_SAMPLES = 16 /* for processes that begin between the two calls */
};

typedef struct gpu {
    void *device; /* NULL while it is away */
    char uuid[EMLIO_NVML_UUID_BYTES];
    bool counts; /* otherwise its power is integrated */
    emlio_counter counter;
    double watts, joules;
    int64_t read_at;
    double share;            /* ours, in the last period */
    double settled, of_ours; /* its joules at that period's end, and our part of them */
} gpu;

struct emlio_nvml {
    emlio_nvml_library library;
    bool running;
    int64_t retry_at, retry_wait; /* 0 while all is well */
    gpu *gpus;
    size_t count;

    emlio_nvml_ours *ours;
    void *context;
    int64_t shared_at, shared_at_wall;
    bool named; /* NVML has mentioned one of our processes */
    double our_joules;
};

static int read_energy(const emlio_nvml *n, gpu *g, bool first)
{
    unsigned long long millijoules;
    int result = n->library.energy(g->device, &millijoules);
    if (result == EMLIO_NVML_SUCCESS) {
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
    if (result == EMLIO_NVML_SUCCESS) {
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
        return EMLIO_NVML_GPU_LOST;
    return g->counts ? read_energy(n, g, first) : read_power(n, g, first);
}

static int identify(const emlio_nvml *n, unsigned index, gpu *g)
{
    *g = (gpu){.counter.unit = MILLI};
    int result = n->library.device(index, &g->device);
    if (result == EMLIO_NVML_SUCCESS && n->library.uuid(g->device, g->uuid, sizeof g->uuid) != 0)
        snprintf(g->uuid, sizeof g->uuid, "%u", index);
    return result;
}

static int start(emlio_nvml *n, unsigned *count)
{
    int result = n->library.init();
    n->running = result == EMLIO_NVML_SUCCESS;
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
    if (start(n, &count) != EMLIO_NVML_SUCCESS)
        return;
    for (unsigned index = 0; index < count; index++) {
        gpu found;
        if (identify(n, index, &found) != EMLIO_NVML_SUCCESS)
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
    bool whole = true;
    for (size_t i = 0; i < n->count; i++)
        whole &= read_gpu(n, &n->gpus[i], false) == EMLIO_NVML_SUCCESS;
    if (whole) {
        n->retry_at = n->retry_wait = 0;
    } else if (!n->retry_at) {
        n->retry_wait = EMLIO_CLAMP(2 * n->retry_wait, FIRST_RETRY, LONGEST_RETRY);
        n->retry_at = emlio_now() + n->retry_wait;
    }
    return whole;
}

/* Our part of all processes' use of the GPU since it was last asked for; 0 if none is reported. */
static double ask_share(emlio_nvml *n, const gpu *g)
{
    unsigned long long since = (unsigned long long)n->shared_at_wall / 1000;
    unsigned count = 0;
    int result = n->library.processes(g->device, NULL, &count, since);
    if ((result != EMLIO_NVML_SUCCESS && result != EMLIO_NVML_TOO_SMALL) || count == 0)
        return 0;
    count += SPARE_SAMPLES;
    emlio_nvml_sample *samples = calloc(count, sizeof *samples);
    if (!samples || n->library.processes(g->device, samples, &count, since) != EMLIO_NVML_SUCCESS)
        count = 0;
    double ours = 0, all = 0;
    for (unsigned i = 0; i < count; i++) {
        bool is_ours = samples[i].pid != 0 && n->ours(n->context, (pid_t)samples[i].pid);
        n->named |= is_ours;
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
static void share_out(emlio_nvml *n)
{
    bool due = emlio_now() - n->shared_at >= SHARE_PERIOD;
    double joules = 0;
    for (gpu *g = n->gpus; g < n->gpus + n->count; g++) {
        if (due) {
            g->share = ask_share(n, g);
            g->of_ours += g->share * (g->joules - g->settled);
            g->settled = g->joules;
        }
        joules += g->of_ours + g->share * (g->joules - g->settled);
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
        share_out(n);
    double joules = 0;
    for (size_t i = 0; i < n->count; i++)
        joules += n->gpus[i].joules;
    if (joules > 0)
        amounts[EMLIO_GPU] = joules;
    if (joules > 0 && n->named)
        amounts[EMLIO_PROCESS_GPU] = n->our_joules;
    return true;
}

static int probe(const emlio_nvml *n, unsigned index, gpu *g)
{
    int result = identify(n, index, g);
    if (result != EMLIO_NVML_SUCCESS)
        return result;
    g->counts = n->library.energy && read_energy(n, g, true) == EMLIO_NVML_SUCCESS;
    return g->counts ? EMLIO_NVML_SUCCESS : read_power(n, g, true);
}

static bool is_withheld(int result)
{
    return result == EMLIO_NVML_NO_PERMISSION || result == EMLIO_NVML_BLOCKED;
}

/* A GPU that a scheduler withholds is someone else's. Without one that is ours, the sum is short.
 */
static void describe(const emlio_nvml *n, unsigned present, int failure, emlio_provenance *basis)
{
    size_t counting = 0;
    for (size_t i = 0; i < n->count; i++)
        counting += n->gpus[i].counts;
    const char *method = counting == n->count ? "energy counter"
                         : counting == 0      ? "power, integrated over time,"
                                              : "energy counter, or else integrated power,";
    if (failure == EMLIO_NVML_SUCCESS) {
        emlio_provenance_set(basis, EMLIO_MEASURED, "", "NVML, the %s of %u GPU%s", method, present,
                             present == 1 ? "" : "s");
        return;
    }
    emlio_provenance why;
    emlio_nvml_explain(failure, &why);
    emlio_provenance_set(basis, is_withheld(failure) ? EMLIO_MEASURED : EMLIO_ESTIMATED, why.remedy,
                         "NVML, the %s of only %zu of %u GPUs; for another, %s", method, n->count,
                         present, why.reason);
}

static void list_devices(const emlio_nvml *n, emlio_provenance *basis)
{
    for (size_t i = 0, used = 0; i < n->count && used < sizeof basis->devices; i++) {
        uint32_t word = emlio_crc32c(0, n->gpus[i].uuid, strlen(n->gpus[i].uuid));
        used += (size_t)snprintf(basis->devices + used, sizeof basis->devices - used,
                                 "%08" PRIx32 " ", word);
    }
}

static bool find_gpus(emlio_nvml *n, emlio_provenance *basis)
{
    unsigned present;
    int failure = start(n, &present);
    if (failure != EMLIO_NVML_SUCCESS) {
        emlio_nvml_explain(failure, basis);
        return false;
    }
    if (present == 0) {
        emlio_provenance_set(basis, EMLIO_UNAVAILABLE,
                             "in a container, pass the GPUs in with --gpus",
                             "the NVIDIA driver shows no GPU");
        return false;
    }
    if (!(n->gpus = calloc(present, sizeof *n->gpus)))
        return false;
    for (unsigned index = 0; index < present; index++) {
        int result = probe(n, index, &n->gpus[n->count]);
        if (result == EMLIO_NVML_SUCCESS)
            n->count++;
        else if (failure == EMLIO_NVML_SUCCESS || is_withheld(failure))
            failure = result;
    }
    if (n->count == 0)
        emlio_nvml_explain(failure, basis);
    else
        describe(n, present, failure, basis);
    return n->count > 0;
}

emlio_nvml *emlio_nvml_open(emlio_provenance *basis, emlio_nvml_ours *ours, void *context)
{
    *basis->devices = '\0';
    emlio_provenance_set(basis, EMLIO_UNAVAILABLE, "", "memory ran out");
    emlio_nvml *n = calloc(1, sizeof *n);
    if (!n || !emlio_nvml_load(&n->library, basis)) {
        free(n);
        return NULL;
    }
    if (!find_gpus(n, basis)) {
        emlio_nvml_close(n);
        return NULL;
    }
    /* Waking a GPU can take a second, and the totals begin only now. */
    for (size_t i = 0; i < n->count; i++)
        read_gpu(n, &n->gpus[i], true);
    list_devices(n, basis);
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
    emlio_nvml_unload(&n->library);
    free(n->gpus);
    free(n);
}
