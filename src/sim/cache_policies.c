/* Where the bytes of each batch come from, under each policy. Below, `room` is one rank's bytes in
 * RAM and on disk, at the workload's scale. */
#include <stdlib.h>

#include "base/list.h"
#include "sim/model.h"

static void uncached_traffic(const emlio_workload *w, emlio_traffic *traffic)
{
    for (size_t step = 0; step < w->epochs * w->steps; step++) {
        for (uint32_t rank = 0; rank < w->plan.world_size; rank++, traffic++) {
            emlio_sim_batch batch = emlio_workload_batch(w, EMLIO_PARTITION_EVEN, step, rank);
            for (uint32_t i = 0; i < batch.count; i++)
                traffic->origin += w->sizes[batch.samples[i]];
        }
    }
}

/* LRU at its best: the room of all ranks is one pool, with no sample in it twice. A sample stays in
 * the RAM of its last reader, then sinks to that rank's disk, and then is dropped. */
typedef struct lru_entry {
    emlio_link link;
    uint32_t holder;
    uint8_t tier;
    bool kept;
} lru_entry;

typedef struct lru_pool {
    const double *sizes;
    lru_entry *entries;
    emlio_link queues[2]; /* the oldest is first */
    double room[2];
} lru_pool;

static void lru_put(lru_pool *p, lru_entry *e, emlio_tier tier)
{
    e->kept = true;
    e->tier = (uint8_t)tier;
    p->room[tier] -= p->sizes[e - p->entries];
    emlio_list_append(&p->queues[tier], &e->link);
}

static void lru_remove(lru_pool *p, lru_entry *e)
{
    e->kept = false;
    p->room[e->tier] += p->sizes[e - p->entries];
    emlio_list_remove(&e->link);
}

static void lru_evict(lru_pool *p, emlio_tier tier)
{
    while (p->room[tier] < 0 && !emlio_list_empty(&p->queues[tier])) {
        lru_entry *oldest = EMLIO_CONTAINER(p->queues[tier].next, lru_entry, link);
        lru_remove(p, oldest);
        if (tier == EMLIO_TIER_RAM)
            lru_put(p, oldest, EMLIO_TIER_DISK);
    }
}

static void lru_read(lru_pool *p, uint32_t sample, uint32_t rank, emlio_traffic *traffic)
{
    lru_entry *e = &p->entries[sample];
    if (e->kept) {
        (e->holder == rank ? traffic->own : traffic->peer)[e->tier] += p->sizes[sample];
        lru_remove(p, e);
    } else {
        traffic->origin += p->sizes[sample];
    }
    e->holder = rank;
    lru_put(p, e, EMLIO_TIER_RAM);
    lru_evict(p, EMLIO_TIER_RAM);
    lru_evict(p, EMLIO_TIER_DISK);
}

static bool lru_traffic(const emlio_workload *w, const double room[2], emlio_traffic *traffic)
{
    uint32_t ranks = w->plan.world_size;
    lru_pool p = {.sizes = w->sizes,
                  .entries = calloc(w->plan.samples, sizeof *p.entries),
                  .room = {room[0] * ranks, room[1] * ranks}};
    if (!p.entries)
        return false;
    emlio_list_init(&p.queues[EMLIO_TIER_RAM]);
    emlio_list_init(&p.queues[EMLIO_TIER_DISK]);
    for (size_t step = 0; step < w->epochs * w->steps; step++) {
        for (uint32_t rank = 0; rank < ranks; rank++, traffic++) {
            emlio_sim_batch batch = emlio_workload_batch(w, EMLIO_PARTITION_EVEN, step, rank);
            for (uint32_t i = 0; i < batch.count; i++)
                lru_read(&p, batch.samples[i], rank, traffic);
        }
    }
    free(p.entries);
    return true;
}

/* The loader's own caches: plan/cache_admission.h decides what is kept, and nothing is evicted. A
 * sample is read once an epoch, so within an epoch the ranks can be taken one after another. */

/* One of a sample's list of copies. Number 0 is not used, and ends a list. */
typedef struct cached_copy {
    uint32_t next;
    uint32_t rank : 31, tier : 1;
} cached_copy;

typedef struct rank_caches {
    const emlio_workload *workload;
    emlio_plan plan; /* of the rank that is reading */
    emlio_cache_admission admission;
    double (*room)[2]; /* that each rank has left */
    uint32_t *first;   /* of each sample's copies */
    cached_copy *copies;
    uint32_t count;
} rank_caches;

static emlio_tier find_copy(const rank_caches *c, uint32_t sample, uint32_t rank)
{
    for (uint32_t i = c->first[sample]; i; i = c->copies[i].next)
        if (c->copies[i].rank == rank)
            return (emlio_tier)c->copies[i].tier;
    return EMLIO_TIER_ORIGIN;
}

