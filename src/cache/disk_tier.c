/* The index in memory is only a hint: it gives a slab and a row, and the row vouches for itself.
 * `writing` is taken before `scanning`, and that before `lock`, which is never held during I/O. */
#include "cache/disk_tier.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/hashmap.h"
#include "base/util.h"
#include "base/watch.h"

/* Each writer leaves one slab part empty, and each slab half an entry. */
#define LARGEST_SLAB (256 * EMLIO_MIB)
#define SMALLEST_SLAB (64 * EMLIO_KIB)
#define RETRY_PERIOD (2 * EMLIO_SECOND)
#define LONGEST_CATCH_UP_PERIOD (2 * EMLIO_SECOND)
enum {
    SLABS_IN_LIMIT = 128,
    ENTRIES_A_SLAB = 16,
    CATCH_UP_SHARE = 50,
    BLOCK = 4096
};

typedef struct known {
    emlio_disk_tier *disk;
    uint64_t number; /* in the depot */
    uint32_t place;  /* among the known ones */
    emlio_slab slab; /* the writer's while `own`; otherwise under `scanning` */
    atomic_bool own, gone, touched;
    atomic_uint_fast64_t size;
    uint64_t live, dropped; /* bytes, under the lock */
} known;

struct emlio_disk_tier {
    emlio_slab_dir *depot;
    emlio_watch log;
    atomic_bool told_of_damage, told_of_fault;
    atomic_uint_fast64_t losses;

    pthread_mutex_t writing;
    known *tail;
    int tail_fd;
    atomic_int_fast64_t full_until; /* 0 while it is not full */

    pthread_mutex_t scanning;
    atomic_int_fast64_t scan_at; /* 0 until the first has ended */
    emlio_hashmap by_number;

    pthread_mutex_t lock;
    emlio_bytes slabs;  /* of pointers; it grows under `scanning` too */
    emlio_hashmap rows; /* a slab's place plus one, above a row */
};

static known *slab_at(const emlio_disk_tier *disk, size_t place)
{
    known **slabs = (known **)(void *)disk->slabs.data;
    return place < disk->slabs.size / sizeof(known *) ? slabs[place] : NULL;
}

/* Under `scanning`. NULL if memory runs out. */
static known *get_to_know(emlio_disk_tier *disk, uint64_t number)
{
    known *k = emlio_hashmap_get(&disk->by_number, number).pointer;
    if (k || !(k = calloc(1, sizeof *k)))
        return k;
    *k = (known){disk, number, .place = (uint32_t)(disk->slabs.size / sizeof(known *))};
    pthread_mutex_lock(&disk->lock);
    emlio_bytes_add(&disk->slabs, &k, sizeof(known *));
    pthread_mutex_unlock(&disk->lock);
    if (disk->slabs.failed) {
        free(k);
        return NULL;
    }
    emlio_hashmap_put(&disk->by_number, number, emlio_hashmap_pointer(k));
    return k;
}

static void note_slab(void *context, uint64_t number)
{
    get_to_know(context, number);
}

static uint64_t address_of(const known *k, uint32_t row)
{
    return ((uint64_t)k->place + 1) << 32 | row;
}

static void note_row(void *context, const emlio_slab_row *row)
{
    known *k = context;
    pthread_mutex_lock(&k->disk->lock);
    emlio_hashmap_put(&k->disk->rows, emlio_cache_key_hash(row->key),
                      (emlio_hashmap_value){address_of(k, row->number)});
    k->live += row->size;
    pthread_mutex_unlock(&k->disk->lock);
}

static void scan(known *k, int fd)
{
    struct stat info;
    /* A slab grows while its space is being set aside, which is before its first row. */
    if (k->slab.rows == 0 && fstat(fd, &info) == 0)
        atomic_store(&k->size, k->slab.size = (uint64_t)info.st_size);
    emlio_slab_scan(&k->slab, fd, note_row, k);
}

