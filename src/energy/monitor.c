/* The public monitor: options, windows and summaries, over the samplers. */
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
#include "base/util.h"
#include "base/watch.h"
#include "energy/node_meter.h"
#include "energy/sampling.h"
#include "energy/summary.h"

/* A baseline is refused if the CPUs were busier than this. */
#define QUIET_SHARE 0.1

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
    emlio_provenance bases[EMLIO_COMPONENTS];
    emlio_log_writer *journal;

    pthread_mutex_t lock;
    emlio_sampling *sampling; /* NULL once stopped */
    emlio_sampled_totals last;
    json_t *places; /* from a window's name to its place among the sums */
    emlio_bytes sums;
};

static emlio_status check_process(const emlio_monitor *monitor, emlio_error *err)
{
    if (monitor->forks == emlio_fork_count())
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESTATE,
                      "the monitor's threads stayed in the parent of this fork, where they count "
                      "this process too");
}

/* Takes the lock. */
static emlio_sampled_totals lock_and_look(emlio_monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
    if (monitor->sampling)
        emlio_sampling_read(monitor->sampling, &monitor->last);
    return monitor->last;
}

static json_t *describe(const emlio_monitor *monitor, const emlio_sampled_totals *used)
{
    emlio_provenance bases[EMLIO_COMPONENTS];
    memcpy(bases, monitor->bases, sizeof bases);
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        if (bases[c].kind == EMLIO_MEASURED && !(used->tally.amounts[c] > 0))
            emlio_provenance_set(&bases[c], EMLIO_UNAVAILABLE,
                                 "measure for longer; in some virtual machines it never does",
                                 "its counter did not move in this time");
        else if (used->guessed[c] && bases[c].kind == EMLIO_MEASURED)
            emlio_provenance_set(
                &bases[c], EMLIO_ESTIMATED, "look in the kernel's log for its driver",
                "the counter has stopped answering, so its mean power is carried on");
    return emlio_summary_json(&used->tally, bases);
}

static emlio_status hand_over(json_t *value, char **json, emlio_error *err)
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
    mark->start = lock_and_look(monitor);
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
    now.tally.seconds -= start->tally.seconds;
    for (int q = 0; q < EMLIO_QUANTITIES; q++) {
        double used = now.tally.amounts[q] - fmax(start->tally.amounts[q], 0);
        now.tally.amounts[q] = used < 0 ? 0 : used;
    }
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        now.guessed[c] |= start->guessed[c];
    return now;
}

static bool add_window(emlio_monitor *monitor, const char *name, const emlio_sampled_totals *used)
{
    const json_t *place = json_object_get(monitor->places, name);
    if (!place) {
        size_t count = monitor->sums.size / sizeof(window_sum);
        emlio_bytes_add(&monitor->sums, &(window_sum){*used, 1}, sizeof(window_sum));
        return !monitor->sums.failed &&
               json_object_set_new(monitor->places, name, json_integer((json_int_t)count)) == 0;
    }
    window_sum *sum = (window_sum *)(void *)monitor->sums.data + json_integer_value(place);
    emlio_energy_totals *tally = &sum->used.tally;
    sum->count++;
    tally->seconds += used->tally.seconds;
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        if (!isnan(used->tally.amounts[q]))
            tally->amounts[q] = fmax(tally->amounts[q], 0) + used->tally.amounts[q];
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        sum->used.guessed[c] |= used->guessed[c];
    return true;
}

emlio_status emlio_monitor_end(emlio_monitor *monitor, emlio_mark *mark, char **json,
                               emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc == EMLIO_OK) {
        emlio_sampled_totals used = since(&mark->start, lock_and_look(monitor));
        rc = add_window(monitor, mark->name, &used) ? EMLIO_OK : emlio_fail_memory(err);
        pthread_mutex_unlock(&monitor->lock);
        emlio_log_event happening = emlio_log_event_of("monitor", "window", mark->name);
        happening.seconds = used.tally.seconds;
        emlio_monitor_log(monitor, &happening);
        if (rc == EMLIO_OK && json)
            rc = hand_over(describe(monitor, &used), json, err);
    }
    free(mark);
    return rc;
}

static json_t *describe_windows(const emlio_monitor *monitor)
{
    json_t *windows = json_object(), *place;
    const char *name;
    json_object_foreach(monitor->places, name, place)
    {
        const window_sum *sum =
            (window_sum *)(void *)monitor->sums.data + json_integer_value(place);
        json_t *window = describe(monitor, &sum->used);
        int failed = json_object_set_new(window, "count", json_integer((json_int_t)sum->count));
        if (json_object_set_new(windows, name, window) != 0 || failed) {
            json_decref(windows);
            return NULL;
        }
    }
    return windows;
}

