/* The index in memory is only a hint: it gives a slab and a row, and the row has its own key and
 * CRC. `writing` is taken before `scanning`, and that before `lock`, which is never held during
 * I/O. */
#include "cache/disk_tier.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hashmap.h"
#include "base/util.h"
#include "base/vec.h"
#include "base/watch.h"

/* Each writer leaves one slab part empty, and each slab half an entry. */
#define MAX_SLAB (256 * EMLIO_MIB)
#define MIN_SLAB (64 * EMLIO_KIB)
#define RETRY_PERIOD (2 * EMLIO_SECOND)
#define MAX_RESCAN_PERIOD (2 * EMLIO_SECOND)
enum {
    SLABS_IN_LIMIT = 128,
    ENTRIES_PER_SLAB = 16,
    RESCAN_SHARE = 50, /* rescans take at most one part in so many of the time */
    PAGE = 4096
};

/* A slab that the folder has, or had. */
typedef struct slab_state {
    emlio_disk_tier *disk;
    uint64_t number; /* in the folder */
    uint32_t place;  /* in `slabs` */
    emlio_slab slab; /* the writer's while `own`; otherwise under `scanning` */
    atomic_bool own, gone, touched;
    atomic_uint_fast64_t size;
    uint64_t live, dropped; /* bytes, under the lock */
} slab_state;

struct emlio_disk_tier {
    emlio_slab_dir dir;
    emlio_watch log;
    atomic_bool warned_of_damage, warned_of_fault;
    atomic_uint_fast64_t losses;

    pthread_mutex_t writing;
    slab_state *tail; /* the slab that this process appends to, or NULL */
    int tail_fd;
    atomic_int_fast64_t full_until; /* 0 while it is not full */

    pthread_mutex_t scanning;
    atomic_int_fast64_t scan_at; /* 0 until the first has ended */
    emlio_hashmap by_number;

    pthread_mutex_t lock;
    EMLIO_VEC(slab_state *) slabs; /* it grows under `scanning` too */
    emlio_hashmap rows;            /* by key: a slab's place plus one, above a row's number */
};

/* Under `scanning`. NULL if memory runs out. */
static slab_state *register_slab(emlio_disk_tier *disk, uint64_t number)
{
    slab_state *s = emlio_hashmap_get(&disk->by_number, number).pointer;
    if (s)
        return s;
    s = malloc(sizeof *s);
    if (!s)
        return NULL;
    *s = (slab_state){.disk = disk, .number = number, .place = (uint32_t)disk->slabs.count};
    pthread_mutex_lock(&disk->lock);
    bool added = EMLIO_VEC_PUSH(&disk->slabs, s);
    pthread_mutex_unlock(&disk->lock);
    if (!added) {
        free(s);
        return NULL;
    }
    emlio_hashmap_put(&disk->by_number, number, emlio_hashmap_pointer(s));
    return s;
}

static void on_slab(void *context, uint64_t number)
{
    register_slab(context, number);
}

static void index_row(void *context, const emlio_slab_row *row)
{
    slab_state *s = context;
    pthread_mutex_lock(&s->disk->lock);
    emlio_hashmap_put(&s->disk->rows, emlio_cache_key_hash(row->key),
                      (emlio_hashmap_value){((uint64_t)s->place + 1) << 32 | row->number});
    s->live += row->size;
    pthread_mutex_unlock(&s->disk->lock);
}

static void scan(slab_state *s, int fd)
{
    struct stat info;
    /* A slab grows while its space is being set aside, which is before its first row. */
    if (s->slab.rows == 0 && fstat(fd, &info) == 0)
        atomic_store(&s->size, s->slab.size = (uint64_t)info.st_size);
    emlio_slab_scan(&s->slab, fd, index_row, s);
}

static int open_slab(slab_state *s)
{
    int fd = emlio_slab_dir_open_slab(&s->disk->dir, s->number);
    if (fd < 0 && errno == ENOENT && !atomic_exchange(&s->gone, true))
        atomic_fetch_add(&s->disk->losses, 1);
    return fd;
}

static bool may_grow(const slab_state *s)
{
    return !atomic_load(&s->own) && !atomic_load(&s->gone) && !s->slab.sealed;
}

