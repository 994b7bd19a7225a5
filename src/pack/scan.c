#include "pack/scan.h"

#include "base/watch.h"
#include "loader/prefetcher.h"

#define BATCH_BYTES (4 * EMLIO_MIB)
#define MAX_BATCH 4096

static emlio_status walk(const emlio_dataset_scan *scan, const emlio_plan *plan,
                         emlio_prefetcher *prefetcher, const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    emlio_prefetcher_seek(prefetcher, (emlio_cursor){0, scan->start});
    for (uint64_t done = scan->start; rc == EMLIO_OK && done < plan->samples;) {
        emlio_batch_result delivery = {0};
        rc = emlio_prefetcher_take(prefetcher, true, watch, &delivery, err);
        if (rc == EMLIO_OK)
            rc = scan->visit(scan->context, &delivery, err);
        emlio_batch_result_clear(&delivery);
        done += emlio_plan_batch_size(plan, done);
        if (rc == EMLIO_OK)
            rc = emlio_watch_progress(watch, scan->label, done, plan->samples, err);
    }
    return rc;
}

emlio_status emlio_dataset_scan_run(const emlio_dataset_scan *scan, const emlio_watch *watch,
                                    emlio_error *err)
{
    emlio_source *source = scan->dataset->source;
    const emlio_manifest *manifest = source->manifest;
    emlio_batch_schema *schema;
    emlio_status rc = emlio_batch_schema_of_everything(
        manifest, scan->decode ? EMLIO_VERIFY_CONTENTS : EMLIO_VERIFY_LINES, &schema, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t batch = BATCH_BYTES / (manifest->bytes / manifest->samples + 1);
    emlio_pipeline_setup setup = {source,
                                  schema,
                                  {manifest->samples, scan->seed, scan->shuffle,
                                   (uint32_t)EMLIO_CLAMP(batch, 1, MAX_BATCH), .world_size = 1},
                                  scan->threads,
                                  .ordered = true,
                                  .skip_damage = scan->skip_damage,
                                  .keep_raw = true};
    emlio_prefetcher *prefetcher = NULL;
    rc = emlio_prefetcher_new(&setup, EMLIO_AUTOMATIC_BUDGET, scan->dataset->timeout, &prefetcher,
                              err);
    if (rc == EMLIO_OK)
        rc = walk(scan, &setup.plan, prefetcher, watch, err);
    emlio_prefetcher_free(prefetcher);
    emlio_batch_schema_free(schema);
    return rc;
}
