/* A ticket is in `queued` exactly when it has no flight, and otherwise in `flying`. Both lists are
 * in ticket order, so the head of `flying` is what the reader will need first. */
#include "wire/stream_scheduler.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"

enum {
    FLIGHTS = 256, /* on one stream */
    MOST_STREAMS_BY_RTT = 16,
    FIRST_TRIPS = 8, /* that slow start takes to carry FIRST_DEPTH */
    CRAWL = 8,
    HEDGE_SHARE = 32, /* of the bytes received, one in this many may be asked for twice */
};

/* A stream's depth is what it may owe. It starts low and grows with what the stream delivers, as
 * TCP's window does, so that a new stream does not sit on requests that an open one could serve. */
#define FIRST_DEPTH EMLIO_MIB
#define FULL_DEPTH (8 * EMLIO_MIB)
/* Linux's default send buffer lets a stream carry about twice this in each round trip. */
#define BYTES_A_TRIP (3 * EMLIO_MIB / 2)
#define RTT_A_STREAM (8 * EMLIO_MS)
#define REST (2 * EMLIO_SECOND)
#define HEDGE_BURST FULL_DEPTH
#define LEAST_LATE (50 * EMLIO_MS)
#define RATE_KEPT 0.85 /* at each landing */

typedef struct stream {
    enum {
        DOWN,
        CONNECTING,
        UP
    } state;
    bool lagging; /* it gets no new work until it delivers */
    uint64_t owed, depth;
    double bytes, seconds; /* decaying sums, whose ratio is its rate */
    int64_t heard_at, busy_since;
    uint32_t landed, sent;           /* counts of flights */
    emlio_inflight flights[FLIGHTS]; /* a ring */
} stream;

struct emlio_scheduler {
    emlio_link queued, flying;
    uint64_t tickets;
    bool keep_one;
    stream streams[EMLIO_MAX_STREAMS];

    int64_t patience;
    unsigned failures, resets, lost;
    int64_t retry_at;

    uint64_t period_bytes;
    int64_t period_start;
    int64_t latency;     /* from sending to landing, smoothed */
    int64_t newest_sent; /* when the newest flight to have landed was sent */
    uint64_t hedge_credit;

    emlio_scheduler_stats stats;
};

emlio_scheduler *emlio_scheduler_new(int64_t patience)
{
    emlio_scheduler *flow = calloc(1, sizeof *flow);
    if (!flow)
        return NULL;
    emlio_list_init(&flow->queued);
    emlio_list_init(&flow->flying);
    flow->patience = patience;
    flow->hedge_credit = HEDGE_BURST;
    return flow;
}

void emlio_scheduler_free(emlio_scheduler *flow)
{
    free(flow);
}

static emlio_scheduler_entry *ticket_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, emlio_scheduler_entry, link);
}

static void move_in_order(emlio_link *list, emlio_scheduler_entry *ticket)
{
    emlio_list_remove(&ticket->link);
    emlio_link *place = list->previous;
    while (place != list && ticket_at(place)->number > ticket->number)
        place = place->previous;
    emlio_list_insert_after(place, &ticket->link);
}

void emlio_scheduler_add(emlio_scheduler *flow, emlio_scheduler_entry *ticket)
{
    *ticket = (emlio_scheduler_entry){.bytes = ticket->bytes, .number = flow->tickets++};
    emlio_list_append(&flow->queued, &ticket->link);
}

void emlio_scheduler_remove(emlio_scheduler_entry *ticket)
{
    emlio_list_remove(&ticket->link);
    for (size_t i = 0; i < EMLIO_COUNT(ticket->flights); i++)
        if (ticket->flights[i])
            ticket->flights[i]->ticket = NULL;
}

void emlio_scheduler_keep_one(emlio_scheduler *flow, bool wanted)
{
    flow->keep_one = wanted;
}

