/* Items are read in rounds. A round hands all its ranges to the store at once, so that one thread
 * keeps many reads at the disk.
 *
 * A TFRecord or line is vouched for by the CRC in the index, so bytes of a rewritten shard can
 * never pass. For other samples, their file's version is checked after they have been read, and
 * then their checksums if those exist. If not, the file's ctime has to answer for them. */
#include "source/sample_reader.h"

#include <stdlib.h>

#include "base/hash.h"
#include "dataset/checksums.h"
#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"
#include "format/jsonl.h"
#include "format/tfrecord.h"

enum {
    ROUND_ITEMS = 64
};

static const char changed[] = "the file has changed since the dataset was opened";
static const char rotten[] =
    "it fails its checksum: the file is damaged, or has been rewritten with "
    "its old mtime; if that was meant, `touch` it";

typedef struct reading {
    emlio_sample *item;
    emlio_shard_file *part;
    const emlio_record *record; /* NULL for a window of tokens */
    emlio_checksums *checksums; /* or NULL */
    size_t first_range, ranges;
} reading;

/* The file of one range. */
typedef struct origin {
    const emlio_store *store;
    const emlio_shard_file *shard; /* NULL for a file of one sample */
    emlio_place place;             /* of such a file */
    uint64_t member;               /* its number in the sample */
    bool opened;                   /* for this range, not from the fds or an earlier range */
} origin;

typedef struct gathering {
    const emlio_catalog *catalog;
    emlio_fd_cache *fds;
    emlio_buffer_pool *pool;
    emlio_request *request;
    emlio_read_log *log;
    emlio_watch watch;

    reading round[ROUND_ITEMS];
    size_t count, opens, range_count;
    emlio_range ranges[ROUND_ITEMS + EMLIO_MAX_FIELDS];
    origin origins[ROUND_ITEMS + EMLIO_MAX_FIELDS];
    const emlio_object *current; /* its version was right after this round's reads */
    emlio_stat now;              /* and this was its state */
    emlio_buffer *blocks;        /* for the windows that are read with their checksums' blocks */
    emlio_error fault;           /* of one of a sample's several files */
    emlio_error unreadable;      /* a store's own reason, as for an archived object */
} gathering;

static bool notice(void *context, const emlio_event *event)
{
    const gathering *g = context;
    if (event->kind == EMLIO_EVENT_PROGRESS)
        atomic_fetch_add(&g->log->progress, 1);
    if (event->kind == EMLIO_EVENT_WARNING) {
        pthread_mutex_lock(&g->log->lock);
        g->log->failures++;
        emlio_error_set(&g->log->last_failure, EMLIO_ESOURCE, "%s", event->text);
        pthread_mutex_unlock(&g->log->lock);
    }
    return !atomic_load(&g->request->canceled);
}

static reading locate(const gathering *g, emlio_sample *item)
{
    emlio_shard_file *part = g->catalog->files.items[item->shard];
    bool tokens = emlio_shard_format(part)->encoding->is_window;
    return (reading){item, part,
                     .record = tokens ? NULL : emlio_index_record(&part->index, item->record),
                     .checksums = emlio_checksums_of(part)};
}

static bool has_members(const reading *r)
{
    return r->record && emlio_shard_format(r->part)->encoding->has_members;
}

static void measure_window(const gathering *g, const reading *r, bool wanted)
{
    emlio_tokens tokens = g->catalog->manifest.shards[r->item->shard].tokens;
    emlio_windows windows = emlio_windows_choose(tokens.windows, g->request->selection->windows);
    uint64_t width = emlio_dtype_width(tokens.dtype);
    r->item->offset = r->part->index.first_token + width * windows.stride * r->item->record;
    r->item->fd_offset = r->item->offset;
    r->item->size = wanted ? (uint32_t)(width * windows.length) : 0;
}

/* Sets the item's size, and its descriptor if it is to stay in its file. */
static void measure(const gathering *g, const reading *r)
{
    const emlio_request *request = g->request;
    emlio_sample *item = r->item;
    *item = (emlio_sample){
        .shard = item->shard, .record = item->record, .fd = -1, .draw_key = item->draw_key};
    bool wanted = request->selection->whole || request->selection->names.count > 0;
    if (!r->record) {
        measure_window(g, r, wanted);
        return;
    }
    if (has_members(r)) {
        emlio_members members = emlio_members_of_record(&r->part->index, r->record);
        item->size = (uint32_t)(members.table.size + members.count +
                                emlio_select_members(request->selection, members, NULL));
        return;
    }
    bool line = r->part->index.container->is_text;
    item->offset = line ? emlio_jsonl_number(&r->part->index, item->record) : r->record->offset;
    item->fd_offset = r->record->offset + (line ? 0 : EMLIO_TFRECORD_HEADER);
    if (!wanted)
        return;
    item->size = r->record->size;
    item->crc = r->record->check;
    if (request->forwarding && request->selection->whole && item->size >= EMLIO_SENDFILE_BYTES) {
        const emlio_object *object = emlio_fd_cache_get(g->fds, item->shard);
        item->fd = object ? object->fd : -1;
    }
}

