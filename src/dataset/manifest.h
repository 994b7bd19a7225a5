/* A dataset's shards and their sizes: all that a client knows of it. It never lists samples. */
#ifndef EMLIO_DATASET_MANIFEST_H
#define EMLIO_DATASET_MANIFEST_H

#include "base/hashmap.h"
#include "dataset/findings.h"
#include "dataset/sample.h"
#include "format/index.h"

/* Digests of what a fingerprint leaves out (dataset/identity.h). Each is 0 while it is unknown. */
typedef struct emlio_identity {
    uint64_t sampled, checksum;
} emlio_identity;

typedef struct emlio_shard {
    const char *root; /* the folder or URL that `name` is relative to, for messages */
    const char *name;
    const emlio_format *format;
    const emlio_encoding *encoding; /* the format's */
    char container[16];             /* its name, unless that is the format's; otherwise empty */
    uint32_t count;
    uint64_t bytes, fingerprint;
    uint64_t first;      /* the number of its first sample */
    int64_t label;       /* a class folder's place among the classes */
    emlio_tokens tokens; /* of a token file, whose samples are its windows */
    /* See dataset/identity.h. A shard that this process reads has a `file`, which knows instead. */
    emlio_identity identity;
    struct emlio_shard_file *file;
} emlio_shard;

/* All zeros is empty. Add shards, fields and warnings, then finish it; it is then constant. */
typedef struct emlio_manifest {
    emlio_shard *shards;
    size_t shard_count, shard_capacity;
    emlio_strvec roots, shard_names;
    emlio_strvec fields, classes, warnings;
    /* The bytes of each field that can be read alone, by its name's hash; and their sum. */
    emlio_hashmap field_bytes;
    uint64_t all_field_bytes;
    emlio_strvec datasets; /* what else the daemon offers */
    emlio_strvec absent;   /* daemons that did not answer, each with the reason */
    emlio_strvec broken;   /* shards that were left out, each with the reason */
    emlio_findings findings;
    uint64_t samples, bytes, indexed, fingerprint;
    uint64_t crop_images, crop_bytes; /* as in emlio_dataset_info */
    /* The fingerprint, with the versions of the files whose content it does not cover. A client
     * that reconnects must find the same one. */
    uint64_t snapshot;
    /* Where those same files are, and their stamps. With the fingerprint, it keys the cache. */
    uint64_t stamp;

    /* From a daemon of a cluster: the addresses of all, and the place of its own among them, if it
     * is there. `placement` is as in dataset/placement_map.h. */
    emlio_strvec members;
    size_t member;
    emlio_bytes placement;
} emlio_manifest;

/* Copies the shard and its strings, and works out `encoding`, `first` and a token file's size. */
emlio_status emlio_manifest_add(emlio_manifest *manifest, const emlio_shard *shard,
                                emlio_error *err);

/* These two return false if memory runs out. The second is for merging manifests. */
bool emlio_manifest_add_field(emlio_manifest *manifest, const char *name, uint64_t bytes);
bool emlio_manifest_add_fields(emlio_manifest *manifest, const emlio_manifest *from);

uint64_t emlio_manifest_field_bytes(const emlio_manifest *manifest, const char *name);

void emlio_manifest_warn(emlio_manifest *manifest, const char *format, ...) EMLIO_PRINTF(2, 3);

/* Sorts the fields and numbers the classes. */
emlio_status emlio_manifest_finish(emlio_manifest *manifest, emlio_error *err);

/* Tokens count even if they give no window, since a client may choose shorter ones. */
bool emlio_manifest_is_empty(const emlio_manifest *manifest);

/* The number of the shard that holds a sample. */
uint32_t emlio_manifest_locate(const emlio_manifest *manifest, uint64_t sample);

void emlio_manifest_free(emlio_manifest *manifest);

/* Gives a token file the chosen windows, and their count and size. False if there are too many,
 * or if they cross its rows. */
bool emlio_shard_cut(emlio_shard *shard, emlio_windows chosen);

/* The name by which its cluster knows the daemon that sent it, or NULL. */
static inline const char *emlio_manifest_member(const emlio_manifest *manifest)
{
    return manifest->member < manifest->members.count ? manifest->members.items[manifest->member]
                                                      : NULL;
}

/* What users call its format. */
static inline const char *emlio_shard_format_name(const emlio_shard *shard)
{
    return *shard->container ? shard->container : shard->format->name;
}

/* The rest estimate what samples will cost, for budgets. Of a sample with members only the selected
 * ones are read. Any other is read whole, even if it is then cut down, and so counts whole. */

/* The selected members' share of all members' bytes; 1 if that is not known. */
double emlio_selected_share(const emlio_manifest *manifest, const emlio_selection *selection);

static inline uint64_t emlio_shard_expected_size(const emlio_shard *shard, double share)
{
    const uint64_t member_table = 64;
    uint64_t mean = shard->bytes / EMLIO_MAX(shard->count, 1);
    if (share >= 1 || !shard->encoding->has_members)
        return mean;
    return EMLIO_MIN(mean, (uint64_t)(share * (double)mean) + member_table);
}

/* The total for these samples, and the mean over the dataset. */
uint64_t emlio_expected_bytes(const emlio_manifest *manifest, const emlio_selection *selection,
                              const emlio_sample *samples, size_t count);
uint64_t emlio_expected_mean(const emlio_manifest *manifest, const emlio_selection *selection);

#endif
