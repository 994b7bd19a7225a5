/* A daemon's /metrics and /healthz. */
#include <dirent.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/lazy_library.h"
#include "base/util.h"
#include "base/watch.h"
#include "cli/cli.h"
#include "cli/console.h"
#include "cli/output.h"
#include "net/socket.h"

/* clang-format off */
#define FUNCTIONS(F) \
    F(MHD_, add_response_header) F(MHD_, create_response_from_buffer) F(MHD_, destroy_response) \
    F(MHD_, queue_response) F(MHD_, start_daemon) F(MHD_, stop_daemon)
/* clang-format on */
static struct {
    FUNCTIONS(EMLIO_LIBRARY_POINTER)
} mhd;
EMLIO_LIBRARY(library, EMLIO_SONAME_MICROHTTPD, FUNCTIONS, mhd);

enum {
    MAX_CONNECTIONS = 128,
    MAX_FROM_ONE_ADDRESS = 16,
    IDLE_SECONDS = 10,
    DEFAULT_PORT = 7421
};

/* A number in the statistics, or with `label` an object of them. A missing one is left out. */
typedef struct metric {
    const char *name, *key, *member, *label;
    const char *help;
} metric;

static const metric daemon_metrics[] = {
    {"emlio_connections", "connections", .help = "Open connections."},
    {"emlio_max_connections", "max_connections", .help = "The limit on open connections."},
    {"emlio_accepted_connections_total", "accepted", .help = "Connections that were admitted."},
    {"emlio_refusals_total", "refusals", .label = "reason",
     .help = "Connections that the daemon refused or ended."},
    {"emlio_unsent_bytes", "unsent_bytes", .help = "Memory held by replies yet to be sent."},
    {"emlio_last_reload_failed", "reload_failed", .help = "1 if the latest SIGHUP was not obeyed."},
    {"emlio_certificate_expiry_timestamp_seconds", "certificate_expiry",
     .help = "When the TLS certificate runs out."},
    {"emlio_cache_capacity_bytes", "cache", "capacity", .help = "What the cache can hold."},
    {"emlio_cache_used_bytes", "cache", "used", .help = "What the cache holds."},
    {"emlio_energy_joules_total", "energy", "joules",
     .help = "The serving threads' share of the node's energy; see emlio_energy_measured."},
    {"process_cpu_seconds_total", "cpu_seconds", .help = "User and system CPU time."},
    {"process_resident_memory_bytes", "resident_bytes", .help = "Resident memory."},
};

static const metric dataset_metrics[] = {
    {"emlio_dataset_samples", "samples", .help = "Samples in the dataset."},
    {"emlio_dataset_bytes", "bytes", .help = "The dataset's size."},
    {"emlio_dataset_connections", "connections", .help = "Connections that have it open."},
    {"emlio_requests_total", "requests", .help = "Requests for samples or files."},
    {"emlio_sent_samples_total", "samples_sent", .help = "Samples sent."},
    {"emlio_sent_bytes_total", "bytes_sent", .help = "Bytes sent, without those of TLS."},
    {"emlio_damaged_samples_total", "damaged", .help = "Samples that were reported as damaged."},
    {"emlio_storage_wait_seconds_total", "storage_wait_seconds",
     .help = "Time for which connections stood idle, waiting for storage."},
    {"emlio_cache_read_bytes_total", "bytes_from", .label = "from",
     .help = "Bytes read for the cache's users, by where they were found."},
};

