/* The tiers hold the bytes, and the lock guards only the books: which extents there are, where, and
 * in what order they were used. No I/O happens under it. The books are a hint: an extent that its
 * tier cannot produce is struck off.
 *
 * Extents go to the disk first, where they outlive the process and the page cache keeps the busy
 * ones in memory. */
#include "cache/block_cache.h"

#include <stdlib.h>

#include "base/hashmap.h"
#include "base/list.h"
#include "base/thread.h"
#include "base/watch.h"
#include "cache/block_checksums.h"
#include "cache/ram_tier.h"

#define DISK_FULL_PERIOD (5 * EMLIO_SECOND)
#define IDLE_BYTES (16 * EMLIO_MIB)
#define NEVER INT64_MAX
enum {
    PLACES = 3,
    BOOKS = 256,
    PAGE = 4096,
    DISK_WASTE = 25, /* a part in so many goes to the unfilled ends of slabs */
    MOST_RECLAIMS = 8,
    MOST_GHOSTS = 1 << 18,
    READ_BITS = 24,
    WHOLE_READ = 1024
};

typedef struct extent {
    emlio_cache_key key;
    emlio_link link; /* among its ward's evictable ones, or among the doomed */
    emlio_cache_partition *ward;
    int64_t used_at, stored_at, expires_at;
    uint32_t size;
    emlio_block_tier place;
    bool coming, kept, stale;
} extent;

struct emlio_cache_partition {
    emlio_block_cache *hoard;
    emlio_link link;
    emlio_disk_tier *disk;
    emlio_retention_fn *judge;
    void *context;
    emlio_hashmap extents;
    emlio_link evictable; /* the longest unused first */
    uint64_t held, promised;
    int64_t next_expiry;
    uint64_t losses; /* of the disk, that the books reflect */
    bool lacking;    /* an extent that was to be kept has been struck off */
};

struct emlio_block_cache {
    emlio_block_cache_setup setup;
    emlio_ram_tier *ram;
    emlio_buffer_pool *pool;
    int64_t born_at;
    /* Held alone while a slab is rewritten: its extents are missing, and its room is theirs. */
    pthread_rwlock_t reclaiming;

    pthread_mutex_t lock;
    pthread_cond_t filled;
    emlio_link wards;
    uint64_t capacity[PLACES], used[PLACES];
    /* A disk that took no more counts as only this large, for a while. */
    uint64_t disk_ceiling;
    int64_t disk_full_until;
    emlio_hashmap ghosts; /* for a refused extent: since when, and how much of it has been read */
};

/* malloc rounds a large block up to whole pages. */
uint64_t emlio_block_cache_cost(uint32_t size)
{
    return (uint64_t)size + BOOKS + EMLIO_MIN(size / 32, PAGE);
}

static extent *find(const emlio_cache_partition *ward, emlio_cache_key key)
{
    extent *e = emlio_hashmap_get(&ward->extents, emlio_cache_key_hash(key)).pointer;
    return e && emlio_cache_key_equal(e->key, key) ? e : NULL;
}

static void touch(extent *e, int64_t now)
{
    e->used_at = now;
    if (e->kept || e->coming || e->stale)
        return;
    emlio_list_remove(&e->link);
    emlio_list_append(&e->ward->evictable, &e->link);
}

static extent *enter(emlio_cache_partition *ward, emlio_cache_key key, uint32_t size,
                     emlio_block_tier place)
{
    extent *e = emlio_hashmap_get(&ward->extents, emlio_cache_key_hash(key)).pointer
                    ? NULL
                    : malloc(sizeof *e);
    if (!e ||
        !emlio_hashmap_put(&ward->extents, emlio_cache_key_hash(key), emlio_hashmap_pointer(e))) {
        free(e);
        return NULL;
    }
    *e = (extent){key, .ward = ward, .expires_at = NEVER, .size = size, .place = place};
    emlio_list_init(&e->link);
    ward->held += emlio_block_cache_cost(size);
    ward->hoard->used[place] += emlio_block_cache_cost(size);
    return e;
}

