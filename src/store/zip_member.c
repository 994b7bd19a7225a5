/* A member that is read whole costs one range of its archive, and is checked against its CRC. One
 * that is read in parts is checked when they have reached its end in order.
 *
 * A deflated member can only be decoded from its start. So a read leaves the decoder's state behind
 * as a resume point, and the next goes on from the nearest of those. Shards need more than that,
 * and get a decompressed copy because their stat is `sequential`. */
#include "store/zip_member.h"

#include "base/codec.h"
#include "base/hash.h"
#include "base/util.h"
#include "base/watch.h"

#define LINKS_AT_ONCE 64
#define MAX_BUFFERED (16 * EMLIO_MIB) /* of compressed data, for one range */
#define MIN_INPUT (32 * EMLIO_KIB)
#define SKIP_BYTES (256 * EMLIO_KIB)
#define MIN_POINT_DISTANCE EMLIO_MIB

typedef struct zip_object {
    emlio_object object;
    const emlio_zip_archive *archive;
    emlio_zip_entry *entry;
    emlio_zip_point cursor;
    bool observed;
    emlio_stat archive_now; /* as its reads have found it */
    emlio_error damage;     /* its status is EMLIO_OK if there is none */
} zip_object;

/* One range on its way. */
typedef struct member_read {
    emlio_range *range;
    zip_object *member;
    size_t size;        /* of the range, within the member; 0 if nothing is left to do */
    emlio_object *file; /* the archive, or NULL if it has gone */
    bool owns_file;
    emlio_range *raw; /* what is being read from there for it, or NULL */
} member_read;

static emlio_zip_reader *reader_of(const zip_object *member)
{
    return (emlio_zip_reader *)member->object.store;
}

static void set_damaged(member_read *r, const char *why)
{
    emlio_error_set(&r->member->damage, EMLIO_EDATA, "the zip archive is damaged: %s", why);
    r->range->got = r->size = 0;
}

static void check_crc(member_read *r, uint32_t crc)
{
    if (crc != r->member->entry->crc)
        set_damaged(r, "this member fails its CRC");
}

/* Takes the point's decoder. */
static void keep_point(emlio_zip_reader *reader, emlio_zip_point point)
{
    pthread_mutex_lock(&reader->lock);
    emlio_zip_point *place = reader->points;
    for (emlio_zip_point *p = reader->points; p < reader->points + EMLIO_ZIP_MAX_POINTS; p++) {
        if (p->entry == point.entry && p->out == point.out) {
            place = p;
            break;
        }
        if (p->last_use < place->last_use)
            place = p;
    }
    void *replaced = place->decoder;
    *place = point;
    place->last_use = ++reader->uses;
    pthread_mutex_unlock(&reader->lock);
    emlio_codec_deflate.close(replaced);
}

/* Moves the cursor as near as it can get before `offset`. False if memory runs out. */
static bool resume(zip_object *member, uint64_t offset)
{
    emlio_zip_reader *reader = reader_of(member);
    emlio_zip_point *cursor = &member->cursor;
    if (!cursor->decoder || cursor->out > offset) {
        emlio_codec_deflate.close(cursor->decoder);
        *cursor = (emlio_zip_point){.entry = member->entry, .decoder = emlio_codec_deflate.open(0)};
    }
    emlio_zip_point *nearest = cursor;
    pthread_mutex_lock(&reader->lock);
    for (emlio_zip_point *p = reader->points; p < reader->points + EMLIO_ZIP_MAX_POINTS; p++)
        if (p->entry == member->entry && p->out > nearest->out && p->out <= offset)
            nearest = p;
    if (nearest != cursor) {
        nearest->last_use = ++reader->uses;
        emlio_codec_deflate.close(cursor->decoder);
        *cursor = *nearest;
        cursor->decoder = emlio_codec_deflate.copy(nearest->decoder);
    }
    pthread_mutex_unlock(&reader->lock);
    return cursor->decoder != NULL;
}

