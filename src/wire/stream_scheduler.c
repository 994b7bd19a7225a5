/* An entry is in `queued` exactly when it is not in flight, and otherwise in `sent`. Both lists are
 * in the order added, so the head of `sent` is what the reader will need first. */
#include "wire/stream_scheduler.h"

#include <math.h>
#include <stdlib.h>

#include "base/backoff.h"

enum {
    MAX_INFLIGHT = 256, /* on one stream */
    MAX_STREAMS_BY_RTT = 16,
    SLOW_START_RTTS = 8, /* that slow start takes to carry INITIAL_DEPTH */
    SLOW_FACTOR = 8,
    HEDGE_SHARE = 32, /* of the bytes received, one in this many may be asked for twice */
};

/* A stream's depth is what it may owe. It starts low and grows with what the stream delivers, as
 * TCP's window does, so that a new stream does not sit on requests that an open one could serve. */
#define INITIAL_DEPTH EMLIO_MIB
#define MAX_DEPTH (8 * EMLIO_MIB)
/* Linux's default send buffer lets a stream carry about twice this in each round trip. */
#define BYTES_PER_RTT (3 * EMLIO_MIB / 2)
#define RTT_PER_STREAM (8 * EMLIO_MS)
#define SLOW_STREAM_PAUSE (2 * EMLIO_SECOND)
#define HEDGE_BURST MAX_DEPTH
#define MIN_HEDGE_DELAY (50 * EMLIO_MS)
#define MIN_BACKOFF (5 * EMLIO_MS)
#define MAX_BACKOFF EMLIO_SECOND
#define RATE_DECAY 0.85 /* at each reply */

typedef struct stream_state {
    enum {
        DOWN,
        CONNECTING,
        UP
    } state;
    bool lagging; /* it gets no new work until it delivers */
    uint64_t outstanding, depth;
    double bytes, seconds; /* decaying sums, whose ratio is its rate */
    int64_t received_at, busy_since;
    uint32_t replied, sent;                 /* counts of requests */
    emlio_inflight inflights[MAX_INFLIGHT]; /* a ring */
} stream_state;

struct emlio_scheduler {
    emlio_link queued, sent;
    uint64_t entries;
    bool keep_one;
    stream_state streams[EMLIO_MAX_STREAMS];

    int64_t timeout;
    emlio_backoff backoff;
    unsigned resets, lost;
    int64_t retry_at;

    uint64_t period_bytes;
    int64_t period_start;
    int64_t latency;     /* from a request to the end of its reply, smoothed */
    int64_t newest_sent; /* the latest time at which an answered request was sent */
    uint64_t hedge_credit;

    emlio_scheduler_stats stats;
};

emlio_scheduler *emlio_scheduler_new(int64_t timeout, uint64_t seed)
{
    emlio_scheduler *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    emlio_list_init(&self->queued);
    emlio_list_init(&self->sent);
    self->timeout = timeout;
    self->backoff = (emlio_backoff){
        .min = MIN_BACKOFF, .max = EMLIO_CLAMP(timeout, MIN_BACKOFF, MAX_BACKOFF), .seed = seed};
    self->hedge_credit = HEDGE_BURST;
    return self;
}

static emlio_scheduler_entry *entry_at(emlio_link *link)
{
    return EMLIO_CONTAINER(link, emlio_scheduler_entry, link);
}

static void move_in_order(emlio_link *list, emlio_scheduler_entry *entry)
{
    emlio_list_remove(&entry->link);
    emlio_link *place = list->previous;
    while (place != list && entry_at(place)->number > entry->number)
        place = place->previous;
    emlio_list_insert_after(place, &entry->link);
}

void emlio_scheduler_add(emlio_scheduler *self, emlio_scheduler_entry *entry)
{
    *entry = (emlio_scheduler_entry){.bytes = entry->bytes, .number = self->entries++};
    emlio_list_append(&self->queued, &entry->link);
}

