/* A request passes through four stages.
 *
 *   plan        Each sample's container lists the pieces of its files that the selected fields
 * need. read        The pieces are read in rounds, and checked. A round hands all its ranges to the
 *               store at once, so that one thread keeps many reads at the disk.
 *   decompress  A block that several samples share is read and decompressed once.
 *   extract     The container builds each payload from its blocks.
 *
 * Most samples skip the last two: their pieces are the payload, and are read straight into it.
 *
 * A record is checked against the CRC in the index, so bytes of a rewritten shard can never pass.
 * For other samples, the file's version is checked after they have been read, and then their
 * checksums if those exist. If not, the file's ctime has to show a rewrite. */
#include "source/sample_reader.h"

#include <inttypes.h>

#include "base/hashmap.h"
#include "dataset/checksums.h"
#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"

enum {
    ROUND_READS = 64
};
#define ROUND_BLOCK_BYTES (16 * EMLIO_MIB)

#define CHANGED "the file has changed since the dataset was opened"
#define FAILS_CRC "the record is damaged: its payload fails its CRC"

/* The payload of a sample, or a block, that a round fills. */
typedef struct round_read {
    emlio_sample *sample;
    emlio_shard_file *file;
    emlio_checksums *checksums; /* or NULL */
    emlio_span key;
    size_t first, end; /* its ranges */
} round_read;

/* What one of a round's ranges is read for. */
typedef struct range_use {
    const emlio_shard_file *file;
    emlio_piece piece;
    uint8_t *into;
    bool opened;  /* its object, rather than having it from the cache or an earlier range */
    bool widened; /* to the whole pages that the checksums are of */
} range_use;

typedef struct sample_reader {
    const emlio_catalog *catalog;
    emlio_fd_cache *fds;
    emlio_buffer_pool *pool;
    emlio_request *request;
    emlio_read_log *log;
    emlio_watch watch;
    emlio_read_plan plan;
    emlio_error *err;

    round_read round[ROUND_READS];
    size_t count, descriptors;
    EMLIO_VEC(emlio_range) ranges;
    EMLIO_VEC(range_use) uses;
    emlio_buffer *pages;         /* what the widened ranges are read into */
    const emlio_object *current; /* its version was right after this round's reads */
    emlio_stat now;              /* and this was its state */
    emlio_error unreadable;      /* a store's own reason, as for an archived object */
} sample_reader;

static bool on_store_event(void *context, const emlio_event *event)
{
    const sample_reader *r = context;
    if (event->kind == EMLIO_EVENT_PROGRESS)
        atomic_fetch_add(&r->log->progress, 1);
    if (event->kind == EMLIO_EVENT_WARNING) {
        pthread_mutex_lock(&r->log->lock);
        r->log->failures++;
        emlio_error_set(&r->log->last_failure, EMLIO_ESOURCE, "%s", event->text);
        pthread_mutex_unlock(&r->log->lock);
    }
    return !atomic_load(&r->request->canceled);
}

static emlio_shard_file *file_of(const sample_reader *r, const emlio_sample *sample)
{
    return r->catalog->files.items[sample->shard];
}

static bool make_plan(sample_reader *r, const emlio_sample *sample)
{
    return emlio_read_plan_make(&r->plan, &file_of(r, sample)->index, sample->record,
                                r->request->selection);
}

/* Replaces the sample's buffer with one of its own. */
static bool allocate(const sample_reader *r, emlio_sample *sample, size_t size)
{
    emlio_buffer_release(sample->buffer);
    sample->buffer = emlio_buffer_pool_take(r->pool, size);
    sample->data = sample->buffer ? emlio_buffer_data(sample->buffer) : NULL;
    sample->size = (uint32_t)size;
    return sample->buffer != NULL;
}

