/* A request is cut into subrequests, whose samples have the same holders and owner. Each of those
 * may be attempted at several holders. One thread does all this; the others only post new requests
 * and ended attempts to it.
 *
 * A sample that is damaged on one replica is asked of the others, so that a batch does not depend
 * on which of them happened to be chosen.
 *
 * Daemons build their checksums while jobs run, and show their digest with each sample. Once two
 * replicas have shown different ones, nobody knows which is right, and every request fails. */
#include "source/router.h"

#include "base/clock.h"
#include "base/mailbox.h"
#include "base/vec.h"
#include "plan/rendezvous_hash.h"
#include "wire/replica_balancer.h"

#define TICK (10 * EMLIO_MS)
#define REVIEW_PERIOD (100 * EMLIO_MS)
/* After a damaged answer. A replica that is dead must not hold up that of one that lives. */
#define OTHER_REPLICA_TIMEOUT (3 * EMLIO_SECOND)

typedef struct subrequest {
    emlio_balancer_entry entry;
    struct request_fanout *fanout;
    const uint64_t *places; /* in the low half of each: a sample's place in the request */
    uint32_t count;
    bool *refused;     /* by each member, at some time */
    uint32_t refusers; /* how many those are */
    bool answered, settled;
    int64_t settle_at; /* if not 0, when to stop waiting for another replica */
} subrequest;

/* An attempt that loses the race outlives the request, so this has a copy of the selection. */
typedef struct request_fanout {
    emlio_link link;
    emlio_request *whole; /* NULL once it has completed */
    emlio_selection selection;
    emlio_strvec names;
    emlio_bytes crops;
    emlio_link attempts;
    subrequest *subs;
    uint32_t *holders; /* these two have a row for each subrequest */
    bool *refused;
    uint32_t count, unsettled;
    uint64_t places[];
} request_fanout;

typedef struct read_attempt {
    emlio_request request;
    subrequest *sub;
    uint32_t member;
    emlio_link link;
    emlio_mailbox *mailbox;
    emlio_error failure;
    emlio_sample items[];
} read_attempt;

typedef struct router_member {
    emlio_source *source;
    bool checked; /* its manifest has come, and has been admitted or rejected */
    atomic_bool rejected;
    emlio_error why; /* constant once `rejected` is seen */
} router_member;

typedef struct router {
    emlio_source source;
    char *name;
    emlio_shard_map map;
    emlio_balancer *balancer;
    emlio_link fanouts;
    size_t absent; /* members that have not been checked */
    size_t unsure; /* subrequests that wait for another replica */
    int64_t review_at;
    emlio_error conflict; /* between two replicas, unless its status is EMLIO_OK */
    atomic_uint_fast64_t hedged_bytes;

    pthread_t thread;
    emlio_mailbox mailbox;

    router_member members[];
} router;

static emlio_sample *sample_of(const subrequest *sub, uint32_t i)
{
    return &sub->fanout->whole->items[(uint32_t)sub->places[i]];
}