void emlio_scheduler_up(emlio_scheduler *flow, unsigned number, int64_t rtt, int64_t now)
{
    flow->streams[number] = (stream){.state = UP, .depth = FIRST_DEPTH, .heard_at = now};
    flow->stats.streams++;
    flow->stats.rtt = flow->stats.rtt ? EMLIO_MIN(flow->stats.rtt, rtt) : rtt;
    if (flow->lost > 0) {
        flow->lost--;
        flow->stats.reconnects++;
    }
}

emlio_inflight *emlio_scheduler_expected(emlio_scheduler *flow, unsigned number)
{
    stream *s = &flow->streams[number];
    return s->landed == s->sent ? NULL : &s->flights[s->landed % FLIGHTS];
}

/* Ends a stream's oldest flight. */
static void retire(emlio_scheduler *flow, stream *s, int64_t now)
{
    emlio_inflight *flight = &s->flights[s->landed++ % FLIGHTS];
    s->owed -= flight->bytes;
    flow->stats.busy += now - s->busy_since;
    s->busy_since = now;
    emlio_scheduler_entry *ticket = flight->ticket;
    if (!ticket)
        return;
    if (ticket->flights[0] == flight)
        ticket->flights[0] = ticket->flights[1];
    ticket->flights[1] = NULL;
    if (!ticket->flights[0])
        move_in_order(&flow->queued, ticket);
}

void emlio_scheduler_down(emlio_scheduler *flow, unsigned number, int64_t now)
{
    stream *s = &flow->streams[number];
    if (s->state == UP) {
        flow->stats.streams--;
        flow->lost++;
    }
    s->state = DOWN;
    while (s->landed != s->sent)
        retire(flow, s, now);
    /* Streams that fail together count as one failure. The first retry is all but immediate. */
    if (now >= flow->retry_at) {
        int64_t pause = (5 * EMLIO_MS) << EMLIO_MIN(flow->failures, 8);
        flow->retry_at = now + EMLIO_MIN(pause, EMLIO_MIN(EMLIO_SECOND, flow->patience));
        flow->failures++;
    }
}

void emlio_scheduler_received(emlio_scheduler *flow, unsigned number, uint64_t bytes, int64_t now)
{
    flow->streams[number].heard_at = now;
    uint64_t burst = HEDGE_BURST + (uint64_t)(flow->stats.rate * emlio_seconds(flow->stats.rtt));
    flow->hedge_credit = EMLIO_MIN(flow->hedge_credit + bytes / HEDGE_SHARE, burst);
    flow->period_bytes += bytes;
    int64_t period = now - flow->period_start;
    if (period >= EMLIO_MAX(2 * flow->stats.rtt, 50 * EMLIO_MS)) {
        double rate = (double)flow->period_bytes / emlio_seconds(period);
        flow->stats.rate = EMLIO_MAX(rate, 0.9 * flow->stats.rate);
        flow->period_bytes = 0;
        flow->period_start = now;
    }
}

void emlio_scheduler_progressed(emlio_scheduler *flow)
{
    flow->failures = flow->resets = 0;
}

void emlio_scheduler_replied(emlio_scheduler *flow, unsigned number, int64_t now)
{
    stream *s = &flow->streams[number];
    const emlio_inflight *flight = &s->flights[s->landed % FLIGHTS];
    int64_t latency = now - flight->sent_at;
    flow->latency = flow->latency ? flow->latency + (latency - flow->latency) / 16 : latency;
    flow->newest_sent = EMLIO_MAX(flow->newest_sent, flight->sent_at);
    s->depth = EMLIO_MIN(s->depth + flight->bytes, FULL_DEPTH);
    s->bytes = s->bytes * RATE_KEPT + (double)flight->bytes;
    s->seconds = s->seconds * RATE_KEPT + emlio_seconds(now - s->busy_since + 1);
    s->lagging = false;
    retire(flow, s, now);
}

static bool has_tickets(const emlio_scheduler *flow)
{
    return !emlio_list_empty(&flow->queued) || !emlio_list_empty(&flow->flying);
}

