#include "source/local.h"

#include "source/sample_reader.h"
#include "source/zero_copy.h"

typedef struct local_source {
    emlio_source source;
    emlio_catalog *catalog;
    emlio_fd_cache *fds;
    emlio_thread_pool *threads;
    emlio_buffer_pool *pool;
    bool borrowed;
    const emlio_store *remote; /* one of the remote stores that it reads, or NULL */
    emlio_read_log log;
} local_source;

static void answer(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_request *request = EMLIO_CONTAINER(task, emlio_request, task);
    local_source *self = (local_source *)request->source;
    emlio_error err;
    emlio_status rc = EMLIO_OK;
    if (atomic_load(&request->canceled) || !emlio_zero_copy_fill(self->catalog, self->fds, request))
        rc = emlio_read_samples(self->catalog, self->fds, self->pool, request, &self->log, &err);
    request->complete(request, rc == EMLIO_OK ? NULL : &err);
}

static void local_submit(emlio_source *source, emlio_request *request)
{
    request->task.run = answer;
    emlio_thread_pool_submit(((local_source *)source)->threads, &request->task);
}

static void local_health(emlio_source *source, emlio_source_health *health)
{
    local_source *self = (local_source *)source;
    health->progress = atomic_load(&self->log.progress);
    if (!self->remote)
        return;
    health->rtt = emlio_store_latency(self->remote);
    pthread_mutex_lock(&self->log.lock);
    health->failures = self->log.failures;
    health->last_failure = self->log.last_failure;
    pthread_mutex_unlock(&self->log.lock);
}

static void local_free(emlio_source *source)
{
    local_source *self = (local_source *)source;
    if (!self->borrowed) {
        emlio_thread_pool_free(self->threads);
        emlio_buffer_pool_close(self->pool);
    }
    emlio_fd_cache_free(self->fds);
    emlio_catalog_free(self->catalog);
    pthread_mutex_destroy(&self->log.lock);
    free(self);
}

static const emlio_source_ops local_ops = {
    .submit = local_submit, .health = local_health, .free = local_free};

emlio_status emlio_local_source_new(emlio_catalog *catalog, emlio_thread_pool *threads,
                                    emlio_buffer_pool *pool, emlio_source **out, emlio_error *err)
{
    local_source *self = malloc(sizeof *self);
    if (!self) {
        emlio_catalog_free(catalog);
        return emlio_fail_memory(err);
    }
    const emlio_shard_file *first = catalog->files.items[0];
    bool one_file = catalog->files.count == 1 && !emlio_shard_format(first)->file_per_sample;
    const char *name = one_file ? first->path : first->root;
    *self = (local_source){.source = {&local_ops, &catalog->manifest, *name ? name : "."},
                           .catalog = catalog,
                           .fds = emlio_fd_cache_new(catalog),
                           .threads = threads,
                           .pool = pool ? pool : emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES),
                           .borrowed = pool != NULL};
    pthread_mutex_init(&self->log.lock, NULL);
    for (size_t i = 0; i < catalog->files.count; i++) {
        catalog->manifest.shards[i].file = catalog->files.items[i];
        if (emlio_shard_data_store(catalog->files.items[i])->caps.high_latency)
            self->remote = catalog->files.items[i]->store;
    }
    emlio_status rc = self->fds && self->pool ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK && !threads)
        rc = emlio_thread_pool_new("emlio-read", emlio_storage_threads(), &self->threads, err);
    if (rc != EMLIO_OK) {
        local_free(&self->source);
        return rc;
    }
    *out = &self->source;
    return EMLIO_OK;
}
