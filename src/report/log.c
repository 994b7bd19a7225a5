#include "report/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/util.h"

/* September 2001, when times came to have 19 digits. A line cut within its time has fewer. */
#define MIN_TIMESTAMP (1000000000 * EMLIO_SECOND)
#define MAX_SECONDS 1e9
enum {
    NEWEST_VERSION = 1,
    MAX_NAME = 4096
};

const char *const emlio_log_event_kinds[] = {
    "batch_sent", "batch_received", "epoch_start", "epoch_end", "window", "clock_offset", NULL};

static char *record_at(const emlio_record_set *set, size_t place, size_t size)
{
    return (char *)set->items + place * size;
}

/* A log is nearly always in order. Then nothing needs sorting, and a second copy takes no room. */
static bool add_record(emlio_record_set *set, const void *record, size_t size,
                       emlio_comparison *compare)
{
    bool beyond = !set->sorted || compare(record_at(set, set->sorted - 1, size), record) < 0;
    const void *duplicate = beyond ? NULL : bsearch(record, set->items, set->sorted, size, compare);
    if (duplicate) {
        set->conflicts += memcmp(duplicate, record, size) != 0;
        return true;
    }
    if (!emlio_vec_grow(&set->items, set->count, &set->capacity, size, &(bool){false}))
        return false;
    memcpy(record_at(set, set->count, size), record, size);
    set->sorted += beyond && set->sorted == set->count;
    set->count++;
    return true;
}

/* Keeps one record for each key. */
static void sort_records(emlio_record_set *set, size_t size, emlio_comparison *compare)
{
    if (set->sorted == set->count)
        return;
    emlio_sort(set->items, set->count, size, compare);
    size_t kept = 1;
    for (size_t i = 1; i < set->count; i++) {
        const char *last = record_at(set, kept - 1, size), *record = record_at(set, i, size);
        if (compare(last, record) == 0)
            set->conflicts += memcmp(last, record, size) != 0;
        else
            memmove(record_at(set, kept++, size), record, size);
    }
    set->count = set->sorted = kept;
}

static int compare_ticks(const void *left, const void *right)
{
    const emlio_tick_record *a = left, *b = right;
    return EMLIO_COMPARE(a->end, b->end);
}

static int compare_stamps(const void *left, const void *right)
{
    const emlio_event_stamp *a = left, *b = right;
    return a->steps != b->steps ? EMLIO_COMPARE(a->steps, b->steps)
                                : EMLIO_COMPARE(a->time, b->time);
}

void emlio_log_warn(emlio_log *log, const char *format, ...)
{
    char raw[2300], text[sizeof raw];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    emlio_text_printable(text, sizeof text, raw);
    if (emlio_names_find(emlio_strvec_view(&log->warnings), text) < 0)
        log->failed |= !emlio_strvec_add(&log->warnings, text);
}

/* The keys of monitors and series hold line breaks, so none is also a name. */
static const char *intern(emlio_log *log, const char *raw)
{
    char name[MAX_NAME];
    emlio_text_printable(name, sizeof name, raw);
    if (!json_object_get(log->places, name))
        log->failed |= json_object_set_new(log->places, name, json_string(name)) != 0;
    return log->failed ? "" : json_string_value(json_object_get(log->places, name));
}

/* The place of what has this point's monitor and these words. If it is new, that is `count`. */
static size_t place_of(emlio_log *log, const emlio_point *point, const char *const *words,
                       size_t count)
{
    const char *const owner[] = {emlio_point_text(point, EMLIO_KEY_NODE),
                                 emlio_point_text(point, EMLIO_KEY_MONITOR), NULL};
    log->key.size = 0;
    for (int part = 0; part < 2; part++) {
        for (const char *const *word = part ? owner : words; *word; word++) {
            emlio_bytes_add(&log->key, *word, strlen(*word));
            emlio_bytes_add(&log->key, "\n", 1);
        }
    }
    emlio_bytes_add(&log->key, "", 1);
    if ((log->failed |= log->key.failed))
        return count;
    const char *key = (const char *)log->key.data;
    const json_t *place = json_object_get(log->places, key);
    if (place)
        return (size_t)json_integer_value(place);
    log->failed |= json_object_set_new_nocheck(log->places, key, json_integer((json_int_t)count));
    return count;
}

