#include "source/shard_map.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/vec.h"
#include "dataset/identity.h"
#include "plan/rendezvous_hash.h"

/* A list of shards that belong to others. */
typedef EMLIO_VEC(const emlio_shard *) shard_list;

static bool is_copy(const emlio_shard *a, const emlio_shard *b)
{
    return a->format == b->format && a->count == b->count && a->bytes == b->bytes &&
           a->fingerprint == b->fingerprint;
}

/* By name, and then the fullest first. */
static int compare(const void *left, const void *right)
{
    const emlio_shard *a = *(const emlio_shard *const *)left;
    const emlio_shard *b = *(const emlio_shard *const *)right;
    int order = strcmp(a->name, b->name);
    if (order == 0 && a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return order != 0 ? order : strcmp(a->root, b->root);
}

static int compare_name(const void *name, const void *shard)
{
    return strcmp(name, (*(const emlio_shard *const *)shard)->name);
}

static shard_list list_sorted(const emlio_manifest *const *members, size_t count)
{
    shard_list list = {0};
    for (size_t m = 0; m < count; m++)
        for (size_t i = 0; members[m] && i < members[m]->shard_count; i++)
            EMLIO_VEC_PUSH(&list, &members[m]->shards[i]);
    EMLIO_VEC_SORT(&list, compare);
    return list;
}

static const emlio_shard *find(const shard_list *sorted, const char *name)
{
    if (sorted->count == 0)
        return NULL;
    const emlio_shard *const *found =
        bsearch(name, sorted->items, sorted->count, sizeof(emlio_shard *), compare_name);
    return found ? *found : NULL;
}

/* The shard that a member has in the place of our number `i`, or NULL. `list` has its shards. */
static const emlio_shard *counterpart(const emlio_manifest *ours, size_t i,
                                      const emlio_manifest *theirs, const shard_list *list)
{
    /* A daemon may list one name twice, and then only its place tells which is meant. */
    bool same =
        theirs->fingerprint == ours->fingerprint && theirs->shard_count == ours->shard_count;
    const emlio_shard *found = same ? &theirs->shards[i] : find(list, ours->shards[i].name);
    return found && is_copy(found, &ours->shards[i]) ? found : NULL;
}

emlio_status emlio_shard_map_refuse_copies(const char *shard, const char *one, const char *other,
                                           emlio_error *err)
{
    return emlio_fail(
        err, EMLIO_EDATA,
        "the shard %s has different contents on %s and %s, although its names and "
        "sizes agree: make the copies equal, or rename one if they are different data",
        shard, one, other);
}

/* Splits each group into the shards that the member holds and those that it does not. */
static bool regroup(emlio_shard_map *map, size_t member)
{
    size_t shards = map->manifest.shard_count;
    uint32_t *successors = calloc(2 * (shards + 1), sizeof *successors), made = 0;
    if (!successors)
        return false;
    for (size_t i = 0; i < shards; i++) {
        bool held = emlio_shard_map_holders(map, i)[member] != EMLIO_NOT_HELD;
        uint32_t *successor = &successors[2 * (size_t)map->groups[i] + held];
        if (*successor == 0)
            *successor = ++made;
        map->groups[i] = *successor;
    }
    free(successors);
    return true;
}

bool emlio_shard_map_admit(emlio_shard_map *map, size_t member, const emlio_manifest *theirs)
{
    emlio_manifest *ours = &map->manifest;
    shard_list list = list_sorted(&theirs, 1);
    for (size_t i = 0; i < ours->shard_count && !list.failed; i++) {
        const emlio_shard *found = counterpart(ours, i, theirs, &list);
        if (!found)
            continue;
        emlio_shard_map_holders(map, i)[member] = (uint32_t)(found - theirs->shards);
        if (!map->in_use)
            emlio_identity_merge(&ours->shards[i].identity, found->identity);
        if (!map->checksums[i])
            map->checksums[i] = found->identity.checksum;
    }
    free(list.items);
    if (!list.failed && regroup(map, member))
        return true;
    for (size_t i = 0; i < ours->shard_count; i++)
        emlio_shard_map_holders(map, i)[member] = EMLIO_NOT_HELD;
    return false;
}

/* Adds what `known` manifests have besides their shards, and makes tables in which none of `count`
 * members holds any. */
static emlio_status finish(emlio_shard_map *map, const emlio_manifest *const *members, size_t known,
                           size_t count, emlio_error *err)
{
    emlio_manifest *to = &map->manifest;
    for (size_t m = 0; m < known; m++) {
        const emlio_manifest *from = members[m];
        if (!from)
            continue;
        emlio_findings_merge(&to->findings, &from->findings);
        for (size_t i = 0; i < from->warnings.count; i++)
            if (emlio_names_find(emlio_strvec_view(&to->warnings), from->warnings.items[i]) < 0)
                emlio_manifest_warn(to, "%s", from->warnings.items[i]);
        to->indexed += from->indexed;
        to->snapshot += from->snapshot;
        to->stamp += from->stamp;
        if (!emlio_manifest_add_fields(to, from) ||
            !emlio_strvec_add_all(&to->absent, emlio_strvec_view(&from->absent)))
            return emlio_fail_memory(err);
    }
    map->members = count;
    size_t entries = EMLIO_MAX(to->shard_count * count, 1);
    map->numbers = malloc(entries * sizeof *map->numbers);
    map->groups = calloc(to->shard_count + 1, sizeof *map->groups);
    map->checksums = calloc(to->shard_count + 1, sizeof *map->checksums);
    if (!map->numbers || !map->groups || !map->checksums)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < entries; i++)
        map->numbers[i] = EMLIO_NOT_HELD;
    return emlio_manifest_finish(to, err);
}

