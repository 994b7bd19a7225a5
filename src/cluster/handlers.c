/* Answers calls about a dataset's files and cache (docs/internals/protocol.md). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/jansson_io.h"
#include "base/text.h"
#include "cluster/state.h"
#include "dataset/file_visibility.h"

typedef struct call_ctx {
    emlio_cached_dataset *dataset;
    unsigned op;
    emlio_span argument;
    emlio_bytes *out;
    emlio_watch watch;
} call_ctx;

/* With an argument, the present listing will do. */
static emlio_status answer_list(call_ctx *call, emlio_error *err)
{
    emlio_file_list *listing;
    emlio_status rc =
        emlio_listing_get(call->dataset, call->argument.size == 0, &call->watch, &listing, err);
    if (rc == EMLIO_OK && call->op == EMLIO_OP_SOURCES)
        rc = emlio_upstream_describe(call->dataset, listing, call->out, err);
    else if (rc == EMLIO_OK)
        emlio_file_list_encode(listing, call->out);
    emlio_file_list_release(listing);
    return rc;
}

static emlio_status answer_trace(call_ctx *call, emlio_error *err)
{
    return emlio_upstream_trace(call->dataset, call->argument, &call->watch, err);
}

/* A version that the listing lacks may still be cached. It stands as `unlisted`, which has no
 * store, so a name from a client is never opened. */
static emlio_status take_range(call_ctx *call, const emlio_file_list *listing,
                               emlio_listed_file *unlisted, emlio_block_range *range,
                               emlio_error *err)
{
    emlio_block_request asked;
    if (!emlio_take_block_request(&call->argument, &asked))
        return emlio_fail(err, EMLIO_ESOURCE, "the fetch is malformed");
    unlisted->path = emlio_text_format("%s%.*s", listing->root, (int)asked.name.size,
                                       (const char *)asked.name.data);
    if (!unlisted->path)
        return emlio_fail_memory(err);
    unlisted->name = unlisted->path + strlen(listing->root);
    unlisted->stat.stamp = asked.stamp;
    const emlio_listed_file *file = emlio_file_list_find_name(listing, unlisted->name);
    /* What is cached of a withheld file must not be found either. No key has an empty path. */
    if (file ? file->withheld
             : !call->dataset->node->setup.all_files &&
                   emlio_visibility_is_private(unlisted->name)) {
        file = NULL;
        *unlisted->path = '\0';
    }
    bool listed = file && file->stat.kind == EMLIO_ENTRY_FILE && file->stat.stamp == asked.stamp &&
                  asked.offset + asked.size <= file->stat.size;
    *range = (emlio_block_range){
        .file = listed ? file : unlisted, .offset = asked.offset, .size = asked.size};
    return EMLIO_OK;
}

/* They are read straight into the answer, whose gaps are closed afterwards. */
static emlio_status send_ranges(call_ctx *call, emlio_block_range *ranges, size_t count,
                                emlio_error *err)
{
    if (call->argument.size > 0)
        return emlio_fail(err, EMLIO_ESOURCE, "a fetch has at most %d ranges",
                          EMLIO_MAX_BLOCK_RANGES);
    size_t size = count;
    for (size_t i = 0; i < count; i++)
        size += ranges[i].size;
    uint8_t *states = emlio_bytes_extend(call->out, size);
    if (!states)
        return emlio_fail_memory(err);
    uint8_t *next = states + count;
    for (size_t i = 0; i < count; next += ranges[i++].size)
        ranges[i].into = next;
    emlio_read_through *cache = &call->dataset->cache;
    emlio_status rc = EMLIO_OK;
    if (call->op == EMLIO_OP_FETCH)
        rc = emlio_block_fetch(call->dataset, ranges, count, &call->watch, err);
    else if (call->op == EMLIO_OP_FETCH_OWN)
        rc = emlio_read_through_read(cache, ranges, count, 0, &call->watch, err);
    else
        for (size_t i = 0; i < count; i++)
            emlio_read_through_hit(cache, &ranges[i]);
    next = states + count;
    for (size_t i = 0; i < count; i++) {
        states[i] = (uint8_t)ranges[i].state;
        if (ranges[i].state != EMLIO_BLOCK_READ)
            continue;
        if (next != ranges[i].into)
            memmove(next, ranges[i].into, ranges[i].size);
        next += ranges[i].size;
    }
    call->out->size = (size_t)(next - call->out->data);
    return rc;
}

