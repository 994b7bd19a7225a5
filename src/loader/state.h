/* A loader's saved state, as JSON. It is a stored format (docs/order.md). */
#ifndef EMLIO_LOADER_STATE_H
#define EMLIO_LOADER_STATE_H

#include "plan/plan.h"

emlio_status emlio_state_save(const emlio_plan *plan, const emlio_dataset_info *dataset,
                              emlio_cursor at, char **json, emlio_error *err);

/* EMLIO_EINVAL, saying what differs, unless it was saved with this seed, shuffle and dataset. */
emlio_status emlio_state_load(const emlio_plan *plan, const emlio_dataset_info *dataset,
                              const char *json, emlio_cursor *at, emlio_error *err);

/* EMLIO_OK if `json` is a state that was saved over this dataset, and EMLIO_END if over another. */
emlio_status emlio_state_vouches(const char *json, const emlio_dataset_info *dataset,
                                 emlio_error *err);

#endif
