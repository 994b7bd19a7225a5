/* What an admin tells a daemon. An order goes to every daemon twice: first as a trial, which any
 * can refuse, and then with the latest of the dates that they answered. */
#include <inttypes.h>

#include "base/jansson_io.h"
#include "base/watch.h"
#include "cluster/state.h"

static emlio_status check_part(const emlio_cached_dataset *share, const emlio_file_list *inventory,
                               const emlio_policy_set *rules, const emlio_policy_rule *rule,
                               emlio_error *err)
{
    bool any = !*rule->part;
    for (size_t i = 0; i < rules->count; i++)
        any |= strcmp(rules->items[i].part, rule->part) == 0;
    for (const emlio_listed_file *f = inventory->files; f < inventory->files + inventory->count;
         f++) {
        if (!emlio_rule_covers(rule->part, f->name))
            continue;
        any = true;
        if (rule->kind != EMLIO_RULE_FREE)
            break;
        if (f->stat.kind == EMLIO_ENTRY_FILE &&
            emlio_policy_set_lookup(rules, f->name).values[EMLIO_RULE_PIN])
            return emlio_fail(err, EMLIO_ESTATE, "%s/%s is pinned: unpin it first", share->name,
                              f->name);
    }
    return any ? EMLIO_OK
               : emlio_fail(err, EMLIO_ESOURCE,
                            "the listing of %s has nothing named %s; if that is new, sync first",
                            share->name, rule->part);
}

/* Adds the rule to `rules`. */
static emlio_status check_room(emlio_cached_dataset *share, const emlio_file_list *inventory,
                               emlio_policy_set *rules, const emlio_policy_rule *rule,
                               emlio_error *err)
{
    emlio_peer_table *roster = emlio_cached_dataset_peers(share);
    size_t daemons = EMLIO_MAX(emlio_peer_table_members(roster).count, 1);
    uint64_t before = emlio_preloader_pinned_cost(inventory, roster, rules);
    emlio_status rc = emlio_policy_set_add(rules, rule, err);
    uint64_t after = emlio_preloader_pinned_cost(inventory, roster, rules);
    emlio_peer_table_release(roster);
    if (rc != EMLIO_OK)
        return rc;
    if (rule->kind == EMLIO_RULE_COPIES && (uint64_t)rule->value > daemons)
        return emlio_fail(err, EMLIO_ESTATE, "%" PRId64 " copies need as many daemons, not %zu",
                          rule->value, daemons);
    uint64_t needed = emlio_block_cache_reserve(share->ward, after, true);
    uint64_t capacity = emlio_block_cache_capacity(share->commons->hoard);
    if (after > before && needed > capacity)
        return emlio_fail(err, EMLIO_ESTATE,
                          "it does not fit: with what is pinned or replicated already, this daemon "
                          "would have to keep %.1f MiB, and its cache holds %.1f MiB",
                          (double)needed / EMLIO_MIB, (double)capacity / EMLIO_MIB);
    return EMLIO_OK;
}

static emlio_status try_rule(emlio_cached_dataset *share, emlio_policy_rule rule,
                             const emlio_watch *watch, int64_t *date, emlio_error *err)
{
    emlio_file_list *inventory = NULL;
    emlio_policy_set rules;
    emlio_status rc = emlio_policies_copy(share, &rules, &(int64_t){0}, err);
    *date = rule.time = EMLIO_MAX(*date, emlio_policy_set_latest(&rules) + 1);
    if (rc == EMLIO_OK)
        rc = emlio_cached_dataset_listing(share, watch, &inventory, err);
    if (rc == EMLIO_OK)
        rc = check_part(share, inventory, &rules, &rule, err);
    if (rc == EMLIO_OK)
        rc = check_room(share, inventory, &rules, &rule, err);
    emlio_file_list_release(inventory);
    emlio_policy_set_free(&rules);
    return rc;
}

static emlio_status adopt(emlio_cached_dataset *share, const json_t *order,
                          const emlio_policy_rule *rule, emlio_error *err)
{
    json_t *rules = json_pack("[O]", order);
    emlio_status rc =
        rules ? emlio_policies_adopt(share, rules, true, err) : emlio_fail_memory(err);
    json_decref(rules);
    if (rc == EMLIO_OK)
        emlio_watch_log(&share->commons->log, EMLIO_EVENT_INFO, "%s/%s: policy %s = %" PRId64,
                        share->name, rule->part, emlio_rule_names[rule->kind], rule->value);
    return rc;
}

emlio_status emlio_admin_run(emlio_cached_dataset *share, const json_t *order,
                             const emlio_watch *watch, json_t **result, emlio_error *err)
{
    bool trial = json_is_true(json_object_get(order, "trial"));
    int64_t date = emlio_wall_microseconds();
    emlio_policy_rule rule;
    emlio_status rc = EMLIO_OK;
    if (strcmp(emlio_text_at(order, "kind"), "sync") == 0) {
        pthread_mutex_lock(&share->lock);
        date = EMLIO_MAX(date, share->sync_date + 1);
        pthread_mutex_unlock(&share->lock);
        if (!trial)
            rc = emlio_cached_dataset_sync(
                share, json_integer_value(json_object_get(order, "time")), watch, err);
    } else if ((rc = emlio_rule_parse(order, &rule, err)) == EMLIO_OK) {
        rc = trial ? try_rule(share, rule, watch, &date, err) : adopt(share, order, &rule, err);
    }
    *result = rc == EMLIO_OK ? json_pack("{sI}", "time", (json_int_t)date) : NULL;
    return rc;
}