static int open_slab(known *k)
{
    int fd = emlio_slab_dir_open_slab(k->disk->depot, k->number);
    if (fd < 0 && errno == ENOENT && !atomic_exchange(&k->gone, true))
        atomic_fetch_add(&k->disk->losses, 1);
    return fd;
}

static bool may_grow(const known *k)
{
    return !atomic_load(&k->own) && !atomic_load(&k->gone) && !k->slab.sealed;
}

void emlio_disk_rescan(emlio_disk_tier *disk)
{
    int64_t due = atomic_load(&disk->scan_at), start = emlio_now();
    if (start < due || (due ? pthread_mutex_trylock : pthread_mutex_lock)(&disk->scanning) != 0)
        return;
    if (atomic_load(&disk->scan_at) == due) {
        emlio_slab_dir_list(disk->depot, note_slab, disk);
        known *k;
        for (size_t i = 0; (k = slab_at(disk, i)); i++) {
            int fd = may_grow(k) ? open_slab(k) : -1;
            if (fd >= 0) {
                scan(k, fd);
                close(fd);
            }
        }
        int64_t end = emlio_now();
        atomic_store(&disk->scan_at,
                     end + EMLIO_MIN(CATCH_UP_SHARE * (end - start), LONGEST_CATCH_UP_PERIOD));
    }
    pthread_mutex_unlock(&disk->scanning);
}

static known *look_up(emlio_disk_tier *disk, emlio_cache_key key, uint32_t *row)
{
    pthread_mutex_lock(&disk->lock);
    uint64_t found = emlio_hashmap_get(&disk->rows, emlio_cache_key_hash(key)).number;
    known *k = found ? slab_at(disk, (found >> 32) - 1) : NULL;
    pthread_mutex_unlock(&disk->lock);
    *row = (uint32_t)found;
    return k && !atomic_load(&k->gone) ? k : NULL;
}

bool emlio_disk_has(emlio_disk_tier *disk, emlio_cache_key key)
{
    uint32_t row;
    return look_up(disk, key, &row) != NULL;
}

/* An entry that is being read. */
typedef struct visit {
    known *k;
    int fd;
    emlio_slab_row row;
} visit;

/* EMLIO_END if it is absent, and EMLIO_EDATA if its row is bad. Otherwise close `v->fd`. */
static emlio_status begin_visit(emlio_disk_tier *disk, emlio_cache_key key, visit *v)
{
    uint32_t number;
    v->k = look_up(disk, key, &number);
    v->fd = v->k ? open_slab(v->k) : -1;
    if (v->fd < 0)
        return EMLIO_END;
    /* A slab's time says when a job last used it. */
    if (!atomic_exchange(&v->k->touched, true))
        futimens(v->fd, NULL);
    if (emlio_slab_find(v->fd, atomic_load(&v->k->size), number, key, &v->row))
        return EMLIO_OK;
    close(v->fd);
    return EMLIO_EDATA;
}

bool emlio_disk_get(emlio_disk_tier *disk, emlio_cache_key key, emlio_buffer_pool *pool,
                    emlio_cache_entry *entry)
{
    visit v;
    emlio_status rc = begin_visit(disk, key, &v);
    if (rc == EMLIO_OK) {
        rc = emlio_slab_read(v.fd, &v.row, pool, entry);
        close(v.fd);
    }
    if (rc != EMLIO_EDATA)
        return rc == EMLIO_OK;
    /* Or a later scan might prefer it to the fresh copy. */
    emlio_disk_drop(disk, key);
    if (!atomic_exchange(&disk->told_of_damage, true))
        emlio_watch_log(&disk->log, EMLIO_EVENT_WARNING,
                        "the disk cache has damaged entries, which are fetched again");
    return false;
}

bool emlio_disk_peek(emlio_disk_tier *disk, emlio_cache_key key, uint32_t offset, uint32_t size,
                     uint8_t *into)
{
    visit v;
    if (begin_visit(disk, key, &v) != EMLIO_OK)
        return false;
    bool there = emlio_slab_peek(v.fd, &v.row, offset, size, into);
    close(v.fd);
    return there;
}