/* Takes it off the books. What lies on disk is left in `doomed`, to be dropped without the lock. */
static void strike(extent *e, emlio_link *doomed)
{
    emlio_cache_partition *ward = e->ward;
    emlio_hashmap_remove(&ward->extents, emlio_cache_key_hash(e->key));
    emlio_list_remove(&e->link);
    ward->lacking |= e->kept;
    ward->held -= emlio_block_cache_cost(e->size);
    ward->hoard->used[e->place] -= emlio_block_cache_cost(e->size);
    if (e->place == EMLIO_BLOCK_ON_DISK && doomed) {
        emlio_list_append(doomed, &e->link);
        return;
    }
    emlio_ram_drop(ward->hoard->ram, e->key);
    free(e);
}

static void lock(emlio_block_cache *hoard, emlio_link *doomed)
{
    emlio_list_init(doomed);
    pthread_mutex_lock(&hoard->lock);
}

static void unlock(emlio_block_cache *hoard, emlio_link *doomed)
{
    pthread_mutex_unlock(&hoard->lock);
    for (emlio_link *link; (link = emlio_list_pop(doomed));) {
        extent *e = EMLIO_CONTAINER(link, extent, link);
        emlio_disk_drop(e->ward->disk, e->key);
        free(e);
    }
}

static emlio_retention terms_of(const emlio_cache_partition *ward, emlio_cache_key key)
{
    return ward->judge ? ward->judge(ward->context, key) : (emlio_retention){0};
}

static void apply(extent *e, emlio_retention terms)
{
    emlio_cache_partition *ward = e->ward;
    e->kept = terms.kept;
    e->stale = terms.stale;
    e->expires_at = e->stored_at <= terms.freed_at ? 0
                    : terms.ttl > 0 && !terms.kept ? e->stored_at + terms.ttl
                                                   : NEVER;
    ward->next_expiry = EMLIO_MIN(ward->next_expiry, e->expires_at);
    if (e->kept || e->stale)
        emlio_list_remove(&e->link);
    if (e->stale)
        emlio_list_insert_after(&ward->evictable, &e->link);
    else if (!e->kept && emlio_list_empty(&e->link))
        touch(e, emlio_now());
}

/* The extent if it is held, and has not expired. */
static extent *find_held(emlio_cache_partition *ward, emlio_cache_key key, emlio_link *doomed)
{
    extent *e = find(ward, key);
    if (!e || e->coming)
        return NULL;
    if (e->expires_at == NEVER || e->expires_at > emlio_wall_microseconds())
        return e;
    strike(e, doomed);
    return NULL;
}

static bool read_disk(emlio_cache_partition *ward, emlio_cache_key key, uint32_t whole,
                      uint32_t offset, uint32_t size, uint8_t *into)
{
    emlio_block_cache *hoard = ward->hoard;
    if (emlio_block_checksums_read(ward->disk, key, whole, offset, size, into, hoard->pool))
        return true;
    pthread_rwlock_rdlock(&hoard->reclaiming);
    bool sound =
        emlio_block_checksums_read(ward->disk, key, whole, offset, size, into, hoard->pool);
    pthread_rwlock_unlock(&hoard->reclaiming);
    return sound;
}

bool emlio_block_cache_read(emlio_cache_partition *ward, emlio_cache_key key, uint32_t offset,
                            uint32_t size, uint8_t *into)
{
    emlio_block_cache *hoard = ward->hoard;
    emlio_link doomed;
    lock(hoard, &doomed);
    extent *e = find_held(ward, key, &doomed), seen = e ? *e : (extent){0};
    if (e)
        touch(e, emlio_now());
    unlock(hoard, &doomed);
    if (!e || (uint64_t)offset + size > seen.size)
        return false;
    if (seen.place == EMLIO_BLOCK_IN_RAM ? emlio_ram_peek(hoard->ram, key, offset, size, into)
                                         : read_disk(ward, key, seen.size, offset, size, into))
        return true;
    lock(hoard, &doomed);
    e = find_held(ward, key, &doomed);
    if (e && e->stored_at == seen.stored_at)
        strike(e, &doomed);
    unlock(hoard, &doomed);
    return false;
}

/* A new extent that asks for room. */
typedef struct suitor {
    emlio_cache_partition *ward;
    uint64_t cost;
    int64_t now, insist_since;
    int64_t read_since; /* when its reads began to be counted */
    double reads;
    bool outdated; /* the count includes a time when the extents that it met were still in use */
} suitor;

