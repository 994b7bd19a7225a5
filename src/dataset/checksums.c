#include "dataset/checksums.h"

#include <unistd.h>

#include "base/files.h"
#include "base/hashmap.h"
#include "base/watch.h"
#include "dataset/checksum_file.h"
#include "dataset/shard_reader.h"

/* Files with page checksums have a small index, and may hold terabytes. Beyond this much for the
 * process, their entries stay in their files. */
#define PAGE_ENTRY_BYTES (64 * EMLIO_MIB)
#define BUFFER_BYTES (2 * EMLIO_MIB)

enum {
    ENTRIES_PER_READ = 256,
    TRIALS = 8 /* samples or pages that tell a rewrite from bit rot */
};

struct emlio_checksums {
    emlio_checksum_header header;
    uint32_t *entries; /* NULL if they stay in the file at `path` */
    uint64_t *firsts;  /* each sample's first entry; NULL if all have `stride` of them */
    uint64_t stride;
    char *path;
    atomic_bool lost, vetted; /* that file is gone or damaged; it was found valid */
    uint64_t charged;         /* against PAGE_ENTRY_BYTES */
    emlio_checksums *earlier; /* which a reader may still be using */
};

static atomic_uint_fast64_t page_entry_bytes;

/* An entry is 0 while it is not known. */
static uint32_t entry_of(uint32_t crc)
{
    return crc ? crc : 1;
}

typedef struct checksum_scan {
    const emlio_shard_file *file;
    const emlio_watch *watch;
    uint8_t *buffer;
    size_t count, used;
    emlio_segment segments[EMLIO_MAX_SEGMENTS];
    uint32_t *entries[EMLIO_MAX_SEGMENTS]; /* for each that is the last of its member */
    uint32_t crc;                          /* of the member so far */
    bool unread;                           /* some of it is */
} checksum_scan;

uint64_t emlio_checksum_units(const emlio_shard_file *file)
{
    return file->index.container->page_checksums
               ? emlio_div_up(emlio_shard_data_size(file), EMLIO_CHECKSUM_PAGE)
               : file->index.count;
}

static emlio_status read_segments(const checksum_scan *s, emlio_segment *segments, size_t count,
                                  emlio_error *err)
{
    emlio_status rc = emlio_segments_read(s->file, NULL, segments, count, s->watch, err);
    return rc == EMLIO_OK ? emlio_watch_progress(s->watch, "reading", 0, 0, err) : rc;
}

static emlio_status flush(checksum_scan *s, emlio_error *err)
{
    emlio_status rc = read_segments(s, s->segments, s->count, err);
    for (size_t i = 0; i < s->count && rc == EMLIO_OK; i++) {
        const emlio_segment *segment = &s->segments[i];
        s->unread |= !segment->read;
        if (segment->read)
            s->crc = emlio_crc32c(s->crc, segment->into, segment->size);
        if (!s->entries[i])
            continue;
        *s->entries[i] = s->unread ? 0 : entry_of(s->crc);
        s->crc = 0;
        s->unread = false;
    }
    s->count = s->used = 0;
    return rc;
}

static emlio_status add_member(checksum_scan *s, emlio_member member, uint32_t *entry,
                               emlio_error *err)
{
    if (member.size == 0 || !emlio_member_is_in_file(&member)) {
        *entry = entry_of(0);
        return EMLIO_OK;
    }
    emlio_status rc = EMLIO_OK;
    for (uint64_t done = 0; done < member.size && rc == EMLIO_OK;) {
        size_t size = EMLIO_MIN(member.size - done, BUFFER_BYTES - s->used);
        s->segments[s->count] =
            (emlio_segment){member, member.offset + done, size, s->buffer + s->used, false};
        done += size;
        s->used += size;
        s->entries[s->count++] = done == member.size ? entry : NULL;
        if (s->count == EMLIO_MAX_SEGMENTS || s->used == BUFFER_BYTES)
            rc = flush(s, err);
    }
    return rc;
}

static emlio_status sum_members(checksum_scan *s, uint64_t first, uint64_t end, uint32_t *entry,
                                emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (uint64_t number = first; number < end && rc == EMLIO_OK; number++) {
        emlio_members walk = emlio_shard_members(s->file, number);
        for (emlio_member member; rc == EMLIO_OK && emlio_members_next(&walk, &member); entry++)
            if (*entry == 0)
                rc = add_member(s, member, entry, err);
    }
    return rc == EMLIO_OK ? flush(s, err) : rc;
}