/* Messages place them under `root`, unless that is NULL. */
static emlio_status add_all(emlio_manifest *to, const emlio_manifest *from, const char *root,
                            emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < from->shard_count && rc == EMLIO_OK; i++) {
        emlio_shard shard = from->shards[i];
        shard.root = root ? root : shard.root;
        rc = emlio_manifest_add(to, &shard, err);
    }
    return rc;
}

emlio_status emlio_shard_map_join(emlio_shard_map *map, const emlio_manifest *const *members,
                                  size_t count, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t m = 0; m < count && rc == EMLIO_OK; m++)
        rc = add_all(&map->manifest, members[m], NULL, err);
    if (rc == EMLIO_OK)
        rc = finish(map, members, count, count, err);
    /* Members may have one fingerprint and other bytes, so here their order must show. */
    emlio_manifest *to = &map->manifest;
    for (uint32_t m = 0, shard = 0; m < count && rc == EMLIO_OK; m++) {
        to->snapshot = emlio_hash_number(to->snapshot, members[m]->snapshot);
        to->stamp = emlio_hash_number(to->stamp, members[m]->stamp);
        for (uint32_t i = 0; i < members[m]->shard_count; i++, shard++) {
            emlio_shard_map_holders(map, shard)[m] = i;
            map->groups[shard] = m;
        }
    }
    return rc;
}

static emlio_status check_replica(const emlio_shard *kept, const emlio_shard *other,
                                  emlio_error *err)
{
    /* An empty class folder only reserves its class's number. */
    bool placeholder = other->count == 0 && other->format->is_class;
    if (is_copy(kept, other) || (placeholder && kept->format->is_class))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA,
                      "the shard %s has different contents on %s (%" PRIu32 " samples, %" PRIu64
                      " bytes) and %s (%" PRIu32 " samples, %" PRIu64
                      " bytes): make the copies equal, or rename one if they are different data",
                      kept->name, kept->root, kept->count, kept->bytes, other->root, other->count,
                      other->bytes);
}

static emlio_status check_unique(const emlio_manifest *member, emlio_error *err)
{
    shard_list list = list_sorted(&member, 1);
    emlio_status rc = list.failed ? emlio_fail_memory(err) : EMLIO_OK;
    for (size_t i = 1; i < list.count && rc == EMLIO_OK; i++)
        if (strcmp(list.items[i - 1]->name, list.items[i]->name) == 0)
            rc = emlio_fail(err, EMLIO_EDATA,
                            "%s has two shards named %s, so it can only be listed with daemons "
                            "that serve exactly the same",
                            list.items[i]->root, list.items[i]->name);
    free(list.items);
    return rc;
}

/* Adds one shard of each name. */
static emlio_status add_sorted(emlio_manifest *to, const emlio_manifest *const *members,
                               size_t count, emlio_error *err)
{
    shard_list list = list_sorted(members, count);
    emlio_status rc = list.failed ? emlio_fail_memory(err) : EMLIO_OK;
    for (size_t m = 0; m < count && rc == EMLIO_OK; m++)
        rc = check_unique(members[m], err);
    for (size_t i = 0, kept = 0; i < list.count && rc == EMLIO_OK; i++) {
        if (strcmp(list.items[kept]->name, list.items[i]->name) != 0)
            kept = i;
        rc = kept == i ? emlio_manifest_add(to, list.items[i], err)
                       : check_replica(list.items[kept], list.items[i], err);
    }
    free(list.items);
    return rc;
}

/* A sample may come from any holder, so a message about it must not name just one. */
static bool place_replicas(emlio_shard_map *map, const char *name)
{
    emlio_manifest *manifest = &map->manifest;
    if (!emlio_strvec_add(&manifest->roots, name))
        return false;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        size_t holders = 0;
        for (size_t m = 0; m < map->members; m++)
            holders += emlio_shard_map_holders(map, i)[m] != EMLIO_NOT_HELD;
        if (holders > 1)
            manifest->shards[i].root = manifest->roots.items[manifest->roots.count - 1];
    }
    return true;
}

/* The manifest that every member has, or NULL if they differ. */
static const emlio_manifest *common(const emlio_manifest *const *members, size_t count)
{
    const emlio_manifest *first = NULL;
    for (size_t m = 0; m < count; m++) {
        if (first && members[m] && members[m]->fingerprint != first->fingerprint)
            return NULL;
        first = first ? first : members[m];
    }
    return first;
}

