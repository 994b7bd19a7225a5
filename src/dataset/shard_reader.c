#include "dataset/shard_reader.h"

#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"

#define LONGEST_KERNEL_TICK (EMLIO_SECOND / 100)

static emlio_status read_exactly(void *context, uint64_t offset, size_t size, uint8_t *into,
                                 emlio_error *err)
{
    const emlio_shard_reader *from = context;
    emlio_range range = {from->object, offset, size, into, 0};
    size_t failed;
    emlio_status rc = emlio_store_read(&range, 1, emlio_parallel_watch(from->run), &failed, err);
    /* The store may know better why bytes are missing. */
    if (rc == EMLIO_OK && range.got < size)
        rc = emlio_object_restat(from->object, emlio_parallel_watch(from->run), &(emlio_stat){0},
                                 err);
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
        store,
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
        if (left <= 0 || left > tick + LONGEST_KERNEL_TICK)
            return;
        nanosleep(&(struct timespec){.tv_nsec = LONGEST_KERNEL_TICK / 10}, NULL);
    }
}

void emlio_shard_reader_settle(const emlio_shard_reader *reader)
{
    emlio_object_settle(reader->object);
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
    if (reader->object)
        emlio_object_close(reader->object);
    reader->object = NULL;
}
