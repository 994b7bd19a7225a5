#include "pack/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/files.h"
#include "base/thread_pool.h"
#include "format/tfrecord.h"

#define BUFFER_BYTES EMLIO_MIB

enum {
    /* Names sort in their order up to this many. */
    MAX_SHARDS = 1000000,
    INDEX = 0,
    DATA = 1,
    FILES = 2
};

typedef struct draft {
    uint64_t number, size;
    int fds[FILES];
} draft;

struct emlio_shard_writer {
    int folder;
    const char *path, *name;
    uint64_t shard_size;
    emlio_written written;
    draft open; /* none while its size is 0 */
    emlio_bytes buffers[FILES];

    emlio_thread_pool *sync_thread;
    emlio_task task;
    sem_t idle; /* whoever holds it owns the rest */
    draft closing;
    emlio_error failure;
};

typedef struct file_name {
    char text[NAME_MAX + 1];
} file_name;

static file_name name_of(const emlio_shard_writer *w, uint64_t number, int file, bool hidden)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%s%s-%06" PRIu64 "%s%s", hidden ? "." : "", w->name,
             number, file == DATA ? ".tfrecord" : ".idx", hidden ? ".part" : "");
    return name;
}

static emlio_status fail_writing(const emlio_shard_writer *w, uint64_t number, int file,
                                 emlio_error *err)
{
    int errnum = errno;
    return emlio_fail_errno(err, EMLIO_ESOURCE, errnum, "cannot write %s/%s", w->path,
                            name_of(w, number, file, false).text);
}

static void discard(const emlio_shard_writer *w, draft *d)
{
    for (int file = 0; file < FILES; file++) {
        if (d->fds[file] >= 0)
            close(d->fds[file]);
        unlinkat(w->folder, name_of(w, d->number, file, true).text, 0);
        d->fds[file] = -1;
    }
    d->size = 0;
}

/* The index gets its name first, so that a shard is never without it. */
static void publish(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_shard_writer *w = EMLIO_CONTAINER(task, emlio_shard_writer, task);
    draft *d = &w->closing;
    for (int file = 0; file < FILES && w->failure.status == EMLIO_OK; file++)
        if (!emlio_atomic_publish(d->fds[file], w->folder, name_of(w, d->number, file, true).text,
                                  name_of(w, d->number, file, false).text))
            fail_writing(w, d->number, file, &w->failure);
    discard(w, d);
    sem_post(&w->idle);
}

static emlio_status await_idle(emlio_shard_writer *w, emlio_error *err)
{
    while (sem_wait(&w->idle) != 0)
        continue;
    if (w->failure.status == EMLIO_OK)
        return EMLIO_OK;
    sem_post(&w->idle);
    return emlio_fail_as(err, &w->failure);
}

static emlio_status flush(emlio_shard_writer *w, emlio_error *err)
{
    for (int file = 0; file < FILES; file++) {
        if (w->buffers[file].failed)
            return emlio_fail_memory(err);
        if (!emlio_write_all(w->open.fds[file], emlio_bytes_span(&w->buffers[file])))
            return fail_writing(w, w->open.number, file, err);
        w->buffers[file].size = 0;
    }
    return EMLIO_OK;
}

static emlio_status end_shard(emlio_shard_writer *w, emlio_error *err)
{
    emlio_status rc = flush(w, err);
    if (rc == EMLIO_OK)
        rc = await_idle(w, err);
    if (rc != EMLIO_OK)
        return rc;
    w->closing = w->open;
    w->open = (draft){++w->written.shards, .fds = {-1, -1}};
    emlio_thread_pool_submit(w->sync_thread, &w->task);
    return EMLIO_OK;
}

static emlio_status begin_shard(emlio_shard_writer *w, emlio_error *err)
{
    if (w->open.number == MAX_SHARDS)
        return emlio_fail(err, EMLIO_EINVAL,
                          "there would be more than %d shards: choose a larger shard size",
                          MAX_SHARDS);
    for (int file = 0; file < FILES; file++) {
        w->open.fds[file] =
            openat(w->folder, name_of(w, w->open.number, file, true).text,
                   O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, DEFFILEMODE);
        if (w->open.fds[file] < 0)
            return fail_writing(w, w->open.number, file, err);
    }
    return EMLIO_OK;
}

