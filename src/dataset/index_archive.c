/* After the magic line, each entry is a key and then an index as in index_file.c, with the key as
 * its stamp. A key of 0 ends the file. */
#include "dataset/index_archive.h"

#include <errno.h>
#include <stdlib.h>

#include "base/atomic_file.h"
#include "base/hash.h"
#include "base/text.h"
#include "dataset/index_file.h"

static const char magic[] = "EMLIO indexes\n";

/* The last part of the name is enough, so the source may be written differently elsewhere. */
static uint64_t key_of(const emlio_shard_file *part)
{
    const char *name = emlio_text_basename(part->name);
    return emlio_hash_bytes(emlio_hash_number(part->stat.version, part->stat.size), name,
                            strlen(name)) |
           1;
}

typedef struct keyed {
    uint64_t key;
    emlio_shard_file *part;
} keyed;

static int by_key(const void *left, const void *right)
{
    uint64_t a = ((const keyed *)left)->key, b = ((const keyed *)right)->key;
    return (a > b) - (a < b);
}

/* Sorted. Different files with one key cannot be told apart, so they are left without a part. */
static keyed *list_keys(const emlio_shard_files *parts)
{
    keyed *keys = calloc(parts->count + 1, sizeof *keys);
    for (size_t i = 0; keys && i < parts->count; i++)
        keys[i] = (keyed){key_of(parts->items[i]), parts->items[i]};
    if (keys)
        qsort(keys, parts->count, sizeof *keys, by_key);
    for (size_t i = 1; keys && i < parts->count; i++)
        if (keys[i - 1].key == keys[i].key)
            keys[i - 1].part = keys[i].part = NULL;
    return keys;
}

static bool is_exported(const emlio_index *index)
{
    return index->container && index->container->is_valid &&
           !index->container->format->file_per_sample;
}

typedef struct listing {
    keyed *keys;
    size_t count;
} listing;

static bool write_entries(FILE *file, const void *context)
{
    const listing *all = context;
    bool written = fputs(magic, file) >= 0;
    for (const keyed *k = all->keys; k < all->keys + all->count && written; k++)
        if (k->part && is_exported(&k->part->index))
            written = fwrite(&k->key, sizeof k->key, 1, file) == 1 &&
                      emlio_index_write(file, k->key, &k->part->index);
    return written && fwrite(&(uint64_t){0}, sizeof(uint64_t), 1, file) == 1;
}

static bool has_magic(emlio_span start)
{
    return emlio_span_take_prefix(&start, magic);
}

static const emlio_file_kind bundle_kind = {"a file of exported indexes", has_magic};

emlio_status emlio_index_archive_check_path(const char *path, emlio_error *err)
{
    return emlio_check_output(path, &bundle_kind, err);
}

emlio_status emlio_index_archive_export(const emlio_catalog *catalog, const char *path,
                                        emlio_error *err)
{
    listing all = {list_keys(&catalog->files), catalog->files.count};
    if (!all.keys)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_write_output(path, &bundle_kind, write_entries, &all, err);
    free(all.keys);
    return rc;
}

/* EMLIO_END at a fault in the file. */
static emlio_status read_entries(FILE *file, const keyed *keys, size_t count, const char *folder,
                                 size_t *unmatched, emlio_error *err)
{
    char start[sizeof magic];
    if (!fgets(start, sizeof start, file) || strcmp(start, magic) != 0)
        return EMLIO_END;
    emlio_status rc = EMLIO_OK;
    for (keyed entry = {0}; rc == EMLIO_OK;) {
        emlio_index index;
        if (fread(&entry.key, sizeof entry.key, 1, file) != 1)
            return EMLIO_END;
        if (entry.key == 0)
            break;
        if (!emlio_index_read(file, entry.key, &index))
            return EMLIO_END;
        const keyed *found = bsearch(&entry, keys, count, sizeof *keys, by_key);
        *unmatched += !found || !found->part;
        if (!is_exported(&index))
            rc = EMLIO_END;
        else if (found && found->part)
            rc = emlio_index_save(folder, found->part, &index, err);
        emlio_index_free(&index);
    }
    return rc;
}

emlio_status emlio_index_archive_import(const char *path, const emlio_indexer *indexer,
                                        const emlio_shard_files *parts, emlio_manifest *manifest,
                                        emlio_error *err)
{
    if (!indexer->folder)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "there is no folder to keep indexes in: set $EMLIO_INDEX_DIR");
    FILE *file = fopen(path, "re");
    if (!file)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", path);
    keyed *keys = list_keys(parts);
    size_t unmatched = 0;
    emlio_status rc = keys
                          ? read_entries(file, keys, parts->count, indexer->folder, &unmatched, err)
                          : emlio_fail_memory(err);
    fclose(file);
    free(keys);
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
