#include "report/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/util.h"

/* September 2001, when times came to have 19 digits. A line cut within its time has fewer. */
#define FIRST_MOMENT (1000000000 * EMLIO_SECOND)
#define LONGEST_SECONDS 1e9
enum {
    NEWEST_VERSION = 1,
    LONGEST_NAME = 4096
};

const char *const emlio_log_event_kinds[] = {
    "batch_sent", "batch_received", "epoch_start", "epoch_end", "window", "clock_offset", NULL};

static int compare_slices(const void *left, const void *right)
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

/* The keys of loggers, tracks and lanes hold line breaks, so none is also a name. */
static const char *intern(emlio_log *log, const char *raw)
{
    char name[LONGEST_NAME];
    emlio_text_printable(name, sizeof name, raw);
    if (!json_object_get(log->places, name))
        log->failed |= json_object_set_new(log->places, name, json_string(name)) != 0;
    return log->failed ? "" : json_string_value(json_object_get(log->places, name));
}

/* The place of what has this point's monitor and these words. If it is new, that is `count`. */
static size_t place_of(emlio_log *log, const emlio_point *point, const char *const *words,
                       size_t count)
{
    const char *const monitor[] = {emlio_point_text(point, EMLIO_KEY_NODE),
                                   emlio_point_text(point, EMLIO_KEY_MONITOR), NULL};
    log->key.size = 0;
    for (int part = 0; part < 2; part++) {
        for (const char *const *word = part ? monitor : words; *word; word++) {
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
static emlio_monitor_info *logger_of(emlio_log *log, const emlio_point *point)
{
    size_t place = place_of(log, point, (const char *const[]){"logger", NULL}, log->logger_count);
    if (place < log->logger_count)
        return log->loggers[place];
    emlio_monitor_info *logger = calloc(1, sizeof *logger);
    if (!logger || !emlio_make_room(&log->loggers, log->logger_count, sizeof(void *))) {
        free(logger);
        return NULL;
    }
    logger->node = intern(log, emlio_point_text(point, EMLIO_KEY_NODE));
    logger->id = intern(log, emlio_point_text(point, EMLIO_KEY_MONITOR));
    logger->interval = INFINITY;
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        logger->bases[c].idle_watts = NAN;
        emlio_provenance_set(&logger->bases[c], EMLIO_UNAVAILABLE, "include the start of the log",
                             "its emlio_monitor line, which gives the reason, is missing");
    }
    return log->loggers[log->logger_count++] = logger;
}

static emlio_tick_series *track_of(emlio_log *log, const emlio_point *point,
                                   emlio_tick_series track)
{
    char word[64];
    snprintf(word, sizeof word, "%" PRIx32 " %" PRIx64 " %x", track.steps, (uint64_t)track.offset,
             track.kinds[EMLIO_CPU] << 8 | track.kinds[EMLIO_DRAM] << 4 | track.kinds[EMLIO_GPU]);
    size_t place =
        place_of(log, point, (const char *const[]){"track", word, NULL}, log->track_count);
    if (place == log->track_count && (!(track.logger = logger_of(log, point)) ||
                                      !EMLIO_APPEND(log->tracks, log->track_count, track)))
        return NULL;
    return &log->tracks[place];
}

static emlio_event_series *lane_of(emlio_log *log, const emlio_point *point)
{
    const char *role = emlio_point_text(point, EMLIO_KEY_ROLE);
    /* A daemon's label is a connection, of which there is no end. */
    const char *label = strcmp(role, "daemon") != 0 ? emlio_point_text(point, EMLIO_KEY_LABEL) : "";
    int64_t rank = emlio_point_integer(point, EMLIO_KEY_RANK);
    char word[24];
    snprintf(word, sizeof word, "%" PRId64, rank);
    size_t place = place_of(log, point, (const char *const[]){"lane", word, role, label, NULL},
                            log->lane_count);
    if (place < log->lane_count)
        return &log->lanes[place];
    emlio_event_series lane = {logger_of(log, point), intern(log, role), intern(log, label),
                               .rank = rank};
    return lane.logger && EMLIO_APPEND(log->lanes, log->lane_count, lane) ? &log->lanes[place]
                                                                          : NULL;
}

/* These three return NULL, or the key that is missing or wrong. */
static const char *add_monitor(emlio_log *log, const emlio_point *point)
{
    if (!emlio_point_has(point, EMLIO_KEY_VERSION))
        return "version";
    emlio_monitor_info *logger = logger_of(log, point);
    log->failed |= !logger;
    if (!logger)
        return NULL;
    const char *boot = emlio_point_text(point, EMLIO_KEY_BOOT);
    logger->described = true;
    logger->boot = *boot ? intern(log, boot) : NULL;
    logger->program = intern(log, emlio_point_text(point, EMLIO_KEY_PROGRAM));
    emlio_text_printable(logger->bases[EMLIO_GPU].devices, sizeof logger->bases->devices,
                         emlio_point_text(point, EMLIO_KEY_GPUS));
    logger->pid = emlio_point_integer(point, EMLIO_KEY_PID);
    logger->interval = fmin(emlio_point_number(point, EMLIO_KEY_INTERVAL), INFINITY);
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        logger->bases[c].idle_watts = emlio_point_number(point, EMLIO_KEY_IDLE + c);
        emlio_provenance_set(&logger->bases[c], EMLIO_UNAVAILABLE,
                             emlio_point_text(point, EMLIO_KEY_REMEDY + c), "%s",
                             emlio_point_text(point, EMLIO_KEY_REASON + c));
    }
    return NULL;
}

static const char *add_tick(emlio_log *log, const emlio_point *point, uint32_t steps)
{
    double seconds = emlio_point_number(point, EMLIO_KEY_SECONDS);
    if (!(seconds >= 0 && seconds < LONGEST_SECONDS))
        return "seconds";
    if (!emlio_point_has(point, EMLIO_KEY_UPTIME))
        return "uptime";
    emlio_tick_series shape = {
        .steps = steps, .offset = point->time - emlio_point_integer(point, EMLIO_KEY_UPTIME)};
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        ptrdiff_t kind =
            emlio_names_find((emlio_names){EMLIO_MEASURED + 1, emlio_energy_kind_names},
                             emlio_point_text(point, EMLIO_KEY_BASIS + c));
        if (kind < 0 || (kind == EMLIO_UNAVAILABLE && emlio_point_has(point, c)))
            return emlio_component_names[c];
        shape.kinds[c] = (emlio_energy_kind)kind;
    }

    int64_t length = llround(fmax(seconds * 1e9, 1)), began = point->time - length;
    log->seen.start = log->seen.end ? EMLIO_MIN(log->seen.start, began) : began;
    log->seen.end = EMLIO_MAX(log->seen.end, point->time);
    emlio_tick_record slice = {EMLIO_MAX(began, log->range.start) - shape.offset,
                               .end = EMLIO_MIN(point->time, log->range.end) - shape.offset};
    if (slice.end <= slice.start)
        return NULL;
    double share = (double)(slice.end - slice.start) / (double)length;
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        slice.amounts[q] = (float)(emlio_point_number(point, q) * share);
    if (emlio_point_integer(point, EMLIO_KEY_INTERPOLATED) == 1)
        slice.amounts[EMLIO_INTERPOLATED] = (float)(seconds * share);
    emlio_tick_series *track = track_of(log, point, shape);
    log->failed |=
        !track || !emlio_record_set_add(&track->slices, &slice, sizeof slice, compare_slices);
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
    emlio_event_record note = {{point->time, steps, (uint32_t)kind},
                               emlio_point_integer(point, EMLIO_KEY_EPOCH),
                               emlio_point_integer(point, EMLIO_KEY_SAMPLES),
                               emlio_point_number(point, EMLIO_KEY_SECONDS)};
    if (lasts ? !(note.seconds >= 0 && note.seconds < LONGEST_SECONDS)
              : kind == EMLIO_CLOCK_OFFSET && isnan(note.seconds))
        return "seconds";
    if ((kind == EMLIO_EPOCH_START || kind == EMLIO_EPOCH_END) && note.epoch < 0)
        return "epoch";
    if (((batch || kind == EMLIO_EPOCH_END) && note.samples < 0) ||
        (batch && note.samples > UINT32_MAX))
        return "samples";
    if (batch && (point->time < log->range.start || point->time >= log->range.end))
        return NULL;

    emlio_event_series *lane = lane_of(log, point);
    emlio_batch_record brief = {{point->time, steps, (uint32_t)note.samples},
                                emlio_point_integer(point, EMLIO_KEY_BYTES)};
    if (lane && batch)
        log->failed |=
            !emlio_record_set_add(&lane->batches[kind], &brief, sizeof brief, compare_stamps);
    else
        log->failed |=
            !lane || !emlio_record_set_add(&lane->notes, &note, sizeof note, compare_stamps);
    return NULL;
}

