/* One thread does all the routing. Others only leave requests and landed attempts in its inbox.
 *
 * A sample that is damaged on one replica is asked of the others, so that a batch does not depend
 * on which of them happened to be chosen.
 *
 * Daemons build their checksums while jobs run, and show their digest with each sample. Once two
 * replicas have shown different ones, nobody knows which is right, and every request fails. */
#include "source/router.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "plan/rendezvous_hash.h"
#include "source/fanout.h"
#include "source/remote.h"

#define TICK (10 * EMLIO_MS)
#define REVIEW_PERIOD (100 * EMLIO_MS)
/* A replica that is dead must not hold up the verdict of one that lives. */
#define SECOND_OPINION (3 * EMLIO_SECOND)

typedef struct inbox {
    emlio_link requests, attempts;
    bool cancels, stopping;
} inbox;

typedef struct member {
    emlio_source *source;
    bool judged; /* its manifest has come, and has been admitted or rejected */
    atomic_bool rejected;
    emlio_error why; /* constant once `rejected` is seen */
} member;

typedef struct router {
    emlio_source source;
    char *name;
    emlio_shard_map map;
    emlio_balancer *balancer;
    emlio_link fanouts;
    size_t absent; /* members that have not been judged */
    size_t doubts; /* subs that await a second opinion */
    int64_t review_at;
    emlio_error conflict; /* between two replicas, unless its status is EMLIO_OK */
    atomic_uint_fast64_t repeated_bytes;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t posted;
    inbox inbox;

    member members[];
} router;

static void trip_done(emlio_request *request, const emlio_error *failure)
{
    emlio_attempt *attempt = EMLIO_CONTAINER(request, emlio_attempt, request);
    router *self = attempt->router;
    if (failure)
        attempt->failure = *failure;
    pthread_mutex_lock(&self->lock);
    emlio_list_append(&self->inbox.attempts, &attempt->landed);
    pthread_cond_signal(&self->posted);
    pthread_mutex_unlock(&self->lock);
}

static bool send_trip(void *context, emlio_balancer_entry *entry, uint32_t holder)
{
    router *self = context;
    emlio_subrequest *sub = EMLIO_CONTAINER(entry, emlio_subrequest, entry);
    emlio_attempt *attempt = emlio_attempt_new(sub, &self->map, holder);
    if (!attempt)
        return false;
    if (entry->asked > 0)
        atomic_fetch_add(&self->repeated_bytes, entry->bytes);
    attempt->router = self;
    attempt->request.complete = trip_done;
    emlio_source_submit(self->members[holder].source, &attempt->request);
    return true;
}

static void withdraw(router *self, emlio_subrequest *sub)
{
    emlio_balancer_remove(&sub->entry);
    self->doubts -= sub->settle_at != 0;
    sub->settle_at = 0;
    sub->settled = true;
}

static void complete(emlio_fanout *fanout, const emlio_error *failure)
{
    emlio_request *whole = fanout->whole;
    fanout->whole = NULL;
    whole->answered = failure ? 0 : whole->count;
    whole->complete(whole, failure);
}

static void call_off(router *self, emlio_fanout *fanout)
{
    for (uint32_t i = 0; i < fanout->count; i++)
        withdraw(self, &fanout->subs[i]);
    EMLIO_LIST_EACH (link, &fanout->attempts) {
        emlio_attempt *attempt = EMLIO_CONTAINER(link, emlio_attempt, link);
        emlio_source_cancel(self->members[attempt->member].source, &attempt->request);
    }
}

static void abandon(router *self, emlio_fanout *fanout, const emlio_error *failure)
{
    call_off(self, fanout);
    if (fanout->whole)
        complete(fanout, failure);
}

/* Its other attempts go on: their bytes are on the way, and timing them shows who is slow. */
static void settle(router *self, emlio_subrequest *sub)
{
    withdraw(self, sub);
    if (--sub->fanout->unsettled == 0)
        complete(sub->fanout, NULL);
}

