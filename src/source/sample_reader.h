/* Answers one request from a catalog's files, on the calling thread. */
#ifndef EMLIO_SOURCE_SAMPLE_READER_H
#define EMLIO_SOURCE_SAMPLE_READER_H

#include <pthread.h>

#include "source/fd_cache.h"
#include "source/source.h"

/* How the reads of many threads are going. */
typedef struct emlio_read_log {
    atomic_uint_fast64_t progress;
    pthread_mutex_t lock; /* guards the rest, which tells of faults that were retried */
    uint64_t failures;
    emlio_error last_failure;
} emlio_read_log;

static inline bool emlio_request_has_enough(const emlio_request *request, uint64_t bytes)
{
    return request->enough_bytes > 0 && bytes >= request->enough_bytes;
}

/* Begins a sample's answer with what its plan says. */
static inline void emlio_sample_describe(emlio_sample *sample, const emlio_read_plan *plan)
{
    *sample =
        (emlio_sample){.shard = sample->shard,
                       .record = sample->record,
                       .offset = plan->position,
                       .size = plan->extract ? 0 : (uint32_t)plan->size,
                       .crc = plan->crc,
                       .fd_offset = plan->pieces.count ? plan->pieces.items->stored.offset : 0,
                       .fd = -1,
                       .draw_key = sample->draw_key};
}

/* Damage is an answer, not a failure. `fds` may be NULL. */
emlio_status emlio_read_samples(const emlio_catalog *catalog, emlio_fd_cache *fds,
                                emlio_buffer_pool *pool, emlio_request *request,
                                emlio_read_log *log, emlio_error *err);

#endif
