#include "dataset/shard_reader.h"

#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/text.h"

#define MAX_KERNEL_TICK (EMLIO_SECOND / 100)

static emlio_status read_exactly(void *context, uint64_t offset, size_t size, uint8_t *into,
                                 emlio_error *err)
{
    const emlio_shard_reader *from = context;
    emlio_range range = {from->object, offset, size, into, 0};
    const emlio_watch *watch = emlio_parallel_watch(from->run);
    emlio_status rc = emlio_store_read(&range, 1, watch, NULL, err);
    /* The store may know better why bytes are missing. */
    if (rc == EMLIO_OK && range.got < size)
        rc = emlio_object_restat(from->object, watch, &(emlio_stat){0}, err);
    if (rc == EMLIO_OK && range.got < size)
        return emlio_fail(err, EMLIO_EDATA, "the file shrank while it was being indexed");
    return rc == EMLIO_OK && from->run ? emlio_parallel_heartbeat(from->run, err) : rc;
}

emlio_status emlio_shard_reader_open(emlio_shard_reader *reader, const emlio_store *store,
                                     const char *path, const emlio_stat *stat, emlio_parallel *run,
                                     emlio_error *err)
{
    *reader = (emlio_shard_reader){
        {read_exactly, reader, stat->size, .streaming = store->caps.high_latency},
        .version = stat->version,
        .run = run};
    return emlio_object_open(store, path, &reader->object, err);
}

/* File times move in ticks, so a second write within the tick of the first would leave the stamp
 * as it is and the index wrong. Reading only once that tick is over makes later writes show. */
void emlio_object_settle(const emlio_object *object)
{
    struct stat info;
    if (object->fd < 0 || fstat(object->fd, &info) != 0)
        return;
    /* No fraction means a file system that keeps whole seconds. */
    int64_t tick = info.st_ctim.tv_nsec ? 1 : EMLIO_SECOND;
    int64_t over = info.st_ctim.tv_sec * EMLIO_SECOND + info.st_ctim.tv_nsec + tick;
    for (struct timespec now; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;) {
        int64_t left = over - (now.tv_sec * EMLIO_SECOND + now.tv_nsec);
        /* A time further ahead is from another machine's clock, and waiting would prove nothing. */
        if (left <= 0 || left > tick + MAX_KERNEL_TICK)
            return;
        nanosleep(&(struct timespec){.tv_nsec = MAX_KERNEL_TICK / 10}, NULL);
    }
}

emlio_status emlio_shard_reader_check(emlio_shard_reader *reader, emlio_error *err)
{
    emlio_stat now;
    emlio_status rc =
        emlio_object_restat(reader->object, emlio_parallel_watch(reader->run), &now, err);
    if (rc == EMLIO_OK && now.version != reader->version)
        return emlio_fail(err, EMLIO_EDATA, "the file changed while it was being indexed");
    return rc;
}

void emlio_shard_reader_close(emlio_shard_reader *reader)
{
    emlio_reader_free(&reader->buffered);
    emlio_object_close(reader->object);
    reader->object = NULL;
}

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
    bool many_files = emlio_shard_is_folder(file);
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

emlio_status emlio_peek_file(const emlio_store *store, const char *root, const char *name,
                             size_t max, const emlio_watch *watch, emlio_bytes *head,
                             emlio_error *err)
{
    head->size = 0;
    char *path = emlio_text_join_path(root, name);
    emlio_range range = {.size = max, .into = emlio_bytes_extend(head, max + 1)};
    emlio_status rc = path && range.into ? emlio_object_open(store, path, &range.object, err)
                                         : emlio_fail_memory(err);
    if (rc == EMLIO_OK) {
        rc = max > 0 ? emlio_store_read(&range, 1, watch, NULL, err) : EMLIO_OK;
        emlio_object_close(range.object);
    }
    free(path);
    head->size = rc == EMLIO_OK ? range.got : 0;
    if (range.into)
        range.into[head->size] = '\0';
    return rc == EMLIO_EDATA ? EMLIO_OK : rc;
}
