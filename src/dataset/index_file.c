/* A file is a header and then the sections, in this machine's byte order. Another layout or byte
 * order has another magic number, and so is a miss.
 *
 * An archive is a magic line, and then entries: a key, and an index with that as its stamp. A key
 * of 0 ends it. */
#include "dataset/index_file.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/atomic_file.h"
#include "base/files.h"
#include "base/text.h"

#define MAGIC UINT64_C(0x06584449494c4d45) /* "EMLIIDX" and the layout's number */

enum {
    RECORDS,
    TABLES,
    FIELD_BYTES,
    FIELD_NAMES, /* each ends in a NUL */
    SECTIONS
};

typedef struct index_header {
    uint64_t magic, stamp, version; /* the version is 0 within another file */
    uint64_t container, of_copy, count, bytes, data_offset, data_size, ignored, fingerprint,
        sampled;
    emlio_index_warnings warnings;
    uint64_t sizes[SECTIONS];
    uint64_t checksum; /* of all the rest */
} index_header;

static uint64_t checksum(const index_header *head, const emlio_bytes sections[SECTIONS])
{
    uint64_t hash = emlio_hash_bytes(0, head, offsetof(index_header, checksum));
    for (int i = 0; i < SECTIONS; i++)
        hash = emlio_hash_bytes(hash, sections[i].data, sections[i].size);
    return hash;
}

static bool read_sections(FILE *file, const index_header *head, emlio_bytes sections[SECTIONS])
{
    struct stat info;
    if (fstat(fileno(file), &info) != 0)
        return false;
    for (int i = 0; i < SECTIONS; i++) {
        size_t size = head->sizes[i];
        if (size > (uint64_t)info.st_size || !emlio_bytes_extend(&sections[i], size) ||
            fread(sections[i].data, 1, size, file) != size)
            return false;
    }
    return checksum(head, sections) == head->checksum;
}

static bool split_fields(emlio_span names, emlio_strvec *fields)
{
    for (emlio_span name; names.size > 0;)
        if (!emlio_span_take(&names, strnlen((const char *)names.data, names.size) + 1, &name) ||
            !emlio_strvec_add(fields, (const char *)name.data))
            return false;
    return true;
}

bool emlio_index_is_within(const emlio_index *index, uint64_t limit)
{
    for (uint64_t i = 0; i < index->records.size / sizeof(emlio_record); i++)
        if (emlio_index_record(index, i)->size > limit)
            return false;
    return true;
}

/* A checksum shows only that it is as it was written, perhaps on another machine. */
static bool is_valid(const emlio_index *index)
{
    return emlio_index_is_within(index, EMLIO_MAX_RECORD_LIMIT) && index->count <= UINT32_MAX &&
           index->field_bytes.size == index->fields.count * sizeof(uint64_t) && index->container &&
           index->container->is_valid && index->container->is_valid(index);
}

/* The index has to have this stamp or, if that is NULL, this version. */
static bool read_index(FILE *file, const uint64_t *stamp, uint64_t version, emlio_index *index)
{
    index_header head;
    if (fread(&head, sizeof head, 1, file) != 1 || head.magic != MAGIC ||
        head.container >= EMLIO_MAX_CONTAINERS ||
        (stamp ? head.stamp != *stamp : head.version != version))
        return false;
    emlio_bytes sections[SECTIONS] = {{0}};
    bool valid = read_sections(file, &head, sections);
    *index = (emlio_index){.container = emlio_containers[head.container],
                           .of_copy = head.of_copy,
                           .count = head.count,
                           .bytes = head.bytes,
                           .records = sections[RECORDS],
                           .tables = sections[TABLES],
                           .data_offset = head.data_offset,
                           .data_size = head.data_size,
                           .field_bytes = sections[FIELD_BYTES],
                           .ignored = head.ignored,
                           .warnings = head.warnings,
                           .fingerprint = head.fingerprint,
                           .sampled = head.sampled};
    valid = valid && split_fields(emlio_bytes_span(&sections[FIELD_NAMES]), &index->fields) &&
            is_valid(index);
    emlio_bytes_free(&sections[FIELD_NAMES]);
    if (!valid)
        emlio_index_free(index);
    return valid;
}

