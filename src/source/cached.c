/* A request becomes a job, whose samples are divided into subrequests, one for each route: RAM, the
 * disk, a peer or the origin. What a subrequest does not bring is routed again, without that tier.
 * A sample that is being fetched into the cache is not asked for twice: later subrequests wait.
 *
 * The origin's and the peers' threads only hand a subrequest back to a thread pool, so they can be
 * called with the lock held. Requests are completed without it. */
#include "source/cached.h"

#include "base/clock.h"
#include "base/hashmap.h"
#include "base/thread.h"
#include "base/vec.h"
#include "cache/rate_estimator.h"

enum {
    MAX_THREADS = 4
};

/* In the order in which a job's subrequests start. A peer's route is TO_PEER plus its rank. */
enum route {
    TO_FILL, /* the origin, for whole samples that are then cached */
    TO_ORIGIN,
    TO_DISK,
    TO_RAM,
    TO_WAIT,
    TO_NOWHERE,
    TO_PEER
};

typedef struct cached {
    emlio_source source, for_peers;
    emlio_cached_source_setup setup;
    emlio_selection whole;
    double share; /* of the stored bytes that are selected */
    emlio_inverse_partition ownership;
    emlio_rank_peers *peers;
    emlio_thread_pool *threads, *disk_threads;
    emlio_task cancel_task;
    atomic_bool cancel_pending;
    atomic_uint_fast64_t epoch, progress, bytes_from[EMLIO_TIERS];

    pthread_mutex_t lock;
    emlio_link subrequests; /* that are with the origin or a peer, or wait */
    emlio_hashmap fills;    /* for each sample, the subrequest that is fetching it into the cache */
    uint64_t outstanding;
    emlio_rate_estimator origin_rate, disk_rate, peer_rates[];
} cached;

typedef struct cache_job {
    cached *self;
    emlio_request *request;
    bool from_peer; /* a peer asks, not this rank's loader */
    uint64_t epoch;
    atomic_uint subrequests;
    atomic_bool failed;
    emlio_error failure;
} cache_job;

/* One sample of a job. */
typedef struct job_sample {
    uint64_t sample;
    uint32_t route, place, owner; /* `place` in the request; the rank that owns it */
    bool admitted;                /* it is to be cached */
} job_sample;

typedef struct tier_request {
    emlio_peer_query query;
    emlio_task task;
    emlio_link link, waiting, waiters;
    cache_job *job;
    uint32_t route;
    unsigned tried; /* a bit for each tier that its samples are not to be asked of again */
    bool admitted;  /* some of them */
    uint64_t bytes;
    job_sample *entries;
    emlio_sample items[];
} tier_request;

static void dispatch(cache_job *j, job_sample *entries, uint32_t count, unsigned tried);

static emlio_tier tier_of(uint32_t route)
{
    if (route == TO_RAM)
        return EMLIO_TIER_RAM;
    if (route == TO_DISK)
        return EMLIO_TIER_DISK;
    return route >= TO_PEER ? EMLIO_TIER_PEER : EMLIO_TIER_ORIGIN;
}

static emlio_rate_estimator *rate_of(cached *self, uint32_t route)
{
    if (route >= TO_PEER)
        return &self->peer_rates[route - TO_PEER];
    if (route == TO_DISK)
        return &self->disk_rate;
    return route <= TO_ORIGIN ? &self->origin_rate : NULL;
}

static uint64_t size_of(const cached *self, const emlio_sample *sample)
{
    return emlio_shard_expected_size(&self->source.manifest->shards[sample->shard], self->share) +
           1;
}

static bool is_owned(const cache_job *j, const job_sample *e)
{
    return j->from_peer || e->owner == j->self->setup.plan->rank;
}

static void plan_admission(const cache_job *j, emlio_cache_admission *admission)
{
    const emlio_cached_source_setup *setup = &j->self->setup;
    emlio_sample_cache_admission(setup->cache, setup->plan, j->epoch, !setup->peers, admission);
}

static void fail(cache_job *j, const emlio_error *failure)
{
    if (!atomic_exchange(&j->failed, true))
        j->failure = *failure;
}

static void release_job(cache_job *j)
{
    if (atomic_fetch_sub(&j->subrequests, 1) > 1)
        return;
    j->request->complete(j->request, atomic_load(&j->failed) ? &j->failure : NULL);
    free(j);
}

