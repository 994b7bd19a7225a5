/* The prefetch window: keeps the pipeline filled from a place in the plan onwards, as far as the
 * byte budget reaches, into the next epoch but no further. One thread, except for the report. */
#ifndef EMLIO_LOADER_PREFETCHER_H
#define EMLIO_LOADER_PREFETCHER_H

#include "loader/pipeline.h"

#define EMLIO_AUTOMATIC UINT64_MAX

typedef struct emlio_window emlio_window;

/* `budget` is in bytes, or EMLIO_AUTOMATIC. */
emlio_status emlio_window_new(const emlio_pipeline_setup *setup, uint64_t budget, int64_t timeout,
                              emlio_window **window, emlio_error *err);
void emlio_window_free(emlio_window *window);

/* Makes `at` the next step, keeping whatever has been fetched from there on. Starts nothing. */
void emlio_window_seek(emlio_window *window, emlio_cursor at);

/* Waits for the next batch. A failure consumes nothing. */
emlio_status emlio_window_take(emlio_window *window, bool only_first, const emlio_watch *watch,
                               emlio_delivery *delivery, emlio_error *err);

/* Whether a take would return at once. */
bool emlio_window_ready(emlio_window *window);

/* Undoes the last take, and frees what the delivery still holds. */
void emlio_window_put_back(emlio_window *window, emlio_delivery *delivery);

/* Any thread. `*budget` is the one in force. */
emlio_pipeline_load emlio_window_report(emlio_window *window, uint64_t *budget);

#endif
