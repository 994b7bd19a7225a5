/* A record is checked against the CRC in the index, so bytes of a rewritten shard can never pass.
 * For other samples, the file's version is checked after they have been read, and then their
 * checksums if those exist. If not, the file's ctime has to show a rewrite. */
#include "source/read_round.h"

#include "dataset/decompressed_copy.h"
#include "dataset/identity.h"

#define CHANGED "the file has changed since the dataset was opened"
#define FAILS_CRC "the record is damaged: its payload fails its CRC"

static bool on_store_event(void *context, const emlio_event *event)
{
    const emlio_round *r = context;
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

/* Member by member, since clearing the arrays would slow small requests. */
void emlio_round_begin(emlio_round *r, const emlio_catalog *catalog, emlio_fd_cache *fds,
                       emlio_buffer_pool *pool, emlio_request *request, emlio_read_log *log,
                       emlio_error *err)
{
    r->catalog = catalog;
    r->fds = fds;
    r->pool = pool;
    r->request = request;
    r->log = log;
    r->err = err;
    r->watch = (emlio_watch){on_store_event, r};
    r->count = r->range_count = r->descriptors = 0;
    r->pages = NULL;
    r->current = NULL;
}

bool emlio_round_allocate(const emlio_round *r, emlio_sample *sample, size_t size)
{
    emlio_buffer_release(sample->buffer);
    sample->buffer = emlio_buffer_pool_take(r->pool, size);
    sample->data = sample->buffer ? emlio_buffer_data(sample->buffer) : NULL;
    sample->size = (uint32_t)size;
    return sample->buffer != NULL;
}

emlio_status emlio_round_mark_damaged(const emlio_round *r, emlio_sample *sample, emlio_span key,
                                      const char *reason)
{
    const emlio_shard_file *file = r->catalog->files.items[sample->shard];
    if (!emlio_decompressed_copy_is_intact(file))
        return emlio_fail(
            r->err, EMLIO_ESOURCE,
            "%s: its decoded copy %s has been deleted or changed: open the dataset again",
            file->name, file->copy);
    if (!emlio_round_allocate(r, sample, key.size + strlen(reason) + 2))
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
static emlio_status check_version(emlio_round *r, size_t number, const char **damage)
{
    const emlio_range_use *use = &r->uses[number];
    emlio_object *object = r->ranges[number].object;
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
static bool passes(const emlio_round *r, const emlio_sample *sample, const emlio_range *range)
{
    return range->got == sample->size &&
           ((r->request->forwarding && r->request->selection->whole) ||
            emlio_crc32c(0, sample->data, sample->size) == sample->crc);
}

static emlio_status explain_bad_record(emlio_round *r, const emlio_round_read *read,
                                       const char **damage)
{
    const char *cause = NULL;
    emlio_status rc = check_version(r, read->first, &cause);
    if (cause == r->unreadable.message)
        *damage = cause;
    else if (r->ranges[read->first].got < read->sample->size)
        *damage = cause ? "the record is cut short: " CHANGED : "the record is cut short";
    else if (cause)
        *damage = "the record fails its CRC: " CHANGED;
    else if (!read->file->index.container->file_has_crcs && read->file->store->caps.ctime)
        *damage = FAILS_CRC "; if the file was rewritten with its old mtime on purpose, `touch` it";
    else
        *damage = FAILS_CRC;
    return rc;
}

static emlio_status check_record(emlio_round *r, const emlio_round_read *read, const char **damage)
{
    emlio_sample *sample = read->sample;
    if (read->first == read->end) {
        *damage = sample->crc == 0 ? NULL : "the empty record fails its CRC";
        return EMLIO_OK;
    }
    emlio_range *range = &r->ranges[read->first];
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
    const emlio_encoding *encoding = emlio_shard_format(read->file)->encoding;
    if (!selection->whole && encoding->narrow) {
        sample->size = (uint32_t)encoding->narrow(selection, sample->data, sample->size);
        sample->crc = emlio_crc32c(0, sample->data, sample->size);
    }
    return EMLIO_OK;
}

/* Whether no earlier range of this round has shown the shard's bytes to be unchanged. */
static bool is_first_of_shard(const emlio_round *r, const emlio_round_read *read, size_t number)
{
    for (const emlio_round_read *other = r->reads; other < read; other++)
        if (other->file == read->file && other->first < other->end && !other->sample->damaged)
            return false;
    return number == read->first;
}

/* The range's file is the current one. Clears `*summed` unless it passes checksums. */
static emlio_status check_content(emlio_round *r, const emlio_round_read *read, size_t number,
                                  bool *summed, const char **damage)
{
    const emlio_range *range = &r->ranges[number];
    const emlio_range_use *use = &r->uses[number];
    emlio_shard_file *file = read->file;
    emlio_span bytes = {range->into, range->size};
    emlio_verdict verdict = EMLIO_UNCHECKED;
    if (use->widened)
        verdict = emlio_checksums_check_pages(read->checksums, range->offset, bytes);
    else if (read->checksums && !file->index.container->page_checksums)
        verdict = emlio_checksums_check_member(read->checksums, read->sample->record,
                                               use->piece.member, bytes);
    *summed &= verdict == EMLIO_PASSED;
    bool touched = emlio_shard_is_touched(file, &r->now);
    if (verdict == EMLIO_FAILED)
        *damage = touched ? "it fails its checksum: " CHANGED
                          : "it fails its checksum: the file is damaged, or has been rewritten "
                            "with its old mtime; if that was meant, `touch` it";
    if (verdict != EMLIO_UNCHECKED)
        return EMLIO_OK;
    bool same = true;
    emlio_status rc = EMLIO_OK;
    if (touched)
        rc = emlio_identity_check_touch(file, range->object, r->now, &r->watch, &same, r->err);
    else if (emlio_shard_is_unversioned(file) && is_first_of_shard(r, read, number))
        rc = emlio_identity_compare(file, range->object, &r->watch, &same, r->err);
    if (!same)
        *damage = CHANGED;
    return rc;
}

/* An error names the sample by its key, which may be the name of another of its files. */
static emlio_status blame_range(const emlio_round *r, const emlio_round_read *read, size_t number,
                                const char *damage)
{
    emlio_span path = r->uses[number].piece.stored.path;
    emlio_error reason;
    emlio_error_set(&reason, EMLIO_EDATA, "%s", damage);
    if (path.size > 0 && !emlio_shard_format(read->file)->is_class &&
        !emlio_span_equal(path, read->key))
        emlio_error_prefix(&reason, "%.*s", (int)path.size, (const char *)path.data);
    return emlio_round_mark_damaged(r, read->sample, read->key, reason.message);
}

static emlio_status check_pieces(emlio_round *r, const emlio_round_read *read)
{
    bool summed = true;
    for (size_t i = read->first; i < read->end; i++) {
        const emlio_range *range = &r->ranges[i];
        const emlio_range_use *use = &r->uses[i];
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

static emlio_status check(emlio_round *r, const emlio_round_read *read)
{
    if (!emlio_shard_format(read->file)->has_crcs)
        return check_pieces(r, read);
    const char *damage = NULL;
    emlio_status rc = check_record(r, read, &damage);
    return rc == EMLIO_OK && damage ? emlio_round_mark_damaged(r, read->sample, read->key, damage)
                                    : rc;
}

static bool allocate_pages(emlio_round *r)
{
    size_t size = 0;
    for (size_t i = 0; i < r->range_count; i++)
        size += r->uses[i].widened ? r->ranges[i].size : 0;
    if (size == 0)
        return true;
    r->pages = emlio_buffer_pool_take(r->pool, size);
    for (size_t i = r->range_count; r->pages && i-- > 0;) {
        if (r->uses[i].widened) {
            size -= r->ranges[i].size;
            r->ranges[i].into = emlio_buffer_data(r->pages) + size;
        }
    }
    return r->pages != NULL;
}

static emlio_status read_round(emlio_round *r)
{
    if (atomic_load(&r->request->canceled))
        return emlio_fail(r->err, EMLIO_ECANCELED, "canceled");
    if (!allocate_pages(r))
        return emlio_fail_memory(r->err);
    size_t failed = 0;
    emlio_status rc = emlio_store_read(r->ranges, r->range_count, &r->watch, &failed, r->err);
    const emlio_round_read *read = r->reads;
    if (rc != EMLIO_OK) {
        while (read->end <= failed)
            read++;
        emlio_error_prefix(r->err, "%s%s%.*s", read->file->path, read->key.size ? ": " : "",
                           (int)read->key.size, (const char *)read->key.data);
    }
    for (; read < r->reads + r->count && rc == EMLIO_OK; read++)
        rc = check(r, read);
    return rc;
}

void emlio_round_drop(emlio_round *r, size_t first)
{
    for (size_t i = first; i < r->range_count; i++) {
        if (r->uses[i].opened) {
            r->descriptors -= r->ranges[i].object->store->caps.descriptors;
            emlio_object_close(r->ranges[i].object);
        }
    }
    r->range_count = first;
}

emlio_status emlio_round_finish(emlio_round *r)
{
    emlio_status rc = read_round(r);
    emlio_round_drop(r, 0);
    r->count = 0;
    r->current = NULL;
    emlio_buffer_release(r->pages);
    r->pages = NULL;
    atomic_fetch_add(&r->log->progress, 1);
    return rc;
}

/* The ranges of one shard file share an object, so that a remote store can merge them. */
static emlio_object *find_open(const emlio_round *r, const emlio_round_read *read)
{
    if (emlio_shard_format(read->file)->file_per_sample)
        return NULL;
    emlio_object *object = emlio_fd_cache_get(r->fds, read->sample->shard);
    for (size_t i = r->range_count; !object && i-- > 0;)
        if (r->uses[i].file == read->file)
            object = r->ranges[i].object;
    return object;
}

static emlio_status add_range(emlio_round *r, const emlio_round_read *read,
                              const emlio_piece *piece, uint8_t *into, emlio_error *err)
{
    emlio_range_use use = {.file = read->file, .piece = *piece, .into = into};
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
    if (!range.object) {
        emlio_status rc = emlio_shard_open(read->file, &piece->stored, &range.object, err);
        if (rc != EMLIO_OK)
            return rc;
        use.opened = true;
        r->descriptors += range.object->store->caps.descriptors;
    }
    r->uses[r->range_count] = use;
    r->ranges[r->range_count++] = range;
    return EMLIO_OK;
}

emlio_status emlio_round_add(emlio_round *r, emlio_sample *sample, emlio_span key,
                             const emlio_piece *pieces, size_t count)
{
    if (count > EMLIO_MAX_PIECES)
        return emlio_fail(r->err, EMLIO_EINVAL, "a sample has over %d pieces", EMLIO_MAX_PIECES);
    emlio_shard_file *file = r->catalog->files.items[sample->shard];
    emlio_round_read *read = &r->reads[r->count];
    *read =
        (emlio_round_read){sample, file, emlio_checksums_of(file), key, .first = r->range_count};
    emlio_error failure;
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0, at = 0; i < count && rc == EMLIO_OK; at += pieces[i++].stored.size) {
        uint8_t *into = sample->data ? sample->data + at : NULL;
        if (!pieces[i].stored.data)
            rc = add_range(r, read, &pieces[i], into, &failure);
        else if (into)
            memcpy(into, pieces[i].stored.data, pieces[i].stored.size);
    }
    if (rc == EMLIO_OK) {
        read->end = r->range_count;
        bool full = ++r->count == EMLIO_ROUND_READS || r->range_count >= EMLIO_ROUND_READS ||
                    (r->descriptors > 0 && r->descriptors >= emlio_fd_cache_allowance(r->fds));
        return full ? emlio_round_finish(r) : EMLIO_OK;
    }
    emlio_round_drop(r, read->first);
    if (rc == EMLIO_EDATA)
        return emlio_round_mark_damaged(r, sample, key, failure.message);
    if (rc != EMLIO_ENOMEM || r->descriptors == 0)
        return emlio_fail_as(r->err, &failure);
    /* The process may have run out of descriptors because of those that this round holds. */
    rc = emlio_round_finish(r);
    return rc == EMLIO_OK ? emlio_round_add(r, sample, key, pieces, count) : rc;
}
