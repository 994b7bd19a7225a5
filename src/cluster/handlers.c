/* Answers calls (docs/internals/protocol.md). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/jansson_io.h"
#include "base/text.h"
#include "cluster/state.h"
#include "dataset/file_visibility.h"

typedef struct answering {
    emlio_incoming_call *inquiry;
    emlio_cached_dataset *share;
    emlio_span argument;
    emlio_bytes *out;
    emlio_watch watch;
} answering;

static bool while_wanted(void *context, const emlio_event *event)
{
    (void)event;
    const emlio_incoming_call *inquiry = context;
    return !atomic_load(&inquiry->canceled);
}

static emlio_status check_files_offered(const emlio_cached_dataset *share, emlio_error *err)
{
    return share->commons->files
               ? EMLIO_OK
               : emlio_fail(err, EMLIO_EAUTH, "the daemon serves only samples: it has --no-files");
}

static emlio_status check_caches(const emlio_cached_dataset *share, emlio_error *err)
{
    return share->ward ? EMLIO_OK
                       : emlio_fail(err, EMLIO_ESTATE,
                                    "the daemon has no cache: start it with --cache-ram or "
                                    "--cache-dir");
}

/* Without a cache, every client gets the files as they are now. */
static emlio_status list(answering *a, emlio_error *err)
{
    emlio_file_list *inventory;
    emlio_status rc = check_files_offered(a->share, err);
    if (rc == EMLIO_OK)
        rc = a->share->ward ? emlio_cached_dataset_refresh(a->share, &a->watch, err)
                            : emlio_cached_dataset_sync(a->share, 0, &a->watch, err);
    if (rc != EMLIO_OK ||
        (rc = emlio_cached_dataset_listing(a->share, &a->watch, &inventory, err)) != EMLIO_OK)
        return rc;
    emlio_file_list_encode(inventory, a->out);
    emlio_file_list_release(inventory);
    return EMLIO_OK;
}

/* A version that the listing lacks may still be cached. Its stand-in has no store, so a name from
 * a client is never opened. */
static emlio_status find_slice(const emlio_cached_dataset *share, const emlio_file_list *inventory,
                               emlio_span *argument, emlio_listed_file *stand_in,
                               emlio_block_range *slice, emlio_error *err)
{
    emlio_block_request wish;
    if (!emlio_take_block_request(argument, &wish))
        return emlio_fail(err, EMLIO_ESOURCE, "the fetch is malformed");
    stand_in->path = emlio_text_format("%s%.*s", inventory->root, (int)wish.name.size,
                                       (const char *)wish.name.data);
    if (!stand_in->path)
        return emlio_fail_memory(err);
    stand_in->name = stand_in->path + strlen(inventory->root);
    stand_in->stat.stamp = wish.stamp;
    const emlio_listed_file *file = emlio_file_list_find_name(inventory, stand_in->name);
    /* What the cache holds of a withheld file must not be found either. No key has an empty path.
     */
    if (file ? file->withheld : !share->all_files && emlio_visibility_is_private(stand_in->name)) {
        file = NULL;
        *stand_in->path = '\0';
    }
    bool listed = file && file->stat.kind == EMLIO_ENTRY_FILE && file->stat.stamp == wish.stamp &&
                  wish.offset + wish.size <= file->stat.size;
    *slice = (emlio_block_range){listed ? file : stand_in, wish.offset, .size = wish.size};
    return EMLIO_OK;
}

/* They are read straight into the answer, whose gaps are closed afterwards. */
static emlio_status send_slices(answering *a, emlio_op op, emlio_block_range *slices, size_t count,
                                emlio_error *err)
{
    size_t size = count;
    for (size_t i = 0; i < count; i++)
        size += slices[i].size;
    uint8_t *states = emlio_bytes_extend(a->out, size);
    if (!states)
        return emlio_fail_memory(err);
    uint8_t *next = states + count;
    for (size_t i = 0; i < count; next += slices[i++].size)
        slices[i].into = next;
    emlio_status rc = emlio_cached_dataset_fetch(a->share, op, slices, count, &a->watch, err);
    next = states + count;
    for (size_t i = 0; i < count; i++) {
        states[i] = (uint8_t)slices[i].state;
        if (slices[i].state != EMLIO_BLOCK_READ)
            continue;
        if (next != slices[i].into)
            memmove(next, slices[i].into, slices[i].size);
        next += slices[i].size;
    }
    a->out->size = (size_t)(next - a->out->data);
    return rc;
}