static void read_own_tier(tier_request *sub)
{
    emlio_request *request = &sub->query.request;
    for (; request->answered < request->count && !atomic_load(&sub->job->request->canceled);
         request->answered++) {
        emlio_sample *sample = &sub->items[request->answered];
        sample->damaged =
            !emlio_sample_cache_get(sub->job->self->setup.cache, tier_of(sub->route), sample);
    }
}

/* Moves what the subrequest has brought into the request. Returns how many entries are left. */
static uint32_t deliver(tier_request *sub)
{
    cache_job *j = sub->job;
    emlio_tier tier = tier_of(sub->route);
    emlio_cache_admission admission;
    if (sub->query.request.answered > 0 && sub->route != TO_ORIGIN)
        plan_admission(j, &admission);
    uint32_t left = 0;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < sub->query.request.count; i++) {
        emlio_sample *sample = &sub->items[i];
        /* Only the origin's verdict makes a sample bad. */
        if (i >= sub->query.request.answered || (sample->damaged && tier != EMLIO_TIER_ORIGIN)) {
            emlio_samples_release(sample, 1);
            sub->entries[left++] = sub->entries[i];
            continue;
        }
        if (!sample->damaged && (sub->entries[i].admitted || tier <= EMLIO_TIER_DISK) &&
            sub->route != TO_ORIGIN)
            emlio_sample_cache_offer(j->self->setup.cache, &admission, sample,
                                     is_owned(j, &sub->entries[i]), tier);
        bytes += sample->size;
        j->request->items[sub->entries[i].place] = *sample;
    }
    if (!j->from_peer || tier == EMLIO_TIER_ORIGIN)
        atomic_fetch_add(&j->self->bytes_from[tier], bytes);
    atomic_fetch_add(&j->self->progress, !j->from_peer && left < sub->query.request.count);
    return left;
}

static void retire(cached *self, tier_request *sub, int64_t ended_at)
{
    pthread_mutex_lock(&self->lock);
    emlio_list_remove(&sub->link);
    emlio_rate_estimator *rate = rate_of(self, sub->route);
    if (rate) {
        bool answered = sub->query.request.answered > 0;
        int64_t excused = answered ? sub->query.excused : INT64_MAX / 2;
        emlio_rate_end(rate, sub->bytes, answered, excused, EMLIO_MAX(ended_at, rate->since));
        self->outstanding -= sub->bytes;
    }
    for (uint32_t i = 0; sub->route == TO_FILL && i < sub->query.request.count; i++)
        if (emlio_hashmap_get(&self->fills, sub->entries[i].sample).pointer == sub)
            emlio_hashmap_remove(&self->fills, sub->entries[i].sample);
    for (emlio_link *link; (link = emlio_list_pop(&sub->waiters));)
        emlio_thread_pool_submit(self->threads,
                                 &EMLIO_CONTAINER(link, tier_request, waiting)->task);
    pthread_mutex_unlock(&self->lock);
}

static void finish(emlio_task *task, unsigned worker)
{
    (void)worker;
    tier_request *sub = EMLIO_CONTAINER(task, tier_request, task);
    cache_job *j = sub->job;
    if (sub->route == TO_RAM || sub->route == TO_DISK)
        read_own_tier(sub);
    int64_t ended_at = emlio_now();
    uint32_t left = deliver(sub);
    retire(j->self, sub, ended_at);
    if (left > 0)
        dispatch(j, sub->entries, left,
                 sub->tried | (sub->route == TO_WAIT ? 0 : 1U << tier_of(sub->route)));
    free(sub);
    release_job(j);
}

static void on_reply(emlio_request *request, const emlio_error *failure)
{
    tier_request *sub = EMLIO_CONTAINER(request, tier_request, query.request);
    cached *self = sub->job->self;
    if (failure) {
        fail(sub->job, failure);
        request->answered = 0;
    }
    emlio_thread_pool_submit(
        sub->admitted && self->disk_threads ? self->disk_threads : self->threads, &sub->task);
}

static tier_request *new_tier_request(cache_job *j, const job_sample *entries, uint32_t count,
                                      unsigned tried)
{
    tier_request *sub =
        calloc(1, sizeof *sub + count * (sizeof(emlio_sample) + sizeof(job_sample)));
    if (!sub)
        return NULL;
    sub->job = j;
    sub->route = entries->route;
    sub->tried = tried;
    sub->task.run = finish;
    sub->entries = memcpy(sub->items + count, entries, count * sizeof *entries);
    emlio_list_init(&sub->link);
    emlio_list_init(&sub->waiting);
    emlio_list_init(&sub->waiters);
    for (uint32_t i = 0; i < count; i++) {
        const emlio_sample *sample = &j->request->items[entries[i].place];
        sub->items[i] = (emlio_sample){
            .shard = sample->shard, .record = sample->record, .draw_key = sample->draw_key};
        sub->bytes += size_of(j->self, sample);
        sub->admitted |= entries[i].admitted;
    }
    emlio_request *request = &sub->query.request;
    request->selection = sub->route == TO_ORIGIN ? j->request->selection : &j->self->whole;
    request->items = sub->items;
    request->count = count;
    request->complete = on_reply;
    atomic_fetch_add(&j->subrequests, 1);
    return sub;
}