static emlio_status mark_damaged(const sample_reader *r, emlio_sample *sample, emlio_span key,
                                 const char *reason)
{
    const emlio_shard_file *file = file_of(r, sample);
    if (!emlio_decompressed_copy_is_intact(file))
        return emlio_fail(
            r->err, EMLIO_ESOURCE,
            "%s: its decoded copy %s has been deleted or changed: open the dataset again",
            file->name, file->copy);
    if (!allocate(r, sample, key.size + strlen(reason) + 2))
        return emlio_fail_memory(r->err);
    sample->size--;
    memcpy(sample->data, key.data, key.size);
    sample->data[key.size] = '\0';
    memcpy(sample->data + key.size + 1, reason, strlen(reason) + 1);
    sample->crc = emlio_crc32c(0, sample->data, sample->size);
    sample->damaged = true;
    return EMLIO_OK;
}

/* Sets `*damage` unless the range's file is as it was listed. */
static emlio_status check_version(sample_reader *r, size_t number, const char **damage)
{
    const range_use *use = &r->uses.items[number];
    emlio_object *object = r->ranges.items[number].object;
    if (object == r->current)
        return EMLIO_OK;
    r->current = NULL;
    emlio_status rc = emlio_object_restat(object, &r->watch, &r->now, &r->unreadable);
    if (rc == EMLIO_EDATA)
        *damage = r->unreadable.message;
    else if (rc != EMLIO_OK)
        return emlio_fail_as(r->err, &r->unreadable);
    else if (r->now.kind != EMLIO_ENTRY_FILE)
        *damage = "it has gone, or is not a regular file";
    else if (!emlio_shard_has_version(use->file, &r->now, &use->piece.stored))
        *damage = CHANGED;
    else
        r->current = object;
    return EMLIO_OK;
}

/* A record that is forwarded need only be all there, since its receiver checks the CRC. */
static bool passes(const sample_reader *r, const emlio_sample *sample, const emlio_range *range)
{
    return range->got == sample->size &&
           ((r->request->forwarding && r->request->selection->whole) ||
            emlio_crc32c(0, sample->data, sample->size) == sample->crc);
}

static emlio_status explain_bad_record(sample_reader *r, const round_read *read,
                                       const char **damage)
{
    const char *cause = NULL;
    emlio_status rc = check_version(r, read->first, &cause);
    if (cause == r->unreadable.message)
        *damage = cause;
    else if (r->ranges.items[read->first].got < read->sample->size)
        *damage = cause ? "the record is cut short: " CHANGED : "the record is cut short";
    else if (cause)
        *damage = "the record fails its CRC: " CHANGED;
    else if (!read->file->index.container->file_has_crcs && read->file->store->caps.ctime)
        *damage = FAILS_CRC "; if the file was rewritten with its old mtime on purpose, `touch` it";
    else
        *damage = FAILS_CRC;
    return rc;
}

static emlio_status check_record(sample_reader *r, const round_read *read, const char **damage)
{
    emlio_sample *sample = read->sample;
    if (read->first == read->end) {
        *damage = sample->crc == 0 ? NULL : "the empty record fails its CRC";
        return EMLIO_OK;
    }
    emlio_range *range = &r->ranges.items[read->first];
    if (!passes(r, sample, range)) {
        emlio_status rc = emlio_store_read(range, 1, &r->watch, NULL, r->err);
        if (rc != EMLIO_OK) {
            emlio_error_prefix(r->err, "%s", read->file->path);
            return rc;
        }
        if (!passes(r, sample, range))
            return explain_bad_record(r, read, damage);
    }
    const emlio_selection *selection = r->request->selection;
    if (!selection->whole && emlio_shard_format(read->file)->encoding->narrow) {
        sample->size = (uint32_t)emlio_shard_format(read->file)
                           ->encoding->narrow(selection, sample->data, sample->size);
        sample->crc = emlio_crc32c(0, sample->data, sample->size);
    }
    return EMLIO_OK;
}

/* Whether no earlier range of this round has shown the shard's bytes to be unchanged. */
static bool is_first_of_shard(const sample_reader *r, const round_read *read, size_t number)
{
    for (const round_read *other = r->round; other < read; other++)
        if (other->file == read->file && other->first < other->end && !other->sample->damaged)
            return false;
    return number == read->first;
}

