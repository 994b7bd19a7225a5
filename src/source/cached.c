/* A request becomes a job, whose items are dealt out into legs, one for each place that is asked.
 * What a leg does not bring is dealt out again, with that place left out. A sample that is on its
 * way from the origin, to be kept, is not asked for twice: later legs wait for that one.
 *
 * The origin's and the peers' threads only hand a leg back to a crew, so they can be called with
 * the lock held. Requests are completed without it. */
#include "source/cached.h"

#include "base/clock.h"
#include "base/hashmap.h"
#include "base/thread.h"
#include "cache/rate_estimator.h"

enum {
    MOST_THREADS = 4
};

/* In the order in which a job's legs are started. A peer's way is TO_PEER plus its rank. */
enum way {
    TO_KEEP,
    TO_ORIGIN,
    TO_DISK,
    TO_RAM,
    TO_WAIT,
    TO_NOWHERE,
    TO_PEER
};

typedef struct cached {
    emlio_source source, guests;
    emlio_cached_source_setup setup;
    emlio_selection whole;
    emlio_inverse_partition homes;
    emlio_rank_peers *peers;
    emlio_thread_pool *crew, *disk_crew;
    emlio_task sweep;
    atomic_bool sweeping;
    atomic_uint_fast64_t epoch, progress, bytes_from[EMLIO_TIERS];

    pthread_mutex_t lock;
    emlio_link legs;      /* that are with the origin or a peer, or wait */
    emlio_hashmap coming; /* for each sample, the leg that is fetching it to be kept */
    uint64_t outstanding;
    emlio_rate_estimator origin_pace, disk_pace, peer_paces[];
} cached;

typedef struct job {
    cached *self;
    emlio_request *request;
    bool guest;
    uint64_t epoch;
    atomic_uint legs;
    atomic_bool failed;
    emlio_error failure;
} job;

/* One item of a job. */
typedef struct lot {
    uint64_t sample;
    uint32_t way, place, home;
    bool wanted; /* it is to be kept */
} lot;

typedef struct leg {
    emlio_peer_query query;
    emlio_task task;
    emlio_link link, waiting, waiters;
    job *job;
    uint32_t way;
    unsigned tried; /* a bit for each tier that its items are not to be asked of again */
    bool wanted;    /* some of them */
    uint64_t bytes;
    lot *lots;
    emlio_sample items[];
} leg;

static void deal(job *j, lot *lots, uint32_t count, unsigned tried);

static emlio_tier tier_of(uint32_t way)
{
    return way >= TO_PEER   ? EMLIO_TIER_PEER
           : way == TO_RAM  ? EMLIO_TIER_RAM
           : way == TO_DISK ? EMLIO_TIER_DISK
                            : EMLIO_TIER_ORIGIN;
}

static emlio_rate_estimator *pace_of(cached *self, uint32_t way)
{
    return way >= TO_PEER     ? &self->peer_paces[way - TO_PEER]
           : way == TO_DISK   ? &self->disk_pace
           : way <= TO_ORIGIN ? &self->origin_pace
                              : NULL;
}

static uint64_t size_of(const cached *self, const emlio_sample *item)
{
    return emlio_shard_mean_size(&self->source.manifest->shards[item->shard]) + 1;
}

static bool is_at_home(const job *j, const lot *l)
{
    return j->guest || l->home == j->self->setup.plan->rank;
}

static void look_ahead(const job *j, emlio_cache_admission *outlook)
{
    const emlio_cached_source_setup *setup = &j->self->setup;
    emlio_sample_cache_admission(setup->stock, setup->plan, j->epoch, !setup->peers, outlook);
}

static void fail(job *j, const emlio_error *failure)
{
    if (!atomic_exchange(&j->failed, true))
        j->failure = *failure;
}

static void let_go(job *j)
{
    if (atomic_fetch_sub(&j->legs, 1) > 1)
        return;
    j->request->complete(j->request, atomic_load(&j->failed) ? &j->failure : NULL);
    free(j);
}