static emlio_status answer_fetch(call_ctx *call, emlio_error *err)
{
    emlio_cached_dataset *dataset = call->dataset;
    if (dataset->cache.partition && emlio_listing_readiness(dataset, NULL) != EMLIO_OK)
        return emlio_fail(err, EMLIO_ESTATE, "the daemon has not yet listed its files");
    emlio_file_list *listing;
    emlio_listed_file unlisted[EMLIO_MAX_BLOCK_RANGES] = {0};
    emlio_block_range ranges[EMLIO_MAX_BLOCK_RANGES];
    size_t count = 0;
    emlio_status rc = emlio_listing_get(dataset, false, &call->watch, &listing, err);
    for (; rc == EMLIO_OK && call->argument.size > 0 && count < EMLIO_MAX_BLOCK_RANGES; count++)
        rc = take_range(call, listing, &unlisted[count], &ranges[count], err);
    if (rc == EMLIO_OK)
        rc = send_ranges(call, ranges, count, err);
    for (size_t i = 0; i < count; i++)
        free(unlisted[i].path);
    emlio_file_list_release(listing);
    return rc;
}

/* Takes the value, which is NULL if memory ran out. */
static emlio_status send_json(call_ctx *call, json_t *value, emlio_error *err)
{
    char *text = emlio_json_dump(value, JSON_COMPACT);
    json_decref(value);
    if (!text)
        return emlio_fail_memory(err);
    emlio_bytes_add_text(call->out, text);
    free(text);
    return EMLIO_OK;
}

static json_t *progress_json(const emlio_preload_progress *work)
{
    return json_pack("{sI sI sI sI sI sI ss}", "unkept", work->unkept, "settled",
                     (json_int_t)work->settled, "total", work->total, "done", work->done,
                     "unplaced", work->unplaced, "changed", work->changed, "trouble",
                     work->trouble.message);
}

json_t *emlio_cached_dataset_traffic_json(emlio_cached_dataset *dataset)
{
    return json_pack("{sI sI sI}", "cache", (json_int_t)atomic_load(&dataset->cache.hit_bytes),
                     "peer", (json_int_t)atomic_load(&dataset->from_peers), "origin",
                     (json_int_t)atomic_load(&dataset->from_origin));
}

static emlio_status answer_status(call_ctx *call, emlio_error *err)
{
    emlio_cached_dataset *dataset = call->dataset;
    emlio_block_cache *cache = dataset->node->cache;
    json_t *members = json_array();
    int failed = 0;
    char digest[17];
    pthread_mutex_lock(&dataset->lock);
    emlio_names names = emlio_peer_table_members(dataset->peers);
    size_t self = emlio_peer_table_self(dataset->peers);
    for (size_t i = 0; i < names.count; i++)
        failed |= json_array_append_new(members, json_string(names.items[i]));
    snprintf(digest, sizeof digest, "%016" PRIx64, dataset->listing ? dataset->listing->digest : 0);
    json_t *status =
        json_pack("{so sI ss sI so sI so so}",                                             //
                  "members", emlio_json_unless(failed, members),                           //
                  "member", self == EMLIO_NO_MEMBER ? -1 : (json_int_t)self,               //
                  "listing", digest,                                                       //
                  "synced", (json_int_t)dataset->sync_date,                                //
                  "policies", emlio_policy_set_json(&dataset->rules),                      //
                  "capacity", (json_int_t)(cache ? emlio_block_cache_capacity(cache) : 0), //
                  "work", progress_json(&dataset->work),                                   //
                  "bytes_from", emlio_cached_dataset_traffic_json(dataset));
    pthread_mutex_unlock(&dataset->lock);
    return send_json(call, status, err);
}

static emlio_status answer_holdings(call_ctx *call, emlio_error *err)
{
    emlio_read_through *cache = &call->dataset->cache;
    emlio_file_list *listing;
    emlio_status rc = emlio_listing_get(call->dataset, false, &call->watch, &listing, err);
    if (rc != EMLIO_OK)
        return rc;
    char *part = emlio_span_to_text(call->argument);
    emlio_block_cache_check_disk(cache->partition);
    emlio_bytes_add_varint(call->out, listing->digest);
    for (size_t i = 0; part && i < listing->count; i++) {
        const emlio_listed_file *file = &listing->files[i];
        if (file->withheld || !emlio_rule_covers(part, file->name))
            continue;
        for (uint64_t number = 0; number < emlio_block_count(file); number++) {
            emlio_block_range block = emlio_block_range_whole(file, number);
            emlio_block_tier tier =
                emlio_block_cache_tier(cache->partition, emlio_read_through_key(cache, &block));
            emlio_bytes_add_varint(call->out, (uint64_t)block.size << 2 | tier);
        }
    }
    emlio_file_list_release(listing);
    rc = part ? EMLIO_OK : emlio_fail_memory(err);
    free(part);
    return rc;
}

