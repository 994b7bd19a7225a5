#include "cli/metrics.h"

#include <microhttpd.h>
#include <stdlib.h>

#include "base/lazy_library.h"
#include "base/watch.h"
#include "cli/console.h"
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
    MOST_CONNECTIONS = 128,
    MOST_FROM_ONE_ADDRESS = 16,
    IDLE_SECONDS = 10,
    DEFAULT_PORT = 7421
};

struct cli_metrics {
    struct MHD_Daemon *daemon;
};

static unsigned write_health(FILE *out, const json_t *stats)
{
    const char *state = emlio_text_at(stats, "state");
    fprintf(out, "%s\n", state);
    return strcmp(state, "ready") == 0 ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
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
    json_t *stats = NULL;
    if (emlio_server_stats(server, &text, NULL) == EMLIO_OK)
        emlio_json_load(emlio_span_of(text), &stats, NULL);
    emlio_free(text);
    if (!stats) {
        fputs("out of memory\n", out);
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
    unsigned status = MHD_HTTP_OK;
    if (health)
        status = write_health(out, stats);
    else
        cli_prometheus_write(out, stats);
    json_decref(stats);
    return status;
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
    emlio_status rc = emlio_library_load(&library, err);
    if (rc != EMLIO_OK)
        return rc;
    cli_metrics *metrics = malloc(sizeof *metrics);
    int fd;
    rc = metrics ? listen_at(listen, &fd, err) : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        free(metrics);
        return rc;
    }
    char address[EMLIO_ADDRESS_TEXT];
    emlio_socket_name(fd, false, address);
    /* It takes the descriptor. */
    metrics->daemon = mhd.start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, server, //
        MHD_OPTION_LISTEN_SOCKET, fd,                                              //
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,                   //
        MHD_OPTION_PER_IP_CONNECTION_LIMIT, (unsigned)MOST_FROM_ONE_ADDRESS,       //
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    if (!metrics->daemon) {
        free(metrics);
        return emlio_fail(err, EMLIO_ENOMEM, "--metrics: no memory, thread or descriptor is left");
    }
    emlio_watch_record(&cli_console, EMLIO_EVENT_INFO,
                       (const char *[]){"event", "metrics", "address", address, NULL},
                       "metrics on http://%s/metrics", address);
    *out = metrics;
    return EMLIO_OK;
}

void cli_metrics_stop(cli_metrics *metrics)
{
    if (metrics)
        mhd.stop_daemon(metrics->daemon);
    free(metrics);
}