/* The eviction policy decides, unless the suitor insists. */
static bool gives_way(const extent *e, suitor *s)
{
    bool counted = s->read_since >= e->used_at;
    s->outdated |= !counted;
    if (s->insist_since != 0)
        return e->used_at < s->insist_since;
    int64_t lead = (int64_t)e->ward->held - (int64_t)(s->ward->held + 2 * s->cost);
    emlio_eviction_input contest = {s->now - e->used_at, counted ? s->reads : 0,
                                    e->ward == s->ward ? 0 : lead};
    return s->ward->hoard->setup.eviction->yields(&contest);
}

/* The ward whose longest unused extent is to go, or NULL. */
static emlio_cache_partition *choose_loser(emlio_block_cache *hoard, suitor *s)
{
    emlio_cache_partition *loser = NULL;
    int64_t used_at = NEVER;
    EMLIO_LIST_EACH (link, &hoard->wards) {
        emlio_cache_partition *ward = EMLIO_CONTAINER(link, emlio_cache_partition, link);
        if (emlio_list_empty(&ward->evictable))
            continue;
        const extent *e = EMLIO_CONTAINER(ward->evictable.next, extent, link);
        if (e->stale)
            return ward;
        if (e->used_at < used_at && gives_way(e, s)) {
            loser = ward;
            used_at = e->used_at;
        }
    }
    return loser;
}

static uint64_t capacity_now(const emlio_block_cache *hoard, emlio_block_tier place, int64_t now)
{
    return place == EMLIO_BLOCK_ON_DISK && now < hoard->disk_full_until ? hoard->disk_ceiling
                                                                        : hoard->capacity[place];
}

static emlio_block_tier make_room(emlio_block_cache *hoard, suitor *s, emlio_link *doomed)
{
    uint64_t disk = capacity_now(hoard, EMLIO_BLOCK_ON_DISK, s->now);
    uint64_t ram = capacity_now(hoard, EMLIO_BLOCK_IN_RAM, s->now);
    while (s->cost <= EMLIO_MAX(disk, ram)) {
        if (hoard->used[EMLIO_BLOCK_ON_DISK] + s->cost <= disk)
            return EMLIO_BLOCK_ON_DISK;
        if (hoard->used[EMLIO_BLOCK_IN_RAM] + s->cost <= ram)
            return EMLIO_BLOCK_IN_RAM;
        emlio_cache_partition *loser = choose_loser(hoard, s);
        if (!loser)
            break;
        strike(EMLIO_CONTAINER(emlio_list_pop(&loser->evictable), extent, link), doomed);
    }
    return EMLIO_BLOCK_ABSENT;
}

static void recall_reads(const emlio_block_cache *hoard, emlio_cache_key key, suitor *s)
{
    uint64_t ghost = emlio_hashmap_get(&hoard->ghosts, emlio_cache_key_hash(key)).number;
    s->read_since = ghost ? hoard->born_at + (int64_t)(ghost >> READ_BITS) * EMLIO_MS : s->now;
    s->reads += (double)(ghost & ((1 << READ_BITS) - 1)) / WHOLE_READ;
}

static void remember_reads(emlio_block_cache *hoard, emlio_cache_key key, const suitor *s)
{
    if (hoard->ghosts.count >= MOST_GHOSTS)
        emlio_hashmap_free(&hoard->ghosts);
    uint64_t since = (uint64_t)((s->outdated ? s->now : s->read_since) - hoard->born_at) / EMLIO_MS;
    uint64_t reads =
        s->outdated ? 0 : (uint64_t)(EMLIO_MIN(s->reads, WHOLE_READ) * WHOLE_READ + 0.5);
    emlio_hashmap_put(&hoard->ghosts, emlio_cache_key_hash(key),
                      (emlio_hashmap_value){since << READ_BITS | EMLIO_MAX(reads, 1)});
}

