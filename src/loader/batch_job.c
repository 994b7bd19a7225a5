#include "loader/batch_job.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/watch.h"
#include "plan/ownership.h"
#include "plan/random_draws.h"

/* Large enough that a request's fixed costs vanish; small enough to spread a batch over streams
 * and storage threads. */
#define REQUEST_BYTES EMLIO_MIB
enum {
    REQUEST_SAMPLES = 512,
    MIN_ATTEMPTS = 32,
    MAX_ATTEMPTS = 256
};

/* A sample that the present round is to fetch, and the slots that its copies fill. */
typedef struct job_entry {
    uint32_t slot, copies;
    emlio_pick planned; /* the plan's first, even when a substitute stands in */
    uint64_t repeat;    /* of this round's sample */
    char *damage;       /* why that would not do */
} job_entry;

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

emlio_status emlio_batch_result_accept(const emlio_batch_result *result,
                                       const emlio_pipeline_setup *setup, uint64_t earlier,
                                       const emlio_watch *watch, emlio_error *err)
{
    const emlio_strvec *replaced = &result->replaced;
    uint64_t allowed = setup->max_errors - earlier;
    if (replaced->count > allowed)
        return emlio_fail(err, EMLIO_EDATA,
                          "more than max_errors=%" PRIu64 " samples of this epoch are damaged: %s",
                          setup->max_errors, replaced->items[allowed]);
    for (size_t i = 0; i < replaced->count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "replaced a damaged sample: %s",
                        replaced->items[i]);
    return EMLIO_OK;
}

void emlio_batch_result_clear(emlio_batch_result *result)
{
    emlio_batch_free(result->batch);
    emlio_raw_batch_free(result->raw);
    emlio_strvec_free(&result->replaced);
}

static uint64_t draw_key_of(const emlio_batch_job *job, uint32_t i)
{
    const emlio_sample *sample = &job->samples[i];
    uint64_t number = job->setup->schema->manifest->shards[sample->shard].first + sample->record;
    return emlio_draw_sample_key(job->seed, job->result.at.epoch, number, job->entries[i].repeat);
}

/* This runs on the trainer's thread, so it leaves the draw key to the workers unless the source
 * needs it. */
static void ask_for(emlio_batch_job *job, uint32_t i, uint64_t sample, uint64_t repeat)
{
    const emlio_batch_schema *schema = job->setup->schema;
    uint32_t shard = emlio_manifest_locate(schema->manifest, sample);
    job->entries[i].repeat = repeat;
    job->samples[i] = (emlio_sample){
        .shard = shard, .record = (uint32_t)(sample - schema->manifest->shards[shard].first)};
    if (schema->selection.crops.size > 0)
        job->samples[i].draw_key = draw_key_of(job, i);
}

/* The memory that the round's samples will take. */
static uint64_t estimate(const emlio_batch_job *job)
{
    const emlio_batch_schema *schema = job->setup->schema;
    return emlio_expected_bytes(schema->manifest, &schema->selection, job->samples, job->count) +
           (uint64_t)job->count * EMLIO_SAMPLE_OVERHEAD;
}

uint64_t emlio_batch_job_weigh(const emlio_batch_job *job)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < job->count; i++)
        bytes += job->samples[i].size + EMLIO_SAMPLE_OVERHEAD;
    return bytes;
}

/* Cuts the round's samples, which take about `bytes`, into requests of equal length. */
static emlio_status make_requests(emlio_batch_job *job, uint64_t bytes, emlio_error *err)
{
    uint64_t count = EMLIO_MAX(bytes / REQUEST_BYTES, emlio_div_up(job->count, REQUEST_SAMPLES));
    count = EMLIO_MAX(EMLIO_MIN(count, job->count), 1);
    free(job->requests);
    job->requests = calloc(count, sizeof *job->requests);
    if (!job->requests)
        return emlio_fail_memory(err);
    job->request_count = (uint32_t)count;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t first = i * job->count / count, end = (i + 1) * job->count / count;
        job->requests[i] = (emlio_job_request){{.selection = &job->setup->schema->selection,
                                                .epoch = job->result.at.epoch,
                                                .items = job->samples + first,
                                                .count = (uint32_t)(end - first)},
                                               job};
    }
    atomic_store(&job->next_entry, 0);
    return EMLIO_OK;
}

