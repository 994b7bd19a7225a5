/* Runs steps: fetches each from the source, builds a few at a time on worker threads, and hands
 * them back. One thread at a time calls it, except where noted. */
#ifndef EMLIO_LOADER_PIPELINE_H
#define EMLIO_LOADER_PIPELINE_H

#include "loader/batch_job.h"

enum {
    EMLIO_DEFAULT_MAX_ERRORS = 100
};

typedef struct emlio_pipeline emlio_pipeline;

typedef struct emlio_pipeline_setup {
    emlio_source *source;
    const emlio_batch_schema *schema;
    emlio_plan plan;
    unsigned threads;
    bool ordered;
    uint64_t max_errors; /* how many damaged samples one step may replace */
    bool replace;
    bool skip_damage; /* only list it among the `replaced`, and leave its slot unfilled */
    bool keep_raw;    /* deliver the samples as fetched too */
} emlio_pipeline_setup;

typedef struct emlio_batch_result {
    emlio_batch *batch;
    emlio_raw_batch *raw;
    emlio_cursor at;
    uint64_t bytes;
    emlio_strvec replaced;
} emlio_batch_result;

/* Logs the replacements, or refuses the batch if, with the epoch's `earlier` ones, they are too
 * many. */
emlio_status emlio_batch_result_accept(const emlio_batch_result *delivery,
                                       const emlio_pipeline_setup *setup, uint64_t earlier,
                                       const emlio_watch *watch, emlio_error *err);
void emlio_batch_result_clear(emlio_batch_result *delivery);

typedef struct emlio_pipeline_stats {
    size_t steps;
    uint64_t bytes, first_bytes; /* of all steps, and of the first */
    emlio_cursor first;
    bool ready; /* the first is finished */
    uint64_t bytes_received, bytes_saved, samples_received;
    int64_t building; /* time so far with some step being built */
} emlio_pipeline_stats;

emlio_status emlio_pipeline_new(const emlio_pipeline_setup *setup, emlio_pipeline **pipeline,
                                emlio_error *err);
void emlio_pipeline_free(emlio_pipeline *pipeline);

/* Starts the step at `at`, as the last in line or as the `first`. Unless it is the first or the
 * only one, it is left out if it would take the steps after the first past `budget` bytes:
 * EMLIO_END. */
emlio_status emlio_pipeline_add(emlio_pipeline *pipeline, emlio_cursor at, bool first,
                                uint64_t budget, emlio_error *err);

/* Starts a step, as the last in line, from samples that came some other way; a pipeline of only
 * such steps needs no source. It retains the samples. Any thread, as are drop and report. */
emlio_status emlio_pipeline_adopt(emlio_pipeline *pipeline, const emlio_raw_batch *raw,
                                  uint64_t seed, emlio_cursor at, emlio_error *err);

/* Drops the steps before the one at `*keep`: all, if there is none such or `keep` is NULL. */
void emlio_pipeline_drop(emlio_pipeline *pipeline, const emlio_cursor *keep);

/* Takes out the first step; or, unless `ordered` or `only_first`, any finished one of its epoch.
 * EMLIO_END if none is finished by the deadline. A step that failed is taken out too. */
emlio_status emlio_pipeline_take(emlio_pipeline *pipeline, bool only_first, int64_t deadline,
                                 emlio_batch_result *delivery, emlio_error *err);

emlio_pipeline_stats emlio_pipeline_report(emlio_pipeline *pipeline);

#endif
