#include "base/clock.h"
#include "energy/monitor.h"

static emlio_log_event entry(const emlio_epoch_logger *logbook, const char *kind)
{
    emlio_log_event happening = emlio_log_event_of(logbook->role, kind, logbook->name);
    happening.rank = logbook->rank;
    happening.epoch = logbook->epoch;
    return happening;
}

void emlio_epoch_logger_begin_epoch(emlio_epoch_logger *logbook, uint64_t epoch)
{
    if (!logbook->monitor)
        return;
    emlio_epoch_logger_end_epoch(logbook);
    logbook->within_epoch = true;
    logbook->epoch = (int64_t)epoch;
    logbook->began_at = emlio_now();
    logbook->samples = 0;
    emlio_log_event happening = entry(logbook, "epoch_start");
    emlio_monitor_log(logbook->monitor, &happening);
}

void emlio_epoch_logger_batch(emlio_epoch_logger *logbook, const char *kind, uint64_t step,
                              uint64_t samples, int64_t bytes)
{
    if (!logbook->within_epoch)
        return;
    emlio_log_event happening = entry(logbook, kind);
    happening.step = (int64_t)step;
    happening.samples = (int64_t)samples;
    happening.bytes = bytes;
    logbook->samples += happening.samples;
    emlio_monitor_log(logbook->monitor, &happening);
}

void emlio_epoch_logger_end_epoch(emlio_epoch_logger *logbook)
{
    if (!logbook->within_epoch)
        return;
    logbook->within_epoch = false;
    emlio_log_event happening = entry(logbook, "epoch_end");
    happening.samples = logbook->samples;
    happening.seconds = emlio_seconds(emlio_now() - logbook->began_at);
    emlio_monitor_log(logbook->monitor, &happening);
}

void emlio_epoch_logger_set_monitor(emlio_epoch_logger *logbook, emlio_monitor *monitor)
{
    emlio_epoch_logger_end_epoch(logbook);
    emlio_monitor *before = logbook->monitor;
    logbook->monitor = emlio_monitor_retain(monitor);
    emlio_monitor_free(before);
}