/* `step` is the position in the epoch at which the batch's step starts. */
static bool allocate_round(emlio_batch_job *job, uint32_t size, uint64_t seed, uint64_t step)
{
    const emlio_bound_field *mixup = job->setup->schema->mixup;
    uint64_t position = emlio_plan_share_start(&job->setup->plan, step, size);
    if (mixup && !(job->mixup = emlio_mixup_batch_new(
                       mixup, emlio_draw_batch_key(seed, job->result.at.epoch, position), size)))
        return false;
    job->seed = seed;
    job->size = size;
    job->entries = malloc(size * sizeof *job->entries);
    job->samples = malloc(size * sizeof *job->samples);
    job->result.raw = job->setup->keep_raw ? emlio_raw_batch_new(size) : NULL;
    return job->entries && job->samples && (job->result.raw || !job->setup->keep_raw);
}

static bool is_next_copy(const emlio_pick *before, const emlio_pick *pick)
{
    return pick->copy == before->copy + 1 && pick->sample == before->sample &&
           pick->repeat == before->repeat;
}

emlio_status emlio_batch_job_plan(emlio_batch_job *job, emlio_error *err)
{
    const emlio_plan *plan = &job->setup->plan;
    uint32_t size = emlio_plan_batch_size(plan, job->result.at.position);
    emlio_pick *picks = malloc(size * sizeof *picks);
    if (!picks || !allocate_round(job, size, plan->seed, job->result.at.position) ||
        !emlio_plan_batch(plan, job->result.at, picks)) {
        free(picks);
        return emlio_fail_memory(err);
    }
    for (uint32_t i = 0; i < size; i++) {
        if (i > 0 && is_next_copy(&picks[i - 1], &picks[i])) {
            job->entries[job->count - 1].copies++;
            continue;
        }
        job->entries[job->count] = (job_entry){.slot = i, .copies = 1, .planned = picks[i]};
        ask_for(job, job->count++, picks[i].sample, picks[i].repeat);
    }
    free(picks);
    job->result.bytes = estimate(job);
    return make_requests(job, job->result.bytes, err);
}

emlio_status emlio_batch_job_adopt(emlio_batch_job *job, const emlio_raw_batch *raw, uint64_t seed,
                                   emlio_error *err)
{
    uint64_t step = job->result.at.position * emlio_plan_global_batch(&job->setup->plan);
    if (!allocate_round(job, raw->count, seed, step))
        return emlio_fail_memory(err);
    for (uint32_t i = 0; i < raw->count; i++) {
        job->entries[i] = (job_entry){.slot = i, .copies = 1, .repeat = raw->samples[i].repeat};
        job->samples[i] = raw->samples[i].item;
        emlio_buffer_retain(job->samples[i].buffer);
    }
    job->count = raw->count;
    job->result.bytes = emlio_batch_job_weigh(job);
    return EMLIO_OK;
}

void emlio_batch_job_clear(emlio_batch_job *job)
{
    emlio_samples_release(job->samples, job->count);
    for (uint32_t i = 0; i < job->count; i++)
        free(job->entries[i].damage);
    free(job->entries);
    free(job->samples);
    free(job->requests);
    free(job->mixup);
    emlio_batch_result_clear(&job->result);
}

