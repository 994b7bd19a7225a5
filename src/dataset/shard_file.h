/* A file or folder that may be a shard, with its index once that is known. */
#ifndef EMLIO_DATASET_SHARD_FILE_H
#define EMLIO_DATASET_SHARD_FILE_H

#include <stdatomic.h>

#include "base/hash.h"
#include "dataset/source_options.h"
#include "format/file_signatures.h"
#include "format/members.h"
#include "store/store.h"

/* The name of the one shard that a folder without classes makes. */
#define EMLIO_WHOLE_FOLDER "."
#define EMLIO_MASK_MEMBER "mask"

/* It owns both. */
typedef struct emlio_root {
    const emlio_store *store;
    char *path;
} emlio_root;

typedef struct emlio_shard_file {
    atomic_uint references; /* a daemon's snapshots of a dataset share unchanged files */
    const emlio_store *store;
    char *root, *name;
    char *path;      /* absolute, so that a later chdir does no harm */
    emlio_stat stat; /* a folder's version and stamp cover all its files */
    emlio_hints hints;
    size_t source; /* which of the dataset's sources led to it */
    bool named;    /* by the user, so it has to be a shard */
    /* It may be in a container such as JSON Lines, whose files are metadata beside other shards. */
    bool any_format;

    emlio_index index;  /* empty until it is indexed, or if it is no shard */
    emlio_content what; /* what it is instead */
    char *fault;        /* why it could not be indexed, if that was not to end the work */
    bool unwanted;      /* a shard, but not in the format that was asked for */
    bool skipped;       /* it could be a shard, given `any_format` */
    bool empty;

    char *copy; /* NULL, or the local file that is read instead (dataset/decompressed_copy.h) */
    emlio_stat copy_stat;
    emlio_root masks; /* the folder that the paths of masks are relative to, if any */

    char *index_dir; /* of a shard whose format stores no CRCs; or NULL */
    /* These are learnt while it is in use: see dataset/checksums.h and dataset/identity.h. */
    _Atomic(struct emlio_checksums *) checksums;
    _Atomic uint64_t sampled;
    _Atomic uint64_t harmless_stamp, harmless_attributes; /* after the last harmless touch */
} emlio_shard_file;

/* All zeros is an empty list. It holds a reference to each file. */
typedef EMLIO_VEC(emlio_shard_file *) emlio_shard_files;

/* NULL if memory runs out. */
emlio_shard_file *emlio_shard_file_new(const emlio_store *store, const char *root, const char *name,
                                       const emlio_stat *stat);
emlio_shard_file *emlio_shard_file_retain(emlio_shard_file *file);
void emlio_shard_file_release(emlio_shard_file *file);

/* These two give a new string, or NULL. The stem begins the paths of all that is kept about the
 * file in the index folder, and `suffix` is put after it. */
char *emlio_absolute_path(const emlio_store *store, const char *root, const char *name);
char *emlio_shard_file_stem(const emlio_shard_file *file, const char *folder, const char *suffix);

/* Makes a folder's version and stamp depend on one more thing in it. */
static inline void emlio_stat_cover(emlio_stat *folder, uint64_t version, uint64_t stamp)
{
    folder->version = emlio_hash_number(folder->version, version);
    folder->stamp = emlio_hash_number(folder->stamp, stamp);
}

/* The same for a file. The folder also keeps the latest ctime, and every bit of any file's
 * attributes, so that one with another bit must have got new attributes. */
static inline void emlio_stat_cover_file(emlio_stat *folder, const emlio_stat *file)
{
    emlio_stat_cover(folder, file->version, file->stamp);
    folder->changed = EMLIO_MAX(folder->changed, file->changed);
    folder->attributes |= file->attributes;
}

/* The place among `count` things of number `i` of `chosen` that are spread evenly over them. */
static inline uint64_t emlio_spread(uint64_t i, uint64_t chosen, uint64_t count)
{
    return (2 * i + 1) * count / (2 * chosen);
}

static inline bool emlio_is_shard(const emlio_shard_file *file)
{
    return file->index.container != NULL;
}

static inline const emlio_format *emlio_shard_format(const emlio_shard_file *file)
{
    return file->index.container->format;
}

/* Whether its samples are files of their own. */
static inline bool emlio_shard_is_folder(const emlio_shard_file *file)
{
    return file->index.container->format->file_per_sample;
}

static inline emlio_members emlio_shard_members(const emlio_shard_file *file, uint64_t record)
{
    return emlio_members_of_record(&file->index, emlio_index_record(&file->index, record));
}

/* These three describe the file that its samples are read from. */
static inline const emlio_store *emlio_shard_data_store(const emlio_shard_file *file)
{
    return file->copy ? &emlio_file_store : file->store;
}

static inline const char *emlio_shard_data_path(const emlio_shard_file *file)
{
    return file->copy ? file->copy : file->path;
}

static inline uint64_t emlio_shard_data_size(const emlio_shard_file *file)
{
    return file->copy ? file->copy_stat.size : file->stat.size;
}

static inline bool emlio_shard_is_remote(const emlio_shard_file *file)
{
    return emlio_shard_data_store(file)->caps.high_latency ||
           (file->masks.store && file->masks.store->caps.high_latency);
}

/* Whether reading its samples costs no transfer and fills no cache. */
static inline bool emlio_shard_is_local(const emlio_shard_file *file)
{
    return !emlio_shard_is_remote(file) && emlio_shard_data_store(file)->caps.cheap_reads;
}

/* Whether its server gives neither ETag nor time, so that only its bytes can show a change. */
static inline bool emlio_shard_is_unversioned(const emlio_shard_file *file)
{
    return !file->store->caps.ctime && !file->copy && !emlio_shard_is_folder(file) &&
           file->stat.stamp != file->stat.version;
}

/* Whether the file that a member lies in has the version that was listed. */
static inline bool emlio_shard_has_version(const emlio_shard_file *file, const emlio_stat *now,
                                           const emlio_member *member)
{
    if (now->kind != EMLIO_ENTRY_FILE)
        return false;
    if (emlio_shard_is_folder(file))
        return (uint32_t)now->version == member->version && now->size == member->size;
    return now->version == (file->copy ? file->copy_stat.version : file->stat.version);
}

/* Whether such a file's ctime has moved since then. Nobody else writes a decoded copy. */
static inline bool emlio_shard_is_touched(const emlio_shard_file *file, const emlio_stat *now)
{
    if (emlio_shard_is_folder(file))
        return now->changed > file->stat.changed;
    return !file->copy && now->changed != file->stat.changed;
}

/* Opens the file that a member of the shard lies in. EMLIO_EDATA if that is gone or forbidden. */
emlio_status emlio_shard_open(const emlio_shard_file *file, const emlio_member *member,
                              emlio_object **object, emlio_error *err);

/* Takes `file`, which is NULL if memory ran out. */
emlio_status emlio_shard_files_add(emlio_shard_files *files, emlio_shard_file *file,
                                   emlio_error *err);

#endif
