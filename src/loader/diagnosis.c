#include "loader/diagnosis.h"

#include <math.h>

#include "base/text.h"
#include "base/util.h"

#define TRAINER_SATURATED 0.9
#define WORKERS_SATURATED 0.8
#define CORES_BUSY 0.75
/* The automatic cap is never below this, and is six times what is in flight. */
#define AMPLE_PREFETCH (32.0 * EMLIO_MIB)
#define PREFETCH_FULL 0.25
/* A stream carries half its receive buffer in a round trip, or this with Linux's send buffer. */
#define DEFAULT_TRIP (3.0 * EMLIO_MIB)
#define BUFFERS_FULL 0.6
#define SHORT_RUN 2.0 /* seconds */
#define TRIPS_TO_SETTLE 60

const char *const emlio_bottleneck_names[] = {"storage", "network", "decode", "trainer"};

static double fraction(int64_t part, int64_t whole)
{
    return whole > 0 ? EMLIO_CLAMP((double)part / (double)whole, 0, 1) : 0;
}

emlio_time_fractions emlio_time_fractions_of(const emlio_timers *t)
{
    int64_t time = t->running, waited = t->running_waited, building = t->running_building;
    /* A first batch waits for a cold start, which says little of a long run. But a short run is
     * mostly that wait, and the batches after it come from what was fetched meanwhile. */
    int64_t first_waits = t->waited - t->running_waited;
    if (first_waits > t->running) {
        time += first_waits;
        waited = t->waited;
        building = t->building;
    }
    int64_t starved = EMLIO_CLAMP(time - building, 0, waited);
    /* A wait with no reply outstanding is for something else: a path, a bucket or a cache. */
    double on_the_way =
        fraction(t->replying, starved) * (1 - fraction(t->daemon_reading, t->replying));
    return (emlio_time_fractions){{
        [EMLIO_BOUND_STORAGE] = fraction(starved, time) * (1 - on_the_way),
        [EMLIO_BOUND_NETWORK] = fraction(starved, time) * on_the_way,
        [EMLIO_BOUND_DECODE] = fraction(building, time),
        [EMLIO_BOUND_TRAINER] = 1 - fraction(waited, time),
    }};
}

/* Stages overlap, so a later one that is saturated is the limit whatever the earlier ones do. */
emlio_bottleneck emlio_bottleneck_of(const emlio_time_fractions *fractions)
{
    const double *of = fractions->of;
    if (of[EMLIO_BOUND_TRAINER] >= TRAINER_SATURATED)
        return EMLIO_BOUND_TRAINER;
    if (of[EMLIO_BOUND_DECODE] >= WORKERS_SATURATED)
        return EMLIO_BOUND_DECODE;
    return of[EMLIO_BOUND_NETWORK] > of[EMLIO_BOUND_STORAGE] ? EMLIO_BOUND_NETWORK
                                                             : EMLIO_BOUND_STORAGE;
}

const char *const emlio_cause_names[] = {
    "step",        "threads", "cores", "shared_cores", "assembly",       "copying",   "prefetch",
    "tcp_buffers", "link",    "disk",  "bucket",       "daemon_storage", "cache_disk"};

static double cores_used(const emlio_run_profile *run)
{
    return run->cpu_seconds / run->seconds;
}

static bool cores_busy(const emlio_run_profile *run)
{
    return cores_used(run) >= CORES_BUSY * run->cpus;
}

static double in_flight(const emlio_run_profile *run)
{
    return run->origin_rate * run->round_trip;
}

static emlio_cause cause_in_decode(const emlio_run_profile *run)
{
    if (!run->decodes)
        return EMLIO_CAUSE_ASSEMBLY;
    if (run->threads < run->cpus)
        return EMLIO_CAUSE_THREADS;
    return cores_busy(run) ? EMLIO_CAUSE_CORES : EMLIO_CAUSE_SHARED_CORES;
}

static emlio_cause cause_in_network(const emlio_run_profile *run)
{
    double trip =
        run->receive_limit > 0 ? fmin(run->receive_limit / 2, DEFAULT_TRIP) : DEFAULT_TRIP;
    return in_flight(run) >= BUFFERS_FULL * trip * EMLIO_MAX(run->streams, 1)
               ? EMLIO_CAUSE_TCP_BUFFERS
               : EMLIO_CAUSE_LINK;
}

static emlio_cause cause_in_storage(const emlio_run_profile *run)
{
    if (run->mostly_disk)
        return EMLIO_CAUSE_CACHE_DISK;
    if (run->streams > 0)
        return EMLIO_CAUSE_DAEMON_STORAGE;
    return run->round_trip > 0 ? EMLIO_CAUSE_BUCKET : EMLIO_CAUSE_DISK;
}

emlio_cause emlio_cause_of(const emlio_run_profile *run)
{
    if (run->bottleneck == EMLIO_BOUND_TRAINER)
        return EMLIO_CAUSE_STEP;
    if (run->bottleneck == EMLIO_BOUND_DECODE)
        return cause_in_decode(run);
    if (cores_busy(run))
        return run->decodes ? EMLIO_CAUSE_CORES : EMLIO_CAUSE_COPYING;
    if (!run->mostly_disk && run->rate * run->round_trip >= PREFETCH_FULL * run->ahead)
        return EMLIO_CAUSE_PREFETCH;
    return run->bottleneck == EMLIO_BOUND_NETWORK ? cause_in_network(run) : cause_in_storage(run);
}

