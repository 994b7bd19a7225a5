/* Nothing is opened through a link. Each link is read, and the path is rewritten, so one that is
 * swapped in meanwhile makes the next step fail instead of leading it astray. */
#include "store/symlinks.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"

enum {
    MAX_LINKS = 40, /* as in Linux */
    /* From linux/openat2.h, which the headers of older distributions lack. The call has this number
     * on every architecture that we build for. */
    OPENAT2 = 437,
    NO_SYMLINKS = 4
};

static void close_keeping_errno(int fd)
{
    int errnum = errno;
    close(fd);
    errno = errnum;
}

/* The plain twin of openat2, which came with Linux 5.6. */
static int open_name_by_name(const char *path, int flags)
{
    int at = open("/", O_PATH | O_CLOEXEC);
    for (bool last = false; at >= 0 && !last;) {
        path += strspn(path, "/");
        size_t length = strcspn(path, "/");
        char name[NAME_MAX + 2] = ".";
        if (length > 0)
            snprintf(name, sizeof name, "%.*s", (int)length, path);
        path += length;
        last = !*path;
        int next = openat(
            at, name, last ? flags | O_NOFOLLOW : O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW);
        struct stat info;
        if (next < 0 && errno == ENOTDIR) {
            bool link = fstatat(at, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(info.st_mode);
            errno = link ? ELOOP : ENOTDIR;
        }
        close_keeping_errno(at);
        at = next;
    }
    return at;
}

int emlio_symlinks_open_without(const char *path, int flags)
{
    const struct {
        uint64_t flags, mode, resolve;
    } how = {(unsigned)flags, 0, NO_SYMLINKS};
    int fd = (int)syscall(OPENAT2, AT_FDCWD, path, &how, sizeof how);
    /* Containers that do not know a call answer EPERM. */
    return fd < 0 && (errno == ENOSYS || errno == EPERM) ? open_name_by_name(path, flags) : fd;
}

const char *emlio_path_under(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + strspn(path + length, "/");
}

bool emlio_path_is_hidden(const char *path)
{
    return *path == '.' || strstr(path, "/.");
}

/* With no link in a path, ".." only undoes the name before it. */
static void normalise(char *path)
{
    size_t kept = 0;
    for (const char *name = path; *(name += strspn(name, "/"));) {
        size_t length = strcspn(name, "/");
        if (length == 2 && emlio_text_starts(name, "..")) {
            while (kept > 0 && path[--kept] != '/')
                continue;
        } else if (length > 1 || *name != '.') {
            path[kept++] = '/';
            memmove(path + kept, name, length);
            kept += length;
        }
        name += length;
    }
    path[kept > 0 ? kept : 1] = '\0';
}

typedef struct link_chain {
    const char *inside;
    int links_left;
    struct stat *info;
    emlio_error *err;
} link_chain;

static bool have_same_extension(const char *a, const char *b)
{
    const char *dots[] = {strrchr(emlio_text_basename(a), '.'),
                          strrchr(emlio_text_basename(b), '.')};
    return dots[0] && dots[1] && strcasecmp(dots[0], dots[1]) == 0;
}

/* Within a source, a link must not pass a hidden or private file off as a sample. */
static bool may_follow(const link_chain *w, const char *link, uid_t maker, const char *target)
{
    if (maker == 0 || maker == w->info->st_uid || maker == geteuid())
        return true;
    const char *within = w->inside ? emlio_path_under(target, w->inside) : NULL;
    return within && !emlio_path_is_hidden(within) &&
           (S_ISDIR(w->info->st_mode) || w->info->st_mode & S_IROTH ||
            have_same_extension(link, target));
}

/* Opens the path itself or, if it passes through links, the first of those. `*end` is where that
 * ends. */
static int open_up_to_link(char *path, size_t *end)
{
    for (*end = strlen(path);;) {
        char cut = path[*end];
        path[*end] = '\0';
        int fd = emlio_symlinks_open_without(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        const char *slash = strrchr(path, '/');
        path[*end] = cut;
        if (fd >= 0 || errno != ELOOP || !slash || slash == path)
            return fd;
        *end = (size_t)(slash - path);
    }
}

/* A new string, or NULL with errno set. */
static char *read_target(int fd, const char *link)
{
    char text[PATH_MAX];
    ssize_t size = readlinkat(fd, "", text, sizeof text);
    if (size <= 0)
        return NULL;
    int folder = *text == '/' ? 0 : (int)(emlio_text_basename(link) - link);
    return emlio_text_format("%.*s%.*s", folder, link, (int)size, text);
}

static emlio_status resolve(link_chain *w, char **path);

/* Replaces the link that ends at `end` by its real path. It takes `fd`, which is the link's. */
static emlio_status follow(link_chain *w, int fd, char **path, size_t end)
{
    uid_t maker = w->info->st_uid;
    char *link = strndup(*path, end), *target = link ? read_target(fd, link) : NULL;
    close_keeping_errno(fd);
    emlio_status rc = target ? resolve(w, &target) : EMLIO_END;
    if (rc == EMLIO_OK && !may_follow(w, link, maker, target))
        rc = emlio_fail(w->err, EMLIO_EDATA,
                        "%s is a link that user %u made to what is not theirs, so the daemon does "
                        "not follow it: remove it, have the target's owner make it, or start the "
                        "daemon with --follow-links",
                        link, (unsigned)maker);
    char *whole = rc == EMLIO_OK ? emlio_text_format("%s%s", target, *path + end) : NULL;
    if (whole) {
        free(*path);
        *path = whole;
    }
    free(target);
    free(link);
    return rc == EMLIO_OK && !whole ? EMLIO_END : rc;
}

static emlio_status resolve(link_chain *w, char **path)
{
    for (;;) {
        size_t end;
        int fd = open_up_to_link(*path, &end);
        if (fd < 0)
            return EMLIO_END;
        bool whole = !(*path)[end], known = fstat(fd, w->info) == 0;
        bool link = known && S_ISLNK(w->info->st_mode);
        if (link && w->links_left-- > 0) {
            emlio_status rc = follow(w, fd, path, end);
            if (rc != EMLIO_OK || whole)
                return rc;
            continue;
        }
        close_keeping_errno(fd);
        if (known && whole && !link) {
            normalise(*path);
            return EMLIO_OK;
        }
        /* There are too many links, or one has just gone. */
        errno = known ? ELOOP : errno;
        return EMLIO_END;
    }
}

emlio_status emlio_symlinks_resolve(const char *path, const char *inside, char **real,
                                    struct stat *info, emlio_error *err)
{
    *real = strdup(path);
    emlio_status rc =
        *real ? resolve(&(link_chain){inside, MAX_LINKS, info, err}, real) : EMLIO_END;
    if (rc != EMLIO_OK) {
        free(*real);
        *real = NULL;
    }
    return rc == EMLIO_END && errno == ENOMEM ? emlio_fail_memory(err) : rc;
}
