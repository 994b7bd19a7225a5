/* A sampler sleeps until a tick ends or a reading is asked for, and reads its counters without the
 * lock. Whichever submits the reading that completes a tick writes it out, so the accumulator
 * needs no thread. A driver can hang a read for good: nobody waits long for a sampler, and one that
 * is stuck at the stop is left to free everything when it returns. */
#include "energy/sampler_threads.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_account.h"
#include "base/thread.h"
#include "base/util.h"
#include "energy/node_meter.h"
#include "energy/nvml.h"
#include "energy/process_tree.h"

#define READ_TIMEOUT (500 * EMLIO_MS)
/* Ticks wait this long for a counter that fails, and then go on with what can be read. */
#define MAX_FAILURE (60 * EMLIO_SECOND)
#define MIN_STEP EMLIO_MS
enum {
    CPU_SAMPLER,
    GPU_SAMPLER,
    SAMPLERS,
    READ_ATTEMPTS = 3,
    BARRIER_DIVISOR = 20 /* a sampler waits for the other for one part in this many of a tick */
};

typedef struct sampler {
    emlio_sampling *sampling;
    pthread_t thread;
    int64_t arrived_for;   /* the tick at whose barrier it has been */
    int64_t reading_since; /* 0 unless it is within a read */
    uint64_t served;       /* the latest request that it has read for */
    int64_t all_read_at;   /* when it last read all its counters */
} sampler;

struct emlio_sampling {
    emlio_sampling_settings settings;
    emlio_node_meter node;
    emlio_nvml *nvml;
    emlio_process_tree *tree;
    int64_t start, loader_start; /* the second is negative if loaders are not told apart */
    size_t count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    emlio_accumulator *accumulator;
    int64_t wall_offset;
    uint64_t asked, ticks, interpolated;
    double latest[EMLIO_QUANTITIES];
    int64_t latest_at[EMLIO_QUANTITIES];
    bool ending, stopping; /* from before the last reading, and from after it */
    unsigned references;
    sampler samplers[SAMPLERS];
};

static void release(emlio_sampling *s)
{
    pthread_mutex_lock(&s->lock);
    bool last = --s->references == 0;
    pthread_mutex_unlock(&s->lock);
    if (!last)
        return;
    free(s->accumulator);
    emlio_nvml_close(s->nvml);
    emlio_process_tree_free(s->tree);
    emlio_node_meter_close(&s->node);
    pthread_cond_destroy(&s->changed);
    pthread_mutex_destroy(&s->lock);
    free(s);
}

static bool read_counters(emlio_sampling *s, size_t number, bool rescan, double *amounts)
{
    if (number == GPU_SAMPLER)
        return emlio_nvml_read(s->nvml, amounts);
    if (s->loader_start >= 0)
        amounts[EMLIO_LOADER_SECONDS] =
            emlio_seconds(emlio_cpu_account_time(NULL) - s->loader_start);
    if (s->tree)
        amounts[EMLIO_PROCESS_SECONDS] = emlio_process_tree_seconds(s->tree, rescan);
    return emlio_node_meter_read(&s->node, s->tree ? amounts[EMLIO_PROCESS_SECONDS] : 0, amounts);
}

static bool take_reading(emlio_sampling *s, size_t number, bool rescan,
                         emlio_energy_reading *reading)
{
    bool read = false, timely = false;
    for (int i = 0; i < READ_ATTEMPTS && !(read && timely); i++) {
        for (int q = 0; q < EMLIO_QUANTITIES; q++)
            reading->amounts[q] = NAN;
        int64_t began = emlio_now();
        read = read_counters(s, number, rescan, reading->amounts);
        reading->at = emlio_now();
        /* The counters that were read before a stall are out of date. */
        timely = reading->at - began < READ_TIMEOUT;
    }
    return read;
}

/* The wall clock less the monotonic one. An interruption between the two looks like a step. */
static int64_t read_wall_offset(void)
{
    for (;;) {
        int64_t before = emlio_now(), wall = emlio_read_clock(CLOCK_REALTIME);
        if (emlio_now() - before < MIN_STEP / 4)
            return wall - before;
    }
}

static void write_ticks(emlio_sampling *s, bool last)
{
    for (emlio_tick tick; emlio_accumulator_next(s->accumulator, last, &tick);) {
        s->ticks++;
        s->interpolated += tick.interpolated;
        if (s->settings.log)
            emlio_log_writer_tick(s->settings.log, &tick);
    }
}