static void leave_tail(emlio_disk_tier *disk, bool seal)
{
    if (!disk->tail)
        return;
    if (seal)
        emlio_slab_seal(&disk->tail->slab, disk->tail_fd);
    emlio_slab_dir_unclaim(disk->tail_fd);
    atomic_store(&disk->tail->own, false);
    disk->tail = NULL;
}

/* Under `writing` and `scanning`. */
static void take_tail(emlio_disk_tier *disk, known *k, int fd)
{
    leave_tail(disk, true);
    atomic_store(&k->own, true);
    disk->tail = k;
    disk->tail_fd = fd;
}

/* Goes on with a slab that a process left when it ended. */
static bool adopt_tail(emlio_disk_tier *disk, uint64_t size)
{
    bool adopted = false;
    pthread_mutex_lock(&disk->scanning);
    known *k;
    for (size_t i = 0; !adopted && (k = slab_at(disk, i)); i++) {
        bool promising = may_grow(k) && emlio_slab_fits(&k->slab, size);
        int fd = promising ? emlio_slab_dir_claim(disk->depot, k->number) : -1;
        if (fd < 0)
            continue;
        scan(k, fd);
        if ((adopted = emlio_slab_fits(&k->slab, size)))
            take_tail(disk, k, fd);
        else
            emlio_slab_dir_unclaim(fd);
    }
    pthread_mutex_unlock(&disk->scanning);
    return adopted;
}

static void tell_of_fault(emlio_disk_tier *disk, const emlio_error *fault)
{
    if (!atomic_exchange(&disk->told_of_fault, true))
        emlio_watch_log(&disk->log, EMLIO_EVENT_WARNING, "%s; nothing is added while that lasts",
                        fault->message);
}

static bool create_tail(emlio_disk_tier *disk, uint64_t entry_size)
{
    uint64_t least = entry_size + EMLIO_SLAB_OVERHEAD, number;
    uint64_t size = EMLIO_MAX(emlio_disk_limit(disk) / SLABS_IN_LIMIT, ENTRIES_A_SLAB * least);
    size = EMLIO_MAX(EMLIO_CLAMP(size, SMALLEST_SLAB, LARGEST_SLAB), least);
    size = emlio_div_up(size, BLOCK) * BLOCK;
    int fd;
    emlio_error fault;
    emlio_status rc = emlio_slab_dir_create(disk->depot, least, &size, &number, &fd, &fault);
    if (rc != EMLIO_OK && rc != EMLIO_END)
        tell_of_fault(disk, &fault);
    if (rc != EMLIO_OK)
        return false;
    pthread_mutex_lock(&disk->scanning);
    known *k = get_to_know(disk, number);
    if (k) {
        atomic_store(&k->size, k->slab.size = size);
        take_tail(disk, k, fd);
    } else {
        emlio_slab_dir_unclaim(fd);
    }
    pthread_mutex_unlock(&disk->scanning);
    return k != NULL;
}

/* Under `writing`. */
static bool make_room(emlio_disk_tier *disk, uint64_t size)
{
    if (disk->tail && atomic_load(&disk->tail->gone))
        leave_tail(disk, false);
    if (disk->tail && emlio_slab_fits(&disk->tail->slab, size))
        return true;
    if (size >= emlio_disk_limit(disk) || emlio_now() < atomic_load(&disk->full_until))
        return false;
    bool made = adopt_tail(disk, size) || create_tail(disk, size);
    atomic_store(&disk->full_until, made ? 0 : emlio_now() + RETRY_PERIOD);
    return made;
}

bool emlio_disk_has_room(emlio_disk_tier *disk, uint64_t size)
{
    if (atomic_load(&disk->full_until) == 0)
        return size < emlio_disk_limit(disk);
    pthread_mutex_lock(&disk->writing);
    bool room = make_room(disk, size);
    pthread_mutex_unlock(&disk->writing);
    return room;
}

