/* A regular file is opened anew for each batch. So it may be rotated or deleted, and its lock is on
 * a descriptor that forked children do not keep. */
#include "energy/file_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/unicode.h"
#include "energy/line_protocol.h"

#define APPENDING (O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY)
#define UNFINISHED " (unfinished)\n"

struct emlio_appender {
    emlio_line_buffer *backlog;
    emlio_sink_stats ledger;
    char *path; /* absolute, of a regular file */
    int stream; /* anything else, or -1 */
};

/* By its first line that is no comment, which a crash may have cut anywhere. */
static bool is_log(emlio_span start)
{
    static const char *const heads[] = {"emlio_monitor,", "emlio_energy,", "emlio_event,", NULL};
    emlio_span_take_prefix(&start, EMLIO_UTF8_BOM);
    const char *line = (const char *)start.data, *end = line + start.size;
    while (*(line += strspn(line, " \t\r\n")) == '#')
        line += strcspn(line, "\r\n");
    for (const char *const *head = heads; *head; head++) {
        size_t same = 0;
        while (line[same] && line[same] == (*head)[same])
            same++;
        bool cut = same > 0 && (line + same == end || emlio_text_starts(line + same, UNFINISHED));
        if (cut || !(*head)[same])
            return true;
    }
    return false;
}

const emlio_file_kind emlio_energy_log_kind = {"an energy log", is_log};

emlio_status emlio_appender_open(const char *path, emlio_line_buffer *backlog, emlio_appender **out,
                                 emlio_error *err)
{
    if (!*path)
        return emlio_fail(err, EMLIO_EINVAL, "a sink is a path or a URL, and cannot be empty");
    if (strcmp(path, "-") == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "a sink cannot be standard output; for a file named -, write ./-");
    /* Opening a pipe that nobody reads would wait. */
    int fd = open(path, O_WRONLY | O_NONBLOCK | APPENDING, 0666);
    if (fd < 0)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write to %s", path);
    emlio_status rc = emlio_check_output(path, &emlio_energy_log_kind, err);
    emlio_appender *appender = rc == EMLIO_OK ? calloc(1, sizeof *appender) : NULL;
    if (!appender) {
        close(fd);
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    }
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && access(path, R_OK) == 0)
        appender->path = realpath(path, NULL);
    if (appender->path)
        close(fd);
    else
        fcntl(fd, F_SETFL, O_APPEND);
    appender->stream = appender->path ? -1 : fd;
    appender->backlog = backlog;
    *out = appender;
    return EMLIO_OK;
}

void emlio_appender_close(emlio_appender *appender)
{
    if (!appender)
        return;
    if (appender->stream >= 0)
        close(appender->stream);
    free(appender->path);
    free(appender);
}

/* Returns the bytes written, and sets `delay` if they are not all. */
static size_t write_all(int fd, emlio_span text, emlio_error *delay)
{
    size_t done = 0;
    while (done < text.size) {
        ssize_t count = write(fd, text.data + done, text.size - done);
        if (count <= 0) {
            emlio_error_set_errno(delay, EMLIO_ESOURCE, count ? errno : ENOSPC, "cannot write");
            break;
        }
        done += (size_t)count;
    }
    return done;
}

/* A newline alone would not do: a line that was cut within its time would pass for a sound one. */
static bool end_last_line(int fd, emlio_error *delay)
{
    const emlio_span mark = emlio_span_of(UNFINISHED);
    struct stat info;
    char last;
    if (fstat(fd, &info) != 0 || info.st_size == 0 || pread(fd, &last, 1, info.st_size - 1) != 1 ||
        last == '\n')
        return true;
    return write_all(fd, mark, delay) == mark.size;
}

/* Returns the size of the whole lines that are now in the file. */
static size_t append(int fd, emlio_span lines, emlio_error *delay)
{
    /* Where the file system has no locks, O_APPEND must do. */
    bool locked = flock(fd, LOCK_EX) == 0;
    size_t done = end_last_line(fd, delay) ? write_all(fd, lines, delay) : 0;
    size_t whole = emlio_lp_whole((emlio_span){lines.data, done}).size;
    if (locked && whole < done &&
        ftruncate(fd, lseek(fd, 0, SEEK_CUR) - (off_t)(done - whole)) != 0)
        emlio_error_prefix(delay, "a line is left unfinished");
    flock(fd, LOCK_UN);
    return whole;
}

/* Another file may have taken the name meanwhile. */
static int reopen(const char *path, emlio_error *delay)
{
    if (emlio_check_output(path, &emlio_energy_log_kind, delay) != EMLIO_OK)
        return -1;
    int fd = open(path, O_RDWR | APPENDING, 0666);
    if (fd < 0)
        emlio_error_set_errno(delay, EMLIO_ESOURCE, errno, "cannot open the file");
    return fd;
}

void emlio_appender_deliver(emlio_appender *appender)
{
    emlio_sink_stats *ledger = &appender->ledger;
    emlio_line_buffer_collect(appender->backlog);
    emlio_span lines = emlio_line_buffer_held(appender->backlog);
    if (lines.size == 0)
        return;
    ledger->delay.status = EMLIO_OK;
    uint64_t *fate = &ledger->written;
    int fd = appender->path ? reopen(appender->path, &ledger->delay) : appender->stream;
    if (fd < 0) {
        lines.size = 0;
    } else if (!appender->path) {
        lines.size = write_all(fd, lines, &ledger->delay);
        lines = emlio_lp_whole(lines);
    } else {
        lines.size = append(fd, lines, &ledger->delay);
        /* NFS reports a full disk only now. Some lines may be there, so none is written again. */
        if (close(fd) != 0) {
            emlio_error_set_errno(&ledger->loss, EMLIO_ESOURCE, errno, "a write failed");
            fate = &ledger->dropped;
        }
    }
    *fate += emlio_lp_count(lines);
    emlio_line_buffer_settle(appender->backlog, lines.size, ledger);
}
