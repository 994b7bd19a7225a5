/* A loader's saved state, as JSON. It is a stored format (docs/internals/stored-formats.md). The
 * first call on a small local dataset may read it, for its checksums. */
#ifndef EMLIO_LOADER_SAVED_STATE_H
#define EMLIO_LOADER_SAVED_STATE_H

#include "dataset/manifest.h"
#include "plan/plan.h"

emlio_status emlio_saved_state_write(const emlio_plan *plan, const emlio_manifest *dataset,
                                     emlio_cursor at, char **json, emlio_error *err);

/* EMLIO_EINVAL, saying what differs, unless it was saved with this seed, shuffle and dataset;
 * but EMLIO_EDATA if only the bytes of the samples differ. */
emlio_status emlio_saved_state_read(const emlio_plan *plan, const emlio_manifest *dataset,
                                    const char *json, emlio_cursor *at, emlio_error *err);

/* EMLIO_OK if `json` is a state that was saved over this dataset, and EMLIO_END if over another. */
emlio_status emlio_saved_state_is_of(const char *json, const emlio_manifest *dataset,
                                     emlio_error *err);

#endif
