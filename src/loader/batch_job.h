/* One batch in the making. It goes through rounds of fetching and building: the first for all its
 * slots, and one more each time that damaged samples are replaced. It has no lock of its own. */
#ifndef EMLIO_LOADER_BATCH_JOB_H
#define EMLIO_LOADER_BATCH_JOB_H

#include "field/assembler.h"
#include "field/mixup.h"
#include "loader/pipeline.h"

typedef struct emlio_batch_job emlio_batch_job;

typedef struct emlio_job_request {
    emlio_request request;
    emlio_batch_job *job;
} emlio_job_request;

struct emlio_batch_job {
    const emlio_pipeline_setup *setup;
    uint64_t seed;
    uint32_t size;
    emlio_mixup_batch *mixup; /* NULL unless the schema has that field */
    emlio_batch_result result;

    /* The present round. `count` is 0 once the batch is complete. */
    uint32_t round, count, request_count;
    struct job_entry *entries;
    emlio_sample *samples; /* one for each entry */
    emlio_job_request *requests;
    atomic_uint next_entry;
    atomic_bool dropped;

    /* The pipeline's, under its lock. */
    emlio_pipeline *pipeline;
    emlio_link link;
    enum {
        EMLIO_JOB_FETCHING,
        EMLIO_JOB_FETCHED,
        EMLIO_JOB_BUILDING,
        EMLIO_JOB_FINISHED
    } state;
    uint32_t busy; /* requests or build tasks that are out */
    bool admitted; /* it counts against the limit on built batches */
    int64_t work;  /* its tasks' time in this round */
    emlio_error *failure;
    struct emlio_build_task {
        emlio_task task;
        emlio_batch_job *job;
    } tasks[];
};

/* These prepare the first round of a job that has its `setup` and `result.at`: from the plan, or
 * from samples that are already here, which it retains. Clear it afterwards, on failure too. */
emlio_status emlio_batch_job_plan(emlio_batch_job *job, emlio_error *err);
emlio_status emlio_batch_job_adopt(emlio_batch_job *job, const emlio_raw_batch *raw, uint64_t seed,
                                   emlio_error *err);
void emlio_batch_job_clear(emlio_batch_job *job);

/* The memory that the round's samples take, once they have arrived. */
uint64_t emlio_batch_job_weigh(const emlio_batch_job *job);

/* Fills slots until none is left or the job is dropped. Several threads may do so at once. Damage
 * is noted, and is no failure. */
emlio_status emlio_batch_job_build(emlio_batch_job *job, emlio_assembler *assembler,
                                   emlio_error *err);

/* Once all have returned: runs the batch stage, or else prepares a round of substitutes. */
emlio_status emlio_batch_job_end_round(emlio_batch_job *job, emlio_assembler *assembler,
                                       emlio_error *err);

#endif
