/* LRU at its best: the room of all ranks is one pool, with no sample in it twice. A sample stays in
 * the RAM of its last reader, then sinks to that rank's disk, and then is dropped. */
#include <stdlib.h>

#include "base/list.h"
#include "plan/cache_admission.h"
#include "sim/traffic.h"

typedef struct entry {
    emlio_link link;
    uint32_t holder;
    uint8_t tier;
    bool kept;
} entry;

typedef struct pool {
    const double *sizes;
    entry *entries;
    emlio_link queues[2]; /* the oldest is first */
    double room[2];
} pool;

static void put(pool *p, entry *e, emlio_tier tier)
{
    e->kept = true;
    e->tier = (uint8_t)tier;
    p->room[tier] -= p->sizes[e - p->entries];
    emlio_list_append(&p->queues[tier], &e->link);
}

static void take(pool *p, entry *e)
{
    e->kept = false;
    p->room[e->tier] += p->sizes[e - p->entries];
    emlio_list_remove(&e->link);
}

static void evict(pool *p, emlio_tier tier)
{
    while (p->room[tier] < 0 && !emlio_list_empty(&p->queues[tier])) {
        entry *oldest = EMLIO_CONTAINER(p->queues[tier].next, entry, link);
        take(p, oldest);
        if (tier == EMLIO_TIER_RAM)
            put(p, oldest, EMLIO_TIER_DISK);
    }
}

static void read_sample(pool *p, uint32_t sample, uint32_t rank, emlio_traffic *traffic)
{
    entry *e = &p->entries[sample];
    if (e->kept) {
        (e->holder == rank ? traffic->own : traffic->peer)[e->tier] += p->sizes[sample];
        take(p, e);
    } else {
        traffic->origin += p->sizes[sample];
    }
    e->holder = rank;
    put(p, e, EMLIO_TIER_RAM);
    evict(p, EMLIO_TIER_RAM);
    evict(p, EMLIO_TIER_DISK);
}

bool emlio_traffic_lru(const emlio_sim_workload *w, const double room[2], emlio_traffic *traffic)
{
    uint32_t ranks = w->plan.world_size;
    pool p = {.sizes = w->sizes,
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
                read_sample(&p, batch.samples[i], rank, traffic);
        }
    }
    free(p.entries);
    return true;
}