static void follow_wall_clock(emlio_sampling *s)
{
    int64_t offset = read_wall_offset();
    if (llabs(offset - s->wall_offset) < MIN_STEP)
        return;
    s->wall_offset = offset;
    emlio_accumulator_realign(s->accumulator, offset);
    if (s->settings.log)
        emlio_log_writer_clock_step(s->settings.log);
}

/* The barrier: so that CPUs and GPUs are read at the same moment, if both samplers are well. */
static void wait_at_barrier(emlio_sampling *s, sampler *self, int64_t due)
{
    const sampler *other = &s->samplers[self == s->samplers];
    self->arrived_for = due;
    if (other->arrived_for == due) {
        pthread_cond_broadcast(&s->changed);
        return;
    }
    int64_t deadline = due + s->settings.interval / BARRIER_DIVISOR;
    while (other->arrived_for != due && emlio_cond_wait_until(&s->changed, &s->lock, deadline))
        continue;
}

static void sleep_until_needed(emlio_sampling *s, sampler *self)
{
    int64_t due = emlio_accumulator_due(s->accumulator, emlio_now());
    while (!s->stopping && self->served == s->asked) {
        if (!emlio_cond_wait_until(&s->changed, &s->lock, due)) {
            if (s->count > 1)
                wait_at_barrier(s, self, due);
            return;
        }
    }
}

static void submit(emlio_sampling *s, sampler *self, const emlio_energy_reading *reading,
                   bool all_read)
{
    for (int q = 0; q < EMLIO_QUANTITIES; q++) {
        if (!isnan(reading->amounts[q])) {
            s->latest[q] = reading->amounts[q];
            s->latest_at[q] = reading->at;
        }
    }
    if (all_read)
        self->all_read_at = reading->at;
    else if (!s->ending && reading->at - self->all_read_at < MAX_FAILURE)
        return;
    emlio_accumulator_add(s->accumulator, (size_t)(self - s->samplers), reading);
    write_ticks(s, false);
    follow_wall_clock(s);
}

static void *run(void *argument)
{
    sampler *self = argument;
    emlio_sampling *s = self->sampling;
    size_t number = (size_t)(self - s->samplers);
    pthread_mutex_lock(&s->lock);
    for (sleep_until_needed(s, self); !s->stopping; sleep_until_needed(s, self)) {
        uint64_t asked = s->asked;
        bool on_demand = asked != self->served;
        emlio_energy_reading reading;
        self->reading_since = emlio_now();
        pthread_mutex_unlock(&s->lock);
        bool read = take_reading(s, number, on_demand, &reading);
        pthread_mutex_lock(&s->lock);
        self->reading_since = 0;
        self->served = asked;
        if (!s->stopping)
            submit(s, self, &reading, read);
        if (on_demand || s->stopping)
            pthread_cond_broadcast(&s->changed);
    }
    pthread_mutex_unlock(&s->lock);
    release(s);
    return NULL;
}

static void await_reading(emlio_sampling *s, const sampler *from, uint64_t asked, int64_t asked_at)
{
    while (from->served < asked) {
        int64_t since = from->reading_since ? from->reading_since : asked_at;
        if (!emlio_cond_wait_until(&s->changed, &s->lock, since + READ_TIMEOUT))
            return;
    }
}

/* Under the lock. */
static void read_now(emlio_sampling *s, emlio_sampled_totals *sampled)
{
    int64_t asked_at = emlio_now();
    uint64_t asked = ++s->asked;
    pthread_cond_broadcast(&s->changed);
    for (size_t i = 0; i < s->count; i++)
        await_reading(s, &s->samplers[i], asked, asked_at);

    int64_t end = asked_at;
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        end = EMLIO_MAX(end, s->latest_at[q]);
    *sampled = (emlio_sampled_totals){.totals.seconds = emlio_seconds(end - s->start),
                                      .ticks = s->ticks,
                                      .interpolated = s->interpolated};
    for (int q = 0; q < EMLIO_QUANTITIES; q++) {
        bool stale = s->latest_at[q] < asked_at && !isnan(s->latest[q]);
        double stretch =
            stale ? (double)(end - s->start) / (double)EMLIO_MAX(s->latest_at[q] - s->start, 1) : 1;
        sampled->totals.amounts[q] = s->latest[q] * stretch;
        if (q < EMLIO_COMPONENTS)
            sampled->extrapolated[q] = stale;
    }
}