static emlio_status build_entry(emlio_batch_job *job, uint32_t i, emlio_assembler *assembler,
                                emlio_error *err)
{
    job_entry *entry = &job->entries[i];
    emlio_sample *sample = &job->samples[i];
    emlio_batch_slot slot = {.number = entry->slot,
                             .draw_key = draw_key_of(job, i),
                             .valid = emlio_repeat_is_valid(entry->repeat),
                             .copy = entry->planned.copy,
                             .more_copies = entry->copies - 1};
    emlio_status rc = emlio_assembler_fill(assembler, sample, slot, job->result.batch, err);
    if (rc == EMLIO_EDATA) {
        emlio_samples_release(sample, 1);
        entry->damage = strdup(err->message);
        return entry->damage ? EMLIO_OK : emlio_fail_memory(err);
    }
    if (rc != EMLIO_OK)
        return rc;
    if (job->result.raw) {
        job->result.raw->samples[entry->slot] = (emlio_raw_sample){*sample, entry->repeat};
        sample->buffer = NULL;
    }
    emlio_samples_release(sample, 1);
    for (uint32_t copy = 0; job->mixup && copy < entry->copies; copy++)
        emlio_mixup_slot_filled(job->mixup, job->result.batch, entry->slot + copy);
    return EMLIO_OK;
}

/* To be mixed, a batch is built from both ends: a thread takes an entry together with the one that
 * holds its partners, and mixes them at once. So all threads share the mixing, and pixels that were
 * not streamed past the cache are still in it. */
emlio_status emlio_batch_job_build(emlio_batch_job *job, emlio_assembler *assembler,
                                   emlio_error *err)
{
    uint32_t turns = job->mixup ? (job->count + 1) / 2 : job->count;
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && !atomic_load(&job->dropped)) {
        uint32_t i = atomic_fetch_add(&job->next_entry, 1), opposite = job->count - 1 - i;
        if (i >= turns)
            break;
        rc = build_entry(job, i, assembler, err);
        if (rc == EMLIO_OK && job->mixup && opposite != i)
            rc = build_entry(job, opposite, assembler, err);
    }
    return rc;
}

/* EMLIO_OK if the round's damaged samples may be skipped or replaced. */
static emlio_status check_damage(const emlio_batch_job *job, emlio_error *err)
{
    const emlio_pipeline_setup *setup = job->setup;
    if (!setup->skip_damage && !setup->replace)
        return emlio_fail(err, EMLIO_EDATA, "%s", job->entries[0].damage);
    if (job->round < EMLIO_CLAMP(setup->max_errors, MIN_ATTEMPTS, MAX_ATTEMPTS))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA,
                      "too many damaged samples for max_errors=%" PRIu64 ": %" PRIu32
                      " substitutes in a row were damaged too; the last: %s",
                      setup->max_errors, job->round, job->entries[0].damage);
}

emlio_status emlio_batch_job_end_round(emlio_batch_job *job, emlio_assembler *assembler,
                                       emlio_error *err)
{
    uint32_t damaged = 0;
    for (uint32_t i = 0; i < job->count; i++)
        if (job->entries[i].damage)
            job->entries[damaged++] = job->entries[i];
    job->count = damaged;
    if (damaged == 0)
        return emlio_assembler_finish(assembler, job->result.batch, err);
    if (check_damage(job, err) != EMLIO_OK)
        return EMLIO_EDATA;
    for (uint32_t i = 0; i < damaged; i++) {
        job_entry *entry = &job->entries[i];
        if (job->round == 0 && !emlio_strvec_add(&job->result.replaced, entry->damage))
            return emlio_fail_memory(err);
        free(entry->damage);
        entry->damage = NULL;
    }
    if (job->setup->skip_damage) {
        job->count = 0;
        return EMLIO_OK;
    }
    for (uint32_t i = 0; i < damaged; i++) {
        const emlio_pick *planned = &job->entries[i].planned;
        /* A substitute must not repeat the crop that it has in its own place. */
        uint64_t repeat = emlio_hash_number(planned->sample, planned->repeat) | UINT64_C(1) << 63;
        ask_for(job, i,
                emlio_plan_substitute(&job->setup->plan, job->result.at.epoch, planned, job->round),
                repeat);
    }
    job->round++;
    return make_requests(job, estimate(job), err);
}
