#include "dataset/shard_file.h"

#include <inttypes.h>

#include "base/text.h"
#include "dataset/checksums.h"

char *emlio_absolute_path(const emlio_store *store, const char *root, const char *name)
{
    char *relative = emlio_text_join_path(root, strcmp(name, EMLIO_WHOLE_FOLDER) ? name : "");
    char *path = relative ? emlio_store_absolute_path(store, relative) : NULL;
    free(relative);
    return path;
}

emlio_status emlio_shard_open(const emlio_shard_file *file, const emlio_member *member,
                              emlio_object **object, emlio_error *err)
{
    if (!emlio_shard_is_folder(file))
        return emlio_object_open(emlio_shard_data_store(file), emlio_shard_data_path(file), object,
                                 err);
    if (!emlio_member_is_in_file(member))
        return emlio_fail(err, EMLIO_EDATA,
                          "the annotations list this image, but it is not in the folder");
    emlio_root root = {file->store, file->path};
    if (file->masks.store && emlio_span_equal(member->name, emlio_span_of(EMLIO_MASK_MEMBER)))
        root = file->masks;
    size_t length = strlen(root.path);
    length -= length > 0 && root.path[length - 1] == '/';
    char *path = emlio_text_format("%.*s/%.*s", (int)length, root.path, (int)member->path.size,
                                   (const char *)member->path.data);
    if (!path)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_object_open(root.store, path, object, err);
    free(path);
    return rc;
}

emlio_shard_file *emlio_shard_file_new(const emlio_store *store, const char *root, const char *name,
                                       const emlio_stat *stat)
{
    emlio_shard_file *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (emlio_shard_file){.references = 1,
                               .store = emlio_store_retain(store),
                               .root = strdup(root),
                               .name = strdup(name),
                               .path = emlio_absolute_path(store, root, name),
                               .stat = *stat,
                               .hints = EMLIO_NO_HINTS};
    if (file->root && file->name && file->path)
        return file;
    emlio_shard_file_release(file);
    return NULL;
}

emlio_shard_file *emlio_shard_file_retain(emlio_shard_file *file)
{
    atomic_fetch_add(&file->references, 1);
    return file;
}

void emlio_shard_file_release(emlio_shard_file *file)
{
    if (!file || atomic_fetch_sub(&file->references, 1) > 1)
        return;
    emlio_index_free(&file->index);
    emlio_store_release(file->store);
    emlio_store_release(file->masks.store);
    free(file->masks.path);
    emlio_checksums_free(emlio_checksums_of(file));
    free(file->index_dir);
    free(file->fault);
    free(file->copy);
    free(file->root);
    free(file->name);
    free(file->path);
    free(file);
}

char *emlio_shard_file_stem(const emlio_shard_file *file, const char *folder, const char *suffix)
{
    char *real = file->store->caps.local_paths ? realpath(file->path, NULL) : NULL;
    const char *key = real ? real : file->path;
    char *stem = emlio_text_format("%s/%016" PRIx64 "%016" PRIx64 "%s", folder,
                                   emlio_hash_bytes(0, key, strlen(key)),
                                   emlio_hash_bytes(1, key, strlen(key)), suffix);
    free(real);
    return stem;
}

emlio_status emlio_shard_files_add(emlio_shard_files *files, emlio_shard_file *file,
                                   emlio_error *err)
{
    if (file && EMLIO_VEC_PUSH(files, file))
        return EMLIO_OK;
    emlio_shard_file_release(file);
    return emlio_fail_memory(err);
}
