/* Reads a log from InfluxDB, in pages. Nodes tick at the same nanosecond, so a page begins with the
 * time at which the last one ended, and the log drops what comes twice.
 *
 * InfluxDB 3 Core refuses a query whose time touches more than a few days' files. So we ask only
 * for the times that bear on the range, and for less at once after such a refusal. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"
#include "base/watch.h"
#include "energy/influx_client.h"
#include "report/log.h"

/* A tick's time is its end, which may lie this far beyond the range that it begins in. */
#define MAX_TICK (61 * EMLIO_SECOND)
#define MIN_QUERY (60 * EMLIO_SECOND)
/* How far a node's clock may be ahead of ours. */
#define CLOCK_SLACK (24 * 3600 * EMLIO_SECOND)
enum {
    PAGE_ROWS = 10000,
    MAX_ROWS = 100 * PAGE_ROWS
};

typedef struct influx_reader {
    emlio_log *log;
    emlio_influx *influx;
    const char *name;
    const emlio_watch *watch;
    uint64_t damaged;
} influx_reader;

typedef struct query_page {
    size_t rows;
    int64_t last;
    bool partial; /* the server has a lower limit than ours */
} query_page;

static void set_cell(emlio_point *point, const char *column, const json_t *cell)
{
    emlio_point_value value;
    if (json_is_string(cell))
        value = (emlio_point_value){EMLIO_POINT_TEXT, .text = json_string_value(cell)};
    else if (json_is_real(cell))
        value = (emlio_point_value){EMLIO_POINT_NUMBER, .number = json_real_value(cell)};
    else if (json_is_integer(cell))
        value = (emlio_point_value){EMLIO_POINT_INTEGER, .integer = json_integer_value(cell)};
    else if (json_is_boolean(cell))
        value = (emlio_point_value){EMLIO_POINT_FLAG, .integer = json_is_true(cell)};
    else
        return;
    if (strcmp(column, "time") == 0)
        point->time = json_integer_value(cell);
    else
        emlio_point_set(point, column, value);
}

static emlio_status take_series(influx_reader *r, const char *measurement, const json_t *series,
                                query_page *p, emlio_error *err)
{
    const json_t *columns = json_object_get(series, "columns");
    const json_t *rows = json_object_get(series, "values");
    p->partial |= json_is_true(json_object_get(series, "partial"));
    for (size_t i = 0; i < json_array_size(rows); i++, p->rows++) {
        emlio_point point;
        emlio_point_begin(&point, measurement);
        for (size_t j = 0; j < json_array_size(columns); j++) {
            const char *column = json_string_value(json_array_get(columns, j));
            set_cell(&point, column ? column : "", json_array_get(json_array_get(rows, i), j));
        }
        p->last = EMLIO_MAX(p->last, point.time);
        emlio_error problem;
        emlio_status rc = emlio_log_add(r->log, &point, &problem);
        if (rc != EMLIO_OK && rc != EMLIO_EDATA)
            return emlio_fail(err, rc, "%s: %s", r->name, problem.message);
        if (rc == EMLIO_EDATA && r->damaged++ == 0)
            emlio_log_warn(r->log,
                           "%s: the point of %s at %" PRId64 " is damaged and is left out: %s",
                           r->name, measurement, point.time, problem.message);
    }
    return EMLIO_OK;
}

static emlio_status read_page(influx_reader *r, const char *measurement, const char *query,
                              query_page *p, emlio_error *err)
{
    emlio_bytes text = {0};
    emlio_status rc = emlio_watch_waiting(r->watch, err);
    if (rc == EMLIO_OK)
        rc = emlio_influx_query(r->influx, query, r->watch, &text, err);
    json_t *answer =
        rc == EMLIO_OK ? json_loadb((const char *)text.data, text.size, 0, NULL) : NULL;
    emlio_bytes_free(&text);
    const json_t *result = json_array_get(json_object_get(answer, "results"), 0);
    const char *refusal = json_string_value(json_object_get(result ? result : answer, "error"));
    if (rc == EMLIO_OK && (refusal || !json_is_object(result)))
        rc = emlio_fail(err, EMLIO_ESOURCE, "%s: %s", r->name,
                        refusal ? refusal : "the answer to a query is not InfluxDB's JSON");
    const json_t *series = json_object_get(result, "series");
    p->partial = json_is_true(json_object_get(result, "partial"));
    for (size_t i = 0; i < json_array_size(series) && rc == EMLIO_OK; i++)
        rc = take_series(r, measurement, json_array_get(series, i), p, err);
    json_decref(answer);
    return rc;
}