static emlio_status check_part(const emlio_cached_dataset *dataset, const emlio_file_list *listing,
                               const emlio_policy_set *rules, const emlio_policy_rule *rule,
                               emlio_error *err)
{
    bool known = !*rule->part;
    EMLIO_VEC_EACH (old, rules)
        known |= strcmp(old->part, rule->part) == 0;
    for (const emlio_listed_file *f = listing->files; f < listing->files + listing->count; f++) {
        if (!emlio_rule_covers(rule->part, f->name))
            continue;
        known = true;
        if (rule->kind != EMLIO_RULE_FREE)
            break;
        if (f->stat.kind == EMLIO_ENTRY_FILE &&
            emlio_policy_set_lookup(rules, f->name).values[EMLIO_RULE_PIN])
            return emlio_fail(err, EMLIO_ESTATE, "%s/%s is pinned: unpin it first", dataset->name,
                              f->name);
    }
    if (known)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE,
                      "the listing of %s has nothing named %s; if that is new, sync first",
                      dataset->name, rule->part);
}

/* Adds the rule to `rules`. */
static emlio_status check_room(emlio_cached_dataset *dataset, const emlio_file_list *listing,
                               emlio_policy_set *rules, const emlio_policy_rule *rule,
                               emlio_error *err)
{
    emlio_cache_node *node = dataset->node;
    emlio_peer_table *peers = emlio_cached_dataset_peers(dataset);
    size_t daemons = EMLIO_MAX(emlio_peer_table_members(peers).count, 1);
    uint64_t before = emlio_preloader_pinned_cost(listing, peers, rules);
    emlio_status rc = emlio_policy_set_add(rules, rule, err);
    uint64_t after = emlio_preloader_pinned_cost(listing, peers, rules);
    emlio_peer_table_release(peers);
    if (rc != EMLIO_OK)
        return rc;
    if (rule->kind == EMLIO_RULE_COPIES && (uint64_t)rule->value > daemons)
        return emlio_fail(err, EMLIO_ESTATE, "%" PRId64 " copies need as many daemons, not %zu",
                          rule->value, daemons);
    uint64_t needed = after;
    for (emlio_cached_dataset *d = node->datasets; d < node->datasets + node->count; d++)
        needed += d == dataset ? 0 : atomic_load(&d->reserved);
    uint64_t capacity = emlio_block_cache_capacity(node->cache);
    if (after > before && needed > capacity)
        return emlio_fail(err, EMLIO_ESTATE,
                          "it does not fit: with what is pinned or replicated already, this daemon "
                          "would have to keep %.1f MiB, and its cache holds %.1f MiB",
                          (double)needed / EMLIO_MIB, (double)capacity / EMLIO_MIB);
    return EMLIO_OK;
}