void emlio_disk_rescan(emlio_disk_tier *disk)
{
    int64_t due = atomic_load(&disk->scan_at), start = emlio_now();
    if (start < due || (due ? pthread_mutex_trylock : pthread_mutex_lock)(&disk->scanning) != 0)
        return;
    if (atomic_load(&disk->scan_at) == due) {
        emlio_slab_dir_list(&disk->dir, on_slab, disk);
        for (size_t i = 0; i < disk->slabs.count; i++) {
            slab_state *s = disk->slabs.items[i];
            int fd = may_grow(s) ? open_slab(s) : -1;
            if (fd >= 0) {
                scan(s, fd);
                close(fd);
            }
        }
        int64_t end = emlio_now();
        atomic_store(&disk->scan_at,
                     end + EMLIO_MIN(RESCAN_SHARE * (end - start), MAX_RESCAN_PERIOD));
    }
    pthread_mutex_unlock(&disk->scanning);
}

static slab_state *look_up(emlio_disk_tier *disk, emlio_cache_key key, uint32_t *row)
{
    pthread_mutex_lock(&disk->lock);
    uint64_t found = emlio_hashmap_get(&disk->rows, emlio_cache_key_hash(key)).number;
    slab_state *s = found ? disk->slabs.items[(found >> 32) - 1] : NULL;
    pthread_mutex_unlock(&disk->lock);
    *row = (uint32_t)found;
    return s && !atomic_load(&s->gone) ? s : NULL;
}

bool emlio_disk_has(emlio_disk_tier *disk, emlio_cache_key key)
{
    uint32_t row;
    return look_up(disk, key, &row) != NULL;
}

/* An entry that is being read. */
typedef struct open_entry {
    slab_state *s;
    int fd;
    emlio_slab_row row;
} open_entry;

/* EMLIO_END if it is absent, and EMLIO_EDATA if its row is bad. Otherwise close `e->fd`. */
static emlio_status find_entry(emlio_disk_tier *disk, emlio_cache_key key, open_entry *e)
{
    uint32_t number;
    e->s = look_up(disk, key, &number);
    e->fd = e->s ? open_slab(e->s) : -1;
    if (e->fd < 0)
        return EMLIO_END;
    /* A slab's time says when a job last used it. */
    if (!atomic_exchange(&e->s->touched, true))
        futimens(e->fd, NULL);
    if (emlio_slab_find(e->fd, atomic_load(&e->s->size), number, key, &e->row))
        return EMLIO_OK;
    close(e->fd);
    return EMLIO_EDATA;
}

bool emlio_disk_get(emlio_disk_tier *disk, emlio_cache_key key, emlio_buffer_pool *pool,
                    emlio_cache_entry *entry)
{
    open_entry e;
    emlio_status rc = find_entry(disk, key, &e);
    if (rc == EMLIO_OK) {
        rc = emlio_slab_read(e.fd, &e.row, pool, entry);
        close(e.fd);
    }
    if (rc != EMLIO_EDATA)
        return rc == EMLIO_OK;
    /* Or a later scan might prefer it to the fresh copy. */
    emlio_disk_drop(disk, key);
    if (!atomic_exchange(&disk->warned_of_damage, true))
        emlio_watch_log(&disk->log, EMLIO_EVENT_WARNING,
                        "the disk cache has damaged entries, which are fetched again");
    return false;
}

bool emlio_disk_peek(emlio_disk_tier *disk, emlio_cache_key key, uint32_t offset, uint32_t size,
                     uint8_t *into)
{
    open_entry e;
    if (find_entry(disk, key, &e) != EMLIO_OK)
        return false;
    bool there = emlio_slab_peek(e.fd, &e.row, offset, size, into);
    close(e.fd);
    return there;
}

static void release_tail(emlio_disk_tier *disk, bool seal)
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
static void take_tail(emlio_disk_tier *disk, slab_state *s, int fd)
{
    release_tail(disk, true);
    atomic_store(&s->own, true);
    disk->tail = s;
    disk->tail_fd = fd;
}

/* Goes on with a slab that a process left when it ended. */
static bool adopt_tail(emlio_disk_tier *disk, uint64_t size)
{
    bool adopted = false;
    pthread_mutex_lock(&disk->scanning);
    for (size_t i = 0; !adopted && i < disk->slabs.count; i++) {
        slab_state *s = disk->slabs.items[i];
        bool promising = may_grow(s) && emlio_slab_fits(&s->slab, size);
        int fd = promising ? emlio_slab_dir_claim(&disk->dir, s->number, 0) : -1;
        if (fd < 0)
            continue;
        scan(s, fd);
        adopted = emlio_slab_fits(&s->slab, size);
        if (adopted)
            take_tail(disk, s, fd);
        else
            emlio_slab_dir_unclaim(fd);
    }
    pthread_mutex_unlock(&disk->scanning);
    return adopted;
}

