#include "server/server_state.h"

#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

static json_t *dataset_json(emlio_server_state *state, size_t number, bool *starting)
{
    static const char *const states[] = {"indexing", "ready", "failed"};
    const emlio_served_dataset *dataset = &state->datasets[number];
    emlio_rescan ready = emlio_watcher_readiness(dataset->watcher, NULL);
    *starting |= ready.state == EMLIO_RESCAN_RUNNING;
    char name[4 * EMLIO_MAX_NAME + 1];
    emlio_text_printable(name, sizeof name, state->names.items[number]);
    const emlio_manifest *manifest =
        ready.snapshot ? emlio_snapshot_source(ready.snapshot)->manifest : NULL;
    bool caches = emlio_cached_dataset_caches(dataset->files);
    json_t *row = json_pack(
        "{ss ss so so so so}", "name", name, "state", states[ready.state],                      //
        "samples", manifest ? json_integer((json_int_t)manifest->samples) : json_null(),        //
        "bytes", manifest ? json_integer((json_int_t)manifest->bytes) : json_null(),            //
        "bytes_from", caches ? emlio_cached_dataset_traffic_json(dataset->files) : json_null(), //
        "clients", emlio_clients_rows_json(state->clients, number));
    emlio_snapshot_release(ready.snapshot);
    return emlio_json_unless(
        json_object_update_new(row, emlio_clients_dataset_json(state->clients, number)), row);
}

static json_t *datasets_json(emlio_server_state *state, emlio_names shown, bool *starting)
{
    json_t *rows = json_array();
    int failed = 0;
    for (size_t i = 0; i < state->names.count; i++) {
        json_t *row = dataset_json(state, i, starting);
        if (emlio_names_find(shown, state->names.items[i]) >= 0)
            failed |= json_array_append(rows, row);
        json_decref(row);
    }
    return emlio_json_unless(failed, rows);
}

static json_int_t resident_bytes(void)
{
    char pages[128];
    emlio_read_text("/proc/self/statm", pages, sizeof pages);
    return strtoll(pages + strcspn(pages, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static json_t *energy_json(emlio_server_state *state)
{
    emlio_cpu_energy usage = emlio_cpu_meter_usage(&state->cpu_meter);
    return json_pack("{sf ss}", "joules", usage.joules, "kind",
                     emlio_energy_kind_names[emlio_cpu_energy_kind(&usage)]);
}

static json_t *expiry_json(emlio_server_state *state)
{
    emlio_tls *tls = emlio_auth_tls(state->auth);
    json_t *expiry = tls ? json_integer(emlio_tls_expiry(tls)) : json_null();
    emlio_tls_release(tls);
    return expiry;
}

char *emlio_server_state_stats(emlio_server_state *state, emlio_names shown)
{
    bool starting = false;
    json_t *datasets = datasets_json(state, shown, &starting);
    const char *phase = starting ? "starting" : "ready";
    json_t *stats =
        json_pack("{ss ss sf sf sf sI sI sb so so so so}",                                  //
                  "version", EMLIO_VERSION,                                                 //
                  "state", atomic_load(&state->draining) ? "draining" : phase,              //
                  "started", (double)state->start_date / 1e6,                               //
                  "uptime_seconds", emlio_seconds(emlio_now() - state->started),            //
                  "cpu_seconds", emlio_seconds(emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID)), //
                  "resident_bytes", resident_bytes(),                                       //
                  "unsent_bytes", (json_int_t)emlio_budget_used(state->budget),             //
                  "reload_failed", atomic_load(&state->reload_failed),                      //
                  "certificate_expiry", expiry_json(state),                                 //
                  "energy", energy_json(state),                                             //
                  "cache", emlio_cache_node_usage_json(state->cache_node),                  //
                  "datasets", datasets);
    int failed = json_object_update_new(stats, emlio_clients_totals_json(state->clients));
    char *text = failed ? NULL : emlio_json_dump(stats, JSON_COMPACT);
    json_decref(stats);
    return text;
}
