/* Which epoch a loader is in, and how far. No I/O. */
#ifndef EMLIO_LOADER_EPOCH_STATE_H
#define EMLIO_LOADER_EPOCH_STATE_H

#include "plan/plan.h"

typedef struct emlio_passes {
    bool running;
    emlio_cursor at;      /* of the latest pass; past the epoch's end once all is delivered */
    emlio_cursor coming;  /* where the next pass begins */
    bool describe_coming; /* the latest pass has been overtaken, or there is none */
    emlio_cursor loaded;  /* from saved state; its position is 0 once it has been used */
} emlio_passes;

/* For a new loader, or one that has loaded state. */
static inline emlio_passes emlio_passes_from(emlio_cursor at)
{
    return (emlio_passes){.coming = at, .describe_coming = true, .loaded = at};
}

static inline bool emlio_passes_exhausted(const emlio_passes *passes, const emlio_plan *plan)
{
    return emlio_plan_batch_size(plan, passes->at.position) == 0;
}

/* Whether the running pass has batches left. */
static inline bool emlio_passes_midway(const emlio_passes *passes, const emlio_plan *plan)
{
    return passes->running && !emlio_passes_exhausted(passes, plan);
}

static inline void emlio_passes_begin(emlio_passes *passes)
{
    passes->running = true;
    passes->at = passes->coming;
    passes->coming = (emlio_cursor){passes->at.epoch + 1, 0};
    passes->describe_coming = false;
}

static inline void emlio_passes_deliver(emlio_passes *passes, const emlio_plan *plan)
{
    passes->at.position += emlio_plan_global_batch(plan);
    passes->loaded.position = 0;
}

static inline void emlio_passes_end(emlio_passes *passes, const emlio_plan *plan)
{
    passes->running = false;
    if (emlio_passes_exhausted(passes, plan)) {
        passes->describe_coming = true;
        passes->loaded.position = 0;
    }
}

static inline void emlio_passes_set_epoch(emlio_passes *passes, const emlio_plan *plan,
                                          uint64_t epoch)
{
    passes->coming = epoch == passes->loaded.epoch ? passes->loaded : (emlio_cursor){epoch, 0};
    passes->describe_coming = !emlio_passes_midway(passes, plan);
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
    if (emlio_passes_midway(passes, plan))
        return passes->at;
    /* A loaded position may leave less than a full batch, which drop_last drops. */
    return emlio_plan_batch_size(plan, passes->coming.position) > 0
               ? passes->coming
               : (emlio_cursor){passes->coming.epoch + 1, 0};
}

#endif