/* Reads about as much as it takes to get the cursor to the range's end. */
static emlio_status read_input(const member_read *r, const emlio_watch *watch, emlio_bytes *buffer,
                               emlio_span *input, emlio_error *err)
{
    const emlio_zip_entry *entry = r->member->entry;
    const emlio_zip_point *cursor = &r->member->cursor;
    double share = (double)(r->range->offset + r->size - cursor->out) / (double)entry->size;
    uint64_t size = (uint64_t)(share * (double)entry->compressed_size) + MIN_INPUT;
    size = EMLIO_MIN(size, MAX_BUFFERED);
    size = EMLIO_MIN(size, entry->compressed_size - cursor->in);
    buffer->size = 0;
    emlio_range raw = {r->file, entry->offset + entry->header_size + cursor->in, size,
                       .into = emlio_bytes_extend(buffer, size)};
    emlio_status rc =
        raw.into ? emlio_store_read(&raw, 1, watch, NULL, err) : emlio_fail_memory(err);
    *input = (emlio_span){raw.into, raw.got};
    return rc == EMLIO_OK ? emlio_watch_waiting(watch, err) : rc;
}

/* Decodes a little more. What comes before the range goes to `skipped`. False if it is damaged. */
static bool step(const member_read *r, emlio_span *input, uint8_t *skipped)
{
    emlio_zip_point *cursor = &r->member->cursor;
    uint64_t first = r->range->offset, before = cursor->out;
    emlio_codec_io io = {
        .input = *input, .output = skipped, .room = EMLIO_MIN(first - before, SKIP_BYTES)};
    if (before >= first) {
        io.output = r->range->into + (before - first);
        io.room = EMLIO_MIN(first + r->size - before, EMLIO_GIB);
    }
    emlio_codec_result result = emlio_codec_deflate.step(cursor->decoder, &io);
    emlio_span used = {0};
    emlio_span_take(input, (uint64_t)EMLIO_MAX(io.used, 0), &used);
    cursor->in += used.size;
    cursor->out += io.made;
    cursor->crc = emlio_crc32(cursor->crc, io.output, io.made);
    /* One who skips reads at random, and may well come back. */
    uint64_t distance =
        EMLIO_MAX(cursor->entry->size / (EMLIO_ZIP_MAX_POINTS / 2), MIN_POINT_DISTANCE);
    if (before < first && before / distance < cursor->out / distance &&
        result == EMLIO_CODEC_MORE) {
        emlio_zip_point point = *cursor;
        point.decoder = emlio_codec_deflate.copy(cursor->decoder);
        if (point.decoder)
            keep_point(reader_of(r->member), point);
    }
    return (result == EMLIO_CODEC_MORE || result == EMLIO_CODEC_END) && used.size + io.made > 0;
}

static emlio_status inflate_part(member_read *r, const emlio_watch *watch, emlio_error *err)
{
    emlio_zip_point *cursor = &r->member->cursor;
    uint8_t *skipped = malloc(SKIP_BYTES);
    emlio_status rc =
        skipped && resume(r->member, r->range->offset) ? EMLIO_OK : emlio_fail_memory(err);
    emlio_bytes buffer = {0};
    emlio_span input = {0};
    while (rc == EMLIO_OK && r->size > 0 && cursor->out < r->range->offset + r->size) {
        if (input.size == 0 && cursor->in < cursor->entry->compressed_size)
            rc = read_input(r, watch, &buffer, &input, err);
        if (rc == EMLIO_OK && !step(r, &input, skipped))
            set_damaged(r, "this member cannot be inflated");
    }
    emlio_bytes_free(&buffer);
    free(skipped);
    if (rc != EMLIO_OK)
        return rc;
    r->range->got = r->size;
    if (r->size > 0 && cursor->out == cursor->entry->size)
        check_crc(r, cursor->crc);
    if (r->size == 0) {
        emlio_codec_deflate.close(cursor->decoder);
        cursor->decoder = NULL;
    }
    return EMLIO_OK;
}

