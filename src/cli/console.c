#include "cli/console.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"

#define QUIET_TIME (300 * EMLIO_MS)
#define REDRAW_TIME (80 * EMLIO_MS)
#define LINE_TIME (10 * EMLIO_SECOND)

const emlio_watch cli_console = {cli_show_event, NULL};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards this, and keeps lines whole */
static struct {
    bool running, terminal, drawn;
    int64_t due;
} progress;

static void erase_bar(void)
{
    if (progress.drawn)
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
        progress.terminal = isatty(STDERR_FILENO);
        progress.due = now + (progress.terminal ? QUIET_TIME : LINE_TIME);
    } else if (now >= progress.due) {
        progress.due = now + (progress.terminal ? REDRAW_TIME : LINE_TIME);
        if (progress.terminal)
            draw_bar(text, done, total, unit);
        else
            fprintf(stderr, "%s: %" PRIu64 " of %" PRIu64 " %s\n", text, done, total, unit);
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
    (void)context;
    if (event->kind == EMLIO_EVENT_PROGRESS) {
        cli_progress(event->text, event->done, event->total, "shards");
    } else if (event->kind != EMLIO_EVENT_WAITING) {
        pthread_mutex_lock(&lock);
        erase_bar();
        fprintf(stderr, "%s%s\n", event->kind == EMLIO_EVENT_WARNING ? "warning: " : "",
                event->text);
        pthread_mutex_unlock(&lock);
    }
    return true;
}