/* Under the lock. */
static void start(cached *self, tier_request *sub, int64_t now)
{
    emlio_request *request = &sub->query.request;
    if (rate_of(self, sub->route)) {
        emlio_rate_begin(rate_of(self, sub->route), sub->bytes, now);
        self->outstanding += sub->bytes;
    }
    if (sub->route == TO_RAM || sub->route == TO_DISK) {
        emlio_thread_pool_submit(sub->route == TO_RAM ? self->threads : self->disk_threads,
                                 &sub->task);
        return;
    }
    emlio_list_append(&self->subrequests, &sub->link);
    if (sub->route == TO_WAIT) {
        tier_request *fetcher = emlio_hashmap_get(&self->fills, sub->entries->sample).pointer;
        if (fetcher)
            emlio_list_append(&fetcher->waiters, &sub->waiting);
        else
            emlio_thread_pool_submit(self->threads, &sub->task);
    } else if (sub->route >= TO_PEER) {
        sub->query.rank = sub->route - TO_PEER;
        emlio_rank_peers_ask(self->peers, &sub->query);
    } else {
        for (uint32_t i = 0; sub->route == TO_FILL && i < request->count; i++)
            emlio_hashmap_put(&self->fills, sub->entries[i].sample, emlio_hashmap_pointer(sub));
        emlio_source_submit(self->setup.origin, request);
    }
}

/* Under the lock, so that a sample that was just cached is either found or still being filled. */
static uint32_t choose_route(cache_job *j, const job_sample *e, unsigned tried, int64_t allowance,
                             int64_t now)
{
    cached *self = j->self;
    const emlio_sample *sample = &j->request->items[e->place];
    uint64_t size = size_of(self, sample);
    if (!(tried & 1U << EMLIO_TIER_RAM) &&
        emlio_sample_cache_has(self->setup.cache, EMLIO_TIER_RAM, sample))
        return TO_RAM;
    bool on_disk = !(tried & 1U << EMLIO_TIER_DISK) &&
                   emlio_sample_cache_has(self->setup.cache, EMLIO_TIER_DISK, sample);
    if (on_disk && emlio_rate_suffices(&self->disk_rate, size, allowance, now))
        return TO_DISK;
    if (!is_owned(j, e) && self->peers && !(tried & 1U << EMLIO_TIER_PEER) &&
        emlio_rank_peers_usable(self->peers, e->owner) &&
        emlio_rate_suffices(&self->peer_rates[e->owner], size, allowance, now))
        return TO_PEER + e->owner;
    if (emlio_hashmap_get(&self->fills, e->sample).pointer)
        return TO_WAIT;
    if (e->admitted && !on_disk)
        return TO_FILL;
    return j->from_peer ? TO_NOWHERE : TO_ORIGIN;
}

static int by_route(const void *left, const void *right)
{
    const job_sample *a = left, *b = right;
    return a->route != b->route ? EMLIO_COMPARE(a->route, b->route)
                                : EMLIO_COMPARE(a->sample, b->sample);
}

/* Where samples are drawn with replacement, one request may have the same twice. */
static void sort_by_route(job_sample *entries, uint32_t count)
{
    qsort(entries, count, sizeof *entries, by_route);
    bool repeats = false;
    for (uint32_t i = 1; i < count && entries[i].route == TO_FILL; i++) {
        repeats |= entries[i].sample == entries[i - 1].sample;
        entries[i].route = entries[i].sample == entries[i - 1].sample ? TO_WAIT : TO_FILL;
    }
    if (repeats)
        qsort(entries, count, sizeof *entries, by_route);
}

