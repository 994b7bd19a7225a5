/* The public dataset handle: a source, shared by its loaders. */
#ifndef EMLIO_LOADER_DATASET_H
#define EMLIO_LOADER_DATASET_H

#include "base/cpu_account.h"
#include "plan/sampler.h"
#include "source/source.h"

struct emlio_dataset {
    atomic_uint references;
    unsigned forks;
    emlio_dataset *opened; /* itself, or the dataset that it is a view of */
    emlio_sampler *sampler;
    emlio_source *source;
    int64_t timeout;
    emlio_dataset_info info;
    emlio_findings verdict; /* of the opened one: the reasons not to read it */
    emlio_error label_refusal;

    /* Only in the dataset that was opened. */
    atomic_bool whole; /* no daemon is absent, or saved state has shown that none is missed */
    emlio_cpu_account account; /* of the source's threads */
    bool secure;               /* a source is emlios:// */
    bool plaintext;            /* every source may do without TLS */
    char fingerprint[17];
};

emlio_dataset *emlio_dataset_retain(emlio_dataset *dataset);

/* EMLIO_ESOURCE, naming the absent daemons, unless the dataset is known to be whole. */
emlio_status emlio_dataset_check_whole(const emlio_dataset *dataset, emlio_error *err);

/* EMLIO_ESTATE in a forked child, which has none of the dataset's threads. */
emlio_status emlio_dataset_check_process(const emlio_dataset *dataset, emlio_error *err);

#endif
