/* Each step plays the waiting errands forward, in order, giving each to the holder that would
 * finish it first. Only those that a holder has room for now are really sent; the rest are planned
 * afresh next time. Two things follow. A slow holder gets errands from so far back in the line that
 * they still arrive in time. And little is committed to a holder that then slows down or dies.
 *
 * There is no state for a dead holder. It keeps the few trips that it had, looks slower the longer
 * it is silent, and is back as soon as it answers them. */
#include "wire/replica_balancer.h"

#include <stdlib.h>

#include "base/clock.h"

#define FIRST_RATE 10e6
/* A holder may owe two round trips and this much more: enough to keep its disk and link busy. */
#define DEPTH (100 * EMLIO_MS)
#define LEAST_LATE (30 * EMLIO_MS)
/* A rate is measured over this long, four round trips or TRIPS_A_RATE, whichever is longest. */
#define RATE_PERIOD (200 * EMLIO_MS)
#define LONGEST_MEMORY 4.0 /* seconds */
/* A holder that is passed over is given a copy of an errand now and then, to see if it has sped up:
 * when it has been idle this long, and at most once in ERRANDS_A_PROBE unless nothing at all is
 * landing. */
#define PROBE_PERIOD EMLIO_SECOND
#define LONGEST_SILENCE (3 * EMLIO_SECOND)
enum {
    TRIPS_A_RATE = 8,
    ERRANDS_A_PROBE = 32
};

typedef struct holder {
    uint64_t owed;
    int64_t rtt, since;    /* its latest landing, or when it was given work after having none */
    double bytes, seconds; /* decaying sums, whose ratio is its rate */
    unsigned passed_over;
    bool shares; /* some errand could have gone elsewhere, so there is a reason to hold work back */
    bool probing, down;

    double rate,
        backlog; /* within a step; the backlog is in seconds, and includes what is planned */
} holder;

struct emlio_balancer {
    emlio_balancer_send *send;
    void *context;
    int64_t landed_at;
    emlio_link errands; /* that have a holder left to ask */
    size_t count;
    holder holders[];
};

emlio_balancer *emlio_balancer_new(size_t holders, emlio_balancer_send *send, void *context)
{
    emlio_balancer *balance = calloc(1, sizeof *balance + holders * sizeof(holder));
    if (!balance)
        return NULL;
    *balance = (emlio_balancer){.send = send, .context = context, .count = holders};
    emlio_list_init(&balance->errands);
    return balance;
}

void emlio_balancer_free(emlio_balancer *balance)
{
    free(balance);
}

void emlio_balancer_add(emlio_balancer *balance, emlio_balancer_entry *errand)
{
    errand->asked = errand->out = 0;
    errand->due = 0;
    errand->bytes = EMLIO_MAX(errand->bytes, 1);
    for (uint32_t i = 0; i < errand->holder_count; i++)
        balance->holders[errand->holders[i]].shares |= errand->holder_count > 1;
    emlio_list_append(&balance->errands, &errand->link);
}

void emlio_balancer_remove(emlio_balancer_entry *errand)
{
    emlio_list_remove(&errand->link);
}

void emlio_balancer_ask_again(emlio_balancer *balance, emlio_balancer_entry *errand,
                              uint32_t number)
{
    uint32_t place = 0;
    while (errand->holders[place] != number)
        place++;
    if (errand->asked == errand->holder_count)
        emlio_list_insert_after(&balance->errands, &errand->link);
    errand->holders[place] = errand->holders[--errand->asked];
    errand->holders[errand->asked] = number;
}

void emlio_balancer_set_rtt(emlio_balancer *balance, uint32_t number, int64_t rtt)
{
    balance->holders[number].rtt = rtt;
}

void emlio_balancer_set_down(emlio_balancer *balance, uint32_t number, bool down)
{
    balance->holders[number].down = down;
}

bool emlio_balancer_is_lost(const emlio_balancer *balance, uint32_t number, int64_t now)
{
    const holder *h = &balance->holders[number];
    return h->owed > 0 && (h->down || now - h->since > LONGEST_SILENCE + 4 * h->rtt);
}

void emlio_balancer_ended(emlio_balancer *balance, emlio_balancer_entry *errand, uint32_t number,
                          emlio_attempt_result landing, int64_t now)
{
    holder *h = &balance->holders[number];
    errand->out--;
    h->owed -= errand->bytes;
    if (landing == EMLIO_ATTEMPT_CANCELED)
        return;
    double took = emlio_seconds(EMLIO_MAX(now - h->since, 1));
    double period = emlio_seconds(EMLIO_MAX(RATE_PERIOD, 4 * h->rtt));
    double kept = h->probing ? 0 : 1 - EMLIO_MIN(took / period, 1.0 / TRIPS_A_RATE);
    /* An outage says nothing of the speed after it. */
    if (h->seconds > 0)
        kept = EMLIO_MIN(kept, EMLIO_MAX(LONGEST_MEMORY, TRIPS_A_RATE * took) / h->seconds);
    h->bytes = h->bytes * kept + (double)errand->bytes;
    h->seconds = h->seconds * kept + took;
    /* A refusal must not be taken for speed. Of holders that refuse, the latest ranks last. */
    if (landing == EMLIO_ATTEMPT_REFUSED) {
        h->bytes = 1;
        h->seconds = 1 + emlio_seconds(now);
    }
    h->since = balance->landed_at = now;
    h->probing = false;
}

