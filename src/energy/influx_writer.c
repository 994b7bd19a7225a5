/* No line stays in memory for much over two periods, as long as the spool can take it. A request
 * with lines from memory is broken off after one, and they are spooled; a request with lines from
 * the spool may take its time, because new lines are spooled while it waits. Sending a line again
 * is harmless: the database keeps one point for each series and time. */
#include "energy/influx_writer.h"

#include <stdlib.h>

#include "energy/influx.h"
#include "energy/line_protocol.h"
#include "energy/spool.h"

#define FIRST_PAUSE (250 * EMLIO_MS)
#define LONGEST_PAUSE (5 * EMLIO_SECOND)
/* How often an empty spool is searched for what other processes have left. */
#define LOOK_PERIOD (10 * EMLIO_SECOND)

struct emlio_courier {
    emlio_line_buffer *backlog;
    emlio_influx *influx;
    emlio_spool *spool;
    emlio_sink_stats ledger;
    uint64_t limit, used; /* the spool's bytes */
    int64_t collected_at, look_at;
    int64_t pause, retry_at;
    int64_t asked_until; /* the database's own Retry-After */
    int64_t give_up_at;  /* on the present request from memory */
};

emlio_status emlio_courier_open(const emlio_sink_settings *settings, emlio_line_buffer *backlog,
                                emlio_courier **out, emlio_error *err)
{
    emlio_courier *c = calloc(1, sizeof *c);
    if (!c)
        return emlio_fail_memory(err);
    c->backlog = backlog;
    c->limit = settings->spool_bytes;
    emlio_status rc = emlio_influx_open(settings->where, &c->influx, err);
    if (rc == EMLIO_OK)
        rc = emlio_spool_open(settings->spool_dir, emlio_influx_name(c->influx), &c->spool, err);
    if (rc != EMLIO_OK) {
        emlio_courier_close(c);
        return rc;
    }
    *out = c;
    return EMLIO_OK;
}

void emlio_courier_close(emlio_courier *c)
{
    if (!c)
        return;
    emlio_spool_close(c->spool);
    emlio_influx_close(c->influx);
    free(c);
}

const char *emlio_courier_name(const emlio_courier *c)
{
    return emlio_influx_name(c->influx);
}

static void measure(emlio_courier *c)
{
    emlio_spool_size size = emlio_spool_measure(c->spool);
    c->ledger.spooled = size.lines;
    c->used = size.bytes;
    c->look_at = emlio_now() + LOOK_PERIOD;
}

static void collect(emlio_courier *c)
{
    emlio_line_buffer_collect(c->backlog);
    c->collected_at = emlio_now();
}

static emlio_span next_lines(const emlio_courier *c)
{
    return emlio_lp_front(emlio_line_buffer_held(c->backlog), EMLIO_SPOOL_MAX_SEGMENT);
}

/* Moves the lines in memory to the spool. They stay where they are if it cannot be written. */
static void stow(emlio_courier *c)
{
    emlio_sink_stats *ledger = &c->ledger;
    for (emlio_span lines; c->limit > 0 && (lines = next_lines(c)).size > 0;) {
        emlio_bytes kept = {0};
        measure(c);
        uint64_t left_out = emlio_line_buffer_admit(&kept, lines, c->used, c->limit);
        ledger->spoiled.status = EMLIO_OK;
        bool stowed = kept.size == 0 || emlio_spool_add(c->spool, emlio_bytes_span(&kept),
                                                        &ledger->spoiled) == EMLIO_OK;
        if (stowed) {
            c->used += kept.size;
            ledger->spooled += emlio_lp_count(lines) - left_out;
            ledger->dropped += left_out;
        }
        if (stowed && left_out > 0)
            emlio_error_set(&ledger->loss, EMLIO_ESOURCE, "the spool was full (see spool_bytes)");
        emlio_bytes_free(&kept);
        emlio_line_buffer_settle(c->backlog, stowed ? lines.size : 0, ledger);
        if (!stowed)
            return;
    }
}

static bool is_due(const emlio_courier *c)
{
    int64_t now = emlio_now();
    return now >= c->retry_at && now < emlio_line_buffer_pulse(c->backlog);
}

