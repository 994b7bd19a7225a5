/* Which epoch a loader is in, and how far. No I/O. */
#ifndef EMLIO_LOADER_EPOCH_STATE_H
#define EMLIO_LOADER_EPOCH_STATE_H

#include "plan/plan.h"

typedef struct emlio_epoch_state {
    bool running;
    emlio_cursor at;      /* of the latest pass; past the epoch's end once all is delivered */
    emlio_cursor coming;  /* where the next pass begins */
    bool describe_coming; /* the latest pass has been overtaken, or there is none */
    emlio_cursor loaded;  /* from saved state; its position is 0 once it has been used */
} emlio_epoch_state;

/* For a new loader, or one that has loaded state. */
static inline emlio_epoch_state emlio_epoch_state_from(emlio_cursor at)
{
    return (emlio_epoch_state){.coming = at, .describe_coming = true, .loaded = at};
}

static inline bool emlio_epoch_state_exhausted(const emlio_epoch_state *passes,
                                               const emlio_plan *plan)
{
    return emlio_plan_batch_size(plan, passes->at.position) == 0;
}

/* Whether the running pass has batches left. */
static inline bool emlio_epoch_state_midway(const emlio_epoch_state *passes, const emlio_plan *plan)
{
    return passes->running && !emlio_epoch_state_exhausted(passes, plan);
}

static inline void emlio_epoch_state_begin(emlio_epoch_state *passes)
{
    passes->running = true;
    passes->at = passes->coming;
    passes->coming = (emlio_cursor){passes->at.epoch + 1, 0};
    passes->describe_coming = false;
}

static inline void emlio_epoch_state_deliver(emlio_epoch_state *passes, const emlio_plan *plan)
{
    passes->at.position += emlio_plan_global_batch(plan);
    passes->loaded.position = 0;
}

static inline void emlio_epoch_state_end(emlio_epoch_state *passes, const emlio_plan *plan)
{
    passes->running = false;
    if (emlio_epoch_state_exhausted(passes, plan)) {
        passes->describe_coming = true;
        passes->loaded.position = 0;
    }
}

static inline void emlio_epoch_state_set_epoch(emlio_epoch_state *passes, const emlio_plan *plan,
                                               uint64_t epoch)
{
    passes->coming = epoch == passes->loaded.epoch ? passes->loaded : (emlio_cursor){epoch, 0};
    passes->describe_coming = !emlio_epoch_state_midway(passes, plan);
}

/* Where a loader that is given this one's state will go on. */
static inline emlio_cursor emlio_epoch_state_resume(const emlio_epoch_state *passes,
                                                    const emlio_plan *plan)
{
    return passes->describe_coming || emlio_epoch_state_exhausted(passes, plan) ? passes->coming
                                                                                : passes->at;
}

/* The step that this loader will deliver next. */
static inline emlio_cursor emlio_epoch_state_next(const emlio_epoch_state *passes,
                                                  const emlio_plan *plan)
{
    if (emlio_epoch_state_midway(passes, plan))
        return passes->at;
    /* A loaded position may leave less than a full batch, which drop_last drops. */
    return emlio_plan_batch_size(plan, passes->coming.position) > 0
               ? passes->coming
               : (emlio_cursor){passes->coming.epoch + 1, 0};
}

#endif