static void read_own(leg *l)
{
    emlio_request *request = &l->query.request;
    for (; request->answered < request->count && !atomic_load(&l->job->request->canceled);
         request->answered++) {
        emlio_sample *item = &l->items[request->answered];
        item->damaged = !emlio_sample_cache_get(l->job->self->setup.stock, tier_of(l->way), item);
    }
}

/* Moves what the leg has brought into the request. Returns how many lots are left. */
static uint32_t unload(leg *l)
{
    job *j = l->job;
    emlio_tier tier = tier_of(l->way);
    emlio_cache_admission outlook;
    if (l->query.request.answered > 0 && l->way != TO_ORIGIN)
        look_ahead(j, &outlook);
    uint32_t left = 0;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < l->query.request.count; i++) {
        emlio_sample *item = &l->items[i];
        /* Only the origin's verdict makes a sample bad. */
        if (i >= l->query.request.answered || (item->damaged && tier != EMLIO_TIER_ORIGIN)) {
            emlio_samples_release(item, 1);
            l->lots[left++] = l->lots[i];
            continue;
        }
        if (!item->damaged && (l->lots[i].wanted || tier <= EMLIO_TIER_DISK) && l->way != TO_ORIGIN)
            emlio_sample_cache_offer(j->self->setup.stock, &outlook, item,
                                     is_at_home(j, &l->lots[i]), tier);
        bytes += item->size;
        j->request->items[l->lots[i].place] = *item;
    }
    if (!j->guest || tier == EMLIO_TIER_ORIGIN)
        atomic_fetch_add(&j->self->bytes_from[tier], bytes);
    atomic_fetch_add(&j->self->progress, !j->guest && left < l->query.request.count);
    return left;
}

static void retire(cached *self, leg *l, int64_t ended_at)
{
    pthread_mutex_lock(&self->lock);
    emlio_list_remove(&l->link);
    emlio_rate_estimator *pace = pace_of(self, l->way);
    if (pace) {
        bool answered = l->query.request.answered > 0;
        int64_t excused = answered ? l->query.excused : INT64_MAX / 2;
        emlio_rate_end(pace, l->bytes, answered, excused, EMLIO_MAX(ended_at, pace->since));
        self->outstanding -= l->bytes;
    }
    for (uint32_t i = 0; l->way == TO_KEEP && i < l->query.request.count; i++)
        if (emlio_hashmap_get(&self->coming, l->lots[i].sample).pointer == l)
            emlio_hashmap_remove(&self->coming, l->lots[i].sample);
    for (emlio_link *link; (link = emlio_list_pop(&l->waiters));)
        emlio_thread_pool_submit(self->crew, &EMLIO_CONTAINER(link, leg, waiting)->task);
    pthread_mutex_unlock(&self->lock);
}

static void land(emlio_task *task, unsigned worker)
{
    (void)worker;
    leg *l = EMLIO_CONTAINER(task, leg, task);
    job *j = l->job;
    if (l->way == TO_RAM || l->way == TO_DISK)
        read_own(l);
    int64_t ended_at = emlio_now();
    uint32_t left = unload(l);
    retire(j->self, l, ended_at);
    if (left > 0)
        deal(j, l->lots, left, l->tried | (l->way == TO_WAIT ? 0 : 1U << tier_of(l->way)));
    free(l);
    let_go(j);
}

static void come_back(emlio_request *request, const emlio_error *failure)
{
    leg *l = EMLIO_CONTAINER(request, leg, query.request);
    cached *self = l->job->self;
    if (failure) {
        fail(l->job, failure);
        request->answered = 0;
    }
    emlio_thread_pool_submit(l->wanted && self->disk_crew ? self->disk_crew : self->crew, &l->task);
}

