#include "cli/console.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/jansson_io.h"

#define QUIET_TIME (300 * EMLIO_MS)
#define REDRAW_TIME (80 * EMLIO_MS)
#define LINE_TIME (10 * EMLIO_SECOND)
enum {
    READER_TIMEOUT_MS = 100
};

const emlio_watch cli_console = {cli_show_event, NULL};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these, and keeps lines whole */
static uint64_t dropped;
static struct {
    bool running, terminal, drawn;
    int64_t due;
} progress;

static bool as_json, never_block;

void cli_log_as_json(void)
{
    as_json = true;
}

void cli_log_without_waiting(void)
{
    never_block = true;
}

/* A pipe or a socket that says so has room for any one line. */
static bool has_room(int timeout_ms)
{
    return !never_block || poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, timeout_ms) != 0;
}

static void write_json(const char *level, const char *text, const char *const *fields)
{
    int64_t now = emlio_wall_microseconds() / 1000;
    struct tm date;
    char time[40];
    size_t used = strftime(time, sizeof time, "%FT%T", gmtime_r(&(time_t){now / 1000}, &date));
    snprintf(time + used, sizeof time - used, ".%03dZ", (int)(now % 1000));
    json_t *object = json_pack("{ss ss ss}", "time", time, "level", level, "message", text);
    for (; fields && *fields; fields += 2)
        json_object_set_new(object, fields[0], json_string(fields[1]));
    char *line = emlio_json_dump(object, JSON_COMPACT);
    json_decref(object);
    fprintf(stderr, "%s\n",
            line ? line
                 : "{\"level\":\"warning\",\"message\":\"no memory for a line of the log\"}");
    free(line);
}

static void print_line(bool warning, const char *text, const char *const *fields)
{
    if (as_json)
        write_json(warning ? "warning" : "info", text, fields);
    else
        fprintf(stderr, "%s%s\n", warning ? "warning: " : "", text);
}

/* Under the lock. A reader that has stopped must not stop the threads that serve. */
static void write_line(bool warning, const char *text, const char *const *fields)
{
    if (dropped > 0 && has_room(0)) {
        char line[100];
        snprintf(line, sizeof line, "%" PRIu64 " lines were dropped while the log was not read",
                 dropped);
        print_line(true, line, (const char *[]){"event", "dropped", NULL});
        dropped = 0;
    }
    if (dropped == 0 && has_room(READER_TIMEOUT_MS))
        print_line(warning, text, fields);
    else
        dropped++;
}

static void erase_bar(void)
{
    if (progress.drawn && has_room(0))
        fputs("\r\033[K", stderr);
    progress.drawn = false;
}

static void draw_bar(const char *text, uint64_t done, uint64_t total, const char *unit)
{
    static const char full[] = "########################";
    int width = sizeof full - 1;
    int filled = done < total ? (int)((double)done / (double)total * width) : width;
    /* A line that wraps cannot be drawn over. */
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    char line[200];
    snprintf(line, sizeof line, "[%-*.*s] %" PRIu64 "/%" PRIu64 " %s: %s", width, filled, full,
             done, total, unit, text);
    fprintf(stderr, "\r%.*s\033[K", known ? window.ws_col - 1 : 79, line);
    progress.drawn = true;
}

void cli_progress(const char *text, uint64_t done, uint64_t total, const char *unit)
{
    int64_t now = emlio_now();
    pthread_mutex_lock(&lock);
    if (!progress.running) {
        progress.running = true;
        progress.terminal = !as_json && isatty(STDERR_FILENO);
        progress.due = now + (progress.terminal ? QUIET_TIME : LINE_TIME);
    } else if (now >= progress.due) {
        progress.due = now + (progress.terminal ? REDRAW_TIME : LINE_TIME);
        char line[200];
        snprintf(line, sizeof line, "%s: %" PRIu64 " of %" PRIu64 " %s", text, done, total, unit);
        if (!progress.terminal)
            write_line(false, line, NULL);
        else if (has_room(0))
            draw_bar(text, done, total, unit);
    }
    pthread_mutex_unlock(&lock);
}

void cli_progress_end(void)
{
    pthread_mutex_lock(&lock);
    erase_bar();
    progress.running = false;
    pthread_mutex_unlock(&lock);
}

bool cli_show_event(void *context, const emlio_event *event)
{
    if (event->kind == EMLIO_EVENT_PROGRESS) {
        cli_progress(event->text, event->done, event->total, context ? context : "shards");
    } else if (event->kind != EMLIO_EVENT_WAITING) {
        pthread_mutex_lock(&lock);
        erase_bar();
        write_line(event->kind == EMLIO_EVENT_WARNING, event->text, event->fields);
        pthread_mutex_unlock(&lock);
    }
    return true;
}

void cli_show_failure(const char *message, const char *hint)
{
    if (as_json)
        write_json("error", message, NULL);
    else
        fprintf(stderr, "emlio: %s\n%s", message, hint);
}
