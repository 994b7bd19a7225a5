/* Files are read with pread, never through a mapping: one that shrinks would raise SIGBUS. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"
#include "store/file.h"

/* The kernel trims one piece of advice to the device's largest request. */
#define ADVICE_BYTES (512 * EMLIO_KIB)

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

emlio_stat emlio_file_describe(const struct stat *info)
{
    emlio_stat stat = {.kind = EMLIO_ENTRY_OTHER};
    if (S_ISDIR(info->st_mode)) {
        stat.kind = EMLIO_ENTRY_FOLDER;
    } else if (S_ISREG(info->st_mode)) {
        stat.kind = EMLIO_ENTRY_FILE;
        stat.size = (uint64_t)info->st_size;
        const uint64_t attributes[] = {info->st_mode, info->st_uid, info->st_gid, info->st_nlink};
        stat.attributes = emlio_hash_bytes(0, attributes, sizeof attributes);
        stat.changed = (int64_t)nanoseconds(info->st_ctim);
    }
    stat.version = emlio_hash_number(stat.size, nanoseconds(info->st_mtim));
    stat.stamp = emlio_hash_number(stat.version, nanoseconds(info->st_ctim));
    stat.identity = emlio_hash_number(info->st_dev, info->st_ino);
    stat.modified = info->st_mtim.tv_sec;
    return stat;
}

static bool is_files_fault(int errnum)
{
    return errnum == ENOENT || errnum == EACCES || errnum == ELOOP || errnum == ENOTDIR;
}

emlio_status emlio_file_status(int errnum)
{
    return emlio_is_shortage(errnum) ? EMLIO_ENOMEM : EMLIO_ESOURCE;
}

static emlio_status file_stat(const emlio_store *store, const char *path, const emlio_watch *watch,
                              emlio_stat *out, emlio_error *err)
{
    (void)store;
    (void)watch;
    struct stat info;
    if (stat(path, &info) != 0)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", path);
    *out = emlio_file_describe(&info);
    return EMLIO_OK;
}

emlio_status emlio_file_list_folder(const emlio_store *store, const char *path, int fd,
                                    emlio_file_examiner *examine, emlio_entry_visitor *visit,
                                    void *context, emlio_error *err)
{
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        int errnum = errno;
        if (fd >= 0)
            close(fd);
        return emlio_fail_errno(err, emlio_file_status(errnum), errnum, "cannot list %s", path);
    }
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            if (errno)
                rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot list %s", path);
            break;
        }
        const char *name = entry->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        struct stat info;
        rc = examine ? examine(store, path, fd, name, &info, err) : EMLIO_OK;
        /* It has gone, or is a link that leads nowhere. */
        if (rc == EMLIO_END && errno != EACCES && is_files_fault(errno)) {
            rc = visit(context, name, &(emlio_stat){.kind = EMLIO_ENTRY_OTHER}, err);
        } else if (rc == EMLIO_END) {
            rc = emlio_file_status(errno);
            emlio_error_set_errno(err, rc, errno, "%s/%s", path, name);
        } else if (!examine) {
            rc = visit(context, name, NULL, err);
        } else if (rc == EMLIO_OK && info.st_mode != 0) {
            emlio_stat stat = emlio_file_describe(&info);
            rc = visit(context, name, &stat, err);
        }
    }
    closedir(folder);
    return rc;
}

static emlio_status examine_entry(const emlio_store *store, const char *path, int fd,
                                  const char *name, struct stat *info, emlio_error *err)
{
    (void)store;
    (void)path;
    (void)err;
    return fstatat(fd, name, info, 0) == 0 ? EMLIO_OK : EMLIO_END;
}

static emlio_status file_list(const emlio_store *store, const char *path, const emlio_watch *watch,
                              emlio_entry_visitor *visit, void *context, emlio_error *err)
{
    (void)watch;
    int fd = open(path, EMLIO_FOLDER_FLAGS);
    return emlio_file_list_folder(store, path, fd, examine_entry, visit, context, err);
}

emlio_status emlio_file_store_list_names(const emlio_store *store, const char *path,
                                         const emlio_watch *watch, emlio_entry_visitor *visit,
                                         void *context, emlio_error *err)
{
    (void)watch;
    int fd = open(*path ? path : ".", EMLIO_FOLDER_FLAGS);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return EMLIO_OK;
    emlio_status rc = emlio_file_list_folder(store, path, fd, NULL, visit, context, err);
    if (rc == EMLIO_OK)
        rc = visit(context, ".", NULL, err);
    return rc == EMLIO_OK ? visit(context, "..", NULL, err) : rc;
}

