#include "server/server_state.h"

#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

emlio_cached_dataset *emlio_server_state_cache(const emlio_server_state *service, size_t dataset)
{
    emlio_cached_dataset *share = service->shares[dataset];
    return emlio_cached_dataset_caches(share) ? share : NULL;
}

emlio_rescan emlio_server_state_rescan(const emlio_server_state *service, size_t dataset,
                                       emlio_error *err)
{
    emlio_cached_dataset *share = emlio_server_state_cache(service, dataset);
    if (share) {
        emlio_status rc = emlio_cached_dataset_readiness(share, err);
        return (emlio_rescan){.state = rc == EMLIO_OK    ? EMLIO_RESCAN_DONE
                                       : rc == EMLIO_END ? EMLIO_RESCAN_RUNNING
                                                         : EMLIO_RESCAN_FAILED};
    }
    emlio_rescan look = emlio_dataset_watcher_poll(service->keepers[dataset], 1, err);
    emlio_dataset_snapshot_release(look.edition);
    look.edition = NULL;
    return look;
}

static json_t *dataset_json(emlio_server_state *service, size_t dataset)
{
    static const char *const states[] = {"indexing", "ready", "failed"};
    emlio_error failure;
    const char *state = states[emlio_server_state_rescan(service, dataset, &failure).state];
    char name[4 * EMLIO_MAX_NAME + 1];
    emlio_text_printable(name, sizeof name, service->names.items[dataset]);
    emlio_dataset_snapshot *edition =
        emlio_dataset_watcher_poll(service->keepers[dataset], 1, &failure).edition;
    const emlio_manifest *manifest =
        edition ? emlio_dataset_snapshot_source(edition)->manifest : NULL;
    emlio_cached_dataset *share = emlio_server_state_cache(service, dataset);
    json_t *row = json_pack(
        "{ss ss so so so so}", "name", name, "state", state,                             //
        "samples", manifest ? json_integer((json_int_t)manifest->samples) : json_null(), //
        "bytes", manifest ? json_integer((json_int_t)manifest->bytes) : json_null(),     //
        "bytes_from", share ? emlio_cached_dataset_traffic_json(share) : json_null(),    //
        "clients", emlio_clients_rows_json(service->clients, dataset));
    emlio_dataset_snapshot_release(edition);
    json_t *counts = emlio_clients_dataset_json(service->clients, dataset);
    int failed = json_object_update(row, counts);
    json_decref(counts);
    return emlio_json_unless(failed, row);
}

static json_t *datasets_json(emlio_server_state *service, emlio_names shown)
{
    json_t *rows = json_array();
    int failed = 0;
    for (size_t i = 0; i < service->names.count; i++)
        if (emlio_names_find(shown, service->names.items[i]) >= 0)
            failed |= json_array_append_new(rows, dataset_json(service, i));
    return emlio_json_unless(failed, rows);
}

static const char *state_of(const emlio_server_state *service)
{
    emlio_error failure;
    if (atomic_load(&service->draining))
        return "draining";
    for (size_t i = 0; i < service->names.count; i++)
        if (emlio_server_state_rescan(service, i, &failure).state == EMLIO_RESCAN_RUNNING)
            return "starting";
    return "ready";
}

static json_int_t resident_bytes(void)
{
    char pages[128];
    emlio_read_text("/proc/self/statm", pages, sizeof pages);
    return strtoll(pages + strcspn(pages, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static json_t *energy_json(emlio_server_state *service)
{
    emlio_cpu_energy bill = emlio_cpu_meter_usage(&service->cpu_meter);
    return json_pack("{sf ss}", "joules", bill.joules, "kind",
                     emlio_energy_kind_names[emlio_cpu_energy_kind(&bill)]);
}

static json_t *expiry_json(emlio_server_state *service)
{
    emlio_tls *tls = emlio_auth_tls(service->auth);
    json_t *expiry = tls ? json_integer(emlio_tls_expiry(tls)) : json_null();
    emlio_tls_release(tls);
    return expiry;
}

char *emlio_server_state_stats(emlio_server_state *service, emlio_names shown)
{
    json_t *stats =
        json_pack("{ss ss sf sf sf sI sI sb so so so so}",                                  //
                  "version", EMLIO_VERSION,                                                 //
                  "state", state_of(service),                                               //
                  "started", (double)service->start_date / 1e6,                             //
                  "uptime_seconds", emlio_seconds(emlio_now() - service->started),          //
                  "cpu_seconds", emlio_seconds(emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID)), //
                  "resident_bytes", resident_bytes(),                                       //
                  "unsent_bytes", (json_int_t)emlio_budget_used(service->budget),           //
                  "reload_failed", atomic_load(&service->reload_failed),                    //
                  "certificate_expiry", expiry_json(service),                               //
                  "energy", energy_json(service),                                           //
                  "cache", emlio_cache_node_usage_json(service->commons),                   //
                  "datasets", datasets_json(service, shown));
    json_t *totals = emlio_clients_totals_json(service->clients);
    char *text =
        json_object_update(stats, totals) == 0 ? emlio_json_dump(stats, JSON_COMPACT) : NULL;
    json_decref(totals);
    json_decref(stats);
    return text;
}