/* Decides how many items to answer, and places their payloads in one buffer. */
static emlio_status lay_out(gathering *g, emlio_error *err)
{
    emlio_request *request = g->request;
    uint64_t enough = request->enough_bytes ? request->enough_bytes : UINT64_MAX;
    uint64_t total = 0, in_memory = 0;
    for (; request->answered < request->count && total < enough; request->answered++) {
        reading r = locate(g, &request->items[request->answered]);
        measure(g, &r);
        total += r.item->size;
        in_memory += r.item->fd < 0 ? r.item->size : 0;
    }
    emlio_buffer *buffer = emlio_buffer_pool_take(g->pool, in_memory);
    if (!buffer)
        return emlio_fail_memory(err);
    uint8_t *next = emlio_buffer_data(buffer);
    for (emlio_sample *item = request->items; item < request->items + request->answered; item++) {
        if (item->fd < 0) {
            item->buffer = emlio_buffer_retain(buffer);
            item->data = next;
            next += item->size;
        }
    }
    emlio_buffer_release(buffer);
    return EMLIO_OK;
}

static emlio_span key_of(const reading *r)
{
    return has_members(r) ? emlio_members_of_record(&r->part->index, r->record).key
                          : emlio_span_of("");
}

static emlio_status mark_damaged(const gathering *g, const reading *r, const char *reason,
                                 emlio_error *err)
{
    if (!emlio_decompressed_copy_is_intact(r->part))
        return emlio_fail(
            err, EMLIO_ESOURCE,
            "%s: its decoded copy %s has been deleted or changed: open the dataset again",
            r->part->name, r->part->copy);
    emlio_span key = key_of(r);
    emlio_sample *item = r->item;
    emlio_buffer_release(item->buffer);
    item->size = (uint32_t)(key.size + 1 + strlen(reason));
    item->buffer = emlio_buffer_pool_take(g->pool, item->size + 1);
    if (!item->buffer)
        return emlio_fail_memory(err);
    item->data = emlio_buffer_data(item->buffer);
    memcpy(item->data, key.data, key.size);
    item->data[key.size] = '\0';
    memcpy(item->data + key.size + 1, reason, strlen(reason) + 1);
    item->crc = emlio_crc32c(0, item->data, item->size);
    item->damaged = true;
    return EMLIO_OK;
}

/* Opens a file for the next range. */
static emlio_status open_file(gathering *g, origin from, const char *path, emlio_range *range,
                              emlio_error *err)
{
    emlio_status rc =
        path ? emlio_object_open(from.store, path, &range->object, err) : emlio_fail_memory(err);
    from.opened = rc == EMLIO_OK;
    g->origins[g->range_count] = from;
    g->opens += from.opened && from.store->caps.descriptors;
    return rc;
}

/* The ranges of one shard share an object, so that a far store can merge them. */
static emlio_status add_shard_range(gathering *g, const reading *r, uint64_t member,
                                    emlio_range range, emlio_error *err)
{
    origin from = {emlio_shard_data_store(r->part), .shard = r->part, .member = member};
    g->origins[g->range_count] = from;
    range.object = emlio_fd_cache_get(g->fds, r->item->shard);
    for (size_t i = g->range_count; !range.object && i-- > 0;)
        if (g->origins[i].shard == r->part)
            range.object = g->ranges[i].object;
    emlio_status rc =
        range.object ? EMLIO_OK : open_file(g, from, emlio_shard_data_path(r->part), &range, err);
    if (rc == EMLIO_OK)
        g->ranges[g->range_count++] = range;
    return rc;
}

