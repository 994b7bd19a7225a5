#include "cache/slab_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "base/util.h"

/* A process that is stopped while it holds the lock must not stop the others. */
#define LOCK_PATIENCE (2 * EMLIO_SECOND)
/* Checkpoints may go to the same disk, so a twentieth of it stays free, or this much. */
#define MOST_HEADROOM EMLIO_GIB
#define SLAB_NAME "%016" PRIx64 "-%016" PRIx64 ".slab"
enum {
    NAME_SIZE = 16 + 1 + 16 + sizeof ".slab",
    FOLDER_BYTE = 0,
    HEADROOM_SHARE = 20
};

struct emlio_slab_dir {
    char *folder;
    uint64_t limit, family;
    int locks;
};

typedef struct found {
    uint64_t family, slab, size;
    int64_t used_at;
} found;

typedef struct census {
    emlio_bytes slabs; /* of `found` */
    uint64_t bytes;
} census;

static bool set_lock(int fd, int type, off_t byte)
{
    struct flock lock = {.l_type = (short)type, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

static off_t byte_of(uint64_t family)
{
    return (off_t)(family >> 2) + 1;
}

static bool has_other_users(const emlio_slab_dir *depot, uint64_t family)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte_of(family), .l_len = 1};
    return fcntl(depot->locks, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static const char *path_of(const emlio_slab_dir *depot, uint64_t family, uint64_t slab,
                           char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" SLAB_NAME, depot->folder, family, slab);
    return path;
}

/* No file of any other name is counted or deleted. */
static bool parse_name(const char *name, found *slab)
{
    char again[NAME_SIZE];
    if (strlen(name) != NAME_SIZE - 1)
        return false;
    *slab = (found){.family = strtoull(name, NULL, 16), .slab = strtoull(name + 17, NULL, 16)};
    snprintf(again, sizeof again, SLAB_NAME, slab->family, slab->slab);
    return strcmp(name, again) == 0;
}

/* The folder may have been deleted, and is then begun again. */
static bool open_locks(emlio_slab_dir *depot)
{
    struct stat info;
    if (depot->locks >= 0 && fstat(depot->locks, &info) == 0 && info.st_nlink > 0)
        return true;
    bool again = depot->locks >= 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/emlio.lock", depot->folder);
    int fd = emlio_make_folders(depot->folder)
                 ? open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)
                 : -1;
    if (fd >= 0 && again) {
        close(depot->locks);
        set_lock(fd, F_RDLCK, byte_of(depot->family));
    }
    depot->locks = fd >= 0 ? fd : depot->locks;
    return fd >= 0;
}

static bool lock_folder(emlio_slab_dir *depot)
{
    if (!open_locks(depot))
        return false;
    for (int64_t deadline = emlio_now() + LOCK_PATIENCE;
         !set_lock(depot->locks, F_WRLCK, FOLDER_BYTE); poll(NULL, 0, 1))
        if (errno != EAGAIN || emlio_now() > deadline)
            return false;
    return true;
}

static int longest_unused_first(const void *left, const void *right)
{
    const found *a = left, *b = right;
    return (a->used_at > b->used_at) - (a->used_at < b->used_at);
}

static bool take_census(const emlio_slab_dir *depot, census *c)
{
    DIR *folder = opendir(depot->folder);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        found slab;
        struct stat info;
        if (!parse_name(entry->d_name, &slab) ||
            fstatat(dirfd(folder), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        slab.size = (uint64_t)info.st_size;
        slab.used_at = info.st_mtim.tv_sec * EMLIO_SECOND + info.st_mtim.tv_nsec;
        emlio_bytes_add(&c->slabs, &slab, sizeof slab);
        c->bytes += slab.size;
    }
    if (!folder)
        return false;
    closedir(folder);
    if (c->slabs.size > 0)
        qsort(c->slabs.data, c->slabs.size / sizeof(found), sizeof(found), longest_unused_first);
    return !c->slabs.failed;
}

/* What may still be taken of the file system. */
static uint64_t free_space(const emlio_slab_dir *depot)
{
    struct statvfs disk;
    if (statvfs(depot->folder, &disk) != 0 || disk.f_blocks == 0)
        return UINT64_MAX / 2;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t headroom = (uint64_t)disk.f_blocks * disk.f_frsize / HEADROOM_SHARE;
    return available - EMLIO_MIN(EMLIO_MIN(headroom, MOST_HEADROOM), available);
}

/* Deletes slabs until at most `allowed` bytes are left, or all the rest have users. */
static void evict(const emlio_slab_dir *depot, census *c, uint64_t allowed, bool own_family)
{
    found *slabs = (found *)(void *)c->slabs.data;
    for (size_t i = 0; i < c->slabs.size / sizeof *slabs && c->bytes > allowed; i++) {
        char path[PATH_MAX];
        if ((slabs[i].family == depot->family) == own_family &&
            !has_other_users(depot, slabs[i].family) &&
            unlink(path_of(depot, slabs[i].family, slabs[i].slab, path)) == 0)
            c->bytes -= slabs[i].size;
    }
}

emlio_status emlio_slab_dir_open(const char *folder, uint64_t limit, uint64_t family,
                                 emlio_slab_dir **out, emlio_error *err)
{
    emlio_slab_dir *depot = malloc(sizeof *depot);
    if (!depot)
        return emlio_fail_memory(err);
    /* The program may change its directory later. */
    char *real = emlio_make_folders(folder) ? realpath(folder, NULL) : NULL;
    *depot = (emlio_slab_dir){real, limit, family, -1};
    if (real && strlen(real) + NAME_SIZE >= PATH_MAX)
        errno = ENAMETOOLONG;
    if (!real || strlen(real) + NAME_SIZE >= PATH_MAX || !open_locks(depot)) {
        emlio_error_set_errno(err, EMLIO_ESOURCE, errno, "the cache folder %s", folder);
        emlio_slab_dir_close(depot);
        return EMLIO_ESOURCE;
    }
    census c = {0};
    bool locked = lock_folder(depot), counted = take_census(depot, &c);
    if (limit == EMLIO_HALF_THE_DISK)
        depot->limit = (free_space(depot) + c.bytes) / 2;
    else if (locked && counted) {
        evict(depot, &c, limit, false);
        evict(depot, &c, limit, true);
    }
    set_lock(depot->locks, F_RDLCK, byte_of(family));
    set_lock(depot->locks, F_UNLCK, FOLDER_BYTE);
    emlio_bytes_free(&c.slabs);
    *out = depot;
    return EMLIO_OK;
}

/* Closing would not be enough: a forked child shares the descriptor, and so its locks. */
static void unlock_and_close(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(fd);
}

void emlio_slab_dir_close(emlio_slab_dir *depot)
{
    if (!depot)
        return;
    if (depot->locks >= 0)
        unlock_and_close(depot->locks);
    free(depot->folder);
    free(depot);
}

uint64_t emlio_slab_dir_limit(const emlio_slab_dir *depot)
{
    return depot->limit;
}

void emlio_slab_dir_list(const emlio_slab_dir *depot, void (*visit)(void *context, uint64_t slab),
                         void *context)
{
    DIR *folder = opendir(depot->folder);
    found slab;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (parse_name(entry->d_name, &slab) && slab.family == depot->family)
            visit(context, slab.slab);
    if (folder)
        closedir(folder);
}

int emlio_slab_dir_open_slab(const emlio_slab_dir *depot, uint64_t slab)
{
    char path[PATH_MAX];
    return open(path_of(depot, depot->family, slab, path), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
}

void emlio_slab_dir_delete(const emlio_slab_dir *depot, uint64_t slab)
{
    char path[PATH_MAX];
    unlink(path_of(depot, depot->family, slab, path));
}

static int open_claimed(const emlio_slab_dir *depot, uint64_t slab, int flags)
{
    char path[PATH_MAX];
    int fd = open(path_of(depot, depot->family, slab, path),
                  O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    if (fd < 0 || set_lock(fd, F_WRLCK, 0))
        return fd;
    close(fd);
    return -1;
}

int emlio_slab_dir_claim(emlio_slab_dir *depot, uint64_t slab)
{
    return open_claimed(depot, slab, 0);
}

void emlio_slab_dir_unclaim(int fd)
{
    unlock_and_close(fd);
}

static bool make_slab(const emlio_slab_dir *depot, uint64_t size, uint64_t *slab, int *fd)
{
    if (getrandom(slab, sizeof *slab, 0) != sizeof *slab)
        return false;
    *fd = open_claimed(depot, *slab, O_CREAT | O_EXCL);
    if (*fd >= 0 && (fallocate(*fd, 0, 0, (off_t)size) == 0 ||
                     (errno == EOPNOTSUPP && ftruncate(*fd, (off_t)size) == 0)))
        return true;
    int failure = errno;
    char path[PATH_MAX];
    if (*fd >= 0)
        close(*fd);
    unlink(path_of(depot, depot->family, *slab, path));
    errno = failure;
    return false;
}

static emlio_status create(emlio_slab_dir *depot, census *c, uint64_t least, uint64_t *size,
                           uint64_t *slab, int *fd)
{
    if (!take_census(depot, c))
        return EMLIO_ESOURCE;
    uint64_t possible = c->bytes + free_space(depot), allowed = EMLIO_MIN(depot->limit, possible);
    if (least <= allowed)
        evict(depot, c, allowed - EMLIO_MIN(*size, allowed), false);
    *size = EMLIO_MIN(*size, allowed - EMLIO_MIN(c->bytes, allowed));
    if (*size >= least)
        return make_slab(depot, *size, slab, fd) ? EMLIO_OK : EMLIO_ESOURCE;
    errno = ENOSPC;
    return possible < depot->limit ? EMLIO_ESOURCE : EMLIO_END;
}

emlio_status emlio_slab_dir_create(emlio_slab_dir *depot, uint64_t least, uint64_t *size,
                                   uint64_t *slab, int *fd, emlio_error *err)
{
    census c = {0};
    emlio_status rc = lock_folder(depot) ? create(depot, &c, least, size, slab, fd) : EMLIO_ESOURCE;
    if (rc == EMLIO_ESOURCE)
        emlio_error_set_errno(err, rc, errno, "the cache folder %s", depot->folder);
    set_lock(depot->locks, F_UNLCK, FOLDER_BYTE);
    emlio_bytes_free(&c.slabs);
    return rc;
}
