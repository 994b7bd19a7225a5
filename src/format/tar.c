/* WebDataset shards: tar files (v7, ustar, GNU or PAX) in which the members that share a key form
 * one sample.
 *
 * Adjacent members with one key form a run. A later run with that key joins the same sample,
 * because an unsorted `tar cf` scatters members, unless it repeats a field: then it is another
 * sample, as webdataset would read it. So is a run that repeats all its fields. Samples stand in
 * the order of their first members. */
#include <inttypes.h>

#include "base/hash.h"
#include "base/text.h"
#include "format/filename.h"
#include "format/members.h"

enum {
    BLOCK = 512,
    NAME_SIZE = 100,
    SIZE_AT = 124,
    SIZE_SIZE = 12,
    SUM_AT = 148,
    SUM_SIZE = 8,
    TYPE_AT = 156,
    MAGIC_AT = 257,
    PREFIX_AT = 345,
    PREFIX_SIZE = 155,
    END_MARKER = 2 * BLOCK,
    DEFAULT_RECORD = 20 * BLOCK, /* most writers pad an archive to a multiple of this */
    DEFAULT_PADDING = DEFAULT_RECORD + BLOCK, /* at most, with the end marker */
    MAX_MEMBERS = 16384,
    SMALL_MEMBER = 512
};
#define MAX_EXTENSION (16 * EMLIO_MIB)
#define MAX_PADDING (4 * EMLIO_MIB)

static const uint8_t zero_block[BLOCK];

typedef struct tar_member {
    char *key; /* owns the field too, which follows its NUL */
    const char *field;
    uint64_t offset, size;
    uint64_t run, sample; /* each named by the offset of its first member */
    uint64_t digest;
    uint64_t capitals; /* a bit for each of the field's letters that was one */
} tar_member;

typedef struct tar_walk {
    emlio_reader *reader;
    emlio_index *index;
    emlio_error *err;
    EMLIO_VEC(tar_member) members;
    uint64_t offset;
    uint64_t start; /* of the current archive, where several were concatenated */
    uint64_t zeros; /* the bytes of zero blocks just before `offset` */
    /* What extension headers have said about the next entry. */
    char *name;
    uint64_t size;
    bool extended, sized, sparse;
} tar_walk;

/* webdataset keeps its own metadata under a first component such as __meta__. */
static bool is_metadata(const char *name)
{
    size_t length = strcspn(name, "/");
    return length >= 4 && emlio_text_starts(name, "__") &&
           emlio_text_starts(name + length - 2, "__");
}

/* A tar stores no checksum of its members, and relabelling seldom changes their sizes. Small ones
 * lie beside their header, so their bytes can go into the fingerprint at no cost. */
static emlio_status digest_if_small(const tar_walk *w, tar_member *member)
{
    if (member->size == 0 || member->size > SMALL_MEMBER)
        return EMLIO_OK;
    const uint8_t *data;
    emlio_status rc = emlio_reader_peek(w->reader, member->offset, member->size, &data, w->err);
    if (rc == EMLIO_OK)
        member->digest = emlio_hash_bytes(0, data, member->size);
    return rc;
}

/* `regular` is false for a link or a device. */
static emlio_status add_member(tar_walk *w, const char *name, uint64_t size, bool regular)
{
    const char *base = emlio_text_basename(name), *dot = strchr(base, '.');
    bool wanted = dot && !emlio_filename_is_junk(base) && !emlio_filename_lies_in_junk(name) &&
                  !is_metadata(name);
    if (!wanted || !regular) {
        w->index->warnings.links += wanted;
        w->index->ignored++;
        return EMLIO_OK;
    }
    uint64_t offset = w->offset + BLOCK;
    char *key = strdup(name);
    if (!key || !EMLIO_VEC_PUSH(&w->members,
                                (tar_member){key, .offset = offset, .size = size, .run = offset})) {
        free(key);
        return emlio_fail_memory(w->err);
    }
    tar_member *added = &w->members.items[w->members.count - 1];
    char *field = key + (dot - name);
    *field++ = '\0';
    added->field = field;
    for (char *c = field; *c; c++) {
        added->capitals = added->capitals << 1 | (*c >= 'A' && *c <= 'Z');
        if (added->capitals & 1)
            *c = (char)(*c - 'A' + 'a');
    }
    if (w->members.count > 1 && strcmp(added[-1].key, key) == 0)
        added->run = added[-1].run;
    return digest_if_small(w, added);
}

/* Octal, or big-endian binary after a 0x80 byte. */
static bool read_number(const uint8_t *field, size_t size, uint64_t *value)
{
    *value = 0;
    size_t i = 0;
    if (field[0] == 0x80) {
        for (i = 1; i < size && *value >> 55 == 0; i++)
            *value = *value << 8 | field[i];
        return i == size;
    }
    while (i < size && field[i] == ' ')
        i++;
    for (; i < size && field[i] >= '0' && field[i] <= '7'; i++)
        *value = *value << 3 | (uint64_t)(field[i] - '0');
    return i == size || field[i] == ' ' || field[i] == '\0';
}