static int compare(const void *left, const void *right)
{
    return EMLIO_COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static bool begins_group(const uint64_t *places, uint32_t i)
{
    return i == 0 || places[i] >> 32 != places[i - 1] >> 32;
}

/* Orders the request's samples by group, and returns how many groups they are of. */
static uint32_t sort_places(request_fanout *fanout, const emlio_shard_map *map)
{
    const emlio_request *whole = fanout->whole;
    for (uint32_t i = 0; i < whole->count; i++) {
        const emlio_sample *sample = &whole->items[i];
        uint64_t group = map->seeds ? emlio_shard_map_owner(map, sample->shard, sample->record)
                                    : map->groups[sample->shard];
        fanout->places[i] = group << 32 | i;
    }
    qsort(fanout->places, whole->count, sizeof *fanout->places, compare);
    uint32_t groups = 1;
    for (uint32_t i = 1; i < whole->count; i++)
        groups += begins_group(fanout->places, i);
    return groups;
}

static void describe(subrequest *sub, const emlio_shard_map *map)
{
    emlio_balancer_entry *entry = &sub->entry;
    double share = emlio_selected_share(&map->manifest, sub->fanout->whole->selection);
    for (uint32_t i = 0; i < sub->count; i++)
        entry->bytes +=
            emlio_shard_expected_size(&map->manifest.shards[sample_of(sub, i)->shard], share);
    const uint32_t *numbers = emlio_shard_map_holders(map, sample_of(sub, 0)->shard);
    uint32_t count = 0;
    entry->owned = map->seeds != NULL;
    for (uint32_t m = 0; m < map->members; m++) {
        if (numbers[m] == EMLIO_NOT_HELD)
            continue;
        entry->holders[count++] = m;
        if (entry->owned && m == sub->places[0] >> 32) {
            entry->holders[count - 1] = entry->holders[0];
            entry->holders[0] = m;
        }
    }
    entry->holder_count = count;
}

static bool cut(request_fanout *fanout, const emlio_shard_map *map)
{
    size_t groups = sort_places(fanout, map);
    fanout->subs = calloc(groups, sizeof *fanout->subs);
    fanout->holders = calloc(groups * map->members, sizeof *fanout->holders);
    fanout->refused = calloc(groups * map->members, sizeof *fanout->refused);
    if (!fanout->subs || !fanout->holders || !fanout->refused)
        return false;
    for (uint32_t first = 0, end = 1; fanout->count < groups; first = end++) {
        while (end < fanout->whole->count && !begins_group(fanout->places, end))
            end++;
        size_t row = fanout->count * map->members;
        subrequest *sub = &fanout->subs[fanout->count++];
        *sub = (subrequest){.entry.holders = fanout->holders + row,
                            .fanout = fanout,
                            .places = fanout->places + first,
                            .count = end - first,
                            .refused = fanout->refused + row};
        describe(sub, map);
    }
    fanout->unsettled = fanout->count;
    return true;
}

static void free_fanout(request_fanout *fanout)
{
    emlio_list_remove(&fanout->link);
    free(fanout->subs);
    free(fanout->holders);
    free(fanout->refused);
    emlio_strvec_free(&fanout->names);
    emlio_bytes_free(&fanout->crops);
    free(fanout);
}

static request_fanout *new_fanout(emlio_request *whole, const emlio_shard_map *map)
{
    request_fanout *fanout = calloc(1, sizeof *fanout + whole->count * sizeof *fanout->places);
    if (!fanout)
        return NULL;
    fanout->whole = whole;
    emlio_list_init(&fanout->link);
    emlio_list_init(&fanout->attempts);
    emlio_bytes_add(&fanout->crops, whole->selection->crops.data, whole->selection->crops.size);
    if (fanout->crops.failed || !emlio_strvec_add_all(&fanout->names, whole->selection->names) ||
        !cut(fanout, map)) {
        free_fanout(fanout);
        return NULL;
    }
    fanout->selection = *whole->selection;
    fanout->selection.names = emlio_strvec_view(&fanout->names);
    fanout->selection.crops = emlio_bytes_span(&fanout->crops);
    return fanout;
}

/* Moves what the request lacks, or has only damaged, out of an attempt that succeeded. Returns
 * whether all the subrequest's samples are now valid. */
static bool deliver(read_attempt *attempt)
{
    subrequest *sub = attempt->sub;
    bool valid = true;
    for (uint32_t i = 0; i < sub->count; i++) {
        emlio_sample *kept = sample_of(sub, i), *brought = &attempt->items[i];
        if (!sub->answered || (kept->damaged && !brought->damaged)) {
            emlio_samples_release(kept, 1);
            brought->shard = kept->shard;
            *kept = *brought;
            brought->buffer = NULL;
        }
        valid &= !kept->damaged;
    }
    sub->answered = true;
    return valid;
}

static void attempt_ended(emlio_request *request, const emlio_error *failure)
{
    read_attempt *attempt = EMLIO_CONTAINER(request, read_attempt, request);
    if (failure)
        attempt->failure = *failure;
    emlio_mailbox_post(attempt->mailbox, &request->task.link);
}

static bool send_attempt(void *context, emlio_balancer_entry *entry, uint32_t holder)
{
    router *self = context;
    subrequest *sub = EMLIO_CONTAINER(entry, subrequest, entry);
    read_attempt *attempt = calloc(1, sizeof *attempt + sub->count * sizeof(emlio_sample));
    if (!attempt)
        return false;
    attempt->request = (emlio_request){.selection = &sub->fanout->selection,
                                       .items = attempt->items,
                                       .count = sub->count,
                                       .complete = attempt_ended};
    attempt->sub = sub;
    attempt->member = holder;
    attempt->mailbox = &self->mailbox;
    for (uint32_t i = 0; i < sub->count; i++) {
        attempt->items[i].shard =
            emlio_shard_map_holders(&self->map, sample_of(sub, i)->shard)[holder];
        attempt->items[i].record = sample_of(sub, i)->record;
        attempt->items[i].draw_key = sample_of(sub, i)->draw_key;
    }
    emlio_list_append(&sub->fanout->attempts, &attempt->link);
    if (entry->asked > 0)
        atomic_fetch_add(&self->hedged_bytes, entry->bytes);
    emlio_source_submit(self->members[holder].source, &attempt->request);
    return true;
}

static void withdraw(router *self, subrequest *sub)
{
    emlio_balancer_remove(&sub->entry);
    self->unsure -= sub->settle_at != 0;
    sub->settle_at = 0;
    sub->settled = true;
}

static void complete(request_fanout *fanout, const emlio_error *failure)
{
    emlio_request *whole = fanout->whole;
    fanout->whole = NULL;
    whole->answered = failure ? 0 : whole->count;
    whole->complete(whole, failure);
}

static void cancel_attempts(router *self, request_fanout *fanout)
{
    for (uint32_t i = 0; i < fanout->count; i++)
        withdraw(self, &fanout->subs[i]);
    EMLIO_LIST_EACH (link, &fanout->attempts) {
        read_attempt *attempt = EMLIO_CONTAINER(link, read_attempt, link);
        emlio_source_cancel(self->members[attempt->member].source, &attempt->request);
    }
}

static void abandon(router *self, request_fanout *fanout, const emlio_error *failure)
{
    cancel_attempts(self, fanout);
    if (fanout->whole)
        complete(fanout, failure);
}

/* Its other attempts go on: their bytes are on the way, and timing them shows who is slow. */
static void settle(router *self, subrequest *sub)
{
    withdraw(self, sub);
    if (--sub->fanout->unsettled == 0)
        complete(sub->fanout, NULL);
}

static void free_if_done(request_fanout *fanout)
{
    if (!fanout->whole && emlio_list_empty(&fanout->attempts))
        free_fanout(fanout);
}

static void take_refusal(router *self, read_attempt *attempt)
{
    subrequest *sub = attempt->sub;
    sub->refusers += !sub->refused[attempt->member];
    sub->refused[attempt->member] = true;
    if (sub->refusers == sub->entry.holder_count && sub->entry.out == 0)
        abandon(self, sub->fanout, &attempt->failure);
    else
        emlio_balancer_ask_again(self->balancer, &sub->entry, attempt->member);
}

static void take_answer(router *self, read_attempt *attempt, int64_t now)
{
    subrequest *sub = attempt->sub;
    bool last = sub->entry.out == 0 && sub->entry.asked == sub->entry.holder_count;
    bool valid = attempt->failure.status == EMLIO_OK && deliver(attempt);
    if (valid || (last && sub->answered)) {
        settle(self, sub);
    } else if (!sub->answered) {
        take_refusal(self, attempt);
    } else if (sub->settle_at == 0) {
        sub->settle_at = now + OTHER_REPLICA_TIMEOUT;
        self->unsure++;
    }
}

static void compare_checksums(router *self, const read_attempt *attempt)
{
    const subrequest *sub = attempt->sub;
    for (uint32_t i = 0; i < sub->count && self->conflict.status == EMLIO_OK; i++) {
        uint32_t shard = sample_of(sub, i)->shard;
        uint64_t shown = attempt->items[i].checksum, *first = &self->map.checksums[shard];
        *first = *first ? *first : shown;
        if (shown && shown != *first)
            emlio_shard_map_refuse_copies(self->map.manifest.shards[shard].name,
                                          self->members[attempt->member].source->name,
                                          "another replica", &self->conflict);
    }
}

static void take_attempt(router *self, read_attempt *attempt, int64_t now)
{
    request_fanout *fanout = attempt->sub->fanout;
    emlio_status status = attempt->failure.status;
    emlio_attempt_result result = EMLIO_ATTEMPT_ANSWERED;
    if (status != EMLIO_OK)
        result = status == EMLIO_ECANCELED ? EMLIO_ATTEMPT_CANCELED : EMLIO_ATTEMPT_REFUSED;
    emlio_balancer_ended(self->balancer, &attempt->sub->entry, attempt->member, result, now);
    if (status == EMLIO_OK && fanout->whole && attempt->sub->entry.holder_count > 1)
        compare_checksums(self, attempt);
    if (self->conflict.status != EMLIO_OK)
        abandon(self, fanout, &self->conflict);
    if (!attempt->sub->settled)
        take_answer(self, attempt, now);
    emlio_list_remove(&attempt->link);
    emlio_samples_release(attempt->items, attempt->request.count);
    free(attempt);
    free_if_done(fanout);
}

static void take_request(router *self, emlio_request *request)
{
    request_fanout *fanout = new_fanout(request, &self->map);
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
    EMLIO_LIST_EACH (link, &self->fanouts) {
        request_fanout *fanout = EMLIO_CONTAINER(link, request_fanout, link);
        if (all || (fanout->whole && atomic_load(&fanout->whole->canceled)))
            abandon(self, fanout, &(emlio_error){EMLIO_ECANCELED, "canceled"});
        free_if_done(fanout);
    }
}

static void settle_overdue(router *self, int64_t now)
{
    EMLIO_LIST_EACH (link, &self->fanouts) {
        request_fanout *fanout = EMLIO_CONTAINER(link, request_fanout, link);
        for (subrequest *sub = fanout->subs; sub < fanout->subs + fanout->count; sub++)
            if (sub->settle_at != 0 && now >= sub->settle_at)
                settle(self, sub);
        free_if_done(fanout);
    }
}

/* Requests that are under way were cut up among the earlier holders, who may all be dead. */
static void cut_again(router *self)
{
    emlio_link earlier;
    emlio_list_init(&earlier);
    emlio_list_move(&earlier, &self->fanouts);
    for (emlio_link *link; (link = emlio_list_pop(&earlier));) {
        request_fanout *fanout = EMLIO_CONTAINER(link, request_fanout, link);
        emlio_list_append(&self->fanouts, link);
        cancel_attempts(self, fanout);
        if (fanout->whole)
            take_request(self, fanout->whole);
        fanout->whole = NULL;
        free_if_done(fanout);
    }
}

static bool admit_if_arrived(router *self, uint32_t number)
{
    router_member *m = &self->members[number];
    emlio_source_opening opening;
    if (m->checked || !emlio_source_wait_open(m->source, 0, &opening))
        return false;
    emlio_status rc = emlio_shard_map_check(&self->map, m->source->manifest, &m->why);
    if (rc == EMLIO_ENOMEM ||
        (rc == EMLIO_OK && !emlio_shard_map_admit(&self->map, number, m->source->manifest)))
        return false;
    m->checked = true;
    self->absent--;
    if (rc != EMLIO_OK)
        atomic_store(&m->rejected, true);
    return rc == EMLIO_OK;
}

/* A daemon that is lost owns nothing, which sends its share to those who have the copies. */
static void review_owner(router *self, uint32_t number, int64_t now)
{
    const router_member *m = &self->members[number];
    bool owns = m->checked && !atomic_load(&m->rejected) &&
                !emlio_balancer_is_lost(self->balancer, number, now);
    const char *name = owns ? emlio_manifest_member(m->source->manifest) : NULL;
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
        emlio_balancer_set_link(self->balancer, i, health.rtt, health.daemons_down > 0);
        if (self->map.seeds)
            review_owner(self, i, now);
    }
    if (admitted)
        cut_again(self);
    if (self->unsure > 0)
        settle_overdue(self, now);
}

