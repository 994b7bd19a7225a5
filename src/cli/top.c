/* `emlio top`: polls daemons' statistics, and shows the rates between two polls. Nothing that a
 * daemon sends is trusted to be there, or to be printable. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "rpc/peer_table.h"
#include "rpc/url.h"

#define MAX_INTERVAL (86400 * EMLIO_SECOND)
enum {
    LINES_PER_DAEMON = 3
};

typedef struct top_view {
    int64_t interval, count;
    bool json;
    emlio_peer_table *daemons;
    json_t *latest; /* each daemon's last statistics, by address */
} top_view;

static const emlio_option options[] = {
    {"interval", EMLIO_OPTION_TIME, EMLIO_OPTION_AT(top_view, interval), .initial = "1s",
     .help = "the time between two views"},
    {"count", EMLIO_OPTION_INT, EMLIO_OPTION_AT(top_view, count), .min = 1, .max = INT64_MAX,
     .help = "end after this many views"},
    {0}};

static json_t *printable(const char *text)
{
    char copy[1024];
    emlio_text_printable(copy, sizeof copy, text);
    return json_string(copy);
}

static json_t *text_of(const json_t *object, const char *key)
{
    return printable(emlio_text_at(object, key));
}

/* A client's counters begin again when it comes back. */
static double growth(const json_t *before, const json_t *now, const char *key)
{
    double earlier = emlio_number_at(before, key), later = emlio_number_at(now, key);
    return later >= earlier ? later - earlier : later;
}

static json_t *traffic(const char *key, json_t *name, const json_t *before, const json_t *now,
                       double seconds)
{
    return json_pack("{so sI sf sf}", key, name,                                          //
                     "connections", (json_int_t)emlio_number_at(now, "connections"),      //
                     "samples_per_second", growth(before, now, "samples_sent") / seconds, //
                     "bytes_per_second", growth(before, now, "bytes_sent") / seconds);
}

static json_t *client_rates(const json_t *before, json_t *now, double seconds)
{
    json_t *rows = json_array(), *counts;
    const char *address;
    int failed = 0;
    json_object_foreach(now, address, counts)
    {
        json_t *row = traffic("address", printable(address), json_object_get(before, address),
                              counts, seconds);
        size_t place = 0;
        while (place < json_array_size(rows) &&
               emlio_number_at(json_array_get(rows, place), "bytes_per_second") >=
                   emlio_number_at(row, "bytes_per_second"))
            place++;
        failed |= json_array_insert_new(rows, place, row);
    }
    return emlio_json_unless(failed, rows);
}

static json_t *ratio(double part, double whole)
{
    return whole > 0 ? json_real(part / whole) : json_null();
}

static json_t *dataset_rates(const json_t *before, const json_t *now, double seconds)
{
    json_t *row = traffic("name", text_of(now, "name"), before, now, seconds);
    const json_t *had = json_object_get(before, "bytes_from");
    const json_t *has = json_object_get(now, "bytes_from");
    double hits = growth(had, has, "cache") + growth(had, has, "peer");
    const json_t *read = json_object_get(before, "reads"), *reads = json_object_get(now, "reads");
    int failed = json_object_set_new(row, "state", text_of(now, "state"));
    failed |= json_object_set_new(
        row, "read_seconds", ratio(growth(read, reads, "seconds"), growth(read, reads, "count")));
    failed |= json_object_set_new(row, "hits", ratio(hits, hits + growth(had, has, "origin")));
    failed |= json_object_set_new(
        row, "clients",
        client_rates(json_object_get(before, "clients"), json_object_get(now, "clients"), seconds));
    return emlio_json_unless(failed, row);
}

static const json_t *find_by_name(const json_t *datasets, const json_t *dataset)
{
    for (size_t i = 0; i < json_array_size(datasets); i++)
        if (json_equal(json_object_get(json_array_get(datasets, i), "name"),
                       json_object_get(dataset, "name")))
            return json_array_get(datasets, i);
    return NULL;
}

static json_t *all_dataset_rates(const json_t *before, const json_t *now, double seconds)
{
    json_t *rows = json_array();
    int failed = 0;
    for (size_t i = 0; i < json_array_size(now); i++) {
        const json_t *dataset = json_array_get(now, i);
        failed |= json_array_append_new(
            rows, dataset_rates(find_by_name(before, dataset), dataset, seconds));
    }
    return emlio_json_unless(failed, rows);
}

static json_t *cache_of(const json_t *stats)
{
    const json_t *cache = json_object_get(stats, "cache");
    return json_is_object(cache)
               ? json_pack("{sI sI}", "used", (json_int_t)emlio_number_at(cache, "used"),
                           "capacity", (json_int_t)emlio_number_at(cache, "capacity"))
               : json_null();
}

/* One daemon's row of `top --json`: the rates between two of its statistics. Without `before`, or
 * after a restart, they are those since it started. NULL if memory runs out. */
