/* Adds a sink's lines to a file that other processes may be adding to. A regular file is opened
 * anew for each batch. So it may be rotated or deleted, and its lock is on a descriptor that forked
 * children do not keep. */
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
#include "energy/sink.h"

#define APPENDING (O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY)
#define UNFINISHED " (unfinished)\n"

typedef struct file_writer {
    emlio_sink_writer base;
    char *path; /* absolute, of a regular file */
    int stream; /* anything else, or -1 */
} file_writer;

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

/* A newline alone would not do: a line that was cut within its time would pass for a valid one. */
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

static void deliver(emlio_sink_writer *base, bool last)
{
    (void)last;
    file_writer *w = (file_writer *)base;
    emlio_sink_stats *stats = &base->stats;
    emlio_sink_collect(base->sink);
    emlio_span lines = emlio_sink_held(base->sink);
    if (lines.size == 0)
        return;
    stats->delay.status = EMLIO_OK;
    uint64_t *counter = &stats->written;
    int fd = w->path ? reopen(w->path, &stats->delay) : w->stream;
    if (fd < 0) {
        lines.size = 0;
    } else if (!w->path) {
        lines.size = write_all(fd, lines, &stats->delay);
        lines = emlio_lp_whole(lines);
    } else {
        lines.size = append(fd, lines, &stats->delay);
        /* NFS reports a full disk only now. Some lines may be there, so none is written again. */
        if (close(fd) != 0) {
            emlio_error_set_errno(&stats->loss, EMLIO_ESOURCE, errno, "a write failed");
            counter = &stats->dropped;
        }
    }
    *counter += emlio_lp_count(lines);
    emlio_sink_consume(base->sink, lines.size);
}

static void close_writer(emlio_sink_writer *base)
{
    file_writer *w = (file_writer *)base;
    if (w->stream >= 0)
        close(w->stream);
    free(w->path);
    free(w);
}

/* Creates the file if need be. It may also be a pipe or a terminal. */
emlio_status emlio_file_writer_open(const char *path, emlio_sink_writer **out, emlio_error *err)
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
    file_writer *w = malloc(sizeof *w);
    if (!w) {
        close(fd);
        return emlio_fail_memory(err);
    }
    *w = (file_writer){{.deliver = deliver, .close = close_writer, .name = path}, .stream = fd};
    *out = &w->base;
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && access(path, R_OK) == 0)
        w->path = realpath(path, NULL);
    if (w->path) {
        close(fd);
        w->stream = -1;
    } else {
        fcntl(fd, F_SETFL, O_APPEND);
    }
    return emlio_check_output(path, &emlio_energy_log_kind, err);
}
