/* Runs numbered jobs on storage threads, while the caller's thread reports their progress. */
#ifndef EMLIO_BASE_PARALLEL_FOR_H
#define EMLIO_BASE_PARALLEL_FOR_H

#include "base/error.h"

typedef struct emlio_parallel emlio_parallel;

typedef emlio_status emlio_job(emlio_parallel *run, void *context, size_t number, emlio_error *err);

/* Jobs start in order and none starts after a failure, so the failure that is returned, that of
 * the lowest number, is the same on every run. */
emlio_status emlio_parallel_for(emlio_job *job, void *context, size_t count, const char *label,
                                const emlio_watch *watch, emlio_error *err);

/* A long job calls this as it goes, to show that it is alive. EMLIO_ECANCELED: it should stop. */
emlio_status emlio_parallel_heartbeat(emlio_parallel *run, emlio_error *err);

/* For the calls that a job makes: their progress is its heartbeat. NULL gives NULL. */
const emlio_watch *emlio_parallel_watch(emlio_parallel *run);

#endif