static bool append(emlio_disk_tier *disk, emlio_cache_key key, const emlio_cache_entry *entry)
{
    known *tail = disk->tail;
    if (emlio_slab_append(&tail->slab, disk->tail_fd, key, entry)) {
        note_row(tail, &(emlio_slab_row){key, .size = entry->size, .number = tail->slab.rows - 1});
        return true;
    }
    emlio_error fault;
    emlio_error_set_errno(&fault, EMLIO_ESOURCE, errno, "the disk cache cannot be written");
    tell_of_fault(disk, &fault);
    leave_tail(disk, true);
    atomic_store(&disk->full_until, emlio_now() + RETRY_PERIOD);
    return false;
}

bool emlio_disk_put(emlio_disk_tier *disk, emlio_cache_key key, const emlio_cache_entry *entry)
{
    emlio_disk_rescan(disk);
    pthread_mutex_lock(&disk->writing);
    bool kept =
        emlio_disk_has(disk, key) || (make_room(disk, entry->size) && append(disk, key, entry));
    pthread_mutex_unlock(&disk->writing);
    return kept;
}

/* Under `writing`. */
static void delete_slab(emlio_disk_tier *disk, known *k)
{
    if (k == disk->tail)
        leave_tail(disk, false);
    atomic_store(&k->gone, true);
    emlio_slab_dir_delete(disk->depot, k->number);
    emlio_disk_clear_full(disk);
}

void emlio_disk_drop(emlio_disk_tier *disk, emlio_cache_key key)
{
    pthread_mutex_lock(&disk->writing);
    visit v;
    bool found = begin_visit(disk, key, &v) == EMLIO_OK;
    if (found) {
        emlio_slab_invalidate(v.fd, atomic_load(&v.k->size), v.row.number);
        close(v.fd);
    }
    pthread_mutex_lock(&disk->lock);
    emlio_hashmap_remove(&disk->rows, emlio_cache_key_hash(key));
    if (found) {
        v.k->live -= EMLIO_MIN(v.row.size, v.k->live);
        v.k->dropped += v.row.size;
    }
    bool emptied = found && v.k->live == 0;
    pthread_mutex_unlock(&disk->lock);
    if (emptied)
        delete_slab(disk, v.k);
    pthread_mutex_unlock(&disk->writing);
}

typedef struct tour {
    known *k;
    emlio_slab_visitor *visit;
    void *context;
} tour;

static void visit_if_current(void *context, const emlio_slab_row *row)
{
    const tour *t = context;
    uint32_t number;
    if (look_up(t->k->disk, row->key, &number) == t->k && number == row->number)
        t->visit(t->context, row);
}

static void tour_slab(int fd, tour t)
{
    emlio_slab_scan(&(emlio_slab){.size = atomic_load(&t.k->size)}, fd, visit_if_current, &t);
}

void emlio_disk_each(emlio_disk_tier *disk, emlio_slab_visitor *each, void *context)
{
    emlio_disk_rescan(disk);
    pthread_mutex_lock(&disk->scanning);
    known *k;
    for (size_t i = 0; (k = slab_at(disk, i)); i++) {
        int fd = open_slab(k);
        if (fd >= 0) {
            tour_slab(fd, (tour){k, each, context});
            close(fd);
        }
        /* What earlier processes dropped has left no row. */
        pthread_mutex_lock(&disk->lock);
        k->dropped = k->slab.filled - EMLIO_MIN(k->live, k->slab.filled);
        pthread_mutex_unlock(&disk->lock);
    }
    pthread_mutex_unlock(&disk->scanning);
}

static known *find_worst(emlio_disk_tier *disk, uint64_t *waste)
{
    known *worst = NULL, *k;
    *waste = 0;
    pthread_mutex_lock(&disk->lock);
    for (size_t i = 0; (k = slab_at(disk, i)); i++) {
        if (k->dropped > *waste && !atomic_load(&k->gone)) {
            *waste = k->dropped;
            worst = k;
        }
    }
    pthread_mutex_unlock(&disk->lock);
    return worst;
}

