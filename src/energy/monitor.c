/* The public monitor: options, windows and summaries, over the samplers; and the epoch logger. */
#include "energy/monitor.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/jansson_io.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/vec.h"
#include "base/watch.h"
#include "energy/node_meter.h"
#include "energy/sampler_threads.h"

/* All the windows of one name, added up. */
typedef struct window_sum {
    emlio_sampled_totals used;
    uint64_t count;
} window_sum;

struct emlio_mark {
    emlio_sampled_totals start;
    char name[1024];
};

struct emlio_monitor {
    atomic_uint references;
    unsigned forks;
    char node[256];
    int64_t wall_start;
    emlio_provenance provs[EMLIO_COMPONENTS];
    emlio_log_writer log; /* its sink is NULL if nothing is logged */

    pthread_mutex_t lock;
    emlio_sampling *sampling; /* NULL once stopped */
    emlio_sampled_totals last;
    json_t *windows_by_name; /* from a window's name to its place among the sums */
    EMLIO_VEC(window_sum) sums;
};

static emlio_status check_process(const emlio_monitor *monitor, emlio_error *err)
{
    if (monitor->forks == emlio_fork_count())
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESTATE,
                      "the monitor's threads stayed in the parent of this fork, where they count "
                      "this process too");
}

/* Returns with the lock held. */
static emlio_sampled_totals lock_and_read(emlio_monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
    if (monitor->sampling)
        emlio_sampling_read(monitor->sampling, &monitor->last);
    return monitor->last;
}

static json_t *describe(const emlio_monitor *monitor, const emlio_sampled_totals *used)
{
    emlio_provenance provs[EMLIO_COMPONENTS];
    memcpy(provs, monitor->provs, sizeof provs);
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        if (provs[c].kind == EMLIO_MEASURED && !(used->totals.amounts[c] > 0))
            emlio_provenance_not_moving(&provs[c]);
        else if (used->extrapolated[c] && provs[c].kind == EMLIO_MEASURED)
            emlio_provenance_set(
                &provs[c], EMLIO_ESTIMATED, "look in the kernel's log for its driver",
                "the counter has stopped answering, so its mean power is carried on");
    return emlio_summary_json(&used->totals, provs);
}

static emlio_status dump_json(json_t *value, char **json, emlio_error *err)
{
    *json = emlio_json_dump(value, JSON_REAL_PRECISION(15));
    json_decref(value);
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_monitor_begin(emlio_monitor *monitor, const char *name, emlio_mark **out,
                                 emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_mark *mark = malloc(sizeof *mark);
    if (!mark)
        return emlio_fail_memory(err);
    emlio_text_printable(mark->name, sizeof mark->name, name);
    mark->start = lock_and_read(monitor);
    bool running = monitor->sampling != NULL;
    pthread_mutex_unlock(&monitor->lock);
    if (!running) {
        free(mark);
        return emlio_fail(err, EMLIO_ESTATE, "the monitor has stopped");
    }
    *out = mark;
    return EMLIO_OK;
}

/* A quantity that was not yet known at the start was zero then. */
static emlio_sampled_totals since(const emlio_sampled_totals *start, emlio_sampled_totals now)
{
    now.totals.seconds -= start->totals.seconds;
    for (int q = 0; q < EMLIO_QUANTITIES; q++) {
        double used = now.totals.amounts[q] - fmax(start->totals.amounts[q], 0);
        now.totals.amounts[q] = used < 0 ? 0 : used;
    }
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        now.extrapolated[c] |= start->extrapolated[c];
    return now;
}

static bool add_window(emlio_monitor *monitor, const char *name, const emlio_sampled_totals *used)
{
    const json_t *place = json_object_get(monitor->windows_by_name, name);
    if (!place) {
        json_int_t count = (json_int_t)monitor->sums.count;
        return EMLIO_VEC_PUSH(&monitor->sums, (window_sum){*used, 1}) &&
               json_object_set_new(monitor->windows_by_name, name, json_integer(count)) == 0;
    }
    window_sum *sum = &monitor->sums.items[json_integer_value(place)];
    emlio_energy_totals *totals = &sum->used.totals;
    sum->count++;
    totals->seconds += used->totals.seconds;
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        if (!isnan(used->totals.amounts[q]))
            totals->amounts[q] = fmax(totals->amounts[q], 0) + used->totals.amounts[q];
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        sum->used.extrapolated[c] |= used->extrapolated[c];
    return true;
}

emlio_status emlio_monitor_end(emlio_monitor *monitor, emlio_mark *mark, char **json,
                               emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc == EMLIO_OK) {
        emlio_sampled_totals used = since(&mark->start, lock_and_read(monitor));
        rc = add_window(monitor, mark->name, &used) ? EMLIO_OK : emlio_fail_memory(err);
        pthread_mutex_unlock(&monitor->lock);
        emlio_log_event event = emlio_log_event_of("monitor", "window", mark->name);
        event.seconds = used.totals.seconds;
        emlio_monitor_log(monitor, &event);
        if (rc == EMLIO_OK && json)
            rc = dump_json(describe(monitor, &used), json, err);
    }
    free(mark);
    return rc;
}

