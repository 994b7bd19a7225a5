/* `emlio cache`: gives an admin command to every daemon, follows the loading, and shows how much of
 * a dataset is cached where. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/files.h"
#include "base/text.h"
#include "base/watch.h"
#include "cache/block_cache.h"
#include "cache/policy_set.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cluster/bootstrap.h"
#include "server/acl.h"

#define MAX_TTL (INT64_C(100) * 365 * 86400 * EMLIO_SECOND)

typedef struct cache_action {
    const char *name, *kind; /* the latter is NULL for one that changes nothing */
    int64_t value;
    const char *operand; /* what else it needs, or NULL */
    bool loads;
} cache_action;

static const cache_action actions[] = {
    {"load", "load", .loads = true},
    {"pin", "pin", 1, .loads = true},
    {"unpin", .kind = "pin"},
    {"free", .kind = "free"},
    {"ttl", "ttl", .operand = "a time, such as 12h, or `none`"},
    {"replicate", "replicate", .operand = "a number of copies", .loads = true},
    {"sync", .kind = "sync"},
    {.name = "ls"},
};

typedef struct cache_request {
    cli_call *call;
    cache_action action;
    char *url;
    const char *part;
    int64_t timeout;
    bool no_wait;
} cache_request;

/* The daemons of one dataset. */
typedef struct cache_target {
    const cache_request *asked;
    emlio_peer_table *peers;
    size_t count;
    bool *lost;
    int64_t date; /* of the command */
} cache_target;

static json_int_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* A daemon that is down is no failure, as long as another is up. */
static emlio_status skip_if_lost(cache_target *t, const emlio_peer_call *call,
                                 const emlio_error *failure, emlio_error *err)
{
    t->lost[call->member] = call->lost && failure->status == EMLIO_ESOURCE;
    if (!t->lost[call->member] || !memchr(t->lost, false, t->count))
        return emlio_fail_as(err, failure);
    emlio_watch_log(&cli_console, EMLIO_EVENT_WARNING, "%s; it will learn of this from the others",
                    failure->message);
    return EMLIO_OK;
}

/* It is sent to all before any answer is read, since a `sync` may take each of them minutes. */
static emlio_status send_command(cache_target *t, bool trial, emlio_error *err)
{
    const cache_action *action = &t->asked->action;
    json_t *command =
        json_pack("{ss ss sI sI sb}", "kind", action->kind, "part", t->asked->part, "value",
                  (json_int_t)action->value, "time", (json_int_t)t->date, "trial", trial);
    if (!command)
        return emlio_fail(err, EMLIO_EINVAL, "the part's name is not UTF-8: use a pattern");
    char *text = emlio_json_dump(command, JSON_COMPACT);
    json_decref(command);
    emlio_peer_call *calls = calloc(t->count, sizeof *calls);
    emlio_status rc = text && calls ? EMLIO_OK : emlio_fail_memory(err);
    emlio_bytes frame = {0};
    emlio_write_call(&frame, EMLIO_OP_ADMIN, emlio_span_of(text ? text : ""));
    emlio_error failure;
    size_t sent = 0;
    for (; sent < t->count && rc == EMLIO_OK; sent++) {
        calls[sent] = (emlio_peer_call){t->peers, .member = sent};
        if (!t->lost[sent] && emlio_peer_call_send(&calls[sent], &frame, &failure) != EMLIO_OK)
            rc = skip_if_lost(t, &calls[sent], &failure, err);
    }
    for (size_t m = 0; m < sent; m++) {
        json_t *result = NULL;
        if (rc == EMLIO_OK && !t->lost[m] &&
            emlio_peer_call_receive(&calls[m], &failure) != EMLIO_OK)
            rc = skip_if_lost(t, &calls[m], &failure, err);
        else if (trial && calls[m].answered &&
                 emlio_json_load(calls[m].result, &result, NULL) == EMLIO_ENOMEM)
            rc = emlio_fail_memory(err);
        t->date = EMLIO_MAX(t->date, integer_at(result, "time"));
        json_decref(result);
        emlio_peer_call_end(&calls[m]);
    }
    emlio_bytes_free(&frame);
    free(calls);
    free(text);
    return rc;
}

typedef struct load_progress {
    json_int_t done, total, no_room, changed;
    bool working;
    emlio_error trouble;
} load_progress;

