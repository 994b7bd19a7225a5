#include "source/cropping.h"

#include <pthread.h>

#include "base/hash.h"
#include "dataset/seek_index_file.h"
#include "image/crop_request.h"
#include "jpeg/splice.h"

/* Scratch memory that has grown past this is not kept. */
#define MAX_KEPT_SCRATCH (4 * EMLIO_MIB)

typedef struct crop_scratch {
    emlio_link link;
    emlio_bytes seek_index, rest;
    emlio_splicer splicer;
} crop_scratch;

typedef struct cropping_source {
    emlio_source source;
    emlio_source *inner;
    const char *index_dir;
    emlio_buffer_pool *pool, *own_pool;
    pthread_mutex_t lock; /* guards the lists */
    emlio_link jobs, idle_scratch;
    _Atomic(char *) stems[]; /* by shard, once needed */
} cropping_source;

/* A request, and the one that asks the inner source for the same samples. */
typedef struct crop_job {
    emlio_request inner;
    emlio_request *outer;
    emlio_link link;
} crop_job;

static void free_scratch(crop_scratch *scratch)
{
    emlio_splicer_free(&scratch->splicer);
    emlio_bytes_free(&scratch->seek_index);
    emlio_bytes_free(&scratch->rest);
    free(scratch);
}

static crop_scratch *take_scratch(cropping_source *self)
{
    pthread_mutex_lock(&self->lock);
    emlio_link *link = emlio_list_pop(&self->idle_scratch);
    pthread_mutex_unlock(&self->lock);
    return link ? EMLIO_CONTAINER(link, crop_scratch, link) : calloc(1, sizeof(crop_scratch));
}

static void return_scratch(cropping_source *self, crop_scratch *scratch, bool usable)
{
    if (!usable || scratch->seek_index.failed ||
        scratch->splicer.out.capacity + scratch->rest.capacity > MAX_KEPT_SCRATCH) {
        free_scratch(scratch);
        return;
    }
    pthread_mutex_lock(&self->lock);
    emlio_list_insert_after(&self->idle_scratch, &scratch->link);
    pthread_mutex_unlock(&self->lock);
}

static const char *stem_of(cropping_source *self, uint32_t shard)
{
    const emlio_shard_file *file = self->source.manifest->shards[shard].file;
    char *known = atomic_load(&self->stems[shard]);
    if (known || !file)
        return known;
    char *made = emlio_seek_index_stem(file, self->index_dir);
    if (atomic_compare_exchange_strong(&self->stems[shard], &known, made))
        return made;
    free(made);
    return known;
}

bool emlio_sample_image(const emlio_manifest *manifest, const emlio_sample *sample,
                        const char *name, emlio_value *image)
{
    const emlio_encoding *encoding = manifest->shards[sample->shard].encoding;
    return !sample->damaged && emlio_encoding_has_images(encoding) &&
           encoding->find(emlio_sample_payload(sample), name, image, NULL) == EMLIO_OK &&
           image->kind == EMLIO_VALUE_BYTES && image->count == 1 && !image->feature.sequence;
}

/* Gives the sample a buffer of its own, which holds these pieces. */
static bool refill(emlio_sample *sample, const emlio_span *pieces, size_t count,
                   emlio_buffer_pool *pool)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    emlio_buffer *buffer = emlio_buffer_pool_take(pool, size);
    if (!buffer)
        return false;
    uint8_t *next = sample->data = emlio_buffer_data(buffer);
    for (size_t i = 0; i < count; i++)
        next = pieces[i].size ? mempcpy(next, pieces[i].data, pieces[i].size) : next;
    emlio_buffer_release(sample->buffer);
    sample->buffer = buffer;
    sample->size = (uint32_t)size;
    return true;
}

/* EMLIO_END if it stays whole. */
static emlio_status crop_sample(cropping_source *self, const emlio_crop_request *crops,
                                crop_scratch *scratch, emlio_sample *sample)
{
    const emlio_manifest *manifest = self->source.manifest;
    emlio_splicer *splicer = &scratch->splicer;
    const emlio_jpeg_layout *layout = &splicer->layout;
    const char *stem = stem_of(self, sample->shard);
    emlio_value image;
    emlio_span seek_index;
    emlio_box region, window;
    if (!stem || !emlio_sample_image(manifest, sample, crops->name, &image) ||
        !emlio_seek_index_file_load(stem, sample->record, image.bytes, &scratch->seek_index,
                                    &seek_index) ||
        !emlio_splicer_open(splicer, image.bytes) ||
        !emlio_crop_request_region(crops, sample->draw_key, layout->height, layout->width, &region))
        return EMLIO_END;
    emlio_spliced spliced = {.whole_size = sample->size};
    emlio_status rc = emlio_splicer_cut(splicer, seek_index, region, &window, &spliced.jpeg);
    if (rc != EMLIO_OK)
        return rc;
    if (spliced.jpeg.size + EMLIO_SPLICED_HEADER >= image.bytes.size)
        return EMLIO_END;
    spliced.part = (emlio_image_part){layout->height, layout->width, window.top, window.left};
    uint8_t header[EMLIO_SPLICED_HEADER];
    emlio_spliced_write_header(&spliced, header);
    emlio_bytes *rest = &scratch->rest;
    rest->size = 0;
    manifest->shards[sample->shard].encoding->remove(emlio_sample_payload(sample), &image, rest);
    const emlio_span pieces[] = {{header, sizeof header}, spliced.jpeg, emlio_bytes_span(rest)};
    if (rest->failed || !refill(sample, pieces, EMLIO_COUNT(pieces), self->pool))
        return EMLIO_ENOMEM;
    sample->crc = emlio_crc32c(0, sample->data, sample->size);
    sample->spliced = true;
    return EMLIO_OK;
}