emlio_claim emlio_block_cache_claim(emlio_cache_partition *ward, emlio_cache_key key, uint32_t size,
                                    uint32_t asked, int64_t insist_since)
{
    emlio_block_cache *hoard = ward->hoard;
    emlio_link doomed;
    lock(hoard, &doomed);
    suitor s = {ward, emlio_block_cache_cost(size), emlio_now(), insist_since,
                .reads = (double)asked / size};
    extent *e = find_held(ward, key, &doomed);
    emlio_claim claim = e || find(ward, key) ? EMLIO_CLAIM_TAKEN : EMLIO_CLAIM_REFUSED;
    if (e)
        touch(e, s.now);
    if (claim == EMLIO_CLAIM_REFUSED) {
        s.insist_since = terms_of(ward, key).kept ? NEVER : insist_since;
        recall_reads(hoard, key, &s);
        emlio_block_tier place = make_room(hoard, &s, &doomed);
        if (place != EMLIO_BLOCK_ABSENT && (e = enter(ward, key, size, place))) {
            e->coming = true;
            claim = EMLIO_CLAIM_GRANTED;
            emlio_hashmap_remove(&hoard->ghosts, emlio_cache_key_hash(key));
        } else {
            remember_reads(hoard, key, &s);
        }
    }
    unlock(hoard, &doomed);
    return claim;
}

/* Whether an extent of a slab that is being reclaimed is worth writing again. Under a policy that
 * would evict it for any newcomer it is not: that way each extent is written once. */
static bool survives(void *context, emlio_cache_key key)
{
    emlio_cache_partition *ward = context;
    pthread_mutex_lock(&ward->hoard->lock);
    extent *e = find(ward, key);
    bool stays = e && e->place == EMLIO_BLOCK_ON_DISK;
    if (stays && !e->kept && !e->coming &&
        (e->stale || ward->hoard->setup.eviction->yields(&(emlio_eviction_input){0}))) {
        strike(e, NULL);
        stays = false;
    }
    pthread_mutex_unlock(&ward->hoard->lock);
    return stays;
}

/* Rewrites the slab that has the most dropped extents in it. */
static bool reclaim(emlio_block_cache *hoard)
{
    emlio_cache_partition *worst = NULL;
    uint64_t most = 0;
    EMLIO_LIST_EACH (link, &hoard->wards) {
        emlio_cache_partition *ward = EMLIO_CONTAINER(link, emlio_cache_partition, link);
        uint64_t waste = emlio_disk_worst_waste(ward->disk);
        worst = waste > most ? ward : worst;
        most = EMLIO_MAX(waste, most);
    }
    if (worst)
        emlio_disk_reclaim(worst->disk, hoard->pool, survives, worst);
    EMLIO_LIST_EACH (link, &hoard->wards)
        if (worst)
            emlio_disk_clear_full(EMLIO_CONTAINER(link, emlio_cache_partition, link)->disk);
    return worst != NULL;
}

static bool write_disk(emlio_cache_partition *ward, emlio_cache_key key,
                       const emlio_cache_entry *entry)
{
    emlio_block_cache *hoard = ward->hoard;
    pthread_rwlock_rdlock(&hoard->reclaiming);
    bool kept = emlio_block_checksums_put(ward->disk, key, entry, hoard->pool);
    pthread_rwlock_unlock(&hoard->reclaiming);
    if (kept)
        return true;
    pthread_rwlock_wrlock(&hoard->reclaiming);
    for (int i = 0; !(kept = emlio_block_checksums_put(ward->disk, key, entry, hoard->pool)) &&
                    i < MOST_RECLAIMS && reclaim(hoard);)
        i++;
    pthread_rwlock_unlock(&hoard->reclaiming);
    return kept;
}

bool emlio_block_cache_fill(emlio_cache_partition *ward, emlio_cache_key key, uint8_t *data)
{
    emlio_block_cache *hoard = ward->hoard;
    pthread_mutex_lock(&hoard->lock);
    extent *e = find(ward, key);
    /* Another daemon's clock may have dated the last `free`. */
    int64_t freed_at = terms_of(ward, key).freed_at, now = emlio_wall_microseconds();
    e->stored_at = EMLIO_MAX(freed_at + 1, now);
    emlio_cache_entry entry = {data, e->size, .note = (uint64_t)e->stored_at};
    bool on_disk = e->place == EMLIO_BLOCK_ON_DISK;
    pthread_mutex_unlock(&hoard->lock);

    bool kept =
        data && (on_disk ? write_disk(ward, key, &entry) : emlio_ram_put(hoard->ram, key, &entry));

    pthread_mutex_lock(&hoard->lock);
    e->coming = false;
    if (kept)
        apply(e, terms_of(ward, key));
    else
        strike(e, NULL);
    if (data && on_disk && !kept) {
        hoard->disk_ceiling = hoard->used[EMLIO_BLOCK_ON_DISK];
        hoard->disk_full_until = emlio_now() + DISK_FULL_PERIOD;
    }
    pthread_cond_broadcast(&hoard->filled);
    pthread_mutex_unlock(&hoard->lock);
    return kept;
}

