#include "loader/batch_job.h"

#include <stdlib.h>

#include "base/hash.h"
#include "plan/ownership.h"

/* Large enough that a request's fixed costs vanish; small enough to spread a batch over streams
 * and storage threads. */
#define REQUEST_BYTES EMLIO_MIB
enum {
    REQUEST_ITEMS = 512
};

emlio_raw_batch *emlio_raw_batch_new(uint32_t count)
{
    emlio_raw_batch *raw = calloc(1, sizeof *raw + count * sizeof *raw->samples);
    if (raw)
        raw->count = count;
    return raw;
}

void emlio_raw_batch_free(emlio_raw_batch *raw)
{
    for (uint32_t i = 0; raw && i < raw->count; i++)
        emlio_buffer_release(raw->samples[i].item.buffer);
    free(raw);
}

static void aim(emlio_sample *item, const emlio_manifest *manifest, uint64_t sample)
{
    uint32_t shard = emlio_manifest_locate(manifest, sample);
    *item = (emlio_sample){shard, .record = (uint32_t)(sample - manifest->shards[shard].first)};
}

static uint64_t expected_size(const emlio_sample *item, const emlio_manifest *manifest)
{
    return emlio_shard_mean_size(&manifest->shards[item->shard]);
}

/* A substitute must not repeat the crop that it has in its own place. */
static uint64_t repeat_of(const emlio_batch_job *step, uint32_t i)
{
    emlio_pick planned = step->entries[i].planned;
    return step->round == 0 ? planned.repeat
                            : emlio_hash_number(planned.sample, planned.repeat) | UINT64_C(1) << 63;
}

static uint64_t draw_key_of(const emlio_batch_job *step, const emlio_manifest *manifest, uint32_t i)
{
    const emlio_sample *item = &step->items[i];
    return emlio_draw_sample_key(step->seed, step->at.epoch,
                                 manifest->shards[item->shard].first + item->record,
                                 repeat_of(step, i));
}

/* Cuts the round's items into requests of equal length. */
static emlio_status make_requests(emlio_batch_job *step, const emlio_batch_schema *schema,
                                  emlio_error *err)
{
    uint64_t count = emlio_batch_job_estimate(step, schema->manifest) / REQUEST_BYTES;
    count = EMLIO_MAX(EMLIO_MIN(count, step->count), emlio_div_up(step->count, REQUEST_ITEMS));
    count = EMLIO_MAX(count, 1);
    free(step->requests);
    step->requests = calloc(count, sizeof *step->requests);
    step->request_count = step->requests ? (uint32_t)count : 0;
    for (uint64_t i = 0; i < step->request_count; i++) {
        uint64_t first = i * step->count / count, end = (i + 1) * step->count / count;
        step->requests[i].step = step;
        step->requests[i].request.selection = &schema->selection;
        step->requests[i].request.epoch = step->at.epoch;
        step->requests[i].request.items = step->items + first;
        step->requests[i].request.count = (uint32_t)(end - first);
    }
    for (uint32_t i = 0; schema->cropped && i < step->count; i++)
        step->items[i].draw_key = draw_key_of(step, schema->manifest, i);
    atomic_store(&step->next_entry, 0);
    return step->requests ? EMLIO_OK : emlio_fail_memory(err);
}

static bool begin(emlio_batch_job *step, uint32_t size, uint64_t seed, emlio_cursor at)
{
    step->at = at;
    step->seed = seed;
    step->size = size;
    step->entries = malloc(size * sizeof *step->entries);
    step->items = malloc(size * sizeof *step->items);
    return step->entries && step->items;
}

emlio_status emlio_batch_job_init(emlio_batch_job *step, const emlio_batch_schema *schema,
                                  const emlio_plan *plan, emlio_cursor at, emlio_error *err)
{
    uint32_t size = emlio_plan_batch_size(plan, at.position);
    emlio_pick *picks = malloc(size * sizeof *picks);
    if (!picks || !begin(step, size, plan->seed, at) || !emlio_plan_batch(plan, at, picks)) {
        free(picks);
        return emlio_fail_memory(err);
    }
    for (step->count = 0; step->count < size; step->count++) {
        step->entries[step->count] = (emlio_batch_job_entry){step->count, picks[step->count], NULL};
        aim(&step->items[step->count], schema->manifest, picks[step->count].sample);
    }
    free(picks);
    return make_requests(step, schema, err);
}

