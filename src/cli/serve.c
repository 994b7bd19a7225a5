/* `emlio serve`: a server as a process, with its signals and what systemd is told. */
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/thread.h"
#include "base/watch.h"
#include "cli/cli.h"
#include "cli/console.h"
#include "server/server_options.h"

enum {
    TRIM_SECONDS = 10
};

typedef struct daemon_process {
    emlio_server *server;
    sigset_t signals;
    int stopped_by; /* a signal, or 0 */
    bool ready;
    int64_t report_at;
} daemon_process;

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

static void log_event(emlio_event_kind kind, const char *event, const char *text,
                      const char *detail)
{
    emlio_watch_record(&cli_console, kind, (const char *[]){"event", event, NULL}, "%s%s", text,
                       detail);
}

static void reload(const daemon_process *p)
{
    emlio_error err;
    if (p->ready)
        tell_systemd("RELOADING=1\nMONOTONIC_USEC=%" PRId64, emlio_now() / 1000);
    if (emlio_server_reload(p->server, &err) == EMLIO_OK)
        log_event(EMLIO_EVENT_INFO, "reloaded", "reloaded the tokens and the certificate", "");
    else
        log_event(EMLIO_EVENT_WARNING, "reload_failed", "nothing was reloaded: ", err.message);
    if (p->ready)
        tell_systemd("READY=1");
}

/* False if the signal is one to stop. */
static bool take_signal(daemon_process *p, const struct timespec *timeout)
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
    daemon_process *p = context;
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

static void serve(daemon_process *p)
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

static void drain(daemon_process *p)
{
    emlio_error err;
    p->ready = false;
    tell_systemd("STOPPING=1\nSTATUS=draining");
    log_event(EMLIO_EVENT_INFO, "draining", "stopping, once the replies under way have gone", "");
    if (emlio_server_drain(p->server, &(emlio_watch){until_signal, p}, &err) == EMLIO_ESTATE)
        log_event(EMLIO_EVENT_WARNING, "drain_timeout", "", err.message);
}

/* Returns when a signal has stopped it. `metrics_address` may be NULL. */
static emlio_status run_daemon(const emlio_export *exports, size_t count,
                               const char *const *options, const char *metrics_address,
                               emlio_error *err)
{
    daemon_process p = {.signals = cli_block_stop_signals()};
    sigaddset(&p.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &p.signals, NULL);
    signal(SIGPIPE, SIG_IGN); /* a daemon outlives whatever reads its log */
    emlio_heap_limit_arenas(emlio_usable_cpus());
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

/* The datasets that the arguments name. Each array has room for one for each argument. */
typedef struct export_list {
    emlio_strvec names;
    emlio_strvec *sources;
    emlio_export *exports;
} export_list;

/* The length of NAME in NAME=SOURCE, or 0 if the argument is all source. */
static size_t name_length(const char *argument)
{
    struct stat status;
    size_t length = strcspn(argument, "=/#*?[{");
    return argument[length] == '=' && lstat(argument, &status) != 0 ? length : 0;
}

static emlio_status add_argument(export_list *list, const char *argument, emlio_error *err)
{
    size_t length = name_length(argument);
    const char *source = length ? argument + length + 1 : argument;
    if (!*source)
        return emlio_fail(err, EMLIO_EINVAL, "'%s' names no source", argument);
    char *name = length ? strndup(argument, length) : strdup("default");
    if (!name)
        return emlio_fail_memory(err);

    ptrdiff_t found = emlio_names_find(emlio_strvec_view(&list->names), name);
    size_t place = found >= 0 ? (size_t)found : list->names.count;
    if (found >= 0)
        free(name);
    else if (emlio_strvec_take(&list->names, name))
        list->exports[place].name = name;
    else
        return emlio_fail_memory(err);
    if (!emlio_strvec_add(&list->sources[place], source))
        return emlio_fail_memory(err);
    list->exports[place].sources = emlio_strvec_view(&list->sources[place]).items;
    return EMLIO_OK;
}

static const emlio_option options[] = {{"metrics", EMLIO_OPTION_TEXT, .value = "HOST:PORT",
                                        .help = "serve /metrics and /healthz there"},
                                       {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    const emlio_option *table = emlio_server_option_table;
    size_t count = emlio_names_of(call->operands).count;
    export_list list = {.sources = calloc(count + 1, sizeof *list.sources),
                        .exports = calloc(count + 1, sizeof *list.exports)};
    emlio_status rc = list.sources && list.exports
                          ? cli_add_option(call, table, "secret_file", call->config, err)
                          : emlio_fail_memory(err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = add_argument(&list, call->operands[i], err);
    if (rc == EMLIO_OK)
        rc = run_daemon(list.exports, list.names.count, cli_options(call, table),
                        cli_value(call, options, "metrics"), err);
    for (size_t i = 0; i < list.names.count; i++)
        emlio_strvec_free(&list.sources[i]);
    emlio_strvec_free(&list.names);
    free(list.sources);
    free(list.exports);
    return rc;
}

static const cli_flag flags[] = {{.table = emlio_server_option_table},
                                 {emlio_server_option_table, "secret_file", .hidden = true},
                                 {.table = options},
                                 {cli_common_options, .key = "log_format"},
                                 {cli_common_options, .key = "config"},
                                 {0}};

const cli_command cli_serve = {
    .name = "serve",
    .summary = "serve datasets to trainers",
    .usage = "[NAME=]SOURCE...",
    .about =
        "Serves each dataset as emlio://HOST:PORT/NAME, or with --tls-cert as emlios://.\n"
        "Arguments that share a name form one dataset; those without one form `default`. Once\n"
        "everything is indexed, or with a cache listed, it prints `listening on HOST:PORT`.\n\n"
        "Without --token-file or --allow-anonymous it serves only its own user and root, on\n"
        "loopback. Beyond loopback, a token is also the key of TLS.\n\n"
        "SIGHUP reloads the tokens and the certificate. SIGTERM stops it once the replies under\n"
        "way have gone; SIGINT, or a second SIGTERM, at once.",
    .example =
        "emlio serve train=/data/train val=/data/val --listen 0.0.0.0:7420 --token-file tokens",
    .flags = flags,
    .run = run,
};
