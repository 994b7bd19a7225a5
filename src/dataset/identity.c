#include "dataset/identity.h"

#include "base/parallel_for.h"
#include "dataset/checksums.h"
#include "dataset/shard_reader.h"

enum {
    SEGMENT_BYTES = 4096,
    MAX_SEGMENTS = 16,
    /* The shards that stand for a dataset are those whose names hash lowest. Whoever holds a file
     * of it therefore picks every one of them that they hold. */
    CHOSEN_SHARDS = 32
};

typedef struct segment_list {
    emlio_segment segments[MAX_SEGMENTS];
    size_t count;
} segment_list;

/* The middle, since files of one kind begin and end alike. */
static void add_middle(segment_list *p, emlio_segment whole)
{
    size_t size = EMLIO_MIN(whole.size, SEGMENT_BYTES);
    whole.offset += (whole.size - size) / 2;
    whole.size = size;
    if (size > 0 && p->count < MAX_SEGMENTS)
        p->segments[p->count++] = whole;
}

/* Even ranges of a file with page checksums, and otherwise the members of some samples. */
static void choose_segments(segment_list *p, const emlio_shard_file *file)
{
    const emlio_index *index = &file->index;
    bool ranges = index->container->page_checksums;
    uint64_t wanted = index->container->identity_samples;
    for (uint64_t i = 0; ranges && i < wanted; i++) {
        uint64_t first = index->data_size * i / wanted, end = index->data_size * (i + 1) / wanted;
        add_middle(p, (emlio_segment){.offset = index->data_offset + first, .size = end - first});
    }
    wanted = ranges ? 0 : EMLIO_MIN(wanted, index->count);
    for (uint64_t i = 0; i < wanted; i++) {
        emlio_members walk = emlio_shard_members(file, emlio_spread(i, wanted, index->count));
        for (emlio_member member; emlio_members_next(&walk, &member);)
            if (emlio_member_is_in_file(&member))
                add_middle(p, (emlio_segment){member, member.offset, .size = member.size});
    }
}

/* The digest is 0 if a file is not as it was listed. */
static emlio_status sample(const emlio_shard_file *file, emlio_object *object,
                           const emlio_watch *watch, uint64_t *digest, emlio_error *err)
{
    segment_list p = {0};
    choose_segments(&p, file);
    *digest = 0;
    uint8_t *bytes = malloc(p.count * SEGMENT_BYTES + 1);
    if (!bytes)
        return emlio_fail_memory(err);
    size_t size = 0;
    for (size_t i = 0; i < p.count; size += p.segments[i++].size)
        p.segments[i].into = bytes + size;
    emlio_status rc = emlio_segments_read(file, object, p.segments, p.count, watch, err);
    bool read = rc == EMLIO_OK;
    for (size_t i = 0; i < p.count; i++)
        read &= p.segments[i].read;
    if (read)
        *digest = emlio_hash_bytes(0, bytes, size) | 1;
    free(bytes);
    return rc;
}

emlio_status emlio_identity_learn_file(emlio_shard_file *file, const emlio_watch *watch,
                                       emlio_error *err)
{
    if (emlio_shard_format(file)->has_crcs || atomic_load(&file->sampled))
        return EMLIO_OK;
    uint64_t digest;
    emlio_status rc = sample(file, NULL, watch, &digest, err);
    atomic_compare_exchange_strong(&file->sampled, &(uint64_t){0}, digest);
    return rc;
}

emlio_status emlio_identity_compare(const emlio_shard_file *file, emlio_object *object,
                                    const emlio_watch *watch, bool *same, emlio_error *err)
{
    uint64_t digest;
    emlio_status rc = sample(file, object, watch, &digest, err);
    *same = digest && digest == atomic_load(&file->sampled);
    return rc;
}