/* This and the next two return NULL if memory runs out. */
static emlio_monitor_info *monitor_of(emlio_log *log, const emlio_point *point)
{
    size_t place =
        place_of(log, point, (const char *const[]){"monitor", NULL}, log->monitors.count);
    if (place < log->monitors.count)
        return log->monitors.items[place];
    emlio_monitor_info *monitor = calloc(1, sizeof *monitor);
    if (!monitor || !EMLIO_VEC_PUSH(&log->monitors, monitor)) {
        free(monitor);
        return NULL;
    }
    monitor->node = intern(log, emlio_point_text(point, EMLIO_KEY_NODE));
    monitor->id = intern(log, emlio_point_text(point, EMLIO_KEY_MONITOR));
    monitor->interval = INFINITY;
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        monitor->provs[c].idle_watts = NAN;
        emlio_unavailable(&monitor->provs[c], "include the start of the log",
                          "its emlio_monitor line, which gives the reason, is missing");
    }
    return monitor;
}

static emlio_tick_series *tick_series_of(emlio_log *log, const emlio_point *point,
                                         emlio_tick_series series)
{
    char word[64];
    snprintf(word, sizeof word, "%" PRIx32 " %" PRIx64 " %x", series.steps, (uint64_t)series.offset,
             series.kinds[EMLIO_CPU] << 8 | series.kinds[EMLIO_DRAM] << 4 |
                 series.kinds[EMLIO_GPU]);
    size_t place =
        place_of(log, point, (const char *const[]){"ticks", word, NULL}, log->ticks.count);
    if (place < log->ticks.count)
        return &log->ticks.items[place];
    series.monitor = monitor_of(log, point);
    return series.monitor && EMLIO_VEC_PUSH(&log->ticks, series) ? &log->ticks.items[place] : NULL;
}

static emlio_event_series *event_series_of(emlio_log *log, const emlio_point *point)
{
    const char *role = emlio_point_text(point, EMLIO_KEY_ROLE);
    /* A daemon's label is a connection, of which there is no end. */
    const char *label = strcmp(role, "daemon") != 0 ? emlio_point_text(point, EMLIO_KEY_LABEL) : "";
    int64_t rank = emlio_point_integer(point, EMLIO_KEY_RANK);
    char word[24];
    snprintf(word, sizeof word, "%" PRId64, rank);
    size_t place = place_of(log, point, (const char *const[]){"events", word, role, label, NULL},
                            log->events.count);
    if (place < log->events.count)
        return &log->events.items[place];
    emlio_event_series events = {.monitor = monitor_of(log, point),
                                 .role = intern(log, role),
                                 .label = intern(log, label),
                                 .rank = rank};
    return events.monitor && EMLIO_VEC_PUSH(&log->events, events) ? &log->events.items[place]
                                                                  : NULL;
}

/* These three return NULL, or the key that is missing or wrong. */
static const char *add_monitor(emlio_log *log, const emlio_point *point, uint32_t steps)
{
    (void)steps;
    if (!emlio_point_has(point, EMLIO_KEY_VERSION))
        return "version";
    emlio_monitor_info *monitor = monitor_of(log, point);
    log->failed |= !monitor;
    if (!monitor)
        return NULL;
    const char *boot = emlio_point_text(point, EMLIO_KEY_BOOT);
    monitor->described = true;
    monitor->boot = *boot ? intern(log, boot) : NULL;
    monitor->program = intern(log, emlio_point_text(point, EMLIO_KEY_PROGRAM));
    emlio_text_printable(monitor->provs[EMLIO_GPU].devices, sizeof monitor->provs->devices,
                         emlio_point_text(point, EMLIO_KEY_GPUS));
    monitor->pid = emlio_point_integer(point, EMLIO_KEY_PID);
    monitor->interval = fmin(emlio_point_number(point, EMLIO_KEY_INTERVAL), INFINITY);
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        monitor->provs[c].idle_watts = emlio_point_number(point, EMLIO_KEY_IDLE + c);
        emlio_unavailable(&monitor->provs[c], emlio_point_text(point, EMLIO_KEY_REMEDY + c), "%s",
                          emlio_point_text(point, EMLIO_KEY_REASON + c));
    }
    return NULL;
}

