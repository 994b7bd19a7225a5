/* Tells apart copies of a shard that stores no checksums, and whose fingerprints agree: by a digest
 * of a few of its bytes, and by one of all of them once dataset/checksums.h has that. Both are sent
 * and saved, so their definition must not change (docs/internals/stored-formats.md). Any thread. */
#ifndef EMLIO_DATASET_IDENTITY_H
#define EMLIO_DATASET_IDENTITY_H

#include "dataset/manifest.h"
#include "dataset/shard_file.h"

/* Samples a shard, once. Its digest stays unknown if a file is not as it was listed. */
emlio_status emlio_identity_learn_file(emlio_shard_file *file, const emlio_watch *watch,
                                       emlio_error *err);

/* The ctime of one of a shard's files has moved, and its version has not. That may be a `cp -p`
 * over it, so it is `harmless` only if something else accounts for it, such as a chmod, a link or
 * an unlink, and a shard's sample is as it was. `now` is the state of the open file. */
emlio_status emlio_identity_check_touch(emlio_shard_file *file, emlio_object *object,
                                        emlio_stat now, const emlio_watch *watch, bool *harmless,
                                        emlio_error *err);

/* Samples the open file again. `*same` is whether that gave the shard's digest. */
emlio_status emlio_identity_compare(const emlio_shard_file *file, emlio_object *object,
                                    const emlio_watch *watch, bool *same, emlio_error *err);

/* Samples those shards that this process reads and has not sampled yet: the few that stand for the
 * dataset, and with `all` every other that is not read over a network. */
emlio_status emlio_identity_learn(const emlio_manifest *manifest, bool all,
                                  const emlio_watch *watch, emlio_error *err);

/* Whether the shard has bytes that its fingerprint does not cover. */
bool emlio_shard_needs_identity(const emlio_shard *shard);

/* As far as they are known now. A dataset's do not depend on how its shards are spread. */
emlio_identity emlio_shard_identity(const emlio_shard *shard);
emlio_identity emlio_manifest_identity(const emlio_manifest *manifest);

/* What cached samples are kept under. Two machines may have other bytes at one path and time. */
static inline uint64_t emlio_manifest_cache_version(const emlio_manifest *manifest)
{
    return emlio_hash_number(manifest->fingerprint, manifest->stamp) ^
           emlio_manifest_identity(manifest).sampled;
}

/* Checksums have the last word: a sample that was taken later may have caught bit rot. */
static inline bool emlio_identities_differ(emlio_identity a, emlio_identity b)
{
    if (a.checksum && b.checksum)
        return a.checksum != b.checksum;
    return a.sampled && b.sampled && a.sampled != b.sampled;
}

/* Adds what is known of an equal copy. */
static inline void emlio_identity_merge(emlio_identity *identity, emlio_identity copy)
{
    bool better = copy.sampled && copy.checksum && !identity->checksum;
    identity->sampled = identity->sampled && !better ? identity->sampled : copy.sampled;
    identity->checksum = identity->checksum ? identity->checksum : copy.checksum;
}

#endif