static emlio_status sum_pages(checksum_scan *s, uint64_t first, uint64_t end, uint32_t *entries,
                              emlio_error *err)
{
    uint64_t last = EMLIO_MIN(end * EMLIO_CHECKSUM_PAGE, emlio_shard_data_size(s->file));
    emlio_status rc = EMLIO_OK;
    for (uint64_t offset = first * EMLIO_CHECKSUM_PAGE; offset < last && rc == EMLIO_OK;) {
        uint32_t *entry = &entries[offset / EMLIO_CHECKSUM_PAGE - first];
        if (*entry) {
            offset += EMLIO_CHECKSUM_PAGE;
            continue;
        }
        emlio_segment run = {
            .offset = offset, .size = EMLIO_MIN(last - offset, BUFFER_BYTES), .into = s->buffer};
        rc = read_segments(s, &run, 1, err);
        for (size_t at = 0; run.read && at < run.size; at += EMLIO_CHECKSUM_PAGE, entry++)
            if (*entry == 0)
                *entry = entry_of(
                    emlio_crc32c(0, run.into + at, EMLIO_MIN(run.size - at, EMLIO_CHECKSUM_PAGE)));
        offset += run.size;
    }
    return rc;
}

/* Fills those of `entries` that are 0, which begin with the first of unit `first`. Those of files
 * that are not as they were listed stay so. */
static emlio_status scan_units(const emlio_shard_file *file, uint64_t first, uint64_t end,
                               uint32_t *entries, const emlio_watch *watch, emlio_error *err)
{
    checksum_scan s = {file, watch, .buffer = malloc(BUFFER_BYTES)};
    if (!s.buffer)
        return emlio_fail_memory(err);
    emlio_status rc = file->index.container->page_checksums
                          ? sum_pages(&s, first, end, entries, err)
                          : sum_members(&s, first, end, entries, err);
    free(s.buffer);
    return rc;
}

static uint64_t first_entry(const emlio_checksums *c, uint64_t unit)
{
    return c->firsts ? c->firsts[unit] : unit * c->stride;
}

static bool number_entries(emlio_checksums *c, const emlio_shard_file *file)
{
    const emlio_index *index = &file->index;
    uint64_t units = emlio_checksum_units(file), alike = units;
    c->stride = 1;
    if (!index->container->page_checksums && !index->container->format->is_class) {
        c->stride = emlio_shard_members(file, 0).count;
        for (alike = 1; alike < units && emlio_shard_members(file, alike).count == c->stride;)
            alike++;
    }
    if (alike < units && !(c->firsts = calloc(units + 1, sizeof *c->firsts)))
        return false;
    for (uint64_t i = 0; c->firsts && i < units; i++)
        c->firsts[i + 1] = c->firsts[i] + emlio_shard_members(file, i).count;
    c->header.count = first_entry(c, units);
    return true;
}

/* With no entries so far. */
static emlio_checksums *new_checksums(const emlio_shard_file *file)
{
    emlio_checksums *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    const emlio_index *index = &file->index;
    c->header = (emlio_checksum_header){
        .layout = emlio_hash_bytes(index->data_offset, index->tables.data, index->tables.size),
        .version = file->stat.version,
        .stamp = file->stat.stamp,
        .fingerprint = index->fingerprint};
    if (number_entries(c, file))
        return c;
    free(c);
    return NULL;
}

void emlio_checksums_free(emlio_checksums *c)
{
    while (c) {
        emlio_checksums *earlier = c->earlier;
        atomic_fetch_sub(&page_entry_bytes, c->charged);
        free(c->entries);
        free(c->firsts);
        free(c->path);
        free(c);
        c = earlier;
    }
}

static uint64_t known_in(const emlio_checksums *c)
{
    return c && !atomic_load(&c->lost) ? c->header.known : 0;
}

uint64_t emlio_checksums_digest(const emlio_checksums *c)
{
    return known_in(c) > 0 ? c->header.identity.checksum : 0;
}

static void count_entries(emlio_checksums *c)
{
    emlio_checksum_header *header = &c->header;
    header->known = 0;
    for (uint64_t i = 0; i < header->count; i++)
        header->known += c->entries[i] != 0;
    if (header->known == header->count)
        header->identity.checksum =
            emlio_hash_bytes(0, c->entries, header->count * sizeof *c->entries) | 1;
}