static emlio_status fetch(answering *a, emlio_op op, emlio_error *err)
{
    if (a->share->ward && emlio_cached_dataset_readiness(a->share, NULL) != EMLIO_OK)
        return emlio_fail(err, EMLIO_ESTATE, "the daemon has not yet listed its files");
    emlio_file_list *inventory = NULL;
    emlio_listed_file stand_ins[EMLIO_MAX_BLOCK_RANGES] = {0};
    emlio_block_range slices[EMLIO_MAX_BLOCK_RANGES];
    size_t count = 0;
    emlio_status rc = check_files_offered(a->share, err);
    if (rc == EMLIO_OK)
        rc = emlio_cached_dataset_listing(a->share, &a->watch, &inventory, err);
    for (; rc == EMLIO_OK && a->argument.size > 0 && count < EMLIO_MAX_BLOCK_RANGES; count++)
        rc = find_slice(a->share, inventory, &a->argument, &stand_ins[count], &slices[count], err);
    if (rc == EMLIO_OK)
        rc = a->argument.size == 0 ? send_slices(a, op, slices, count, err)
                                   : emlio_fail(err, EMLIO_ESOURCE, "a fetch has at most %d slices",
                                                EMLIO_MAX_BLOCK_RANGES);
    for (size_t i = 0; i < count; i++)
        free(stand_ins[i].path);
    emlio_file_list_release(inventory);
    return rc;
}

/* Takes the value, which is NULL if memory ran out. */
static emlio_status send_json(answering *a, json_t *value, emlio_error *err)
{
    char *text = emlio_json_dump(value, JSON_COMPACT);
    json_decref(value);
    if (!text)
        return emlio_fail_memory(err);
    emlio_bytes_add_text(a->out, text);
    free(text);
    return EMLIO_OK;
}

static json_t *describe_work(const emlio_preload_progress *work)
{
    return json_pack("{sI sI sI sI sI sI ss}", "unkept", (json_int_t)work->unkept, "settled",
                     (json_int_t)work->settled, "total", (json_int_t)work->total, "done",
                     (json_int_t)work->done, "unplaced", (json_int_t)work->unplaced, "changed",
                     (json_int_t)work->changed, "trouble",
                     work->trouble.status == EMLIO_OK ? "" : work->trouble.message);
}

json_t *emlio_cached_dataset_traffic_json(emlio_cached_dataset *share)
{
    return json_pack("{sI sI sI}", "cache", (json_int_t)atomic_load(&share->from_cache), "peer",
                     (json_int_t)atomic_load(&share->from_peers), "origin",
                     (json_int_t)atomic_load(&share->from_origin));
}

static emlio_status status(answering *a, emlio_error *err)
{
    emlio_cached_dataset *share = a->share;
    emlio_block_cache *hoard = share->commons->hoard;
    json_t *members = json_array();
    char digest[17];
    pthread_mutex_lock(&share->lock);
    emlio_names names = emlio_peer_table_members(share->roster);
    size_t self = emlio_peer_table_self(share->roster), named = 0;
    while (named < names.count &&
           json_array_append_new(members, json_string(names.items[named])) == 0)
        named++;
    snprintf(digest, sizeof digest, "%016" PRIx64, share->inventory ? share->inventory->digest : 0);
    json_t *value =
        json_pack("{so sI ss sI so sI so so}",                                             //
                  "members", members,                                                      //
                  "member", self == EMLIO_NO_MEMBER ? -1 : (json_int_t)self,               //
                  "listing", digest,                                                       //
                  "synced", (json_int_t)share->sync_date,                                  //
                  "policies", emlio_policy_set_json(&share->rules),                        //
                  "capacity", (json_int_t)(hoard ? emlio_block_cache_capacity(hoard) : 0), //
                  "work", describe_work(&share->work),                                     //
                  "bytes_from", emlio_cached_dataset_traffic_json(share));
    pthread_mutex_unlock(&share->lock);
    emlio_status rc = send_json(a, value, err);
    return named == names.count ? rc : emlio_fail_memory(err);
}

