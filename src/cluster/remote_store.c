#include "cluster/remote_store.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/watch.h"
#include "cluster/multi_get.h"
#include "dataset/block_store.h"
#include "dataset/shard_file.h"
#include "store/outage_watch.h"

enum {
    /* Files that several daemons have are compared by so many bytes, of so many of them. */
    COMPARED_BYTES = 4096,
    MAX_COMPARED = 4 * EMLIO_MAX_BLOCK_RANGES
};

typedef struct remote_files {
    emlio_peer_table *peers;
    int64_t timeout;
} remote_files;

/* Asks for each range down its ranking, since a daemon with another listing lacks the file. */
static emlio_status ask_members(const remote_files *remote, emlio_block_range *ranges, size_t count,
                                bool insist, const emlio_watch *watch, emlio_error *unreachable,
                                emlio_error *err)
{
    uint64_t ceilings[EMLIO_MAX_BLOCK_RANGES];
    memset(ceilings, 0xff, sizeof ceilings);
    for (;;) {
        emlio_multi_get get = {remote->peers, EMLIO_OP_FETCH, .watch = watch};
        uint64_t wanted = 0;
        for (size_t i = 0; i < count; i++) {
            if (ranges[i].state != EMLIO_BLOCK_READ) {
                wanted += ranges[i].size;
                emlio_multi_get_add_next(&get, &ranges[i], &ceilings[i], insist);
            }
        }
        emlio_status rc = emlio_multi_get_receive(&get, err);
        if (get.unreachable.status != EMLIO_OK)
            *unreachable = get.unreachable;
        if (rc != EMLIO_OK || get.bytes == wanted)
            return rc;
        if (get.count == 0)
            return EMLIO_END;
    }
}

/* A file has changed only once every daemon has said so, including those that were backing off. */
static emlio_status read_blocks(void *context, emlio_block_range *ranges, size_t count,
                                const emlio_watch *watch, emlio_error *err)
{
    const remote_files *remote = context;
    emlio_backoff backoff = {.min = 20 * EMLIO_MS, .max = EMLIO_WATCH_PERIOD};
    int64_t began = emlio_now();
    for (bool insist = false;; insist = true) {
        emlio_error unreachable = {EMLIO_OK, ""};
        emlio_status rc = ask_members(remote, ranges, count, insist, watch, &unreachable, err);
        bool failed = unreachable.status != EMLIO_OK;
        if (rc != EMLIO_OK && failed)
            emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s", unreachable.message);
        if (rc != EMLIO_END)
            return rc;
        if (insist && !failed)
            return EMLIO_OK;
        if (insist && emlio_now() - began >= remote->timeout)
            return emlio_fail(err, EMLIO_ESOURCE, "not read within %g s: %s",
                              emlio_seconds(remote->timeout), unreachable.message);
        if (insist)
            poll(NULL, 0, (int)(emlio_backoff_next(&backoff) / EMLIO_MS));
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
    }
}

/* One daemon's copies of some files, and the copies that the store shows in their place. */
typedef struct replica_check {
    const emlio_block_store *store;
    size_t member, count;
    const char *daemon;
    emlio_block_range own[EMLIO_MAX_BLOCK_RANGES], shown[EMLIO_MAX_BLOCK_RANGES];
    uint8_t bytes[2][EMLIO_MAX_BLOCK_RANGES][COMPARED_BYTES];
} replica_check;

static emlio_block_range middle_of(const emlio_listed_file *file, uint8_t *into)
{
    uint64_t size = EMLIO_MIN(file->stat.size, COMPARED_BYTES);
    return emlio_block_range_at(file, (file->stat.size - size) / 2, size, into);
}

static emlio_status compare_bytes(replica_check *check, const emlio_watch *watch, emlio_error *err)
{
    remote_files *remote = check->store->reader.context;
    emlio_multi_get get = {remote->peers, EMLIO_OP_FETCH, .watch = watch};
    for (size_t i = 0; i < check->count; i++)
        emlio_multi_get_add(&get, check->member, &check->own[i]);
    emlio_status rc = emlio_multi_get_receive(&get, err);
    if (rc != EMLIO_OK)
        return rc;
    if (get.unreachable.status != EMLIO_OK)
        return emlio_fail_as(err, &get.unreachable);
    emlio_outage outage;
    emlio_outage_begin(&outage, watch);
    rc = read_blocks(remote, check->shown, check->count, &outage.watch, err);
    if (rc == EMLIO_ECANCELED && emlio_outage_is_cause(&outage))
        return emlio_fail(err, EMLIO_ESOURCE, "%s: no daemon sends it, to compare its copies",
                          check->shown[0].file->name);
    for (size_t i = 0; i < check->count && rc == EMLIO_OK; i++) {
        const emlio_block_range *a = &check->own[i], *b = &check->shown[i];
        if (a->state == EMLIO_BLOCK_READ && b->state == EMLIO_BLOCK_READ &&
            memcmp(a->into, b->into, a->size) != 0)
            return emlio_fail(err, EMLIO_EDATA,
                              "%s has other bytes on %s than on another daemon: make the copies "
                              "equal, or rename one",
                              a->file->name, check->daemon);
    }
    check->count = 0;
    return rc;
}

