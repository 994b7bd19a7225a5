/* One batch in the making. It goes through rounds of fetching and building: the first for all its
 * slots, and one more each time that damaged samples are replaced. It has no lock of its own. */
#ifndef EMLIO_LOADER_BATCH_JOB_H
#define EMLIO_LOADER_BATCH_JOB_H

#include "field/assemble.h"
#include "plan/plan.h"
#include "source/source.h"

/* What keeping track of one sample costs, so that a budget also bounds a window of tiny ones. */
enum {
    EMLIO_SAMPLE_OVERHEAD = 256
};

/* A batch's samples as their source gave them, for building elsewhere. */
typedef struct emlio_raw_sample {
    emlio_item item;
    uint64_t repeat; /* as emlio_draw_sample_key takes it */
} emlio_raw_sample;

typedef struct emlio_raw_batch {
    uint32_t count;
    emlio_raw_sample samples[];
} emlio_raw_batch;

/* Zeroed samples, or NULL. */
emlio_raw_batch *emlio_raw_batch_new(uint32_t count);
/* Releases their buffers too. Accepts NULL. */
void emlio_raw_batch_free(emlio_raw_batch *raw);

typedef struct emlio_step emlio_step;

typedef struct emlio_step_request {
    emlio_request request;
    emlio_step *step;
} emlio_step_request;

/* A slot that the present round is to fill. */
typedef struct emlio_step_entry {
    uint32_t slot;
    emlio_pick planned; /* the plan's, even when a substitute stands in */
    char *damage;       /* why this round's sample would not do */
} emlio_step_entry;

struct emlio_step {
    emlio_cursor at;
    uint64_t seed;
    uint32_t size;
    emlio_batch *batch;
    emlio_raw_batch *raw;   /* unless NULL, it keeps each sample that is built */
    emlio_strings replaced; /* what was wrong with each planned sample that was given up */

    uint32_t round, count;
    emlio_step_entry *entries;
    emlio_item *items; /* one for each entry */
    emlio_step_request *requests;
    uint32_t request_count;
    atomic_uint next_entry;
};

/* Fills a zeroed step, and prepares its first round. Clear it afterwards, on failure too. */
emlio_status emlio_step_init(emlio_step *step, const emlio_recipe *recipe, const emlio_plan *plan,
                             emlio_cursor at, emlio_error *err);
/* The same for samples that are already here, and so need no requests. It retains them. */
emlio_status emlio_step_adopt(emlio_step *step, const emlio_raw_batch *raw, uint64_t seed,
                              emlio_cursor at, emlio_error *err);
void emlio_step_clear(emlio_step *step);

/* The memory that the round's samples take, as estimated before they arrive and as found after. */
uint64_t emlio_step_estimate(const emlio_step *step, const emlio_manifest *manifest);
uint64_t emlio_step_weigh(const emlio_step *step);

/* Builds entries until none is left or `stop` is set. Several threads may do so at once. Damage is
 * noted in the entries, and is no failure. */
emlio_status emlio_step_build(emlio_step *step, const emlio_recipe *recipe, emlio_imager *imager,
                              emlio_pool *pool, const atomic_bool *stop, emlio_error *err);

/* After building: lets go of the samples, and keeps only the damaged entries, in slot order. */
void emlio_step_end_round(emlio_step *step);

/* Prepares a round of substitutes for the entries that remain. */
emlio_status emlio_step_substitute(emlio_step *step, const emlio_recipe *recipe,
                                   const emlio_plan *plan, emlio_error *err);

#endif