static leg *new_leg(job *j, const lot *lots, uint32_t count, unsigned tried)
{
    leg *l = calloc(1, sizeof *l + count * (sizeof(emlio_sample) + sizeof(lot)));
    if (!l)
        return NULL;
    l->job = j;
    l->way = lots->way;
    l->tried = tried;
    l->task.run = land;
    l->lots = memcpy(l->items + count, lots, count * sizeof *lots);
    emlio_list_init(&l->link);
    emlio_list_init(&l->waiting);
    emlio_list_init(&l->waiters);
    for (uint32_t i = 0; i < count; i++) {
        const emlio_sample *item = &j->request->items[lots[i].place];
        l->items[i] = (emlio_sample){item->shard, item->record, .draw_key = item->draw_key};
        l->bytes += size_of(j->self, item);
        l->wanted |= lots[i].wanted;
    }
    emlio_request *request = &l->query.request;
    request->selection = l->way == TO_ORIGIN ? j->request->selection : &j->self->whole;
    request->items = l->items;
    request->count = count;
    request->complete = come_back;
    atomic_fetch_add(&j->legs, 1);
    return l;
}

/* Under the lock. */
static void start(cached *self, leg *l, int64_t now)
{
    emlio_request *request = &l->query.request;
    if (pace_of(self, l->way)) {
        emlio_rate_begin(pace_of(self, l->way), l->bytes, now);
        self->outstanding += l->bytes;
    }
    if (l->way == TO_RAM || l->way == TO_DISK) {
        emlio_thread_pool_submit(l->way == TO_RAM ? self->crew : self->disk_crew, &l->task);
        return;
    }
    emlio_list_append(&self->legs, &l->link);
    if (l->way == TO_WAIT) {
        leg *fetcher = emlio_hashmap_get(&self->coming, l->lots->sample).pointer;
        if (fetcher)
            emlio_list_append(&fetcher->waiters, &l->waiting);
        else
            emlio_thread_pool_submit(self->crew, &l->task);
    } else if (l->way >= TO_PEER) {
        l->query.rank = l->way - TO_PEER;
        emlio_rank_peers_ask(self->peers, &l->query);
    } else {
        for (uint32_t i = 0; l->way == TO_KEEP && i < request->count; i++)
            emlio_hashmap_put(&self->coming, l->lots[i].sample, emlio_hashmap_pointer(l));
        emlio_source_submit(self->setup.origin, request);
    }
}

/* Under the lock, so that a sample that has just been kept is either found or still coming. */
static uint32_t choose_way(job *j, const lot *l, unsigned tried, int64_t allowance, int64_t now)
{
    cached *self = j->self;
    const emlio_sample *item = &j->request->items[l->place];
    uint64_t size = size_of(self, item);
    if (!(tried & 1U << EMLIO_TIER_RAM) &&
        emlio_sample_cache_has(self->setup.stock, EMLIO_TIER_RAM, item))
        return TO_RAM;
    bool on_disk = !(tried & 1U << EMLIO_TIER_DISK) &&
                   emlio_sample_cache_has(self->setup.stock, EMLIO_TIER_DISK, item);
    if (on_disk && emlio_rate_suffices(&self->disk_pace, size, allowance, now))
        return TO_DISK;
    if (!is_at_home(j, l) && self->peers && !(tried & 1U << EMLIO_TIER_PEER) &&
        emlio_rank_peers_usable(self->peers, l->home) &&
        emlio_rate_suffices(&self->peer_paces[l->home], size, allowance, now))
        return TO_PEER + l->home;
    if (emlio_hashmap_get(&self->coming, l->sample).pointer)
        return TO_WAIT;
    return l->wanted && !on_disk ? TO_KEEP : j->guest ? TO_NOWHERE : TO_ORIGIN;
}

static int by_way(const void *left, const void *right)
{
    const lot *a = left, *b = right;
    if (a->way != b->way)
        return a->way < b->way ? -1 : 1;
    return (a->sample > b->sample) - (a->sample < b->sample);
}

/* Where samples are drawn with replacement, one request may have the same twice. */
static void sort_lots(lot *lots, uint32_t count)
{
    qsort(lots, count, sizeof *lots, by_way);
    bool repeats = false;
    for (uint32_t i = 1; i < count && lots[i].way == TO_KEEP; i++) {
        repeats |= lots[i].sample == lots[i - 1].sample;
        lots[i].way = lots[i].sample == lots[i - 1].sample ? TO_WAIT : TO_KEEP;
    }
    if (repeats)
        qsort(lots, count, sizeof *lots, by_way);
}

