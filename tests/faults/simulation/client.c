#include <stdlib.h>

#include "base/hash.h"
#include "world.h"

#define TICK (25 * EMLIO_MS)

typedef struct stream {
    enum {
        CLOSED,
        DIALLING,
        OPEN
    } state;
    int64_t opens_at, received_at;
    connection connection;
    emlio_frame_reader reader;
    emlio_data_head reply; /* its count is 0 between replies */
    uint32_t row, filled, sent;
    uint8_t payload[MAX_PAYLOAD];
} stream;

struct client {
    world *w;
    int64_t rtt, dies_at, returns_at;
    bool vanishes; /* when it is away; otherwise it refuses connections */
    emlio_scheduler *scheduler;
    unsigned streams_used;
    stream streams[EMLIO_MAX_STREAMS];
};

client *client_new(world *w, int64_t rtt, int64_t dies_at, int64_t returns_at)
{
    client *c = calloc(1, sizeof *c);
    EXPECT(w, c != NULL);
    *c =
        (client){w,          rtt,
                 dies_at,    returns_at,
                 draw(w, 2), .scheduler = emlio_scheduler_new(w->timeout, 1 + draw(w, UINT32_MAX))};
    EXPECT(w, c->scheduler != NULL);
    return c;
}

static void hang_up(stream *s)
{
    connection_close(&s->connection);
    emlio_bytes_free(&s->reader.body);
    *s = (stream){.state = CLOSED};
}

void client_free(client *c)
{
    for (unsigned i = 0; i < c->streams_used; i++)
        hang_up(&c->streams[i]);
    free(c->scheduler);
    free(c);
}

bool client_is_down(const client *c)
{
    return emlio_scheduler_report(c->scheduler).streams == 0 && c->w->now >= c->dies_at &&
           c->w->now < c->returns_at;
}

void client_submit(client *c, attempt *t)
{
    t->out = true;
    t->answered = 0;
    emlio_scheduler_add(c->scheduler, &t->entry);
}

static void end_attempt(attempt *t, emlio_attempt_result result)
{
    emlio_scheduler_remove(&t->entry);
    t->out = false;
    t->on_end(t, result);
}

void client_cancel(attempt *t)
{
    end_attempt(t, EMLIO_ATTEMPT_CANCELED);
}

static attempt *attempt_of(const emlio_inflight *inflight)
{
    return inflight->entry ? EMLIO_CONTAINER(inflight->entry, attempt, entry) : NULL;
}

static void lose(client *c, unsigned number)
{
    hang_up(&c->streams[number]);
    emlio_scheduler_down(c->scheduler, number, c->w->now);
}

static void send_attempt(client *c, stream *s, emlio_inflight *inflight)
{
    attempt *t = attempt_of(inflight);
    EXPECT(c->w, s->state == OPEN && t && t->out && inflight->id == s->sent++);
    if (t->entry.inflights[1]) {
        EXPECT(c->w, t->entry.inflights[0]->stream != t->entry.inflights[1]->stream);
        c->w->happened[HEDGE]++;
    }
    inflight->first_sample = t->answered;
    const emlio_read_head head = {inflight->id, t->count - t->answered, .whole = draw(c->w, 2)};
    connection_send(c->w, &s->connection, &head, t->samples + t->answered);
}

static void obey(client *c, const emlio_scheduler_action *action)
{
    world *w = c->w;
    stream *s = &c->streams[action->stream];
    if (action->kind == EMLIO_CONNECT) {
        EXPECT(w, s->state == CLOSED);
        *s = (stream){DIALLING, w->now + 2 * c->rtt, w->now, .reader.limit = EMLIO_MIB};
        c->streams_used = EMLIO_MAX(c->streams_used, action->stream + 1);
    } else if (action->kind == EMLIO_RESET) {
        EXPECT(w, s->state == DIALLING || emlio_scheduler_expected(c->scheduler, action->stream));
        EXPECT(w, w->now - s->received_at > w->timeout);
        w->happened[RESET]++;
        lose(c, action->stream);
    } else {
        send_attempt(c, s, action->inflight);
    }
}