emlio_status emlio_identity_check_touch(emlio_shard_file *file, emlio_object *object,
                                        emlio_stat now, const emlio_watch *watch, bool *harmless,
                                        emlio_error *err)
{
    if (emlio_shard_is_folder(file)) {
        *harmless = (now.attributes & ~file->stat.attributes) != 0;
        return EMLIO_OK;
    }
    /* They are stored in the other order, so that new attributes imply the new stamp. */
    uint64_t attributes = atomic_load(&file->harmless_attributes);
    *harmless = now.stamp == atomic_load(&file->harmless_stamp);
    if (*harmless || now.identity != file->stat.identity)
        return EMLIO_OK;
    emlio_stat named;
    bool moved = emlio_store_stat(file->store, file->path, watch, &named, NULL) != EMLIO_OK ||
                 named.identity != now.identity;
    /* The kernel sets the ctime and the attributes one after the other. */
    emlio_status rc = emlio_object_restat(object, watch, &now, err);
    now.attributes += moved;
    if (rc != EMLIO_OK || now.version != file->stat.version ||
        now.attributes == (attributes ? attributes : file->stat.attributes))
        return rc;
    rc = emlio_identity_compare(file, object, watch, harmless, err);
    if (*harmless) {
        atomic_store(&file->harmless_stamp, now.stamp);
        atomic_store(&file->harmless_attributes, now.attributes);
    }
    return rc;
}

bool emlio_shard_needs_identity(const emlio_shard *shard)
{
    return !shard->format->has_crcs && (shard->count > 0 || shard->tokens.count > 0);
}

static uint64_t rank_of(const emlio_shard *shard)
{
    return emlio_hash_bytes(0, shard->name, strlen(shard->name));
}

/* The highest rank among the shards that stand for the dataset. */
static uint64_t last_chosen(const emlio_manifest *manifest)
{
    uint64_t lowest[CHOSEN_SHARDS];
    memset(lowest, 0xff, sizeof lowest);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        if (!emlio_shard_needs_identity(&manifest->shards[i]))
            continue;
        uint64_t rank = rank_of(&manifest->shards[i]);
        size_t at = CHOSEN_SHARDS - 1;
        if (rank >= lowest[at])
            continue;
        for (; at > 0 && lowest[at - 1] > rank; at--)
            lowest[at] = lowest[at - 1];
        lowest[at] = rank;
    }
    return lowest[CHOSEN_SHARDS - 1];
}

static emlio_status learn_file(emlio_parallel *run, void *context, size_t number, emlio_error *err)
{
    return emlio_identity_learn_file(((emlio_shard_file **)context)[number],
                                     emlio_parallel_watch(run), err);
}

emlio_status emlio_identity_learn(const emlio_manifest *manifest, bool all,
                                  const emlio_watch *watch, emlio_error *err)
{
    emlio_shard_files files = {0};
    uint64_t last = last_chosen(manifest);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        if (shard->file && emlio_shard_needs_identity(shard) &&
            !atomic_load(&shard->file->sampled) &&
            (rank_of(shard) <= last || (all && emlio_shard_is_local(shard->file))))
            EMLIO_VEC_PUSH(&files, shard->file);
    }
    emlio_status rc = files.failed ? emlio_fail_memory(err)
                                   : emlio_parallel_for(learn_file, files.items, files.count,
                                                        "sampling", watch, err);
    free(files.items);
    return rc;
}

emlio_identity emlio_shard_identity(const emlio_shard *shard)
{
    if (!shard->file)
        return shard->identity;
    /* A daemon in front of another is told the checksums' digest, and has none of its own. */
    uint64_t own = emlio_checksums_digest(emlio_checksums_of(shard->file));
    return (emlio_identity){atomic_load(&shard->file->sampled),
                            own ? own : shard->identity.checksum};
}

/* 0 from the first that is not known. */
static uint64_t fold(uint64_t hash, uint64_t digest)
{
    return hash && digest ? emlio_hash_number(hash, digest) | 1 : 0;
}

emlio_identity emlio_manifest_identity(const emlio_manifest *manifest)
{
    emlio_identity all = {1, 1};
    bool any = false;
    uint64_t last = last_chosen(manifest);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        if (!emlio_shard_needs_identity(shard))
            continue;
        any = true;
        emlio_identity one = emlio_shard_identity(shard);
        all.checksum = fold(all.checksum, one.checksum);
        if (rank_of(shard) <= last)
            all.sampled = fold(all.sampled, one.sampled);
    }
    return any ? all : (emlio_identity){0};
}