static void warn_of_fault(emlio_disk_tier *disk, const emlio_error *fault)
{
    if (!atomic_exchange(&disk->warned_of_fault, true))
        emlio_watch_log(&disk->log, EMLIO_EVENT_WARNING, "%s; nothing is added while that lasts",
                        fault->message);
}

static bool create_tail(emlio_disk_tier *disk, uint64_t entry_size)
{
    uint64_t min_size = entry_size + EMLIO_SLAB_OVERHEAD, number;
    uint64_t size = EMLIO_MAX(emlio_disk_limit(disk) / SLABS_IN_LIMIT, ENTRIES_PER_SLAB * min_size);
    size = EMLIO_MAX(EMLIO_CLAMP(size, MIN_SLAB, MAX_SLAB), min_size);
    size = emlio_div_up(size, PAGE) * PAGE;
    int fd;
    emlio_error fault;
    emlio_status rc = emlio_slab_dir_create(&disk->dir, min_size, &size, &number, &fd, &fault);
    if (rc == EMLIO_ESOURCE)
        warn_of_fault(disk, &fault);
    if (rc != EMLIO_OK)
        return false;
    pthread_mutex_lock(&disk->scanning);
    slab_state *s = register_slab(disk, number);
    if (s) {
        atomic_store(&s->size, s->slab.size = size);
        take_tail(disk, s, fd);
    } else {
        emlio_slab_dir_unclaim(fd);
    }
    pthread_mutex_unlock(&disk->scanning);
    return s != NULL;
}

/* Under `writing`. */
static bool make_room(emlio_disk_tier *disk, uint64_t size)
{
    if (disk->tail && atomic_load(&disk->tail->gone))
        release_tail(disk, false);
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
    slab_state *tail = disk->tail;
    if (emlio_slab_append(&tail->slab, disk->tail_fd, key, entry)) {
        index_row(tail, &(emlio_slab_row){key, .size = entry->size, .number = tail->slab.rows - 1});
        return true;
    }
    emlio_error fault;
    emlio_error_set_errno(&fault, EMLIO_ESOURCE, errno, "the disk cache cannot be written");
    warn_of_fault(disk, &fault);
    release_tail(disk, true);
    atomic_store(&disk->full_until, emlio_now() + RETRY_PERIOD);
    return false;
}

bool emlio_disk_put(emlio_disk_tier *disk, emlio_cache_key key, const emlio_cache_entry *entry)
{
    emlio_disk_rescan(disk);
    pthread_mutex_lock(&disk->writing);
    bool stored =
        emlio_disk_has(disk, key) || (make_room(disk, entry->size) && append(disk, key, entry));
    pthread_mutex_unlock(&disk->writing);
    return stored;
}

/* Under `writing`. */
static void delete_slab(emlio_disk_tier *disk, slab_state *s)
{
    if (s == disk->tail)
        release_tail(disk, false);
    atomic_store(&s->gone, true);
    emlio_slab_dir_delete(&disk->dir, s->number);
    emlio_disk_clear_full(disk);
}

void emlio_disk_drop(emlio_disk_tier *disk, emlio_cache_key key)
{
    pthread_mutex_lock(&disk->writing);
    open_entry e;
    bool found = find_entry(disk, key, &e) == EMLIO_OK;
    if (found) {
        emlio_slab_invalidate(e.fd, atomic_load(&e.s->size), e.row.number);
        close(e.fd);
    }
    pthread_mutex_lock(&disk->lock);
    emlio_hashmap_remove(&disk->rows, emlio_cache_key_hash(key));
    if (found) {
        e.s->live -= EMLIO_MIN(e.row.size, e.s->live);
        e.s->dropped += e.row.size;
    }
    bool emptied = found && e.s->live == 0;
    pthread_mutex_unlock(&disk->lock);
    if (emptied)
        delete_slab(disk, e.s);
    pthread_mutex_unlock(&disk->writing);
}

/* Visits those rows of a slab that the index points to. */
typedef struct row_walk {
    slab_state *s;
    emlio_slab_visitor *visit;
    void *context;
} row_walk;

