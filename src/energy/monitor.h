/* What the library's own parts do with a monitor. Any thread. */
#ifndef EMLIO_ENERGY_MONITOR_H
#define EMLIO_ENERGY_MONITOR_H

#include "base/options.h"
#include "energy/log_writer.h"

extern const emlio_option emlio_monitor_option_table[];

/* Starts a monitor with the default options, unless `sink` is NULL. */
emlio_status emlio_monitor_for_sink(const char *sink, emlio_monitor **monitor, emlio_error *err);

/* Accepts NULL. */
void emlio_monitor_log(emlio_monitor *monitor, const emlio_log_event *event);

/* Logs a loader's or a receiver's epochs and batches. All zeros logs nothing. One thread. */
typedef struct emlio_epoch_logger {
    emlio_monitor *monitor; /* a reference */
    const char *role, *name;
    int64_t rank;

    bool within_epoch;
    int64_t epoch, began_at, samples;
} emlio_epoch_logger;

void emlio_epoch_logger_begin_epoch(emlio_epoch_logger *logger, uint64_t epoch);
/* `kind` is batch_sent or batch_received. `bytes` may be -1. */
void emlio_epoch_logger_batch(emlio_epoch_logger *logger, const char *kind, uint64_t step,
                              uint64_t samples, int64_t bytes);
/* Does nothing outside an epoch. */
void emlio_epoch_logger_end_epoch(emlio_epoch_logger *logger);

/* Ends the epoch, and swaps the monitor for another or for NULL. */
void emlio_epoch_logger_set_monitor(emlio_epoch_logger *logger, emlio_monitor *monitor);

#endif