static emlio_status add_loose_range(gathering *g, emlio_root root, emlio_place place,
                                    uint64_t member, emlio_range range, emlio_error *err)
{
    if (!emlio_place_is_stored(place))
        return emlio_fail(err, EMLIO_EDATA,
                          "the annotations list this image, but it is not in the folder");
    char *path = emlio_root_join(root, place.path);
    emlio_status rc =
        open_file(g, (origin){root.store, .place = place, .member = member}, path, &range, err);
    free(path);
    if (rc == EMLIO_OK)
        g->ranges[g->range_count++] = range;
    return rc;
}

/* Writes a payload's table and flags, and notes the ranges of the members that follow them. */
static emlio_status plan_members(gathering *g, const reading *r, emlio_error *err)
{
    emlio_members members = emlio_members_of_record(&r->part->index, r->record);
    uint8_t *flags = mempcpy(r->item->data, members.table.data, members.table.size);
    uint8_t *next = flags + members.count;
    emlio_select_members(g->request->selection, members, flags);
    bool loose = emlio_shard_format(r->part)->file_per_sample;
    emlio_status rc = EMLIO_OK;
    emlio_member member;
    for (uint64_t i = 0; rc == EMLIO_OK && emlio_members_next(&members, &member); i++) {
        emlio_place place = emlio_shard_next_place(r->part, r->record, &members, &member);
        if (!flags[i])
            continue;
        if (g->range_count == r->first_range)
            r->item->offset = member.offset;
        emlio_range range = {NULL, member.offset, member.size, next, 0};
        if (place.data)
            memcpy(next, place.data, member.size);
        else
            rc = loose ? add_loose_range(g, emlio_shard_root_of(r->part, &member), place, i, range,
                                         err)
                       : add_shard_range(g, r, i, range, err);
        next += member.size;
    }
    return rc;
}

static void drop_ranges(gathering *g, size_t first)
{
    for (; g->range_count > first; g->range_count--) {
        const origin *from = &g->origins[g->range_count - 1];
        if (from->opened)
            emlio_object_close(g->ranges[g->range_count - 1].object);
        g->opens -= from->opened && from->store->caps.descriptors;
    }
}

static bool needs_blocks(const reading *r)
{
    return !r->record && r->checksums;
}

/* Of an item that is one run of bytes. Whole blocks get their memory when the round is read. */
static emlio_range range_of(const reading *r)
{
    const emlio_sample *item = r->item;
    if (!needs_blocks(r))
        return (emlio_range){NULL, item->fd_offset, item->size, item->data, 0};
    uint64_t first = item->fd_offset / EMLIO_TOKEN_BLOCK * EMLIO_TOKEN_BLOCK;
    uint64_t end =
        emlio_div_up(item->fd_offset + item->size, EMLIO_TOKEN_BLOCK) * EMLIO_TOKEN_BLOCK;
    return (emlio_range){.offset = first,
                         .size = EMLIO_MIN(end, emlio_shard_data_size(r->part)) - first};
}

static emlio_status place_blocks(gathering *g, emlio_error *err)
{
    size_t size = 0;
    for (const reading *r = g->round; r < g->round + g->count; r++)
        size += needs_blocks(r) && r->ranges > 0 ? g->ranges[r->first_range].size : 0;
    if (size == 0)
        return EMLIO_OK;
    if (!(g->blocks = emlio_buffer_pool_take(g->pool, size)))
        return emlio_fail_memory(err);
    uint8_t *next = emlio_buffer_data(g->blocks);
    for (const reading *r = g->round; r < g->round + g->count; r++) {
        if (needs_blocks(r) && r->ranges > 0) {
            g->ranges[r->first_range].into = next;
            next += g->ranges[r->first_range].size;
        }
    }
    return EMLIO_OK;
}

/* EMLIO_END if the item has to wait for the descriptors that this round holds. */
static emlio_status join_round(gathering *g, emlio_sample *item, emlio_error *err)
{
    reading *r = &g->round[g->count++];
    *r = locate(g, item);
    r->first_range = g->range_count;
    emlio_error failure;
    emlio_status rc = EMLIO_OK;
    if (has_members(r))
        rc = plan_members(g, r, &failure);
    else if (item->size > 0)
        rc = add_shard_range(g, r, 0, range_of(r), &failure);
    if (rc == EMLIO_OK) {
        r->ranges = g->range_count - r->first_range;
        return EMLIO_OK;
    }
    drop_ranges(g, r->first_range);
    if (rc == EMLIO_ENOMEM && g->opens > 0) {
        g->count--;
        return EMLIO_END;
    }
    return rc == EMLIO_EDATA ? mark_damaged(g, r, failure.message, err)
                             : emlio_fail_as(err, &failure);
}