/* Takes them. */
static void publish(emlio_checksums *c, emlio_shard_file *file)
{
    emlio_checksums *present = emlio_checksums_of(file);
    while (known_in(c) > known_in(present)) {
        c->earlier = present;
        if (atomic_compare_exchange_strong(&file->checksums, &present, c))
            return;
    }
    c->earlier = NULL;
    emlio_checksums_free(c);
}

static bool may_stay_in_memory(emlio_checksums *c, const emlio_shard_file *file)
{
    uint64_t size = c->header.count * sizeof *c->entries;
    if (!file->index.container->page_checksums)
        return true;
    if (atomic_fetch_add(&page_entry_bytes, size) + size > PAGE_ENTRY_BYTES) {
        atomic_fetch_sub(&page_entry_bytes, size);
        return false;
    }
    c->charged = size;
    return true;
}

/* For each entry of a folder, the file and version that it is of. NULL if memory runs out. */
static uint64_t *list_keys(const emlio_checksums *c, const emlio_shard_file *file)
{
    uint64_t *keys = calloc(c->header.count + 1, sizeof *keys), *key = keys;
    for (uint64_t i = 0; keys && i < file->index.count; i++) {
        emlio_members walk = emlio_shard_members(file, i);
        for (emlio_member member; emlio_members_next(&walk, &member);) {
            uint64_t hash = emlio_hash_bytes(emlio_hash_number(member.version, member.size),
                                             member.name.data, member.name.size);
            *key++ = emlio_hash_bytes(hash, member.path.data, member.path.size);
        }
    }
    return keys;
}

/* A folder has changed. Its files that have not keep their entries. */
static emlio_status carry_over(emlio_checksums *c, const emlio_shard_file *file, int fd,
                               const emlio_checksum_header *stored, emlio_error *err)
{
    uint32_t *old_entries = calloc(stored->count + 1, sizeof *old_entries);
    uint64_t *old_keys = calloc(stored->count + 1, sizeof *old_keys), *keys = list_keys(c, file);
    c->entries = calloc(c->header.count + 1, sizeof *c->entries);
    emlio_status rc =
        old_entries && old_keys && keys && c->entries ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK && !(emlio_checksum_file_entries(fd, stored, old_entries) &&
                            emlio_checksum_file_keys(fd, stored, old_keys)))
        rc = EMLIO_END;
    emlio_hashmap by_key = {0};
    for (uint64_t i = 0; i < stored->count && rc == EMLIO_OK; i++)
        if (old_entries[i] && !emlio_hashmap_put(&by_key, old_keys[i],
                                                 (emlio_hashmap_value){.number = old_entries[i]}))
            rc = emlio_fail_memory(err);
    for (uint64_t i = 0; i < c->header.count && rc == EMLIO_OK; i++)
        c->entries[i] = (uint32_t)emlio_hashmap_get(&by_key, keys[i]).number;
    if (rc == EMLIO_OK)
        count_entries(c);
    emlio_hashmap_free(&by_key);
    free(keys);
    free(old_keys);
    free(old_entries);
    return rc;
}

typedef struct rewrite_trial {
    uint64_t compared, failed; /* samples or pages */
} rewrite_trial;

static emlio_status try_unit(const emlio_checksums *c, const emlio_shard_file *file, int fd,
                             uint64_t unit, const emlio_watch *watch, rewrite_trial *t,
                             emlio_error *err)
{
    uint64_t first = first_entry(c, unit), count = first_entry(c, unit + 1) - first;
    uint32_t *now = calloc(2 * count + 1, sizeof *now);
    if (!now)
        return emlio_fail_memory(err);
    uint32_t *then = now + count;
    emlio_status rc = emlio_checksum_file_some(fd, first, count, then)
                          ? scan_units(file, unit, unit + 1, now, watch, err)
                          : EMLIO_END;
    bool compared = false, failed = false;
    for (uint64_t i = 0; i < count; i++) {
        compared |= now[i] && then[i];
        failed |= now[i] && then[i] && now[i] != then[i];
    }
    t->compared += compared;
    t->failed += failed;
    free(now);
    return rc;
}

