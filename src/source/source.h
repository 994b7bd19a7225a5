/* The sample seam. Loaders and servers are both only users of a source. All calls are safe from
 * any thread. A source never gives up on a transient error: its user watches `progress`, and
 * cancels. */
#ifndef EMLIO_SOURCE_SOURCE_H
#define EMLIO_SOURCE_SOURCE_H

#include <stdatomic.h>
#include <stdlib.h>

#include "base/cpu_account.h"
#include "base/thread_pool.h"
#include "dataset/manifest.h"
#include "dataset/sample.h"
#include "format/encoding.h"

/* From this size on, a forwarded TFRecord is worth a sendfile of its own. */
#define EMLIO_SENDFILE_BYTES (32 * EMLIO_KIB)

typedef struct emlio_source emlio_source;

typedef struct emlio_request {
    const emlio_selection *selection;
    emlio_sample *items;
    uint32_t count; /* from 1 to EMLIO_MAX_READ_SAMPLES */
    uint64_t epoch; /* in which a loader wants them; it tells a cache how far the job has come */
    /* If not 0, the source may stop after the sample that brings the payloads to this size. */
    uint64_t enough_bytes;
    /* The caller passes on the checksums unchecked, and can take file ranges. Otherwise every
     * valid sample is in memory and has been checked. */
    bool forwarding;
    /* Called once, on one of the source's threads and never within submit or cancel. `failure`
     * is NULL on success. Either way the samples' buffers are then the caller's to release. */
    void (*complete)(struct emlio_request *request, const emlio_error *failure);

    uint32_t answered; /* the result: this many of the first samples */
    int pipes[6];      /* that a forwarded answer's samples lie in; see source/zero_copy.h */
    unsigned pipe_count;

    /* The source's own. */
    emlio_source *source;
    atomic_bool canceled;
    emlio_task task;
    _Alignas(8) unsigned char scratch[64];
} emlio_request;

typedef struct emlio_source_health {
    uint64_t progress; /* grows whenever something useful happens */
    unsigned daemons, daemons_down;
    unsigned streams;
    int64_t rtt;
    uint64_t reconnects, hedged_bytes;
    int64_t reply_time;    /* time with a reply outstanding, summed over streams */
    int64_t storage_wait;  /* the part of reply_time that the daemon spent on reads */
    emlio_cpu_energy bill; /* what the daemons have charged */
    uint64_t samples;      /* that they have delivered */
    bool has_clock;
    int64_t clock_offset; /* a daemon's wall clock less ours; of several, the farthest off */
    uint64_t failures;    /* errors that were, or are being, retried */
    emlio_error last_failure;
} emlio_source_health;

/* How far a source has come towards its manifest. */
typedef struct emlio_source_opening {
    bool down;      /* its last attempt failed */
    bool permanent; /* and another would fail too */
    emlio_error failure;
    uint64_t done, total; /* a daemon's progress in indexing */
} emlio_source_opening;

typedef struct emlio_source_ops {
    void (*submit)(emlio_source *source, emlio_request *request);
    /* Some requests' `canceled` has been set. May be NULL. */
    void (*notice_cancels)(emlio_source *source);
    /* `health` starts as zeros. */
    void (*health)(emlio_source *source, emlio_source_health *health);
    /* Waits up to `timeout` for the manifest. NULL if it has one from the start. */
    bool (*wait_open)(emlio_source *source, int64_t timeout, emlio_source_opening *opening);
    void (*free)(emlio_source *source);
} emlio_source_ops;

/* Each kind of source begins with this. */
struct emlio_source {
    const emlio_source_ops *ops;
    const emlio_manifest *manifest;
    const char *name;
};

/* The request, and all that it points to, must live until it completes. */
static inline void emlio_source_submit(emlio_source *source, emlio_request *request)
{
    request->source = source;
    request->answered = 0;
    atomic_store(&request->canceled, false);
    source->ops->submit(source, request);
}

/* Hastens the completion. Harmless if that has come, as long as the request is still allocated. */
static inline void emlio_source_cancel(emlio_source *source, emlio_request *request)
{
    atomic_store(&request->canceled, true);
    if (source->ops->notice_cancels)
        source->ops->notice_cancels(source);
}

static inline void emlio_source_report(emlio_source *source, emlio_source_health *health)
{
    *health = (emlio_source_health){0};
    source->ops->health(source, health);
}

/* True once the source has its manifest. Otherwise `opening` says why not. */
static inline bool emlio_source_wait_open(emlio_source *source, int64_t timeout,
                                          emlio_source_opening *opening)
{
    *opening = (emlio_source_opening){0};
    return !source->ops->wait_open || source->ops->wait_open(source, timeout, opening);
}

/* For a source that is made of several. */
static inline void emlio_source_health_add(emlio_source_health *sum,
                                           const emlio_source_health *part)
{
    if (part->daemons_down > 0 || (part->failures > 0 && sum->failures == 0))
        sum->last_failure = part->last_failure;
    sum->progress += part->progress;
    sum->daemons += part->daemons;
    sum->daemons_down += part->daemons_down;
    sum->storage_wait += part->storage_wait;
    sum->failures += part->failures;
    emlio_cpu_energy_add(&sum->bill, &part->bill, 1);
    sum->samples += part->samples;
    sum->has_clock |= part->has_clock;
    if (llabs(part->clock_offset) > llabs(sum->clock_offset))
        sum->clock_offset = part->clock_offset;
    sum->streams += part->streams;
    sum->rtt = EMLIO_MAX(sum->rtt, part->rtt);
    sum->reconnects += part->reconnects;
    sum->hedged_bytes += part->hedged_bytes;
    sum->reply_time += part->reply_time;
}

/* Every request must have completed. Accepts NULL. */
static inline void emlio_source_free(emlio_source *source)
{
    if (source)
        source->ops->free(source);
}

#endif