/* False if memory runs out. */
static bool crop_samples(cropping_source *self, const emlio_crop_request *crops,
                         emlio_sample *samples, uint32_t count)
{
    crop_scratch *scratch = take_scratch(self);
    if (!scratch)
        return false;
    bool ok = true, any = false;
    for (emlio_sample *s = samples; ok && s < samples + count; s++) {
        ok = crop_sample(self, crops, scratch, s) != EMLIO_ENOMEM;
        any |= s->spliced;
    }
    return_scratch(self, scratch, ok);
    /* One whole sample would keep the buffer of them all alive. */
    for (emlio_sample *s = samples; ok && any && s < samples + count; s++)
        ok = s->spliced || refill(s, &(emlio_span){s->data, s->size}, 1, self->pool);
    return ok;
}

static void finish_job(emlio_request *inner, const emlio_error *failure)
{
    static const emlio_error no_memory = {EMLIO_ENOMEM, "out of memory"};
    crop_job *job = EMLIO_CONTAINER(inner, crop_job, inner);
    emlio_request *request = job->outer;
    cropping_source *self = (cropping_source *)request->source;
    request->answered = inner->answered;
    pthread_mutex_lock(&self->lock);
    emlio_list_remove(&job->link);
    pthread_mutex_unlock(&self->lock);
    free(job);
    if (!failure) {
        emlio_crop_request crops;
        emlio_status rc = emlio_crop_request_parse(request->selection->crops, &crops);
        if (rc == EMLIO_ENOMEM ||
            (rc == EMLIO_OK && !crop_samples(self, &crops, request->items, request->answered)))
            failure = &no_memory;
        emlio_crop_request_free(&crops);
    }
    request->complete(request, failure);
}

static void cropping_submit(emlio_source *source, emlio_request *request)
{
    cropping_source *self = (cropping_source *)source;
    /* Whole images are a valid answer too, if there is no memory for a job. */
    crop_job *job = request->selection->crops.size > 0 ? malloc(sizeof *job) : NULL;
    if (!job) {
        emlio_source_submit(self->inner, request);
        return;
    }
    /* It does not forward: a record's CRC cannot go with a part of it, so it is checked here. */
    *job = (crop_job){.inner = {.selection = request->selection,
                                .items = request->items,
                                .count = request->count,
                                .epoch = request->epoch,
                                .enough_bytes = request->enough_bytes,
                                .complete = finish_job},
                      .outer = request};
    pthread_mutex_lock(&self->lock);
    emlio_list_append(&self->jobs, &job->link);
    pthread_mutex_unlock(&self->lock);
    emlio_source_submit(self->inner, &job->inner);
}

static void cropping_notice_cancels(emlio_source *source)
{
    cropping_source *self = (cropping_source *)source;
    pthread_mutex_lock(&self->lock);
    EMLIO_LIST_EACH (link, &self->jobs) {
        crop_job *job = EMLIO_CONTAINER(link, crop_job, link);
        atomic_store(&job->inner.canceled, atomic_load(&job->outer->canceled));
    }
    pthread_mutex_unlock(&self->lock);
    if (self->inner->ops->notice_cancels)
        self->inner->ops->notice_cancels(self->inner);
}

static void cropping_health(emlio_source *source, emlio_source_health *health)
{
    emlio_source_report(((cropping_source *)source)->inner, health);
}

static void cropping_free(emlio_source *source)
{
    cropping_source *self = (cropping_source *)source;
    for (size_t i = 0; i < source->manifest->shard_count; i++)
        free(atomic_load(&self->stems[i]));
    emlio_source_free(self->inner);
    EMLIO_LIST_EACH (link, &self->idle_scratch)
        free_scratch(EMLIO_CONTAINER(link, crop_scratch, link));
    emlio_buffer_pool_close(self->own_pool);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static const emlio_source_ops cropping_ops = {.submit = cropping_submit,
                                              .notice_cancels = cropping_notice_cancels,
                                              .health = cropping_health,
                                              .free = cropping_free};

emlio_status emlio_cropping_source_wrap(emlio_source **source, const char *index_dir,
                                        emlio_buffer_pool *pool, emlio_error *err)
{
    if (!index_dir)
        return EMLIO_OK;
    emlio_source *inner = *source;
    cropping_source *self =
        calloc(1, sizeof *self + inner->manifest->shard_count * sizeof *self->stems);
    if (self && !pool)
        pool = self->own_pool = emlio_buffer_pool_new(EMLIO_SOURCE_IDLE_BYTES);
    if (!self || !pool) {
        free(self);
        return emlio_fail_memory(err);
    }
    self->source = (emlio_source){&cropping_ops, inner->manifest, inner->name};
    self->inner = inner;
    self->index_dir = index_dir;
    self->pool = pool;
    pthread_mutex_init(&self->lock, NULL);
    emlio_list_init(&self->jobs);
    emlio_list_init(&self->idle_scratch);
    *source = &self->source;
    return EMLIO_OK;
}
