/* A shard is cut into runs, so that many threads can work on one. The first to begin one of its
 * runs makes its draft, and the last to end one stores it. */
#include "source/checksum_builder.h"

#include <stdlib.h>

#include "base/parallel_for.h"
#include "base/vec.h"
#include "base/watch.h"
#include "dataset/checksums.h"
#include "dataset/identity.h"

#define SMALL_BYTES (8 * EMLIO_MIB)
#define TINY_BYTES (256 * EMLIO_KIB)

enum {
    SMALL_FILES = 1024,
    TINY_FILES = 64,
    RUN = 1024 /* samples or blocks */
};

typedef enum store_policy {
    STORE_NONE,
    STORE_IF_POSSIBLE,
    STORE_OR_FAIL /* the user has asked */
} store_policy;

typedef struct shard_job {
    emlio_shard_file *file;
    atomic_uint_fast64_t runs_left;
    pthread_mutex_t lock; /* guards the rest */
    bool begun;
    emlio_checksums *draft; /* NULL if there is nothing to do after all */
} shard_job;

typedef struct checksum_run {
    shard_job *job;
    uint64_t first;
} checksum_run;

typedef struct checksum_builder {
    emlio_background_task task;
    shard_job *jobs;
    size_t count;
    EMLIO_VEC(checksum_run) runs;
    store_policy policy;
    atomic_bool unsaved;
    emlio_error why_unsaved; /* written by whoever sets `unsaved` */

    emlio_watch log;
} checksum_builder;

static bool is_complete(const emlio_shard_file *file)
{
    return emlio_checksums_digest(emlio_checksums_of(file)) != 0;
}

/* Another process may have built them since the file was opened. */
static emlio_status begin(shard_job *w, const emlio_watch *watch, emlio_error *err)
{
    emlio_shard_file *file = w->file;
    w->begun = true;
    emlio_status rc = emlio_checksums_load(file, false, watch, err);
    if (rc != EMLIO_OK || is_complete(file) ||
        (rc = emlio_identity_learn_file(file, watch, err)) != EMLIO_OK)
        return rc;
    return (w->draft = emlio_checksums_draft(file)) ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status commit(checksum_builder *b, shard_job *w, emlio_error *err)
{
    emlio_error failure;
    emlio_status rc =
        w->draft ? emlio_checksums_commit(w->draft, w->file, b->policy != STORE_NONE, &failure)
                 : EMLIO_OK;
    w->draft = NULL;
    if (rc != EMLIO_OK && b->policy == STORE_OR_FAIL)
        return emlio_fail_as(err, &failure);
    if (rc != EMLIO_OK && !atomic_exchange(&b->unsaved, true))
        b->why_unsaved = failure;
    return EMLIO_OK;
}

static emlio_status build_run(checksum_builder *b, size_t number, const emlio_watch *watch,
                              emlio_error *err)
{
    checksum_run r = b->runs.items[number];
    shard_job *w = r.job;
    pthread_mutex_lock(&w->lock);
    emlio_status rc = w->begun ? EMLIO_OK : begin(w, watch, err);
    pthread_mutex_unlock(&w->lock);
    uint64_t units = emlio_checksum_units(w->file);
    if (rc == EMLIO_OK && w->draft)
        rc = emlio_checksums_fill(w->draft, w->file, r.first, EMLIO_MIN(r.first + RUN, units),
                                  watch, err);
    bool last = atomic_fetch_sub(&w->runs_left, 1) == 1;
    return rc == EMLIO_OK && last ? commit(b, w, err) : rc;
}

/* Stores what there is of the shards that were interrupted. */
static void free_builder(emlio_background_task *task)
{
    checksum_builder *b = (checksum_builder *)task;
    for (shard_job *w = b->jobs; w < b->jobs + b->count; w++) {
        commit(b, w, NULL);
        pthread_mutex_destroy(&w->lock);
    }
    free(b->runs.items);
    free(b->jobs);
    free(b);
}

static bool is_not_remote(const emlio_shard_file *file)
{
    return !emlio_shard_is_remote(file);
}

/* NULL stands for all files. */
typedef bool file_filter(const emlio_shard_file *file);

static checksum_builder *new_builder(const emlio_manifest *manifest, store_policy how,
                                     file_filter *wanted)
{
    checksum_builder *b = calloc(1, sizeof *b);
    if (!b || !(b->jobs = calloc(manifest->shard_count + 1, sizeof *b->jobs))) {
        free(b);
        return NULL;
    }
    b->policy = how;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        emlio_shard_file *file = manifest->shards[i].file;
        if (!file || (wanted && !wanted(file)) || emlio_shard_format(file)->has_crcs ||
            is_complete(file))
            continue;
        shard_job *w = &b->jobs[b->count++];
        *w = (shard_job){.file = file,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .runs_left = emlio_div_up(emlio_checksum_units(file), RUN)};
        for (uint64_t run = 0; run < w->runs_left; run++)
            EMLIO_VEC_PUSH(&b->runs, (checksum_run){w, run * RUN});
    }
    if (!b->runs.failed)
        return b;
    free_builder(&b->task);
    return NULL;
}