static double first_pace(const emlio_scheduler *flow)
{
    return emlio_seconds(FIRST_TRIPS * flow->stats.rtt) / FIRST_DEPTH;
}

/* In seconds a byte. */
static double pace_of(const emlio_scheduler *flow, const stream *s)
{
    return s->bytes > 0 ? s->seconds / s->bytes : first_pace(flow);
}

/* The pace beyond which a stream crawls: it is slower than a new one, and far slower than
 * the best. Streams on one long path can differ twentyfold, since CUBIC may leave slow start at any
 * point, and then grows slowly. */
static double crawling_pace(const emlio_scheduler *flow)
{
    double best = INFINITY;
    for (const stream *s = flow->streams; s < flow->streams + EMLIO_MAX_STREAMS; s++)
        if (s->state == UP && s->bytes > 0 && flow->stats.rtt >= RTT_A_STREAM)
            best = fmin(best, pace_of(flow, s));
    return fmax(CRAWL * best, first_pace(flow));
}

static unsigned streams_wanted(const emlio_scheduler *flow)
{
    if (!has_tickets(flow))
        return flow->keep_one;
    if (flow->stats.streams == 0)
        return 1;
    /* Before there is a rate to go by, distance alone says that more will be needed. */
    int64_t by_rtt = EMLIO_MIN(2 + flow->stats.rtt / RTT_A_STREAM, MOST_STREAMS_BY_RTT);
    uint64_t in_flight = (uint64_t)(flow->stats.rate * emlio_seconds(flow->stats.rtt));
    int64_t by_rate = 1 + (int64_t)(in_flight / BYTES_A_TRIP);
    return (unsigned)EMLIO_CLAMP(by_rate, by_rtt, EMLIO_MAX_STREAMS);
}

static bool step_streams(emlio_scheduler *flow, int64_t now, emlio_scheduler_action *action)
{
    /* Patience doubles with each reset, so that storage that is merely slow gets to finish. */
    int64_t silent_since = now - (flow->patience << EMLIO_MIN(flow->resets, 2));
    double crawling = crawling_pace(flow);
    unsigned open = 0, spare = EMLIO_MAX_STREAMS;
    for (unsigned i = EMLIO_MAX_STREAMS; i-- > 0;) {
        const stream *s = &flow->streams[i];
        if (s->state == DOWN) {
            spare = i;
            continue;
        }
        open += s->state != UP || pace_of(flow, s) <= crawling;
        if ((s->state == CONNECTING || s->landed != s->sent) && s->heard_at < silent_since) {
            flow->resets += now >= flow->retry_at;
            *action = (emlio_scheduler_action){.kind = EMLIO_RESET, .stream = i};
            return true;
        }
    }
    if (open >= streams_wanted(flow) || spare == EMLIO_MAX_STREAMS || now < flow->retry_at)
        return false;
    flow->streams[spare].state = CONNECTING;
    flow->streams[spare].heard_at = now;
    *action = (emlio_scheduler_action){.kind = EMLIO_CONNECT, .stream = spare};
    return true;
}

/* How long the stream would take for what it owes and `bytes` more. */
static double time_for(const emlio_scheduler *flow, const stream *s, uint64_t bytes)
{
    return (double)(s->owed + bytes) * pace_of(flow, s);
}

/* The stream that would deliver the ticket soonest, or NULL. */
static stream *quickest(emlio_scheduler *flow, const emlio_scheduler_entry *ticket,
                        const stream *except, bool even_if_full)
{
    stream *best = NULL;
    for (stream *s = flow->streams; s < flow->streams + EMLIO_MAX_STREAMS; s++) {
        if (s->state != UP || s->lagging || s == except || s->sent - s->landed == FLIGHTS ||
            (s->owed >= s->depth && !even_if_full))
            continue;
        if (!best || time_for(flow, s, ticket->bytes) < time_for(flow, best, ticket->bytes))
            best = s;
    }
    return best;
}