void emlio_sampling_read(emlio_sampling *s, emlio_sampled_totals *sampled)
{
    pthread_mutex_lock(&s->lock);
    read_now(s, sampled);
    pthread_mutex_unlock(&s->lock);
}

static void end_threads(emlio_sampling *s, size_t started)
{
    bool stuck[SAMPLERS];
    s->stopping = true;
    pthread_cond_broadcast(&s->changed);
    for (size_t i = 0; i < started; i++) {
        const sampler *one = &s->samplers[i];
        while (one->reading_since &&
               emlio_cond_wait_until(&s->changed, &s->lock, one->reading_since + READ_TIMEOUT))
            continue;
        stuck[i] = one->reading_since != 0;
    }
    pthread_mutex_unlock(&s->lock);
    for (size_t i = 0; i < started; i++)
        (void)(stuck[i] ? pthread_detach(s->samplers[i].thread)
                        : pthread_join(s->samplers[i].thread, NULL));
    release(s);
}

void emlio_sampling_stop(emlio_sampling *s, emlio_sampled_totals *last)
{
    pthread_mutex_lock(&s->lock);
    s->ending = true;
    read_now(s, last);
    write_ticks(s, true);
    last->ticks = s->ticks;
    last->interpolated = s->interpolated;
    end_threads(s, s->count);
}

static bool is_ours(void *tree, pid_t pid)
{
    return emlio_process_tree_has(tree, pid);
}

/* NVML can take seconds to start, so the other counters are opened after it. */
static emlio_status open_counters(emlio_sampling *s, emlio_provenance *provs, emlio_error *err)
{
    const emlio_sampling_settings *settings = &s->settings;
    if (settings->root && !(s->tree = emlio_process_tree_new(settings->root, settings->with_root)))
        return emlio_fail_memory(err);
    emlio_provenance gpu;
    s->nvml = emlio_nvml_open(&gpu, s->tree ? is_ours : NULL, s->tree);
    if (s->tree)
        emlio_process_tree_restart(s->tree);
    s->loader_start =
        settings->root == getpid() && settings->with_root ? emlio_cpu_account_time(NULL) : -1;
    emlio_status rc = emlio_node_meter_open(&s->node, settings->model, err);
    if (rc != EMLIO_OK) {
        emlio_nvml_close(s->nvml);
        emlio_process_tree_free(s->tree);
        return rc;
    }
    memcpy(provs, s->node.provs, sizeof s->node.provs);
    bool same_gpus = strcmp(gpu.devices, provs[EMLIO_GPU].devices) == 0;
    gpu.idle_watts = same_gpus ? provs[EMLIO_GPU].idle_watts : NAN;
    provs[EMLIO_GPU] = gpu;
    s->start = s->node.opened_at;
    s->count = s->nvml ? SAMPLERS : 1;
    return EMLIO_OK;
}

emlio_status emlio_sampling_start(const emlio_sampling_settings *settings, emlio_provenance *provs,
                                  emlio_sampling **out, emlio_error *err)
{
    emlio_sampling *s = calloc(1, sizeof *s);
    if (!s)
        return emlio_fail_memory(err);
    s->settings = *settings;
    emlio_status rc = open_counters(s, provs, err);
    if (rc != EMLIO_OK) {
        free(s);
        return rc;
    }
    pthread_mutex_init(&s->lock, NULL);
    emlio_cond_init(&s->changed);
    s->references = 1;
    s->wall_offset = read_wall_offset();
    s->accumulator = emlio_accumulator_new(s->count, settings->interval, s->start, s->wall_offset);
    rc = s->accumulator ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK && settings->log)
        emlio_log_writer_begin(settings->log, provs, settings->interval);
    for (size_t i = 0; i < SAMPLERS; i++)
        s->samplers[i] = (sampler){.sampling = s, .all_read_at = s->start};
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        s->latest[q] = NAN;

    pthread_mutex_lock(&s->lock);
    size_t started = 0;
    while (rc == EMLIO_OK && started < s->count) {
        sampler *next = &s->samplers[started];
        rc = emlio_thread_start(&next->thread, "emlio-sample", run, next, err);
        started += rc == EMLIO_OK;
    }
    s->references += (unsigned)started;
    if (rc != EMLIO_OK) {
        end_threads(s, started);
        return rc;
    }
    pthread_mutex_unlock(&s->lock);
    *out = s;
    return EMLIO_OK;
}