/* The range's file is the current one. Clears `*summed` unless it passes checksums. */
static emlio_status check_content(sample_reader *r, const round_read *read, size_t number,
                                  bool *summed, const char **damage)
{
    const emlio_range *range = &r->ranges.items[number];
    const range_use *use = &r->uses.items[number];
    emlio_span bytes = {range->into, range->size};
    emlio_verdict verdict = EMLIO_UNCHECKED;
    if (use->widened)
        verdict = emlio_checksums_check_pages(read->checksums, range->offset, bytes);
    else if (read->checksums && !read->file->index.container->page_checksums)
        verdict = emlio_checksums_check_member(read->checksums, read->sample->record,
                                               use->piece.member, bytes);
    *summed &= verdict == EMLIO_PASSED;
    bool touched = emlio_shard_is_touched(read->file, &r->now);
    if (verdict == EMLIO_FAILED)
        *damage = touched ? "it fails its checksum: " CHANGED
                          : "it fails its checksum: the file is damaged, or has been rewritten "
                            "with its old mtime; if that was meant, `touch` it";
    if (verdict != EMLIO_UNCHECKED)
        return EMLIO_OK;
    bool same = true;
    emlio_status rc = EMLIO_OK;
    if (touched)
        rc =
            emlio_identity_check_touch(read->file, range->object, r->now, &r->watch, &same, r->err);
    else if (emlio_shard_is_unversioned(read->file) && is_first_of_shard(r, read, number))
        rc = emlio_identity_compare(read->file, range->object, &r->watch, &same, r->err);
    if (!same)
        *damage = CHANGED;
    return rc;
}

/* An error names the sample by its key, which may be the name of another of its files. */
static emlio_status blame_range(const sample_reader *r, const round_read *read, size_t number,
                                const char *damage)
{
    emlio_span path = r->uses.items[number].piece.stored.path;
    emlio_error reason;
    emlio_error_set(&reason, EMLIO_EDATA, "%s", damage);
    if (path.size > 0 && !emlio_shard_format(read->file)->is_class &&
        !emlio_span_equal(path, read->key))
        emlio_error_prefix(&reason, "%.*s", (int)path.size, (const char *)path.data);
    return mark_damaged(r, read->sample, read->key, reason.message);
}

static emlio_status check_pieces(sample_reader *r, const round_read *read)
{
    bool summed = true;
    for (size_t i = read->first; i < read->end; i++) {
        const emlio_range *range = &r->ranges.items[i];
        const range_use *use = &r->uses.items[i];
        const char *damage = range->got < range->size ? CHANGED : NULL;
        emlio_status rc = check_version(r, i, &damage);
        if (rc == EMLIO_OK && !damage)
            rc = check_content(r, read, i, &summed, &damage);
        if (rc != EMLIO_OK)
            return rc;
        if (damage)
            return blame_range(r, read, i, damage);
        if (use->widened)
            memcpy(use->into, range->into + (use->piece.stored.offset - range->offset),
                   use->piece.stored.size);
    }
    emlio_sample *sample = read->sample;
    sample->checksum = summed ? emlio_checksums_digest(read->checksums) : 0;
    sample->crc = emlio_crc32c(0, sample->data, sample->size);
    return EMLIO_OK;
}

static emlio_status check(sample_reader *r, const round_read *read)
{
    if (!emlio_shard_format(read->file)->has_crcs)
        return check_pieces(r, read);
    const char *damage = NULL;
    emlio_status rc = check_record(r, read, &damage);
    return rc == EMLIO_OK && damage ? mark_damaged(r, read->sample, read->key, damage) : rc;
}

static bool allocate_pages(sample_reader *r)
{
    size_t size = 0;
    for (size_t i = 0; i < r->ranges.count; i++)
        size += r->uses.items[i].widened ? r->ranges.items[i].size : 0;
    if (size == 0)
        return true;
    r->pages = emlio_buffer_pool_take(r->pool, size);
    for (size_t i = r->ranges.count; r->pages && i-- > 0;) {
        if (r->uses.items[i].widened) {
            size -= r->ranges.items[i].size;
            r->ranges.items[i].into = emlio_buffer_data(r->pages) + size;
        }
    }
    return r->pages != NULL;
}