static const char *add_tick(emlio_log *log, const emlio_point *point, uint32_t steps)
{
    double seconds = emlio_point_number(point, EMLIO_KEY_SECONDS);
    if (!(seconds >= 0 && seconds < MAX_SECONDS))
        return "seconds";
    if (!emlio_point_has(point, EMLIO_KEY_UPTIME))
        return "uptime";
    emlio_tick_series shape = {
        .steps = steps, .offset = point->time - emlio_point_integer(point, EMLIO_KEY_UPTIME)};
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        ptrdiff_t kind =
            emlio_names_find((emlio_names){EMLIO_MEASURED + 1, emlio_energy_kind_names},
                             emlio_point_text(point, EMLIO_KEY_ENERGY_KIND + c));
        if (kind < 0 || (kind == EMLIO_UNAVAILABLE && emlio_point_has(point, c)))
            return emlio_component_names[c];
        shape.kinds[c] = (emlio_energy_kind)kind;
    }

    int64_t length = llround(fmax(seconds * 1e9, 1)), began = point->time - length;
    log->seen.start = log->seen.end ? EMLIO_MIN(log->seen.start, began) : began;
    log->seen.end = EMLIO_MAX(log->seen.end, point->time);
    emlio_tick_record tick = {EMLIO_MAX(began, log->range.start) - shape.offset,
                              .end = EMLIO_MIN(point->time, log->range.end) - shape.offset};
    if (tick.end <= tick.start)
        return NULL;
    double share = (double)(tick.end - tick.start) / (double)length;
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        tick.amounts[q] = (float)(emlio_point_number(point, q) * share);
    if (emlio_point_integer(point, EMLIO_KEY_INTERPOLATED) == 1)
        tick.amounts[EMLIO_INTERPOLATED] = (float)(seconds * share);
    emlio_tick_series *series = tick_series_of(log, point, shape);
    log->failed |= !series || !add_record(&series->ticks, &tick, sizeof tick, compare_ticks);
    return NULL;
}

static const char *add_event(emlio_log *log, const emlio_point *point, uint32_t steps)
{
    const char *kind_name = emlio_point_text(point, EMLIO_KEY_KIND);
    if (!*kind_name || !emlio_point_has(point, EMLIO_KEY_ROLE))
        return *kind_name ? "role" : "kind";
    ptrdiff_t kind = emlio_names_find(emlio_names_of(emlio_log_event_kinds), kind_name);
    if (kind < 0)
        return NULL; /* a later release's */
    bool batch = kind < EMLIO_BATCH_KINDS,
         lasts = kind == EMLIO_EPOCH_END || kind == EMLIO_WINDOW_END;
    emlio_event_record record = {{point->time, steps, (uint32_t)kind},
                                 emlio_point_integer(point, EMLIO_KEY_EPOCH),
                                 emlio_point_integer(point, EMLIO_KEY_SAMPLES),
                                 emlio_point_number(point, EMLIO_KEY_SECONDS)};
    if (lasts ? !(record.seconds >= 0 && record.seconds < MAX_SECONDS)
              : kind == EMLIO_CLOCK_OFFSET && isnan(record.seconds))
        return "seconds";
    if ((kind == EMLIO_EPOCH_START || kind == EMLIO_EPOCH_END) && record.epoch < 0)
        return "epoch";
    if (((batch || kind == EMLIO_EPOCH_END) && record.samples < 0) ||
        (batch && record.samples > UINT32_MAX))
        return "samples";
    if (batch && (point->time < log->range.start || point->time >= log->range.end))
        return NULL;

    emlio_event_series *events = event_series_of(log, point);
    emlio_batch_record batch_record = {{point->time, steps, (uint32_t)record.samples},
                                       emlio_point_integer(point, EMLIO_KEY_BYTES)};
    if (events && batch)
        log->failed |=
            !add_record(&events->batches[kind], &batch_record, sizeof batch_record, compare_stamps);
    else
        log->failed |=
            !events || !add_record(&events->records, &record, sizeof record, compare_stamps);
    return NULL;
}

