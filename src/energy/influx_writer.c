/* Takes a sink's lines to InfluxDB: straight there while it answers, and otherwise by way of the
 * spool.
 *
 * No line stays in memory for much over two periods, as long as the spool can take it. A request
 * with lines from memory is broken off after one, and they are spooled; a request with lines from
 * the spool may take its time, because new lines are spooled while it waits. Sending a line again
 * is harmless: the database keeps one point for each series and time. */
#include <stdlib.h>

#include "base/backoff.h"
#include "energy/influx_client.h"
#include "energy/line_protocol.h"
#include "energy/sink.h"
#include "energy/spool.h"

#define MIN_PAUSE (250 * EMLIO_MS)
#define MAX_PAUSE (5 * EMLIO_SECOND)
/* How often an empty spool is searched for what other processes have left. */
#define SCAN_PERIOD (10 * EMLIO_SECOND)

typedef struct influx_writer {
    emlio_sink_writer base;
    emlio_influx *influx;
    emlio_spool *spool;
    uint64_t limit, used; /* the spool's bytes */
    int64_t collected_at, scan_at;
    emlio_backoff backoff;
    int64_t retry_at;
    int64_t asked_until; /* the database's own Retry-After */
    int64_t give_up_at;  /* on the present request from memory */
} influx_writer;

static void measure(influx_writer *w)
{
    emlio_spool_size size = emlio_spool_measure(w->spool);
    w->base.stats.spooled = size.lines;
    w->used = size.bytes;
    w->scan_at = emlio_now() + SCAN_PERIOD;
}

static void collect(influx_writer *w)
{
    emlio_sink_collect(w->base.sink);
    w->collected_at = emlio_now();
}

static emlio_span next_lines(const influx_writer *w)
{
    return emlio_lp_front(emlio_sink_held(w->base.sink), EMLIO_SPOOL_MAX_SEGMENT);
}

/* Moves the lines in memory to the spool. They stay where they are if it cannot be written. */
static void spool_held(influx_writer *w)
{
    emlio_sink_stats *stats = &w->base.stats;
    for (emlio_span lines; w->limit > 0 && (lines = next_lines(w)).size > 0;) {
        emlio_bytes kept = {0};
        measure(w);
        uint64_t left_out = emlio_sink_admit(&kept, lines, w->used, w->limit);
        stats->spool_error.status = EMLIO_OK;
        bool spooled = kept.size == 0 || emlio_spool_add(w->spool, emlio_bytes_span(&kept),
                                                         &stats->spool_error) == EMLIO_OK;
        if (spooled) {
            w->used += kept.size;
            stats->spooled += emlio_lp_count(lines) - left_out;
            stats->dropped += left_out;
        }
        if (spooled && left_out > 0)
            emlio_error_set(&stats->loss, EMLIO_ESOURCE, "the spool was full (see spool_bytes)");
        emlio_bytes_free(&kept);
        emlio_sink_consume(w->base.sink, spooled ? lines.size : 0);
        if (!spooled)
            return;
    }
}

static bool is_due(const influx_writer *w)
{
    int64_t now = emlio_now();
    return now >= w->retry_at && now < emlio_sink_heartbeat(w->base.sink);
}

/* Returns the bytes that need not be sent again. Those are all, unless it sets a delay. */
static size_t send_lines(influx_writer *w, emlio_span lines, const emlio_watch *watch)
{
    emlio_sink_stats *stats = &w->base.stats;
    emlio_influx_result result;
    emlio_error failure;
    emlio_status rc = emlio_influx_write(w->influx, lines, watch, &result, &failure);
    stats->written += result.written;
    stats->dropped += result.rejected;
    if (result.rejected > 0)
        emlio_error_set(&stats->loss, EMLIO_EDATA, "the database rejected lines: %s",
                        result.rejection.message);
    if (rc == EMLIO_OK) {
        stats->delay.status = EMLIO_OK;
        emlio_backoff_reset(&w->backoff);
    } else if (rc == EMLIO_ECANCELED) {
        emlio_error_set(&stats->delay, EMLIO_ESOURCE, "the database is slow, or does not answer");
    } else {
        stats->delay = failure;
        if (result.refused)
            w->backoff.last = MAX_PAUSE;
        w->asked_until = emlio_now() + result.retry_after;
        w->retry_at = EMLIO_MAX(emlio_now() + emlio_backoff_next(&w->backoff), w->asked_until);
    }
    return result.consumed;
}

