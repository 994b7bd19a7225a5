/* The links that lead to a source's folder when the daemon starts are the operator's choice. So
 * that folder is replaced by its real path, and a file that has no link on its way then opens in
 * one system call. */
#include "store/guarded.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/util.h"
#include "store/file.h"
#include "store/symlinks.h"

/* A secret is known under any name: as the file that is now at its path, and by all the contents
 * that have been seen there. Every file that is listed or opened is checked, so that takes no lock,
 * and no system call unless the file has the size or the inode number of a secret. */
#define MAX_SECRET_BYTES (16 * EMLIO_MIB)

/* Constant once it is in the list. */
typedef struct secret_version {
    struct secret_version *earlier;
    const char *path;
    uint64_t inode, stamp, size, digest;
    uint32_t crc;
} secret_version;

typedef struct guarded_store {
    emlio_store store;
    emlio_guard *guard;
    struct guarded_store *next;
    char *source; /* absolute */
    char *folder; /* as it was named: the source, or the folder that its files or pattern lie in */
    bool is_folder; /* the source is that folder, so all that is in it is within the source */
    _Atomic(const char *) real;
    emlio_strvec reals; /* all that `real` has been */
} guarded_store;

struct emlio_guard {
    emlio_strvec secret_paths;
    bool follow_links;
    pthread_mutex_t secrets_lock; /* for adding a version */
    _Atomic(secret_version *) latest;
    pthread_mutex_t lock; /* guards `stores` */
    guarded_store *stores;
};

static bool digest_content(int fd, uint64_t size, uint64_t *digest, uint32_t *crc)
{
    uint8_t piece[4096];
    *digest = *crc = 0;
    for (uint64_t at = 0; at < size; at += sizeof piece) {
        size_t wanted = EMLIO_MIN(size - at, sizeof piece);
        if (pread(fd, piece, wanted, (off_t)at) != (ssize_t)wanted)
            return false;
        *digest = emlio_hash_bytes(*digest, piece, wanted);
        *crc = emlio_crc32(*crc, piece, wanted);
    }
    return true;
}

/* A pipe is left alone: opening it would disturb its writer. */
static emlio_status note_secret(emlio_guard *guard, const char *path, emlio_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return EMLIO_OK;
    uint64_t stamp = emlio_file_describe(&info).stamp;
    secret_version *v = atomic_load(&guard->latest);
    while (v && v->path != path)
        v = v->earlier;
    if (v && v->inode == info.st_ino && v->stamp == stamp)
        return EMLIO_OK;
    int fd = open(path, EMLIO_FILE_FLAGS);
    if (fd < 0)
        return emlio_is_shortage(errno) ? emlio_fail_errno(err, EMLIO_ENOMEM, errno, "%s", path)
                                        : EMLIO_OK;
    v = malloc(sizeof *v);
    if (v) {
        *v = (secret_version){atomic_load(&guard->latest), path, info.st_ino, stamp,
                              .size = (uint64_t)info.st_size};
        if (v->size > MAX_SECRET_BYTES || !digest_content(fd, v->size, &v->digest, &v->crc))
            v->size = 0;
        atomic_store(&guard->latest, v);
    }
    close(fd);
    return v ? EMLIO_OK : emlio_fail_memory(err);
}

/* The number of an inode that has gone may be given to any new file. */
static bool is_still_there(const secret_version *v, const struct stat *info)
{
    struct stat now;
    return stat(v->path, &now) == 0 && now.st_ino == info->st_ino && now.st_dev == info->st_dev;
}

static bool has_content(const secret_version *v, int fd, const char *name)
{
    int file = name ? openat(fd, name, EMLIO_FILE_FLAGS) : fd;
    uint64_t digest;
    bool same =
        file >= 0 && digest_content(file, v->size, &digest, &(uint32_t){0}) && digest == v->digest;
    if (name && file >= 0)
        close(file);
    return same;
}