void emlio_scheduler_remove(emlio_scheduler_entry *entry)
{
    emlio_list_remove(&entry->link);
    for (size_t i = 0; i < EMLIO_COUNT(entry->inflights); i++)
        if (entry->inflights[i])
            entry->inflights[i]->entry = NULL;
}

void emlio_scheduler_keep_one(emlio_scheduler *self, bool wanted)
{
    self->keep_one = wanted;
}

void emlio_scheduler_up(emlio_scheduler *self, unsigned number, int64_t rtt, int64_t now)
{
    self->streams[number] = (stream_state){.state = UP, .depth = INITIAL_DEPTH, .received_at = now};
    self->stats.streams++;
    self->stats.rtt = self->stats.rtt ? EMLIO_MIN(self->stats.rtt, rtt) : rtt;
    if (self->lost > 0) {
        self->lost--;
        self->stats.reconnects++;
    }
}

emlio_inflight *emlio_scheduler_expected(emlio_scheduler *self, unsigned number)
{
    stream_state *s = &self->streams[number];
    return s->replied == s->sent ? NULL : &s->inflights[s->replied % MAX_INFLIGHT];
}

/* Ends a stream's oldest request. */
static void retire(emlio_scheduler *self, stream_state *s, int64_t now)
{
    emlio_inflight *inflight = &s->inflights[s->replied++ % MAX_INFLIGHT];
    s->outstanding -= inflight->bytes;
    self->stats.busy += now - s->busy_since;
    s->busy_since = now;
    emlio_scheduler_entry *entry = inflight->entry;
    if (!entry)
        return;
    if (entry->inflights[0] == inflight)
        entry->inflights[0] = entry->inflights[1];
    entry->inflights[1] = NULL;
    if (!entry->inflights[0])
        move_in_order(&self->queued, entry);
}

void emlio_scheduler_down(emlio_scheduler *self, unsigned number, int64_t now)
{
    stream_state *s = &self->streams[number];
    if (s->state == UP) {
        self->stats.streams--;
        self->lost++;
    }
    s->state = DOWN;
    while (s->replied != s->sent)
        retire(self, s, now);
    /* Streams that fail together count as one failure. The first retry is all but immediate. */
    if (now >= self->retry_at)
        self->retry_at = now + emlio_backoff_next(&self->backoff);
}

void emlio_scheduler_received(emlio_scheduler *self, unsigned number, uint64_t bytes, int64_t now)
{
    self->streams[number].received_at = now;
    uint64_t burst = HEDGE_BURST + (uint64_t)(self->stats.rate * emlio_seconds(self->stats.rtt));
    self->hedge_credit = EMLIO_MIN(self->hedge_credit + bytes / HEDGE_SHARE, burst);
    self->period_bytes += bytes;
    int64_t period = now - self->period_start;
    if (period >= EMLIO_MAX(2 * self->stats.rtt, 50 * EMLIO_MS)) {
        double rate = (double)self->period_bytes / emlio_seconds(period);
        self->stats.rate = EMLIO_MAX(rate, 0.9 * self->stats.rate);
        self->period_bytes = 0;
        self->period_start = now;
    }
}

void emlio_scheduler_progressed(emlio_scheduler *self)
{
    self->resets = 0;
    emlio_backoff_reset(&self->backoff);
}

void emlio_scheduler_replied(emlio_scheduler *self, unsigned number, int64_t now)
{
    stream_state *s = &self->streams[number];
    const emlio_inflight *inflight = &s->inflights[s->replied % MAX_INFLIGHT];
    int64_t latency = now - inflight->sent_at;
    self->latency = self->latency ? self->latency + (latency - self->latency) / 16 : latency;
    self->newest_sent = EMLIO_MAX(self->newest_sent, inflight->sent_at);
    s->depth = EMLIO_MIN(s->depth + inflight->bytes, MAX_DEPTH);
    s->bytes = s->bytes * RATE_DECAY + (double)inflight->bytes;
    s->seconds = s->seconds * RATE_DECAY + emlio_seconds(now - s->busy_since + 1);
    s->lagging = false;
    retire(self, s, now);
}

