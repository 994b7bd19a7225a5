/* Keeps the pipeline filled from a place in the plan onwards, as far as the byte budget reaches,
 * into the next epoch but no further. One thread, except for the report. */
#ifndef EMLIO_LOADER_PREFETCHER_H
#define EMLIO_LOADER_PREFETCHER_H

#include "loader/pipeline.h"

#define EMLIO_AUTOMATIC_BUDGET UINT64_MAX

typedef struct emlio_prefetcher emlio_prefetcher;

/* `budget` is in bytes, or EMLIO_AUTOMATIC_BUDGET. */
emlio_status emlio_prefetcher_new(const emlio_pipeline_setup *setup, uint64_t budget,
                                  int64_t timeout, emlio_prefetcher **prefetcher, emlio_error *err);
void emlio_prefetcher_free(emlio_prefetcher *prefetcher);

/* Makes `at` the next batch, keeping whatever has been fetched from there on. Starts nothing. */
void emlio_prefetcher_seek(emlio_prefetcher *prefetcher, emlio_cursor at);

/* Waits for the next batch. A failure consumes nothing. */
emlio_status emlio_prefetcher_take(emlio_prefetcher *prefetcher, bool only_first,
                                   const emlio_watch *watch, emlio_batch_result *result,
                                   emlio_error *err);

/* Whether a take would return at once. */
bool emlio_prefetcher_ready(emlio_prefetcher *prefetcher);

/* Undoes the last take, and frees what the result still holds. */
void emlio_prefetcher_put_back(emlio_prefetcher *prefetcher, emlio_batch_result *result);

/* Any thread. `*budget` is the one in force. */
emlio_pipeline_stats emlio_prefetcher_report(emlio_prefetcher *prefetcher, uint64_t *budget);

#endif