static void free_if_spent(emlio_fanout *fanout)
{
    if (!fanout->whole && emlio_list_empty(&fanout->attempts))
        emlio_fanout_free(fanout);
}

static void take_refusal(router *self, emlio_attempt *attempt)
{
    emlio_subrequest *sub = attempt->sub;
    sub->refusers += !sub->refused[attempt->member];
    sub->refused[attempt->member] = true;
    if (sub->refusers == sub->entry.holder_count && sub->entry.out == 0)
        abandon(self, sub->fanout, &attempt->failure);
    else
        emlio_balancer_ask_again(self->balancer, &sub->entry, attempt->member);
}

static void judge(router *self, emlio_attempt *attempt, int64_t now)
{
    emlio_subrequest *sub = attempt->sub;
    bool last = sub->entry.out == 0 && sub->entry.asked == sub->entry.holder_count;
    bool sound = attempt->failure.status == EMLIO_OK && emlio_attempt_deliver(attempt);
    if (sound || (last && sub->answered)) {
        settle(self, sub);
    } else if (!sub->answered) {
        take_refusal(self, attempt);
    } else if (sub->settle_at == 0) {
        sub->settle_at = now + SECOND_OPINION;
        self->doubts++;
    }
}

static void compare_checksums(router *self, const emlio_attempt *attempt)
{
    const emlio_subrequest *sub = attempt->sub;
    for (uint32_t i = 0; i < sub->count && self->conflict.status == EMLIO_OK; i++) {
        uint32_t shard = sub->fanout->whole->items[(uint32_t)sub->places[i]].shard;
        uint64_t shown = attempt->items[i].checksum, *first = &self->map.checksums[shard];
        *first = *first ? *first : shown;
        if (shown && shown != *first)
            emlio_shard_map_refuse_copies(self->map.manifest.shards[shard].name,
                                          self->members[attempt->member].source->name,
                                          "another replica", &self->conflict);
    }
}

static void take_trip(router *self, emlio_attempt *attempt, int64_t now)
{
    emlio_fanout *fanout = attempt->sub->fanout;
    emlio_status status = attempt->failure.status;
    emlio_balancer_ended(self->balancer, &attempt->sub->entry, attempt->member,
                         status == EMLIO_OK          ? EMLIO_ATTEMPT_ANSWERED
                         : status == EMLIO_ECANCELED ? EMLIO_ATTEMPT_CANCELED
                                                     : EMLIO_ATTEMPT_REFUSED,
                         now);
    if (status == EMLIO_OK && fanout->whole && attempt->sub->entry.holder_count > 1)
        compare_checksums(self, attempt);
    if (self->conflict.status != EMLIO_OK)
        abandon(self, fanout, &self->conflict);
    if (!attempt->sub->settled)
        judge(self, attempt, now);
    emlio_attempt_free(attempt);
    free_if_spent(fanout);
}

static void take_request(router *self, emlio_request *request)
{
    emlio_fanout *fanout = emlio_fanout_new(request, &self->map);
    if (!fanout) {
        request->complete(request, &(emlio_error){EMLIO_ENOMEM, "out of memory"});
        return;
    }
    emlio_list_append(&self->fanouts, &fanout->link);
    for (uint32_t i = 0; i < fanout->count; i++)
        emlio_balancer_add(self->balancer, &fanout->subs[i].entry);
}

static void drop_canceled(router *self, bool all)
{
    static const emlio_error canceled = {EMLIO_ECANCELED, "canceled"};
    EMLIO_LIST_EACH (link, &self->fanouts) {
        emlio_fanout *fanout = EMLIO_CONTAINER(link, emlio_fanout, link);
        if (all || (fanout->whole && atomic_load(&fanout->whole->canceled)))
            abandon(self, fanout, &canceled);
        free_if_spent(fanout);
    }
}

static void end_doubts(router *self, int64_t now)
{
    EMLIO_LIST_EACH (link, &self->fanouts) {
        emlio_fanout *fanout = EMLIO_CONTAINER(link, emlio_fanout, link);
        for (emlio_subrequest *sub = fanout->subs; sub < fanout->subs + fanout->count; sub++)
            if (sub->settle_at != 0 && now >= sub->settle_at)
                settle(self, sub);
        free_if_spent(fanout);
    }
}