emlio_status emlio_log_add(emlio_log *log, const emlio_point *point, emlio_error *err)
{
    static const char *const measurements[] = {"emlio_energy", "emlio_event", "emlio_monitor"};
    static const char *(*const adders[])(emlio_log *, const emlio_point *,
                                         uint32_t) = {add_tick, add_event, add_monitor};
    ptrdiff_t which = emlio_names_find((emlio_names){EMLIO_COUNT(measurements), measurements},
                                       point->measurement);
    bool has_node = *emlio_point_text(point, EMLIO_KEY_NODE);
    bool has_monitor = *emlio_point_text(point, EMLIO_KEY_MONITOR);
    if (which < 0 && has_node && has_monitor && strstr(point->measurement, "emlio"))
        return emlio_fail(err, EMLIO_EDATA, "'%s' is not a measurement", point->measurement);
    if (which < 0)
        return EMLIO_OK;
    int64_t version = emlio_point_integer(point, EMLIO_KEY_VERSION);
    if (adders[which] == add_monitor && version > NEWEST_VERSION)
        return emlio_fail(err, EMLIO_ESTATE,
                          "the log is of version %" PRId64 ", and EMLIO " EMLIO_VERSION
                          " reads up to version %d: use a later release",
                          version, NEWEST_VERSION);
    if (point->time < MIN_TIMESTAMP || point->time >= EMLIO_MAX_TIMESTAMP)
        return emlio_fail(err, EMLIO_EDATA, "its time is cut short, or is not in nanoseconds");
    if (!log->places && !(log->places = json_object()))
        return emlio_fail_memory(err);

    char *rest;
    uint32_t steps = (uint32_t)strtoul(emlio_point_text(point, EMLIO_KEY_STEPS), &rest, 10);
    const char *wrong = point->wrong;
    if (!wrong && !(has_node && has_monitor))
        wrong = has_node ? "monitor" : "node";
    if (!wrong)
        wrong = *rest ? "steps" : adders[which](log, point, steps);
    if (wrong)
        return emlio_fail(err, EMLIO_EDATA, "its %s is missing or wrong", wrong);
    log->lines++;
    return log->failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static int compare_monitors(const emlio_monitor_info *a, const emlio_monitor_info *b)
{
    return a->node != b->node ? strcmp(a->node, b->node) : strcmp(a->id, b->id);
}

static int compare_tick_series(const void *left, const void *right)
{
    const emlio_tick_series *a = left, *b = right;
    int order = compare_monitors(a->monitor, b->monitor);
    order = order ? order : EMLIO_COMPARE((uintptr_t)a->monitor, (uintptr_t)b->monitor);
    return order ? order : EMLIO_COMPARE(a->uptime.start, b->uptime.start);
}

static int compare_event_series(const void *left, const void *right)
{
    const emlio_event_series *a = left, *b = right;
    int order = strcmp(a->monitor->node, b->monitor->node);
    order = order ? order : strcmp(a->role, b->role);
    order = order ? order : strcmp(a->label, b->label);
    order = order ? order : EMLIO_COMPARE(a->rank, b->rank);
    return order ? order : compare_monitors(a->monitor, b->monitor);
}

/* A tick's length is rounded when it is written, so one that nearly meets the last is made to. */
static void finish_series(emlio_tick_series *series)
{
    sort_records(&series->ticks, sizeof(emlio_tick_record), compare_ticks);
    emlio_tick_record *first = series->ticks.items, *last = first + series->ticks.count - 1;
    for (emlio_tick_record *tick = first + 1; tick <= last; tick++)
        if (tick->start - tick[-1].end < 1000 + (tick->end - tick->start) / 10000)
            tick->start = tick[-1].end;
    series->uptime = (emlio_timespan){first->start, last->end};
}

static void warn_of_conflicts(emlio_log *log, const emlio_monitor_info *monitor,
                              const emlio_record_set *set)
{
    if (set->conflicts > 0)
        emlio_log_warn(log,
                       "%s: copies of a line disagree, so one of them is damaged; only one "
                       "of each is counted",
                       monitor->node);
}

void emlio_log_finish(emlio_log *log)
{
    EMLIO_VEC_EACH (series, &log->ticks)
        finish_series(series);
    EMLIO_VEC_SORT(&log->ticks, compare_tick_series);
    EMLIO_VEC_EACH (series, &log->ticks) {
        if (series->monitor->series_count++ == 0)
            series->monitor->series = series;
        warn_of_conflicts(log, series->monitor, &series->ticks);
    }
    EMLIO_VEC_SORT(&log->events, compare_event_series);
    EMLIO_VEC_EACH (events, &log->events) {
        sort_records(&events->records, sizeof(emlio_event_record), compare_stamps);
        warn_of_conflicts(log, events->monitor, &events->records);
        for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++) {
            sort_records(&events->batches[kind], sizeof(emlio_batch_record), compare_stamps);
            warn_of_conflicts(log, events->monitor, &events->batches[kind]);
        }
    }
}

void emlio_log_free(emlio_log *log)
{
    EMLIO_VEC_EACH (monitor, &log->monitors)
        free(*monitor);
    EMLIO_VEC_EACH (series, &log->ticks)
        free(series->ticks.items);
    EMLIO_VEC_EACH (events, &log->events) {
        free(events->records.items);
        for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++)
            free(events->batches[kind].items);
    }
    free(log->monitors.items);
    free(log->ticks.items);
    free(log->events.items);
    emlio_strvec_free(&log->warnings);
    json_decref(log->places);
    emlio_bytes_free(&log->key);
}
