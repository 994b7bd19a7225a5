/* What is kept on disk between runs: indexes, checksums, entry points, slabs and policies. */
#include <jansson.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "cache/policy_set.h"
#include "cache/slab.h"
#include "dataset/checksum_file.h"
#include "dataset/index_file.h"
#include "dataset/seek_index_file.h"
#include "format/encoding.h"
#include "format/members.h"
#include "fuzz/fuzz.h"

enum {
    STAMP = 7
};

/* As source/sample_reader.c does, which trusts the index. */
static void use_members(const emlio_index *index, const emlio_record *record)
{
    emlio_members walk = emlio_members_of_record(index, record);
    REQUIRE(fuzz_lies_in(walk.table, emlio_bytes_span(&index->tables)) &&
            walk.count <= walk.table.size);
    uint64_t count = 0;
    for (emlio_member member; emlio_members_next(&walk, &member);)
        count++;
    REQUIRE(count == walk.count);
}

static bool read_index(FILE *file)
{
    emlio_index index;
    rewind(file);
    bool sound = emlio_index_read(file, STAMP, &index);
    fclose(file);
    if (!sound)
        return false;
    emlio_selection selection = {.names = {2, OPTIONS("image", "label")}};
    emlio_read_plan plan = {0};
    for (uint32_t i = 0; i < index.count; i++) {
        REQUIRE(emlio_read_plan_make(&plan, &index, i, &selection) &&
                plan.size <= emlio_index_record(&index, i)->size + plan.scratch.size);
        if (index.container->format->encoding->has_members)
            use_members(&index, emlio_index_record(&index, i));
    }
    emlio_read_plan_free(&plan);
    emlio_index_free(&index);
    return true;
}

static FILE *open_stream(emlio_span content)
{
    FILE *file = fdopen(dup(fuzz_file(content, NULL)), "r+");
    REQUIRE(file);
    return file;
}

/* A format, then sized records and tables, and names. Our own writer adds the checksum. Then the
 * bytes that the input ends in damage the file, unless they are zeros. */
static bool load_index(emlio_span bytes)
{
    uint64_t format, place, flip;
    emlio_span records, tables, name;
    if (!emlio_span_take_varint(&bytes, &format) || format >= EMLIO_MAX_CONTAINERS ||
        !emlio_span_take_sized(&bytes, &records) || !emlio_span_take_sized(&bytes, &tables) ||
        !emlio_span_take_sized(&bytes, &name) || !emlio_span_take_varint(&bytes, &place) ||
        !emlio_span_take_varint(&bytes, &flip))
        return false;
    emlio_index index = {.container = emlio_containers[format],
                         .count = records.size / sizeof(emlio_record)};
    emlio_bytes_add(&index.records, records.data, records.size);
    emlio_bytes_add(&index.tables, tables.data, tables.size);
    emlio_index_add_field(&index, name, 0, NULL);
    FILE *file = open_stream((emlio_span){0});
    REQUIRE(emlio_index_write(file, STAMP, &index));
    emlio_index_free(&index);
    long at = (long)(place % (uint64_t)ftell(file));
    REQUIRE(fseek(file, at, SEEK_SET) == 0);
    int byte = fgetc(file);
    REQUIRE(fseek(file, at, SEEK_SET) == 0 && fputc(byte ^ (uint8_t)flip, file) != EOF);
    bool sound = read_index(file);
    REQUIRE(!sound || (uint8_t)flip == 0);
    return sound;
}

/* splice.h tries entry points that are wrong but pass their CRC. */
static bool load_entry_points(emlio_span content)
{
    static const uint8_t image[200];
    const char *path;
    fuzz_file(content, &path);
    /* It is opened by name. scripts/fuzz gives each target a working folder. */
    static const char crop_stem[] = "input", link[] = "input-0.crops";
    static bool linked;
    if (!linked)
        unlink(link);
    REQUIRE(linked || symlink(path, link) == 0);
    linked = true;
    uint64_t size;
    emlio_seek_index_file_is_current(crop_stem, &(emlio_shard_file){.stat.stamp = STAMP}, 0, &size);
    REQUIRE(size == content.size);
    bool any = false;
    for (uint32_t record = 0; record < 3; record++) {
        emlio_bytes scratch = {0};
        emlio_span points;
        if (emlio_seek_index_file_load(crop_stem, record, (emlio_span){image, sizeof image},
                                       &scratch, &points)) {
            REQUIRE(memmem(content.data, content.size, points.data, points.size));
            any = true;
        }
        REQUIRE(scratch.size <= sizeof image);
        emlio_bytes_free(&scratch);
    }
    return any;
}