static void visit_if_current(void *context, const emlio_slab_row *row)
{
    const row_walk *w = context;
    uint32_t number;
    if (look_up(w->s->disk, row->key, &number) == w->s && number == row->number)
        w->visit(w->context, row);
}

static void walk_rows(int fd, row_walk w)
{
    emlio_slab_scan(&(emlio_slab){.size = atomic_load(&w.s->size)}, fd, visit_if_current, &w);
}

void emlio_disk_each(emlio_disk_tier *disk, emlio_slab_visitor *each, void *context)
{
    emlio_disk_rescan(disk);
    pthread_mutex_lock(&disk->scanning);
    for (size_t i = 0; i < disk->slabs.count; i++) {
        slab_state *s = disk->slabs.items[i];
        int fd = open_slab(s);
        if (fd >= 0) {
            walk_rows(fd, (row_walk){s, each, context});
            close(fd);
        }
        /* What earlier processes dropped has left no row. */
        pthread_mutex_lock(&disk->lock);
        s->dropped = s->slab.filled - EMLIO_MIN(s->live, s->slab.filled);
        pthread_mutex_unlock(&disk->lock);
    }
    pthread_mutex_unlock(&disk->scanning);
}

static slab_state *find_worst(emlio_disk_tier *disk, uint64_t *waste)
{
    slab_state *worst = NULL;
    *waste = 0;
    pthread_mutex_lock(&disk->lock);
    for (size_t i = 0; i < disk->slabs.count; i++) {
        slab_state *s = disk->slabs.items[i];
        if (s->dropped > *waste && !atomic_load(&s->gone)) {
            *waste = s->dropped;
            worst = s;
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

typedef EMLIO_VEC(emlio_slab_row) row_list;

static void list_row(void *context, const emlio_slab_row *row)
{
    EMLIO_VEC_PUSH((row_list *)context, *row);
}

/* The old file is read after it has been deleted, so for a moment the limit is passed by a slab. */
void emlio_disk_reclaim(emlio_disk_tier *disk, emlio_buffer_pool *pool,
                        bool (*survives)(void *context, emlio_cache_key key), void *context)
{
    uint64_t waste;
    row_list rows = {0};
    pthread_mutex_lock(&disk->writing);
    slab_state *s = find_worst(disk, &waste);
    int fd = s ? open_slab(s) : -1;
    if (fd >= 0) {
        walk_rows(fd, (row_walk){s, list_row, &rows});
        delete_slab(disk, s);
    }
    pthread_mutex_unlock(&disk->writing);
    EMLIO_VEC_EACH (row, &rows) {
        emlio_cache_entry entry;
        if (!survives(context, row->key))
            continue;
        bool valid = emlio_slab_read(fd, row, pool, &entry) == EMLIO_OK;
        if (!valid || !emlio_disk_put(disk, row->key, &entry))
            atomic_fetch_add(&disk->losses, 1);
        emlio_buffer_release(valid ? entry.buffer : NULL);
    }
    if (fd >= 0)
        close(fd);
    free(rows.items);
}

uint64_t emlio_disk_count_losses(emlio_disk_tier *disk)
{
    pthread_mutex_lock(&disk->scanning);
    for (size_t i = 0; i < disk->slabs.count; i++) {
        slab_state *s = disk->slabs.items[i];
        int fd = atomic_load(&s->gone) ? -1 : open_slab(s);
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
    return disk->dir.limit;
}

emlio_status emlio_disk_open(const char *folder, uint64_t limit, uint64_t namespace_id,
                             const emlio_watch *log, emlio_disk_tier **out, emlio_error *err)
{
    emlio_disk_tier *disk = malloc(sizeof *disk);
    if (!disk)
        return emlio_fail_memory(err);
    *disk = (emlio_disk_tier){.log = log ? *log : (emlio_watch){0},
                              .writing = PTHREAD_MUTEX_INITIALIZER,
                              .scanning = PTHREAD_MUTEX_INITIALIZER,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_status rc = emlio_slab_dir_open(folder, limit, namespace_id, &disk->dir, err);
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
    release_tail(disk, false);
    emlio_slab_dir_close(&disk->dir);
    EMLIO_VEC_EACH (s, &disk->slabs)
        free(*s);
    free(disk->slabs.items);
    emlio_hashmap_free(&disk->by_number);
    emlio_hashmap_free(&disk->rows);
    free(disk);
}
