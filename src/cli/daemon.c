#include "cli/daemon.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/watch.h"
#include "cli/console.h"
#include "cli/metrics.h"
#include "cli/process.h"

enum {
    TRIM_SECONDS = 10
};

typedef struct process {
    emlio_server *server;
    sigset_t signals;
    int stopped_by; /* a signal, or 0 */
    bool ready;
    int64_t report_at;
} process;

/* The protocol of sd_notify(3), which is one datagram. */
EMLIO_PRINTF(1, 2) static void tell_systemd(const char *format, ...)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    if (length == 0 || length >= sizeof address.sun_path || !strchr("/@", *path))
        return;
    memcpy(address.sun_path, path, length);
    if (*path == '@')
        *address.sun_path = '\0';
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, message, strlen(message), MSG_NOSIGNAL, (const struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(fd);
}

static void record(emlio_event_kind kind, const char *event, const char *text, const char *detail)
{
    emlio_watch_record(&cli_console, kind, (const char *[]){"event", event, NULL}, "%s%s", text,
                       detail);
}

static void reload(const process *p)
{
    emlio_error err;
    if (p->ready)
        tell_systemd("RELOADING=1\nMONOTONIC_USEC=%" PRId64, emlio_now() / 1000);
    if (emlio_server_reload(p->server, &err) == EMLIO_OK)
        record(EMLIO_EVENT_INFO, "reloaded", "reloaded the tokens and the certificate", "");
    else
        record(EMLIO_EVENT_WARNING, "reload_failed", "nothing was reloaded: ", err.message);
    if (p->ready)
        tell_systemd("READY=1");
}

/* False if the signal is one to stop. */
static bool take_signal(process *p, const struct timespec *timeout)
{
    int number = sigtimedwait(&p->signals, NULL, timeout);
    if (number == SIGHUP)
        reload(p);
    else if (number > 0)
        p->stopped_by = number;
    return number <= 0 || number == SIGHUP;
}

static bool until_signal(void *context, const emlio_event *event)
{
    process *p = context;
    cli_show_event(NULL, event);
    if (event->kind == EMLIO_EVENT_PROGRESS && emlio_now() >= p->report_at) {
        p->report_at = emlio_now() + EMLIO_SECOND;
        tell_systemd("STATUS=indexing: %" PRIu64 " of %" PRIu64 " shards", event->done,
                     event->total);
    }
    /* Only these events can cancel, so the others must leave the signal pending. */
    bool cancels = event->kind == EMLIO_EVENT_WAITING || event->kind == EMLIO_EVENT_PROGRESS;
    return !cancels || take_signal(p, &(struct timespec){0});
}

static void serve(process *p)
{
    const char *address = emlio_server_address(p->server);
    p->ready = true;
    printf("listening on %s\n", address);
    fflush(stdout);
    clearerr(stdout);
    tell_systemd("READY=1\nSTATUS=listening on %s", address);
    while (take_signal(p, &(struct timespec){.tv_sec = TRIM_SECONDS}))
        emlio_heap_trim();
}

static void drain(process *p)
{
    emlio_error err;
    p->ready = false;
    tell_systemd("STOPPING=1\nSTATUS=draining");
    record(EMLIO_EVENT_INFO, "draining", "stopping, once the replies under way have gone", "");
    if (emlio_server_drain(p->server, &(emlio_watch){until_signal, p}, &err) == EMLIO_ESTATE)
        record(EMLIO_EVENT_WARNING, "drain_timeout", "", err.message);
}

emlio_status cli_daemon_run(const emlio_export *exports, size_t count, const char *const *options,
                            const char *metrics_address, emlio_error *err)
{
    process p = {.signals = cli_block_stop_signals()};
    sigaddset(&p.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &p.signals, NULL);
    signal(SIGPIPE, SIG_IGN); /* a daemon outlives whatever reads its log */
    cli_log_without_waiting();
    cli_raise_descriptor_limit();

    cli_metrics *metrics = NULL;
    emlio_status rc = emlio_server_start(exports, count, options, &cli_console, &p.server, err);
    if (rc != EMLIO_OK)
        return rc;
    if (metrics_address)
        rc = cli_metrics_start(metrics_address, p.server, &metrics, err);
    if (rc == EMLIO_OK)
        rc = emlio_server_wait_ready(p.server, &(emlio_watch){until_signal, &p}, err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        serve(&p);
    cli_metrics_stop(metrics); /* a successor needs both ports */
    if (p.stopped_by == SIGTERM)
        drain(&p);
    emlio_server_stop(p.server);
    return rc == EMLIO_ECANCELED ? EMLIO_OK : rc;
}