static emlio_status read_round(sample_reader *r)
{
    if (atomic_load(&r->request->canceled))
        return emlio_fail(r->err, EMLIO_ECANCELED, "canceled");
    if (!allocate_pages(r))
        return emlio_fail_memory(r->err);
    size_t failed = 0;
    emlio_status rc =
        emlio_store_read(r->ranges.items, r->ranges.count, &r->watch, &failed, r->err);
    const round_read *read = r->round;
    if (rc != EMLIO_OK) {
        while (read->end <= failed)
            read++;
        emlio_error_prefix(r->err, "%s%s%.*s", read->file->path, read->key.size ? ": " : "",
                           (int)read->key.size, (const char *)read->key.data);
    }
    for (; read < r->round + r->count && rc == EMLIO_OK; read++)
        rc = check(r, read);
    return rc;
}

static void drop_ranges(sample_reader *r, size_t first)
{
    for (size_t i = first; i < r->ranges.count; i++) {
        if (r->uses.items[i].opened) {
            r->descriptors -= r->ranges.items[i].object->store->caps.descriptors;
            emlio_object_close(r->ranges.items[i].object);
        }
    }
    r->ranges.count = r->uses.count = first;
}

static emlio_status finish_round(sample_reader *r)
{
    emlio_status rc = read_round(r);
    drop_ranges(r, 0);
    r->count = 0;
    r->current = NULL;
    emlio_buffer_release(r->pages);
    r->pages = NULL;
    atomic_fetch_add(&r->log->progress, 1);
    return rc;
}

/* The ranges of one shard file share an object, so that a remote store can merge them. */
static emlio_object *find_open(const sample_reader *r, const round_read *read)
{
    if (emlio_shard_format(read->file)->file_per_sample)
        return NULL;
    emlio_object *object = emlio_fd_cache_get(r->fds, read->sample->shard);
    for (size_t i = r->ranges.count; !object && i-- > 0;)
        if (r->uses.items[i].file == read->file)
            object = r->ranges.items[i].object;
    return object;
}

static emlio_status add_range(sample_reader *r, const round_read *read, const emlio_piece *piece,
                              uint8_t *into, emlio_error *err)
{
    range_use use = {.file = read->file, .piece = *piece, .into = into};
    emlio_range range = {.object = find_open(r, read),
                         .offset = piece->stored.offset,
                         .size = piece->stored.size,
                         .into = into};
    uint64_t end = range.offset + range.size, file_size = emlio_shard_data_size(read->file);
    if (read->checksums && read->file->index.container->page_checksums && range.size > 0 &&
        range.offset < end && end <= file_size) {
        use.widened = true;
        end = emlio_div_up(end, EMLIO_CHECKSUM_PAGE) * EMLIO_CHECKSUM_PAGE;
        range.offset -= range.offset % EMLIO_CHECKSUM_PAGE;
        range.size = EMLIO_MIN(end, file_size) - range.offset;
    }
    if (!EMLIO_VEC_PUSH(&r->uses, use) || !EMLIO_VEC_PUSH(&r->ranges, range))
        return emlio_fail_memory(err);
    if (range.object)
        return EMLIO_OK;
    size_t last = r->ranges.count - 1;
    emlio_status rc =
        emlio_shard_open(read->file, &piece->stored, &r->ranges.items[last].object, err);
    if (rc != EMLIO_OK)
        return rc;
    r->uses.items[last].opened = true;
    r->descriptors += r->ranges.items[last].object->store->caps.descriptors;
    return EMLIO_OK;
}