static emlio_status build_job(emlio_parallel *loop, void *context, size_t number, emlio_error *err)
{
    return build_run(context, number, emlio_parallel_watch(loop), err);
}

static emlio_status build_now(const emlio_manifest *manifest, store_policy how, file_filter *wanted,
                              const emlio_watch *watch, emlio_error *err)
{
    checksum_builder *b = new_builder(manifest, how, wanted);
    if (!b)
        return emlio_fail_memory(err);
    emlio_status rc =
        emlio_parallel_for(build_job, b, b->runs.count, "building checksums", watch, err);
    for (const shard_job *w = b->jobs; w < b->jobs + b->count && rc == EMLIO_OK; w++)
        if (how == STORE_OR_FAIL && w->begun && !is_complete(w->file))
            rc = emlio_fail(err, EMLIO_EDATA,
                            "%s has changed meanwhile, or cannot all be read: `emlio verify` names "
                            "the samples",
                            w->file->path);
    free_builder(&b->task);
    return rc;
}

emlio_status emlio_checksums_build(const emlio_manifest *manifest, const emlio_watch *watch,
                                   emlio_error *err)
{
    return build_now(manifest, STORE_OR_FAIL, NULL, watch, err);
}

static bool is_within(const emlio_manifest *manifest, uint64_t max_files, uint64_t max_bytes)
{
    uint64_t bytes = 0, files = 0;
    for (const emlio_shard *s = manifest->shards; s < manifest->shards + manifest->shard_count;
         s++) {
        if (!emlio_shard_needs_identity(s))
            continue;
        files += s->format->file_per_sample ? s->count : 1;
        bytes += s->encoding->is_window ? s->tokens.count * emlio_dtype_width(s->tokens.dtype)
                                        : s->bytes;
    }
    return files > 0 && files <= max_files && bytes <= max_bytes;
}

emlio_status emlio_checksums_build_if_small(const emlio_manifest *manifest, bool store,
                                            const emlio_watch *watch, emlio_error *err)
{
    if (!is_within(manifest, SMALL_FILES, SMALL_BYTES))
        return EMLIO_OK;
    return build_now(manifest, store ? STORE_IF_POSSIBLE : STORE_NONE, is_not_remote, watch, err);
}

emlio_status emlio_checksums_fetch_if_tiny(const emlio_manifest *manifest, const emlio_watch *watch,
                                           emlio_error *err)
{
    if (!is_within(manifest, TINY_FILES, TINY_BYTES))
        return EMLIO_OK;
    return build_now(manifest, STORE_IF_POSSIBLE, emlio_shard_is_remote, watch, err);
}

static bool until_stopped(void *context, const emlio_event *event)
{
    (void)event;
    return !atomic_load(&((checksum_builder *)context)->task.stopping);
}

/* A shard that cannot be read is no reason to leave the others unguarded. */
static void build_in_turn(emlio_background_task *task)
{
    checksum_builder *b = (checksum_builder *)task;
    emlio_error err, failure = {EMLIO_OK, ""};
    for (size_t i = 0; i < b->runs.count && !atomic_load(&b->task.stopping); i++)
        if (build_run(b, i, &(emlio_watch){until_stopped, b}, &err) != EMLIO_OK)
            failure = err;
    if (atomic_load(&b->task.stopping))
        return;
    size_t complete = 0;
    for (shard_job *w = b->jobs; w < b->jobs + b->count; w++) {
        commit(b, w, NULL);
        complete += is_complete(w->file);
    }
    if (failure.status != EMLIO_OK)
        emlio_watch_log(&b->log, EMLIO_EVENT_WARNING, "some checksums were not built: %s",
                        failure.message);
    if (atomic_load(&b->unsaved))
        emlio_watch_log(&b->log, EMLIO_EVENT_WARNING, "checksums will not outlast the daemon: %s",
                        b->why_unsaved.message);
    emlio_watch_log(&b->log, EMLIO_EVENT_INFO, "built the checksums of %zu shards", complete);
}

emlio_background_task *emlio_checksum_builder_start(const emlio_manifest *manifest, emlio_watch log)
{
    /* A process's builders take turns, so that the disk has one more reader at most. */
    static atomic_flag turn = ATOMIC_FLAG_INIT;
    checksum_builder *b = new_builder(manifest, STORE_IF_POSSIBLE, emlio_shard_is_local);
    if (!b)
        return NULL;
    b->log = log;
    b->task = (emlio_background_task){.thread_name = "emlio-checksums",
                                      .turn = &turn,
                                      .run = build_in_turn,
                                      .free = free_builder};
    if (b->runs.count > 0)
        return emlio_background_start(&b->task);
    free_builder(&b->task);
    return NULL;
}