/* Finds out which of the lots that RAM lacks are to be kept. */
static void appraise(job *j, lot *lots, uint32_t count)
{
    emlio_sample_cache *stock = j->self->setup.stock;
    emlio_cache_admission outlook;
    outlook.plan = NULL;
    for (lot *l = lots; l < lots + count; l++) {
        const emlio_sample *item = &j->request->items[l->place];
        l->wanted = false;
        if (emlio_sample_cache_has(stock, EMLIO_TIER_RAM, item))
            continue;
        if (!outlook.plan) {
            emlio_sample_cache_rescan(stock);
            look_ahead(j, &outlook);
        }
        l->wanted = emlio_sample_cache_wants(stock, &outlook, item, is_at_home(j, l));
    }
}

/* Under the lock. */
static void start_legs(job *j, lot *lots, uint32_t count, unsigned tried)
{
    cached *self = j->self;
    int64_t now = emlio_now();
    int64_t allowance = emlio_rate_allowance(&self->origin_pace, self->outstanding, now);
    for (uint32_t i = 0; i < count; i++)
        lots[i].way = choose_way(j, &lots[i], tried, allowance, now);
    sort_lots(lots, count);
    for (uint32_t first = 0, end = 1; first < count; first = end++) {
        if (lots[first].way == TO_NOWHERE) {
            j->request->items[lots[first].place].damaged = true;
            continue;
        }
        while (end < count && lots[end].way == lots[first].way && lots[end].way != TO_WAIT)
            end++;
        leg *l = new_leg(j, lots + first, end - first, tried);
        if (l)
            start(self, l, now);
        else
            fail(j, &(emlio_error){EMLIO_ENOMEM, "out of memory"});
    }
}

static void deal(job *j, lot *lots, uint32_t count, unsigned tried)
{
    appraise(j, lots, count);
    pthread_mutex_lock(&j->self->lock);
    if (atomic_load(&j->request->canceled))
        fail(j, &(emlio_error){EMLIO_ECANCELED, "canceled"});
    if (!atomic_load(&j->failed))
        start_legs(j, lots, count, tried);
    pthread_mutex_unlock(&j->self->lock);
}

static cached *cached_of(emlio_source *source);

static void begin_job(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_request *request = EMLIO_CONTAINER(task, emlio_request, task);
    cached *self = cached_of(request->source);
    job *j = malloc(sizeof *j);
    lot *lots = calloc(request->count, sizeof *lots);
    if (!j || !lots) {
        free(j);
        free(lots);
        request->complete(request, &(emlio_error){EMLIO_ENOMEM, "out of memory"});
        return;
    }
    bool guest = request->source == &self->guests;
    if (!guest)
        atomic_store(&self->epoch, request->epoch);
    *j = (job){self, request, guest, atomic_load(&self->epoch), .legs = 1};
    uint64_t enough = request->enough_bytes ? request->enough_bytes : UINT64_MAX;
    for (uint64_t bytes = 0; request->answered < request->count && bytes < enough;) {
        const emlio_sample *item = &request->items[request->answered];
        uint64_t sample = emlio_sample_number(item, self->source.manifest);
        lots[request->answered] = (lot){sample, .place = request->answered,
                                        .home = emlio_rank_of_sample(&self->homes, sample)};
        bytes += size_of(self, item);
        request->answered++;
    }
    deal(j, lots, request->answered, 0);
    free(lots);
    let_go(j);
}

static void cached_submit(emlio_source *source, emlio_request *request)
{
    request->task.run = begin_job;
    emlio_thread_pool_submit(cached_of(source)->crew, &request->task);
}

