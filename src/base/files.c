#include "base/files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"

char *emlio_cache_folder(const char *chosen)
{
    const char *const places[][2] = {{chosen, ""},
                                     {getenv("EMLIO_INDEX_DIR"), ""},
                                     {getenv("XDG_CACHE_HOME"), "emlio"},
                                     {getenv("HOME"), ".cache/emlio"}};
    for (size_t i = 0; i < EMLIO_COUNT(places); i++)
        if (places[i][0] && *places[i][0])
            return emlio_text_join_path(places[i][0], places[i][1]);
    errno = ENOENT;
    return NULL;
}

bool emlio_make_folders(const char *path)
{
    char *copy = strdup(path);
    for (char *slash = copy; slash && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(copy, 0777);
        *slash = '/';
    }
    free(copy);
    return mkdir(path, 0777) == 0 || errno == EEXIST;
}

bool emlio_read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1), end = EMLIO_MAX(size, 0);
    int failure = errno;
    if (fd >= 0)
        close(fd);
    while (end > 0 && isspace((unsigned char)text[end - 1]))
        end--;
    text[end] = '\0';
    errno = failure;
    return size >= 0;
}

bool emlio_write_all(int fd, emlio_span bytes)
{
    for (emlio_span written; bytes.size > 0;) {
        ssize_t size = write(fd, bytes.data, bytes.size);
        if (size < 0 && errno != EINTR)
            return false;
        emlio_span_take(&bytes, size < 0 ? 0 : (size_t)size, &written);
    }
    return true;
}

typedef struct replacement {
    emlio_file_writer *writer;
    const void *context;
    mode_t mode;
    bool exact_mode; /* whatever the umask */
    bool durable;
} replacement;

/* Takes `fd`, which may be a failed open's. */
static bool fill(int fd, const replacement *r)
{
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    bool written = file && r->writer(file, r->context) && fflush(file) == 0 && !ferror(file) &&
                   (!r->durable || fsync(fd) == 0);
    int errnum = errno;
    if (file && fclose(file) != 0)
        return false;
    if (!file && fd >= 0)
        close(fd);
    errno = errnum;
    return written;
}

/* Some file systems cannot sync a folder, and some folders can be written but not opened. */
static bool sync_folder_of(char *path)
{
    int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES;
    int errnum = fsync(fd) == 0 ? 0 : errno;
    close(fd);
    errno = errnum;
    return errnum == 0 || errnum == EINVAL;
}

/* The draft's name is random, since containers that share a folder may share a pid too. */
static bool replace(const char *path, const replacement *r)
{
    uint32_t suffix;
    if (getrandom(&suffix, sizeof suffix, 0) < 0)
        return false;
    char *draft = emlio_text_format("%s.%08" PRIx32 ".part", path, suffix);
    int fd = draft ? open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, r->mode) : -1;
    if (fd >= 0 && r->exact_mode)
        fchmod(fd, r->mode);
    bool renamed = fill(fd, r) && rename(draft, path) == 0;
    bool written = renamed && (!r->durable || sync_folder_of(draft));
    int errnum = errno;
    if (fd >= 0 && !renamed)
        unlink(draft);
    free(draft);
    errno = errnum;
    return written;
}

static bool write_span(FILE *file, const void *span)
{
    return emlio_write_all(fileno(file), *(const emlio_span *)span);
}

bool emlio_replace_file(const char *path, emlio_span content)
{
    return replace(path, &(replacement){write_span, &content, .mode = 0600});
}

bool emlio_commit_file(const char *path, emlio_span content)
{
    return replace(path, &(replacement){write_span, &content, .mode = 0600, .durable = true});
}

/* Whoever started the process has opened it, and has chosen whether to empty it. */
static bool names_descriptor(const char *path)
{
    return strcmp(path, "/dev/stdout") == 0 || strcmp(path, "/dev/stderr") == 0 ||
           emlio_text_starts(path, "/dev/fd/") || emlio_text_starts(path, "/proc/self/fd/");
}

emlio_status emlio_check_output(const char *path, const emlio_file_kind *kind, emlio_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENOENT
                   ? EMLIO_OK
                   : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write %s", path);
    if (S_ISDIR(info.st_mode))
        return emlio_fail_errno(err, EMLIO_ESOURCE, EISDIR, "cannot write %s", path);
    if (names_descriptor(path) || !(S_ISREG(info.st_mode) || S_ISBLK(info.st_mode)) ||
        (S_ISREG(info.st_mode) && info.st_size == 0))
        return EMLIO_OK;

    uint8_t start[4096 + 1];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, start, sizeof start - 1);
    int errnum = errno;
    if (fd >= 0)
        close(fd);
    if (size < 0)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errnum,
                                "%s exists, and cannot be read to see that it is %s", path,
                                kind->name);
    start[size] = '\0';
    if (kind->matches((emlio_span){start, (size_t)size}))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "%s exists and is not %s, so it is left as it is: name another file, or "
                      "delete that one first",
                      path, kind->name);
}

static bool write_checked(const char *path, replacement r)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return replace(path, &r);
    if (names_descriptor(path) || stat(path, &info) != 0 || !S_ISREG(info.st_mode)) {
        r.durable = false;
        return fill(open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, r.mode), &r);
    }
    r.mode = info.st_mode & ACCESSPERMS;
    r.exact_mode = true;
    char *target = realpath(path, NULL);
    bool written = target && replace(target, &r);
    free(target);
    return written;
}

emlio_status emlio_write_output(const char *path, const emlio_file_kind *kind,
                                emlio_file_writer *writer, const void *context, emlio_error *err)
{
    emlio_status rc = emlio_check_output(path, kind, err);
    if (rc != EMLIO_OK ||
        write_checked(path, (replacement){writer, context, .mode = DEFFILEMODE, .durable = true}))
        return rc;
    if (errno == ENOMEM)
        return emlio_fail_memory(err);
    return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write %s", path);
}

/* Of a path that need not exist yet: the real path of as much as does. */
static char *resolve_existing(const char *path)
{
    char *part = strdup(path), *real = NULL;
    for (char *slash; part && !(real = realpath(part, NULL)) && (slash = strrchr(part, '/'));)
        *slash = '\0';
    free(part);
    return real || *path == '/' ? real : realpath(".", NULL);
}

bool emlio_lies_within(const char *path, const char *folder)
{
    char *outer = realpath(folder, NULL), *inner = outer ? resolve_existing(path) : NULL;
    bool within = inner && emlio_text_starts(inner, outer) && strchr("/", inner[strlen(outer)]);
    free(inner);
    free(outer);
    return within;
}