/* Requests that are under way were cut up among the earlier holders, who may all be dead. */
static void split_afresh(router *self)
{
    emlio_link earlier;
    emlio_list_init(&earlier);
    emlio_list_move(&earlier, &self->fanouts);
    for (emlio_link *link; (link = emlio_list_pop(&earlier));) {
        emlio_fanout *fanout = EMLIO_CONTAINER(link, emlio_fanout, link);
        emlio_list_append(&self->fanouts, link);
        call_off(self, fanout);
        if (fanout->whole)
            take_request(self, fanout->whole);
        fanout->whole = NULL;
        free_if_spent(fanout);
    }
}

static bool admit_if_arrived(router *self, uint32_t number)
{
    member *m = &self->members[number];
    emlio_remote_opening opening = {0};
    if (m->judged || !emlio_remote_poll(m->source, 0, &opening))
        return false;
    emlio_status rc = emlio_shard_map_check(&self->map, m->source->manifest, &m->why);
    if (rc == EMLIO_ENOMEM ||
        (rc == EMLIO_OK && !emlio_shard_map_admit(&self->map, number, m->source->manifest)))
        return false;
    m->judged = true;
    self->absent--;
    if (rc != EMLIO_OK)
        atomic_store(&m->rejected, true);
    return rc == EMLIO_OK;
}

/* A daemon that is lost owns nothing, which sends its share to those who have the copies. */
static void review_owner(router *self, uint32_t number, bool down, int64_t now)
{
    const member *m = &self->members[number];
    emlio_balancer_set_down(self->balancer, number, down);
    const char *name = m->judged && !atomic_load(&m->rejected) &&
                               !emlio_balancer_is_lost(self->balancer, number, now)
                           ? emlio_manifest_member(m->source->manifest)
                           : NULL;
    self->map.seeds[number] = name ? emlio_member_seed(name) : 0;
}

static void review(router *self, int64_t now)
{
    self->review_at = now + REVIEW_PERIOD;
    bool admitted = false;
    for (uint32_t i = 0; i < self->map.members; i++) {
        admitted |= admit_if_arrived(self, i);
        emlio_source_health health;
        emlio_source_report(self->members[i].source, &health);
        emlio_balancer_set_rtt(self->balancer, i, health.rtt);
        if (self->map.seeds)
            review_owner(self, i, health.daemons_down > 0, now);
    }
    if (admitted)
        split_afresh(self);
    if (self->doubts > 0)
        end_doubts(self, now);
}

static void collect(router *self, bool ticking, inbox *mail)
{
    inbox *box = &self->inbox;
    emlio_list_init(&mail->requests);
    emlio_list_init(&mail->attempts);
    pthread_mutex_lock(&self->lock);
    if (emlio_list_empty(&box->requests) && emlio_list_empty(&box->attempts) && !box->cancels) {
        if (ticking)
            emlio_cond_wait_until(&self->posted, &self->lock, emlio_now() + TICK);
        else
            pthread_cond_wait(&self->posted, &self->lock);
    }
    emlio_list_move(&mail->requests, &box->requests);
    emlio_list_move(&mail->attempts, &box->attempts);
    mail->cancels = box->cancels;
    mail->stopping = box->stopping;
    box->cancels = false;
    pthread_mutex_unlock(&self->lock);
}

static void *run(void *argument)
{
    router *self = argument;
    inbox mail = {0};
    for (bool ticking = false; !mail.stopping || !emlio_list_empty(&self->fanouts);) {
        collect(self, ticking, &mail);
        int64_t now = emlio_now();
        if (now >= self->review_at)
            review(self, now);
        for (emlio_link *link; (link = emlio_list_pop(&mail.attempts));)
            take_trip(self, EMLIO_CONTAINER(link, emlio_attempt, landed), now);
        for (emlio_link *link; (link = emlio_list_pop(&mail.requests));)
            take_request(self, EMLIO_CONTAINER(link, emlio_request, task.link));
        if (mail.cancels)
            drop_canceled(self, mail.stopping);
        ticking = emlio_balancer_step(self->balancer, now) || self->doubts > 0 ||
                  (self->absent > 0 && !emlio_list_empty(&self->fanouts));
    }
    return NULL;
}