static json_t *daemon_rates(const char *address, const json_t *before, const json_t *now)
{
    if (emlio_number_at(before, "started") != emlio_number_at(now, "started"))
        before = NULL;
    double seconds = growth(before, now, "uptime_seconds") + 1e-9;
    const json_t *energy = json_object_get(now, "energy");
    return json_pack("{ss so so sf sI sf sI sf so so so}", "address", address,             //
                     "state", text_of(now, "state"), "version", text_of(now, "version"),   //
                     "uptime_seconds", emlio_number_at(now, "uptime_seconds"),             //
                     "connections", (json_int_t)emlio_number_at(now, "connections"),       //
                     "cpus", growth(before, now, "cpu_seconds") / seconds,                 //
                     "resident_bytes", (json_int_t)emlio_number_at(now, "resident_bytes"), //
                     "watts",
                     growth(json_object_get(before, "energy"), energy, "joules") / seconds, //
                     "energy_kind", text_of(energy, "kind"), "cache", cache_of(now),        //
                     "datasets",
                     all_dataset_rates(json_object_get(before, "datasets"),
                                       json_object_get(now, "datasets"), seconds));
}

static void print_daemon(const json_t *daemon)
{
    const json_t *cache = json_object_get(daemon, "cache");
    printf("%s  %s", emlio_text_at(daemon, "address"), emlio_text_at(daemon, "state"));
    if (json_object_get(daemon, "error")) {
        printf(": %s\n", emlio_text_at(daemon, "error"));
        return;
    }
    printf("  CPU %.0f%%  %s  %.1f W %s", 100 * emlio_number_at(daemon, "cpus"),
           cli_size_of(emlio_number_at(daemon, "resident_bytes")).text,
           emlio_number_at(daemon, "watts"), emlio_text_at(daemon, "energy_kind"));
    if (json_is_object(cache))
        printf("  cache %s of %s", cli_size_of(emlio_number_at(cache, "used")).text,
               cli_size_of(emlio_number_at(cache, "capacity")).text);
    printf("\n  %-26s %6s %10s %12s %9s %5s\n", "DATASET, CLIENT", "CONNS", "SAMPLES/S", "SENT/S",
           "READ", "HITS");
}

static void print_traffic(int indent, const char *name, const json_t *row)
{
    printf("%*s%-*s %6.0f %10.0f %12s", indent, "", 28 - indent, name,
           emlio_number_at(row, "connections"), emlio_number_at(row, "samples_per_second"),
           cli_size_of(emlio_number_at(row, "bytes_per_second")).text);
}

static void print_optional(const json_t *row, const char *key, double scale, int width,
                           int decimals, const char *unit)
{
    if (json_is_number(json_object_get(row, key)))
        printf(" %*.*f%s", width - (int)strlen(unit), decimals, scale * emlio_number_at(row, key),
               unit);
    else
        printf(" %*s", width, "-");
}

static void print_dataset(const json_t *dataset, size_t max_lines)
{
    const char *state = emlio_text_at(dataset, "state");
    print_traffic(2, emlio_text_at(dataset, "name"), dataset);
    print_optional(dataset, "read_seconds", 1e3, 9, 1, " ms");
    print_optional(dataset, "hits", 100, 5, 0, "%");
    printf(strcmp(state, "ready") == 0 ? "\n" : "  %s\n", state);
    const json_t *clients = json_object_get(dataset, "clients");
    size_t count = json_array_size(clients), shown = count <= max_lines ? count : max_lines - 1;
    for (size_t i = 0; i < shown; i++) {
        print_traffic(4, emlio_text_at(json_array_get(clients, i), "address"),
                      json_array_get(clients, i));
        putchar('\n');
    }
    if (shown < count)
        printf("    %zu %sclients\n", count - shown, shown ? "slower " : "");
}

/* Clients are left out so that the tables take at most `height` lines. */
static void print_tables(const json_t *daemons, size_t height)
{
    size_t fixed = 0, busy = 0;
    for (size_t d = 0; d < json_array_size(daemons); d++) {
        const json_t *datasets = json_object_get(json_array_get(daemons, d), "datasets");
        fixed += LINES_PER_DAEMON + json_array_size(datasets);
        for (size_t i = 0; i < json_array_size(datasets); i++)
            busy += json_array_size(json_object_get(json_array_get(datasets, i), "clients")) > 0;
    }
    size_t each = height > fixed && busy > 0 ? (height - fixed) / busy : 0;
    for (size_t d = 0; d < json_array_size(daemons); d++) {
        const json_t *datasets = json_object_get(json_array_get(daemons, d), "datasets");
        print_daemon(json_array_get(daemons, d));
        for (size_t i = 0; i < json_array_size(datasets); i++)
            print_dataset(json_array_get(datasets, i), EMLIO_MAX(each, 1));
        putchar('\n');
    }
}