/* Carries a stored member's CRC on, if this range has the bytes that come next. */
static void check_stored_part(member_read *r)
{
    emlio_zip_reader *reader = reader_of(r->member);
    emlio_zip_entry *entry = r->member->entry;
    uint64_t first = r->range->offset, end = first + r->range->got;
    pthread_mutex_lock(&reader->lock);
    bool afresh = first == 0 && (end == entry->size || entry->running_size == entry->size);
    uint64_t next = afresh ? 0 : entry->running_size;
    uint32_t crc = afresh ? 0 : entry->running_crc;
    pthread_mutex_unlock(&reader->lock);
    if (next < first || next >= end)
        return;
    crc = emlio_crc32(crc, r->range->into + (next - first), end - next);
    if (end == entry->size)
        check_crc(r, crc);
    /* A failed check is not noted, so that reading the end again fails again. */
    if (r->size == 0)
        return;
    pthread_mutex_lock(&reader->lock);
    entry->running_size = end;
    entry->running_crc = crc;
    pthread_mutex_unlock(&reader->lock);
}

/* Whether one range of the archive can bring both the local header and all of the data. */
static bool is_read_at_once(const member_read *r)
{
    const emlio_zip_entry *entry = r->member->entry;
    return r->size == entry->size && r->size <= EMLIO_GIB &&
           entry->limit - entry->offset <= MAX_BUFFERED;
}

/* Of a range that began at the member's local header. */
static emlio_status take_start(member_read *r, emlio_error *err)
{
    emlio_zip_entry *entry = r->member->entry;
    uint32_t header = emlio_zip_header_size(entry, (emlio_span){r->raw->into, r->raw->got});
    if (header == 0 || r->raw->got < r->raw->size) {
        set_damaged(r, "this member is not where its directory says");
        return EMLIO_OK;
    }
    entry->header_size = header;
    if (!is_read_at_once(r))
        return EMLIO_OK;
    emlio_span data = {r->raw->into + header, entry->compressed_size};
    emlio_codec_io io = {.input = data, .output = r->range->into, .room = r->size};
    if (entry->method == EMLIO_ZIP_STORED) {
        memcpy(io.output, data.data, data.size);
        io.made = data.size;
    } else {
        void *decoder = emlio_codec_deflate.open(0);
        if (!decoder)
            return emlio_fail_memory(err);
        emlio_codec_deflate.step(decoder, &io);
        emlio_codec_deflate.close(decoder);
    }
    r->range->got = r->size;
    if (io.made == r->size)
        check_crc(r, emlio_crc32(0, r->range->into, r->size));
    else
        set_damaged(r, "this member cannot be inflated");
    r->size = 0;
    return EMLIO_OK;
}

/* Reads the first `raw_count` of `raw`, and blames a failure on the read that asked. */
static emlio_status read_raw(const member_read *reads, emlio_range *raw, size_t raw_count,
                             const emlio_watch *watch, size_t *failed, emlio_error *err)
{
    size_t culprit = 0;
    emlio_status rc = emlio_store_read(raw, raw_count, watch, &culprit, err);
    for (*failed = 0; rc != EMLIO_OK && reads[*failed].raw != &raw[culprit];)
        ++*failed;
    return rc;
}

