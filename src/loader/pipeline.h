/* Runs batch jobs: fetches each one's samples from the source, builds a few at a time on worker
 * threads, and hands back the results. One thread at a time calls it, except where noted. */
#ifndef EMLIO_LOADER_PIPELINE_H
#define EMLIO_LOADER_PIPELINE_H

#include "field/batch_schema.h"
#include "plan/plan.h"
#include "source/source.h"

enum {
    /* What keeping track of one sample costs, so that a budget also bounds tiny ones. */
    EMLIO_SAMPLE_OVERHEAD = 256
};

typedef struct emlio_pipeline emlio_pipeline;

typedef struct emlio_pipeline_setup {
    emlio_source *source;
    const emlio_batch_schema *schema;
    emlio_plan plan;
    unsigned threads;
    bool ordered;
    uint64_t max_errors; /* how many damaged samples one job may replace */
    bool replace;
    bool skip_damage; /* only list it among the `replaced`, and leave its slot unfilled */
    bool keep_raw;    /* deliver the samples as fetched too */
} emlio_pipeline_setup;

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

typedef struct emlio_batch_result {
    emlio_batch *batch;
    emlio_raw_batch *raw;
    emlio_cursor at;
    uint64_t bytes;        /* that it counted for in the budget */
    emlio_strvec replaced; /* what was wrong with each planned sample that was given up */
} emlio_batch_result;

/* Logs the replacements, or refuses the batch if, with the epoch's `earlier` ones, they are too
 * many. */
emlio_status emlio_batch_result_accept(const emlio_batch_result *result,
                                       const emlio_pipeline_setup *setup, uint64_t earlier,
                                       const emlio_watch *watch, emlio_error *err);
void emlio_batch_result_clear(emlio_batch_result *result);

typedef struct emlio_pipeline_stats {
    size_t jobs;
    uint64_t bytes, first_bytes; /* of all jobs, and of the first */
    emlio_cursor first;
    bool ready; /* the first is finished */
    uint64_t bytes_received, bytes_saved, samples_received;
    int64_t building; /* time so far with some job being built */
} emlio_pipeline_stats;

emlio_status emlio_pipeline_new(const emlio_pipeline_setup *setup, emlio_pipeline **pipeline,
                                emlio_error *err);
void emlio_pipeline_free(emlio_pipeline *pipeline);

/* Starts a job for the batch at `at`, as the last in line or as the `first`. Unless it is the first
 * or the only one, it is left out if it would take those after the first past `budget` bytes:
 * EMLIO_END. */
emlio_status emlio_pipeline_add(emlio_pipeline *pipeline, emlio_cursor at, bool first,
                                uint64_t budget, emlio_error *err);

/* Starts a job, as the last in line, from samples that came some other way; a pipeline of only such
 * jobs needs no source. The position in `at` counts steps. It retains the samples. Any thread, as
 * are drop and report. */
emlio_status emlio_pipeline_adopt(emlio_pipeline *pipeline, const emlio_raw_batch *raw,
                                  uint64_t seed, emlio_cursor at, emlio_error *err);

/* Drops the jobs before the one at `*keep`: all, if there is none such or `keep` is NULL. */
void emlio_pipeline_drop(emlio_pipeline *pipeline, const emlio_cursor *keep);

/* Takes out the first job; or, unless `ordered` or `only_first`, any finished one of its epoch.
 * EMLIO_END if none is finished by the deadline. One that failed is taken out too, and leaves only
 * `at` in the result. */
emlio_status emlio_pipeline_take(emlio_pipeline *pipeline, bool only_first, int64_t deadline,
                                 emlio_batch_result *result, emlio_error *err);

emlio_pipeline_stats emlio_pipeline_report(emlio_pipeline *pipeline);

#endif