emlio_status emlio_shard_writer_add(emlio_shard_writer *w, emlio_span record, emlio_error *err)
{
    uint64_t size = EMLIO_TFRECORD_HEADER + record.size + EMLIO_TFRECORD_FOOTER;
    emlio_status rc =
        w->open.size > 0 && w->open.size + size > w->shard_size ? end_shard(w, err) : EMLIO_OK;
    if (rc == EMLIO_OK && w->open.size == 0)
        rc = begin_shard(w, err);
    if (rc != EMLIO_OK)
        return rc;
    char line[48];
    snprintf(line, sizeof line, "%" PRIu64 " %" PRIu64 "\n", w->open.size, size);
    emlio_bytes_add_text(&w->buffers[INDEX], line);
    emlio_tfrecord_append(&w->buffers[DATA], record);
    w->open.size += size;
    w->written.records++;
    w->written.bytes += size;
    return w->buffers[DATA].size >= BUFFER_BYTES ? flush(w, err) : EMLIO_OK;
}

emlio_status emlio_shard_writer_finish(emlio_shard_writer *w, emlio_error *err)
{
    emlio_status rc = w->open.size > 0 ? end_shard(w, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = await_idle(w, err);
    if (rc != EMLIO_OK)
        return rc;
    sem_post(&w->idle);
    return fsync(w->folder) == 0 || errno == EINVAL
               ? EMLIO_OK
               : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot write %s", w->path);
}

/* Counts the next shard in, if it is there and is as long as its index says. */
static bool adopt_shard(emlio_shard_writer *w)
{
    struct stat info;
    if (fstatat(w->folder, name_of(w, w->written.shards, DATA, false).text, &info, 0) != 0)
        return false;
    int fd =
        openat(w->folder, name_of(w, w->written.shards, INDEX, false).text, O_RDONLY | O_CLOEXEC);
    FILE *index = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (!index) {
        if (fd >= 0)
            close(fd);
        return false;
    }
    uint64_t records = 0, end = 0, offset, size;
    for (char line[48]; fgets(line, sizeof line, index); records++, end += size) {
        emlio_span text = emlio_span_of(line);
        if (!emlio_span_take_decimal(&text, &offset) || !emlio_span_take_prefix(&text, " ") ||
            !emlio_span_take_decimal(&text, &size) || offset != end)
            break;
    }
    fclose(index);
    if (records == 0 || end != (uint64_t)info.st_size)
        return false;
    w->written = (emlio_written){w->written.shards + 1, w->written.records + records,
                                 w->written.bytes + end};
    return true;
}

emlio_status emlio_shard_writer_new(int folder, const char *path, const char *name,
                                    uint64_t shard_size, emlio_shard_writer **out, emlio_error *err)
{
    emlio_shard_writer *w = malloc(sizeof *w);
    if (!w)
        return emlio_fail_memory(err);
    *w = (emlio_shard_writer){folder, path, name, shard_size, .task.run = publish};
    emlio_status rc = emlio_thread_pool_new("emlio-sync", 1, &w->sync_thread, err);
    if (rc != EMLIO_OK) {
        free(w);
        return rc;
    }
    sem_init(&w->idle, 0, 1);
    while (adopt_shard(w))
        continue;
    w->open = (draft){w->written.shards, .fds = {-1, -1}};
    *out = w;
    return EMLIO_OK;
}

emlio_written emlio_shard_writer_count(const emlio_shard_writer *w)
{
    return w->written;
}

void emlio_shard_writer_free(emlio_shard_writer *w)
{
    if (!w)
        return;
    emlio_thread_pool_free(w->sync_thread);
    discard(w, &w->open);
    sem_destroy(&w->idle);
    for (int file = 0; file < FILES; file++)
        emlio_bytes_free(&w->buffers[file]);
    free(w);
}