/* The header's hash is mended, and its CRCs if they are odd. */
static bool load_checksums(emlio_span bytes)
{
    emlio_checksum_header header;
    if (bytes.size < sizeof header)
        return false;
    uint8_t *copy = fuzz_copy(bytes);
    memcpy(&header, copy, sizeof header);
    const uint8_t *body = copy + sizeof header;
    if (header.count <= (bytes.size - sizeof header) / 12 && header.entries_crc % 2) {
        header.entries_crc = emlio_crc32c(0, body, 4 * header.count);
        header.keys_crc = emlio_crc32c(0, body + 4 * header.count, 8 * header.count);
    }
    header.hash = emlio_hash_bytes(0, &header, offsetof(emlio_checksum_header, hash));
    memcpy(copy, &header, sizeof header);
    const char *path;
    fuzz_file((emlio_span){copy, bytes.size}, &path);
    free(copy);
    int fd;
    if (emlio_checksum_file_open(path, &header, &fd, NULL) != EMLIO_OK)
        return false;
    REQUIRE(header.count <= bytes.size);
    uint32_t *entries = calloc(header.count + 1, sizeof *entries);
    uint64_t *keys = calloc(header.count + 1, sizeof *keys);
    REQUIRE(entries && keys);
    bool sound = emlio_checksum_file_entries(fd, &header, entries);
    REQUIRE(sound == emlio_checksum_file_entries(fd, &header, NULL));
    REQUIRE(!sound || memcmp(entries, bytes.data + sizeof header, 4 * header.count) == 0);
    sound &= emlio_checksum_file_keys(fd, &header, keys);
    close(fd);
    free(keys);
    free(entries);
    return sound;
}

typedef struct slab_visit {
    emlio_span content;
    int fd;
    size_t entries;
} slab_visit;

static void read_entry(void *context, const emlio_slab_row *row)
{
    slab_visit *v = context;
    emlio_slab_row again;
    emlio_cache_entry entry;
    REQUIRE(emlio_slab_find(v->fd, v->content.size, row->number, row->key, &again) &&
            again.offset == row->offset);
    REQUIRE((uint64_t)row->offset + row->size <= v->content.size);
    emlio_span stored = {v->content.data + row->offset, row->size};
    bool sound = emlio_slab_read(v->fd, row, fuzz_pool(), &entry) == EMLIO_OK;
    REQUIRE(sound == (emlio_crc32c(0, stored.data, stored.size) == row->crc));
    if (!sound)
        return;
    REQUIRE(emlio_span_equal((emlio_span){entry.data, entry.size}, stored));
    emlio_buffer_release(entry.buffer);
    v->entries++;
}

/* A row's CRC is mended if it is odd, so that there are bad rows too. */
static bool scan_slab(emlio_span bytes)
{
    uint8_t *copy = fuzz_copy(bytes);
    for (size_t end = bytes.size; end >= EMLIO_SLAB_ROW; end -= EMLIO_SLAB_ROW)
        if (copy[end - 4] % 2)
            emlio_store32(copy + end - 4,
                          emlio_crc32c(1, copy + end - EMLIO_SLAB_ROW, EMLIO_SLAB_ROW - 4));
    slab_visit visit = {.content = {copy, bytes.size}};
    visit.fd = fuzz_file(visit.content, NULL);
    emlio_slab slab = {.size = bytes.size};
    emlio_slab_scan(&slab, visit.fd, read_entry, &visit);
    free(copy);
    /* The next process to write goes on with it. */
    uint8_t data[] = "entry";
    emlio_cache_entry entry = {data, sizeof data, .crc = emlio_crc32c(0, data, sizeof data)};
    emlio_slab_row row;
    struct stat info;
    if (emlio_slab_fits(&slab, entry.size)) {
        REQUIRE(
            emlio_slab_append(&slab, visit.fd, (emlio_cache_key){1, 2}, &entry) &&
            emlio_slab_find(visit.fd, slab.size, slab.rows - 1, (emlio_cache_key){1, 2}, &row) &&
            emlio_slab_read(visit.fd, &row, fuzz_pool(), &entry) == EMLIO_OK);
        emlio_buffer_release(entry.buffer);
    }
    emlio_slab_seal(&slab, visit.fd);
    REQUIRE(fstat(visit.fd, &info) == 0 && (uint64_t)info.st_size == slab.size);
    return visit.entries > 0;
}

/* Daemons hear of rules in any order, and must agree. */
static bool merge_policies(emlio_span text)
{
    json_t *json = json_loadb((const char *)text.data, text.size, 0, NULL),
           *reversed = json_array();
    emlio_policy_set rules = {0}, others = {0};
    emlio_error err = {0};
    emlio_status rc = emlio_policy_set_merge(&rules, json, &err);
    bool sound = rc != EMLIO_END && fuzz_ok(rc, &err);
    if (sound) {
        for (size_t i = json_array_size(json); i-- > 0;)
            json_array_append(reversed, json_array_get(json, i));
        json_t *written = emlio_policy_set_json(&rules);
        REQUIRE(emlio_policy_set_merge(&others, reversed, NULL) == EMLIO_OK &&
                emlio_policy_set_merge(&others, written, NULL) == EMLIO_END);
        json_decref(written);
    }
    for (size_t i = 0; i < rules.count; i++) {
        emlio_file_policy a = emlio_policy_set_lookup(&rules, rules.items[i].part),
                          b = emlio_policy_set_lookup(&others, rules.items[i].part);
        REQUIRE(memcmp(&a, &b, sizeof a) == 0);
    }
    emlio_policy_set_free(&rules);
    emlio_policy_set_free(&others);
    json_decref(reversed);
    json_decref(json);
    return sound;
}

const fuzz_parser fuzz_caches[] = {{'i', load_index},        {'k', load_checksums},
                                   {'c', load_entry_points}, {'s', scan_slab},
                                   {'p', merge_policies},    {0}};
