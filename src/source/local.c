#include "source/local.h"

#include <stdlib.h>

#include "source/checksum_builder.h"
#include "source/cropper.h"
#include "source/sample_reader.h"
#include "source/zero_copy.h"

typedef struct direct {
    emlio_source source;
    emlio_catalog *catalog;
    emlio_fd_cache *fds;
    emlio_cropper *cropper; /* NULL if images go whole */
    emlio_seek_index_builder *builder;
    emlio_checksum_builder *checksum_builder;
    emlio_thread_pool *crew;
    emlio_buffer_pool *pool;
    bool borrowed;
    const emlio_store *far; /* one of the far stores that it reads, or NULL */
    emlio_read_log log;
} direct;

static void answer(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_request *request = EMLIO_CONTAINER(task, emlio_request, task);
    direct *self = (direct *)request->source;
    emlio_error err;
    emlio_status rc = EMLIO_OK;
    /* A record's CRC cannot go with a file of it, so it has to be checked here. */
    bool crop = self->cropper && request->selection->crops.size > 0;
    request->forwarding &= !crop;
    if (atomic_load(&request->canceled) || !emlio_zero_copy_fill(self->catalog, self->fds, request))
        rc = emlio_read_samples(self->catalog, self->fds, self->pool, request, &self->log, &err);
    if (rc == EMLIO_OK && crop)
        rc = emlio_cropper_apply(self->cropper, self->pool, request, &err);
    request->complete(request, rc == EMLIO_OK ? NULL : &err);
}

static void direct_submit(emlio_source *source, emlio_request *request)
{
    request->task.run = answer;
    emlio_thread_pool_submit(((direct *)source)->crew, &request->task);
}

static void direct_health(emlio_source *source, emlio_source_health *health)
{
    direct *self = (direct *)source;
    health->progress = atomic_load(&self->log.progress);
    if (!self->far)
        return;
    health->rtt = emlio_store_latency(self->far);
    pthread_mutex_lock(&self->log.lock);
    health->failures = self->log.failures;
    health->last_failure = self->log.last_failure;
    pthread_mutex_unlock(&self->log.lock);
}

static void direct_free(emlio_source *source)
{
    direct *self = (direct *)source;
    emlio_local_source_stop_building(source);
    if (!self->borrowed) {
        emlio_thread_pool_free(self->crew);
        emlio_buffer_pool_close(self->pool);
    }
    emlio_cropper_free(self->cropper);
    emlio_fd_cache_free(self->fds);
    emlio_catalog_free(self->catalog);
    pthread_mutex_destroy(&self->log.lock);
    free(self);
}

static const emlio_source_ops direct_ops = {
    .submit = direct_submit, .health = direct_health, .free = direct_free};

emlio_status emlio_local_source_new(emlio_catalog *catalog, emlio_thread_pool *crew,
                                    emlio_buffer_pool *pool, emlio_source **out, emlio_error *err)
{
    direct *self = malloc(sizeof *self);
    if (!self) {
        emlio_catalog_free(catalog);
        return emlio_fail_memory(err);
    }
    const emlio_shard_file *first = catalog->files.items[0];
    bool one_file = catalog->files.count == 1 && !emlio_format_is_loose(first->index.format);
    const char *name = one_file ? first->path : first->root;
    *self = (direct){.source = {&direct_ops, &catalog->manifest, *name ? name : "."},
                     .catalog = catalog,
                     .fds = emlio_fd_cache_new(catalog),
                     .crew = crew,
                     .pool = pool ? pool : emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES),
                     .borrowed = pool != NULL};
    pthread_mutex_init(&self->log.lock, NULL);
    for (size_t i = 0; i < catalog->files.count; i++) {
        catalog->manifest.shards[i].file = catalog->files.items[i];
        if (emlio_shard_data_store(catalog->files.items[i])->latency)
            self->far = catalog->files.items[i]->store;
    }
    emlio_status rc = self->fds && self->pool ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK && !crew)
        rc = emlio_thread_pool_new("emlio-read", emlio_storage_threads(), &self->crew, err);
    if (rc != EMLIO_OK) {
        direct_free(&self->source);
        return rc;
    }
    *out = &self->source;
    return EMLIO_OK;
}

void emlio_local_source_crop(emlio_source *source, uint64_t build_limit, emlio_watch log)
{
    direct *self = (direct *)source;
    if (!self->catalog->index_dir)
        return;
    self->cropper = emlio_cropper_new(self->catalog);
    self->builder = emlio_seek_index_builder_start(self->catalog, build_limit, log);
}

void emlio_local_source_build_checksums(emlio_source *source, emlio_watch log)
{
    ((direct *)source)->checksum_builder = emlio_checksum_builder_start(source->manifest, log);
}

void emlio_local_source_stop_building(emlio_source *source)
{
    direct *self = (direct *)source;
    emlio_seek_index_builder_stop(self->builder);
    emlio_checksum_builder_stop(self->checksum_builder);
    self->builder = NULL;
    self->checksum_builder = NULL;
}
