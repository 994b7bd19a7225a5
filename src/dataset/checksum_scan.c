#include "dataset/checksum_scan.h"

#include <stdlib.h>

#include "base/watch.h"
#include "dataset/checksums.h"
#include "dataset/segments.h"

#define BUFFER_BYTES (2 * EMLIO_MIB)

typedef struct summing {
    const emlio_shard_file *part;
    const emlio_watch *watch;
    uint8_t *buffer;
    size_t count, used;
    emlio_segment segments[EMLIO_MAX_SEGMENTS];
    uint32_t *entries[EMLIO_MAX_SEGMENTS]; /* for each that is the last of its member */
    uint32_t crc;                          /* of the member so far */
    bool unread;                           /* some of it is */
} summing;

uint64_t emlio_checksum_units(const emlio_shard_file *part)
{
    return part->index.container->page_checksums
               ? emlio_div_up(emlio_shard_data_size(part), EMLIO_CHECKSUM_PAGE)
               : emlio_index_count(&part->index);
}

static emlio_status read_segments(const summing *s, emlio_segment *segments, size_t count,
                                  emlio_error *err)
{
    emlio_status rc = emlio_segments_read(s->part, NULL, segments, count, s->watch, err);
    return rc == EMLIO_OK ? emlio_watch_progress(s->watch, "reading", 0, 0, err) : rc;
}

static emlio_status flush(summing *s, emlio_error *err)
{
    emlio_status rc = read_segments(s, s->segments, s->count, err);
    for (size_t i = 0; i < s->count && rc == EMLIO_OK; i++) {
        const emlio_segment *segment = &s->segments[i];
        s->unread |= !segment->read;
        if (segment->read)
            s->crc = emlio_crc32c(s->crc, segment->into, segment->size);
        if (!s->entries[i])
            continue;
        *s->entries[i] = s->unread ? 0 : emlio_checksum_entry(s->crc);
        s->crc = 0;
        s->unread = false;
    }
    s->count = s->used = 0;
    return rc;
}

static emlio_status add_member(summing *s, emlio_member member, uint32_t *entry, emlio_error *err)
{
    if (member.size == 0 || !emlio_member_is_in_file(&member)) {
        *entry = emlio_checksum_entry(0);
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

static emlio_status sum_members(summing *s, uint64_t first, uint64_t end, uint32_t *entry,
                                emlio_error *err)
{
    const emlio_index *index = &s->part->index;
    emlio_status rc = EMLIO_OK;
    for (uint64_t number = first; number < end && rc == EMLIO_OK; number++) {
        const emlio_record *record = emlio_index_record(index, number);
        emlio_members walk = emlio_members_of_record(index, record);
        for (emlio_member member; rc == EMLIO_OK && emlio_members_next(&walk, &member); entry++) {
            if (*entry == 0)
                rc = add_member(s, member, entry, err);
        }
    }
    return rc == EMLIO_OK ? flush(s, err) : rc;
}

static emlio_status sum_pages(summing *s, uint64_t first, uint64_t end, uint32_t *entries,
                              emlio_error *err)
{
    uint64_t last = EMLIO_MIN(end * EMLIO_CHECKSUM_PAGE, emlio_shard_data_size(s->part));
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
                *entry = emlio_checksum_entry(
                    emlio_crc32c(0, run.into + at, EMLIO_MIN(run.size - at, EMLIO_CHECKSUM_PAGE)));
        offset += run.size;
    }
    return rc;
}

emlio_status emlio_checksum_scan(const emlio_shard_file *part, uint64_t first, uint64_t end,
                                 uint32_t *entries, const emlio_watch *watch, emlio_error *err)
{
    summing s = {part, watch, .buffer = malloc(BUFFER_BYTES)};
    if (!s.buffer)
        return emlio_fail_memory(err);
    emlio_status rc = part->index.container->page_checksums
                          ? sum_pages(&s, first, end, entries, err)
                          : sum_members(&s, first, end, entries, err);
    free(s.buffer);
    return rc;
}