/* The files' ctime has moved, and their mtime has not. EMLIO_END if they were written anew. */
static emlio_status check_not_rewritten(const emlio_checksums *c, const emlio_shard_file *file,
                                        int fd, const emlio_watch *watch, emlio_error *err)
{
    uint64_t units = emlio_checksum_units(file), trials = EMLIO_MIN(units, TRIALS);
    rewrite_trial t = {0};
    emlio_status rc = EMLIO_OK;
    for (uint64_t i = 0; i < trials && rc == EMLIO_OK; i++)
        rc = try_unit(c, file, fd, emlio_spread(i, trials, units), watch, &t, err);
    bool rewritten = t.compared == 0 || emlio_is_rewrite(t.failed, t.compared);
    return rc == EMLIO_OK && rewritten ? EMLIO_END : rc;
}

/* EMLIO_END if the file is of no use. */
static emlio_status read_file(emlio_checksums *c, const emlio_shard_file *file, int fd,
                              const char *path, const emlio_checksum_header *stored,
                              const emlio_watch *watch, emlio_error *err)
{
    if (stored->version != c->header.version || stored->layout != c->header.layout ||
        stored->count != c->header.count)
        return emlio_shard_is_folder(file) ? carry_over(c, file, fd, stored, err) : EMLIO_END;
    c->header = *stored;
    if (known_in(c) <= known_in(emlio_checksums_of(file)))
        return EMLIO_END;
    if (may_stay_in_memory(c, file)) {
        if (!(c->entries = calloc(stored->count + 1, sizeof *c->entries)))
            return emlio_fail_memory(err);
        if (!emlio_checksum_file_entries(fd, stored, c->entries))
            return EMLIO_END;
    }
    if (stored->stamp == file->stat.stamp)
        return EMLIO_OK;
    emlio_status rc = check_not_rewritten(c, file, fd, watch, err);
    if (rc == EMLIO_OK)
        emlio_checksum_file_restamp(path, c->header, file->stat.stamp);
    return rc;
}

emlio_status emlio_checksums_load(emlio_shard_file *file, bool fresh, const emlio_watch *watch,
                                  emlio_error *err)
{
    if (!file->index_dir || emlio_shard_format(file)->has_crcs || emlio_checksum_units(file) == 0 ||
        emlio_checksums_digest(emlio_checksums_of(file)))
        return EMLIO_OK;
    char *path = emlio_checksum_file_path(file);
    emlio_checksum_header stored;
    int fd;
    emlio_status rc =
        path ? emlio_checksum_file_open(path, &stored, &fd, err) : emlio_fail_memory(err);
    emlio_checksums *c = NULL;
    if (rc == EMLIO_OK) {
        c = new_checksums(file);
        rc = c ? read_file(c, file, fd, path, &stored, watch, err) : emlio_fail_memory(err);
        close(fd);
    }
    if (rc != EMLIO_OK) {
        free(path);
        emlio_checksums_free(c);
        return rc == EMLIO_END ? EMLIO_OK : rc;
    }
    c->path = path;
    if (fresh && c->header.identity.checksum)
        file->index.fingerprint = c->header.fingerprint;
    if (c->header.identity.checksum && c->header.identity.sampled)
        atomic_store(&file->sampled, c->header.identity.sampled);
    publish(c, file);
    return EMLIO_OK;
}

static emlio_verdict compare(uint32_t entry, emlio_span bytes)
{
    if (entry == 0)
        return EMLIO_UNCHECKED;
    return entry == entry_of(emlio_crc32c(0, bytes.data, bytes.size)) ? EMLIO_PASSED : EMLIO_FAILED;
}

emlio_verdict emlio_checksums_check_member(const emlio_checksums *c, uint32_t record,
                                           uint64_t member, emlio_span bytes)
{
    return c ? compare(c->entries[first_entry(c, record) + member], bytes) : EMLIO_UNCHECKED;
}

static emlio_verdict compare_pages(const uint32_t *entries, emlio_span bytes)
{
    emlio_verdict all = EMLIO_PASSED;
    for (emlio_span block = {0}; bytes.size > 0 && all != EMLIO_FAILED;) {
        emlio_span_take(&bytes, EMLIO_MIN(bytes.size, EMLIO_CHECKSUM_PAGE), &block);
        emlio_verdict one = compare(*entries++, block);
        all = one == EMLIO_PASSED ? all : one;
    }
    return all;
}

/* -1 if descriptors have run out, or if it is no longer the file that they were loaded from. */
static int open_own_file(emlio_checksums *c)
{
    emlio_checksum_header stored;
    int fd;
    emlio_status rc = emlio_checksum_file_open(c->path, &stored, &fd, NULL);
    if (rc == EMLIO_OK && stored.entries_crc == c->header.entries_crc)
        return fd;
    if (rc == EMLIO_OK)
        close(fd);
    if (rc != EMLIO_ENOMEM)
        atomic_store(&c->lost, true);
    return -1;
}

