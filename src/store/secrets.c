/* Every file that a daemon lists or opens is checked, so that takes no lock, and no system call
 * unless the file has the size or the inode number of a secret. */
#include "store/secrets.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"
#include "store/file.h"

#define LARGEST_CONTENT (16 * EMLIO_MIB)

/* Constant once it is in the list. */
typedef struct version {
    struct version *earlier;
    const char *path;
    uint64_t inode, stamp, size, digest;
} version;

struct emlio_secrets {
    emlio_strvec paths;
    pthread_mutex_t lock; /* for adding a version */
    _Atomic(version *) latest;
};

static bool digest_content(int fd, uint64_t size, uint64_t *digest)
{
    uint8_t piece[4096];
    *digest = 0;
    for (uint64_t at = 0; at < size; at += sizeof piece) {
        size_t wanted = EMLIO_MIN(size - at, sizeof piece);
        if (pread(fd, piece, wanted, (off_t)at) != (ssize_t)wanted)
            return false;
        *digest = emlio_hash_bytes(*digest, piece, wanted);
    }
    return true;
}

static bool is_noted(const emlio_secrets *secrets, const char *path, const struct stat *info)
{
    const version *v = atomic_load(&secrets->latest);
    while (v && v->path != path)
        v = v->earlier;
    return v && v->inode == info->st_ino && v->stamp == emlio_file_describe(info).stamp;
}

/* A pipe is left alone: opening it would disturb its writer. */
static emlio_status note(emlio_secrets *secrets, const char *path, emlio_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || is_noted(secrets, path, &info))
        return EMLIO_OK;
    int fd = open(path, EMLIO_FILE_FLAGS);
    if (fd < 0)
        return emlio_is_shortage(errno) ? emlio_fail_errno(err, EMLIO_ENOMEM, errno, "%s", path)
                                        : EMLIO_OK;
    version *v = malloc(sizeof *v);
    if (v) {
        *v = (version){atomic_load(&secrets->latest), path, info.st_ino,
                       emlio_file_describe(&info).stamp, .size = (uint64_t)info.st_size};
        if (v->size > LARGEST_CONTENT || !digest_content(fd, v->size, &v->digest))
            v->size = 0;
        atomic_store(&secrets->latest, v);
    }
    close(fd);
    return v ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_secrets_refresh(emlio_secrets *secrets, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    pthread_mutex_lock(&secrets->lock);
    for (size_t i = 0; i < secrets->paths.count && rc == EMLIO_OK; i++)
        rc = note(secrets, secrets->paths.items[i], err);
    pthread_mutex_unlock(&secrets->lock);
    return rc;
}

bool emlio_secrets_exist(emlio_secrets *secrets)
{
    return atomic_load(&secrets->latest) != NULL;
}

/* The number of an inode that has gone may be given to any new file. */
static bool is_still_there(const version *v, const struct stat *info)
{
    struct stat now;
    return stat(v->path, &now) == 0 && now.st_ino == info->st_ino && now.st_dev == info->st_dev;
}

static bool has_content(const version *v, int fd, const char *name)
{
    int file = name ? openat(fd, name, EMLIO_FILE_FLAGS) : fd;
    uint64_t digest;
    bool same = file >= 0 && digest_content(file, v->size, &digest) && digest == v->digest;
    if (name && file >= 0)
        close(file);
    return same;
}

bool emlio_secrets_include(emlio_secrets *secrets, const struct stat *info, int fd,
                           const char *name)
{
    for (const version *v = atomic_load(&secrets->latest); v && S_ISREG(info->st_mode);
         v = v->earlier)
        if ((v->inode == info->st_ino && is_still_there(v, info)) ||
            (v->size > 0 && v->size == (uint64_t)info->st_size && has_content(v, fd, name)))
            return true;
    return false;
}

emlio_secrets *emlio_secrets_new(emlio_names paths)
{
    emlio_secrets *secrets = malloc(sizeof *secrets);
    if (!secrets)
        return NULL;
    *secrets = (emlio_secrets){.lock = PTHREAD_MUTEX_INITIALIZER};
    if (emlio_strvec_add_all(&secrets->paths, paths) &&
        emlio_store_add_secret_files(&secrets->paths))
        return secrets;
    emlio_secrets_free(secrets);
    return NULL;
}

void emlio_secrets_free(emlio_secrets *secrets)
{
    if (!secrets)
        return;
    for (version *v = atomic_load(&secrets->latest), *earlier; v; v = earlier) {
        earlier = v->earlier;
        free(v);
    }
    emlio_strvec_free(&secrets->paths);
    pthread_mutex_destroy(&secrets->lock);
    free(secrets);
}