static emlio_status poll_progress(cache_target *t, load_progress *sum, emlio_error *err)
{
    const char *no_room = strcmp(t->asked->action.kind, "load") == 0 ? "unplaced" : "unkept";
    *sum = (load_progress){0};
    emlio_status rc = EMLIO_OK;
    for (size_t m = 0; m < t->count && rc == EMLIO_OK; m++) {
        emlio_peer_call call = {t->peers, .member = m};
        emlio_error failure;
        json_t *status = NULL;
        if (!t->lost[m] &&
            emlio_peer_call_json(&call, EMLIO_OP_STATUS, &status, &failure) != EMLIO_OK)
            rc = skip_if_lost(t, &call, &failure, err);
        const json_t *work = json_object_get(status, "work");
        sum->done += integer_at(work, "done");
        sum->total += integer_at(work, "total");
        sum->no_room += integer_at(work, no_room);
        sum->changed += integer_at(work, "changed");
        sum->working |= work && integer_at(work, "settled") < t->date;
        if (*emlio_text_at(work, "trouble"))
            emlio_error_set(&sum->trouble, EMLIO_ESOURCE, ": %s: %s",
                            emlio_peer_table_members(t->peers).items[m],
                            emlio_text_at(work, "trouble"));
        json_decref(status);
    }
    return rc;
}

static emlio_status wait_for_load(cache_target *t, emlio_error *err)
{
    load_progress sum;
    json_int_t furthest = 0;
    emlio_backoff backoff = {.min = 5 * EMLIO_MS, .max = EMLIO_WATCH_PERIOD};
    for (int64_t since = emlio_now();;) {
        emlio_status rc = poll_progress(t, &sum, err);
        if (rc != EMLIO_OK)
            return rc;
        if (!sum.working)
            break;
        since = sum.done > furthest ? emlio_now() : since;
        furthest = EMLIO_MAX(furthest, sum.done);
        if (emlio_now() - since > t->asked->timeout)
            return emlio_fail(err, EMLIO_ESOURCE,
                              "no progress for %g s, though the daemons keep trying%s",
                              emlio_seconds(t->asked->timeout), sum.trouble.message);
        cli_progress("loading", (uint64_t)sum.done / EMLIO_MIB, (uint64_t)sum.total / EMLIO_MIB,
                     "MiB");
        poll(NULL, 0, (int)(emlio_backoff_next(&backoff) / EMLIO_MS));
    }
    if (sum.changed > 0)
        return emlio_fail(
            err, EMLIO_EDATA,
            "%s could not be loaded, since files have changed: run `emlio cache sync`",
            cli_size_of((double)sum.changed).text);
    if (sum.no_room > 0)
        return emlio_fail(err, EMLIO_ESTATE, "the cache has no room for %s of the %s",
                          cli_size_of((double)sum.no_room).text,
                          cli_size_of((double)sum.total).text);
    return EMLIO_OK;
}