static emlio_status find_daemons(const cli_call *call, emlio_peer_table **daemons, emlio_error *err)
{
    emlio_urls urls;
    emlio_strvec addresses = {0};
    emlio_peer_table_setup setup = {.self = EMLIO_NO_MEMBER, .dataset = ""};
    char *token = NULL;
    emlio_status rc = emlio_urls_parse(call->operands[0], &urls, err);
    if (rc == EMLIO_OK && call->operands[1])
        rc = emlio_fail(err, EMLIO_EINVAL, "give one URL, with commas between the daemons");
    if (rc == EMLIO_OK && (rc = cli_client_token(call, &token, err)) == EMLIO_OK)
        rc = emlio_urls_credentials(&urls, token, cli_client_ca_file(call), &cli_console,
                                    &setup.credentials, err);
    if (rc == EMLIO_OK && (rc = emlio_urls_addresses(&urls, &addresses, err)) == EMLIO_OK) {
        setup.members = emlio_strvec_view(&addresses);
        rc = emlio_peer_table_new(&setup, daemons, err);
    }
    emlio_credentials_release(setup.credentials);
    emlio_strvec_free(&addresses);
    emlio_urls_free(&urls);
    free(token);
    return rc;
}

/* One daemon's row. `failure` is filled if it has not answered. */
static json_t *poll_daemon(top_view *v, size_t member, emlio_error *failure)
{
    const char *address = emlio_peer_table_members(v->daemons).items[member];
    emlio_peer_call call = {v->daemons, .member = member};
    json_t *stats;
    if (!emlio_peer_table_may_try(v->daemons, member))
        emlio_error_set(failure, EMLIO_ESOURCE, "%s: it does not answer", address);
    else if (emlio_peer_call_json(&call, EMLIO_OP_STATS, &stats, failure) == EMLIO_OK) {
        json_t *row = daemon_rates(address, json_object_get(v->latest, address), stats);
        json_object_set_new_nocheck(v->latest, address, stats);
        return row;
    }
    const char *why = strchr(failure->message, ' ');
    return json_pack("{ss ss ss}", "address", address, "state", "down", "error",
                     why ? why + 1 : "");
}

/* `*all_down` stays as it is unless none has answered. NULL if memory runs out. */
static json_t *poll_all(top_view *v, emlio_error *all_down)
{
    size_t count = emlio_peer_table_members(v->daemons).count, down = 0;
    json_t *rows = json_array();
    int failed = 0;
    for (size_t member = 0; member < count; member++) {
        emlio_error failure = {EMLIO_OK, ""};
        failed |= json_array_append_new(rows, poll_daemon(v, member, &failure));
        if (failure.status != EMLIO_OK && ++down == count)
            *all_down = failure;
    }
    return emlio_json_unless(failed, rows);
}

static emlio_status show(const top_view *v, json_t *daemons, emlio_error *err)
{
    double now = (double)emlio_wall_microseconds() / 1e6;
    if (v->json)
        return cli_print_json_as(json_pack("{sf sO}", "time", now, "daemons", daemons),
                                 JSON_COMPACT, err);
    struct winsize window;
    bool live =
        v->count != 1 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0;
    fputs(live ? "\033[H\033[J" : "", stdout);
    print_tables(daemons, live ? window.ws_row - 1U : SIZE_MAX);
    return EMLIO_OK;
}

static emlio_status watch(top_view *v, emlio_error *err)
{
    emlio_error all_down = {EMLIO_OK, ""};
    json_decref(poll_all(v, &all_down));
    if (all_down.status != EMLIO_OK)
        return emlio_fail_as(err, &all_down);
    sigset_t signals = cli_block_stop_signals();
    int64_t interval = EMLIO_MIN(v->interval, MAX_INTERVAL);
    struct timespec pause = {interval / EMLIO_SECOND, interval % EMLIO_SECOND};
    emlio_status rc = EMLIO_OK;
    for (int64_t shown = 0; rc == EMLIO_OK && shown < v->count && fflush(stdout) == 0 &&
                            sigtimedwait(&signals, NULL, &pause) < 0;
         shown++) {
        json_t *daemons = poll_all(v, &all_down);
        rc = daemons ? show(v, daemons, err) : emlio_fail_memory(err);
        json_decref(daemons);
    }
    return rc;
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    top_view view = {.count = INT64_MAX, .json = call->json, .latest = json_object()};
    emlio_status rc =
        view.latest ? cli_read_options(call, options, &view, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = find_daemons(call, &view.daemons, err);
    if (rc == EMLIO_OK)
        rc = watch(&view, err);
    json_decref(view.latest);
    emlio_peer_table_release(view.daemons);
    return rc;
}

static const cli_flag flags[] = {
    {.table = options},
    CLI_COMMON_FLAG("json", .help = "print each view as a line of JSON"),
    CLI_COMMON_FLAG("token_file"),
    CLI_DATASET_FLAG("ca_file"),
    {0}};

const cli_command cli_top = {
    .name = "top",
    .summary = "watch daemons' clients, rates, cache and watts",
    .usage = "emlio://HOST[:PORT][,HOST[:PORT]...]",
    .needs = "an emlio:// URL",
    .about =
        "Shows each daemon's CPU, memory, watts and cache, and under it each dataset that the\n"
        "token may read, with its clients by address. READ is the mean time that storage took\n"
        "for a request, and HITS the share of bytes found in the cluster's cache. The watts are\n"
        "the daemon's share of its node's. It runs until Ctrl-C.",
    .example = "emlio top emlio://storage1,storage2",
    .flags = flags,
    .run = run,
};
