/* Energy monitors, which are safe to use from several threads, and reports on their logs. */
#ifndef EMLIO_ENERGY_API_H
#define EMLIO_ENERGY_API_H

#include "loader.h"
#include "push.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct emlio_monitor emlio_monitor;
typedef struct emlio_mark emlio_mark;

/* Starts sampling this node's energy counters. */
EMLIO_API emlio_status emlio_monitor_start(const char *const *options, emlio_monitor **monitor,
                                           emlio_error *err);
/* A JSON object of all that was used from the start until now, or until the stop. */
EMLIO_API emlio_status emlio_monitor_summary(emlio_monitor *monitor, char **json, emlio_error *err);
/* Begins a named window. Windows may overlap, and those of one name are added up. */
EMLIO_API emlio_status emlio_monitor_begin(emlio_monitor *monitor, const char *name,
                                           emlio_mark **mark, emlio_error *err);
/* Ends it, and frees the mark on failure too. `json` may be NULL, or gets this window's figures. */
EMLIO_API emlio_status emlio_monitor_end(emlio_monitor *monitor, emlio_mark *mark, char **json,
                                         emlio_error *err);
/* Keeps the mean power so far as this node's idle baseline, for all that is started later.
 * EMLIO_ESTATE if the node was busy, or has no counters. */
EMLIO_API emlio_status emlio_monitor_save_idle(emlio_monitor *monitor, emlio_error *err);
/* Ends the sampling and empties the sink, which can take a few seconds if a database is down. The
 * watch is warned of lines that have not arrived. */
EMLIO_API void emlio_monitor_stop(emlio_monitor *monitor, const emlio_watch *watch);
/* Gives up your reference. The monitor is stopped and freed once no loader or receiver uses it. */
EMLIO_API void emlio_monitor_free(emlio_monitor *monitor);

/* These log epochs and batches to the monitor's sink, from the next pass on. A NULL monitor ends
 * the logging. */
EMLIO_API void emlio_loader_set_monitor(emlio_loader *loader, emlio_monitor *monitor);
EMLIO_API void emlio_receiver_set_monitor(emlio_receiver *receiver, emlio_monitor *monitor);

/* Reports on the logs in `sinks`, a NULL-terminated list of files and InfluxDB URLs
 * (docs/reference/energy-report.md). The watch is given its warnings. EMLIO_ESTATE if the range has
 * no data, or a log is of a later version. */
EMLIO_API emlio_status emlio_energy_report(const char *const *sinks, const char *const *options,
                                           const emlio_watch *watch, char **text, emlio_error *err);

#ifdef __cplusplus
}
#endif

#endif