static void *run(void *argument)
{
    router *self = argument;
    emlio_mail mail = {0};
    for (bool ticking = false; !mail.stop || !emlio_list_empty(&self->fanouts);) {
        emlio_mailbox_take(&self->mailbox, ticking ? emlio_now() + TICK : INT64_MAX, &mail);
        int64_t now = emlio_now();
        if (now >= self->review_at)
            review(self, now);
        for (emlio_link *link; (link = emlio_list_pop(&mail.messages));) {
            emlio_request *request = EMLIO_CONTAINER(link, emlio_request, task.link);
            if (request->source == &self->source)
                take_request(self, request);
            else
                take_attempt(self, EMLIO_CONTAINER(request, read_attempt, request), now);
        }
        if (mail.cancels)
            drop_canceled(self, mail.stop);
        ticking = emlio_balancer_step(self->balancer, now) || self->unsure > 0 ||
                  (self->absent > 0 && !emlio_list_empty(&self->fanouts));
    }
    return NULL;
}

static void router_submit(emlio_source *source, emlio_request *request)
{
    emlio_mailbox_post(&((router *)source)->mailbox, &request->task.link);
}

static void router_notice_cancels(emlio_source *source)
{
    emlio_mailbox_post_cancels(&((router *)source)->mailbox, false);
}