static json_t *describe_windows(const emlio_monitor *monitor)
{
    json_t *windows = json_object(), *place;
    const char *name;
    int failed = 0;
    json_object_foreach(monitor->windows_by_name, name, place)
    {
        const window_sum *sum = &monitor->sums.items[json_integer_value(place)];
        json_t *window = describe(monitor, &sum->used);
        failed |= json_object_set_new(window, "count", json_integer((json_int_t)sum->count));
        failed |= json_object_set_new(windows, name, window);
    }
    return emlio_json_unless(failed, windows);
}

static json_t *describe_sink(const emlio_monitor *monitor)
{
    if (!monitor->log.sink)
        return json_null();
    emlio_sink_state state;
    emlio_sink_report(monitor->log.sink, &state);
    return json_pack("{ss sI sI sI ss?}", "name", state.name, "written", (json_int_t)state.written,
                     "waiting", (json_int_t)state.waiting, "dropped", (json_int_t)state.dropped,
                     "problem", *state.problem ? state.problem : NULL);
}

emlio_status emlio_monitor_summary(emlio_monitor *monitor, char **json, emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_sampled_totals used = lock_and_read(monitor);
    json_t *rest = json_pack("{sI sI so so}", "ticks", (json_int_t)used.ticks, "interpolated_ticks",
                             (json_int_t)used.interpolated, "windows", describe_windows(monitor),
                             "sink", describe_sink(monitor));
    pthread_mutex_unlock(&monitor->lock);
    json_t *summary =
        json_pack("{ss sf}", "node", monitor->node, "start", emlio_seconds(monitor->wall_start));
    int failed = json_object_update_new(summary, describe(monitor, &used));
    failed |= json_object_update_new(summary, rest);
    return dump_json(emlio_json_unless(failed, summary), json, err);
}

emlio_status emlio_monitor_save_idle(emlio_monitor *monitor, emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_sampled_totals used = lock_and_read(monitor);
    pthread_mutex_unlock(&monitor->lock);
    return emlio_node_save_baseline(&used.totals, monitor->provs, err);
}

void emlio_monitor_log(emlio_monitor *monitor, const emlio_log_event *event)
{
    if (monitor && monitor->log.sink && check_process(monitor, NULL) == EMLIO_OK)
        emlio_log_writer_event(&monitor->log, event);
}

typedef struct monitor_options {
    emlio_sampling_settings sampling;
    emlio_sink_settings sink;
    const char *node, *process, *program;
} monitor_options;