/* Returns the bytes that are settled. Those are all, unless the ledger has a delay. */
static size_t send_lines(emlio_courier *c, emlio_span lines, const emlio_watch *watch)
{
    emlio_sink_stats *ledger = &c->ledger;
    emlio_influx_result receipt;
    emlio_error failure;
    emlio_status rc = emlio_influx_write(c->influx, lines, watch, &receipt, &failure);
    ledger->written += receipt.written;
    ledger->dropped += receipt.rejected;
    if (receipt.rejected > 0)
        emlio_error_set(&ledger->loss, EMLIO_EDATA, "the database rejected lines: %s",
                        receipt.rejection.message);
    if (rc == EMLIO_OK) {
        ledger->delay.status = EMLIO_OK;
        c->pause = 0;
    } else if (rc == EMLIO_ECANCELED) {
        emlio_error_set(&ledger->delay, EMLIO_ESOURCE, "the database is slow, or does not answer");
    } else {
        ledger->delay = failure;
        c->pause = receipt.refused ? LONGEST_PAUSE : 2 * c->pause;
        c->pause = EMLIO_CLAMP(c->pause, FIRST_PAUSE, LONGEST_PAUSE);
        c->asked_until = emlio_now() + receipt.retry_after;
        c->retry_at = EMLIO_MAX(emlio_now() + c->pause, c->asked_until);
    }
    return receipt.settled;
}

static bool while_sending_held(void *context, const emlio_event *event)
{
    (void)event;
    emlio_courier *c = context;
    int64_t deadline = emlio_line_buffer_pulse(c->backlog);
    return emlio_now() < EMLIO_MIN(deadline, c->give_up_at);
}

static void send_held(emlio_courier *c)
{
    const emlio_watch watch = {while_sending_held, c};
    /* Breaking a request off must not cost any line. */
    bool has_room = !c->ledger.spoiled.status &&
                    c->used + emlio_line_buffer_held(c->backlog).size <= c->limit / 4 * 3;
    c->give_up_at = has_room ? emlio_now() + EMLIO_LINE_BUFFER_PERIOD : INT64_MAX;
    for (emlio_span lines; (lines = next_lines(c)).size > 0;) {
        size_t settled = send_lines(c, lines, &watch);
        if (settled == lines.size)
            c->ledger.spoiled.status = EMLIO_OK;
        emlio_line_buffer_settle(c->backlog, settled, &c->ledger);
        if (settled < lines.size)
            return;
    }
}

static bool while_sending_spooled(void *context, const emlio_event *event)
{
    (void)event;
    emlio_courier *c = context;
    if (emlio_now() - c->collected_at >= EMLIO_LINE_BUFFER_PERIOD) {
        collect(c);
        stow(c);
    }
    return emlio_now() < emlio_line_buffer_pulse(c->backlog);
}

static void send_spooled(emlio_courier *c)
{
    const emlio_watch watch = {while_sending_spooled, c};
    for (emlio_span lines; is_due(c) && emlio_spool_claim(c->spool, &lines);) {
        uint64_t lost = emlio_spool_release(c->spool, send_lines(c, lines, &watch));
        c->ledger.dropped += lost;
        if (lost > 0)
            emlio_error_set(&c->ledger.loss, EMLIO_EDATA, "a crash had cut a spool file short");
        uint64_t before = c->used;
        measure(c);
        emlio_line_buffer_settle(c->backlog, 0, &c->ledger);
        /* The next round goes on. A piece that cannot be removed must not make this one endless. */
        if (c->used >= before || emlio_now() - c->collected_at >= EMLIO_LINE_BUFFER_PERIOD)
            return;
    }
}

void emlio_courier_deliver(emlio_courier *c)
{
    collect(c);
    if (c->ledger.spooled > 0 || emlio_now() >= c->look_at) {
        measure(c);
        emlio_line_buffer_settle(c->backlog, 0, &c->ledger);
    }
    if (is_due(c))
        send_held(c);
    stow(c);
    if (c->ledger.spooled > 0)
        send_spooled(c);
}

void emlio_courier_finish(emlio_courier *c)
{
    c->pause = c->look_at = 0;
    c->retry_at = c->asked_until;
    for (;;) {
        emlio_courier_deliver(c);
        int64_t next = EMLIO_MAX(c->retry_at, emlio_now() + FIRST_PAUSE / 10);
        bool all_sent = c->ledger.spooled == 0 && next_lines(c).size == 0;
        if (all_sent || next >= emlio_line_buffer_pulse(c->backlog))
            return;
        struct timespec until = {next / EMLIO_SECOND, next % EMLIO_SECOND};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    }
}
