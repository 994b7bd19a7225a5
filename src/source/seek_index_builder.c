#include "source/seek_index_builder.h"

#include <inttypes.h>
#include <sys/statvfs.h>

#include "base/files.h"
#include "base/parallel_for.h"
#include "base/watch.h"
#include "dataset/seek_index_file.h"
#include "jpeg/splice.h"
#include "source/cropping.h"
#include "source/sample_reader.h"

#define READ_BYTES EMLIO_MIB
#define SPARE_DISK EMLIO_GIB

enum {
    READ_SAMPLES = 16,
    /* A run that begins with this many samples that are no JPEGs is taken to have none. Each such
     * run in a row halves the number, so that a dataset without JPEGs is hardly read. */
    PROBE_SAMPLES = READ_SAMPLES
};

typedef struct index_run {
    uint32_t shard, number;
} index_run;

typedef struct seek_index_builder {
    emlio_background_task task;
    const emlio_catalog *catalog;
    EMLIO_VEC(index_run) runs;
    emlio_buffer_pool *pool;
    emlio_read_log reads;
    atomic_uint_fast64_t images, bytes;

    bool background;
    uint32_t probe_samples;
    uint64_t limit, used;
    emlio_watch log;
} seek_index_builder;

typedef struct run_state {
    seek_index_builder *builder;
    emlio_seek_index_draft draft;
    uint64_t images;
    bool any_jpeg;
    emlio_splicer splicer;
} run_state;

static bool has_images(const emlio_catalog *catalog, const emlio_shard_file *file)
{
    return emlio_encoding_has_images(emlio_shard_format(file)->encoding) && catalog->index_dir &&
           emlio_field_exists("image", emlio_strvec_view(&file->index.fields));
}

static emlio_status add_sample(run_state *w, const emlio_sample *sample, emlio_error *err)
{
    emlio_value image = {0};
    emlio_span seek_index = {0};
    emlio_status rc = EMLIO_END;
    if (emlio_sample_image(&w->builder->catalog->manifest, sample, "image", &image)) {
        w->any_jpeg |=
            emlio_span_take_prefix(&(emlio_span){image.bytes.data, image.bytes.size}, "\xff\xd8");
        if (emlio_splicer_open(&w->splicer, image.bytes))
            rc =
                emlio_splicer_index(&w->splicer, emlio_seek_index_budget(image.bytes), &seek_index);
    }
    w->images += rc == EMLIO_OK;
    emlio_seek_index_draft_add(&w->draft, image.bytes,
                               rc == EMLIO_OK ? seek_index : (emlio_span){0});
    return rc == EMLIO_ENOMEM ? emlio_fail_memory(err) : EMLIO_OK;
}

static emlio_status fill_draft(run_state *w, index_run r, emlio_parallel *jobs, emlio_error *err)
{
    seek_index_builder *b = w->builder;
    const emlio_selection selection = {{1, (const char *const[]){"image"}}, .whole = true};
    uint32_t first = r.number * EMLIO_SEEK_INDEX_RUN;
    uint32_t end = first + EMLIO_MIN(b->catalog->manifest.shards[r.shard].count - first,
                                     (uint32_t)EMLIO_SEEK_INDEX_RUN);
    emlio_status rc = EMLIO_OK;
    for (uint32_t next = first; rc == EMLIO_OK && next < end;) {
        uint32_t wanted =
            b->background && !w->any_jpeg ? first + b->probe_samples - next : READ_SAMPLES;
        if (wanted == 0)
            return EMLIO_OK;
        emlio_sample items[READ_SAMPLES];
        emlio_request request = {.selection = &selection,
                                 .items = items,
                                 .count = EMLIO_MIN(end - next, wanted),
                                 .enough_bytes = READ_BYTES};
        for (uint32_t i = 0; i < request.count; i++)
            items[i] = (emlio_sample){.shard = r.shard, .record = next + i};
        rc = emlio_read_samples(b->catalog, NULL, b->pool, &request, &b->reads, err);
        for (uint32_t i = 0; i < request.answered && rc == EMLIO_OK; i++)
            rc = atomic_load(&b->task.stopping) ? EMLIO_ECANCELED : add_sample(w, &items[i], err);
        emlio_samples_release(items, request.count);
        next += request.answered;
        if (rc == EMLIO_OK && jobs)
            rc = emlio_parallel_heartbeat(jobs, err);
    }
    return rc;
}