emlio_status emlio_log_add(emlio_log *log, const emlio_point *point, emlio_error *err)
{
    static const char *const measurements[] = {"emlio_energy", "emlio_event", "emlio_monitor"};
    enum {
        TICK,
        EVENT,
        MONITOR
    };
    ptrdiff_t which = emlio_names_find((emlio_names){EMLIO_COUNT(measurements), measurements},
                                       point->measurement);
    bool has_node = *emlio_point_text(point, EMLIO_KEY_NODE);
    bool has_monitor = *emlio_point_text(point, EMLIO_KEY_MONITOR);
    if (which < 0 && has_node && has_monitor && strstr(point->measurement, "emlio"))
        return emlio_fail(err, EMLIO_EDATA, "'%s' is not a measurement", point->measurement);
    if (which < 0)
        return EMLIO_OK;
    int64_t version = emlio_point_integer(point, EMLIO_KEY_VERSION);
    if (which == MONITOR && version > NEWEST_VERSION)
        return emlio_fail(err, EMLIO_ESTATE,
                          "the log is of version %" PRId64 ", and EMLIO " EMLIO_VERSION
                          " reads up to version %d: use a later release",
                          version, NEWEST_VERSION);
    if (point->time < FIRST_MOMENT || point->time >= EMLIO_MAX_TIMESTAMP)
        return emlio_fail(err, EMLIO_EDATA, "its time is cut short, or is not in nanoseconds");
    if (!log->places && !(log->places = json_object()))
        return emlio_fail_memory(err);

    char *rest;
    uint32_t steps = (uint32_t)strtoul(emlio_point_text(point, EMLIO_KEY_STEPS), &rest, 10);
    const char *wrong = point->wrong     ? point->wrong
                        : !has_node      ? "node"
                        : !has_monitor   ? "monitor"
                        : *rest          ? "steps"
                        : which == TICK  ? add_tick(log, point, steps)
                        : which == EVENT ? add_event(log, point, steps)
                                         : add_monitor(log, point);
    if (wrong)
        return emlio_fail(err, EMLIO_EDATA, "its %s is missing or wrong", wrong);
    log->lines++;
    return log->failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static int compare_loggers(const emlio_monitor_info *a, const emlio_monitor_info *b)
{
    return a->node != b->node ? strcmp(a->node, b->node) : strcmp(a->id, b->id);
}

static int compare_tracks(const void *left, const void *right)
{
    const emlio_tick_series *a = left, *b = right;
    int order = compare_loggers(a->logger, b->logger);
    order = order ? order : EMLIO_COMPARE((uintptr_t)a->logger, (uintptr_t)b->logger);
    return order ? order : EMLIO_COMPARE(a->uptime.start, b->uptime.start);
}

static int compare_lanes(const void *left, const void *right)
{
    const emlio_event_series *a = left, *b = right;
    int order = strcmp(a->logger->node, b->logger->node);
    order = order ? order : strcmp(a->role, b->role);
    order = order ? order : strcmp(a->label, b->label);
    order = order ? order : EMLIO_COMPARE(a->rank, b->rank);
    return order ? order : compare_loggers(a->logger, b->logger);
}

/* A tick's length is rounded when it is written, so one that nearly meets the last is made to. */
static void settle_track(emlio_tick_series *track)
{
    emlio_record_set_sort(&track->slices, sizeof(emlio_tick_record), compare_slices);
    emlio_tick_record *first = track->slices.items, *last = first + track->slices.count - 1;
    for (emlio_tick_record *slice = first + 1; slice <= last; slice++)
        if (slice->start - slice[-1].end < 1000 + (slice->end - slice->start) / 10000)
            slice->start = slice[-1].end;
    track->uptime = (emlio_timespan){first->start, last->end};
}

static void warn_of_conflicts(emlio_log *log, const emlio_monitor_info *logger,
                              const emlio_record_set *pile)
{
    if (pile->conflicts > 0)
        emlio_log_warn(log,
                       "%s: copies of a line disagree, so one of them is damaged; only one "
                       "of each is counted",
                       logger->node);
}

void emlio_log_finish(emlio_log *log)
{
    for (size_t i = 0; i < log->track_count; i++)
        settle_track(&log->tracks[i]);
    emlio_sort(log->tracks, log->track_count, sizeof *log->tracks, compare_tracks);
    for (size_t i = 0; i < log->track_count; i++) {
        emlio_monitor_info *logger = log->tracks[i].logger;
        if (logger->track_count++ == 0)
            logger->tracks = &log->tracks[i];
        warn_of_conflicts(log, logger, &log->tracks[i].slices);
    }
    emlio_sort(log->lanes, log->lane_count, sizeof *log->lanes, compare_lanes);
    for (size_t i = 0; i < log->lane_count; i++) {
        emlio_event_series *lane = &log->lanes[i];
        emlio_record_set_sort(&lane->notes, sizeof(emlio_event_record), compare_stamps);
        warn_of_conflicts(log, lane->logger, &lane->notes);
        for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++) {
            emlio_record_set_sort(&lane->batches[kind], sizeof(emlio_batch_record), compare_stamps);
            warn_of_conflicts(log, lane->logger, &lane->batches[kind]);
        }
    }
}

void emlio_log_free(emlio_log *log)
{
    for (size_t i = 0; i < log->logger_count; i++)
        free(log->loggers[i]);
    for (size_t i = 0; i < log->track_count; i++)
        free(log->tracks[i].slices.items);
    for (size_t i = 0; i < log->lane_count; i++) {
        free(log->lanes[i].notes.items);
        for (int kind = 0; kind < EMLIO_BATCH_KINDS; kind++)
            free(log->lanes[i].batches[kind].items);
    }
    free(log->loggers);
    free(log->tracks);
    free(log->lanes);
    emlio_strvec_free(&log->warnings);
    json_decref(log->places);
    emlio_bytes_free(&log->key);
}
