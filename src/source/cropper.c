#include "source/cropper.h"

#include <pthread.h>

#include "base/hash.h"
#include "dataset/seek_index_file.h"
#include "image/crop_request.h"
#include "jpeg/splice.h"

/* Scratch memory that has grown past this is not kept. */
#define LARGEST_KEPT (4 * EMLIO_MIB)

typedef struct bench {
    struct bench *next;
    emlio_bytes entry_points, rest;
    emlio_splicer splicer;
} bench;

struct emlio_cropper {
    const emlio_catalog *catalog;
    pthread_mutex_t lock;
    bench *idle;
    _Atomic(char *) stems[]; /* by shard, once needed */
};

emlio_cropper *emlio_cropper_new(const emlio_catalog *catalog)
{
    emlio_cropper *cropper =
        calloc(1, sizeof *cropper + catalog->files.count * sizeof *cropper->stems);
    if (cropper) {
        cropper->catalog = catalog;
        pthread_mutex_init(&cropper->lock, NULL);
    }
    return cropper;
}

static void free_bench(bench *b)
{
    emlio_splicer_free(&b->splicer);
    emlio_bytes_free(&b->entry_points);
    emlio_bytes_free(&b->rest);
    free(b);
}

void emlio_cropper_free(emlio_cropper *cropper)
{
    if (!cropper)
        return;
    for (bench *b; (b = cropper->idle); free_bench(b))
        cropper->idle = b->next;
    for (size_t i = 0; i < cropper->catalog->files.count; i++)
        free(atomic_load(&cropper->stems[i]));
    pthread_mutex_destroy(&cropper->lock);
    free(cropper);
}

static bench *take_bench(emlio_cropper *cropper)
{
    pthread_mutex_lock(&cropper->lock);
    bench *b = cropper->idle;
    cropper->idle = b ? b->next : NULL;
    pthread_mutex_unlock(&cropper->lock);
    return b ? b : calloc(1, sizeof *b);
}

static void return_bench(emlio_cropper *cropper, bench *b, bool sound)
{
    if (!sound || b->entry_points.failed ||
        b->splicer.out.capacity + b->rest.capacity > LARGEST_KEPT) {
        free_bench(b);
        return;
    }
    pthread_mutex_lock(&cropper->lock);
    b->next = cropper->idle;
    cropper->idle = b;
    pthread_mutex_unlock(&cropper->lock);
}

static const char *stem_of(emlio_cropper *cropper, uint32_t shard)
{
    char *known = atomic_load(&cropper->stems[shard]);
    if (known)
        return known;
    char *made =
        emlio_seek_index_stem(cropper->catalog->files.items[shard], cropper->catalog->index_dir);
    if (atomic_compare_exchange_strong(&cropper->stems[shard], &known, made))
        return made;
    free(made);
    return known;
}

bool emlio_sample_image(const emlio_catalog *catalog, const emlio_sample *item, const char *name,
                        emlio_value *image)
{
    emlio_format format = catalog->manifest.shards[item->shard].format;
    return !item->damaged && emlio_format_has_images(format) &&
           emlio_payload_find(format, emlio_sample_payload(item), name, image, NULL) == EMLIO_OK &&
           image->kind == EMLIO_VALUE_BYTES && image->count == 1 && !image->feature.sequence;
}

/* Gives the item a buffer of its own, which holds these pieces. */
static bool refill(emlio_sample *item, const emlio_span *pieces, size_t count,
                   emlio_buffer_pool *pool)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    emlio_buffer *buffer = emlio_buffer_pool_take(pool, size);
    if (!buffer)
        return false;
    uint8_t *next = item->data = emlio_buffer_data(buffer);
    for (size_t i = 0; i < count; i++)
        next = pieces[i].size ? mempcpy(next, pieces[i].data, pieces[i].size) : next;
    emlio_buffer_release(item->buffer);
    item->buffer = buffer;
    item->size = (uint32_t)size;
    return true;
}

/* EMLIO_END if it stays whole. */
static emlio_status crop_item(emlio_cropper *cropper, const emlio_crop_request *crops, bench *b,
                              emlio_buffer_pool *pool, emlio_sample *item)
{
    const emlio_jpeg_layout *layout = &b->splicer.layout;
    const char *stem = stem_of(cropper, item->shard);
    emlio_value image;
    emlio_span entry_points;
    emlio_box region, window;
    if (!stem || !emlio_sample_image(cropper->catalog, item, crops->name, &image) ||
        !emlio_seek_index_file_load(stem, item->record, image.bytes, &b->entry_points,
                                    &entry_points) ||
        !emlio_splicer_open(&b->splicer, image.bytes) ||
        !emlio_crop_request_region(crops, item->draw_key, layout->height, layout->width, &region))
        return EMLIO_END;
    emlio_spliced spliced = {.whole_size = item->size};
    emlio_status rc = emlio_splicer_cut(&b->splicer, entry_points, region, &window, &spliced.jpeg);
    if (rc != EMLIO_OK)
        return rc;
    if (spliced.jpeg.size + EMLIO_SPLICED_HEADER >= image.bytes.size)
        return EMLIO_END;
    spliced.part = (emlio_image_part){layout->height, layout->width, window.top, window.left};
    uint8_t header[EMLIO_SPLICED_HEADER];
    emlio_spliced_write_header(&spliced, header);
    b->rest.size = 0;
    emlio_payload_without(cropper->catalog->manifest.shards[item->shard].format,
                          emlio_sample_payload(item), &image, &b->rest);
    const emlio_span pieces[] = {{header, sizeof header}, spliced.jpeg, emlio_bytes_span(&b->rest)};
    if (b->rest.failed || !refill(item, pieces, EMLIO_COUNT(pieces), pool))
        return EMLIO_ENOMEM;
    item->crc = emlio_crc32c(0, item->data, item->size);
    item->spliced = true;
    return EMLIO_OK;
}

emlio_status emlio_cropper_apply(emlio_cropper *cropper, emlio_buffer_pool *pool,
                                 emlio_request *request, emlio_error *err)
{
    emlio_crop_request crops;
    emlio_status rc = emlio_crop_request_parse(request->selection->crops, &crops);
    bench *b = rc == EMLIO_OK ? take_bench(cropper) : NULL;
    bool sound = b || rc == EMLIO_END, any = false;
    for (uint32_t i = 0; b && sound && i < request->answered; i++) {
        sound = crop_item(cropper, &crops, b, pool, &request->items[i]) != EMLIO_ENOMEM;
        any |= request->items[i].spliced;
    }
    /* One whole item would keep the buffer of them all alive. */
    for (emlio_sample *item = request->items;
         any && sound && item < request->items + request->answered; item++)
        if (!item->spliced)
            sound = refill(item, &(emlio_span){item->data, item->size}, 1, pool);
    if (b)
        return_bench(cropper, b, sound);
    emlio_crop_request_free(&crops);
    return sound ? EMLIO_OK : emlio_fail_memory(err);
}