emlio_status emlio_file_adopt(int fd, const char *path, emlio_object **out, emlio_error *err)
{
    if (fd < 0) {
        emlio_status status = is_files_fault(errno) ? EMLIO_EDATA : emlio_file_status(errno);
        return emlio_fail_errno(err, status, errno, "cannot open %s", path);
    }
    *out = malloc(sizeof **out);
    if (!*out) {
        close(fd);
        return emlio_fail_memory(err);
    }
    /* Callers say what they will need; the kernel's guesses would only read bytes twice. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    **out = (emlio_object){&emlio_file_store, fd};
    return EMLIO_OK;
}

static emlio_status file_open(const emlio_store *store, const char *path, emlio_object **out,
                              emlio_error *err)
{
    (void)store;
    return emlio_file_adopt(open(path, EMLIO_FILE_FLAGS), path, out, err);
}

static emlio_status file_restat(emlio_object *object, const emlio_watch *watch, emlio_stat *out,
                                emlio_error *err)
{
    (void)watch;
    struct stat info;
    if (fstat(object->fd, &info) != 0)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot stat");
    *out = emlio_file_describe(&info);
    return EMLIO_OK;
}

bool emlio_file_is_cached(int fd, uint64_t offset)
{
    uint8_t byte;
    return preadv2(fd, &(struct iovec){&byte, 1}, 1, (off_t)offset, RWF_NOWAIT) == 1;
}

/* Takes what the page cache has, and asks the disk for the rest without waiting. Trying the cache
 * first splits a miss into two reads, so that is done only while `warm`; returns its next value. */
static bool start_read(emlio_range *range, bool warm)
{
    range->got = 0;
    /* The ends share their pages with other records, so the middle tells more. A small range
     * was read from the disk in one piece, so one look is enough. */
    if (!range->into && warm &&
        emlio_file_is_cached(range->object->fd, range->offset + range->size / 2) &&
        (range->size <= ADVICE_BYTES ||
         emlio_file_is_cached(range->object->fd, range->offset + range->size - 1)))
        range->got = range->size;
    if (range->into && warm && range->size > 0) {
        struct iovec all = {range->into, range->size};
        ssize_t got = preadv2(range->object->fd, &all, 1, (off_t)range->offset, RWF_NOWAIT);
        range->got = got > 0 ? (size_t)got : 0;
    }
    for (size_t at = range->got; at < range->size; at += ADVICE_BYTES)
        posix_fadvise(range->object->fd, (off_t)(range->offset + at),
                      (off_t)EMLIO_MIN(range->size - at, ADVICE_BYTES), POSIX_FADV_WILLNEED);
    return warm && range->got == range->size;
}

static bool finish_read(emlio_range *range)
{
    while (range->got < range->size) {
        /* For a range that stays in the page cache, waiting for its last byte is enough. */
        uint8_t last;
        size_t at = range->into ? range->got : range->size - 1;
        ssize_t got = pread(range->object->fd, range->into ? range->into + at : &last,
                            range->size - at, (off_t)(range->offset + at));
        if (got == 0)
            break;
        if (got > 0)
            range->got = at + (size_t)got;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

static emlio_status file_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                              size_t *failed, emlio_error *err)
{
    (void)watch;
    bool warm = true;
    for (size_t i = 0; i < count; i++)
        warm = start_read(&ranges[i], warm);
    for (size_t i = 0; i < count; i++) {
        if (!finish_read(&ranges[i])) {
            *failed = i;
            return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot read at offset %llu",
                                    (unsigned long long)ranges[i].offset);
        }
    }
    return EMLIO_OK;
}

static void file_close(emlio_object *object)
{
    close(object->fd);
    free(object);
}

static const emlio_store_ops file_ops = {.stat = file_stat,
                                         .list = file_list,
                                         .open = file_open,
                                         .restat = file_restat,
                                         .read = file_read,
                                         .close = file_close,
                                         .list_names = emlio_file_store_list_names};

const emlio_store emlio_file_store = {
    .ops = &file_ops,
    .caps = {.cheap_reads = true,
             .local_paths = true,
             .ctime = true,
             .descriptors = true,
             .shared_objects = true},
};

emlio_status emlio_file_store_open(void *context, const char *location, int64_t timeout,
                                   const emlio_store **store, char **path, emlio_error *err)
{
    (void)context;
    (void)timeout;
    *store = &emlio_file_store;
    *path = strdup(location);
    return *path ? EMLIO_OK : emlio_fail_memory(err);
}