static emlio_status run_action(cache_target *t, emlio_error *err)
{
    t->lost = calloc(t->count, sizeof *t->lost);
    emlio_status rc = t->lost ? send_command(t, true, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = send_command(t, false, err);
    if (rc == EMLIO_OK && t->asked->action.loads && !t->asked->no_wait)
        rc = wait_for_load(t, err);
    cli_progress_end();
    free(t->lost);
    return rc;
}

typedef struct cache_totals {
    emlio_policy_set rules;
    uint64_t digest;
    json_int_t bytes, cached;
    emlio_bytes is_cached; /* a flag for each block of the first daemon's listing */
    size_t answered;
} cache_totals;

/* The blocks of a daemon with another listing count only in its own row. */
static void count_holdings(cache_totals *totals, emlio_span answer, json_int_t *in_tier)
{
    uint64_t digest = 0, entry;
    emlio_span_take_varint(&answer, &digest);
    bool first = totals->answered++ == 0;
    totals->digest = first ? digest : totals->digest;
    for (size_t i = 0; emlio_span_take_varint(&answer, &entry); i++) {
        uint32_t size = (uint32_t)(entry >> 2), tier = entry & 3;
        in_tier[tier] += size;
        if (first) {
            totals->bytes += size;
            emlio_bytes_add(&totals->is_cached, "", 1);
        }
        if (tier != EMLIO_BLOCK_ABSENT && digest == totals->digest && i < totals->is_cached.size &&
            !totals->is_cached.data[i]) {
            totals->is_cached.data[i] = true;
            totals->cached += size;
        }
    }
}

/* Of a name that need not be UTF-8. */
static json_t *printable_json(const char *name)
{
    char text[4 * EMLIO_MAX_PATH];
    emlio_text_printable(text, sizeof text, name);
    return json_string(text);
}

static emlio_status add_daemon(const cache_target *t, size_t member, cache_totals *totals,
                               json_t *rows, emlio_error *err)
{
    const char *address = emlio_peer_table_members(t->peers).items[member];
    emlio_peer_call call = {t->peers, .member = member};
    emlio_error failure;
    json_t *status, *row = NULL;
    emlio_status rc = emlio_peer_call_json(&call, EMLIO_OP_STATUS, &status, &failure);
    if (rc == EMLIO_OK)
        rc = emlio_peer_call_run(&call, EMLIO_OP_HOLDINGS, emlio_span_of(t->asked->part), &failure);
    if (rc == EMLIO_OK) {
        json_int_t in_tier[4] = {0};
        count_holdings(totals, call.result, in_tier);
        emlio_policy_set_merge(&totals->rules, json_object_get(status, "policies"), NULL);
        const json_t *work = json_object_get(status, "work");
        const json_t *from = json_object_get(status, "bytes_from");
        row = json_pack("{so sb sI sI sI sI s{sI sI sI}}", "address", printable_json(address), "up",
                        true, "ram", in_tier[EMLIO_BLOCK_IN_RAM], "disk",
                        in_tier[EMLIO_BLOCK_ON_DISK], "capacity", integer_at(status, "capacity"),
                        "loading", integer_at(work, "total") - integer_at(work, "done"),
                        "bytes_from", "cache", integer_at(from, "cache"), "peer",
                        integer_at(from, "peer"), "origin", integer_at(from, "origin"));
    } else if (call.lost) {
        row = json_pack("{so sb ss}", "address", printable_json(address), "up", false, "error",
                        failure.message);
    }
    emlio_peer_call_end(&call);
    json_decref(status);
    if (rc != EMLIO_OK && !call.lost)
        return emlio_fail_as(err, &failure);
    return json_array_append_new(rows, row) == 0 ? EMLIO_OK : emlio_fail_memory(err);
}

static json_t *value_json(const emlio_policy_rule *rule)
{
    if (rule->kind == EMLIO_RULE_TTL)
        return json_real((double)rule->value / 1e6);
    return rule->kind == EMLIO_RULE_PIN ? json_boolean(rule->value) : json_integer(rule->value);
}

/* A `load` or `free` is an event, and a rule that sets the default matters only as an exception. */
static json_t *rules_json(const emlio_policy_set *set)
{
    json_t *array = json_array();
    EMLIO_VEC_EACH (rule, set) {
        bool matters = rule->value != (rule->kind == EMLIO_RULE_COPIES);
        EMLIO_VEC_EACH (old, set)
            matters |=
                old->kind == rule->kind && old->value != rule->value && old->time < rule->time;
        if (matters && rule->kind != EMLIO_RULE_LOAD && rule->kind != EMLIO_RULE_FREE)
            json_array_append_new(
                array, json_pack("{ss so so}", "kind", emlio_rule_names[rule->kind], "part",
                                 printable_json(rule->part), "value", value_json(rule)));
    }
    return array;
}

static emlio_status add_usage(const cache_target *t, const char *dataset, json_t *datasets,
                              emlio_error *err)
{
    cache_totals totals = {0};
    json_t *daemons = json_array();
    emlio_status rc = EMLIO_OK;
    for (size_t m = 0; m < t->count && rc == EMLIO_OK; m++)
        rc = add_daemon(t, m, &totals, daemons, err);
    json_t *usage =
        json_pack("{so so sI sI so so}", "name", printable_json(dataset), "part",
                  printable_json(t->asked->part), "bytes", totals.bytes, "cached", totals.cached,
                  "policies", rules_json(&totals.rules), "daemons", daemons);
    bool failed = json_array_append_new(datasets, usage) != 0 || totals.is_cached.failed;
    emlio_bytes_free(&totals.is_cached);
    emlio_policy_set_free(&totals.rules);
    return rc == EMLIO_OK && failed ? emlio_fail_memory(err) : rc;
}

static cli_size size_at(const json_t *object, const char *key)
{
    return cli_size_of(emlio_number_at(object, key));
}

static void print_policy(const json_t *policy)
{
    const json_t *value = json_object_get(policy, "value");
    const char *part = emlio_text_at(policy, "part");
    if (json_is_boolean(value))
        printf("  %s", json_is_true(value) ? "pin" : "unpin");
    else
        printf("  %s %g%s", emlio_text_at(policy, "kind"), json_number_value(value),
               json_is_real(value) ? "s" : "");
    printf(": %s\n", *part ? part : "everything");
}

static void print_daemon(const json_t *daemon)
{
    if (!json_is_true(json_object_get(daemon, "up"))) {
        printf("  %s\n", emlio_text_at(daemon, "error"));
        return;
    }
    printf("  %s: %s in memory and %s on disk, of room for %s; %s read from the origin",
           emlio_text_at(daemon, "address"), size_at(daemon, "ram").text,
           size_at(daemon, "disk").text, size_at(daemon, "capacity").text,
           size_at(json_object_get(daemon, "bytes_from"), "origin").text);
    if (integer_at(daemon, "loading") > 0)
        printf("; %s still to load", size_at(daemon, "loading").text);
    putchar('\n');
}

static void print_usage(const json_t *usage)
{
    json_int_t bytes = integer_at(usage, "bytes");
    const char *part = emlio_text_at(usage, "part");
    printf("%s%s%s: %s of %s cached (%d%%)\n", emlio_text_at(usage, "name"), *part ? "/" : "", part,
           size_at(usage, "cached").text, size_at(usage, "bytes").text,
           bytes ? (int)(100 * integer_at(usage, "cached") / bytes) : 100);
    const json_t *policies = json_object_get(usage, "policies");
    const json_t *daemons = json_object_get(usage, "daemons");
    for (size_t i = 0; i < json_array_size(policies); i++)
        print_policy(json_array_get(policies, i));
    for (size_t i = 0; i < json_array_size(daemons); i++)
        print_daemon(json_array_get(daemons, i));
}

static emlio_status read_operand(cache_action *a, const char *text, emlio_error *err)
{
    if (a->loads)
        return emlio_parse_int("the number of copies", text, 1, EMLIO_MAX_COPIES, &a->value, err);
    if (strcmp(text, "none") == 0 || strcmp(text, "0") == 0)
        return EMLIO_OK;
    int64_t time = 0;
    emlio_status rc = emlio_parse_time("the ttl", text, &time, err);
    a->value = time > MAX_TTL ? 0 : (int64_t)emlio_div_up((uint64_t)time, 1000);
    return rc;
}

/* Whatever follows the dataset's name is the part. */
static emlio_status read_url(cache_request *asked, const char *url, emlio_error *err)
{
    asked->url = strdup(url);
    if (!asked->url)
        return emlio_fail_memory(err);
    char *name = strchr(strstr(asked->url, "//") + 2, '/'),
         *slash = name ? strchr(name + 1, '/') : NULL;
    for (size_t end = strlen(asked->url); slash && asked->url[end - 1] == '/';)
        asked->url[--end] = '\0';
    asked->part = slash && *slash ? slash + 1 : "";
    if (slash)
        *slash = '\0';
    if (*asked->part && strcmp(asked->action.name, "sync") == 0)
        return emlio_fail(err, EMLIO_EINVAL, "sync lists a whole dataset, so leave out '%s'",
                          asked->part);
    return EMLIO_OK;
}

static emlio_status read_words(cache_request *asked, const char *const *words, emlio_error *err)
{
    const cache_action *a = actions;
    while (a < actions + EMLIO_COUNT(actions) && strcmp(a->name, words[0]) != 0)
        a++;
    if (a == actions + EMLIO_COUNT(actions))
        return emlio_fail(err, EMLIO_EINVAL, "unknown action '%s'", words[0]);
    asked->action = *a;
    const char *url = NULL, *operand = NULL;
    for (words++; *words; words++) {
        const char **place = emlio_is_url(*words) ? &url : &operand;
        if (*place || (place == &operand && !a->operand))
            return emlio_fail(err, EMLIO_EINVAL, "%s takes one emlio:// URL%s, and not '%s'",
                              a->name, a->operand ? " and one value" : "", *words);
        *place = *words;
    }
    if (!url || (a->operand && !operand))
        return emlio_fail(err, EMLIO_EINVAL, "%s needs %s", a->name,
                          url ? a->operand : "an emlio:// URL");
    emlio_status rc = operand ? read_operand(&asked->action, operand, err) : EMLIO_OK;
    return rc == EMLIO_OK ? read_url(asked, url, err) : rc;
}

/* In a daemon's own token file, the admin's need not come first. */
static emlio_status find_token(const cache_request *asked, const char *dataset, char **token,
                               emlio_error *err)
{
    emlio_acl *acl = NULL;
    char *path = asked->call->token_file ? emlio_expand_home(asked->call->token_file) : NULL;
    if (path)
        emlio_acl_load(path, &acl, NULL);
    free(path);
    const char *best = emlio_acl_token(acl, dataset, asked->action.kind != NULL);
    *token = best ? strdup(best) : NULL;
    emlio_acl_free(acl);
    return *token ? EMLIO_OK : cli_client_token(asked->call, token, err);
}

static emlio_status run_on_dataset(const cache_request *asked, const char *url, json_t *datasets,
                                   emlio_error *err)
{
    emlio_bootstrap daemons = {0};
    char *token = NULL;
    emlio_status rc = emlio_urls_parse(url, &daemons.urls, err);
    if (rc == EMLIO_OK)
        rc = find_token(asked, daemons.urls.items->dataset, &token, err);
    if (rc == EMLIO_OK)
        rc = emlio_bootstrap_connect(&daemons, token, cli_client_ca_file(asked->call), NULL, err);
    if (rc == EMLIO_OK) {
        cache_target t = {asked, daemons.peers,
                          .count = emlio_peer_table_members(daemons.peers).count};
        rc = asked->action.kind ? run_action(&t, err) : EMLIO_OK;
        if (rc == EMLIO_OK)
            rc = add_usage(&t, daemons.urls.items->dataset, datasets, err);
    }
    if (rc == EMLIO_OK && !asked->call->json)
        print_usage(json_array_get(datasets, json_array_size(datasets) - 1));
    emlio_bootstrap_free(&daemons);
    free(token);
    return rc;
}

static const emlio_option options[] = {
    {"no_wait", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(cache_request, no_wait),
     .help = "return while the daemons are still loading"},
    {"timeout", EMLIO_OPTION_TIME, EMLIO_OPTION_AT(cache_request, timeout), .initial = "60s",
     .help = "stop waiting for a load after this long without progress"},
    {0}};

static const cli_flag flags[] = {
    CLI_COMMON_FLAG("json"),
    {.table = options},
    CLI_COMMON_FLAG("token_file", .help = "use this file's admin token, or its first"),
    CLI_DATASET_FLAG("ca_file"),
    {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    cache_request asked = {.call = call};
    emlio_strvec urls = {0}, names = {0};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc == EMLIO_OK)
        rc = read_words(&asked, call->operands, err);
    bool harmless = !asked.action.kind || strcmp(asked.action.kind, "sync") == 0;
    if (rc == EMLIO_OK)
        rc = cli_client_expand_url(call, asked.url, harmless, &urls, &names, err);
    if (rc == EMLIO_OK && !harmless && names.count > 0) {
        char known[512];
        emlio_names_summary(emlio_strvec_view(&names), known, sizeof known);
        rc = emlio_fail(err, EMLIO_EINVAL, "name a dataset after a slash: %s", known);
    }
    json_t *datasets = json_array();
    for (size_t i = 0; i < urls.count && rc == EMLIO_OK; i++)
        rc = run_on_dataset(&asked, urls.items[i], datasets, err);
    if (rc == EMLIO_OK && call->json)
        rc = cli_print_json(json_pack("{sO}", "datasets", datasets), err);
    json_decref(datasets);
    emlio_strvec_free(&urls);
    emlio_strvec_free(&names);
    free(asked.url);
    return rc;
}

const cli_command cli_cache = {
    .name = "cache",
    .summary = "manage the daemons' shared cache",
    .usage = "ACTION emlio://HOST[:PORT]/NAME[/PART] [VALUE]",
    .needs = "an action",
    .about = "PART is a file, a folder or a pattern. Any one daemon stands for its cluster.\n\n"
             "  ls           show how much is cached, and where\n"
             "  load         have every daemon fetch its share\n"
             "  pin          load it, and never evict it; refused if it cannot fit\n"
             "  unpin        let it be evicted again\n"
             "  free         drop it from the cache\n"
             "  ttl TIME     drop what has been cached for this long; `none` ends that\n"
             "  replicate N  keep it on N daemons; 1 ends that\n"
             "  sync         list the source again\n\n"
             "All but ls need an admin token. None changes the source.",
    .example = "emlio cache pin emlio://cache1/train --token-file tokens",
    .flags = flags,
    .run = run,
};
