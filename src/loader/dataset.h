/* The public dataset handle: a source, shared by its loaders. */
#ifndef EMLIO_LOADER_DATASET_H
#define EMLIO_LOADER_DATASET_H

#include "base/clock.h"
#include "source/source.h"

#define EMLIO_DEFAULT_TIMEOUT (60 * EMLIO_SECOND)

struct emlio_dataset {
    atomic_uint references;
    unsigned forks;
    emlio_source *source;
    int64_t timeout;
    emlio_dataset_info info;
    char fingerprint[17];
};

emlio_dataset *emlio_dataset_retain(emlio_dataset *dataset);

/* EMLIO_ESTATE in a forked child, which has none of the dataset's threads. */
emlio_status emlio_dataset_check_process(const emlio_dataset *dataset, emlio_error *err);

#endif