/* One that has nothing to do. One that crawls is tried again only after a rest. */
static stream *idle_stream(emlio_scheduler *flow, int64_t now)
{
    double crawling = crawling_pace(flow);
    for (stream *s = flow->streams; s < flow->streams + EMLIO_MAX_STREAMS; s++)
        if (s->state == UP && s->landed == s->sent &&
            (pace_of(flow, s) <= crawling || now - s->heard_at > REST))
            return s;
    return NULL;
}

static void launch(emlio_scheduler *flow, stream *s, emlio_scheduler_entry *ticket, int64_t now,
                   emlio_scheduler_action *action)
{
    if (s->landed == s->sent)
        s->heard_at = s->busy_since = now;
    emlio_inflight *flight = &s->flights[s->sent % FLIGHTS];
    *flight =
        (emlio_inflight){ticket, (unsigned)(s - flow->streams), s->sent++, 0, ticket->bytes, now};
    s->owed += ticket->bytes;
    if (ticket->flights[0]) {
        ticket->flights[1] = flight;
    } else {
        ticket->flights[0] = flight;
        move_in_order(&flow->flying, ticket);
    }
    *action = (emlio_scheduler_action){EMLIO_SEND, flight->stream, flight};
}

/* Asks again for the oldest request, if it is far later than usual and others have overtaken it. */
static bool step_hedge(emlio_scheduler *flow, int64_t now, emlio_scheduler_action *action)
{
    EMLIO_LIST_EACH (link, &flow->flying) {
        emlio_scheduler_entry *ticket = ticket_at(link);
        if (ticket->flights[1])
            continue;
        const emlio_inflight *flight = ticket->flights[0];
        if (now - flight->sent_at < 2 * flow->latency + LEAST_LATE ||
            flow->newest_sent < flight->sent_at || ticket->bytes > flow->hedge_credit)
            return false;
        stream *slow = &flow->streams[flight->stream];
        stream *other = quickest(flow, ticket, slow, true);
        /* A reply that is late may be expected to take as long again. */
        if (!other ||
            emlio_seconds(now - flight->sent_at) < 2 * time_for(flow, other, ticket->bytes))
            return false;
        slow->lagging = true;
        flow->hedge_credit -= ticket->bytes;
        flow->stats.hedged_bytes += ticket->bytes;
        launch(flow, other, ticket, now, action);
        return true;
    }
    return false;
}

/* A stream that is far slower than the best takes one ticket at a time, and the one that is needed
 * last. That lets its window grow without holding up the reader. */
static bool step_send(emlio_scheduler *flow, int64_t now, emlio_scheduler_action *action)
{
    if (emlio_list_empty(&flow->queued))
        return false;
    emlio_scheduler_entry *ticket = ticket_at(flow->queued.next);
    stream *s = quickest(flow, ticket, NULL, false);
    if (!s)
        return false;
    double soonest = time_for(flow, quickest(flow, ticket, NULL, true), ticket->bytes);
    if (time_for(flow, s, ticket->bytes) > 2 * soonest) {
        s = idle_stream(flow, now);
        ticket = ticket_at(flow->queued.previous);
    }
    if (s)
        launch(flow, s, ticket, now, action);
    return s != NULL;
}

bool emlio_scheduler_step(emlio_scheduler *flow, int64_t now, emlio_scheduler_action *action)
{
    return step_hedge(flow, now, action) || step_send(flow, now, action) ||
           step_streams(flow, now, action);
}

bool emlio_scheduler_active(const emlio_scheduler *flow)
{
    for (const stream *s = flow->streams; s < flow->streams + EMLIO_MAX_STREAMS; s++)
        if (s->state == CONNECTING || s->landed != s->sent)
            return true;
    return has_tickets(flow) || (flow->keep_one && flow->stats.streams == 0);
}

emlio_scheduler_stats emlio_scheduler_report(const emlio_scheduler *flow)
{
    return flow->stats;
}