emlio_status emlio_block_cache_await(emlio_cache_partition *ward, emlio_cache_key key,
                                     const emlio_watch *watch, emlio_error *err)
{
    emlio_block_cache *hoard = ward->hoard;
    for (;;) {
        int64_t deadline = emlio_now() + EMLIO_WATCH_PERIOD;
        bool coming;
        pthread_mutex_lock(&hoard->lock);
        do {
            const extent *e = find(ward, key);
            coming = e && e->coming;
        } while (coming && emlio_cond_wait_until(&hoard->filled, &hoard->lock, deadline));
        pthread_mutex_unlock(&hoard->lock);
        if (!coming)
            return EMLIO_OK;
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
    }
}

/* The table cannot lose entries while it is being walked. */
static void set_aside(extent *e, emlio_link *list)
{
    emlio_list_remove(&e->link);
    emlio_list_append(list, &e->link);
}

static void strike_all(emlio_link *list, emlio_link *doomed)
{
    for (emlio_link *link; (link = emlio_list_pop(list));)
        strike(EMLIO_CONTAINER(link, extent, link), doomed);
}

void emlio_block_cache_expire(emlio_cache_partition *ward, bool rejudge)
{
    emlio_link doomed, expired;
    emlio_list_init(&expired);
    lock(ward->hoard, &doomed);
    int64_t now = emlio_wall_microseconds();
    bool due = rejudge || now >= ward->next_expiry;
    ward->next_expiry = due ? NEVER : ward->next_expiry;
    for (size_t i = 0; due && i < ward->extents.capacity; i++) {
        extent *e = ward->extents.slots[i].value.pointer;
        if (!e || e->coming)
            continue;
        if (rejudge)
            apply(e, terms_of(ward, e->key));
        if (e->expires_at > now)
            ward->next_expiry = EMLIO_MIN(ward->next_expiry, e->expires_at);
        else
            set_aside(e, &expired);
    }
    strike_all(&expired, &doomed);
    unlock(ward->hoard, &doomed);
}

void emlio_block_cache_check_disk(emlio_cache_partition *ward)
{
    if (!ward->disk)
        return;
    emlio_link doomed, lost;
    emlio_list_init(&lost);
    pthread_rwlock_rdlock(&ward->hoard->reclaiming);
    uint64_t losses = emlio_disk_count_losses(ward->disk);
    lock(ward->hoard, &doomed);
    for (size_t i = 0; losses != ward->losses && i < ward->extents.capacity; i++) {
        extent *e = ward->extents.slots[i].value.pointer;
        if (e && !e->coming && e->place == EMLIO_BLOCK_ON_DISK &&
            !emlio_disk_has(ward->disk, e->key))
            set_aside(e, &lost);
    }
    ward->losses = losses;
    strike_all(&lost, &doomed);
    unlock(ward->hoard, &doomed);
    pthread_rwlock_unlock(&ward->hoard->reclaiming);
}

bool emlio_block_cache_lost_pinned(emlio_cache_partition *ward)
{
    pthread_mutex_lock(&ward->hoard->lock);
    bool lacking = ward->lacking;
    ward->lacking = false;
    pthread_mutex_unlock(&ward->hoard->lock);
    return lacking;
}

emlio_block_tier emlio_block_cache_tier(emlio_cache_partition *ward, emlio_cache_key key)
{
    emlio_link doomed;
    lock(ward->hoard, &doomed);
    const extent *e = find_held(ward, key, &doomed);
    emlio_block_tier place = e ? e->place : EMLIO_BLOCK_ABSENT;
    unlock(ward->hoard, &doomed);
    return place;
}

uint64_t emlio_block_cache_capacity(const emlio_block_cache *hoard)
{
    return hoard->capacity[EMLIO_BLOCK_IN_RAM] + hoard->capacity[EMLIO_BLOCK_ON_DISK];
}