static bool while_sending_held(void *context, const emlio_event *event)
{
    (void)event;
    influx_writer *w = context;
    int64_t deadline = emlio_sink_heartbeat(w->base.sink);
    return emlio_now() < EMLIO_MIN(deadline, w->give_up_at);
}

static void send_held(influx_writer *w)
{
    const emlio_watch watch = {while_sending_held, w};
    /* Breaking a request off must not cost any line. */
    bool has_room = !w->base.stats.spool_error.status &&
                    w->used + emlio_sink_held(w->base.sink).size <= w->limit / 4 * 3;
    w->give_up_at = has_room ? emlio_now() + EMLIO_SINK_PERIOD : INT64_MAX;
    for (emlio_span lines; (lines = next_lines(w)).size > 0;) {
        size_t consumed = send_lines(w, lines, &watch);
        if (consumed == lines.size)
            w->base.stats.spool_error.status = EMLIO_OK;
        emlio_sink_consume(w->base.sink, consumed);
        if (consumed < lines.size)
            return;
    }
}

static bool while_sending_spooled(void *context, const emlio_event *event)
{
    (void)event;
    influx_writer *w = context;
    if (emlio_now() - w->collected_at >= EMLIO_SINK_PERIOD) {
        collect(w);
        spool_held(w);
    }
    return emlio_now() < emlio_sink_heartbeat(w->base.sink);
}

static void send_spooled(influx_writer *w)
{
    const emlio_watch watch = {while_sending_spooled, w};
    for (emlio_span lines; is_due(w) && emlio_spool_claim(w->spool, &lines);) {
        uint64_t lost = emlio_spool_release(w->spool, send_lines(w, lines, &watch));
        w->base.stats.dropped += lost;
        if (lost > 0)
            emlio_error_set(&w->base.stats.loss, EMLIO_EDATA, "a crash had cut a spool file short");
        uint64_t before = w->used;
        measure(w);
        emlio_sink_consume(w->base.sink, 0);
        /* The next round goes on. A segment that cannot be removed must not prolong this one. */
        if (w->used >= before || emlio_now() - w->collected_at >= EMLIO_SINK_PERIOD)
            return;
    }
}

static void deliver_once(influx_writer *w)
{
    collect(w);
    if (w->base.stats.spooled > 0 || emlio_now() >= w->scan_at) {
        measure(w);
        emlio_sink_consume(w->base.sink, 0);
    }
    if (is_due(w))
        send_held(w);
    spool_held(w);
    if (w->base.stats.spooled > 0)
        send_spooled(w);
}

/* The last time, it goes on trying until the sink's deadline. */
static void deliver(emlio_sink_writer *base, bool last)
{
    influx_writer *w = (influx_writer *)base;
    if (!last) {
        deliver_once(w);
        return;
    }
    emlio_backoff_reset(&w->backoff);
    w->scan_at = 0;
    w->retry_at = w->asked_until;
    for (;;) {
        deliver_once(w);
        int64_t next = EMLIO_MAX(w->retry_at, emlio_now() + MIN_PAUSE / 10);
        bool all_sent = w->base.stats.spooled == 0 && next_lines(w).size == 0;
        if (all_sent || next >= emlio_sink_heartbeat(w->base.sink))
            return;
        struct timespec until = {next / EMLIO_SECOND, next % EMLIO_SECOND};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
}

static void close_writer(emlio_sink_writer *base)
{
    influx_writer *w = (influx_writer *)base;
    emlio_spool_close(w->spool);
    emlio_influx_close(w->influx);
    free(w);
}

emlio_status emlio_influx_writer_open(const emlio_sink_settings *settings, emlio_sink_writer **out,
                                      emlio_error *err)
{
    influx_writer *w = malloc(sizeof *w);
    if (!w)
        return emlio_fail_memory(err);
    *w = (influx_writer){{.deliver = deliver, .close = close_writer},
                         .limit = settings->spool_bytes,
                         .backoff = {.min = MIN_PAUSE, .max = MAX_PAUSE}};
    *out = &w->base;
    emlio_status rc = emlio_influx_open(settings->where, &w->influx, err);
    if (rc != EMLIO_OK)
        return rc;
    w->base.name = emlio_influx_name(w->influx);
    return emlio_spool_open(settings->spool_dir, w->base.name, &w->spool, err);
}