static bool is_header(emlio_span head)
{
    uint64_t stored;
    if (head.size < BLOCK || !read_number(head.data + SUM_AT, SUM_SIZE, &stored))
        return false;
    uint64_t sum = 0, high_bytes = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        uint8_t byte = i >= SUM_AT && i < SUM_AT + SUM_SIZE ? ' ' : head.data[i];
        sum += byte;
        high_bytes += byte >> 7;
    }
    /* Some old writers summed signed bytes. */
    return stored == sum || stored == sum - 256 * high_bytes;
}

static emlio_status set_name(tar_walk *w, emlio_span name)
{
    free(w->name);
    w->name = NULL;
    /* An empty value leaves the header's own name in force. */
    if (name.size == 0 || name.data[0] == '\0')
        return EMLIO_OK;
    w->name = emlio_span_to_text(name);
    return w->name ? EMLIO_OK : emlio_fail_memory(w->err);
}

/* Records of the form "<length> <key>=<value>\n", whose length counts the whole record. */
static emlio_status read_pax(tar_walk *w, emlio_span records)
{
    emlio_status rc = EMLIO_OK;
    while (records.size > 0 && records.data[0] != '\0' && rc == EMLIO_OK) {
        emlio_span digits = records, record;
        uint64_t length;
        if (!emlio_span_take_decimal(&digits, &length) ||
            !emlio_span_take(&records, length, &record) ||
            !emlio_span_take_decimal(&record, &length) || !emlio_span_take_prefix(&record, " ") ||
            record.size == 0)
            return emlio_fail(w->err, EMLIO_EDATA, "a PAX header is damaged");
        record.size--;
        if (emlio_span_take_prefix(&record, "path=")) {
            rc = set_name(w, record);
        } else if (emlio_span_take_prefix(&record, "size=")) {
            w->sized = emlio_span_take_decimal(&record, &w->size) && record.size == 0;
            if (!w->sized)
                return emlio_fail(w->err, EMLIO_EDATA, "a PAX header's size is damaged");
        } else if (emlio_span_take_prefix(&record, "GNU.sparse.")) {
            w->sparse = true;
        }
    }
    return rc;
}

static emlio_status read_extension(tar_walk *w, char type, uint64_t size)
{
    w->extended |= type != 'g';
    if (type == 'g' || type == 'K')
        return EMLIO_OK;
    if (size > MAX_EXTENSION)
        return emlio_fail(w->err, EMLIO_EDATA, "an extended header is over the 16 MiB limit");
    emlio_span data = {.size = size};
    emlio_status rc = emlio_reader_peek(w->reader, w->offset + BLOCK, size, &data.data, w->err);
    if (rc != EMLIO_OK)
        return rc;
    return type == 'L' ? set_name(w, data) : read_pax(w, data);
}

static char *header_name(const uint8_t *header)
{
    const char *text = (const char *)header;
    bool prefixed = memcmp(header + MAGIC_AT, "ustar", 6) == 0 && header[PREFIX_AT];
    return emlio_text_format("%.*s%s%.*s", prefixed ? PREFIX_SIZE : 0, text + PREFIX_AT,
                             prefixed ? "/" : "", NAME_SIZE, text);
}

static emlio_status read_entry(tar_walk *w, const uint8_t *header, uint64_t size)
{
    char type = (char)header[TYPE_AT];
    char *name = w->name ? w->name : header_name(header);
    if (!name)
        return emlio_fail_memory(w->err);
    emlio_status rc = EMLIO_OK;
    if (type == 'S' || w->sparse)
        rc = emlio_fail(w->err, EMLIO_EDATA, "%s is a sparse member; pack it without --sparse",
                        name);
    else if (type != '5' && *emlio_text_basename(name))
        rc = add_member(w, name, size, type == '0' || type == '\0' || type == '7');
    free(name);
    w->name = NULL;
    w->extended = w->sized = false;
    return rc;
}

static emlio_status read_header(tar_walk *w, const uint8_t *header)
{
    uint64_t left = w->reader->file_size - w->offset - BLOCK, size;
    if (!is_header((emlio_span){header, BLOCK}) || !read_number(header + SIZE_AT, SIZE_SIZE, &size))
        return emlio_fail(w->err, EMLIO_EDATA, "the tar header is damaged");
    char type = (char)header[TYPE_AT];
    bool extension = type && strchr("xXgLK", type);
    if (!extension && w->sized)
        size = w->size;
    if (type >= '1' && type <= '6')
        size = 0;
    if (size > left)
        return emlio_fail(w->err, EMLIO_EDATA,
                          "the file is cut short: the member needs %" PRIu64 " bytes and %" PRIu64
                          " remain",
                          size, left);
    emlio_status rc = extension ? read_extension(w, type, size) : read_entry(w, header, size);
    if (rc == EMLIO_OK)
        w->offset += (1 + emlio_div_up(size, BLOCK)) * BLOCK;
    return rc;
}

static emlio_status fail_zeros(tar_walk *w)
{
    w->offset -= w->zeros;
    return emlio_fail(w->err, EMLIO_EDATA,
                      "zeros stand where a tar header should: the file is damaged or unfinished");
}