/* For free(), or NULL. */
static char *explain(const emlio_run_profile *run, emlio_cause cause)
{
    double megabytes = run->origin_rate / 1e6, ms = run->round_trip * 1e3;
    switch (cause) {
    case EMLIO_CAUSE_STEP:
        return strdup("The loader keeps up with the trainer, so there is nothing to change.");
    case EMLIO_CAUSE_THREADS:
        return emlio_text_format("Only %u of %u CPUs decode: use --threads %u.", run->threads,
                                 run->cpus, run->cpus);
    case EMLIO_CAUSE_CORES:
        return emlio_text_format("Decoding keeps %.1f of %u CPUs busy: more threads will not help.",
                                 cores_used(run), run->cpus);
    case EMLIO_CAUSE_SHARED_CORES:
        return emlio_text_format("The workers got only %.1f of %u CPUs: see what else runs here.",
                                 cores_used(run), run->cpus);
    case EMLIO_CAUSE_ASSEMBLY:
        return strdup("No image is decoded, and the workers assemble batches as fast as they can.");
    case EMLIO_CAUSE_COPYING:
        return emlio_text_format("Moving and checking bytes keeps %.1f of %u CPUs busy: only more "
                                 "CPUs would be faster.",
                                 cores_used(run), run->cpus);
    case EMLIO_CAUSE_PREFETCH:
        return emlio_text_format("Only %.3g MB may be on their way, too few for a round trip of "
                                 "%.3g ms.",
                                 run->ahead / 1e6, ms);
    case EMLIO_CAUSE_TCP_BUFFERS:
        return emlio_text_format("Each of %u streams carries what TCP's buffers hold in a round "
                                 "trip of %.3g ms.",
                                 run->streams, ms);
    case EMLIO_CAUSE_LINK:
        return emlio_text_format(
            "The link to the daemon is full, or loses packets: it averages %.3g MB/s.", megabytes);
    case EMLIO_CAUSE_DISK:
        return emlio_text_format("The file system gives %.3g MB/s.", megabytes);
    case EMLIO_CAUSE_BUCKET:
        return emlio_text_format("The store gives %.3g MB/s, and takes %.3g ms to begin a reply.",
                                 megabytes, ms);
    case EMLIO_CAUSE_DAEMON_STORAGE:
        return emlio_text_format("The daemon waits for its storage, which gives %.3g MB/s.",
                                 megabytes);
    default:
        return emlio_text_format("The cache's disk holds the loader to %.3g MB/s.",
                                 run->rate / 1e6);
    }
}

#define FOR(cause) (1U << EMLIO_CAUSE_##cause)
#define FOR_ORIGINS (FOR(DISK) | FOR(BUCKET) | FOR(DAEMON_STORAGE))

static bool add_remedies(const emlio_run_profile *run, emlio_cause cause, emlio_strvec *advice)
{
    const struct {
        unsigned causes;
        bool applies;
        const char *text;
    } remedies[] = {
        {FOR(PREFETCH), run->capped,
         "Leave out --prefetch-bytes, which then follows the round trip."},
        {FOR(PREFETCH), !run->capped, "Set --prefetch-bytes to four times that, if memory allows."},
        {FOR_ORIGINS, run->capped && run->ahead < AMPLE_PREFETCH,
         "Leave out --prefetch-bytes, so that more reads are under way at once."},
        {FOR(TCP_BUFFERS), true,
         "Raise the last number of the sysctl net.ipv4.tcp_rmem here, and of net.ipv4.tcp_wmem on "
         "the daemon's machine, to 67108864."},
        {FOR(LINK) | FOR(CORES), run->decodes && run->crops_off,
         "Leave out --no-crops, so that only the part of a JPEG that is used is fetched."},
        {FOR(CORES), true,
         "Add CPUs, store smaller images, or decode on the GPU (docs/reference/dali.md)."},
        {FOR(DISK) | FOR(DAEMON_STORAGE), run->scattered,
         "If the data is on spinning disks or in a bucket, use --shuffle block to read in runs."},
        {FOR(BUCKET), run->scattered,
         "Use --shuffle block, so that a request brings many samples."},
        {FOR(DISK), true, "If it is a network file system, run `emlio serve` on its server."},
        {FOR(DAEMON_STORAGE), true,
         "Give the daemon a cache (its --cache-ram or --cache-dir), or spread the shards over more "
         "daemons."},
        {FOR_ORIGINS | FOR(LINK), !run->cached,
         "Keep samples here for later epochs, with --cache-ram or --cache-dir."},
        {FOR_ORIGINS | FOR(LINK), run->cached,
         "The cache helps from the second epoch on, and most if it holds all the data."},
        {FOR(BUCKET), true, "For several jobs, put a daemon with a cache in front of the store."},
        {FOR(LINK), true, "Add daemons on other links, or store smaller samples."},
        {FOR(CACHE_DISK), true, "Raise --cache-ram, or move --cache-dir to a faster disk."},
        {~FOR(STEP), run->seconds < SHORT_RUN + TRIPS_TO_SETTLE * run->round_trip,
         "So short a run is mostly start-up: measure again with more --epochs or --batches."},
    };
    for (size_t i = 0; i < EMLIO_COUNT(remedies); i++)
        if (remedies[i].causes >> cause & 1 && remedies[i].applies &&
            !emlio_strvec_add(advice, remedies[i].text))
            return false;
    return true;
}

bool emlio_diagnosis_advise(const emlio_run_profile *run, emlio_strvec *advice)
{
    emlio_cause cause = emlio_cause_of(run);
    return emlio_strvec_take(advice, explain(run, cause)) && add_remedies(run, cause, advice);
}
