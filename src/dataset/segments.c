#include "dataset/segments.h"

#include <stdlib.h>

#include "dataset/shard_reader.h"

/* The segments that one store reads together. */
typedef struct round {
    const emlio_shard_file *part;
    const emlio_watch *watch;
    const emlio_store *store;
    emlio_segment *segments[EMLIO_MOST_SEGMENTS];
    emlio_range ranges[EMLIO_MOST_SEGMENTS];
    size_t count;
} round;

static void add(round *r, emlio_segment *segment, emlio_object *object)
{
    r->segments[r->count] = segment;
    r->ranges[r->count++] = (emlio_range){object, segment->offset, segment->size, segment->into, 0};
}

static emlio_status read_round(round *r, bool judge, emlio_error *err)
{
    emlio_status rc = emlio_store_read(r->ranges, r->count, r->watch, &(size_t){0}, err);
    emlio_stat now = {0};
    for (size_t i = 0; i < r->count && rc == EMLIO_OK; i++) {
        emlio_segment *s = r->segments[i];
        if (judge && (i == 0 || r->ranges[i].object != r->ranges[i - 1].object))
            rc = emlio_object_restat(r->ranges[i].object, r->watch, &now, err);
        /* As of an archived object, which is only not read. */
        rc = rc == EMLIO_EDATA ? EMLIO_OK : rc;
        s->read = rc == EMLIO_OK && r->ranges[i].got == s->size &&
                  (!judge || (emlio_shard_has_version(r->part, &now, s->place, s->member.size) &&
                              !emlio_shard_is_touched(r->part, &now)));
    }
    return rc;
}

static emlio_status read_shard(round *r, emlio_object *given, emlio_segment *segments, size_t count,
                               emlio_error *err)
{
    emlio_object *object = given;
    r->store = emlio_shard_data_store(r->part);
    emlio_status rc =
        given ? EMLIO_OK
              : emlio_object_open(r->store, emlio_shard_data_path(r->part), &object, err);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_OK : rc;
    for (size_t i = 0; i < count; i++)
        add(r, &segments[i], object);
    rc = read_round(r, !given, err);
    if (!given)
        emlio_object_close(object);
    return rc;
}

static emlio_status add_file(round *r, emlio_segment *segment, emlio_root root, emlio_error *err)
{
    char *path = emlio_root_join(root, segment->place.path);
    emlio_object *object;
    emlio_status rc =
        path ? emlio_object_open(root.store, path, &object, err) : emlio_fail_memory(err);
    free(path);
    if (rc != EMLIO_OK)
        return rc == EMLIO_EDATA ? EMLIO_OK : rc;
    emlio_object_settle(object);
    r->store = root.store;
    add(r, segment, object);
    return EMLIO_OK;
}

/* Local files are read one at a time, since many threads may be at it and each takes a descriptor.
 */
static emlio_status read_files(round *r, emlio_segment *segments, size_t count, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t next = 0; next < count && rc == EMLIO_OK; r->count = 0) {
        for (; next < count && rc == EMLIO_OK; next++) {
            emlio_root root = emlio_shard_root_of(r->part, &segments[next].member);
            if (r->count > 0 && (root.store->caps.descriptors || r->store->caps.descriptors))
                break;
            rc = add_file(r, &segments[next], root, err);
        }
        if (rc == EMLIO_OK && r->count > 0)
            rc = read_round(r, true, err);
        for (size_t i = 0; i < r->count; i++)
            emlio_object_close(r->ranges[i].object);
    }
    return rc;
}

emlio_status emlio_segments_read(const emlio_shard_file *part, emlio_object *object,
                                 emlio_segment *segments, size_t count, const emlio_watch *watch,
                                 emlio_error *err)
{
    if (count == 0)
        return EMLIO_OK;
    round r = {part, watch, .count = 0};
    emlio_status rc = emlio_shard_format(part)->file_per_sample
                          ? read_files(&r, segments, count, err)
                          : read_shard(&r, object, segments, count, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", part->path);
    /* A bad sector is for the sample that lies there to report, and must not close the dataset. */
    return rc == EMLIO_ESOURCE && emlio_shard_is_local(part) ? EMLIO_OK : rc;
}
