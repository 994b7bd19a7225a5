/* Datasets that are made of other datasets' samples. They share the source that was opened. */
#include <stdlib.h>

#include "loader/dataset.h"

/* Takes `sampler`, if `rc` is EMLIO_OK. */
static emlio_status view(const emlio_dataset *from, emlio_status rc, emlio_sampler *sampler,
                         emlio_dataset **out, emlio_error *err)
{
    if (rc != EMLIO_OK)
        return rc;
    emlio_dataset *dataset = NULL;
    if ((rc = emlio_dataset_check_process(from, err)) == EMLIO_OK &&
        (rc = emlio_dataset_check_whole(from, err)) == EMLIO_OK &&
        !(dataset = malloc(sizeof *dataset)))
        rc = emlio_fail_memory(err);
    if (!dataset) {
        emlio_sampler_free(sampler);
        return rc;
    }
    *dataset = (emlio_dataset){.references = 1,
                               .forks = from->forks,
                               .opened = emlio_dataset_retain(from->opened),
                               .sampler = sampler,
                               .source = from->source,
                               .timeout = from->timeout,
                               .info = from->info};
    dataset->info.samples = sampler->samples;
    *out = dataset;
    return EMLIO_OK;
}

emlio_status emlio_dataset_slice(const emlio_dataset *dataset, uint64_t first, uint64_t count,
                                 emlio_dataset **slice, emlio_error *err)
{
    emlio_sampler *sampler = NULL;
    emlio_status rc = emlio_sampler_slice(dataset->sampler, first, count, &sampler, err);
    return view(dataset, rc, sampler, slice, err);
}

emlio_status emlio_dataset_subset(const emlio_dataset *dataset, const uint64_t *samples,
                                  size_t count, emlio_dataset **subset, emlio_error *err)
{
    emlio_sampler *sampler = NULL;
    emlio_status rc = emlio_sampler_subset(dataset->sampler, samples, count, &sampler, err);
    return view(dataset, rc, sampler, subset, err);
}

emlio_status emlio_dataset_split(const emlio_dataset *dataset, const double *fractions,
                                 size_t count, uint64_t seed, size_t which, emlio_dataset **part,
                                 emlio_error *err)
{
    emlio_sampler *sampler = NULL;
    emlio_status rc =
        emlio_sampler_split(dataset->sampler, fractions, count, seed, which, &sampler, err);
    return view(dataset, rc, sampler, part, err);
}

emlio_status emlio_dataset_combine(const emlio_dataset *const *parts, const double *weights,
                                   size_t count, emlio_dataset **out, emlio_error *err)
{
    if (count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "no parts were given");
    for (size_t i = 1; i < count; i++)
        if (parts[i]->opened != parts[0]->opened)
            return emlio_fail(err, EMLIO_EINVAL,
                              "the parts must come from one opened dataset: open their sources as "
                              "one list, and slice that");
    const emlio_sampler **choices = calloc(count, sizeof(emlio_sampler *));
    if (!choices)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        choices[i] = parts[i]->sampler;
    emlio_sampler *sampler = NULL;
    emlio_status rc = weights ? emlio_sampler_mix(choices, weights, count, &sampler, err)
                              : emlio_sampler_join(choices, count, &sampler, err);
    free(choices);
    return view(parts[0], rc, sampler, out, err);
}