bool emlio_index_read(FILE *file, uint64_t stamp, emlio_index *index)
{
    return read_index(file, &stamp, 0, index);
}

bool emlio_index_load(const char *index_dir, const emlio_shard_file *shard, bool any_ctime,
                      emlio_index *index)
{
    char *path = emlio_shard_file_stem(shard, index_dir, ".index");
    FILE *file = path ? fopen(path, "re") : NULL;
    free(path);
    if (!file)
        return false;
    bool valid =
        read_index(file, any_ctime ? NULL : &shard->stat.stamp, shard->stat.version, index);
    fclose(file);
    return valid;
}

typedef struct stored_index {
    const emlio_index *index;
    uint64_t stamp, version;
} stored_index;

static bool write_index(FILE *file, const void *context)
{
    const stored_index *stored = context;
    const emlio_index *index = stored->index;
    emlio_bytes sections[SECTIONS] = {index->records, index->tables, index->field_bytes};
    emlio_bytes *names = &sections[FIELD_NAMES];
    for (size_t i = 0; i < index->fields.count; i++)
        emlio_bytes_add(names, index->fields.items[i], strlen(index->fields.items[i]) + 1);
    index_header head = {.magic = MAGIC,
                         .stamp = stored->stamp,
                         .version = stored->version,
                         .container = emlio_container_number(index->container),
                         .of_copy = index->of_copy,
                         .count = index->count,
                         .bytes = index->bytes,
                         .data_offset = index->data_offset,
                         .data_size = index->data_size,
                         .ignored = index->ignored,
                         .fingerprint = index->fingerprint,
                         .sampled = index->sampled,
                         .warnings = index->warnings};
    for (int i = 0; i < SECTIONS; i++)
        head.sizes[i] = sections[i].size;
    head.checksum = checksum(&head, sections);
    bool written = !names->failed && fwrite(&head, sizeof head, 1, file) == 1;
    for (int i = 0; i < SECTIONS && written; i++)
        written = sections[i].size == 0 || fwrite(sections[i].data, sections[i].size, 1, file) == 1;
    emlio_bytes_free(names);
    return written;
}

bool emlio_index_write(FILE *file, uint64_t stamp, const emlio_index *index)
{
    return write_index(file, &(stored_index){index, .stamp = stamp});
}

emlio_status emlio_index_save(const char *index_dir, const emlio_shard_file *shard,
                              const emlio_index *index, emlio_error *err)
{
    char *path = emlio_shard_file_stem(shard, index_dir, ".index");
    if (!path)
        return emlio_fail_memory(err);
    emlio_make_folders(index_dir);
    stored_index stored = {index, shard->stat.stamp, shard->stat.version};
    emlio_status rc = EMLIO_OK;
    if (!emlio_atomic_write_with(path, write_index, &stored))
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot keep indexes in %s", index_dir);
    free(path);
    return rc;
}

static const char archive_magic[] = "EMLIO indexes\n";

/* The last component of the name is enough, so the source may be written differently elsewhere. */
static uint64_t key_of(const emlio_shard_file *shard)
{
    const char *name = emlio_text_basename(shard->name);
    return emlio_hash_bytes(emlio_hash_number(shard->stat.version, shard->stat.size), name,
                            strlen(name)) |
           1;
}

typedef struct keyed_shard {
    uint64_t key;
    emlio_shard_file *shard;
} keyed_shard;

typedef EMLIO_VEC(keyed_shard) key_list;

static int by_key(const void *left, const void *right)
{
    return EMLIO_COMPARE(((const keyed_shard *)left)->key, ((const keyed_shard *)right)->key);
}