static void offer(rank_caches *c, uint32_t sample, bool is_owner)
{
    double size = c->workload->sizes[sample], *room = c->room[c->plan.rank];
    /* Asking the admission policy is most of the work. */
    if (size > room[EMLIO_TIER_RAM] && size > room[EMLIO_TIER_DISK])
        return;
    emlio_tier tier = emlio_cache_admission_tier(&c->admission, sample, is_owner);
    if (tier == EMLIO_TIER_ORIGIN || (size > room[tier] && !is_owner))
        return;
    if (size > room[tier])
        tier = tier == EMLIO_TIER_RAM ? EMLIO_TIER_DISK : EMLIO_TIER_RAM;
    room[tier] -= size;
    c->copies[++c->count] = (cached_copy){c->first[sample], c->plan.rank, tier};
    c->first[sample] = c->count;
}

static void clairvoyant_read(rank_caches *c, uint32_t sample, emlio_traffic *traffic)
{
    double size = c->workload->sizes[sample];
    emlio_tier tier = find_copy(c, sample, c->plan.rank);
    if (tier != EMLIO_TIER_ORIGIN) {
        traffic->own[tier] += size;
        return;
    }
    uint32_t owner = c->workload->owners[sample];
    tier = find_copy(c, sample, owner);
    *(tier == EMLIO_TIER_ORIGIN ? &traffic->origin : &traffic->peer[tier]) += size;
    offer(c, sample, owner == c->plan.rank);
}

/* Admission leaves a margin for chance that grows as samples get fewer. Scaling the capacity by
 * what it expects a rank to own, not by the samples, gives the fractions that it would give the
 * whole job. */
static emlio_cache_capacity capacity_of(const emlio_workload *w, const double room[2])
{
    double scale = emlio_owned_samples(&w->plan, false) / emlio_owned_samples(&w->whole, false);
    double samples_per_byte = scale / w->scale / (double)w->scenario->size;
    return (emlio_cache_capacity){room[0] * samples_per_byte, room[1] * samples_per_byte, w->epochs,
                                  false};
}

static void read_epoch(rank_caches *c, size_t epoch, emlio_cache_capacity capacity,
                       emlio_traffic *traffic)
{
    const emlio_workload *w = c->workload;
    emlio_plan *plan = &c->plan;
    for (plan->rank = 0; plan->rank < plan->world_size; plan->rank++) {
        emlio_cache_admission_init(&c->admission, plan, epoch, capacity);
        for (size_t step = epoch * w->steps; step < (epoch + 1) * w->steps; step++) {
            emlio_sim_batch batch = emlio_workload_batch(w, plan->partition, step, plan->rank);
            for (uint32_t i = 0; i < batch.count; i++)
                clairvoyant_read(c, batch.samples[i],
                                 &traffic[step * plan->world_size + plan->rank]);
        }
    }
}

static bool clairvoyant_traffic(const emlio_workload *w, emlio_partition partition,
                                const double room[2], emlio_traffic *traffic)
{
    uint32_t ranks = w->plan.world_size;
    size_t reads = w->epochs * emlio_plan_rank_samples(&w->plan) * ranks;
    rank_caches c = {.workload = w,
                     .plan = w->plan,
                     .room = calloc(ranks, sizeof *c.room),
                     .first = calloc(w->plan.samples, sizeof *c.first),
                     .copies = calloc(reads + 1, sizeof *c.copies)};
    c.plan.partition = partition;
    bool ok = c.room && c.first && c.copies;
    for (uint32_t rank = 0; ok && rank < ranks; rank++)
        memcpy(c.room[rank], room, sizeof c.room[rank]);
    for (size_t epoch = 0; ok && epoch < w->epochs; epoch++)
        read_epoch(&c, epoch, capacity_of(w, room), traffic);
    free(c.room);
    free(c.first);
    free(c.copies);
    return ok;
}

bool emlio_sim_traffic(const emlio_workload *w, emlio_sim_policy policy, emlio_sim_capacity given,
                       emlio_traffic *traffic)
{
    const double room[] = {w->scale * (double)given.ram,
                           w->scale * (double)given.disk / (double)w->scenario->ranks_per_node};
    switch (policy) {
    case EMLIO_SIM_LRU:
        return lru_traffic(w, room, traffic);
    case EMLIO_SIM_CLAIRVOYANT:
        return clairvoyant_traffic(w, EMLIO_PARTITION_EVEN, room, traffic);
    case EMLIO_SIM_LOCALITY:
        return clairvoyant_traffic(w, EMLIO_PARTITION_LOCALITY, room, traffic);
    default:
        uncached_traffic(w, traffic);
        return true;
    }
}
