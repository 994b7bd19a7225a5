/* A request passes through four stages:
 *
 * 1. Plan. Each sample's container lists the pieces of its files that the selected fields need.
 * 2. Read. The pieces are read and checked (source/read_round.h).
 * 3. Decompress. A block that several samples share is read and decompressed once.
 * 4. Extract. The container builds each payload from its blocks.
 *
 * Most samples skip the last two: their pieces are the payload, and are read straight into it. */
#include "source/sample_reader.h"

#include <inttypes.h>

#include "base/hashmap.h"
#include "source/read_round.h"

#define ROUND_BLOCK_BYTES (16 * EMLIO_MIB)

/* A range of a shard that payloads are extracted from. */
typedef struct shared_block {
    emlio_piece piece; /* its codec is NULL once it has been decompressed */
    emlio_sample bytes;
    const emlio_sample *last_user;
} shared_block;

typedef struct reader_state {
    emlio_read_plan plan;
    /* The rest is for the samples that are extracted. They are taken in their files' order, so that
     * a block is freed soon after it is read. */
    EMLIO_VEC(emlio_sample *) samples;
    EMLIO_VEC(shared_block) blocks; /* in the order of their first use */
    emlio_hashmap numbers;          /* of the blocks, from 1 */
    size_t read;                    /* how many of them have been */
    EMLIO_VEC(emlio_span) inputs;
    emlio_bytes payload;
} reader_state;

static emlio_shard_file *file_of(const emlio_round *r, const emlio_sample *sample)
{
    return r->catalog->files.items[sample->shard];
}

static bool make_plan(const emlio_round *r, reader_state *x, const emlio_sample *sample)
{
    return emlio_read_plan_make(&x->plan, &file_of(r, sample)->index, sample->record,
                                r->request->selection);
}

/* Adds the block if it is new. NULL if memory runs out. */
static shared_block *find_block(reader_state *x, uint32_t shard, const emlio_piece *piece)
{
    uint64_t key =
        emlio_hash_number(emlio_hash_number(shard, piece->stored.offset), piece->stored.size);
    for (uint64_t number; (number = emlio_hashmap_get(&x->numbers, key).number); key++) {
        shared_block *block = &x->blocks.items[number - 1];
        if (block->bytes.shard == shard && block->piece.stored.offset == piece->stored.offset &&
            block->piece.stored.size == piece->stored.size)
            return block;
    }
    if (!EMLIO_VEC_PUSH(&x->blocks, (shared_block){*piece, .bytes.shard = shard}) ||
        !emlio_hashmap_put(&x->numbers, key, (emlio_hashmap_value){.number = x->blocks.count}))
        return NULL;
    return &x->blocks.items[x->blocks.count - 1];
}

static emlio_status read_more_blocks(emlio_round *r, reader_state *x)
{
    emlio_status rc = EMLIO_OK;
    for (uint64_t bytes = 0;
         x->read < x->blocks.count && bytes < ROUND_BLOCK_BYTES && rc == EMLIO_OK;) {
        shared_block *block = &x->blocks.items[x->read++];
        uint64_t size = EMLIO_MAX(block->piece.stored.size, block->piece.plain_size);
        bytes += block->piece.stored.size;
        if (size > emlio_limit(EMLIO_LIMIT_RECORD)) {
            emlio_error excess;
            emlio_error_set_limit(&excess, EMLIO_EDATA, EMLIO_LIMIT_RECORD,
                                  "its block of %" PRIu64 " bytes is", size);
            rc = emlio_round_mark_damaged(r, &block->bytes, emlio_span_of(""), excess.message);
        } else if (emlio_round_allocate(r, &block->bytes, block->piece.stored.size)) {
            rc = emlio_round_add(r, &block->bytes, emlio_span_of(""), &block->piece, 1);
        } else {
            rc = emlio_fail_memory(r->err);
        }
    }
    return rc == EMLIO_OK ? emlio_round_finish(r) : rc;
}

