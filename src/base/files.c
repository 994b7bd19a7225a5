#include "base/files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"

char *emlio_index_dir(const char *chosen)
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

char *emlio_expand_home(const char *path)
{
    if (*path != '~')
        return strdup(path);
    const char *rest = strchrnul(path, '/');
    char user[256], strings[4096];
    snprintf(user, sizeof user, "%.*s", (int)(rest - path - 1), path + 1);
    const char *home = *user ? NULL : emlio_text_variable("HOME", NULL);
    struct passwd entry, *found = NULL;
    if (*user)
        getpwnam_r(user, &entry, strings, sizeof strings, &found);
    else if (!home)
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &found);
    if (found)
        home = found->pw_dir;
    return home ? emlio_text_format("%s%s", home, rest) : strdup(path);
}