static emlio_status read_pages(influx_reader *r, const char *measurement, const char *condition,
                               emlio_timespan range, emlio_error *err)
{
    for (size_t limit = PAGE_ROWS;;) {
        char query[256];
        snprintf(query, sizeof query,
                 "SELECT * FROM %s WHERE %stime >= %" PRId64 " AND time < %" PRId64 " LIMIT %zu",
                 measurement, condition, range.start, range.end, limit);
        query_page p = {.last = range.start};
        emlio_status rc = read_page(r, measurement, query, &p, err);
        if (rc != EMLIO_OK || (p.rows < limit && !p.partial))
            return rc;
        if (p.last == range.start && (p.partial || (limit *= 10) > MAX_ROWS))
            return emlio_fail(err, EMLIO_ESOURCE,
                              "%s: more points share one time than an answer may hold: raise the "
                              "server's max-row-limit",
                              r->name);
        range.start = p.last;
    }
}

static emlio_status read_all(influx_reader *r, const char *measurement, const char *condition,
                             emlio_timespan range, emlio_error *err)
{
    for (int64_t width = range.end - range.start; range.start < range.end;) {
        emlio_error problem;
        emlio_timespan part = {range.start, range.start + width};
        emlio_status rc = read_pages(r, measurement, condition, part, &problem);
        if (rc == EMLIO_OK) {
            range.start = part.end;
            width += EMLIO_MIN(width, range.end - range.start - width);
        } else if (width > MIN_QUERY && strstr(problem.message, "file limit")) {
            width /= 2;
        } else {
            return emlio_fail_as(err, &problem);
        }
    }
    return EMLIO_OK;
}

/* The time in which the monitors that have ticks in the range can have logged: from their machines'
 * boots, and until now if one was still running at the range's end. */
static emlio_timespan lifetimes(const emlio_log *log, emlio_timespan ticks)
{
    for (size_t i = 0; i < log->ticks.count; i++)
        ticks.start = EMLIO_CLAMP(log->ticks.items[i].offset, 0, ticks.start);
    if (log->seen.end >= log->range.end)
        ticks.end = EMLIO_MAX(ticks.end, emlio_read_clock(CLOCK_REALTIME) + CLOCK_SLACK);
    return ticks;
}

/* A step of the clock can put a monitor's start before its boot. And ticks that cannot be read may
 * be of a later version, which that line tells. */
static bool lacks_a_start(const influx_reader *r)
{
    for (size_t i = 0; i < r->log->ticks.count; i++)
        if (!r->log->ticks.items[i].monitor->described)
            return true;
    return r->log->ticks.count == 0 && r->damaged > 0;
}

static emlio_status read_log(influx_reader *r, emlio_error *err)
{
    emlio_timespan range = r->log->range, ticks = {range.start, range.end + MAX_TICK};
    emlio_status rc = read_all(r, "emlio_energy", "", ticks, err);
    emlio_timespan lives = lifetimes(r->log, ticks);
    if (rc == EMLIO_OK)
        rc = read_all(r, "emlio_monitor", "", (emlio_timespan){lives.start, ticks.end}, err);
    if (rc == EMLIO_OK && lacks_a_start(r)) {
        rc = read_all(r, "emlio_monitor", "", (emlio_timespan){0, lives.start}, err);
        lives.start = 0;
    }
    if (rc == EMLIO_OK)
        rc = read_all(r, "emlio_event", "\"kind\" !~ /^batch_/ AND ", lives, err);
    if (rc == EMLIO_OK)
        rc = read_all(r, "emlio_event", "\"kind\" =~ /^batch_/ AND ", range, err);
    return rc;
}

emlio_status emlio_log_read_database(emlio_log *log, const char *url, const emlio_watch *watch,
                                     emlio_error *err)
{
    influx_reader r = {.log = log, .watch = watch};
    emlio_status rc = emlio_influx_open(url, &r.influx, err);
    if (rc != EMLIO_OK)
        return rc;
    r.name = emlio_influx_name(r.influx);
    uint64_t before = log->lines;
    rc = read_log(&r, err);
    if (rc == EMLIO_OK && log->lines == before)
        emlio_log_warn(log, "%s holds no energy log for that time", r.name);
    if (r.damaged > 1)
        emlio_log_warn(log, "%s: %" PRIu64 " damaged points in all are left out", r.name,
                       r.damaged);
    log->damaged += r.damaged;
    emlio_influx_close(r.influx);
    return rc;
}
