/* Each step plays the waiting entries forward, in order, giving each to the holder that would
 * finish it first. Only those that a holder has room for now are really sent; the rest are planned
 * afresh next time. Two things follow. A slow holder gets entries from so far back in the line that
 * they still arrive in time. And little is committed to a holder that then slows down or dies.
 *
 * There is no state for a dead holder. It keeps the few attempts that it had, looks slower the
 * longer it is silent, and is back as soon as it answers them. */
#include "wire/replica_balancer.h"

#include <stdlib.h>

#include "base/clock.h"

#define INITIAL_RATE 10e6
/* A holder may owe two round trips and this much more: enough to keep its disk and link busy. */
#define DEPTH (100 * EMLIO_MS)
#define MIN_HEDGE_DELAY (30 * EMLIO_MS)
/* A rate is measured over the longest of this, four round trips and ATTEMPTS_PER_RATE. */
#define RATE_PERIOD (200 * EMLIO_MS)
#define MAX_HISTORY 4.0 /* seconds */
/* A holder that is skipped is given a copy of an entry now and then, to see if it has sped up:
 * when it has been idle this long, and at most once in ENTRIES_PER_PROBE unless nothing at all is
 * being answered. */
#define PROBE_PERIOD EMLIO_SECOND
#define MAX_SILENCE (3 * EMLIO_SECOND)
enum {
    ATTEMPTS_PER_RATE = 8,
    ENTRIES_PER_PROBE = 32
};

typedef struct replica {
    uint64_t outstanding;
    int64_t rtt, since;    /* its latest answer, or when it was given work after having none */
    double bytes, seconds; /* decaying sums, whose ratio is its rate */
    unsigned skipped;
    bool has_rivals; /* some entry could have gone elsewhere, so work is worth holding back */
    bool probing, down;

    /* Within a step. The backlog is in seconds, and includes what is planned. */
    double rate, backlog;
} replica;

struct emlio_balancer {
    emlio_balancer_send *send;
    void *context;
    int64_t ended_at;
    emlio_link entries; /* that have a holder left to ask */
    size_t count;
    replica holders[];
};

emlio_balancer *emlio_balancer_new(size_t holders, emlio_balancer_send *send, void *context)
{
    emlio_balancer *self = calloc(1, sizeof *self + holders * sizeof(replica));
    if (!self)
        return NULL;
    *self = (emlio_balancer){.send = send, .context = context, .count = holders};
    emlio_list_init(&self->entries);
    return self;
}

void emlio_balancer_add(emlio_balancer *self, emlio_balancer_entry *entry)
{
    entry->asked = entry->out = 0;
    entry->due = 0;
    entry->bytes = EMLIO_MAX(entry->bytes, 1);
    for (uint32_t i = 0; i < entry->holder_count; i++)
        self->holders[entry->holders[i]].has_rivals |= entry->holder_count > 1;
    emlio_list_append(&self->entries, &entry->link);
}

void emlio_balancer_remove(emlio_balancer_entry *entry)
{
    emlio_list_remove(&entry->link);
}

void emlio_balancer_ask_again(emlio_balancer *self, emlio_balancer_entry *entry, uint32_t number)
{
    uint32_t place = 0;
    while (entry->holders[place] != number)
        place++;
    if (entry->asked == entry->holder_count)
        emlio_list_insert_after(&self->entries, &entry->link);
    entry->holders[place] = entry->holders[--entry->asked];
    entry->holders[entry->asked] = number;
}

void emlio_balancer_set_link(emlio_balancer *self, uint32_t number, int64_t rtt, bool down)
{
    self->holders[number].rtt = rtt;
    self->holders[number].down = down;
}

bool emlio_balancer_is_lost(const emlio_balancer *self, uint32_t number, int64_t now)
{
    const replica *h = &self->holders[number];
    return h->outstanding > 0 && (h->down || now - h->since > MAX_SILENCE + 4 * h->rtt);
}

void emlio_balancer_ended(emlio_balancer *self, emlio_balancer_entry *entry, uint32_t number,
                          emlio_attempt_result result, int64_t now)
{
    replica *h = &self->holders[number];
    entry->out--;
    h->outstanding -= entry->bytes;
    if (result == EMLIO_ATTEMPT_CANCELED)
        return;
    double took = emlio_seconds(EMLIO_MAX(now - h->since, 1));
    double period = emlio_seconds(EMLIO_MAX(RATE_PERIOD, 4 * h->rtt));
    double kept = h->probing ? 0 : 1 - EMLIO_MIN(took / period, 1.0 / ATTEMPTS_PER_RATE);
    /* An outage says nothing of the speed after it. */
    if (h->seconds > 0)
        kept = EMLIO_MIN(kept, EMLIO_MAX(MAX_HISTORY, ATTEMPTS_PER_RATE * took) / h->seconds);
    h->bytes = h->bytes * kept + (double)entry->bytes;
    h->seconds = h->seconds * kept + took;
    /* A refusal must not be taken for speed. Of holders that refuse, the latest ranks last. */
    if (result == EMLIO_ATTEMPT_REFUSED) {
        h->bytes = 1;
        h->seconds = 1 + emlio_seconds(now);
    }
    h->since = self->ended_at = now;
    h->probing = false;
}