/* The failure names every daemon that is down, since any of them may be the one that is missed. */
static void router_health(emlio_source *source, emlio_source_health *sum)
{
    router *self = (router *)source;
    for (const router_member *m = self->members; m < self->members + self->map.members; m++) {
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
    sum->hedged_bytes += atomic_load(&self->hedged_bytes);
}

static void free_own(router *self)
{
    free(self->balancer);
    emlio_mailbox_destroy(&self->mailbox);
    free(self->name);
    free(self);
}

static void router_free(emlio_source *source)
{
    router *self = (router *)source;
    emlio_mailbox_post_cancels(&self->mailbox, true);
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
    router *self = calloc(1, sizeof *self + map->members * sizeof(router_member));
    if (!self)
        return emlio_fail_memory(err);
    self->name = strdup(name);
    self->source =
        (emlio_source){.ops = &router_ops, .manifest = &self->map.manifest, .name = self->name};
    self->map = *map;
    self->map.in_use = true;
    self->balancer = emlio_balancer_new(map->members, send_attempt, self);
    for (size_t m = 0; m < map->members; m++) {
        self->members[m] =
            (router_member){.source = members[m], .checked = members[m]->manifest && !map->seeds};
        self->absent += !self->members[m].checked;
    }
    emlio_list_init(&self->fanouts);
    emlio_mailbox_init(&self->mailbox, -1);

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
