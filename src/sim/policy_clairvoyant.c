/* The loader's own caches: plan/cache_admission.h decides what is kept, and nothing is evicted. A
 * sample is read once an epoch, so within an epoch the ranks can be taken one after another. */
#include <stdlib.h>

#include "plan/cache_admission.h"
#include "sim/traffic.h"

/* One of a sample's list of copies. Number 0 is not used, and ends a list. */
typedef struct copy {
    uint32_t next;
    uint32_t rank : 31, tier : 1;
} copy;

typedef struct caches {
    const emlio_sim_workload *workload;
    emlio_plan plan; /* of the rank that is reading */
    emlio_cache_admission outlook;
    double (*room)[2]; /* that each rank has left */
    uint32_t *first;   /* of each sample's copies */
    copy *copies;
    uint32_t count;
} caches;

static emlio_tier find(const caches *c, uint32_t sample, uint32_t rank)
{
    for (uint32_t i = c->first[sample]; i; i = c->copies[i].next)
        if (c->copies[i].rank == rank)
            return (emlio_tier)c->copies[i].tier;
    return EMLIO_TIER_ORIGIN;
}

static void offer(caches *c, uint32_t sample, bool at_home)
{
    double size = c->workload->sizes[sample], *room = c->room[c->plan.rank];
    /* Asking the outlook is most of the work. */
    if (size > room[EMLIO_TIER_RAM] && size > room[EMLIO_TIER_DISK])
        return;
    emlio_tier tier = emlio_cache_admission_tier(&c->outlook, sample, at_home);
    if (tier == EMLIO_TIER_ORIGIN || (size > room[tier] && !at_home))
        return;
    if (size > room[tier])
        tier = tier == EMLIO_TIER_RAM ? EMLIO_TIER_DISK : EMLIO_TIER_RAM;
    room[tier] -= size;
    c->copies[++c->count] = (copy){c->first[sample], c->plan.rank, tier};
    c->first[sample] = c->count;
}

static void read_sample(caches *c, uint32_t sample, emlio_traffic *traffic)
{
    double size = c->workload->sizes[sample];
    emlio_tier tier = find(c, sample, c->plan.rank);
    if (tier != EMLIO_TIER_ORIGIN) {
        traffic->own[tier] += size;
        return;
    }
    uint32_t home = c->workload->homes[sample];
    tier = find(c, sample, home);
    *(tier == EMLIO_TIER_ORIGIN ? &traffic->origin : &traffic->peer[tier]) += size;
    offer(c, sample, home == c->plan.rank);
}

/* The outlook leaves a margin for chance that grows as samples get fewer. Scaling the means by what
 * it expects at home, not by the samples, gives the shares that it would give the whole job. */
static emlio_cache_capacity means_of(const emlio_sim_workload *w, const double room[2])
{
    double scale = emlio_owned_samples(&w->plan, false) / emlio_owned_samples(&w->whole, false);
    double samples_a_byte = scale / w->scale / (double)w->scenario->size;
    return (emlio_cache_capacity){room[0] * samples_a_byte, room[1] * samples_a_byte, w->epochs,
                                  false};
}

static void read_epoch(caches *c, size_t epoch, emlio_cache_capacity means, emlio_traffic *traffic)
{
    const emlio_sim_workload *w = c->workload;
    emlio_plan *plan = &c->plan;
    for (plan->rank = 0; plan->rank < plan->world_size; plan->rank++) {
        emlio_cache_admission_init(&c->outlook, plan, epoch, means);
        for (size_t step = epoch * w->steps; step < (epoch + 1) * w->steps; step++) {
            emlio_sim_batch batch = emlio_workload_batch(w, plan->partition, step, plan->rank);
            for (uint32_t i = 0; i < batch.count; i++)
                read_sample(c, batch.samples[i], &traffic[step * plan->world_size + plan->rank]);
        }
    }
}

bool emlio_traffic_clairvoyant(const emlio_sim_workload *w, emlio_partition partition,
                               const double room[2], emlio_traffic *traffic)
{
    uint32_t ranks = w->plan.world_size;
    size_t reads = w->epochs * emlio_plan_rank_samples(&w->plan) * ranks;
    caches c = {.workload = w,
                .plan = w->plan,
                .room = calloc(ranks, sizeof *c.room),
                .first = calloc(w->plan.samples, sizeof *c.first),
                .copies = calloc(reads + 1, sizeof *c.copies)};
    c.plan.partition = partition;
    bool sound = c.room && c.first && c.copies;
    for (uint32_t rank = 0; sound && rank < ranks; rank++)
        memcpy(c.room[rank], room, sizeof c.room[rank]);
    for (size_t epoch = 0; sound && epoch < w->epochs; epoch++)
        read_epoch(&c, epoch, means_of(w, room), traffic);
    free(c.room);
    free(c.first);
    free(c.copies);
    return sound;
}