static void write_head(FILE *out, const char *name, const char *type, const char *help)
{
    const char *ending = strrchr(name, '_');
    if (!type)
        type = strcmp(ending, "_total") == 0 ? "counter" : "gauge";
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* The value is printable, so it has no line break. */
static void write_label(FILE *out, char before, const char *label, const char *value)
{
    fprintf(out, "%c%s=\"", before, label);
    for (; *value; value++)
        fprintf(out, strchr("\"\\", *value) ? "\\%c" : "%c", *value);
    fputc('"', out);
}

/* `dataset` and `label` may be NULL. */
static void write_sample(FILE *out, const char *name, const json_t *dataset, const char *label,
                         const char *label_value, double value)
{
    fputs(name, out);
    if (dataset)
        write_label(out, '{', "dataset", emlio_text_at(dataset, "name"));
    if (label)
        write_label(out, dataset ? ',' : '{', label, label_value);
    fprintf(out, "%s %.16g\n", dataset || label ? "}" : "", value);
}

static void write_gauge(FILE *out, const char *name, const char *help, double value)
{
    write_head(out, name, NULL, help);
    write_sample(out, name, NULL, NULL, NULL, value);
}

static void write_metric(FILE *out, const metric *m, const json_t *from, const json_t *dataset,
                         bool *begun)
{
    json_t *value = json_object_get(from, m->key), *part;
    value = m->member ? json_object_get(value, m->member) : value;
    if (!value || json_is_null(value))
        return;
    if (!*begun)
        write_head(out, m->name, NULL, m->help);
    *begun = true;
    if (!m->label)
        write_sample(out, m->name, dataset, NULL, NULL,
                     json_is_true(value) ? 1 : json_number_value(value));
    const char *key;
    json_object_foreach(value, key, part)
        write_sample(out, m->name, dataset, m->label, key, json_number_value(part));
}

static void write_reads(FILE *out, const json_t *dataset)
{
    const json_t *reads = json_object_get(dataset, "reads");
    const json_t *within = json_object_get(reads, "within");
    double count = emlio_number_at(reads, "count");
    for (size_t i = 0; i < json_array_size(within); i++) {
        const json_t *pair = json_array_get(within, i);
        char bound[32];
        snprintf(bound, sizeof bound, "%g", json_number_value(json_array_get(pair, 0)));
        write_sample(out, "emlio_read_duration_seconds_bucket", dataset, "le", bound,
                     json_number_value(json_array_get(pair, 1)));
    }
    write_sample(out, "emlio_read_duration_seconds_bucket", dataset, "le", "+Inf", count);
    write_sample(out, "emlio_read_duration_seconds_sum", dataset, NULL, NULL,
                 emlio_number_at(reads, "seconds"));
    write_sample(out, "emlio_read_duration_seconds_count", dataset, NULL, NULL, count);
}

static bool has_text(const json_t *object, const char *key, const char *text)
{
    return strcmp(emlio_text_at(object, key), text) == 0;
}

static void write_datasets(FILE *out, const json_t *datasets)
{
    size_t count = json_array_size(datasets);
    write_head(out, "emlio_dataset_ready", NULL, "0 while indexing, or if the files are at fault.");
    for (size_t i = 0; i < count; i++)
        write_sample(out, "emlio_dataset_ready", json_array_get(datasets, i), NULL, NULL,
                     has_text(json_array_get(datasets, i), "state", "ready"));
    for (const metric *m = dataset_metrics; m < dataset_metrics + EMLIO_COUNT(dataset_metrics);
         m++) {
        bool begun = false;
        for (size_t i = 0; i < count; i++)
            write_metric(out, m, json_array_get(datasets, i), json_array_get(datasets, i), &begun);
    }
    write_head(out, "emlio_read_duration_seconds", "histogram",
               "From a request's arrival until its samples were read.");
    for (size_t i = 0; i < count; i++)
        write_reads(out, json_array_get(datasets, i));
}

static void write_descriptors(FILE *out)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        write_gauge(out, "process_max_fds", "The limit on descriptors.", (double)limit.rlim_cur);
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    int count = -1; /* the folder's own */
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += *entry->d_name != '.';
    closedir(folder);
    write_gauge(out, "process_open_fds", "Open descriptors.", count);
}