#define AT(member) EMLIO_OPTION_AT(monitor_options, member)
const emlio_option emlio_monitor_option_table[] = {
    {"sink", EMLIO_OPTION_PATH, AT(sink.where), .value = "SINK",
     .help = "log the samples to a file or an InfluxDB URL"},
    /* A counter must be read before it can wrap twice. */
    {"interval", EMLIO_OPTION_TIME, AT(sampling.interval), .min = EMLIO_MS / 10,
     .max = 60 * EMLIO_SECOND, .initial = "100ms", .help = "the time between samples"},
    {"node", EMLIO_OPTION_TEXT, AT(node), .value = "NAME", .unset = "$EMLIO_NODE, or the host's",
     .help = "this node's name in the log"},
    {"process", EMLIO_OPTION_TEXT, AT(process), .initial = "self",
     .help = "whose share to give: self, children, none or a process id"},
    {"program", EMLIO_OPTION_TEXT, AT(program), .unset = "its command's",
     .help = "that process's name in the log"},
    {"model", EMLIO_OPTION_TEXT, AT(sampling.model), .value = "IDLE,BUSY",
     .unset = "$EMLIO_ENERGY_MODEL, or " EMLIO_DEFAULT_POWER_MODEL,
     .help = "one CPU's watts, without counters"},
    {"spool_dir", EMLIO_OPTION_PATH, AT(sink.spool_dir), .value = "DIR",
     .unset = "in the index folder", .help = "where lines wait for a database"},
    {"spool_bytes", EMLIO_OPTION_SIZE, AT(sink.spool_bytes), .initial = "256M",
     .help = "the limit on the lines that wait there"},
    {0}};

static emlio_status choose_tree(const char *process, emlio_sampling_settings *settings,
                                emlio_error *err)
{
    int64_t pid = strcmp(process, "none") == 0 ? 0 : getpid();
    settings->with_root = strcmp(process, "children") != 0;
    if (pid != 0 && settings->with_root && strcmp(process, "self") != 0) {
        if (emlio_parse_int("process", process, 1, INT32_MAX, &pid, NULL) != EMLIO_OK)
            return emlio_fail(err, EMLIO_EINVAL,
                              "process must be self, children, none or a process id, not '%s'",
                              process);
        if (kill((pid_t)pid, 0) != 0 && errno == ESRCH)
            return emlio_fail(err, EMLIO_EINVAL, "there is no process %s", process);
    }
    settings->root = (pid_t)pid;
    return EMLIO_OK;
}

static emlio_status start(emlio_monitor *monitor, const char *const *options, emlio_error *err)
{
    monitor_options given = {.node = getenv("EMLIO_NODE")};
    emlio_status rc = emlio_options_read(emlio_monitor_option_table, options, &given, err);
    if (rc == EMLIO_OK)
        rc = choose_tree(given.process, &given.sampling, err);
    if (rc != EMLIO_OK)
        return rc;
    if (given.node && *given.node)
        emlio_text_printable(monitor->node, sizeof monitor->node, given.node);
    else
        emlio_node_name(monitor->node, sizeof monitor->node);
    pid_t pid = given.sampling.root ? given.sampling.root : getpid();
    char path[64], name[64];
    snprintf(path, sizeof path, "/proc/%d/comm", (int)pid);
    emlio_read_text(path, name, sizeof name);
    if (given.sink.where)
        rc = emlio_log_writer_open(&given.sink, monitor->node, given.program ? given.program : name,
                                   pid, &monitor->log, err);
    if (rc != EMLIO_OK)
        return rc;
    given.sampling.log = monitor->log.sink ? &monitor->log : NULL;
    rc = emlio_sampling_start(&given.sampling, monitor->provs, &monitor->sampling, err);
    monitor->wall_start = emlio_read_clock(CLOCK_REALTIME);
    if (rc != EMLIO_OK && monitor->log.sink)
        emlio_sink_finish(monitor->log.sink);
    return rc;
}

emlio_status emlio_monitor_start(const char *const *options, emlio_monitor **out, emlio_error *err)
{
    emlio_monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return emlio_fail_memory(err);
    atomic_init(&monitor->references, 1);
    monitor->forks = emlio_fork_count();
    monitor->windows_by_name = json_object();
    pthread_mutex_init(&monitor->lock, NULL);
    emlio_strvec expanded = {0};
    emlio_status rc =
        emlio_options_expand_home(emlio_monitor_option_table, options, &expanded, err);
    if (rc == EMLIO_OK)
        rc = monitor->windows_by_name ? start(monitor, emlio_strvec_view(&expanded).items, err)
                                      : emlio_fail_memory(err);
    emlio_strvec_free(&expanded);
    if (rc != EMLIO_OK) {
        emlio_monitor_free(monitor);
        return rc;
    }
    *out = monitor;
    return EMLIO_OK;
}