static emlio_status check_version(gathering *g, const reading *r, size_t number,
                                  const char **reason, emlio_error *err)
{
    const emlio_range *range = &g->ranges[number];
    const origin *from = &g->origins[number];
    if (range->object == g->current)
        return EMLIO_OK;
    g->current = NULL;
    emlio_status rc = emlio_object_restat(range->object, &g->watch, &g->now, &g->unreadable);
    if (rc == EMLIO_EDATA) {
        *reason = g->unreadable.message;
        return EMLIO_OK;
    }
    if (rc != EMLIO_OK)
        return emlio_fail_as(err, &g->unreadable);
    if (g->now.kind != EMLIO_ENTRY_FILE)
        *reason = "it has gone, or is not a regular file";
    else if (!emlio_shard_has_version(r->part, &g->now, from->place, range->size))
        *reason = changed;
    else
        g->current = range->object;
    return EMLIO_OK;
}

/* A record that is forwarded need only be all there, since its receiver checks the CRC. */
static bool passes(const gathering *g, const emlio_sample *item, const emlio_range *range)
{
    return range->got == item->size && ((g->request->forwarding && g->request->selection->whole) ||
                                        emlio_crc32c(0, item->data, item->size) == item->crc);
}

static emlio_status explain_failure(gathering *g, const reading *r, const char **reason,
                                    emlio_error *err)
{
    const char *cause = NULL;
    emlio_status rc = check_version(g, r, r->first_range, &cause, err);
    if (cause == g->unreadable.message)
        *reason = cause;
    else if (g->ranges[r->first_range].got < r->item->size)
        *reason = cause
                      ? "the record is cut short: the file has changed since the dataset was opened"
                      : "the record is cut short";
    else if (!cause && !r->part->index.container->file_has_crcs && r->part->store->caps.ctime)
        *reason =
            "the record is damaged: its payload fails its CRC; if the file was rewritten with "
            "its old mtime on purpose, `touch` it";
    else
        *reason =
            cause ? "the record fails its CRC: the file has changed since the dataset was opened"
                  : "the record is damaged: its payload fails its CRC";
    return rc;
}

static emlio_status check_by_crc(gathering *g, const reading *r, const char **reason,
                                 emlio_error *err)
{
    const emlio_selection *selection = g->request->selection;
    emlio_sample *item = r->item;
    emlio_range *range = &g->ranges[r->first_range];
    if (r->ranges == 0) {
        *reason = item->crc == 0 ? NULL : "the empty record fails its CRC";
        return EMLIO_OK;
    }
    if (!passes(g, item, range)) {
        size_t failed;
        emlio_status rc = emlio_store_read(range, 1, &g->watch, &failed, err);
        if (rc != EMLIO_OK) {
            emlio_error_prefix(err, "%s", r->part->path);
            return rc;
        }
        if (!passes(g, item, range))
            return explain_failure(g, r, reason, err);
    }
    if (!selection->whole && emlio_shard_format(r->part)->encoding->narrow) {
        item->size = (uint32_t)emlio_shard_format(r->part)->encoding->narrow(selection, item->data,
                                                                             item->size);
        item->crc = emlio_crc32c(0, item->data, item->size);
    }
    return EMLIO_OK;
}

/* An error names the sample by its key, which may be the name of another of its files. */
static const char *blame_file(gathering *g, const reading *r, emlio_span place, const char *reason)
{
    if (place.size == 0 || emlio_shard_format(r->part)->is_class ||
        emlio_span_equal(place, key_of(r)))
        return reason;
    emlio_error_set(&g->fault, EMLIO_EDATA, "%.*s: %s", (int)place.size, (const char *)place.data,
                    reason);
    return g->fault.message;
}

/* Once a round for each shard, after its reads. */
static emlio_status compare_sample(gathering *g, const reading *r, size_t number, bool *same,
                                   emlio_error *err)
{
    if (number > r->first_range)
        return EMLIO_OK;
    for (const reading *earlier = g->round; earlier < r; earlier++)
        if (earlier->part == r->part && earlier->ranges > 0 && !earlier->item->damaged)
            return EMLIO_OK;
    return emlio_identity_compare(r->part, g->ranges[number].object, &g->watch, same, err);
}