static emlio_status decompress(const emlio_round *r, shared_block *block)
{
    const emlio_codec *codec = block->piece.codec;
    emlio_sample *bytes = &block->bytes, stored = *bytes;
    if (!codec || bytes->damaged)
        return EMLIO_OK;
    block->piece.codec = NULL;
    bytes->buffer = NULL;
    emlio_error failure;
    emlio_status rc;
    if (emlio_round_allocate(r, bytes, block->piece.plain_size))
        rc = emlio_decompress_into(codec, emlio_sample_payload(&stored), bytes->data, bytes->size,
                                   &failure);
    else
        rc = emlio_fail_memory(&failure);
    emlio_buffer_release(stored.buffer);
    if (rc == EMLIO_OK)
        return EMLIO_OK;
    if (rc != EMLIO_EDATA)
        return emlio_fail_as(r->err, &failure);
    emlio_error_prefix(&failure, "the block at offset %" PRIu64, block->piece.stored.offset);
    return emlio_round_mark_damaged(r, bytes, emlio_span_of(""), failure.message);
}

/* The plan is the sample's. */
static emlio_status extract(emlio_round *r, reader_state *x, emlio_sample *sample)
{
    x->inputs.count = x->payload.size = 0;
    uint64_t checksum = emlio_checksums_digest(emlio_checksums_of(file_of(r, sample)));
    EMLIO_VEC_EACH (piece, &x->plan.pieces) {
        shared_block *block = find_block(x, sample->shard, piece);
        emlio_status rc = EMLIO_OK;
        while (rc == EMLIO_OK && block >= x->blocks.items + x->read)
            rc = read_more_blocks(r, x);
        if (rc == EMLIO_OK)
            rc = decompress(r, block);
        if (rc != EMLIO_OK)
            return rc;
        if (block->bytes.damaged)
            return emlio_round_mark_damaged(r, sample, x->plan.key,
                                            (const char *)block->bytes.data + 1);
        checksum = block->bytes.checksum ? checksum : 0;
        if (!EMLIO_VEC_PUSH(&x->inputs, emlio_sample_payload(&block->bytes)))
            return emlio_fail_memory(r->err);
    }
    const emlio_index *index = &file_of(r, sample)->index;
    emlio_error failure;
    emlio_status rc = index->container->extract(index, sample->record, r->request->selection,
                                                x->inputs.items, &x->payload, &failure);
    if (rc == EMLIO_OK && x->payload.size > emlio_limit(EMLIO_LIMIT_RECORD))
        rc = emlio_fail_limit(&failure, EMLIO_LIMIT_RECORD, "a sample of %zu bytes is",
                              x->payload.size);
    if (rc == EMLIO_EDATA)
        return emlio_round_mark_damaged(r, sample, x->plan.key, failure.message);
    if (rc != EMLIO_OK)
        return emlio_fail_as(r->err, &failure);
    if (x->payload.failed || !emlio_round_allocate(r, sample, x->payload.size))
        return emlio_fail_memory(r->err);
    if (sample->size > 0)
        memcpy(sample->data, x->payload.data, sample->size);
    sample->crc = emlio_crc32c(0, sample->data, sample->size);
    sample->checksum = checksum;
    return EMLIO_OK;
}

static int by_position(const void *left, const void *right)
{
    const emlio_sample *a = *(emlio_sample *const *)left, *b = *(emlio_sample *const *)right;
    return a->shard != b->shard ? EMLIO_COMPARE(a->shard, b->shard)
                                : EMLIO_COMPARE(a->record, b->record);
}

static emlio_status extract_all(emlio_round *r, reader_state *x)
{
    EMLIO_VEC_SORT(&x->samples, by_position);
    EMLIO_VEC_EACH (sample, &x->samples) {
        if (!make_plan(r, x, *sample))
            return emlio_fail_memory(r->err);
        EMLIO_VEC_EACH (piece, &x->plan.pieces) {
            shared_block *block = find_block(x, (*sample)->shard, piece);
            if (!block)
                return emlio_fail_memory(r->err);
            block->last_user = *sample;
        }
    }
    EMLIO_VEC_EACH (sample, &x->samples) {
        emlio_status rc =
            make_plan(r, x, *sample) ? extract(r, x, *sample) : emlio_fail_memory(r->err);
        if (rc != EMLIO_OK)
            return rc;
        EMLIO_VEC_EACH (piece, &x->plan.pieces) {
            shared_block *block = find_block(x, (*sample)->shard, piece);
            if (block->last_user == *sample)
                emlio_samples_release(&block->bytes, 1);
        }
    }
    /* The plans only estimated the sizes, so the answer may have come out too long. */
    emlio_request *request = r->request;
    uint32_t kept = 0;
    for (uint64_t bytes = 0; kept < request->answered && !emlio_request_has_enough(request, bytes);)
        bytes += request->items[kept++].size;
    emlio_samples_release(request->items + kept, request->answered - kept);
    request->answered = kept;
    return EMLIO_OK;
}