static void warn_of_losses(const emlio_monitor *monitor, const emlio_watch *watch)
{
    emlio_sink_state state;
    emlio_sink_report(monitor->log.sink, &state);
    if (state.waiting > 0 || state.dropped > 0)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING,
                        "%s: %" PRIu64 " lines are waiting and %" PRIu64 " were lost: %s",
                        state.name, state.waiting, state.dropped, state.problem);
}

void emlio_monitor_stop(emlio_monitor *monitor, const emlio_watch *watch)
{
    if (!monitor || check_process(monitor, NULL) != EMLIO_OK)
        return;
    pthread_mutex_lock(&monitor->lock);
    bool logging = monitor->sampling && monitor->log.sink;
    if (monitor->sampling)
        emlio_sampling_stop(monitor->sampling, &monitor->last);
    monitor->sampling = NULL;
    if (logging)
        emlio_sink_finish(monitor->log.sink);
    pthread_mutex_unlock(&monitor->lock);
    if (logging)
        warn_of_losses(monitor, watch);
}

emlio_status emlio_monitor_for_sink(const char *sink, emlio_monitor **monitor, emlio_error *err)
{
    if (!sink)
        return EMLIO_OK;
    char *option = emlio_text_format("sink=%s", sink);
    emlio_status rc = option
                          ? emlio_monitor_start((const char *const[]){option, NULL}, monitor, err)
                          : emlio_fail_memory(err);
    free(option);
    return rc;
}

void emlio_monitor_free(emlio_monitor *monitor)
{
    if (!monitor || check_process(monitor, NULL) != EMLIO_OK ||
        atomic_fetch_sub(&monitor->references, 1) > 1)
        return;
    emlio_monitor_stop(monitor, NULL);
    emlio_log_writer_close(&monitor->log);
    json_decref(monitor->windows_by_name);
    free(monitor->sums.items);
    pthread_mutex_destroy(&monitor->lock);
    free(monitor);
}

static emlio_log_event epoch_event(const emlio_epoch_logger *logger, const char *kind)
{
    emlio_log_event event = emlio_log_event_of(logger->role, kind, logger->name);
    event.rank = logger->rank;
    event.epoch = logger->epoch;
    return event;
}

void emlio_epoch_logger_begin_epoch(emlio_epoch_logger *logger, uint64_t epoch)
{
    if (!logger->monitor)
        return;
    emlio_epoch_logger_end_epoch(logger);
    logger->within_epoch = true;
    logger->epoch = (int64_t)epoch;
    logger->began_at = emlio_now();
    logger->samples = 0;
    emlio_log_event event = epoch_event(logger, "epoch_start");
    emlio_monitor_log(logger->monitor, &event);
}

void emlio_epoch_logger_batch(emlio_epoch_logger *logger, const char *kind, uint64_t step,
                              uint64_t samples, int64_t bytes)
{
    if (!logger->within_epoch)
        return;
    emlio_log_event event = epoch_event(logger, kind);
    event.step = (int64_t)step;
    event.samples = (int64_t)samples;
    event.bytes = bytes;
    logger->samples += event.samples;
    emlio_monitor_log(logger->monitor, &event);
}

void emlio_epoch_logger_end_epoch(emlio_epoch_logger *logger)
{
    if (!logger->within_epoch)
        return;
    logger->within_epoch = false;
    emlio_log_event event = epoch_event(logger, "epoch_end");
    event.samples = logger->samples;
    event.seconds = emlio_seconds(emlio_now() - logger->began_at);
    emlio_monitor_log(logger->monitor, &event);
}

void emlio_epoch_logger_set_monitor(emlio_epoch_logger *logger, emlio_monitor *monitor)
{
    emlio_epoch_logger_end_epoch(logger);
    if (monitor)
        atomic_fetch_add(&monitor->references, 1);
    emlio_monitor_free(logger->monitor);
    logger->monitor = monitor;
}
