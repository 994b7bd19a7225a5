/* One batch in the making. It goes through rounds of fetching and building: the first for all its
 * slots, and one more each time that damaged samples are replaced. It has no lock of its own. */
#ifndef EMLIO_LOADER_BATCH_JOB_H
#define EMLIO_LOADER_BATCH_JOB_H

#include "field/assemble.h"
#include "plan/plan.h"
#include "source/source.h"

/* What keeping track of one sample costs, so that a budget also bounds a window of tiny ones. */
enum {
    EMLIO_SAMPLE_OVERHEAD = 256
};

/* A batch's samples as their source gave them, for building elsewhere. */
typedef struct emlio_raw_sample {
    emlio_sample item;
    uint64_t repeat; /* as emlio_draw_sample_key takes it */
} emlio_raw_sample;

typedef struct emlio_raw_batch {
    uint32_t count;
    emlio_raw_sample samples[];
} emlio_raw_batch;

/* Zeroed samples, or NULL. */
emlio_raw_batch *emlio_raw_batch_new(uint32_t count);
/* Releases their buffers too. Accepts NULL. */
void emlio_raw_batch_free(emlio_raw_batch *raw);

typedef struct emlio_batch_job emlio_batch_job;

typedef struct emlio_batch_job_request {
    emlio_request request;
    emlio_batch_job *step;
} emlio_batch_job_request;

/* A slot that the present round is to fill. */
typedef struct emlio_batch_job_entry {
    uint32_t slot;
    emlio_pick planned; /* the plan's, even when a substitute stands in */
    char *damage;       /* why this round's sample would not do */
} emlio_batch_job_entry;

struct emlio_batch_job {
    emlio_cursor at;
    uint64_t seed;
    uint32_t size;
    emlio_batch *batch;
    emlio_raw_batch *raw;  /* unless NULL, it keeps each sample that is built */
    emlio_strvec replaced; /* what was wrong with each planned sample that was given up */

    uint32_t round, count;
    emlio_batch_job_entry *entries;
    emlio_sample *items; /* one for each entry */
    emlio_batch_job_request *requests;
    uint32_t request_count;
    atomic_uint next_entry;
};

/* Fills a zeroed step, and prepares its first round. Clear it afterwards, on failure too. */
emlio_status emlio_batch_job_init(emlio_batch_job *step, const emlio_batch_schema *schema,
                                  const emlio_plan *plan, emlio_cursor at, emlio_error *err);
/* The same for samples that are already here, and so need no requests. It retains them. */
emlio_status emlio_batch_job_adopt(emlio_batch_job *step, const emlio_raw_batch *raw, uint64_t seed,
                                   emlio_cursor at, emlio_error *err);
void emlio_batch_job_clear(emlio_batch_job *step);

/* The memory that the round's samples take, as estimated before they arrive and as found after. */
uint64_t emlio_batch_job_estimate(const emlio_batch_job *step, const emlio_manifest *manifest);
uint64_t emlio_batch_job_weigh(const emlio_batch_job *step);

/* Builds entries until none is left or `stop` is set. Several threads may do so at once. Damage is
 * noted in the entries, and is no failure. */
emlio_status emlio_batch_job_build(emlio_batch_job *step, const emlio_batch_schema *schema,
                                   emlio_renderer *renderer, emlio_buffer_pool *pool,
                                   const atomic_bool *stop, emlio_error *err);

/* After building: lets go of the samples, and keeps only the damaged entries, in slot order. */
void emlio_batch_job_end_round(emlio_batch_job *step);

/* Prepares a round of substitutes for the entries that remain. */
emlio_status emlio_batch_job_substitute(emlio_batch_job *step, const emlio_batch_schema *schema,
                                        const emlio_plan *plan, emlio_error *err);

#endif