/* Small members that are wanted whole are done with after this. Of others it finds the data. */
static emlio_status read_starts(member_read *reads, size_t count, emlio_range *raw,
                                const emlio_watch *watch, size_t *failed, emlio_error *err)
{
    size_t used = 0;
    emlio_status rc = EMLIO_OK;
    for (member_read *r = reads; r < reads + count && rc == EMLIO_OK; r++) {
        const emlio_zip_entry *entry = r->member->entry;
        if (r->size == 0 || (entry->header_size > 0 && !is_read_at_once(r)))
            continue;
        size_t size = is_read_at_once(r) ? entry->limit - entry->offset : EMLIO_ZIP_HEADER;
        r->raw = &raw[used++];
        *r->raw = (emlio_range){r->file, entry->offset, size, .into = malloc(size)};
        if (!r->raw->into)
            rc = emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        rc = read_raw(reads, raw, used, watch, failed, err);
    for (member_read *r = reads; r < reads + count; r++) {
        if (!r->raw)
            continue;
        if (rc == EMLIO_OK)
            rc = take_start(r, err);
        free(r->raw->into);
        r->raw = NULL;
    }
    return rc;
}

static emlio_status read_parts(member_read *reads, size_t count, emlio_range *raw,
                               const emlio_watch *watch, size_t *failed, emlio_error *err)
{
    size_t used = 0;
    for (member_read *r = reads; r < reads + count; r++) {
        const emlio_zip_entry *entry = r->member->entry;
        if (r->size == 0 || entry->method != EMLIO_ZIP_STORED)
            continue;
        r->raw = &raw[used++];
        *r->raw = (emlio_range){r->file, entry->offset + entry->header_size + r->range->offset,
                                r->size, .into = r->range->into};
    }
    emlio_status rc = read_raw(reads, raw, used, watch, failed, err);
    for (member_read *r = reads; r < reads + count && rc == EMLIO_OK; r++) {
        *failed = (size_t)(r - reads);
        if (r->raw) {
            r->range->got = r->raw->got;
            check_stored_part(r);
        } else if (r->size > 0) {
            rc = inflate_part(r, watch, err);
        }
    }
    return rc;
}

/* The ranges of one archive share an object, so that a store on a network can merge them. */
static emlio_status begin_read(member_read *reads, size_t number, emlio_range *range,
                               emlio_error *err)
{
    member_read *r = &reads[number];
    zip_object *member = (zip_object *)range->object;
    *r = (member_read){.range = range, .member = member};
    range->got = 0;
    for (size_t i = 0; i < number && !r->file; i++)
        if (reads[i].member->archive == member->archive)
            r->file = reads[i].file;
    if (!r->file) {
        emlio_status rc =
            emlio_object_open(reader_of(member)->inner, member->archive->path, &r->file, err);
        if (rc != EMLIO_OK)
            return rc == EMLIO_EDATA ? EMLIO_OK : rc;
        r->owns_file = true;
    }
    if (range->offset < member->entry->size)
        r->size = EMLIO_MIN(range->size, member->entry->size - range->offset);
    return EMLIO_OK;
}

/* Tells the members what their archives were like. A change, once seen, is not forgotten. */
static emlio_status observe_archives(member_read *reads, size_t count, const emlio_watch *watch,
                                     emlio_error *err)
{
    for (const member_read *owner = reads; owner < reads + count; owner++) {
        if (owner->file && !owner->owns_file)
            continue;
        emlio_stat now = {.kind = EMLIO_ENTRY_OTHER};
        emlio_error failure;
        emlio_status rc =
            owner->file ? emlio_object_restat(owner->file, watch, &now, &failure) : EMLIO_OK;
        if (rc != EMLIO_OK && rc != EMLIO_EDATA)
            return emlio_fail_as(err, &failure);
        for (const member_read *r = owner; r < reads + count; r++) {
            zip_object *member = r->member;
            if (r->file != owner->file)
                continue;
            if (!member->observed || member->archive_now.version == member->archive->stat.version)
                member->archive_now = now;
            member->observed = true;
            if (rc == EMLIO_EDATA)
                member->damage = failure;
            else if (now.version != member->archive->stat.version)
                member->damage.status = EMLIO_OK;
        }
    }
    return EMLIO_OK;
}

emlio_status emlio_zip_member_read(emlio_range *ranges, size_t count, const emlio_watch *watch,
                                   size_t *failed, emlio_error *err)
{
    member_read *reads = calloc(count, sizeof *reads);
    emlio_range *raw = calloc(count, sizeof *raw);
    emlio_status rc = reads && raw ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        *failed = i;
        rc = begin_read(reads, i, &ranges[i], err);
    }
    if (rc == EMLIO_OK)
        rc = read_starts(reads, count, raw, watch, failed, err);
    if (rc == EMLIO_OK)
        rc = read_parts(reads, count, raw, watch, failed, err);
    if (rc == EMLIO_OK)
        rc = observe_archives(reads, count, watch, err);
    for (size_t i = 0; reads && i < count; i++)
        if (reads[i].owns_file)
            emlio_object_close(reads[i].file);
    free(raw);
    free(reads);
    return rc;
}

