#include "base/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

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

bool emlio_atomic_write_with(const char *path, emlio_file_writer *writer, const void *context)
{
    return replace(path, &(replacement){.writer = writer, .context = context, .mode = 0600});
}

bool emlio_atomic_write(const char *path, emlio_span content)
{
    return emlio_atomic_write_with(path, write_span, &content);
}

bool emlio_atomic_write_durably(const char *path, emlio_span content)
{
    return replace(
        path,
        &(replacement){.writer = write_span, .context = &content, .mode = 0600, .durable = true});
}

bool emlio_atomic_publish(int fd, int folder, const char *draft, const char *name)
{
    return fdatasync(fd) == 0 && renameat(folder, draft, folder, name) == 0;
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
    if (rc != EMLIO_OK || write_checked(path, (replacement){.writer = writer,
                                                            .context = context,
                                                            .mode = DEFFILEMODE,
                                                            .durable = true}))
        return rc;
    if (errno == ENOMEM)
        return emlio_fail_memory(err);
    return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write %s", path);
}
