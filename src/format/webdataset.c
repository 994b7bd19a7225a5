/* WebDataset shards: tar files in which the members that share a key form one sample.
 *
 * Adjacent members with one key form a run. A later run with that key joins the same sample,
 * because an unsorted `tar cf` scatters members, unless it repeats a field: then it is another
 * sample, as webdataset would read it. So is a run that repeats all its fields. Samples stand in
 * the order of their first members. */
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "format/container.h"
#include "format/filename.h"
#include "format/members.h"
#include "format/tar.h"

enum {
    MOST_MEMBERS = 16384,
    SMALL_MEMBER = 512
};

typedef struct part {
    char *key; /* owns the field too, which follows its NUL */
    const char *field;
    uint64_t offset, size;
    uint64_t run, sample; /* each named by the offset of its first member */
    uint64_t digest;
    uint64_t capitals; /* a bit for each of the field's letters that was one */
} part;

typedef struct collector {
    emlio_index *index;
    emlio_reader *reader;
    emlio_bytes parts;
} collector;

/* webdataset keeps its own metadata under a first component such as __meta__. */
static bool is_metadata(const char *name)
{
    size_t length = strcspn(name, "/");
    return length >= 4 && emlio_text_starts(name, "__") &&
           emlio_text_starts(name + length - 2, "__");
}

/* A tar stores no checksum of its members, and relabelling seldom changes their sizes. Small ones
 * lie beside their header, so their bytes can go into the fingerprint at no cost. */
static emlio_status digest_if_small(emlio_reader *reader, part *member, emlio_error *err)
{
    if (member->size == 0 || member->size > SMALL_MEMBER)
        return EMLIO_OK;
    const uint8_t *data;
    emlio_status rc = emlio_reader_peek(reader, member->offset, member->size, &data, err);
    if (rc == EMLIO_OK)
        member->digest = emlio_hash_bytes(0, data, member->size);
    return rc;
}

static emlio_status collect(void *context, const emlio_tar_entry *entry, emlio_error *err)
{
    collector *found = context;
    const char *base = emlio_text_basename(entry->name), *dot = strchr(base, '.');
    bool wanted = dot && !emlio_filename_is_junk(base) &&
                  !emlio_filename_lies_in_junk(entry->name) && !is_metadata(entry->name);
    if (!wanted || !entry->regular) {
        found->index->warnings.links += wanted;
        found->index->ignored++;
        return EMLIO_OK;
    }
    char *key = strdup(entry->name);
    part *added = key ? emlio_bytes_extend(&found->parts, sizeof *added) : NULL;
    if (!added) {
        free(key);
        return emlio_fail_memory(err);
    }
    char *field = key + (dot - entry->name);
    *field++ = '\0';
    uint64_t capitals = 0;
    for (char *c = field; *c; c++) {
        capitals = capitals << 1 | (*c >= 'A' && *c <= 'Z');
        if (capitals & 1)
            *c = (char)(*c - 'A' + 'a');
    }
    *added =
        (part){key, field, entry->offset, entry->size, .run = entry->offset, .capitals = capitals};
    if (found->parts.size > sizeof *added && strcmp(added[-1].key, key) == 0)
        added->run = added[-1].run;
    return digest_if_small(found->reader, added, err);
}

