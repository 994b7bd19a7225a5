/* test_simulation [SCHEDULES [FIRST_SEED]]
 *
 * Safety: a request is answered once, with its planned samples, and is never under way twice on one
 * stream or to one daemon. Liveness: once faults cease, the job ends if each request has one living
 * holder, and then everything comes to rest. Nothing is woken unless it has asked to be. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "world.h"

enum {
    DEFAULT_SCHEDULES = 3000,
    MAX_REQUESTS = 48
};
#define START (3600 * EMLIO_SECOND)
#define TICK (10 * EMLIO_MS)
#define MAX_WAIT (60 * EMLIO_SECOND) /* for the next request to end, once all is calm */

typedef struct job job;
typedef struct request request;

typedef struct routed_attempt {
    attempt attempt;
    request *request;
} routed_attempt;

struct request {
    job *job;
    emlio_balancer_entry entry;
    uint32_t holders[MAX_DAEMONS];
    routed_attempt attempts[MAX_DAEMONS];
    bool ended;
};

struct job {
    world w;
    emlio_balancer *balancer;
    uint32_t daemons, survivor;
    client *clients[MAX_DAEMONS];
    int64_t rtts[MAX_DAEMONS];
    bool owned, stirred;
    uint64_t bytes;
    size_t count, window, added, taken;
    int64_t moved_at;
    request requests[MAX_REQUESTS];
};

uint64_t draw(world *w, uint64_t below)
{
    return emlio_hash_number(w->seed, w->draws++) % below;
}

bool strikes(world *w, unsigned in_a_thousand, sim_event what)
{
    bool struck = w->now < w->calm_at && draw(w, 1000) < in_a_thousand;
    w->happened[what] += struck;
    return struck;
}

void broken(const world *w, const char *promise)
{
    fprintf(stderr, "after %.3f s this is false: %s\nTo replay it: test_simulation 1 %" PRIu64 "\n",
            emlio_seconds(w->now - START), promise, w->seed);
    abort();
}

static void end(request *r)
{
    emlio_balancer_remove(&r->entry);
    r->ended = true;
    r->job->moved_at = r->job->w.now;
}

static void on_end(attempt *t, emlio_attempt_result result)
{
    routed_attempt *way = EMLIO_CONTAINER(t, routed_attempt, attempt);
    request *r = way->request;
    uint32_t holder = (uint32_t)(way - r->attempts);
    emlio_balancer_ended(r->job->balancer, &r->entry, holder, result, r->job->w.now);
    r->job->stirred = true;
    if (!r->ended && result == EMLIO_ATTEMPT_ANSWERED)
        end(r);
    else if (!r->ended)
        emlio_balancer_ask_again(r->job->balancer, &r->entry, holder);
}

static bool send_entry(void *context, emlio_balancer_entry *entry, uint32_t holder)
{
    job *j = context;
    request *r = EMLIO_CONTAINER(entry, request, entry);
    attempt *t = &r->attempts[holder].attempt;
    EXPECT(&j->w, !r->ended && t->on_end && !t->out);
    if (j->w.now < j->w.calm_at && draw(&j->w, 50) == 0)
        return false;
    j->w.happened[SECOND_HOLDER] += entry->out > 0;
    client_submit(j->clients[holder], t);
    return true;
}

static void add_request(job *j)
{
    world *w = &j->w;
    request *r = &j->requests[j->added++];
    *r = (request){j, .entry = {1 + draw(w, 2 * j->bytes), r->holders, .owned = j->owned}};
    attempt planned = {.entry.bytes = r->entry.bytes,
                       .count = 1 + (uint32_t)draw(w, MAX_SAMPLES),
                       .on_end = on_end};
    for (uint32_t i = 0; i < planned.count; i++)
        planned.samples[i] = (emlio_sample){.shard = draw(w, SHARDS), .record = draw(w, RECORDS)};
    for (uint32_t i = 0, first = (uint32_t)draw(w, j->daemons); i < j->daemons; i++) {
        uint32_t holder = (first + i) % j->daemons;
        if (holder == j->survivor || j->owned || draw(w, 4)) {
            r->holders[r->entry.holder_count++] = holder;
            r->attempts[holder] = (routed_attempt){planned, r};
        }
    }
    emlio_balancer_add(j->balancer, &r->entry);
    j->stirred = true;
}

static void cancel(job *j, request *r)
{
    if (!r->ended)
        end(r);
    for (uint32_t i = 0; i < j->daemons; i++)
        if (r->attempts[i].attempt.out)
            client_cancel(&r->attempts[i].attempt);
    EXPECT(&j->w, r->entry.out == 0);
}