static json_t *describe_sink(const emlio_monitor *monitor)
{
    if (!monitor->journal)
        return json_null();
    emlio_sink_state state;
    emlio_sink_report(emlio_log_writer_sink(monitor->journal), &state);
    return json_pack("{ss sI sI sI ss?}", "name", state.name, "written", (json_int_t)state.written,
                     "waiting", (json_int_t)state.waiting, "dropped", (json_int_t)state.dropped,
                     "problem", *state.problem ? state.problem : NULL);
}

emlio_status emlio_monitor_summary(emlio_monitor *monitor, char **json, emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_sampled_totals used = lock_and_look(monitor);
    json_t *rest = json_pack("{sI sI so so}", "ticks", (json_int_t)used.ticks, "interpolated_ticks",
                             (json_int_t)used.interpolated, "windows", describe_windows(monitor),
                             "sink", describe_sink(monitor));
    pthread_mutex_unlock(&monitor->lock);
    json_t *summary =
        json_pack("{ss sf}", "node", monitor->node, "start", emlio_seconds(monitor->wall_start));
    int failed = json_object_update_new(summary, describe(monitor, &used));
    if (json_object_update_new(summary, rest) != 0 || failed) {
        json_decref(summary);
        summary = NULL;
    }
    return hand_over(summary, json, err);
}

emlio_status emlio_monitor_save_idle(emlio_monitor *monitor, emlio_error *err)
{
    emlio_status rc = check_process(monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_sampled_totals used = lock_and_look(monitor);
    pthread_mutex_unlock(&monitor->lock);
    double share = used.tally.amounts[EMLIO_NODE_SECONDS] / used.tally.seconds /
                   (double)sysconf(_SC_NPROCESSORS_ONLN);
    rc = emlio_node_check_counters(monitor->bases, err);
    if (rc == EMLIO_OK && share > QUIET_SHARE)
        return emlio_fail(err, EMLIO_ESTATE,
                          "this node is not idle: its CPUs were %.0f%% busy, and a baseline needs "
                          "under %.0f%%",
                          100 * share, 100 * QUIET_SHARE);
    return rc == EMLIO_OK ? emlio_node_save_baseline(&used.tally, monitor->bases, err) : rc;
}

void emlio_monitor_log(emlio_monitor *monitor, const emlio_log_event *happening)
{
    if (monitor && monitor->journal && check_process(monitor, NULL) == EMLIO_OK)
        emlio_log_writer_event(monitor->journal, happening);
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
                                   pid, &monitor->journal, err);
    if (rc != EMLIO_OK)
        return rc;
    given.sampling.journal = monitor->journal;
    rc = emlio_sampling_start(&given.sampling, monitor->bases, &monitor->sampling, err);
    monitor->wall_start = emlio_read_clock(CLOCK_REALTIME);
    if (rc != EMLIO_OK && monitor->journal)
        emlio_sink_finish(emlio_log_writer_sink(monitor->journal));
    return rc;
}

emlio_status emlio_monitor_start(const char *const *options, emlio_monitor **out, emlio_error *err)
{
    emlio_monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return emlio_fail_memory(err);
    atomic_init(&monitor->references, 1);
    monitor->forks = emlio_fork_count();
    monitor->places = json_object();
    pthread_mutex_init(&monitor->lock, NULL);
    emlio_strvec expanded = {0};
    emlio_status rc =
        emlio_options_expand_home(emlio_monitor_option_table, options, &expanded, err);
    if (rc == EMLIO_OK)
        rc = monitor->places ? start(monitor, emlio_strvec_view(&expanded).items, err)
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
    emlio_sink_report(emlio_log_writer_sink(monitor->journal), &state);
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
    bool logging = monitor->sampling && monitor->journal;
    if (monitor->sampling)
        emlio_sampling_stop(monitor->sampling, &monitor->last);
    monitor->sampling = NULL;
    if (logging)
        emlio_sink_finish(emlio_log_writer_sink(monitor->journal));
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

emlio_monitor *emlio_monitor_retain(emlio_monitor *monitor)
{
    if (monitor)
        atomic_fetch_add(&monitor->references, 1);
    return monitor;
}

void emlio_monitor_free(emlio_monitor *monitor)
{
    if (!monitor || check_process(monitor, NULL) != EMLIO_OK ||
        atomic_fetch_sub(&monitor->references, 1) > 1)
        return;
    emlio_monitor_stop(monitor, NULL);
    emlio_log_writer_free(monitor->journal);
    json_decref(monitor->places);
    emlio_bytes_free(&monitor->sums);
    pthread_mutex_destroy(&monitor->lock);
    free(monitor);
}