static bool has_entries(const emlio_scheduler *self)
{
    return !emlio_list_empty(&self->queued) || !emlio_list_empty(&self->sent);
}

static double initial_pace(const emlio_scheduler *self)
{
    return emlio_seconds(SLOW_START_RTTS * self->stats.rtt) / INITIAL_DEPTH;
}

/* In seconds a byte. */
static double pace_of(const emlio_scheduler *self, const stream_state *s)
{
    return s->bytes > 0 ? s->seconds / s->bytes : initial_pace(self);
}

/* The pace beyond which a stream is too slow: slower than a new one, and far slower than the
 * best. Streams on one long path can differ twentyfold, since CUBIC may leave slow start at any
 * point, and then grows slowly. */
static double slow_pace(const emlio_scheduler *self)
{
    double best = INFINITY;
    for (const stream_state *s = self->streams; s < self->streams + EMLIO_MAX_STREAMS; s++)
        if (s->state == UP && s->bytes > 0 && self->stats.rtt >= RTT_PER_STREAM)
            best = fmin(best, pace_of(self, s));
    return fmax(SLOW_FACTOR * best, initial_pace(self));
}

static unsigned streams_wanted(const emlio_scheduler *self)
{
    if (!has_entries(self))
        return self->keep_one;
    if (self->stats.streams == 0)
        return 1;
    /* Before there is a rate to go by, distance alone says that more will be needed. */
    int64_t by_rtt = EMLIO_MIN(2 + self->stats.rtt / RTT_PER_STREAM, MAX_STREAMS_BY_RTT);
    uint64_t in_flight = (uint64_t)(self->stats.rate * emlio_seconds(self->stats.rtt));
    int64_t by_rate = 1 + (int64_t)(in_flight / BYTES_PER_RTT);
    return (unsigned)EMLIO_CLAMP(by_rate, by_rtt, EMLIO_MAX_STREAMS);
}

static bool step_streams(emlio_scheduler *self, int64_t now, emlio_scheduler_action *action)
{
    /* The timeout doubles with each reset, so that storage that is merely slow gets to finish. */
    int64_t silent_since = now - (self->timeout << EMLIO_MIN(self->resets, 2));
    double too_slow = slow_pace(self);
    unsigned open = 0, spare = EMLIO_MAX_STREAMS;
    for (unsigned i = EMLIO_MAX_STREAMS; i-- > 0;) {
        const stream_state *s = &self->streams[i];
        if (s->state == DOWN) {
            spare = i;
            continue;
        }
        open += s->state != UP || pace_of(self, s) <= too_slow;
        if ((s->state == CONNECTING || s->replied != s->sent) && s->received_at < silent_since) {
            self->resets += now >= self->retry_at;
            *action = (emlio_scheduler_action){.kind = EMLIO_RESET, .stream = i};
            return true;
        }
    }
    if (open >= streams_wanted(self) || spare == EMLIO_MAX_STREAMS || now < self->retry_at)
        return false;
    self->streams[spare].state = CONNECTING;
    self->streams[spare].received_at = now;
    *action = (emlio_scheduler_action){.kind = EMLIO_CONNECT, .stream = spare};
    return true;
}

/* How long the stream would take for what it owes and `bytes` more. */
static double time_for(const emlio_scheduler *self, const stream_state *s, uint64_t bytes)
{
    return (double)(s->outstanding + bytes) * pace_of(self, s);
}

/* The stream that would deliver the entry soonest, or NULL. */
static stream_state *quickest(emlio_scheduler *self, const emlio_scheduler_entry *entry,
                              const stream_state *except, bool even_if_full)
{
    stream_state *best = NULL;
    for (stream_state *s = self->streams; s < self->streams + EMLIO_MAX_STREAMS; s++) {
        if (s->state != UP || s->lagging || s == except || s->sent - s->replied == MAX_INFLIGHT ||
            (s->outstanding >= s->depth && !even_if_full))
            continue;
        if (!best || time_for(self, s, entry->bytes) < time_for(self, best, entry->bytes))
            best = s;
    }
    return best;
}