/* The promise: what passes the protocol's checks is the sample that was planned. */
static void take_sample(client *c, const stream *s, const emlio_inflight *inflight, uint32_t crc)
{
    attempt *t = attempt_of(inflight);
    if (!t || inflight->first_sample + s->row != t->answered)
        return;
    if (emlio_crc32c(0, s->payload, s->filled) != crc) {
        c->w->happened[BAD_PAYLOAD]++;
        return;
    }
    uint8_t planned[MAX_PAYLOAD];
    EXPECT(c->w, t->answered < t->count);
    EXPECT(c->w, emlio_span_equal(payload_of(&t->samples[t->answered], planned),
                                  (emlio_span){s->payload, s->filled}));
    emlio_scheduler_progressed(c->scheduler);
    if (++t->answered == t->count)
        end_attempt(t, strikes(c->w, c->w->refusals, REFUSAL) ? EMLIO_ATTEMPT_REFUSED
                                                              : EMLIO_ATTEMPT_ANSWERED);
}

/* Returns whether it took a whole one. */
static bool take_payload(client *c, unsigned number, emlio_span *arrived)
{
    stream *s = &c->streams[number];
    emlio_sample sample;
    emlio_data_row(&s->reply, s->row, &sample);
    EXPECT(c->w, sample.size < MAX_PAYLOAD && !sample.damaged && !sample.spliced);
    for (emlio_span byte; s->filled < sample.size && emlio_span_take(arrived, 1, &byte);)
        s->payload[s->filled++] = *byte.data;
    if (s->filled < sample.size)
        return false;
    take_sample(c, s, emlio_scheduler_expected(c->scheduler, number), sample.crc);
    s->filled = 0;
    if (++s->row == s->reply.count) {
        s->row = s->reply.count = 0;
        emlio_scheduler_replied(c->scheduler, number, c->w->now);
    }
    return true;
}

/* False if a frame was damaged. */
static bool receive(client *c, unsigned number, emlio_span arrived)
{
    stream *s = &c->streams[number];
    for (;;) {
        while (s->reply.count > 0 && take_payload(c, number, &arrived))
            continue;
        if (arrived.size == 0)
            return true;
        emlio_frame frame;
        if (feed(&s->reader, &arrived, &frame) != EMLIO_OK) {
            c->w->happened[BAD_FRAME]++;
            return false;
        }
        if (frame.type) {
            const emlio_inflight *inflight = emlio_scheduler_expected(c->scheduler, number);
            EXPECT(c->w, frame.type == EMLIO_FRAME_DATA);
            EXPECT(c->w, emlio_read_data(frame.body, &s->reply, NULL) == EMLIO_OK);
            EXPECT(c->w, inflight && inflight->id == s->reply.id);
        }
    }
}

static int64_t stream_due(const stream *s)
{
    return s->state == DIALLING ? s->opens_at : connection_due(&s->connection);
}

static void advance(client *c, unsigned number)
{
    world *w = c->w;
    stream *s = &c->streams[number];
    if (w->now >= c->dies_at && w->now < c->returns_at) {
        s->opens_at = s->connection.up.due = s->connection.down.due = NEVER;
        if (!c->vanishes)
            lose(c, number);
    } else if (s->state == DIALLING) {
        s->state = OPEN;
        connection_open(w, &s->connection, c->rtt);
        emlio_scheduler_up(c->scheduler, number, c->rtt, w->now);
    } else {
        emlio_span arrived = connection_advance(w, &s->connection);
        if (arrived.size > 0) {
            s->received_at = w->now;
            /* The scheduler is told of megabytes, as the entries speak of them. */
            emlio_scheduler_received(c->scheduler, number, arrived.size << 10, w->now);
        }
        if (!receive(c, number, arrived) || s->connection.cut)
            lose(c, number);
    }
}

int64_t client_turn(client *c)
{
    for (unsigned i = 0; i < c->streams_used; i++)
        if (stream_due(&c->streams[i]) <= c->w->now)
            advance(c, i);
    for (emlio_scheduler_action action; emlio_scheduler_step(c->scheduler, c->w->now, &action);)
        obey(c, &action);
    int64_t due = emlio_scheduler_active(c->scheduler) ? c->w->now + TICK : NEVER;
    unsigned open = 0;
    for (unsigned i = 0; i < c->streams_used; i++) {
        due = EMLIO_MIN(due, stream_due(&c->streams[i]));
        open += c->streams[i].state == OPEN;
    }
    EXPECT(c->w, emlio_scheduler_report(c->scheduler).streams == open);
    return due;
}