/* Has the pieces read into the sample's data, one after the other, by the end of the round. */
static emlio_status add_read(sample_reader *r, emlio_sample *sample, emlio_span key,
                             const emlio_piece *pieces, size_t count)
{
    emlio_shard_file *file = file_of(r, sample);
    round_read *read = &r->round[r->count];
    *read = (round_read){sample, file, emlio_checksums_of(file), key, .first = r->ranges.count};
    emlio_error failure;
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0, at = 0; i < count && rc == EMLIO_OK; at += pieces[i++].stored.size) {
        if (pieces[i].stored.data)
            memcpy(sample->data + at, pieces[i].stored.data, pieces[i].stored.size);
        else
            rc = add_range(r, read, &pieces[i], sample->data ? sample->data + at : NULL, &failure);
    }
    if (rc == EMLIO_OK) {
        read->end = r->ranges.count;
        bool full = ++r->count == ROUND_READS || r->ranges.count >= ROUND_READS ||
                    (r->descriptors > 0 && r->descriptors >= emlio_fd_cache_allowance(r->fds));
        return full ? finish_round(r) : EMLIO_OK;
    }
    drop_ranges(r, read->first);
    if (rc == EMLIO_EDATA)
        return mark_damaged(r, sample, key, failure.message);
    if (rc != EMLIO_ENOMEM || r->descriptors == 0)
        return emlio_fail_as(r->err, &failure);
    /* The process may have run out of descriptors because of those that this round holds. */
    rc = finish_round(r);
    return rc == EMLIO_OK ? add_read(r, sample, key, pieces, count) : rc;
}

/* A range of a shard that payloads are extracted from. */
typedef struct shared_block {
    emlio_piece piece; /* its codec is NULL once it has been decompressed */
    emlio_sample bytes;
    const emlio_sample *last_user;
} shared_block;

/* The samples are taken in their files' order, so that a block is freed soon after it is read. */
typedef struct extraction {
    EMLIO_VEC(emlio_sample *) samples;
    EMLIO_VEC(shared_block) blocks; /* in the order of their first use */
    emlio_hashmap numbers;          /* of the blocks, from 1 */
    size_t read;                    /* how many of them have been */
    EMLIO_VEC(emlio_span) inputs;
    emlio_bytes payload;
} extraction;

/* Adds the block if it is new. NULL if memory runs out. */
static shared_block *find_block(extraction *x, uint32_t shard, const emlio_piece *piece)
{
    uint64_t key =
        emlio_hash_number(emlio_hash_number(shard, piece->stored.offset), piece->stored.size);
    for (uint64_t number; (number = emlio_hashmap_get(&x->numbers, key).number); key++) {
        shared_block *block = &x->blocks.items[number - 1];
        if (block->bytes.shard == shard && block->piece.stored.offset == piece->stored.offset &&
            block->piece.stored.size == piece->stored.size)
            return block;
    }
    if (!EMLIO_VEC_PUSH(&x->blocks, (shared_block){*piece, .bytes.shard = shard}) ||
        !emlio_hashmap_put(&x->numbers, key, (emlio_hashmap_value){.number = x->blocks.count}))
        return NULL;
    return &x->blocks.items[x->blocks.count - 1];
}

static emlio_status read_more_blocks(sample_reader *r, extraction *x)
{
    emlio_status rc = EMLIO_OK;
    for (uint64_t bytes = 0;
         x->read < x->blocks.count && bytes < ROUND_BLOCK_BYTES && rc == EMLIO_OK;) {
        shared_block *block = &x->blocks.items[x->read++];
        uint64_t size = EMLIO_MAX(block->piece.stored.size, block->piece.plain_size);
        bytes += block->piece.stored.size;
        if (size > emlio_limit(EMLIO_LIMIT_RECORD)) {
            emlio_error excess;
            emlio_error_set_limit(&excess, EMLIO_EDATA, EMLIO_LIMIT_RECORD,
                                  "its block of %" PRIu64 " bytes is", size);
            rc = mark_damaged(r, &block->bytes, emlio_span_of(""), excess.message);
        } else if (allocate(r, &block->bytes, block->piece.stored.size)) {
            rc = add_read(r, &block->bytes, emlio_span_of(""), &block->piece, 1);
        } else {
            rc = emlio_fail_memory(r->err);
        }
    }
    return rc == EMLIO_OK ? finish_round(r) : rc;
}