/* Clients are no labels here: each would leave series behind for good. `emlio top` shows them. */
static void write_prometheus(FILE *out, const json_t *stats)
{
    write_head(out, "emlio_build_info", NULL, "The daemon's version.");
    write_sample(out, "emlio_build_info", NULL, "version", emlio_version(), 1);
    write_gauge(out, "emlio_ready", "0 while starting or draining.",
                has_text(stats, "state", "ready"));
    write_gauge(out, "emlio_energy_measured", "1 if the joules are from counters, 0 if estimated.",
                has_text(json_object_get(stats, "energy"), "kind", "measured"));
    for (const metric *m = daemon_metrics; m < daemon_metrics + EMLIO_COUNT(daemon_metrics); m++)
        write_metric(out, m, stats, NULL, &(bool){false});
    write_gauge(out, "process_start_time_seconds", "When the daemon started.",
                emlio_number_at(stats, "started"));
    write_descriptors(out);
    write_datasets(out, json_object_get(stats, "datasets"));
}

/* Returns the HTTP status. */
static unsigned write_page(FILE *out, emlio_server *server, const char *method, const char *path)
{
    bool health = strcmp(path, "/healthz") == 0;
    bool known = health || strcmp(path, "/metrics") == 0;
    if (!known || (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)) {
        fputs("GET /metrics or /healthz\n", out);
        return known ? MHD_HTTP_METHOD_NOT_ALLOWED : MHD_HTTP_NOT_FOUND;
    }
    char *text = NULL;
    emlio_server_stats(server, &text, NULL);
    json_t *stats = cli_take_json(text);
    if (!stats) {
        fputs("out of memory\n", out);
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
    bool unhealthy = health && !has_text(stats, "state", "ready");
    if (health)
        fprintf(out, "%s\n", emlio_text_at(stats, "state"));
    else
        write_prometheus(out, stats);
    json_decref(stats);
    return unhealthy ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

static enum MHD_Result answer(void *server, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, // NOLINT(readability-non-const-parameter)
                              void **state)
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    char *page = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&page, &size);
    if (!out)
        return MHD_NO;
    unsigned status = write_page(out, server, method, path);
    bool whole = !ferror(out);
    struct MHD_Response *response =
        fclose(out) == 0 && whole && page
            ? mhd.create_response_from_buffer(size, page, MHD_RESPMEM_MUST_COPY)
            : NULL;
    free(page);
    if (!response)
        return MHD_NO;
    mhd.add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result = mhd.queue_response(connection, status, response);
    mhd.destroy_response(response);
    return result;
}

static emlio_status listen_at(const char *text, int *fd, emlio_error *err)
{
    emlio_address address;
    struct addrinfo *list;
    emlio_status rc = emlio_address_parse(emlio_span_of(text), &address, err);
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']'))
        address.port = DEFAULT_PORT;
    if (rc == EMLIO_OK && (rc = emlio_address_resolve(&address, &list, NULL, err)) == EMLIO_OK) {
        rc = emlio_socket_listen(list, fd, err);
        freeaddrinfo(list);
    }
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "--metrics %s", text);
    return rc;
}

emlio_status cli_metrics_start(const char *listen, emlio_server *server, cli_metrics **out,
                               emlio_error *err)
{
    int fd;
    emlio_status rc = emlio_library_load(&library, err);
    if (rc == EMLIO_OK)
        rc = listen_at(listen, &fd, err);
    if (rc != EMLIO_OK)
        return rc;
    char address[EMLIO_ADDRESS_TEXT];
    emlio_socket_name(fd, false, address);
    /* It takes the descriptor. */
    *out = mhd.start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer,
                            server,                                                             //
                            MHD_OPTION_LISTEN_SOCKET, fd,                                       //
                            MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,             //
                            MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)MAX_FROM_ONE_ADDRESS, //
                            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    if (!*out)
        return emlio_fail(err, EMLIO_ENOMEM, "--metrics: no memory, thread or descriptor is left");
    emlio_watch_record(&cli_console, EMLIO_EVENT_INFO,
                       (const char *[]){"event", "metrics", "address", address, NULL},
                       "metrics on http://%s/metrics", address);
    return EMLIO_OK;
}

void cli_metrics_stop(cli_metrics *metrics)
{
    if (metrics)
        mhd.stop_daemon(metrics);
}
