/* How much of a dataset is cached, and where. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "cache/block_cache.h"
#include "cli/cache.h"
#include "cli/output.h"

typedef struct census {
    emlio_policy_set rules;
    uint64_t digest, bytes, cached;
    emlio_bytes held; /* a flag for each extent of the first daemon's listing */
    size_t answered;
} census;

/* A daemon with another listing counts for itself, but its extents cannot be told from the others'.
 */
static void count_holdings(census *c, emlio_span answer, uint64_t *in_place)
{
    uint64_t digest = 0, entry;
    emlio_span_take_varint(&answer, &digest);
    bool first = c->answered++ == 0;
    c->digest = first ? digest : c->digest;
    for (size_t i = 0; emlio_span_take_varint(&answer, &entry); i++) {
        uint64_t size = entry >> 2, place = entry & 3;
        in_place[place] += size;
        c->bytes += first ? size : 0;
        if (first)
            emlio_bytes_add(&c->held, "", 1);
        if (place != EMLIO_BLOCK_ABSENT && digest == c->digest && i < c->held.size &&
            !c->held.data[i]) {
            c->held.data[i] = 1;
            c->cached += size;
        }
    }
}

static emlio_status ask_daemon(const cli_cache_target *target, size_t member, census *c,
                               json_t **row, emlio_error *err)
{
    char address[4 * EMLIO_ADDRESS_TEXT];
    emlio_text_printable(address, sizeof address,
                         emlio_peer_table_members(target->roster).items[member]);
    emlio_peer_call d = cli_dialogue(target, member);
    emlio_error failure;
    json_t *status;
    uint64_t in_place[4] = {0};
    emlio_status rc = emlio_peer_call_json(&d, EMLIO_OP_STATUS, &status, &failure);
    if (rc == EMLIO_OK &&
        (rc = emlio_peer_call_run(&d, EMLIO_OP_HOLDINGS, emlio_span_of(target->part), &failure)) ==
            EMLIO_OK) {
        count_holdings(c, d.result, in_place);
        emlio_policy_set_merge(&c->rules, json_object_get(status, "policies"), NULL);
        const json_t *work = json_object_get(status, "work");
        const json_t *from = json_object_get(status, "bytes_from");
        *row = json_pack("{ss sb sI sI sI sI s{sI sI sI}}", "address", address, "up", true, //
                         "ram", (json_int_t)in_place[EMLIO_BLOCK_IN_RAM],                   //
                         "disk", (json_int_t)in_place[EMLIO_BLOCK_ON_DISK],                 //
                         "capacity", cli_json_number(status, "capacity"),                   //
                         "loading", cli_json_number(work, "total") - cli_json_number(work, "done"),
                         "bytes_from", "cache", cli_json_number(from, "cache"), "peer",
                         cli_json_number(from, "peer"), "origin", cli_json_number(from, "origin"));
    } else if (d.lost) {
        *row = json_pack("{ss sb ss}", "address", address, "up", false, "error", failure.message);
    }
    emlio_peer_call_end(&d);
    json_decref(status);
    return rc == EMLIO_OK || d.lost ? EMLIO_OK : emlio_fail_as(err, &failure);
}

/* A `load` or `free` is an event, and a rule for the whole that says nothing is the default. */
static json_t *describe_rules(const emlio_policy_set *rules)
{
    json_t *array = json_array();
    for (const emlio_policy_rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        bool usual = rule->value == (rule->kind == EMLIO_RULE_COPIES), excepts = false;
        for (const emlio_policy_rule *other = rules->items; other < rules->items + rules->count;
             other++)
            excepts |= other->kind == rule->kind && other->value != rule->value &&
                       other->time < rule->time;
        if (rule->kind == EMLIO_RULE_LOAD || rule->kind == EMLIO_RULE_FREE || (usual && !excepts))
            continue;
        char part[4 * EMLIO_MAX_PATH];
        emlio_text_printable(part, sizeof part, rule->part);
        json_array_append_new(
            array,
            json_pack("{ss ss so}", "kind", emlio_rule_names[rule->kind], "part", part, "value",
                      rule->kind == EMLIO_RULE_PIN   ? json_boolean(rule->value)
                      : rule->kind == EMLIO_RULE_TTL ? json_real((double)rule->value / 1e6)
                                                     : json_integer(rule->value)));
    }
    return array;
}

emlio_status cli_cache_list(const cli_cache_target *target, json_t **survey, emlio_error *err)
{
    census c = {0};
    json_t *daemons = json_array();
    emlio_status rc = EMLIO_OK;
    for (size_t m = 0; m < emlio_peer_table_members(target->roster).count && rc == EMLIO_OK; m++) {
        json_t *row = NULL;
        rc = ask_daemon(target, m, &c, &row, err);
        if (rc == EMLIO_OK && json_array_append_new(daemons, row) != 0)
            rc = emlio_fail_memory(err);
    }
    char name[4 * EMLIO_MAX_PATH], part[sizeof name];
    emlio_text_printable(name, sizeof name, target->dataset);
    emlio_text_printable(part, sizeof part, target->part);
    *survey = rc == EMLIO_OK ? json_pack("{ss ss sI sI so sO}", "name", name, "part", part, "bytes",
                                         (json_int_t)c.bytes, "cached", (json_int_t)c.cached,
                                         "policies", describe_rules(&c.rules), "daemons", daemons)
                             : NULL;
    if (rc == EMLIO_OK && (!*survey || c.held.failed))
        rc = emlio_fail_memory(err);
    json_decref(daemons);
    emlio_bytes_free(&c.held);
    emlio_policy_set_free(&c.rules);
    return rc;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static cli_size size_of(const json_t *object, const char *key)
{
    return cli_size_of((double)cli_json_number(object, key));
}

static void print_policy(const json_t *policy)
{
    const json_t *value = json_object_get(policy, "value");
    const char *part = text_of(policy, "part");
    if (json_is_boolean(value))
        printf("  %s", json_is_true(value) ? "pin" : "unpin");
    else
        printf("  %s %g%s", text_of(policy, "kind"), json_number_value(value),
               json_is_real(value) ? "s" : "");
    printf(": %s\n", *part ? part : "everything");
}

static void print_daemon(const json_t *daemon)
{
    if (!json_is_true(json_object_get(daemon, "up"))) {
        printf("  %s\n", text_of(daemon, "error"));
        return;
    }
    printf("  %s: %s in memory and %s on disk, of room for %s; %s read from the origin",
           text_of(daemon, "address"), size_of(daemon, "ram").text, size_of(daemon, "disk").text,
           size_of(daemon, "capacity").text,
           size_of(json_object_get(daemon, "bytes_from"), "origin").text);
    if (cli_json_number(daemon, "loading") > 0)
        printf("; %s still to load", size_of(daemon, "loading").text);
    putchar('\n');
}

void cli_cache_print(const json_t *survey)
{
    json_int_t bytes = cli_json_number(survey, "bytes");
    const char *part = text_of(survey, "part");
    printf("%s%s%s: %s of %s cached (%d%%)\n", text_of(survey, "name"), *part ? "/" : "", part,
           size_of(survey, "cached").text, size_of(survey, "bytes").text,
           bytes ? (int)(100 * cli_json_number(survey, "cached") / bytes) : 100);
    const json_t *policies = json_object_get(survey, "policies");
    const json_t *daemons = json_object_get(survey, "daemons");
    for (size_t i = 0; i < json_array_size(policies); i++)
        print_policy(json_array_get(policies, i));
    for (size_t i = 0; i < json_array_size(daemons); i++)
        print_daemon(json_array_get(daemons, i));
}