/* Finds out which of the samples that RAM lacks are to be cached. */
static void decide_admission(cache_job *j, job_sample *entries, uint32_t count)
{
    emlio_sample_cache *cache = j->self->setup.cache;
    emlio_cache_admission admission;
    admission.plan = NULL;
    for (job_sample *e = entries; e < entries + count; e++) {
        const emlio_sample *sample = &j->request->items[e->place];
        e->admitted = false;
        if (emlio_sample_cache_has(cache, EMLIO_TIER_RAM, sample))
            continue;
        if (!admission.plan) {
            emlio_sample_cache_rescan(cache);
            plan_admission(j, &admission);
        }
        e->admitted = emlio_sample_cache_wants(cache, &admission, sample, is_owned(j, e));
    }
}

/* Under the lock. */
static void start_subrequests(cache_job *j, job_sample *entries, uint32_t count, unsigned tried)
{
    cached *self = j->self;
    int64_t now = emlio_now();
    int64_t allowance = emlio_rate_allowance(&self->origin_rate, self->outstanding, now);
    for (uint32_t i = 0; i < count; i++)
        entries[i].route = choose_route(j, &entries[i], tried, allowance, now);
    sort_by_route(entries, count);
    for (uint32_t first = 0, end = 1; first < count; first = end++) {
        if (entries[first].route == TO_NOWHERE) {
            j->request->items[entries[first].place].damaged = true;
            continue;
        }
        while (end < count && entries[end].route == entries[first].route &&
               entries[end].route != TO_WAIT)
            end++;
        tier_request *sub = new_tier_request(j, entries + first, end - first, tried);
        if (sub)
            start(self, sub, now);
        else
            fail(j, &(emlio_error){EMLIO_ENOMEM, "out of memory"});
    }
}

static void dispatch(cache_job *j, job_sample *entries, uint32_t count, unsigned tried)
{
    decide_admission(j, entries, count);
    pthread_mutex_lock(&j->self->lock);
    if (atomic_load(&j->request->canceled))
        fail(j, &(emlio_error){EMLIO_ECANCELED, "canceled"});
    if (!atomic_load(&j->failed))
        start_subrequests(j, entries, count, tried);
    pthread_mutex_unlock(&j->self->lock);
}

/* The peers' source is freed with the other, so it has no `free`. */
static cached *cached_of(emlio_source *source)
{
    return source->ops->free ? (cached *)source : EMLIO_CONTAINER(source, cached, for_peers);
}

static void begin_job(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_request *request = EMLIO_CONTAINER(task, emlio_request, task);
    cached *self = cached_of(request->source);
    cache_job *j = malloc(sizeof *j);
    job_sample *entries = calloc(request->count, sizeof *entries);
    if (!j || !entries) {
        free(j);
        free(entries);
        request->complete(request, &(emlio_error){EMLIO_ENOMEM, "out of memory"});
        return;
    }
    bool from_peer = request->source == &self->for_peers;
    if (!from_peer)
        atomic_store(&self->epoch, request->epoch);
    *j = (cache_job){.self = self,
                     .request = request,
                     .from_peer = from_peer,
                     .epoch = atomic_load(&self->epoch),
                     .subrequests = 1};
    uint64_t enough = request->enough_bytes ? request->enough_bytes : UINT64_MAX;
    for (uint64_t bytes = 0; request->answered < request->count && bytes < enough;) {
        const emlio_sample *sample = &request->items[request->answered];
        uint64_t number = emlio_sample_number(sample, self->source.manifest);
        entries[request->answered] =
            (job_sample){.sample = number,
                         .place = request->answered,
                         .owner = emlio_rank_of_sample(&self->ownership, number)};
        bytes += size_of(self, sample);
        request->answered++;
    }
    dispatch(j, entries, request->answered, 0);
    free(entries);
    release_job(j);
}

static void cached_submit(emlio_source *source, emlio_request *request)
{
    request->task.run = begin_job;
    emlio_thread_pool_submit(cached_of(source)->threads, &request->task);
}

static void pass_on_cancels(emlio_task *task, unsigned worker)
{
    (void)worker;
    cached *self = EMLIO_CONTAINER(task, cached, cancel_task);
    atomic_store(&self->cancel_pending, false);
    pthread_mutex_lock(&self->lock);
    EMLIO_LIST_EACH (link, &self->subrequests) {
        tier_request *sub = EMLIO_CONTAINER(link, tier_request, link);
        if (!atomic_load(&sub->job->request->canceled))
            continue;
        if (sub->route <= TO_ORIGIN) {
            emlio_source_cancel(self->setup.origin, &sub->query.request);
        } else if (sub->route >= TO_PEER) {
            atomic_store(&sub->query.request.canceled, true);
        } else if (!emlio_list_empty(&sub->waiting)) {
            emlio_list_remove(&sub->waiting);
            emlio_thread_pool_submit(self->threads, &sub->task);
        }
    }
    if (self->peers)
        emlio_rank_peers_notice_cancels(self->peers);
    pthread_mutex_unlock(&self->lock);
}