/* `old` is the size of the file that it replaces. */
static emlio_status claim_room(seek_index_builder *b, uint64_t size, uint64_t old, emlio_error *err)
{
    struct statvfs disk;
    b->used += size - EMLIO_MIN(old, b->used);
    if (b->used > b->limit)
        return emlio_fail(err, EMLIO_ESOURCE, "they have reached their limit of %" PRIu64 " bytes",
                          b->limit);
    if (statvfs(b->catalog->index_dir, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize <
            size + EMLIO_MIN(SPARE_DISK, disk.f_blocks * disk.f_frsize / 20))
        return emlio_fail(err, EMLIO_ESOURCE, "the disk of %s is nearly full",
                          b->catalog->index_dir);
    return EMLIO_OK;
}

static emlio_status build_run(emlio_parallel *jobs, void *context, size_t number, emlio_error *err)
{
    seek_index_builder *b = context;
    index_run r = b->runs.items[number];
    const emlio_shard_file *file = b->catalog->files.items[r.shard];
    uint64_t size = 0;
    char *stem = emlio_seek_index_stem(file, b->catalog->index_dir);
    if (stem && emlio_seek_index_file_is_current(stem, file, r.number, &size)) {
        atomic_fetch_add(&b->bytes, size);
        free(stem);
        return EMLIO_OK;
    }
    run_state *w = stem ? calloc(1, sizeof *w) : NULL;
    if (!w) {
        free(stem);
        return emlio_fail_memory(err);
    }
    w->builder = b;
    emlio_status rc = fill_draft(w, r, jobs, err);
    /* What the background gave up on is left for `emlio index --crops` to try in full. */
    if (rc == EMLIO_OK && b->background)
        rc = w->any_jpeg ? claim_room(b, emlio_seek_index_draft_size(&w->draft), size, err)
                         : EMLIO_END;
    if (rc == EMLIO_OK)
        rc = emlio_seek_index_draft_save(&w->draft, stem, file, r.number, err);
    if (rc == EMLIO_OK) {
        atomic_fetch_add(&b->images, w->images);
        atomic_fetch_add(&b->bytes, emlio_seek_index_draft_size(&w->draft));
    }
    emlio_splicer_free(&w->splicer);
    emlio_seek_index_draft_free(&w->draft);
    free(w);
    free(stem);
    return rc;
}

static void free_builder(emlio_background_task *task)
{
    seek_index_builder *b = (seek_index_builder *)task;
    emlio_buffer_pool_close(b->pool);
    free(b->runs.items);
    pthread_mutex_destroy(&b->reads.lock);
    free(b);
}

static seek_index_builder *new_builder(const emlio_catalog *catalog, bool background)
{
    seek_index_builder *b = malloc(sizeof *b);
    if (!b)
        return NULL;
    *b = (seek_index_builder){.catalog = catalog,
                              .pool = emlio_buffer_pool_new(4 * READ_BYTES),
                              .reads.lock = PTHREAD_MUTEX_INITIALIZER,
                              .background = background};
    for (uint32_t shard = 0; shard < catalog->files.count; shard++) {
        const emlio_shard_file *file = catalog->files.items[shard];
        if (!has_images(catalog, file) || (background && !emlio_shard_is_local(file)))
            continue;
        for (uint32_t number = 0; number < emlio_div_up(file->index.count, EMLIO_SEEK_INDEX_RUN);
             number++)
            EMLIO_VEC_PUSH(&b->runs, (index_run){shard, number});
    }
    if (b->pool && !b->runs.failed)
        return b;
    free_builder(&b->task);
    return NULL;
}

emlio_status emlio_seek_index_build(const emlio_catalog *catalog, const emlio_watch *watch,
                                    emlio_seek_index_totals *totals, emlio_error *err)
{
    if (!catalog->index_dir)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "there is no folder to keep seek indexes in: set $EMLIO_INDEX_DIR");
    seek_index_builder *b = new_builder(catalog, false);
    if (!b)
        return emlio_fail_memory(err);
    emlio_make_folders(catalog->index_dir);
    emlio_status rc =
        emlio_parallel_for(build_run, b, b->runs.count, "building seek indexes", watch, err);
    *totals = (emlio_seek_index_totals){atomic_load(&b->images), atomic_load(&b->bytes)};
    free_builder(&b->task);
    return rc;
}

static void build_in_turn(emlio_background_task *task)
{
    seek_index_builder *b = (seek_index_builder *)task;
    emlio_make_folders(b->catalog->index_dir);
    b->used = emlio_seek_index_files_size(b->catalog->index_dir);
    const index_run *runs = b->runs.items;
    emlio_error err;
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < b->runs.count && (rc == EMLIO_OK || rc == EMLIO_END); i++)
        if (atomic_load(&b->task.stopping)) {
            rc = EMLIO_ECANCELED;
        } else if (rc == EMLIO_OK || runs[i].shard != runs[i - 1].shard) {
            b->probe_samples = rc == EMLIO_OK ? PROBE_SAMPLES : EMLIO_MAX(b->probe_samples / 2, 1);
            rc = build_run(NULL, b, i, &err);
        }
    if (rc != EMLIO_OK && rc != EMLIO_END && rc != EMLIO_ECANCELED)
        emlio_watch_log(&b->log, EMLIO_EVENT_WARNING,
                        "no more seek indexes are built, so some images will be sent whole: %s",
                        err.message);
    else if (rc != EMLIO_ECANCELED && atomic_load(&b->images) > 0)
        emlio_watch_log(&b->log, EMLIO_EVENT_INFO, "built the seek indexes of %" PRIu64 " images",
                        (uint64_t)atomic_load(&b->images));
}

emlio_background_task *emlio_seek_index_builder_start(const emlio_catalog *catalog, uint64_t limit,
                                                      emlio_watch log)
{
    /* A process's builders take turns, so that each knows what the others have written. */
    static atomic_flag turn = ATOMIC_FLAG_INIT;
    seek_index_builder *b = limit > 0 ? new_builder(catalog, true) : NULL;
    if (!b)
        return NULL;
    b->limit = limit;
    b->log = log;
    b->task = (emlio_background_task){
        .thread_name = "emlio-crops", .turn = &turn, .run = build_in_turn, .free = free_builder};
    if (b->runs.count > 0)
        return emlio_background_start(&b->task);
    free_builder(&b->task);
    return NULL;
}