static emlio_status decompress(const sample_reader *r, shared_block *block)
{
    const emlio_codec *codec = block->piece.codec;
    emlio_sample *bytes = &block->bytes, stored = *bytes;
    if (!codec || bytes->damaged)
        return EMLIO_OK;
    block->piece.codec = NULL;
    bytes->buffer = NULL;
    emlio_error failure;
    emlio_status rc;
    if (allocate(r, bytes, block->piece.plain_size))
        rc = emlio_decompress_into(codec, emlio_sample_payload(&stored), bytes->data, bytes->size,
                                   &failure);
    else
        rc = emlio_fail_memory(&failure);
    emlio_buffer_release(stored.buffer);
    if (rc == EMLIO_OK)
        return EMLIO_OK;
    if (rc != EMLIO_EDATA)
        return emlio_fail(r->err, rc, "%s", failure.message);
    emlio_error_prefix(&failure, "the block at offset %" PRIu64, block->piece.stored.offset);
    return mark_damaged(r, bytes, emlio_span_of(""), failure.message);
}

/* The plan is the sample's. */
static emlio_status extract(sample_reader *r, extraction *x, emlio_sample *sample)
{
    x->inputs.count = x->payload.size = 0;
    uint64_t checksum = emlio_checksums_digest(emlio_checksums_of(file_of(r, sample)));
    EMLIO_VEC_EACH (piece, &r->plan.pieces) {
        shared_block *block = find_block(x, sample->shard, piece);
        emlio_status rc = EMLIO_OK;
        while (rc == EMLIO_OK && block >= x->blocks.items + x->read)
            rc = read_more_blocks(r, x);
        if (rc == EMLIO_OK)
            rc = decompress(r, block);
        if (rc != EMLIO_OK)
            return rc;
        if (block->bytes.damaged)
            return mark_damaged(r, sample, r->plan.key, (const char *)block->bytes.data + 1);
        checksum = block->bytes.checksum ? checksum : 0;
        if (!EMLIO_VEC_PUSH(&x->inputs, emlio_sample_payload(&block->bytes)))
            return emlio_fail_memory(r->err);
    }
    const emlio_index *index = &file_of(r, sample)->index;
    emlio_error failure;
    emlio_status rc = index->container->extract(index, sample->record, r->request->selection,
                                                x->inputs.items, &x->payload, &failure);
    if (rc == EMLIO_OK && x->payload.size > emlio_limit(EMLIO_LIMIT_RECORD))
        rc = emlio_fail_limit(&failure, EMLIO_LIMIT_RECORD, "a sample of %zu bytes is",
                              x->payload.size);
    if (rc == EMLIO_EDATA)
        return mark_damaged(r, sample, r->plan.key, failure.message);
    if (rc != EMLIO_OK)
        return emlio_fail_as(r->err, &failure);
    if (x->payload.failed || !allocate(r, sample, x->payload.size))
        return emlio_fail_memory(r->err);
    if (sample->size > 0)
        memcpy(sample->data, x->payload.data, sample->size);
    sample->crc = emlio_crc32c(0, sample->data, sample->size);
    sample->checksum = checksum;
    return EMLIO_OK;
}

static int by_position(const void *left, const void *right)
{
    const emlio_sample *a = *(emlio_sample *const *)left, *b = *(emlio_sample *const *)right;
    return a->shard != b->shard ? EMLIO_COMPARE(a->shard, b->shard)
                                : EMLIO_COMPARE(a->record, b->record);
}