emlio_stat emlio_zip_member_stat(const emlio_zip_archive *archive, emlio_stat file,
                                 const emlio_zip_entry *entry)
{
    if (file.kind != EMLIO_ENTRY_FILE || !entry)
        return (emlio_stat){.kind = EMLIO_ENTRY_OTHER};
    uint64_t number = (uint64_t)(entry - archive->directory.entries.items);
    uint64_t identity =
        file.identity ? file.identity : emlio_hash_bytes(0, archive->path, strlen(archive->path));
    emlio_stat stat = file;
    stat.kind = entry->is_folder ? EMLIO_ENTRY_FOLDER : EMLIO_ENTRY_FILE;
    stat.size = entry->size;
    stat.version = emlio_hash_number(emlio_hash_number(file.version, entry->offset), entry->crc);
    stat.stamp = stat.version ^ file.version ^ file.stamp;
    stat.identity = emlio_hash_number(identity, number);
    stat.sequential |= entry->method == EMLIO_ZIP_DEFLATED;
    stat.has_crc = true;
    return stat;
}

emlio_status emlio_zip_member_restat(emlio_object *object, const emlio_watch *watch,
                                     emlio_stat *stat, emlio_error *err)
{
    zip_object *member = (zip_object *)object;
    emlio_status rc = member->observed
                          ? EMLIO_OK
                          : emlio_store_read(&(emlio_range){.object = object}, 1, watch, NULL, err);
    if (rc != EMLIO_OK)
        return rc;
    *stat = emlio_zip_member_stat(member->archive, member->archive_now, member->entry);
    return member->damage.status == EMLIO_OK ? EMLIO_OK : emlio_fail_as(err, &member->damage);
}

void emlio_zip_member_close(emlio_object *object)
{
    zip_object *member = (zip_object *)object;
    emlio_zip_point *cursor = &member->cursor;
    /* What was decoded from another version of the archive is of no use. */
    if (cursor->decoder && cursor->out >= SKIP_BYTES && cursor->out < member->entry->size &&
        member->archive_now.version == member->archive->stat.version)
        keep_point(reader_of(member), *cursor);
    else
        emlio_codec_deflate.close(cursor->decoder);
    free(member);
}

emlio_object *emlio_zip_member_open(emlio_zip_reader *reader, const emlio_zip_archive *archive,
                                    emlio_zip_entry *entry)
{
    zip_object *member = malloc(sizeof *member);
    if (member)
        *member = (zip_object){.object = {&reader->store, -1}, .archive = archive, .entry = entry};
    return (emlio_object *)member;
}

emlio_status emlio_zip_read_links(emlio_zip_reader *reader, emlio_zip_archive *archive,
                                  const emlio_watch *watch, emlio_error *err)
{
    emlio_zip_entry *entry = archive->directory.entries.items,
                    *end = entry + archive->directory.entries.count;
    emlio_status rc = EMLIO_OK;
    while (entry < end && rc == EMLIO_OK) {
        emlio_range ranges[LINKS_AT_ONCE];
        size_t count = 0;
        for (; entry < end && count < LINKS_AT_ONCE && rc == EMLIO_OK; entry++) {
            if (!entry->is_link || entry->size == 0 || entry->size > EMLIO_ZIP_MAX_NAME ||
                emlio_zip_check_member(entry, NULL) != EMLIO_OK)
                continue;
            emlio_range *range = &ranges[count++];
            *range = (emlio_range){emlio_zip_member_open(reader, archive, entry),
                                   .size = entry->size, .into = calloc(entry->size + 1, 1)};
            if (!range->object || !range->into)
                rc = emlio_fail_memory(err);
        }
        if (rc == EMLIO_OK)
            rc = emlio_store_read(ranges, count, watch, NULL, err);
        for (emlio_range *range = ranges; range < ranges + count; range++) {
            if (range->got == range->size)
                ((zip_object *)range->object)->entry->target = (char *)range->into;
            else
                free(range->into);
            emlio_object_close(range->object);
        }
    }
    return rc;
}

void emlio_zip_reader_free(emlio_zip_reader *reader)
{
    for (size_t i = 0; i < EMLIO_ZIP_MAX_POINTS; i++)
        emlio_codec_deflate.close(reader->points[i].decoder);
    pthread_mutex_destroy(&reader->lock);
    emlio_store_release(reader->inner);
}