static void estimate(holder *h, int64_t now)
{
    h->rate = h->seconds > 0 ? h->bytes / h->seconds : FIRST_RATE;
    /* It is no faster than if all that it owes were to land this instant. */
    if (h->owed > 0 && now > h->since)
        h->rate = EMLIO_MIN(h->rate, (double)h->owed / emlio_seconds(now - h->since));
    h->backlog = (double)h->owed / h->rate;
}

static double time_to_land(const holder *h, const emlio_balancer_entry *errand)
{
    return emlio_seconds(h->rtt) + h->backlog + (double)errand->bytes / h->rate;
}

/* The errand's own time counts twice. Between equals that changes nothing, and it leaves a slow
 * holder a margin as wide as its estimate is uncertain. */
static double cost(const holder *h, const emlio_balancer_entry *errand)
{
    return time_to_land(h, errand) + (double)errand->bytes / h->rate;
}

/* The place, among the errand's holders, of the best that has not been asked. */
static uint32_t choose(const emlio_balancer *balance, const emlio_balancer_entry *errand)
{
    uint32_t best = errand->asked;
    for (uint32_t i = best + 1; i < errand->holder_count; i++)
        if (cost(&balance->holders[errand->holders[i]], errand) <
            cost(&balance->holders[errand->holders[best]], errand))
            best = i;
    return best;
}

static bool has_room(const holder *h)
{
    return !h->shares || h->backlog < emlio_seconds(DEPTH + 2 * h->rtt);
}

static bool launch(emlio_balancer *balance, emlio_balancer_entry *errand, uint32_t place,
                   int64_t now)
{
    uint32_t number = errand->holders[place];
    if (!balance->send(balance->context, errand, number))
        return false;
    holder *h = &balance->holders[number];
    if (h->owed == 0)
        h->since = now;
    h->owed += errand->bytes;
    h->passed_over = 0;
    errand->holders[place] = errand->holders[errand->asked];
    errand->holders[errand->asked++] = number;
    errand->out++;
    if (errand->asked == errand->holder_count)
        emlio_balancer_remove(errand);
    return true;
}

static void probe_others(emlio_balancer *balance, emlio_balancer_entry *errand, bool stalled,
                         int64_t now)
{
    for (uint32_t i = errand->asked; i < errand->holder_count; i++) {
        holder *h = &balance->holders[errand->holders[i]];
        if (h->owed == 0 && (stalled || ++h->passed_over >= ERRANDS_A_PROBE) &&
            now - h->since >= PROBE_PERIOD)
            h->probing = launch(balance, errand, i, now);
    }
}

static void plan(emlio_balancer *balance, emlio_balancer_entry *errand, int64_t now)
{
    if (errand->out > 0 && now < errand->due + LEAST_LATE)
        return;
    uint32_t place = choose(balance, errand);
    holder *h = &balance->holders[errand->holders[place]];
    double wait = time_to_land(h, errand);
    /* A trip that is late may be expected to take as long again. */
    bool wanted = errand->out == 0 || emlio_seconds(now - errand->due) >= wait;
    if (wanted && has_room(h) && launch(balance, errand, place, now)) {
        errand->due = now + (int64_t)(EMLIO_MIN(wait, LONGEST_MEMORY) * EMLIO_SECOND);
        probe_others(balance, errand, false, now);
    } else if (now - balance->landed_at >= PROBE_PERIOD) {
        probe_others(balance, errand, true, now);
    }
    h->backlog += wanted ? (double)errand->bytes / h->rate : 0;
}

static void plan_owned(emlio_balancer *balance, emlio_balancer_entry *errand, int64_t now)
{
    if (errand->out > 0 && errand->asked > 0 &&
        !emlio_balancer_is_lost(balance, errand->holders[errand->asked - 1], now))
        return;
    bool first = errand->due == 0 && !emlio_balancer_is_lost(balance, errand->holders[0], now);
    if (launch(balance, errand, first ? 0 : choose(balance, errand), now))
        errand->due = now;
}

bool emlio_balancer_step(emlio_balancer *balance, int64_t now)
{
    for (size_t i = 0; i < balance->count; i++)
        estimate(&balance->holders[i], now);
    EMLIO_LIST_EACH (link, &balance->errands) {
        emlio_balancer_entry *errand = EMLIO_CONTAINER(link, emlio_balancer_entry, link);
        (errand->owned ? plan_owned : plan)(balance, errand, now);
    }
    return !emlio_list_empty(&balance->errands);
}