static int order(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_key(const void *left, const void *right)
{
    const part *a = left, *b = right;
    int keys = strcmp(a->key, b->key);
    return keys ? keys : order(a->offset, b->offset);
}

static int by_sample(const void *left, const void *right)
{
    const part *a = left, *b = right;
    return a->sample != b->sample ? order(a->sample, b->sample) : order(a->offset, b->offset);
}

/* Makes several runs of one in which the same fields come again and again. */
static void split_repeats(part *run, size_t count)
{
    size_t period = 1;
    while (period < count && strcmp(run[period].field, run->field) != 0)
        period++;
    for (size_t i = period; i < count; i++)
        if (count % period != 0 || strcmp(run[i].field, run[i - period].field) != 0 ||
            run[i].capitals != run[i - period].capitals)
            return;
    for (size_t i = period; i < count; i++)
        run[i].run = run[i - i % period].offset;
}

/* Sets each part's sample. The parts are sorted by key. */
static emlio_status group(part *parts, size_t count, emlio_error *err)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && parts[end].run == parts[first].run)
            end++;
        split_repeats(parts + first, end - first);
    }
    size_t sample = 0, run = 0;
    for (size_t i = 0; i < count; i++) {
        if (parts[i].run != parts[run].run)
            run = i;
        if (strcmp(parts[i].key, parts[sample].key) != 0)
            sample = i;
        if (i - sample == MOST_MEMBERS)
            return emlio_fail(err, EMLIO_EDATA, "%s has more than %d members", parts[i].key,
                              MOST_MEMBERS);
        size_t twin = i;
        while (twin > sample && strcmp(parts[twin - 1].field, parts[i].field) != 0)
            twin--;
        if (twin > run)
            return emlio_fail(err, EMLIO_EDATA, "offset %llu: sample %s has the field '%s' twice",
                              (unsigned long long)parts[i].offset, parts[i].key, parts[i].field);
        if (twin > sample)
            sample = run;
        for (size_t j = run; j <= i; j++)
            parts[j].sample = parts[sample].offset;
    }
    return EMLIO_OK;
}

static emlio_status add_samples(const part *parts, size_t count, emlio_index *index,
                                emlio_error *err)
{
    emlio_member *members = malloc(EMLIO_MIN(count, MOST_MEMBERS) * sizeof *members);
    emlio_status rc = members ? EMLIO_OK : emlio_fail_memory(err);
    for (const part *first = parts, *p = parts; p < parts + count && rc == EMLIO_OK; first = p) {
        for (; p < parts + count && p->sample == first->sample; p++) {
            members[p - first] =
                (emlio_member){emlio_span_of(p->field), .offset = p->offset, .size = p->size};
            index->fingerprint = emlio_hash_number(index->fingerprint, p->digest);
        }
        rc = emlio_members_add(index, emlio_span_of(first->key), members, (size_t)(p - first), 0,
                               err);
    }
    free(members);
    return rc;
}

static emlio_status index_archive(emlio_reader *reader, const emlio_hints *hints,
                                  emlio_index *index, emlio_error *err)
{
    (void)hints;
    collector found = {.index = index, .reader = reader};
    emlio_status rc = emlio_tar_walk(reader, collect, &found, &index->warnings.zeros, err);
    part *parts = (part *)(void *)found.parts.data;
    size_t count = found.parts.size / sizeof *parts;
    if (rc == EMLIO_OK && count > 0) {
        qsort(parts, count, sizeof *parts, by_key);
        rc = group(parts, count, err);
        qsort(parts, count, sizeof *parts, by_sample);
        if (rc == EMLIO_OK)
            rc = add_samples(parts, count, index, err);
    }
    for (size_t i = 0; i < count; i++)
        free(parts[i].key);
    emlio_bytes_free(&found.parts);
    return rc;
}

/* A tar with no members is nothing but its end marker. */
static bool recognise(emlio_file_view *file)
{
    static const uint8_t zeros[EMLIO_TAR_BLOCK];
    if (emlio_tar_recognise(file->head))
        return true;
    return (file->size == 2 * sizeof zeros || file->size == 20 * sizeof zeros) &&
           file->head.size >= sizeof zeros && memcmp(file->head.data, zeros, sizeof zeros) == 0;
}

const emlio_container emlio_container_tar = {
    .name = "tar",
    .format = &emlio_format_tar,
    .identity_samples = 4,
    .is_archive = true,
    .recognise = recognise,
    .index = index_archive,
    .is_valid = emlio_members_are_valid,
    .plan = emlio_members_plan,
};
