#include "cli/top.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/client.h"
#include "cli/console.h"
#include "cli/process.h"
#include "rpc/peer_table.h"
#include "rpc/url.h"

#define LONGEST_INTERVAL (86400 * EMLIO_SECOND)

typedef struct request {
    cli_client client;
    int64_t interval, count;
} request;

/* `latest` has each daemon's last statistics, by address. */
typedef struct view {
    emlio_peer_table *roster;
    json_t *latest;
} view;

static emlio_status enrol(const request *asked, emlio_peer_table **roster, emlio_error *err)
{
    emlio_urls urls;
    emlio_strvec addresses = {0};
    emlio_peer_table_setup setup = {.self = EMLIO_NO_MEMBER, .dataset = ""};
    char *token = NULL;
    emlio_status rc = emlio_urls_parse(asked->client.sources[0], &urls, err);
    if (rc == EMLIO_OK && asked->client.sources[1])
        rc = emlio_fail(err, EMLIO_EINVAL, "give one URL, with commas between the daemons");
    if (rc == EMLIO_OK && (rc = cli_client_token(&asked->client, &token, err)) == EMLIO_OK)
        rc = emlio_urls_credentials(&urls, token, asked->client.ca_file, &cli_console,
                                    &setup.credentials, err);
    if (rc == EMLIO_OK && (rc = emlio_urls_addresses(&urls, &addresses, err)) == EMLIO_OK) {
        setup.members = emlio_strvec_view(&addresses);
        rc = emlio_peer_table_new(&setup, roster, err);
    }
    emlio_credentials_release(setup.credentials);
    emlio_strvec_free(&addresses);
    emlio_urls_free(&urls);
    free(token);
    return rc;
}

/* One daemon's row. `failure` is filled if it has not answered. */
static json_t *look_at(view *v, size_t member, emlio_error *failure)
{
    const char *address = emlio_peer_table_members(v->roster).items[member];
    emlio_peer_call dialogue = {v->roster, .member = member};
    json_t *stats;
    if (!emlio_peer_table_may_try(v->roster, member))
        emlio_error_set(failure, EMLIO_ESOURCE, "%s: it does not answer", address);
    else if (emlio_peer_call_json(&dialogue, EMLIO_OP_STATS, &stats, failure) == EMLIO_OK) {
        json_t *row = cli_top_rates(address, json_object_get(v->latest, address), stats);
        json_object_set_new_nocheck(v->latest, address, stats);
        return row;
    }
    const char *why = strchr(failure->message, ' ');
    return json_pack("{ss ss ss}", "address", address, "state", "down", "error",
                     why ? why + 1 : "");
}

/* `*all_down` stays as it is unless none has answered. NULL if memory runs out. */
static json_t *look_at_all(view *v, emlio_error *all_down)
{
    size_t count = emlio_peer_table_members(v->roster).count, down = 0;
    json_t *rows = json_array();
    int failed = 0;
    for (size_t member = 0; member < count; member++) {
        emlio_error failure = {EMLIO_OK, ""};
        failed |= json_array_append_new(rows, look_at(v, member, &failure));
        if (failure.status != EMLIO_OK && ++down == count)
            *all_down = failure;
    }
    return emlio_json_unless(failed, rows);
}

static emlio_status show(const request *asked, json_t *daemons, emlio_error *err)
{
    struct winsize window;
    bool live = !asked->client.json && asked->count != 1 &&
                ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0;
    if (!asked->client.json) {
        fputs(live ? "\033[H\033[J" : "", stdout);
        cli_top_print(daemons, live ? window.ws_row - 1U : SIZE_MAX);
        return EMLIO_OK;
    }
    json_t *line =
        json_pack("{sf sO}", "time", (double)emlio_wall_microseconds() / 1e6, "daemons", daemons);
    char *text = emlio_json_dump(line, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(line);
    if (!text)
        return emlio_fail_memory(err);
    puts(text);
    free(text);
    return EMLIO_OK;
}

static emlio_status watch(const request *asked, view *v, emlio_error *err)
{
    emlio_error all_down = {EMLIO_OK, ""};
    json_decref(look_at_all(v, &all_down));
    if (all_down.status != EMLIO_OK)
        return emlio_fail_as(err, &all_down);
    sigset_t signals = cli_block_stop_signals();
    int64_t interval = EMLIO_MIN(asked->interval, LONGEST_INTERVAL);
    struct timespec pause = {interval / EMLIO_SECOND, interval % EMLIO_SECOND};
    emlio_status rc = EMLIO_OK;
    for (int64_t shown = 0; rc == EMLIO_OK && shown < asked->count && fflush(stdout) == 0 &&
                            sigtimedwait(&signals, NULL, &pause) < 0;
         shown++) {
        json_t *daemons = look_at_all(v, &all_down);
        rc = daemons ? show(asked, daemons, err) : emlio_fail_memory(err);
        json_decref(daemons);
    }
    return rc;
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    request asked = {.interval = EMLIO_SECOND, .count = INT64_MAX};
    const cli_flag flags[] = {
        {{"--interval", EMLIO_OPTION_TIME, .target = &asked.interval},
         "TIME",
         "between two views (default 1s)"},
        CLI_INT("--count", &asked.count, 1, INT64_MAX, "end after this many"),
        CLI_SWITCH("--json", &asked.client.json, "print each as a line of JSON"),
        CLI_TOKEN_FILE_FLAG(&asked.client),
        CLI_CA_FILE_FLAG(&asked.client),
    };
    emlio_status rc =
        cli_parse(&cli_top, flags, EMLIO_COUNT(flags), argc, argv, &asked.client.sources, err);
    view v = {0};
    if (rc == EMLIO_OK && (rc = enrol(&asked, &v.roster, err)) == EMLIO_OK)
        rc = (v.latest = json_object()) ? watch(&asked, &v, err) : emlio_fail_memory(err);
    json_decref(v.latest);
    emlio_peer_table_release(v.roster);
    return rc;
}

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
    .run = run,
};