static void free_state(reader_state *x)
{
    emlio_read_plan_free(&x->plan);
    EMLIO_VEC_EACH (block, &x->blocks)
        emlio_buffer_release(block->bytes.buffer);
    free(x->samples.items);
    free(x->blocks.items);
    free(x->inputs.items);
    emlio_hashmap_free(&x->numbers);
    emlio_bytes_free(&x->payload);
}

/* Decides how many samples to answer. Those that are read straight into their payloads share one
 * buffer, unless they are to stay in their files. */
static emlio_status lay_out(emlio_round *r, reader_state *x)
{
    emlio_request *request = r->request;
    bool may_stay = request->forwarding && request->selection->whole;
    uint64_t total = 0, in_memory = 0;
    while (request->answered < request->count && !emlio_request_has_enough(request, total)) {
        emlio_sample *sample = &request->items[request->answered++];
        bool planned = make_plan(r, x, sample);
        emlio_sample_describe(sample, &x->plan);
        if (!planned || (x->plan.extract && !EMLIO_VEC_PUSH(&x->samples, sample)))
            return emlio_fail_memory(r->err);
        if (may_stay && sample->size >= EMLIO_SENDFILE_BYTES &&
            emlio_shard_format(file_of(r, sample))->has_crcs) {
            const emlio_object *object = emlio_fd_cache_get(r->fds, sample->shard);
            sample->fd = object ? object->fd : -1;
        }
        total += x->plan.size;
        in_memory += sample->fd < 0 ? sample->size : 0;
    }
    emlio_buffer *buffer = emlio_buffer_pool_take(r->pool, in_memory);
    if (!buffer)
        return emlio_fail_memory(r->err);
    uint8_t *next = emlio_buffer_data(buffer);
    for (emlio_sample *sample = request->items; sample < request->items + request->answered;
         sample++) {
        if (sample->fd < 0) {
            sample->buffer = emlio_buffer_retain(buffer);
            sample->data = next;
            next += sample->size;
        }
    }
    emlio_buffer_release(buffer);
    return EMLIO_OK;
}

/* A record or window is one run, which lay_out has noted in the sample: it needs no second plan. */
static emlio_status add_sample(emlio_round *r, reader_state *x, emlio_sample *sample)
{
    if (!emlio_shard_format(file_of(r, sample))->encoding->has_members) {
        emlio_piece run = {.stored = {.offset = sample->fd_offset, .size = sample->size}};
        return emlio_round_add(r, sample, emlio_span_of(""), &run, sample->size > 0);
    }
    if (!make_plan(r, x, sample))
        return emlio_fail_memory(r->err);
    if (x->plan.extract)
        return EMLIO_OK;
    return emlio_round_add(r, sample, x->plan.key, x->plan.pieces.items, x->plan.pieces.count);
}

emlio_status emlio_read_samples(const emlio_catalog *catalog, emlio_fd_cache *fds,
                                emlio_buffer_pool *pool, emlio_request *request,
                                emlio_read_log *log, emlio_error *err)
{
    emlio_round r;
    emlio_round_begin(&r, catalog, fds, pool, request, log, err);
    reader_state x = {0};
    emlio_status rc = lay_out(&r, &x);
    for (uint32_t i = 0; i < request->answered && rc == EMLIO_OK; i++)
        rc = add_sample(&r, &x, &request->items[i]);
    if (rc == EMLIO_OK)
        rc = emlio_round_finish(&r);
    if (rc == EMLIO_OK && x.samples.count > 0)
        rc = extract_all(&r, &x);
    emlio_round_drop(&r, 0);
    free_state(&x);
    return rc;
}
