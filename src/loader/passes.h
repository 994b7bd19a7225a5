/* Which epoch a loader is in, and how far. No I/O. */
#ifndef EMLIO_LOADER_PASSES_H
#define EMLIO_LOADER_PASSES_H

#include "plan/plan.h"

typedef struct emlio_passes {
    bool running;
    emlio_cursor at;       /* of the latest pass; past the epoch's end once all is delivered */
    emlio_cursor coming;   /* where the next pass begins */
    bool coming_is_loaded; /* from saved state */
    bool describe_coming;  /* the latest pass has been overtaken, or there is none */
} emlio_passes;

static inline emlio_passes emlio_passes_start(void)
{
    return (emlio_passes){.describe_coming = true};
}

static inline void emlio_passes_begin(emlio_passes *passes)
{
    *passes = (emlio_passes){true, passes->coming, .coming = {passes->coming.epoch + 1, 0}};
}

static inline bool emlio_passes_exhausted(const emlio_passes *passes, const emlio_plan *plan)
{
    return emlio_plan_batch_size(plan, passes->at.position) == 0;
}

static inline void emlio_passes_deliver(emlio_passes *passes, const emlio_plan *plan)
{
    passes->at.position += (uint64_t)plan->batch_size * plan->world_size;
    passes->describe_coming = false;
}

static inline void emlio_passes_set_epoch(emlio_passes *passes, uint64_t epoch)
{
    if (!passes->coming_is_loaded || passes->coming.epoch != epoch) {
        passes->coming = (emlio_cursor){epoch, 0};
        passes->coming_is_loaded = false;
    }
    passes->describe_coming = true;
}

static inline void emlio_passes_load(emlio_passes *passes, emlio_cursor at)
{
    *passes = (emlio_passes){.coming = at, .coming_is_loaded = true, .describe_coming = true};
}

/* Where a loader that is given this one's state will go on. */
static inline emlio_cursor emlio_passes_resume(const emlio_passes *passes, const emlio_plan *plan)
{
    return passes->describe_coming || emlio_passes_exhausted(passes, plan) ? passes->coming
                                                                           : passes->at;
}

/* The step that this loader will deliver next. */
static inline emlio_cursor emlio_passes_next(const emlio_passes *passes, const emlio_plan *plan)
{
    if (passes->running && !emlio_passes_exhausted(passes, plan))
        return passes->at;
    /* A loaded position may leave less than a full batch, which drop_last drops. */
    return emlio_plan_batch_size(plan, passes->coming.position) > 0
               ? passes->coming
               : (emlio_cursor){passes->coming.epoch + 1, 0};
}

#endif