static void cached_notice_cancels(emlio_source *source)
{
    cached *self = cached_of(source);
    if (!atomic_exchange(&self->cancel_pending, true))
        emlio_thread_pool_submit(self->threads, &self->cancel_task);
}

static void cached_health(emlio_source *source, emlio_source_health *health)
{
    cached *self = cached_of(source);
    emlio_source_report(self->setup.origin, health);
    pthread_mutex_lock(&self->lock);
    bool with_peers = self->outstanding > self->origin_rate.backlog + self->disk_rate.backlog;
    /* A wait for a peer ends by itself, and must not end in the loader's timeout first. */
    bool excused = with_peers && self->origin_rate.backlog == 0;
    pthread_mutex_unlock(&self->lock);
    health->progress += atomic_fetch_add(&self->progress, excused) + excused;
}

static void cached_free(emlio_source *source)
{
    cached *self = (cached *)source;
    emlio_cached_source_leave(source);
    emlio_thread_pool_free(self->disk_threads);
    emlio_thread_pool_free(self->threads);
    emlio_hashmap_free(&self->fills);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static const emlio_source_ops own_ops = {.submit = cached_submit,
                                         .notice_cancels = cached_notice_cancels,
                                         .health = cached_health,
                                         .free = cached_free};
static const emlio_source_ops peer_ops = {
    .submit = cached_submit, .notice_cancels = cached_notice_cancels, .health = cached_health};

static int64_t allowance_for_peers(void *context)
{
    cached *self = context;
    pthread_mutex_lock(&self->lock);
    int64_t allowance = emlio_rate_allowance(&self->origin_rate, self->outstanding, emlio_now());
    pthread_mutex_unlock(&self->lock);
    return allowance;
}

emlio_status emlio_cached_source_new(const emlio_cached_source_setup *setup, emlio_source **out,
                                     emlio_error *err)
{
    size_t peer_count = setup->peers ? setup->peers->count : 0;
    cached *self = calloc(1, sizeof *self + peer_count * sizeof(emlio_rate_estimator));
    if (!self)
        return emlio_fail_memory(err);
    self->source = (emlio_source){&own_ops, setup->origin->manifest, setup->origin->name};
    self->for_peers = (emlio_source){&peer_ops, setup->origin->manifest, setup->origin->name};
    self->setup = *setup;
    self->share = emlio_selected_share(self->source.manifest, setup->selection);
    self->whole = *setup->selection;
    self->whole.crops = (emlio_span){0};
    self->ownership = emlio_ownership_of(setup->plan);
    self->cancel_task.run = pass_on_cancels;
    pthread_mutex_init(&self->lock, NULL);
    emlio_list_init(&self->subrequests);
    emlio_status rc = emlio_thread_pool_new("emlio-cache", EMLIO_MIN(setup->threads, MAX_THREADS),
                                            &self->threads, err);
    if (rc == EMLIO_OK && emlio_sample_cache_has_disk(setup->cache))
        rc = emlio_thread_pool_new("emlio-disk", emlio_storage_threads(), &self->disk_threads, err);
    if (rc == EMLIO_OK && setup->peers) {
        emlio_rank_peers_setup peers = *setup->peers;
        peers.allowance = allowance_for_peers;
        peers.context = self;
        rc = emlio_rank_peers_new(&peers, &self->peers, err);
    }
    if (rc != EMLIO_OK) {
        cached_free(&self->source);
        return rc;
    }
    *out = &self->source;
    return EMLIO_OK;
}

emlio_source *emlio_cached_source_for_peers(emlio_source *source)
{
    return &cached_of(source)->for_peers;
}

emlio_rank_peers *emlio_cached_source_peers(emlio_source *source)
{
    return cached_of(source)->peers;
}

void emlio_cached_source_leave(emlio_source *source)
{
    cached *self = cached_of(source);
    pthread_mutex_lock(&self->lock);
    emlio_rank_peers *peers = self->peers;
    self->peers = NULL;
    pthread_mutex_unlock(&self->lock);
    emlio_rank_peers_free(peers);
}

void emlio_cached_source_report(emlio_source *source, uint64_t bytes_from[EMLIO_TIERS])
{
    for (size_t i = 0; i < EMLIO_TIERS; i++)
        bytes_from[i] = atomic_load(&cached_of(source)->bytes_from[i]);
}
