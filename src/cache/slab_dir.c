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
#include "base/util.h"
#include "base/vec.h"

/* A process that is stopped while it holds the lock must not stop the others. */
#define LOCK_TIMEOUT (2 * EMLIO_SECOND)
/* Checkpoints may go to the same disk, so a twentieth of it stays free, or this much. */
#define MAX_HEADROOM EMLIO_GIB
#define SLAB_NAME "%016" PRIx64 "-%016" PRIx64 ".slab"
enum {
    NAME_SIZE = 16 + 1 + 16 + sizeof ".slab",
    FOLDER_BYTE = 0,
    HEADROOM_SHARE = 20
};

typedef struct slab_file {
    uint64_t ns, slab, size;
    int64_t used_at;
} slab_file;

typedef struct dir_usage {
    EMLIO_VEC(slab_file) slabs; /* the least recently used first */
    uint64_t bytes;
} dir_usage;

static bool set_lock(int fd, int type, off_t byte)
{
    struct flock lock = {.l_type = (short)type, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

/* Users of a namespace hold a read lock on this byte of the lock file. */
static off_t byte_of(uint64_t ns)
{
    return (off_t)(ns >> 2) + 1;
}

static bool has_other_users(const emlio_slab_dir *dir, uint64_t ns)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte_of(ns), .l_len = 1};
    return fcntl(dir->locks, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static const char *path_of(const emlio_slab_dir *dir, uint64_t ns, uint64_t slab,
                           char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" SLAB_NAME, dir->folder, ns, slab);
    return path;
}

/* No file of any other name is counted or deleted. */
static bool parse_name(const char *name, slab_file *slab)
{
    char again[NAME_SIZE];
    if (strlen(name) != NAME_SIZE - 1)
        return false;
    *slab = (slab_file){.ns = strtoull(name, NULL, 16), .slab = strtoull(name + 17, NULL, 16)};
    snprintf(again, sizeof again, SLAB_NAME, slab->ns, slab->slab);
    return strcmp(name, again) == 0;
}

/* The folder may have been deleted, and is then made again. */
static bool open_locks(emlio_slab_dir *dir)
{
    struct stat info;
    if (dir->locks >= 0 && fstat(dir->locks, &info) == 0 && info.st_nlink > 0)
        return true;
    bool again = dir->locks >= 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/emlio.lock", dir->folder);
    int fd = emlio_make_folders(dir->folder)
                 ? open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)
                 : -1;
    if (fd >= 0 && again) {
        close(dir->locks);
        set_lock(fd, F_RDLCK, byte_of(dir->ns));
    }
    dir->locks = fd >= 0 ? fd : dir->locks;
    return fd >= 0;
}

static bool lock_folder(emlio_slab_dir *dir)
{
    if (!open_locks(dir))
        return false;
    for (int64_t deadline = emlio_now() + LOCK_TIMEOUT; !set_lock(dir->locks, F_WRLCK, FOLDER_BYTE);
         poll(NULL, 0, 1))
        if (errno != EAGAIN || emlio_now() > deadline)
            return false;
    return true;
}

static int by_last_use(const void *left, const void *right)
{
    const slab_file *a = left, *b = right;
    return EMLIO_COMPARE(a->used_at, b->used_at);
}

static bool list_slabs(const emlio_slab_dir *dir, dir_usage *usage)
{
    DIR *folder = opendir(dir->folder);
    if (!folder)
        return false;
    for (struct dirent *entry; (entry = readdir(folder));) {
        slab_file slab;
        struct stat info;
        if (!parse_name(entry->d_name, &slab) ||
            fstatat(dirfd(folder), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        slab.size = (uint64_t)info.st_size;
        slab.used_at = info.st_mtim.tv_sec * EMLIO_SECOND + info.st_mtim.tv_nsec;
        EMLIO_VEC_PUSH(&usage->slabs, slab);
        usage->bytes += slab.size;
    }
    closedir(folder);
    EMLIO_VEC_SORT(&usage->slabs, by_last_use);
    return !usage->slabs.failed;
}

/* What may still be taken of the file system. */
static uint64_t free_space(const emlio_slab_dir *dir)
{
    struct statvfs disk;
    if (statvfs(dir->folder, &disk) != 0 || disk.f_blocks == 0)
        return UINT64_MAX / 2;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t headroom = (uint64_t)disk.f_blocks * disk.f_frsize / HEADROOM_SHARE;
    return available - EMLIO_MIN(EMLIO_MIN(headroom, MAX_HEADROOM), available);
}

/* Deletes slabs until at most `allowed` bytes are left, or all the rest have users. */
static void evict(const emlio_slab_dir *dir, dir_usage *usage, uint64_t allowed, bool own_namespace)
{
    const slab_file *slabs = usage->slabs.items;
    for (size_t i = 0; i < usage->slabs.count && usage->bytes > allowed; i++) {
        char path[PATH_MAX];
        if ((slabs[i].ns == dir->ns) == own_namespace && !has_other_users(dir, slabs[i].ns) &&
            unlink(path_of(dir, slabs[i].ns, slabs[i].slab, path)) == 0)
            usage->bytes -= slabs[i].size;
    }
}

emlio_status emlio_slab_dir_open(const char *folder, uint64_t limit, uint64_t ns,
                                 emlio_slab_dir *dir, emlio_error *err)
{
    /* The program may change its directory later. */
    char *real = emlio_make_folders(folder) ? realpath(folder, NULL) : NULL;
    *dir = (emlio_slab_dir){.folder = real, .limit = limit, .ns = ns, .locks = -1};
    if (real && strlen(real) + NAME_SIZE >= PATH_MAX)
        errno = ENAMETOOLONG;
    if (!real || strlen(real) + NAME_SIZE >= PATH_MAX || !open_locks(dir))
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "the cache folder %s", folder);
    dir_usage usage = {0};
    bool locked = lock_folder(dir), counted = list_slabs(dir, &usage);
    if (limit == EMLIO_HALF_THE_DISK)
        dir->limit = (free_space(dir) + usage.bytes) / 2;
    else if (locked && counted) {
        evict(dir, &usage, limit, false);
        evict(dir, &usage, limit, true);
    }
    set_lock(dir->locks, F_RDLCK, byte_of(ns));
    set_lock(dir->locks, F_UNLCK, FOLDER_BYTE);
    free(usage.slabs.items);
    return EMLIO_OK;
}

/* Closing would not be enough: a forked child shares the descriptor, and so its locks. */
void emlio_slab_dir_unclaim(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(fd);
}

void emlio_slab_dir_close(emlio_slab_dir *dir)
{
    if (dir->locks >= 0)
        emlio_slab_dir_unclaim(dir->locks);
    free(dir->folder);
}

void emlio_slab_dir_list(const emlio_slab_dir *dir, void (*visit)(void *context, uint64_t slab),
                         void *context)
{
    DIR *folder = opendir(dir->folder);
    slab_file slab;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (parse_name(entry->d_name, &slab) && slab.ns == dir->ns)
            visit(context, slab.slab);
    if (folder)
        closedir(folder);
}

int emlio_slab_dir_open_slab(const emlio_slab_dir *dir, uint64_t slab)
{
    char path[PATH_MAX];
    return open(path_of(dir, dir->ns, slab, path), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
}

void emlio_slab_dir_delete(const emlio_slab_dir *dir, uint64_t slab)
{
    char path[PATH_MAX];
    unlink(path_of(dir, dir->ns, slab, path));
}

int emlio_slab_dir_claim(const emlio_slab_dir *dir, uint64_t slab, int flags)
{
    char path[PATH_MAX];
    int fd = open(path_of(dir, dir->ns, slab, path), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    if (fd < 0 || set_lock(fd, F_WRLCK, 0))
        return fd;
    close(fd);
    return -1;
}

static bool make_slab(const emlio_slab_dir *dir, uint64_t size, uint64_t *slab, int *fd)
{
    if (getrandom(slab, sizeof *slab, 0) != sizeof *slab)
        return false;
    *fd = emlio_slab_dir_claim(dir, *slab, O_CREAT | O_EXCL);
    if (*fd >= 0 && (fallocate(*fd, 0, 0, (off_t)size) == 0 ||
                     (errno == EOPNOTSUPP && ftruncate(*fd, (off_t)size) == 0)))
        return true;
    int failure = errno;
    if (*fd >= 0)
        close(*fd);
    emlio_slab_dir_delete(dir, *slab);
    errno = failure;
    return false;
}

emlio_status emlio_slab_dir_create(emlio_slab_dir *dir, uint64_t min_size, uint64_t *size,
                                   uint64_t *slab, int *fd, emlio_error *err)
{
    dir_usage usage = {0};
    emlio_status rc = EMLIO_ESOURCE;
    if (lock_folder(dir) && list_slabs(dir, &usage)) {
        uint64_t possible = usage.bytes + free_space(dir);
        uint64_t allowed = EMLIO_MIN(dir->limit, possible);
        if (min_size <= allowed)
            evict(dir, &usage, allowed - EMLIO_MIN(*size, allowed), false);
        *size = EMLIO_MIN(*size, allowed - EMLIO_MIN(usage.bytes, allowed));
        errno = ENOSPC;
        if (*size >= min_size)
            rc = make_slab(dir, *size, slab, fd) ? EMLIO_OK : EMLIO_ESOURCE;
        else if (possible >= dir->limit)
            rc = EMLIO_END;
    }
    if (rc == EMLIO_ESOURCE)
        emlio_error_set_errno(err, rc, errno, "the cache folder %s", dir->folder);
    set_lock(dir->locks, F_UNLCK, FOLDER_BYTE);
    free(usage.slabs.items);
    return rc;
}
