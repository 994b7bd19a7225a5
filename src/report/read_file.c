/* Reads a log from a file or a pipe. A crash can cut a line, and later monitors add to the same
 * file, so damage anywhere is a warning: an error would cost the user all the rest. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "base/watch.h"
#include "report/log.h"

enum {
    BUFFER_SIZE = 1 << 20, /* also the longest line */
    MAX_LINES_NAMED = 3
};

typedef struct log_file_reader {
    emlio_log *log;
    const char *name;
    int fd;
    uint64_t line, damaged;
    bool overlong; /* the start of this line did not fit */
    size_t held;
    char buffer[BUFFER_SIZE + 1];
} log_file_reader;

static emlio_status read_line(log_file_reader *r, char *start, char *end, emlio_error *err)
{
    if (r->overlong)
        return emlio_fail(err, EMLIO_EDATA, "it is too long");
    if (memchr(start, '\0', (size_t)(end - start)))
        return emlio_fail(err, EMLIO_EDATA, "it holds a zero byte");
    while (end > start && strchr(" \t\r", end[-1]))
        end--;
    *end = '\0';
    /* On any line, since files get joined. */
    start += emlio_text_starts(start, "\xef\xbb\xbf") ? 3 : 0;
    start += strspn(start, " \t");
    if (!*start || *start == '#')
        return EMLIO_OK;
    emlio_point point;
    const char *problem = emlio_point_parse(&point, start);
    return problem ? emlio_fail(err, EMLIO_EDATA, "%s", problem)
                   : emlio_log_add(r->log, &point, err);
}

static emlio_status take_line(log_file_reader *r, char *start, char *end, bool ended,
                              emlio_error *err)
{
    emlio_error problem;
    emlio_status rc = read_line(r, start, end, &problem);
    r->line++;
    r->overlong = false;
    if (rc == EMLIO_OK)
        return rc;
    if (rc != EMLIO_EDATA)
        return emlio_fail(err, rc, "%s: line %" PRIu64 ": %s", r->name, r->line, problem.message);
    if (++r->damaged <= MAX_LINES_NAMED)
        emlio_log_warn(r->log, "%s: line %" PRIu64 " %s and is left out: %s", r->name, r->line,
                       ended ? "is damaged" : "is cut short, as by a crash,", problem.message);
    return EMLIO_OK;
}

/* Sets `*size` to 0 at the end of the file. */
static emlio_status fill(log_file_reader *r, const emlio_watch *watch, size_t *size,
                         emlio_error *err)
{
    for (;;) {
        emlio_status rc = emlio_watch_waiting(watch, err);
        if (rc != EMLIO_OK)
            return rc;
        if (poll(&(struct pollfd){r->fd, POLLIN, 0}, 1, EMLIO_WATCH_PERIOD / EMLIO_MS) <= 0)
            continue;
        ssize_t got = read(r->fd, r->buffer + r->held, BUFFER_SIZE - r->held);
        if (got >= 0) {
            *size = (size_t)got;
            return EMLIO_OK;
        }
        if (errno != EINTR && errno != EAGAIN)
            return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot read %s", r->name);
    }
}

static emlio_status check_start(const log_file_reader *r, size_t size, emlio_error *err)
{
    static const char *const others[][2] = {
        {"\x1f\x8b", "is compressed: pipe it through zcat"},
        {"\x28\xb5", "is compressed: pipe it through zstdcat"},
        {"\xff\xfe", "is in UTF-16: save it as UTF-8"},
        {"\xfe\xff", "is in UTF-16: save it as UTF-8"},
    };
    for (size_t i = 0; size >= 2 && i < EMLIO_COUNT(others); i++)
        if (memcmp(r->buffer, others[i][0], 2) == 0)
            return emlio_fail(err, EMLIO_EDATA, "%s %s", r->name, others[i][1]);
    return EMLIO_OK;
}

/* A carriage return that stands alone ends a line too. The last byte's turn comes with the next. */
static void end_lines_at_returns(char *start, const char *end)
{
    for (char *p = start; (p = memchr(p, '\r', (size_t)(end - p))) && p + 1 < end; p++)
        *p = p[1] == '\n' || p[1] == '\r' ? ' ' : '\n';
}

static emlio_status read_lines(log_file_reader *r, const emlio_watch *watch, emlio_error *err)
{
    for (bool first = true;; first = false) {
        size_t size;
        emlio_status rc = fill(r, watch, &size, err);
        if (rc != EMLIO_OK || (first && (rc = check_start(r, size, err)) != EMLIO_OK))
            return rc;
        char *start = r->buffer, *end = start + r->held + size;
        if (size == 0)
            return take_line(r, start, end, false, err);
        end_lines_at_returns(start, end);
        for (char *stop; (stop = memchr(start, '\n', (size_t)(end - start))); start = stop + 1)
            if ((rc = take_line(r, start, stop, true, err)) != EMLIO_OK)
                return rc;
        r->overlong |= end - start == BUFFER_SIZE;
        r->held = r->overlong ? 0 : (size_t)(end - start);
        memmove(r->buffer, start, r->held);
    }
}

static emlio_status finish_file(const log_file_reader *r, uint64_t valid, emlio_error *err)
{
    r->log->damaged += r->damaged;
    if (valid == 0 && r->damaged > 0)
        return emlio_fail(err, EMLIO_EDATA,
                          "%s is not an energy log: it has no valid line of a monitor's", r->name);
    if (valid == 0)
        emlio_log_warn(r->log, "%s holds no energy log", r->name);
    if (r->damaged > MAX_LINES_NAMED)
        emlio_log_warn(r->log, "%s: %" PRIu64 " damaged lines in all are left out", r->name,
                       r->damaged);
    return EMLIO_OK;
}

emlio_status emlio_log_read_file(emlio_log *log, const char *path, const emlio_watch *watch,
                                 emlio_error *err)
{
    log_file_reader *r = calloc(1, sizeof *r);
    if (!r)
        return emlio_fail_memory(err);
    bool standard = strcmp(path, "-") == 0;
    uint64_t before = log->lines;
    r->log = log;
    r->name = standard ? "standard input" : path;
    r->fd = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    emlio_status rc = r->fd >= 0
                          ? read_lines(r, watch, err)
                          : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot open %s", r->name);
    if (rc == EMLIO_OK)
        rc = finish_file(r, log->lines - before, err);
    if (r->fd >= 0)
        close(r->fd);
    free(r);
    return rc;
}