/* Each pair of holders, since two may know more of their copies than a third does. */
static emlio_status check_contents(const emlio_shard_map *map, const emlio_manifest *const *members,
                                   emlio_error *err)
{
    for (size_t i = 0; i < map->manifest.shard_count; i++) {
        const uint32_t *numbers = emlio_shard_map_holders(map, i);
        for (size_t a = 0; a < map->members; a++) {
            for (size_t b = 0; b < a && members[a] && numbers[a] != EMLIO_NOT_HELD; b++) {
                if (!members[b] || numbers[b] == EMLIO_NOT_HELD)
                    continue;
                const emlio_shard *one = &members[b]->shards[numbers[b]];
                const emlio_shard *other = &members[a]->shards[numbers[a]];
                if (emlio_identities_differ(one->identity, other->identity))
                    return emlio_shard_map_refuse_copies(one->name, one->root, other->root, err);
            }
        }
    }
    return EMLIO_OK;
}

emlio_status emlio_shard_map_unite(emlio_shard_map *map, const char *name,
                                   const emlio_manifest *const *members, size_t count,
                                   emlio_error *err)
{
    /* Full copies keep their own order, which need not be by name: adding a replica to a URL must
     * not renumber the samples. */
    const emlio_manifest *whole = common(members, count);
    emlio_status rc = whole ? add_all(&map->manifest, whole, NULL, err)
                            : add_sorted(&map->manifest, members, count, err);
    if (rc == EMLIO_OK)
        rc = finish(map, members, count, count, err);
    for (size_t m = 0; m < count && rc == EMLIO_OK; m++)
        if (members[m] && !emlio_shard_map_admit(map, m, members[m]))
            rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = check_contents(map, members, err);
    return rc == EMLIO_OK && !place_replicas(map, name) ? emlio_fail_memory(err) : rc;
}

emlio_status emlio_shard_map_for_cluster(emlio_shard_map *map, const char *name,
                                         const emlio_manifest *theirs, size_t count,
                                         emlio_error *err)
{
    emlio_manifest *ours = &map->manifest;
    map->seeds = calloc(count, sizeof *map->seeds);
    if (!map->seeds || !emlio_placement_map_read(&map->placement, theirs) ||
        !emlio_strvec_add_all(&ours->datasets, emlio_strvec_view(&theirs->datasets)))
        return emlio_fail_memory(err);
    emlio_status rc = add_all(ours, theirs, name, err);
    return rc == EMLIO_OK ? finish(map, &theirs, 1, count, err) : rc;
}

uint32_t emlio_shard_map_owner(const emlio_shard_map *map, uint32_t shard, uint32_t record)
{
    uint32_t owner = EMLIO_NOT_HELD;
    if (map->placement.count == 0)
        return owner;
    uint16_t slot = emlio_placement_map_slot(&map->placement, &map->manifest, shard, record);
    uint64_t highest = 0;
    for (uint32_t m = 0; m < map->members; m++) {
        uint64_t score = map->seeds[m] ? emlio_member_score(map->seeds[m], slot) : 0;
        owner = score > highest ? m : owner;
        highest = EMLIO_MAX(highest, score);
    }
    return owner;
}

static emlio_status reject(const emlio_shard *shard, bool known, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EDATA, "it is not used, because its shard %s %s", shard->name,
                      known ? "differs from this job's" : "is not in this job's dataset");
}

emlio_status emlio_shard_map_check(const emlio_shard_map *map, const emlio_manifest *theirs,
                                   emlio_error *err)
{
    const emlio_manifest *ours = &map->manifest;
    if (map->seeds && theirs->snapshot != ours->snapshot)
        return emlio_fail(err, EMLIO_EDATA,
                          "it is not used, because it has another version of the dataset");
    bool same = theirs->fingerprint == ours->fingerprint;
    shard_list our_list = list_sorted(&ours, same ? 0 : 1), their_list = list_sorted(&theirs, 1);
    emlio_status rc = our_list.failed || their_list.failed ? emlio_fail_memory(err) : EMLIO_OK;
    for (size_t i = 0; i < ours->shard_count && rc == EMLIO_OK; i++) {
        const emlio_shard *found = counterpart(ours, i, theirs, &their_list);
        emlio_identity own = ours->shards[i].identity;
        own.checksum = own.checksum ? own.checksum : map->checksums[i];
        if (found && emlio_identities_differ(found->identity, own))
            rc = reject(found, true, err);
    }
    for (size_t i = 0; !same && i < theirs->shard_count && rc == EMLIO_OK; i++) {
        const emlio_shard *shard = &theirs->shards[i], *kept = find(&our_list, shard->name);
        if (!kept || check_replica(kept, shard, NULL) != EMLIO_OK)
            rc = reject(shard, kept != NULL, err);
    }
    free(our_list.items);
    free(their_list.items);
    return rc;
}

void emlio_shard_map_free(emlio_shard_map *map)
{
    emlio_manifest_free(&map->manifest);
    free(map->numbers);
    free(map->groups);
    free(map->checksums);
    free(map->seeds);
    emlio_placement_map_free(&map->placement);
}
