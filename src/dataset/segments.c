#include "dataset/segments.h"

#include "dataset/shard_reader.h"

/* Reads segments whose files are open. `is_checked` has a file's state looked at afterwards. */
static emlio_status read_ranges(const emlio_shard_file *file, emlio_segment **segments,
                                emlio_range *ranges, size_t count, bool is_checked,
                                const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = emlio_store_read(ranges, count, watch, NULL, err);
    emlio_stat now = {0};
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        if (is_checked && (i == 0 || ranges[i].object != ranges[i - 1].object))
            rc = emlio_object_restat(ranges[i].object, watch, &now, err);
        /* As of an archived object, which is only not read. */
        rc = rc == EMLIO_EDATA ? EMLIO_OK : rc;
        segments[i]->read =
            rc == EMLIO_OK && ranges[i].got == ranges[i].size &&
            (!is_checked || (emlio_shard_has_version(file, &now, &segments[i]->member) &&
                             !emlio_shard_is_touched(file, &now)));
    }
    return rc;
}

/* Reads the segments from `*next` on, as many as can be open at once. Local files are read one at a
 * time, since many threads may be at it and each takes a descriptor. */
static emlio_status read_some(const emlio_shard_file *file, emlio_object *given,
                              emlio_segment **next, const emlio_segment *end,
                              const emlio_watch *watch, emlio_error *err)
{
    emlio_segment *segments[EMLIO_MAX_SEGMENTS];
    emlio_range ranges[EMLIO_MAX_SEGMENTS];
    bool many_files = emlio_shard_format(file)->file_per_sample;
    emlio_object *object = given;
    size_t count = 0;
    emlio_status rc = EMLIO_OK;
    while (*next < end) {
        emlio_segment *segment = (*next)++;
        if (many_files || !object)
            rc = emlio_shard_open(file, &segment->member, &object, err);
        if (rc != EMLIO_OK)
            break;
        segments[count] = segment;
        ranges[count++] =
            (emlio_range){object, segment->offset, segment->size, .into = segment->into};
        if (many_files && object->store->caps.descriptors) {
            emlio_object_settle(object);
            break;
        }
    }
    if (rc == EMLIO_OK || rc == EMLIO_EDATA)
        rc = read_ranges(file, segments, ranges, count, !given, watch, err);
    for (size_t i = 0; i < count && !given && (many_files || i == 0); i++)
        emlio_object_close(ranges[i].object);
    return rc;
}

emlio_status emlio_segments_read(const emlio_shard_file *file, emlio_object *object,
                                 emlio_segment *segments, size_t count, const emlio_watch *watch,
                                 emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (emlio_segment *next = segments; next < segments + count && rc == EMLIO_OK;)
        rc = read_some(file, object, &next, segments + count, watch, err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "%s", file->path);
    /* A bad sector is for the sample that lies there to report, and must not close the dataset. */
    return rc == EMLIO_ESOURCE && emlio_shard_is_local(file) ? EMLIO_OK : rc;
}