/* Passes cancellations on to the legs. */
static void sweep(emlio_task *task, unsigned worker)
{
    (void)worker;
    cached *self = EMLIO_CONTAINER(task, cached, sweep);
    atomic_store(&self->sweeping, false);
    pthread_mutex_lock(&self->lock);
    EMLIO_LIST_EACH (link, &self->legs) {
        leg *l = EMLIO_CONTAINER(link, leg, link);
        if (!atomic_load(&l->job->request->canceled))
            continue;
        if (l->way <= TO_ORIGIN) {
            emlio_source_cancel(self->setup.origin, &l->query.request);
        } else if (l->way >= TO_PEER) {
            atomic_store(&l->query.request.canceled, true);
        } else if (!emlio_list_empty(&l->waiting)) {
            emlio_list_remove(&l->waiting);
            emlio_thread_pool_submit(self->crew, &l->task);
        }
    }
    if (self->peers)
        emlio_rank_peers_notice_cancels(self->peers);
    pthread_mutex_unlock(&self->lock);
}

static void cached_notice_cancels(emlio_source *source)
{
    cached *self = cached_of(source);
    if (!atomic_exchange(&self->sweeping, true))
        emlio_thread_pool_submit(self->crew, &self->sweep);
}

static void cached_health(emlio_source *source, emlio_source_health *health)
{
    cached *self = cached_of(source);
    emlio_source_report(self->setup.origin, health);
    pthread_mutex_lock(&self->lock);
    bool with_peers = self->outstanding > self->origin_pace.backlog + self->disk_pace.backlog;
    /* A wait for a peer ends by itself, and must not end in the loader's timeout first. */
    bool excused = with_peers && self->origin_pace.backlog == 0;
    pthread_mutex_unlock(&self->lock);
    health->progress += atomic_fetch_add(&self->progress, excused) + excused;
}

static void cached_free(emlio_source *source)
{
    cached *self = (cached *)source;
    emlio_cached_source_leave(source);
    emlio_thread_pool_free(self->disk_crew);
    emlio_thread_pool_free(self->crew);
    emlio_hashmap_free(&self->coming);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static const emlio_source_ops own_ops = {.submit = cached_submit,
                                         .notice_cancels = cached_notice_cancels,
                                         .health = cached_health,
                                         .free = cached_free};
static const emlio_source_ops guest_ops = {
    .submit = cached_submit, .notice_cancels = cached_notice_cancels, .health = cached_health};

static cached *cached_of(emlio_source *source)
{
    return source->ops == &guest_ops ? EMLIO_CONTAINER(source, cached, guests) : (cached *)source;
}

static int64_t allowance_for_peers(void *context)
{
    cached *self = context;
    pthread_mutex_lock(&self->lock);
    int64_t allowance = emlio_rate_allowance(&self->origin_pace, self->outstanding, emlio_now());
    pthread_mutex_unlock(&self->lock);
    return allowance;
}

emlio_status emlio_cached_source_new(const emlio_cached_source_setup *setup, emlio_source **out,
                                     emlio_error *err)
{
    size_t paces = setup->peers ? setup->peers->count : 0;
    cached *self = calloc(1, sizeof *self + paces * sizeof(emlio_rate_estimator));
    if (!self)
        return emlio_fail_memory(err);
    self->source = (emlio_source){&own_ops, setup->origin->manifest, setup->origin->name};
    self->guests = (emlio_source){&guest_ops, setup->origin->manifest, setup->origin->name};
    self->setup = *setup;
    self->whole = *setup->selection;
    self->whole.crops = (emlio_span){0};
    self->homes = emlio_ownership_of(setup->plan);
    self->sweep.run = sweep;
    pthread_mutex_init(&self->lock, NULL);
    emlio_list_init(&self->legs);
    emlio_status rc = emlio_thread_pool_new("emlio-cache", EMLIO_MIN(setup->threads, MOST_THREADS),
                                            &self->crew, err);
    if (rc == EMLIO_OK && emlio_sample_cache_has_disk(setup->stock))
        rc = emlio_thread_pool_new("emlio-disk", emlio_storage_threads(), &self->disk_crew, err);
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
    return &cached_of(source)->guests;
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