static emlio_status holdings(answering *a, emlio_error *err)
{
    emlio_file_list *inventory = NULL;
    char *part = emlio_span_to_text(a->argument);
    emlio_status rc = part ? check_caches(a->share, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK &&
        (rc = emlio_cached_dataset_listing(a->share, &a->watch, &inventory, err)) == EMLIO_OK) {
        emlio_block_cache_check_disk(a->share->ward);
        emlio_bytes_add_varint(a->out, inventory->digest);
    }
    for (size_t i = 0; rc == EMLIO_OK && i < inventory->count; i++) {
        const emlio_listed_file *file = &inventory->files[i];
        uint64_t count =
            !file->withheld && emlio_rule_covers(part, file->name) ? emlio_block_count(file) : 0;
        for (uint64_t extent = 0; extent < count; extent++)
            emlio_bytes_add_varint(
                a->out, (uint64_t)emlio_block_range_whole(file, extent, NULL).size << 2 |
                            emlio_block_cache_tier(
                                a->share->ward, emlio_cached_dataset_key(a->share, file, extent)));
    }
    emlio_file_list_release(inventory);
    free(part);
    return rc;
}

static emlio_status order(answering *a, emlio_error *err)
{
    emlio_status rc = check_caches(a->share, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!a->inquiry->admin)
        return emlio_fail(err, EMLIO_EAUTH,
                          "this needs an admin token: one that is followed by `admin` in the "
                          "daemon's --token-file");
    json_t *result, *json;
    if ((rc = emlio_json_load(a->argument, &json, err)) != EMLIO_OK)
        return rc;
    rc = emlio_admin_run(a->share, json, &a->watch, &result, err);
    json_decref(json);
    return rc == EMLIO_OK ? send_json(a, result, err) : rc;
}

static emlio_status dispatch(answering *a, emlio_error *err)
{
    unsigned op = emlio_take_op(&a->argument);
    switch (op) {
    case EMLIO_OP_LIST:
        return list(a, err);
    case EMLIO_OP_FETCH:
    case EMLIO_OP_FETCH_OWN:
    case EMLIO_OP_FETCH_HELD:
        return fetch(a, op, err);
    case EMLIO_OP_STATUS:
        return status(a, err);
    case EMLIO_OP_HOLDINGS:
        return holdings(a, err);
    case EMLIO_OP_ADMIN:
        return order(a, err);
    default:
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon does not know call %u: upgrade it", op);
    }
}

static void answer(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_incoming_call *inquiry = EMLIO_CONTAINER(task, emlio_incoming_call, task);
    answering a = {inquiry, inquiry->share, emlio_bytes_span(&inquiry->call), &inquiry->answer,
                   .watch = {while_wanted, inquiry}};
    emlio_error failure;
    emlio_answer_begin(a.out);
    emlio_answer_end(a.out, dispatch(&a, &failure) == EMLIO_OK ? NULL : &failure);
    inquiry->done(inquiry);
}

void emlio_incoming_call_submit(emlio_incoming_call *inquiry)
{
    emlio_span call = emlio_bytes_span(&inquiry->call);
    unsigned op = inquiry->share->ward ? emlio_take_op(&call) : 0;
    /* An order must get through while every reader waits for an origin that is down. */
    emlio_call_class duty = op == EMLIO_OP_FETCH_OWN          ? EMLIO_CALL_OWNER
                            : op == 0 || op == EMLIO_OP_FETCH ? EMLIO_CALL_CLIENT
                                                              : EMLIO_CALL_QUICK;
    inquiry->task.run = answer;
    emlio_thread_pool_submit(inquiry->share->commons->crews[duty], &inquiry->task);
}