uint64_t emlio_block_cache_used(emlio_block_cache *hoard)
{
    pthread_mutex_lock(&hoard->lock);
    uint64_t used = hoard->used[EMLIO_BLOCK_IN_RAM] + hoard->used[EMLIO_BLOCK_ON_DISK];
    pthread_mutex_unlock(&hoard->lock);
    return used;
}

uint64_t emlio_block_cache_reserve(emlio_cache_partition *ward, uint64_t cost, bool only_asking)
{
    pthread_mutex_lock(&ward->hoard->lock);
    ward->promised = only_asking ? ward->promised : cost;
    EMLIO_LIST_EACH (link, &ward->hoard->wards)
        cost +=
            link == &ward->link ? 0 : EMLIO_CONTAINER(link, emlio_cache_partition, link)->promised;
    pthread_mutex_unlock(&ward->hoard->lock);
    return cost;
}

/* Until it has been judged, it may be pinned. */
static void take_up(void *context, const emlio_slab_row *row)
{
    emlio_cache_partition *ward = context;
    extent *e =
        enter(ward, row->key, emlio_block_checksums_data_size(row->size), EMLIO_BLOCK_ON_DISK);
    if (e) {
        e->stored_at = (int64_t)row->note;
        e->used_at = emlio_now();
        e->kept = true;
    }
}

emlio_status emlio_block_cache_add_partition(emlio_block_cache *hoard, uint64_t family,
                                             emlio_retention_fn *judge, void *context,
                                             emlio_cache_partition **out, emlio_error *err)
{
    emlio_cache_partition *ward = malloc(sizeof *ward);
    if (!ward)
        return emlio_fail_memory(err);
    *ward =
        (emlio_cache_partition){hoard, .judge = judge, .context = context, .next_expiry = NEVER};
    emlio_list_init(&ward->evictable);
    emlio_block_cache_setup *setup = &hoard->setup;
    emlio_status rc = setup->folder ? emlio_disk_open(setup->folder, setup->disk, family,
                                                      &setup->log, &ward->disk, err)
                                    : EMLIO_OK;
    if (rc != EMLIO_OK) {
        free(ward);
        return rc;
    }
    if (ward->disk) {
        setup->disk = emlio_disk_limit(ward->disk);
        hoard->capacity[EMLIO_BLOCK_ON_DISK] = setup->disk - setup->disk / DISK_WASTE;
        emlio_disk_each(ward->disk, take_up, ward);
    }
    emlio_list_append(&hoard->wards, &ward->link);
    *out = ward;
    return EMLIO_OK;
}

emlio_block_cache *emlio_block_cache_new(const emlio_block_cache_setup *setup)
{
    emlio_block_cache *hoard = malloc(sizeof *hoard);
    if (!hoard)
        return NULL;
    *hoard =
        (emlio_block_cache){*setup, emlio_ram_new(setup->ram), emlio_buffer_pool_new(IDLE_BYTES),
                            emlio_now(), .capacity[EMLIO_BLOCK_IN_RAM] = setup->ram};
    hoard->reclaiming = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    pthread_mutex_init(&hoard->lock, NULL);
    emlio_cond_init(&hoard->filled);
    emlio_list_init(&hoard->wards);
    if (hoard->ram && hoard->pool)
        return hoard;
    emlio_block_cache_free(hoard);
    return NULL;
}

void emlio_block_cache_free(emlio_block_cache *hoard)
{
    if (!hoard)
        return;
    EMLIO_LIST_EACH (link, &hoard->wards) {
        emlio_cache_partition *ward = EMLIO_CONTAINER(link, emlio_cache_partition, link);
        for (size_t i = 0; i < ward->extents.capacity; i++)
            free(ward->extents.slots[i].value.pointer);
        emlio_hashmap_free(&ward->extents);
        emlio_disk_close(ward->disk);
        free(ward);
    }
    emlio_hashmap_free(&hoard->ghosts);
    emlio_ram_free(hoard->ram);
    emlio_buffer_pool_close(hoard->pool);
    pthread_cond_destroy(&hoard->filled);
    pthread_mutex_destroy(&hoard->lock);
    pthread_rwlock_destroy(&hoard->reclaiming);
    free(hoard);
}
