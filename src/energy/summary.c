#include "energy/summary.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/jansson_io.h"
#include "base/text.h"
#include "base/util.h"

static const char measure_idle[] = "run `emlio energy idle` once while this node is quiet";

const char *const emlio_component_names[] = {"cpu", "dram", "gpu", NULL};
const char *const emlio_quantity_fields[] = {
    "cpu_j",         "dram_j",       "gpu_j",         "node_cpu_s",
    "process_cpu_s", "loader_cpu_s", "process_gpu_j", NULL};
const char *const emlio_energy_kind_names[] = {"unavailable", "estimated", "measured", NULL};

void emlio_provenance_set(emlio_provenance *prov, emlio_energy_kind kind, const char *remedy,
                          const char *reason_format, ...)
{
    char reason[sizeof prov->reason];
    va_list args;
    va_start(args, reason_format);
    vsnprintf(reason, sizeof reason, reason_format, args);
    va_end(args);
    prov->kind = kind;
    emlio_text_printable(prov->reason, sizeof prov->reason, reason);
    emlio_text_printable(prov->remedy, sizeof prov->remedy, remedy);
}

void emlio_provenance_not_moving(emlio_provenance *prov)
{
    emlio_unavailable(prov, "measure for longer; in some virtual machines it never does",
                      "its counter did not move in this time");
}

emlio_energy_totals emlio_totals_unknown(double seconds)
{
    emlio_energy_totals totals = {.seconds = seconds};
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        totals.amounts[q] = NAN;
    return totals;
}

static bool is_known(const emlio_energy_totals *totals, const emlio_provenance *provs,
                     int component)
{
    return provs[component].kind != EMLIO_UNAVAILABLE && !isnan(totals->amounts[component]);
}

json_t *emlio_figure_json(double joules, const emlio_provenance *prov)
{
    bool known = prov->kind != EMLIO_UNAVAILABLE && isfinite(joules);
    return json_pack("{so ss ss ss?}", "joules", known ? json_real(joules) : json_null(), "kind",
                     emlio_energy_kind_names[known ? prov->kind : EMLIO_UNAVAILABLE], "reason",
                     prov->reason, "remedy", *prov->remedy ? prov->remedy : NULL);
}

/* Adds up the first `count` components. It is as good as the worst of those that are known. */
static double add_up(const emlio_energy_totals *totals, const emlio_provenance *provs, int count,
                     bool above_idle, emlio_provenance *prov)
{
    static const char *const sums[] = {
        "nothing", "cpu",         "dram",         "cpu and dram",
        "gpu",     "cpu and gpu", "dram and gpu", "cpu, dram and gpu"};
    const emlio_provenance *worst = NULL;
    double joules = 0;
    unsigned included = 0;
    for (int c = 0; c < count; c++) {
        if (!is_known(totals, provs, c))
            continue;
        double part = totals->amounts[c] - (above_idle ? provs[c].idle_watts * totals->seconds : 0);
        joules += part < 0 ? 0 : part;
        included |= 1U << c;
        worst = worst && worst->kind <= provs[c].kind ? worst : &provs[c];
    }
    if (!worst)
        emlio_unavailable(prov, provs[EMLIO_CPU].remedy, "nothing was read");
    else if (isnan(joules))
        emlio_unavailable(prov, measure_idle, "no idle baseline was measured");
    else
        emlio_provenance_set(prov, worst->kind, worst->kind == EMLIO_MEASURED ? "" : worst->remedy,
                             "%s%s", sums[included], above_idle ? ", above idle" : "");
    return worst ? joules : NAN;
}

double emlio_shared_joules(const emlio_energy_totals *totals, const emlio_provenance *provs,
                           emlio_provenance *prov)
{
    emlio_provenance sum;
    double joules = add_up(totals, provs, EMLIO_GPU, true, &sum);
    bool with_idle = isnan(joules);
    if (with_idle)
        joules = add_up(totals, provs, EMLIO_GPU, false, &sum);
    emlio_provenance_set(prov, sum.kind, with_idle && !*sum.remedy ? measure_idle : sum.remedy,
                         "a share, by CPU time, of %s%s", sum.reason,
                         with_idle ? ", idle power included" : "");
    return joules;
}

static json_t *share_json(double seconds, double watts, const emlio_provenance *prov)
{
    json_t *figure = emlio_figure_json(seconds * watts, prov);
    return emlio_json_unless(json_object_set_new(figure, "cpu_seconds", json_real(seconds)),
                             figure);
}

static json_t *gpu_share_json(const emlio_energy_totals *totals, const emlio_provenance *gpu)
{
    emlio_provenance prov = *gpu;
    double joules = totals->amounts[EMLIO_PROCESS_GPU];
    if (gpu->kind != EMLIO_UNAVAILABLE && isnan(joules))
        emlio_unavailable(&prov,
                          "in a container, share the host's process ids; MIG does not report it",
                          "NVML has not reported any use by these processes");
    else if (gpu->kind != EMLIO_UNAVAILABLE)
        emlio_provenance_set(&prov, gpu->kind, gpu->remedy, "a share, by utilisation, of gpu");
    return emlio_figure_json(joules, &prov);
}

/* Returns whether anything failed. */
static bool add_shares(json_t *summary, const emlio_energy_totals *totals,
                       const emlio_provenance *provs)
{
    double process = totals->amounts[EMLIO_PROCESS_SECONDS];
    double loader = totals->amounts[EMLIO_LOADER_SECONDS];
    if (isnan(process))
        return false;
    /* The node's time is counted in hundredths of a second, and a process's exactly. */
    double busy = fmax(totals->amounts[EMLIO_NODE_SECONDS], process);
    emlio_provenance prov;
    double joules = emlio_shared_joules(totals, provs, &prov), watts = busy > 0 ? joules / busy : 0;
    int failed =
        json_object_set_new(summary, "process", share_json(process, watts, &prov)) |
        json_object_set_new(summary, "process_gpu", gpu_share_json(totals, &provs[EMLIO_GPU]));
    if (!isnan(loader)) {
        loader = EMLIO_MIN(loader, process);
        failed |= json_object_set_new(summary, "loader", share_json(loader, watts, &prov));
        failed |=
            json_object_set_new(summary, "training", share_json(process - loader, watts, &prov));
    }
    return failed != 0;
}

json_t *emlio_summary_json(const emlio_energy_totals *totals, const emlio_provenance *provs)
{
    double busy = fmax(totals->amounts[EMLIO_NODE_SECONDS], totals->amounts[EMLIO_PROCESS_SECONDS]);
    json_t *summary = json_pack("{sf so}", "seconds", totals->seconds, "cpu_seconds",
                                isnan(busy) ? json_null() : json_real(busy));
    int failed = 0;
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        failed |= json_object_set_new(summary, emlio_component_names[c],
                                      emlio_figure_json(totals->amounts[c], &provs[c]));
    for (int above_idle = 0; above_idle < 2; above_idle++) {
        emlio_provenance prov;
        double joules = add_up(totals, provs, EMLIO_COMPONENTS, above_idle, &prov);
        failed |= json_object_set_new(summary, above_idle ? "above_idle" : "total",
                                      emlio_figure_json(joules, &prov));
    }
    return emlio_json_unless(failed || add_shares(summary, totals, provs), summary);
}