static void router_submit(emlio_source *source, emlio_request *request)
{
    router *self = (router *)source;
    pthread_mutex_lock(&self->lock);
    emlio_list_append(&self->inbox.requests, &request->task.link);
    pthread_cond_signal(&self->posted);
    pthread_mutex_unlock(&self->lock);
}

static void post_cancels(router *self, bool stopping)
{
    pthread_mutex_lock(&self->lock);
    self->inbox.cancels = true;
    self->inbox.stopping = stopping;
    pthread_cond_signal(&self->posted);
    pthread_mutex_unlock(&self->lock);
}

static void router_notice_cancels(emlio_source *source)
{
    post_cancels((router *)source, false);
}

/* The failure names every daemon that is down, since any of them may be the one that is missed. */
static void router_health(emlio_source *source, emlio_source_health *sum)
{
    router *self = (router *)source;
    for (const member *m = self->members; m < self->members + self->map.members; m++) {
        emlio_source_health one;
        emlio_source_report(m->source, &one);
        if (atomic_load(&m->rejected)) {
            one.last_failure = m->why;
            one.daemons_down = one.failures = 1;
        }
        if (one.failures > 0 && one.daemons == 1)
            emlio_error_prefix(&one.last_failure, "%s", m->source->name);
        if (sum->daemons_down > 0 && one.daemons_down > 0) {
            emlio_error latest = one.last_failure;
            emlio_error_set(&one.last_failure, latest.status, "%s; %s", sum->last_failure.message,
                            latest.message);
        }
        emlio_source_health_add(sum, &one);
    }
    sum->hedged_bytes += atomic_load(&self->repeated_bytes);
}

static void free_own(router *self)
{
    emlio_balancer_free(self->balancer);
    pthread_cond_destroy(&self->posted);
    pthread_mutex_destroy(&self->lock);
    free(self->name);
    free(self);
}

static void router_free(emlio_source *source)
{
    router *self = (router *)source;
    post_cancels(self, true);
    pthread_join(self->thread, NULL);
    for (size_t m = 0; m < self->map.members; m++)
        emlio_source_free(self->members[m].source);
    emlio_shard_map_free(&self->map);
    free_own(self);
}

static const emlio_source_ops router_ops = {.submit = router_submit,
                                            .notice_cancels = router_notice_cancels,
                                            .health = router_health,
                                            .free = router_free};

emlio_status emlio_router_new(const char *name, emlio_shard_map *map, emlio_source *const *members,
                              emlio_source **out, emlio_error *err)
{
    router *self = calloc(1, sizeof *self + map->members * sizeof(member));
    if (!self)
        return emlio_fail_memory(err);
    self->name = strdup(name);
    self->source = (emlio_source){&router_ops, &self->map.manifest, self->name};
    self->map = *map;
    self->map.in_use = true;
    self->balancer = emlio_balancer_new(map->members, send_trip, self);
    for (size_t m = 0; m < map->members; m++) {
        self->members[m] = (member){members[m], .judged = members[m]->manifest && !map->seeds};
        self->absent += !self->members[m].judged;
    }
    emlio_list_init(&self->fanouts);
    emlio_list_init(&self->inbox.requests);
    emlio_list_init(&self->inbox.attempts);
    pthread_mutex_init(&self->lock, NULL);
    emlio_cond_init(&self->posted);

    emlio_status rc = self->name && self->balancer
                          ? emlio_thread_start(&self->thread, "emlio-route", run, self, err)
                          : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        free_own(self);
        return rc;
    }
    *map = (emlio_shard_map){0};
    *out = &self->source;
    return EMLIO_OK;
}