static void estimate(replica *h, int64_t now)
{
    h->rate = h->seconds > 0 ? h->bytes / h->seconds : INITIAL_RATE;
    /* It is no faster than if all that it owes were to arrive this instant. */
    if (h->outstanding > 0 && now > h->since)
        h->rate = EMLIO_MIN(h->rate, (double)h->outstanding / emlio_seconds(now - h->since));
    h->backlog = (double)h->outstanding / h->rate;
}

static double time_to_answer(const replica *h, const emlio_balancer_entry *entry)
{
    return emlio_seconds(h->rtt) + h->backlog + (double)entry->bytes / h->rate;
}

/* The entry's own time counts twice. Between equals that changes nothing, and it leaves a slow
 * holder a margin as wide as its estimate is uncertain. */
static double cost(const replica *h, const emlio_balancer_entry *entry)
{
    return time_to_answer(h, entry) + (double)entry->bytes / h->rate;
}

/* The place, among the entry's holders, of the best that has not been asked. */
static uint32_t choose(const emlio_balancer *self, const emlio_balancer_entry *entry)
{
    uint32_t best = entry->asked;
    for (uint32_t i = best + 1; i < entry->holder_count; i++)
        if (cost(&self->holders[entry->holders[i]], entry) <
            cost(&self->holders[entry->holders[best]], entry))
            best = i;
    return best;
}

static bool has_room(const replica *h)
{
    return !h->has_rivals || h->backlog < emlio_seconds(DEPTH + 2 * h->rtt);
}

static bool start_attempt(emlio_balancer *self, emlio_balancer_entry *entry, uint32_t place,
                          int64_t now)
{
    uint32_t number = entry->holders[place];
    if (!self->send(self->context, entry, number))
        return false;
    replica *h = &self->holders[number];
    if (h->outstanding == 0)
        h->since = now;
    h->outstanding += entry->bytes;
    h->skipped = 0;
    entry->holders[place] = entry->holders[entry->asked];
    entry->holders[entry->asked++] = number;
    entry->out++;
    if (entry->asked == entry->holder_count)
        emlio_balancer_remove(entry);
    return true;
}

static void probe_others(emlio_balancer *self, emlio_balancer_entry *entry, bool stalled,
                         int64_t now)
{
    for (uint32_t i = entry->asked; i < entry->holder_count; i++) {
        replica *h = &self->holders[entry->holders[i]];
        if (h->outstanding == 0 && (stalled || ++h->skipped >= ENTRIES_PER_PROBE) &&
            now - h->since >= PROBE_PERIOD)
            h->probing = start_attempt(self, entry, i, now);
    }
}

static void plan(emlio_balancer *self, emlio_balancer_entry *entry, int64_t now)
{
    if (entry->out > 0 && now < entry->due + MIN_HEDGE_DELAY)
        return;
    uint32_t place = choose(self, entry);
    replica *h = &self->holders[entry->holders[place]];
    double wait = time_to_answer(h, entry);
    /* An attempt that is late may be expected to take as long again. */
    bool wanted = entry->out == 0 || emlio_seconds(now - entry->due) >= wait;
    if (wanted && has_room(h) && start_attempt(self, entry, place, now)) {
        entry->due = now + (int64_t)(EMLIO_MIN(wait, MAX_HISTORY) * EMLIO_SECOND);
        probe_others(self, entry, false, now);
    } else if (now - self->ended_at >= PROBE_PERIOD) {
        probe_others(self, entry, true, now);
    }
    h->backlog += wanted ? (double)entry->bytes / h->rate : 0;
}

static void plan_owned(emlio_balancer *self, emlio_balancer_entry *entry, int64_t now)
{
    if (entry->out > 0 && entry->asked > 0 &&
        !emlio_balancer_is_lost(self, entry->holders[entry->asked - 1], now))
        return;
    bool first = entry->due == 0 && !emlio_balancer_is_lost(self, entry->holders[0], now);
    if (start_attempt(self, entry, first ? 0 : choose(self, entry), now))
        entry->due = now;
}

bool emlio_balancer_step(emlio_balancer *self, int64_t now)
{
    for (size_t i = 0; i < self->count; i++)
        estimate(&self->holders[i], now);
    EMLIO_LIST_EACH (link, &self->entries) {
        emlio_balancer_entry *entry = EMLIO_CONTAINER(link, emlio_balancer_entry, link);
        (entry->owned ? plan_owned : plan)(self, entry, now);
    }
    return !emlio_list_empty(&self->entries);
}