/* Sorted. Different files with one key cannot be told apart, so they are left without a shard. */
static key_list list_keys(const emlio_shard_files *shards)
{
    key_list keys = {0};
    EMLIO_VEC_EACH (shard, shards)
        EMLIO_VEC_PUSH(&keys, (keyed_shard){key_of(*shard), *shard});
    EMLIO_VEC_SORT(&keys, by_key);
    for (size_t i = 1; i < keys.count; i++)
        if (keys.items[i - 1].key == keys.items[i].key)
            keys.items[i - 1].shard = keys.items[i].shard = NULL;
    return keys;
}

static bool is_exported(const emlio_index *index)
{
    return index->container && index->container->is_valid &&
           !index->container->format->file_per_sample;
}

static bool write_entries(FILE *file, const void *context)
{
    const key_list *all = context;
    bool written = fputs(archive_magic, file) >= 0;
    EMLIO_VEC_EACH (k, all)
        if (written && k->shard && is_exported(&k->shard->index))
            written = fwrite(&k->key, sizeof k->key, 1, file) == 1 &&
                      emlio_index_write(file, k->key, &k->shard->index);
    return written && fwrite(&(uint64_t){0}, sizeof(uint64_t), 1, file) == 1;
}

static bool has_magic(emlio_span start)
{
    return emlio_span_take_prefix(&start, archive_magic);
}

static const emlio_file_kind archive_kind = {"a file of exported indexes", has_magic};

emlio_status emlio_index_archive_check_path(const char *path, emlio_error *err)
{
    return emlio_check_output(path, &archive_kind, err);
}

emlio_status emlio_index_archive_export(const emlio_shard_files *files, const char *path,
                                        emlio_error *err)
{
    key_list all = list_keys(files);
    emlio_status rc = all.failed
                          ? emlio_fail_memory(err)
                          : emlio_write_output(path, &archive_kind, write_entries, &all, err);
    free(all.items);
    return rc;
}

/* EMLIO_END at a fault in the file. */
static emlio_status read_entries(FILE *file, const key_list *keys, const char *folder,
                                 size_t *unmatched, emlio_error *err)
{
    char start[sizeof archive_magic];
    if (!fgets(start, sizeof start, file) || strcmp(start, archive_magic) != 0)
        return EMLIO_END;
    emlio_status rc = EMLIO_OK;
    for (keyed_shard entry = {0}; rc == EMLIO_OK;) {
        emlio_index index;
        if (fread(&entry.key, sizeof entry.key, 1, file) != 1)
            return EMLIO_END;
        if (entry.key == 0)
            break;
        if (!emlio_index_read(file, entry.key, &index))
            return EMLIO_END;
        const keyed_shard *found =
            keys->items ? bsearch(&entry, keys->items, keys->count, sizeof entry, by_key) : NULL;
        *unmatched += !found || !found->shard;
        if (!is_exported(&index))
            rc = EMLIO_END;
        else if (found && found->shard)
            rc = emlio_index_save(folder, found->shard, &index, err);
        emlio_index_free(&index);
    }
    return rc;
}

emlio_status emlio_index_archive_import(const char *path, const char *index_dir,
                                        const emlio_shard_files *shards, emlio_manifest *manifest,
                                        emlio_error *err)
{
    if (!index_dir)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "there is no folder to keep indexes in: set $EMLIO_INDEX_DIR");
    FILE *file = fopen(path, "re");
    if (!file)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", path);
    key_list keys = list_keys(shards);
    size_t unmatched = 0;
    emlio_status rc = keys.failed ? emlio_fail_memory(err)
                                  : read_entries(file, &keys, index_dir, &unmatched, err);
    fclose(file);
    free(keys.items);
    if (rc == EMLIO_END)
        return emlio_fail(err, EMLIO_EDATA,
                          "%s is damaged, or is not from `emlio index --export` of this release",
                          path);
    if (unmatched > 0)
        emlio_manifest_warn(manifest,
                            "%zu indexes in %s match no shard here in name, size and version (the "
                            "ETag, or the time of last change)",
                            unmatched, path);
    return rc;
}