static emlio_status extract_all(sample_reader *r, extraction *x)
{
    EMLIO_VEC_SORT(&x->samples, by_position);
    EMLIO_VEC_EACH (sample, &x->samples) {
        if (!make_plan(r, *sample))
            return emlio_fail_memory(r->err);
        EMLIO_VEC_EACH (piece, &r->plan.pieces) {
            shared_block *block = find_block(x, (*sample)->shard, piece);
            if (!block)
                return emlio_fail_memory(r->err);
            block->last_user = *sample;
        }
    }
    EMLIO_VEC_EACH (sample, &x->samples) {
        emlio_status rc =
            make_plan(r, *sample) ? extract(r, x, *sample) : emlio_fail_memory(r->err);
        if (rc != EMLIO_OK)
            return rc;
        EMLIO_VEC_EACH (piece, &r->plan.pieces) {
            shared_block *block = find_block(x, (*sample)->shard, piece);
            if (block->last_user == *sample)
                emlio_samples_release(&block->bytes, 1);
        }
    }
    /* The plans only estimated the sizes, so the answer may have come out too long. */
    emlio_request *request = r->request;
    uint32_t kept = 0;
    for (uint64_t bytes = 0; kept < request->answered && !emlio_request_has_enough(request, bytes);)
        bytes += request->items[kept++].size;
    emlio_samples_release(request->items + kept, request->answered - kept);
    request->answered = kept;
    return EMLIO_OK;
}

static void free_extraction(extraction *x)
{
    EMLIO_VEC_EACH (block, &x->blocks)
        emlio_buffer_release(block->bytes.buffer);
    free(x->samples.items);
    free(x->blocks.items);
    free(x->inputs.items);
    emlio_hashmap_free(&x->numbers);
    emlio_bytes_free(&x->payload);
}

/* Decides how many samples to answer. Those that are read straight into their payloads share one
 * buffer, unless they are to stay in their files. */
static emlio_status lay_out(sample_reader *r, extraction *x)
{
    emlio_request *request = r->request;
    bool may_stay = request->forwarding && request->selection->whole;
    uint64_t total = 0, in_memory = 0;
    while (request->answered < request->count && !emlio_request_has_enough(request, total)) {
        emlio_sample *sample = &request->items[request->answered++];
        bool planned = make_plan(r, sample);
        emlio_sample_describe(sample, &r->plan);
        if (!planned || (r->plan.extract && !EMLIO_VEC_PUSH(&x->samples, sample)))
            return emlio_fail_memory(r->err);
        if (may_stay && sample->size >= EMLIO_SENDFILE_BYTES &&
            emlio_shard_format(file_of(r, sample))->has_crcs) {
            const emlio_object *object = emlio_fd_cache_get(r->fds, sample->shard);
            sample->fd = object ? object->fd : -1;
        }
        total += r->plan.size;
        in_memory += sample->fd < 0 ? sample->size : 0;
    }
    emlio_buffer *buffer = emlio_buffer_pool_take(r->pool, in_memory);
    if (!buffer)
        return emlio_fail_memory(r->err);
    uint8_t *next = emlio_buffer_data(buffer);
    for (emlio_sample *sample = request->items; sample < request->items + request->answered;
         sample++) {
        if (sample->fd < 0) {
            sample->buffer = emlio_buffer_retain(buffer);
            sample->data = next;
            next += sample->size;
        }
    }
    emlio_buffer_release(buffer);
    return EMLIO_OK;
}

static emlio_status answer(sample_reader *r, extraction *x)
{
    emlio_status rc = lay_out(r, x);
    for (uint32_t i = 0; i < r->request->answered && rc == EMLIO_OK; i++) {
        emlio_sample *sample = &r->request->items[i];
        if (!make_plan(r, sample))
            return emlio_fail_memory(r->err);
        if (!r->plan.extract)
            rc = add_read(r, sample, r->plan.key, r->plan.pieces.items, r->plan.pieces.count);
    }
    if (rc == EMLIO_OK)
        rc = finish_round(r);
    return rc == EMLIO_OK && x->samples.count > 0 ? extract_all(r, x) : rc;
}

emlio_status emlio_read_samples(const emlio_catalog *catalog, emlio_fd_cache *fds,
                                emlio_buffer_pool *pool, emlio_request *request,
                                emlio_read_log *log, emlio_error *err)
{
    sample_reader r = {catalog, fds, pool, request, log, {on_store_event, &r}, .err = err};
    extraction x = {0};
    emlio_status rc = answer(&r, &x);
    drop_ranges(&r, 0);
    free(r.ranges.items);
    free(r.uses.items);
    emlio_read_plan_free(&r.plan);
    free_extraction(&x);
    return rc;
}