/* Like a loader's, the window moves on only when its oldest request has ended. */
static void move_window(job *j)
{
    for (; j->taken < j->added && j->requests[j->taken].ended; j->taken++)
        if (strikes(&j->w, j->w.cancels, CANCEL))
            cancel(j, &j->requests[j->taken + draw(&j->w, j->added - j->taken)]);
    while (j->added < EMLIO_MIN(j->taken + j->window, j->count))
        add_request(j);
}

/* Returns when the next turn is due. */
static int64_t turn(job *j)
{
    j->stirred = false;
    for (uint32_t i = 0; i < j->daemons; i++)
        emlio_balancer_set_link(j->balancer, i, j->rtts[i], client_is_down(j->clients[i]));
    int64_t due = emlio_balancer_step(j->balancer, j->w.now) ? j->w.now + TICK : NEVER;
    for (uint32_t i = 0; i < j->daemons; i++) {
        int64_t next = client_turn(j->clients[i]);
        due = EMLIO_MIN(due, next);
    }
    move_window(j);
    return j->stirred ? j->w.now : EMLIO_MAX(due, j->w.now);
}

/* Most schedules have only some of the faults, so that rare orders of those come up. */
static unsigned chance_up_to(world *w, uint64_t most)
{
    return draw(w, 3) ? (unsigned)draw(w, most) : 0;
}

static void set_up(job *j)
{
    world *w = &j->w;
    w->calm_at = START + (int64_t)draw(w, (EMLIO_SECOND / 4) << draw(w, 6));
    w->timeout = (EMLIO_SECOND / 2) << draw(w, 3);
    w->cuts = chance_up_to(w, 150);
    w->flips = chance_up_to(w, 150);
    w->stalls = chance_up_to(w, 60);
    w->partial_replies = chance_up_to(w, 700);
    w->refusals = chance_up_to(w, 300);
    w->cancels = chance_up_to(w, 300);
    j->daemons = 1 + (uint32_t)draw(w, MAX_DAEMONS);
    j->survivor = (uint32_t)draw(w, j->daemons);
    j->owned = draw(w, 4) == 0;
    j->bytes = UINT64_C(256) << draw(w, 15);
    j->count = 1 + draw(w, MAX_REQUESTS);
    j->window = (size_t)1 << draw(w, 6);
    j->balancer = emlio_balancer_new(j->daemons, send_entry, j);
    EXPECT(w, j->balancer != NULL);
    for (uint32_t i = 0; i < j->daemons; i++) {
        int64_t rtt = (EMLIO_MS / 8) << draw(w, 11);
        int64_t dies_at = START + (int64_t)draw(w, 1 + (uint64_t)(w->calm_at - START) / 4);
        int64_t returns_at = i == j->survivor || draw(w, 2) ? w->calm_at : NEVER;
        j->clients[i] = client_new(w, rtt, draw(w, 2) ? dies_at : NEVER, returns_at);
        j->rtts[i] = rtt;
    }
}

static void play(job *j, size_t until_taken)
{
    world *w = &j->w;
    for (int64_t due; (due = turn(j)) != NEVER && j->taken < until_taken; w->now = due)
        EXPECT(w, w->now < EMLIO_MAX(w->calm_at, j->moved_at) + MAX_WAIT);
}

static void simulate(uint64_t seed, uint64_t happened[SIM_EVENTS])
{
    job j = {.w = {seed, .now = START, .happened = happened}};
    set_up(&j);
    play(&j, j.count);
    EXPECT(&j.w, j.taken == j.count);
    for (size_t i = 0; i < j.count; i++)
        cancel(&j, &j.requests[i]);
    play(&j, SIZE_MAX);
    for (uint32_t i = 0; i < j.daemons; i++)
        client_free(j.clients[i]);
    free(j.balancer);
}

int main(int argc, char **argv)
{
    static const char *const names[SIM_EVENTS] = {
        "cuts",   "flips",  "stalls",   "damaged frames", "damaged payloads", "partial replies",
        "hedges", "resets", "refusals", "cancels",        "second holders"};
    uint64_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : DEFAULT_SCHEDULES;
    uint64_t first = argc > 2 ? strtoull(argv[2], NULL, 10) : 0, happened[SIM_EVENTS] = {0};
    for (uint64_t i = 0; i < count; i++)
        simulate(first + i, happened);
    bool thorough = true;
    printf("%" PRIu64 " schedules passed\n", count);
    for (size_t i = 0; i < SIM_EVENTS; i++) {
        printf("%12" PRIu64 " %s\n", happened[i], names[i]);
        thorough &= happened[i] > 0;
    }
    return thorough || count < DEFAULT_SCHEDULES ? 0 : 1;
}