/* Whether the zeros just passed are as many as a writer leaves at the end of an archive. */
static bool archive_has_ended(const tar_walk *w)
{
    bool padded = (w->offset - w->start) % DEFAULT_RECORD == 0;
    return w->zeros == END_MARKER ||
           (padded && w->zeros > END_MARKER && w->zeros <= DEFAULT_PADDING);
}

/* Zero blocks are skipped, not obeyed: whatever follows them is another archive or damage, and
 * stopping there would silently lose it. */
static emlio_status read_block(tar_walk *w)
{
    size_t size = EMLIO_MIN(w->reader->file_size - w->offset, BLOCK);
    const uint8_t *block;
    emlio_status rc = emlio_reader_peek(w->reader, w->offset, size, &block, w->err);
    if (rc != EMLIO_OK)
        return rc;
    if (memcmp(block, zero_block, size) == 0) {
        w->offset += size;
        w->zeros += size;
        return w->extended || w->zeros > MAX_PADDING ? fail_zeros(w) : EMLIO_OK;
    }
    if (w->zeros > 0) {
        if (!archive_has_ended(w))
            return fail_zeros(w);
        w->start = w->offset;
        w->zeros = 0;
    }
    if (size < BLOCK)
        return emlio_fail(w->err, EMLIO_EDATA, "the file is cut short within a tar header");
    return read_header(w, block);
}

static emlio_status walk_archive(tar_walk *w)
{
    uint64_t size = w->reader->file_size;
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && w->offset < size)
        rc = read_block(w);
    if (rc == EMLIO_OK && w->zeros < BLOCK)
        rc =
            emlio_fail(w->err, EMLIO_EDATA, "the file is cut short: the archive has no end marker");
    if (rc != EMLIO_OK)
        emlio_error_prefix(w->err, "offset %" PRIu64, EMLIO_MIN(w->offset, size));
    w->index->warnings.zeros = w->zeros > DEFAULT_PADDING ? w->zeros : 0;
    return rc;
}

static int by_key(const void *left, const void *right)
{
    const tar_member *a = left, *b = right;
    int keys = strcmp(a->key, b->key);
    return keys ? keys : EMLIO_COMPARE(a->offset, b->offset);
}

static int by_sample(const void *left, const void *right)
{
    const tar_member *a = left, *b = right;
    return a->sample != b->sample ? EMLIO_COMPARE(a->sample, b->sample)
                                  : EMLIO_COMPARE(a->offset, b->offset);
}

/* Makes several runs of one in which the same fields come again and again. */
static void split_repeats(tar_member *run, size_t count)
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

/* Sets each member's sample. They are sorted by key. */
static emlio_status group(tar_member *all, size_t count, emlio_error *err)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && all[end].run == all[first].run)
            end++;
        split_repeats(all + first, end - first);
    }
    size_t sample = 0, run = 0;
    for (size_t i = 0; i < count; i++) {
        if (all[i].run != all[run].run)
            run = i;
        if (strcmp(all[i].key, all[sample].key) != 0)
            sample = i;
        if (i - sample == MAX_MEMBERS)
            return emlio_fail(err, EMLIO_EDATA, "%s has more than %d members", all[i].key,
                              MAX_MEMBERS);
        size_t twin = i;
        while (twin > sample && strcmp(all[twin - 1].field, all[i].field) != 0)
            twin--;
        if (twin > run)
            return emlio_fail(err, EMLIO_EDATA,
                              "offset %" PRIu64 ": sample %s has the field '%s' twice",
                              all[i].offset, all[i].key, all[i].field);
        if (twin > sample)
            sample = run;
        for (size_t j = run; j <= i; j++)
            all[j].sample = all[sample].offset;
    }
    return EMLIO_OK;
}

static emlio_status add_samples(const tar_member *all, size_t count, emlio_index *index,
                                emlio_error *err)
{
    emlio_member *members = malloc(EMLIO_MIN(count, MAX_MEMBERS) * sizeof *members);
    emlio_status rc = members ? EMLIO_OK : emlio_fail_memory(err);
    for (const tar_member *first = all, *p = all; p < all + count && rc == EMLIO_OK; first = p) {
        for (; p < all + count && p->sample == first->sample; p++) {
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
    tar_walk w = {reader, index, .err = err};
    emlio_status rc = walk_archive(&w);
    if (rc == EMLIO_OK && w.members.count > 0) {
        EMLIO_VEC_SORT(&w.members, by_key);
        rc = group(w.members.items, w.members.count, err);
        EMLIO_VEC_SORT(&w.members, by_sample);
        if (rc == EMLIO_OK)
            rc = add_samples(w.members.items, w.members.count, index, err);
    }
    EMLIO_VEC_EACH (member, &w.members)
        free(member->key);
    free(w.members.items);
    free(w.name);
    return rc;
}

/* A tar with no members is nothing but its end marker. */
static bool recognise(emlio_file_view *file)
{
    if (is_header(file->head))
        return true;
    return (file->size == END_MARKER || file->size == DEFAULT_RECORD) && file->head.size >= BLOCK &&
           memcmp(file->head.data, zero_block, BLOCK) == 0;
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