uint64_t emlio_disk_worst_waste(emlio_disk_tier *disk)
{
    uint64_t waste;
    find_worst(disk, &waste);
    return waste;
}

static void list_row(void *context, const emlio_slab_row *row)
{
    emlio_bytes_add(context, row, sizeof *row);
}

/* The old file is read after it has been deleted, so for a moment the limit is passed by a slab. */
void emlio_disk_reclaim(emlio_disk_tier *disk, emlio_buffer_pool *pool,
                        bool (*survives)(void *context, emlio_cache_key key), void *context)
{
    uint64_t waste;
    emlio_bytes list = {0};
    pthread_mutex_lock(&disk->writing);
    known *k = find_worst(disk, &waste);
    int fd = k ? open_slab(k) : -1;
    if (fd >= 0) {
        tour_slab(fd, (tour){k, list_row, &list});
        delete_slab(disk, k);
    }
    pthread_mutex_unlock(&disk->writing);
    const emlio_slab_row *rows = (const emlio_slab_row *)(const void *)list.data;
    for (size_t i = 0; i < list.size / sizeof *rows; i++) {
        emlio_cache_entry entry;
        if (!survives(context, rows[i].key))
            continue;
        bool sound = emlio_slab_read(fd, &rows[i], pool, &entry) == EMLIO_OK;
        if (!sound || !emlio_disk_put(disk, rows[i].key, &entry))
            atomic_fetch_add(&disk->losses, 1);
        emlio_buffer_release(sound ? entry.buffer : NULL);
    }
    if (fd >= 0)
        close(fd);
    emlio_bytes_free(&list);
}

uint64_t emlio_disk_count_losses(emlio_disk_tier *disk)
{
    pthread_mutex_lock(&disk->scanning);
    known *k;
    for (size_t i = 0; (k = slab_at(disk, i)); i++) {
        int fd = atomic_load(&k->gone) ? -1 : open_slab(k);
        if (fd >= 0)
            close(fd);
    }
    pthread_mutex_unlock(&disk->scanning);
    return atomic_load(&disk->losses);
}

void emlio_disk_clear_full(emlio_disk_tier *disk)
{
    atomic_store(&disk->full_until, 0);
}

uint64_t emlio_disk_limit(const emlio_disk_tier *disk)
{
    return emlio_slab_dir_limit(disk->depot);
}

emlio_status emlio_disk_open(const char *folder, uint64_t limit, uint64_t family,
                             const emlio_watch *log, emlio_disk_tier **out, emlio_error *err)
{
    emlio_disk_tier *disk = calloc(1, sizeof *disk);
    if (!disk)
        return emlio_fail_memory(err);
    disk->log = log ? *log : (emlio_watch){0};
    pthread_mutex_init(&disk->writing, NULL);
    pthread_mutex_init(&disk->scanning, NULL);
    pthread_mutex_init(&disk->lock, NULL);
    emlio_status rc = emlio_slab_dir_open(folder, limit, family, &disk->depot, err);
    if (rc != EMLIO_OK) {
        emlio_disk_close(disk);
        return rc;
    }
    *out = disk;
    return EMLIO_OK;
}

void emlio_disk_close(emlio_disk_tier *disk)
{
    if (!disk)
        return;
    leave_tail(disk, false);
    emlio_slab_dir_close(disk->depot);
    for (size_t i = 0; slab_at(disk, i); i++)
        free(slab_at(disk, i));
    emlio_bytes_free(&disk->slabs);
    emlio_hashmap_free(&disk->by_number);
    emlio_hashmap_free(&disk->rows);
    pthread_mutex_destroy(&disk->writing);
    pthread_mutex_destroy(&disk->scanning);
    pthread_mutex_destroy(&disk->lock);
    free(disk);
}