/* The range's file is the current one. Clears `*passed` unless checksums vouch for it. */
static emlio_status check_content(gathering *g, const reading *r, size_t number, bool *passed,
                                  const char **reason, emlio_error *err)
{
    const emlio_range *range = &g->ranges[number];
    emlio_span bytes = {range->into, range->size};
    emlio_verdict verdict = r->record
                                ? emlio_checksums_check_member(r->checksums, r->item->record,
                                                               g->origins[number].member, bytes)
                                : emlio_checksums_check_blocks(r->checksums, range->offset, bytes);
    bool touched = emlio_shard_is_touched(r->part, &g->now), harmless = true;
    emlio_status rc = EMLIO_OK;
    *passed &= verdict == EMLIO_PASSED;
    if (verdict == EMLIO_FAILED)
        *reason = touched
                      ? "it fails its checksum: the file has changed since the dataset was opened"
                      : rotten;
    else if (verdict == EMLIO_UNCHECKED && touched)
        rc = emlio_identity_check_touch(r->part, range->object, g->now, &g->watch, &harmless, err);
    else if (verdict == EMLIO_UNCHECKED && emlio_shard_is_unversioned(r->part))
        rc = compare_sample(g, r, number, &harmless, err);
    if (!harmless)
        *reason = changed;
    return rc;
}

static emlio_status check_by_version(gathering *g, const reading *r, const char **reason,
                                     emlio_error *err)
{
    emlio_sample *item = r->item;
    emlio_status rc = EMLIO_OK;
    bool passed = true;
    for (size_t i = r->first_range; i < r->first_range + r->ranges && rc == EMLIO_OK && !*reason;
         i++) {
        const emlio_range *range = &g->ranges[i];
        if (range->got < range->size)
            *reason = changed;
        rc = check_version(g, r, i, reason, err);
        if (rc == EMLIO_OK && !*reason)
            rc = check_content(g, r, i, &passed, reason, err);
        if (*reason)
            *reason = blame_file(g, r, g->origins[i].place.path, *reason);
        else if (needs_blocks(r))
            memcpy(item->data, range->into + (item->fd_offset - range->offset), item->size);
    }
    item->checksum = passed && !*reason ? emlio_checksums_digest(r->checksums) : 0;
    item->crc = emlio_crc32c(0, item->data, item->size);
    return rc;
}

static emlio_status read_round(gathering *g, emlio_error *err)
{
    size_t failed = 0;
    emlio_status rc = place_blocks(g, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = emlio_store_read(g->ranges, g->range_count, &g->watch, &failed, err);
    const reading *r = g->round;
    if (rc != EMLIO_OK) {
        while (r->first_range + r->ranges <= failed)
            r++;
        emlio_span key = key_of(r);
        emlio_error_prefix(err, "%s%s%.*s", r->part->path, key.size ? ": " : "", (int)key.size,
                           (const char *)key.data);
    }
    for (; r < g->round + g->count && rc == EMLIO_OK; r++) {
        const char *reason = NULL;
        if (!r->item->damaged)
            rc = (emlio_shard_format(r->part)->has_crcs ? check_by_crc
                                                        : check_by_version)(g, r, &reason, err);
        if (rc == EMLIO_OK && reason)
            rc = mark_damaged(g, r, reason, err);
    }
    return rc;
}

static void end_round(gathering *g)
{
    drop_ranges(g, 0);
    g->count = 0;
    g->current = NULL;
    emlio_buffer_release(g->blocks);
    g->blocks = NULL;
}

static bool has_room(const gathering *g)
{
    return g->count == 0 || (g->count < ROUND_ITEMS && g->range_count < ROUND_ITEMS &&
                             g->opens < emlio_fd_cache_allowance(g->fds));
}

emlio_status emlio_read_samples(const emlio_catalog *catalog, emlio_fd_cache *fds,
                                emlio_buffer_pool *pool, emlio_request *request,
                                emlio_read_log *log, emlio_error *err)
{
    gathering g = {.catalog = catalog, .fds = fds, .pool = pool, .request = request, .log = log};
    g.watch = (emlio_watch){notice, &g};
    emlio_status rc = lay_out(&g, err);
    for (uint32_t next = 0; next < request->answered && rc == EMLIO_OK;) {
        if (atomic_load(&request->canceled))
            return emlio_fail(err, EMLIO_ECANCELED, "canceled");
        while (rc == EMLIO_OK && next < request->answered && has_room(&g)) {
            rc = join_round(&g, &request->items[next], err);
            next += rc == EMLIO_OK;
        }
        if (rc == EMLIO_OK || rc == EMLIO_END)
            rc = read_round(&g, err);
        end_round(&g);
        atomic_fetch_add(&log->progress, 1);
    }
    return rc;
}