/* The file is `name` in the folder `fd`, as for openat; or if `name` is NULL, `fd` itself. */
static bool is_secret(emlio_guard *guard, const struct stat *info, int fd, const char *name)
{
    for (const secret_version *v = atomic_load(&guard->latest); v && S_ISREG(info->st_mode);
         v = v->earlier)
        if ((v->inode == info->st_ino && is_still_there(v, info)) ||
            (v->size > 0 && v->size == (uint64_t)info->st_size && has_content(v, fd, name)))
            return true;
    return false;
}

static bool make_absolute(const char *path, char whole[PATH_MAX])
{
    *whole = '\0';
    if (*path != '/' && !getcwd(whole, PATH_MAX))
        return false;
    size_t used = strlen(whole), length = strlen(path);
    if (used + length + 2 > PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (used > 0)
        whole[used++] = '/';
    memcpy(whole + used, path, length + 1);
    return true;
}

/* The path, from the real path of the source's folder. NULL with errno set if it is too long. */
static const char *locate(const guarded_store *g, const char *path, char room[PATH_MAX])
{
    const char *real = atomic_load(&g->real);
    if (*path == '/' && real == g->folder)
        return path;
    if (!make_absolute(path, room))
        return NULL;
    const char *rest = emlio_path_under(room, g->folder);
    if (!rest)
        return room;
    size_t length = strlen(real), rest_length = strlen(rest);
    if (length + rest_length + 2 > PATH_MAX) {
        errno = ENAMETOOLONG;
        return NULL;
    }
    memmove(room + length + 1, rest, rest_length + 1);
    memcpy(room, real, length + 1);
    room[length] = '/';
    return room;
}

static const char *inside_of(const guarded_store *g)
{
    return g->is_folder ? atomic_load(&g->real) : NULL;
}

/* `*fd` is -1, with errno set, if it cannot be opened. That is no failure yet. */
static emlio_status open_guarded(const guarded_store *g, const char *path, int flags, int *fd,
                                 emlio_error *err)
{
    if (g->guard->follow_links) {
        *fd = open(path, flags);
        return EMLIO_OK;
    }
    char room[PATH_MAX], *real;
    const char *place = locate(g, path, room);
    *fd = place ? emlio_symlinks_open_without(place, flags) : -1;
    if (*fd >= 0 || errno != ELOOP)
        return EMLIO_OK;
    struct stat judged, opened;
    emlio_status rc = emlio_symlinks_resolve(place, inside_of(g), &real, &judged, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_END ? EMLIO_OK : rc;
    *fd = emlio_symlinks_open_without(real, flags);
    free(real);
    if (*fd < 0 || (fstat(*fd, &opened) == 0 && opened.st_uid == judged.st_uid))
        return EMLIO_OK;
    close(*fd);
    return emlio_fail(err, EMLIO_EDATA, "%s was replaced while it was being opened", path);
}

/* As stat(). EMLIO_END, with errno set, if it fails as that would. */
static emlio_status stat_guarded(const guarded_store *g, const char *path, struct stat *info,
                                 emlio_error *err)
{
    if (g->guard->follow_links)
        return stat(path, info) == 0 ? EMLIO_OK : EMLIO_END;
    char room[PATH_MAX], *real = NULL;
    const char *place = locate(g, path, room);
    emlio_status rc =
        place ? emlio_symlinks_resolve(place, inside_of(g), &real, info, err) : EMLIO_END;
    free(real);
    return rc;
}

/* To one who is listing, a refused link is a fault of the source and not of a sample. */
static emlio_status blame_source(emlio_status rc, emlio_error *err)
{
    if (rc == EMLIO_EDATA && err)
        err->status = EMLIO_ESOURCE;
    return rc == EMLIO_EDATA ? EMLIO_ESOURCE : rc;
}

static emlio_status guarded_stat(const emlio_store *store, const char *path,
                                 const emlio_watch *watch, emlio_stat *out, emlio_error *err)
{
    (void)watch;
    const guarded_store *g = (const guarded_store *)store;
    struct stat info;
    emlio_status rc = stat_guarded(g, path, &info, err);
    if (rc == EMLIO_END)
        return emlio_fail_errno(err, emlio_file_status(errno), errno, "%s", path);
    if (rc != EMLIO_OK)
        return blame_source(rc, err);
    if (is_secret(g->guard, &info, AT_FDCWD, path))
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s is one of the daemon's own secrets, which it never serves: move it, "
                          "or name sources that leave it out",
                          path);
    *out = emlio_file_describe(&info);
    return EMLIO_OK;
}

static bool is_hidden(const guarded_store *g, const char *path)
{
    char whole[PATH_MAX];
    const char *rest = make_absolute(path, whole) ? emlio_path_under(whole, g->folder) : NULL;
    return rest && emlio_path_is_hidden(rest);
}

static emlio_status examine_guarded(const emlio_store *store, const char *path, int fd,
                                    const char *name, struct stat *info, emlio_error *err)
{
    const guarded_store *g = (const guarded_store *)store;
    if (fstatat(fd, name, info, AT_SYMLINK_NOFOLLOW) != 0)
        return EMLIO_END;
    emlio_status rc = EMLIO_OK;
    if (S_ISLNK(info->st_mode)) {
        char *link = emlio_text_join_path(path, name);
        rc = link ? stat_guarded(g, link, info, err) : emlio_fail_memory(err);
        /* A refused link counts as dangling where it could be no part of a dataset, as in .venv. */
        if (rc == EMLIO_EDATA && is_hidden(g, link)) {
            rc = EMLIO_END;
            errno = ENOENT;
        }
        free(link);
    }
    if (rc == EMLIO_OK && is_secret(g->guard, info, fd, name))
        info->st_mode = 0;
    return blame_source(rc, err);
}

static emlio_status guarded_list(const emlio_store *store, const char *path,
                                 const emlio_watch *watch, emlio_entry_visitor *visit,
                                 void *context, emlio_error *err)
{
    (void)watch;
    int fd;
    emlio_status rc =
        open_guarded((const guarded_store *)store, path, EMLIO_FOLDER_FLAGS, &fd, err);
    if (rc != EMLIO_OK)
        return blame_source(rc, err);
    return emlio_file_list_folder(store, path, fd, examine_guarded, visit, context, err);
}

static emlio_status guarded_open(const emlio_store *store, const char *path, emlio_object **object,
                                 emlio_error *err)
{
    const guarded_store *g = (const guarded_store *)store;
    int fd;
    emlio_status rc = open_guarded(g, path, EMLIO_FILE_FLAGS, &fd, err);
    if (rc != EMLIO_OK)
        return rc;
    struct stat info;
    if (fd >= 0 && atomic_load(&g->guard->latest) &&
        (fstat(fd, &info) != 0 || is_secret(g->guard, &info, fd, NULL))) {
        close(fd);
        return emlio_fail(err, EMLIO_EDATA, "%s is one of the daemon's own secrets", path);
    }
    return emlio_file_adopt(fd, path, object, err);
}

static bool guarded_withholds(const emlio_store *store, uint64_t size, uint32_t crc)
{
    const secret_version *v = atomic_load(&((const guarded_store *)store)->guard->latest);
    while (v && (v->size != size || v->crc != crc))
        v = v->earlier;
    return v && size > 0;
}

static bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* Takes the path. */
static emlio_status set_real(guarded_store *g, char *real, emlio_error *err)
{
    if (strcmp(real, atomic_load(&g->real)) == 0) {
        free(real);
        return EMLIO_OK;
    }
    if (!emlio_strvec_take(&g->reals, real))
        return emlio_fail_memory(err);
    atomic_store(&g->real, real);
    return EMLIO_OK;
}

static emlio_status add_store(emlio_guard *guard, const char *source, emlio_error *err)
{
    static const emlio_store_ops ops = {.stat = guarded_stat,
                                        .list = guarded_list,
                                        .open = guarded_open,
                                        .list_names = emlio_file_store_list_names,
                                        .withholds = guarded_withholds};
    size_t size = strlen(source) + 1;
    guarded_store *g = malloc(sizeof *g + 2 * size);
    if (!g)
        return emlio_fail_memory(err);
    *g = (guarded_store){.store = {.ops = &ops, .caps = emlio_file_store.caps},
                         .guard = guard,
                         .next = guard->stores,
                         .source = memcpy(g + 1, source, size),
                         .folder = memcpy((char *)(g + 1) + size, source, size),
                         .is_folder = is_folder(source)};
    while (!is_folder(g->folder) && strcmp(g->folder, "/") != 0) {
        char *slash = strrchr(g->folder, '/');
        slash[slash == g->folder] = '\0';
    }
    g->folder[emlio_text_path_length(g->folder)] = '\0';
    g->real = g->folder;
    char *real = realpath(g->folder, NULL);
    emlio_status rc = real ? set_real(g, real, err)
                           : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", g->folder);
    if (rc == EMLIO_OK)
        guard->stores = g;
    else
        free(g);
    return rc;
}

/* A link such as `current` may have been turned to another folder. That has to pass the rule. */
static emlio_status follow_move(guarded_store *g, emlio_error *err)
{
    char now[PATH_MAX], *real;
    if (g->guard->follow_links || !realpath(g->folder, now) ||
        strcmp(now, atomic_load(&g->real)) == 0)
        return EMLIO_OK;
    struct stat info;
    emlio_status rc = emlio_symlinks_resolve(g->folder, NULL, &real, &info, err);
    if (rc == EMLIO_END)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", g->folder);
    return rc == EMLIO_OK ? set_real(g, real, err) : blame_source(rc, err);
}

static emlio_status open_source(void *context, const char *location, int64_t timeout,
                                const emlio_store **store, char **path, emlio_error *err)
{
    emlio_guard *guard = context;
    char source[PATH_MAX];
    if (!make_absolute(location, source))
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", location);
    emlio_status rc = emlio_guard_refresh(guard, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&guard->lock);
    guarded_store *g = guard->stores;
    while (g && strcmp(g->source, source) != 0)
        g = g->next;
    rc = g ? follow_move(g, err) : add_store(guard, source, err);
    g = g ? g : guard->stores;
    pthread_mutex_unlock(&guard->lock);
    if (rc == EMLIO_OK)
        rc = emlio_file_store_open(NULL, location, timeout, store, path, err);
    if (rc == EMLIO_OK)
        *store = &g->store;
    return rc;
}

emlio_status emlio_guard_new(emlio_names secret_paths, bool follow_links, emlio_guard **out,
                             emlio_error *err)
{
    emlio_guard *guard = malloc(sizeof *guard);
    if (!guard)
        return emlio_fail_memory(err);
    *guard = (emlio_guard){.secrets_lock = PTHREAD_MUTEX_INITIALIZER,
                           .follow_links = follow_links,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_strvec *paths = &guard->secret_paths;
    bool added = emlio_strvec_add_all(paths, secret_paths) && emlio_store_add_secret_files(paths);
    emlio_status rc = added ? emlio_guard_refresh(guard, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        *out = guard;
    else
        emlio_guard_free(guard);
    return rc;
}

void emlio_guard_free(emlio_guard *guard)
{
    if (!guard)
        return;
    for (guarded_store *g = guard->stores, *next; g; g = next) {
        next = g->next;
        emlio_strvec_free(&g->reals);
        free(g);
    }
    for (secret_version *v = atomic_load(&guard->latest), *earlier; v; v = earlier) {
        earlier = v->earlier;
        free(v);
    }
    emlio_strvec_free(&guard->secret_paths);
    pthread_mutex_destroy(&guard->secrets_lock);
    pthread_mutex_destroy(&guard->lock);
    free(guard);
}

emlio_store_scheme emlio_guard_scheme(emlio_guard *guard)
{
    return (emlio_store_scheme){.name = "", .open = open_source, .context = guard};
}

emlio_status emlio_guard_refresh(emlio_guard *guard, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    pthread_mutex_lock(&guard->secrets_lock);
    for (size_t i = 0; i < guard->secret_paths.count && rc == EMLIO_OK; i++)
        rc = note_secret(guard, guard->secret_paths.items[i], err);
    pthread_mutex_unlock(&guard->secrets_lock);
    return rc;
}
