/* One pass over all of a dataset, with every field of every sample, as `pack` and `verify` make. */
#ifndef EMLIO_PACK_SCAN_H
#define EMLIO_PACK_SCAN_H

#include "loader/dataset.h"
#include "loader/pipeline.h"

typedef struct emlio_dataset_scan {
    emlio_dataset *dataset;
    const char *label; /* for progress */
    emlio_shuffle shuffle;
    uint64_t seed, start; /* the position to begin at */
    unsigned threads;
    bool decode;      /* images and other encoded members too */
    bool skip_damage; /* it is listed in the delivery's `replaced`, and does not end the scan */
    /* Gets each batch in order. In its `raw`, a damaged sample that was skipped is all zeros. */
    emlio_status (*visit)(void *context, const emlio_batch_result *delivery, emlio_error *err);
    void *context;
} emlio_dataset_scan;

emlio_status emlio_dataset_scan_run(const emlio_dataset_scan *scan, const emlio_watch *watch,
                                    emlio_error *err);

#endif