/* One that has nothing to do. One that is too slow is tried again only after a pause. */
static stream_state *idle_stream(emlio_scheduler *self, int64_t now)
{
    double too_slow = slow_pace(self);
    for (stream_state *s = self->streams; s < self->streams + EMLIO_MAX_STREAMS; s++)
        if (s->state == UP && s->replied == s->sent &&
            (pace_of(self, s) <= too_slow || now - s->received_at > SLOW_STREAM_PAUSE))
            return s;
    return NULL;
}

static void send_on(emlio_scheduler *self, stream_state *s, emlio_scheduler_entry *entry,
                    int64_t now, emlio_scheduler_action *action)
{
    if (s->replied == s->sent)
        s->received_at = s->busy_since = now;
    emlio_inflight *inflight = &s->inflights[s->sent % MAX_INFLIGHT];
    *inflight = (emlio_inflight){.entry = entry,
                                 .stream = (unsigned)(s - self->streams),
                                 .id = s->sent++,
                                 .bytes = entry->bytes,
                                 .sent_at = now};
    s->outstanding += entry->bytes;
    if (entry->inflights[0]) {
        entry->inflights[1] = inflight;
    } else {
        entry->inflights[0] = inflight;
        move_in_order(&self->sent, entry);
    }
    *action = (emlio_scheduler_action){
        .kind = EMLIO_SEND, .stream = inflight->stream, .inflight = inflight};
}

/* Asks again for the oldest request, if it is far later than usual and others have overtaken it. */
static bool step_hedge(emlio_scheduler *self, int64_t now, emlio_scheduler_action *action)
{
    EMLIO_LIST_EACH (link, &self->sent) {
        emlio_scheduler_entry *entry = entry_at(link);
        if (entry->inflights[1])
            continue;
        const emlio_inflight *inflight = entry->inflights[0];
        if (now - inflight->sent_at < 2 * self->latency + MIN_HEDGE_DELAY ||
            self->newest_sent < inflight->sent_at || entry->bytes > self->hedge_credit)
            return false;
        stream_state *slow = &self->streams[inflight->stream];
        stream_state *other = quickest(self, entry, slow, true);
        /* A reply that is late may be expected to take as long again. */
        if (!other ||
            emlio_seconds(now - inflight->sent_at) < 2 * time_for(self, other, entry->bytes))
            return false;
        slow->lagging = true;
        self->hedge_credit -= entry->bytes;
        self->stats.hedged_bytes += entry->bytes;
        send_on(self, other, entry, now, action);
        return true;
    }
    return false;
}

/* A stream that is far slower than the best takes one entry at a time, and the one that is needed
 * last. That lets its window grow without holding up the reader. */
static bool step_send(emlio_scheduler *self, int64_t now, emlio_scheduler_action *action)
{
    if (emlio_list_empty(&self->queued))
        return false;
    emlio_scheduler_entry *entry = entry_at(self->queued.next);
    stream_state *s = quickest(self, entry, NULL, false);
    if (!s)
        return false;
    double soonest = time_for(self, quickest(self, entry, NULL, true), entry->bytes);
    if (time_for(self, s, entry->bytes) > 2 * soonest) {
        s = idle_stream(self, now);
        entry = entry_at(self->queued.previous);
    }
    if (s)
        send_on(self, s, entry, now, action);
    return s != NULL;
}

bool emlio_scheduler_step(emlio_scheduler *self, int64_t now, emlio_scheduler_action *action)
{
    return step_hedge(self, now, action) || step_send(self, now, action) ||
           step_streams(self, now, action);
}

bool emlio_scheduler_active(const emlio_scheduler *self)
{
    for (const stream_state *s = self->streams; s < self->streams + EMLIO_MAX_STREAMS; s++)
        if (s->state == CONNECTING || s->replied != s->sent)
            return true;
    return has_entries(self) || (self->keep_one && self->stats.streams == 0);
}

emlio_scheduler_stats emlio_scheduler_report(const emlio_scheduler *self)
{
    return self->stats;
}