static emlio_status try_rule(call_ctx *call, emlio_policy_rule rule, int64_t *date,
                             emlio_error *err)
{
    emlio_cached_dataset *dataset = call->dataset;
    emlio_file_list *listing;
    emlio_status rc = emlio_listing_get(dataset, false, &call->watch, &listing, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_policy_set rules;
    pthread_mutex_lock(&dataset->lock);
    bool copied = emlio_policy_set_copy(&rules, &dataset->rules);
    pthread_mutex_unlock(&dataset->lock);
    *date = rule.time = EMLIO_MAX(*date, emlio_policy_set_latest(&rules) + 1);
    rc = copied ? check_part(dataset, listing, &rules, &rule, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = check_room(dataset, listing, &rules, &rule, err);
    emlio_file_list_release(listing);
    emlio_policy_set_free(&rules);
    return rc;
}

/* An admin command goes to every daemon twice: first as a trial, which any can refuse, and then
 * with the latest of the dates that they proposed. */
static emlio_status run_command(call_ctx *call, const json_t *command, int64_t *date,
                                emlio_error *err)
{
    emlio_cached_dataset *dataset = call->dataset;
    bool trial = json_is_true(json_object_get(command, "trial"));
    if (strcmp(emlio_text_at(command, "kind"), "sync") == 0) {
        pthread_mutex_lock(&dataset->lock);
        *date = EMLIO_MAX(*date, dataset->sync_date + 1);
        pthread_mutex_unlock(&dataset->lock);
        int64_t agreed = json_integer_value(json_object_get(command, "time"));
        return trial ? EMLIO_OK : emlio_listing_sync(dataset, agreed, &call->watch, err);
    }
    emlio_policy_rule rule;
    emlio_status rc = emlio_rule_parse(command, &rule, err);
    if (rc != EMLIO_OK)
        return rc;
    if (trial)
        return try_rule(call, rule, date, err);
    json_t *rules = json_pack("[O]", command);
    rc = rules ? emlio_policies_adopt(dataset, rules, true, err) : emlio_fail_memory(err);
    json_decref(rules);
    if (rc == EMLIO_OK)
        emlio_watch_log(&dataset->node->setup.log, EMLIO_EVENT_INFO, "%s/%s: policy %s = %" PRId64,
                        dataset->name, rule.part, emlio_rule_names[rule.kind], rule.value);
    return rc;
}

static emlio_status answer_admin(call_ctx *call, emlio_error *err)
{
    json_t *command;
    int64_t date = emlio_wall_microseconds();
    emlio_status rc = emlio_json_load(call->argument, &command, err);
    if (rc == EMLIO_OK)
        rc = run_command(call, command, &date, err);
    json_decref(command);
    return rc == EMLIO_OK ? send_json(call, json_pack("{sI}", "time", (json_int_t)date), err) : rc;
}

/* An admin command must get through while every reader waits for an origin that is down. */
static const struct call_type {
    emlio_status (*answer)(call_ctx *call, emlio_error *err);
    emlio_call_class class;
    bool needs_files, needs_cache, needs_admin;
} call_types[] = {
    [EMLIO_OP_LIST] = {answer_list, EMLIO_CALL_QUICK, .needs_files = true},
    [EMLIO_OP_FETCH] = {answer_fetch, EMLIO_CALL_CLIENT, .needs_files = true},
    [EMLIO_OP_FETCH_OWN] = {answer_fetch, EMLIO_CALL_OWNER, .needs_files = true},
    [EMLIO_OP_FETCH_HELD] = {answer_fetch, EMLIO_CALL_QUICK, .needs_files = true},
    [EMLIO_OP_STATUS] = {answer_status, .class = EMLIO_CALL_QUICK},
    [EMLIO_OP_HOLDINGS] = {answer_holdings, EMLIO_CALL_QUICK, .needs_cache = true},
    [EMLIO_OP_ADMIN] = {answer_admin, EMLIO_CALL_QUICK, .needs_cache = true, .needs_admin = true},
    [EMLIO_OP_SOURCES] = {answer_list, EMLIO_CALL_QUICK, .needs_files = true},
    [EMLIO_OP_TRACE] = {answer_trace, .class = EMLIO_CALL_QUICK},
};

static const struct call_type *type_of(unsigned op)
{
    return &call_types[op < EMLIO_COUNT(call_types) ? op : 0];
}

static emlio_status dispatch(call_ctx *call, bool admin, emlio_error *err)
{
    const struct call_type *type = type_of(call->op);
    if (!type->answer)
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon does not know call %u: upgrade it",
                          call->op);
    if (type->needs_files && !call->dataset->node->setup.files)
        return emlio_fail(err, EMLIO_EAUTH, "the daemon serves only samples: it has --no-files");
    if (type->needs_cache && !call->dataset->cache.partition)
        return emlio_fail(err, EMLIO_ESTATE,
                          "the daemon has no cache: start it with --cache-ram or --cache-dir");
    if (type->needs_admin && !admin)
        return emlio_fail(err, EMLIO_EAUTH,
                          "this needs an admin token: one that is followed by `admin` in the "
                          "daemon's --token-file");
    return type->answer(call, err);
}

static bool until_canceled(void *context, const emlio_event *event)
{
    (void)event;
    return !atomic_load(&((emlio_incoming_call *)context)->canceled);
}

static void run_call(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_incoming_call *incoming = EMLIO_CONTAINER(task, emlio_incoming_call, task);
    call_ctx call = {.dataset = incoming->dataset,
                     .argument = emlio_bytes_span(&incoming->call),
                     .out = &incoming->answer,
                     .watch = {until_canceled, incoming}};
    call.op = emlio_take_op(&call.argument);
    emlio_error failure;
    emlio_answer_begin(call.out);
    emlio_status rc = dispatch(&call, incoming->admin, &failure);
    emlio_answer_end(call.out, rc == EMLIO_OK ? NULL : &failure);
    incoming->done(incoming);
}

void emlio_incoming_call_submit(emlio_incoming_call *incoming)
{
    const emlio_cache_node *node = incoming->dataset->node;
    emlio_span call = emlio_bytes_span(&incoming->call);
    emlio_call_class class = node->cache ? type_of(emlio_take_op(&call))->class : EMLIO_CALL_CLIENT;
    incoming->task.run = run_call;
    emlio_thread_pool_submit(node->pools[class], &incoming->task);
}