emlio_status emlio_batch_job_adopt(emlio_batch_job *step, const emlio_raw_batch *raw, uint64_t seed,
                                   emlio_cursor at, emlio_error *err)
{
    if (!begin(step, raw->count, seed, at))
        return emlio_fail_memory(err);
    for (; step->count < raw->count; step->count++) {
        const emlio_raw_sample *sample = &raw->samples[step->count];
        step->entries[step->count] =
            (emlio_batch_job_entry){step->count, {.repeat = sample->repeat}, NULL};
        step->items[step->count] = sample->item;
        emlio_buffer_retain(sample->item.buffer);
    }
    return EMLIO_OK;
}

void emlio_batch_job_clear(emlio_batch_job *step)
{
    emlio_samples_release(step->items, step->count);
    for (uint32_t i = 0; i < step->count; i++)
        free(step->entries[i].damage);
    free(step->entries);
    free(step->items);
    free(step->requests);
    emlio_strvec_free(&step->replaced);
    emlio_batch_free(step->batch);
    emlio_raw_batch_free(step->raw);
}

uint64_t emlio_batch_job_estimate(const emlio_batch_job *step, const emlio_manifest *manifest)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < step->count; i++)
        bytes += expected_size(&step->items[i], manifest) + EMLIO_SAMPLE_OVERHEAD;
    return bytes;
}

uint64_t emlio_batch_job_weigh(const emlio_batch_job *step)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < step->count; i++)
        bytes += step->items[i].size + EMLIO_SAMPLE_OVERHEAD;
    return bytes;
}

static emlio_batch_slot place(const emlio_batch_job *step, const emlio_manifest *manifest,
                              uint32_t i)
{
    return (emlio_batch_slot){&step->items[i], step->entries[i].slot,
                              draw_key_of(step, manifest, i),
                              .valid = emlio_repeat_is_valid(repeat_of(step, i))};
}

emlio_status emlio_batch_job_build(emlio_batch_job *step, const emlio_batch_schema *schema,
                                   emlio_renderer *renderer, emlio_buffer_pool *pool,
                                   const atomic_bool *stop, emlio_error *err)
{
    for (uint32_t i;
         !atomic_load(stop) && (i = atomic_fetch_add(&step->next_entry, 1)) < step->count;) {
        emlio_batch_slot placement = place(step, schema->manifest, i);
        emlio_status rc = emlio_assemble(schema, &placement, step->batch, renderer, pool, err);
        if (rc == EMLIO_EDATA && !(step->entries[i].damage = strdup(err->message)))
            return emlio_fail_memory(err);
        if (rc != EMLIO_OK && rc != EMLIO_EDATA)
            return rc;
        if (rc == EMLIO_OK && step->raw) {
            step->raw->samples[placement.slot] =
                (emlio_raw_sample){step->items[i], repeat_of(step, i)};
            step->items[i].buffer = NULL;
        }
        emlio_samples_release(&step->items[i], 1);
    }
    return EMLIO_OK;
}

void emlio_batch_job_end_round(emlio_batch_job *step)
{
    emlio_samples_release(step->items, step->count);
    uint32_t damaged = 0;
    for (uint32_t i = 0; i < step->count; i++)
        if (step->entries[i].damage)
            step->entries[damaged++] = step->entries[i];
    step->count = damaged;
}

emlio_status emlio_batch_job_substitute(emlio_batch_job *step, const emlio_batch_schema *schema,
                                        const emlio_plan *plan, emlio_error *err)
{
    for (uint32_t i = 0; i < step->count; i++) {
        emlio_batch_job_entry *entry = &step->entries[i];
        if (step->round == 0 && !emlio_strvec_add(&step->replaced, entry->damage))
            return emlio_fail_memory(err);
        free(entry->damage);
        entry->damage = NULL;
        aim(&step->items[i], schema->manifest,
            emlio_plan_substitute(plan, step->at.epoch, &entry->planned, step->round));
    }
    step->round++;
    return make_requests(step, schema, err);
}