static emlio_verdict check_by_file(emlio_checksums *c, int fd, uint64_t first, emlio_span bytes)
{
    emlio_verdict all = EMLIO_PASSED;
    for (emlio_span run = {0}; bytes.size > 0 && all != EMLIO_FAILED; first += ENTRIES_PER_READ) {
        uint32_t entries[ENTRIES_PER_READ];
        emlio_span_take(&bytes, EMLIO_MIN(bytes.size, ENTRIES_PER_READ * EMLIO_CHECKSUM_PAGE),
                        &run);
        emlio_verdict one = emlio_checksum_file_some(
                                fd, first, emlio_div_up(run.size, EMLIO_CHECKSUM_PAGE), entries)
                                ? compare_pages(entries, run)
                                : EMLIO_FAILED;
        all = one == EMLIO_PASSED ? all : one;
    }
    if (all != EMLIO_FAILED || atomic_load(&c->vetted))
        return all;
    /* It may be the checksums that are corrupted. */
    if (emlio_checksum_file_entries(fd, &c->header, NULL)) {
        atomic_store(&c->vetted, true);
        return all;
    }
    atomic_store(&c->lost, true);
    unlink(c->path);
    return EMLIO_UNCHECKED;
}

emlio_verdict emlio_checksums_check_pages(emlio_checksums *c, uint64_t offset, emlio_span bytes)
{
    uint64_t first = offset / EMLIO_CHECKSUM_PAGE;
    if (known_in(c) == 0)
        return EMLIO_UNCHECKED;
    if (c->entries)
        return compare_pages(c->entries + first, bytes);
    int fd = open_own_file(c);
    if (fd < 0)
        return EMLIO_UNCHECKED;
    emlio_verdict verdict = check_by_file(c, fd, first, bytes);
    close(fd);
    return verdict;
}

emlio_checksums *emlio_checksums_draft(const emlio_shard_file *file)
{
    emlio_checksums *draft = new_checksums(file), *present = emlio_checksums_of(file);
    if (!draft || !(draft->entries = calloc(draft->header.count + 1, sizeof *draft->entries))) {
        emlio_checksums_free(draft);
        return NULL;
    }
    size_t size = draft->header.count * sizeof *draft->entries;
    if (known_in(present) == 0)
        return draft;
    if (present->entries) {
        memcpy(draft->entries, present->entries, size);
        return draft;
    }
    int fd = open_own_file(present);
    if (fd < 0 || !emlio_checksum_file_entries(fd, &present->header, draft->entries))
        memset(draft->entries, 0, size);
    if (fd >= 0)
        close(fd);
    return draft;
}

emlio_status emlio_checksums_fill(emlio_checksums *draft, const emlio_shard_file *file,
                                  uint64_t first, uint64_t end, const emlio_watch *watch,
                                  emlio_error *err)
{
    return scan_units(file, first, end, draft->entries + first_entry(draft, first), watch, err);
}

static emlio_status save(emlio_checksums *c, const emlio_shard_file *file, emlio_error *err)
{
    if (!file->index_dir)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "there is no folder to keep checksums in: set $EMLIO_INDEX_DIR");
    bool many_files = emlio_shard_is_folder(file);
    uint64_t *keys = many_files ? list_keys(c, file) : NULL;
    c->path = emlio_checksum_file_path(file);
    emlio_make_folders(file->index_dir);
    emlio_status rc = c->path && (keys || !many_files)
                          ? emlio_checksum_file_save(c->path, &c->header, c->entries, keys, err)
                          : emlio_fail_memory(err);
    free(keys);
    return rc;
}

emlio_status emlio_checksums_commit(emlio_checksums *draft, emlio_shard_file *file, bool store,
                                    emlio_error *err)
{
    count_entries(draft);
    draft->header.identity.sampled = atomic_load(&file->sampled);
    bool news = store && known_in(draft) > known_in(emlio_checksums_of(file));
    emlio_status rc = news ? save(draft, file, err) : EMLIO_OK;
    if (!may_stay_in_memory(draft, file)) {
        free(draft->entries);
        draft->entries = NULL;
        atomic_store(&draft->lost, !news || rc != EMLIO_OK);
    }
    publish(draft, file);
    return rc;
}