static bool is_other_copy(const emlio_listed_file *own, const emlio_listed_file *shown)
{
    return emlio_block_count(own) > 0 && shown->stat.stamp != own->stat.stamp;
}

static emlio_status compare_replicas(replica_check *check, const emlio_file_list *own,
                                     const emlio_watch *watch, emlio_error *err)
{
    const emlio_file_list *all = check->store->listing;
    size_t copies = 0;
    for (const emlio_listed_file *f = own->files; f < own->files + own->count; f++) {
        const emlio_listed_file *shown = emlio_file_list_find_name(all, f->name);
        if (shown->stat.size != f->stat.size || shown->stat.kind != f->stat.kind)
            return emlio_fail(err, EMLIO_EDATA,
                              "%s has %" PRIu64 " bytes on %s and %" PRIu64
                              " on another daemon: make the copies equal, or rename one",
                              f->name, f->stat.size, check->daemon, shown->stat.size);
        copies += is_other_copy(f, shown);
    }
    emlio_status rc = EMLIO_OK;
    size_t wanted = EMLIO_MIN(copies, MAX_COMPARED), seen = 0, taken = 0;
    for (const emlio_listed_file *f = own->files; taken < wanted && rc == EMLIO_OK; f++) {
        const emlio_listed_file *shown = emlio_file_list_find_name(all, f->name);
        if (!is_other_copy(f, shown) || seen++ != emlio_spread(taken, wanted, copies))
            continue;
        check->own[check->count] = middle_of(f, check->bytes[0][check->count]);
        check->shown[check->count] = middle_of(shown, check->bytes[1][check->count]);
        taken++;
        if (++check->count == EMLIO_MAX_BLOCK_RANGES || taken == wanted)
            rc = compare_bytes(check, watch, err);
    }
    return rc;
}

static emlio_status check_member(const emlio_block_store *store, const emlio_peer_call *call,
                                 const emlio_watch *watch, emlio_error *err)
{
    const remote_files *remote = store->reader.context;
    emlio_file_list *own;
    emlio_status rc = emlio_file_list_decode(call->result, "", NULL, &own, err);
    if (rc != EMLIO_OK)
        return rc;
    replica_check *check = malloc(sizeof *check);
    if (check)
        *check =
            (replica_check){store, call->member,
                            .daemon = emlio_peer_table_members(remote->peers).items[call->member]};
    rc = check ? compare_replicas(check, own, watch, err) : emlio_fail_memory(err);
    free(check);
    emlio_file_list_release(own);
    return rc;
}

/* Listings that are put end to end are a listing. */
static emlio_status list_members(emlio_block_store *store, const emlio_bootstrap *daemons,
                                 const char *root, emlio_span argument, const emlio_watch *watch,
                                 emlio_error *err)
{
    size_t count = daemons->end - daemons->first;
    emlio_peer_call *calls = calloc(count, sizeof *calls);
    if (!calls)
        return emlio_fail_memory(err);
    emlio_bytes all = {0};
    emlio_status rc = EMLIO_OK;
    size_t asked = 0;
    for (; asked < count && rc == EMLIO_OK; asked++) {
        calls[asked] = (emlio_peer_call){daemons->peers, daemons->first + asked, .watch = watch};
        rc = emlio_peer_call_run(&calls[asked], EMLIO_OP_LIST, argument, err);
        emlio_bytes_add(&all, calls[asked].result.data, calls[asked].result.size);
    }
    if (rc == EMLIO_OK)
        rc = all.failed ? emlio_fail_memory(err)
                        : emlio_file_list_decode(emlio_bytes_span(&all), root, &store->store,
                                                 &store->listing, err);
    emlio_bytes_free(&all);
    for (size_t i = 0; i < asked; i++) {
        if (rc == EMLIO_OK && count > 1)
            rc = check_member(store, &calls[i], watch, err);
        emlio_peer_call_end(&calls[i]);
    }
    free(calls);
    return rc;
}

static void free_remote(void *context)
{
    emlio_peer_table_release(((remote_files *)context)->peers);
    free(context);
}

emlio_status emlio_remote_store_open(const emlio_bootstrap *daemons, const char *root,
                                     bool as_listed, int64_t timeout, const emlio_watch *watch,
                                     const emlio_store **out, emlio_file_list **listing,
                                     emlio_error *err)
{
    remote_files *remote = malloc(sizeof *remote);
    emlio_block_store *self = emlio_block_store_new((emlio_store_caps){.high_latency = true},
                                                    (emlio_block_reader){read_blocks, remote});
    if (!remote || !self) {
        free(remote);
        free(self);
        return emlio_fail_memory(err);
    }
    *remote = (remote_files){.peers = emlio_peer_table_retain(daemons->peers), .timeout = timeout};
    self->free_context = free_remote;
    emlio_status rc =
        list_members(self, daemons, root, emlio_span_of(as_listed ? "\1" : ""), watch, err);
    if (rc != EMLIO_OK) {
        emlio_store_release(&self->store);
        return rc;
    }
    *out = &self->store;
    *listing = emlio_file_list_retain(self->listing);
    return EMLIO_OK;
}
