#include "energy/summary.h"

#include "base/util.h"

static const char measure_idle[] = "run `emlio energy idle` once while this node is quiet";

static bool is_known(const emlio_energy_totals *tally, const emlio_provenance *bases, int component)
{
    return bases[component].kind != EMLIO_UNAVAILABLE && !isnan(tally->amounts[component]);
}

json_t *emlio_figure_json(double joules, const emlio_provenance *basis)
{
    bool known = basis->kind != EMLIO_UNAVAILABLE && isfinite(joules);
    return json_pack("{so ss ss ss?}", "joules", known ? json_real(joules) : json_null(), "kind",
                     emlio_energy_kind_names[known ? basis->kind : EMLIO_UNAVAILABLE], "reason",
                     basis->reason, "remedy", *basis->remedy ? basis->remedy : NULL);
}

/* Adds up the first `count` components. It is as good as the worst of those that are known. */
static double add_up(const emlio_energy_totals *tally, const emlio_provenance *bases, int count,
                     bool above_idle, emlio_provenance *basis)
{
    static const char *const sums[] = {
        "nothing", "cpu",         "dram",         "cpu and dram",
        "gpu",     "cpu and gpu", "dram and gpu", "cpu, dram and gpu"};
    const emlio_provenance *worst = NULL;
    double joules = 0;
    unsigned included = 0;
    for (int c = 0; c < count; c++) {
        if (!is_known(tally, bases, c))
            continue;
        double part = tally->amounts[c] - (above_idle ? bases[c].idle_watts * tally->seconds : 0);
        joules += part < 0 ? 0 : part;
        included |= 1U << c;
        worst = worst && worst->kind <= bases[c].kind ? worst : &bases[c];
    }
    if (!worst)
        emlio_provenance_set(basis, EMLIO_UNAVAILABLE, bases[EMLIO_CPU].remedy, "nothing was read");
    else if (isnan(joules))
        emlio_provenance_set(basis, EMLIO_UNAVAILABLE, measure_idle,
                             "no idle baseline was measured");
    else
        emlio_provenance_set(basis, worst->kind, worst->kind == EMLIO_MEASURED ? "" : worst->remedy,
                             "%s%s", sums[included], above_idle ? ", above idle" : "");
    return worst ? joules : NAN;
}

double emlio_shared_joules(const emlio_energy_totals *tally,
                           const emlio_provenance bases[EMLIO_COMPONENTS], emlio_provenance *basis)
{
    emlio_provenance sum;
    double joules = add_up(tally, bases, EMLIO_GPU, true, &sum);
    bool with_idle = isnan(joules);
    if (with_idle)
        joules = add_up(tally, bases, EMLIO_GPU, false, &sum);
    emlio_provenance_set(basis, sum.kind, with_idle && !*sum.remedy ? measure_idle : sum.remedy,
                         "a share, by CPU time, of %s%s", sum.reason,
                         with_idle ? ", idle power included" : "");
    return joules;
}

static json_t *share_json(double seconds, double price, const emlio_provenance *basis)
{
    json_t *figure = emlio_figure_json(seconds * price, basis);
    if (json_object_set_new(figure, "cpu_seconds", json_real(seconds)) == 0)
        return figure;
    json_decref(figure);
    return NULL;
}

static json_t *gpu_share_json(const emlio_energy_totals *tally, const emlio_provenance *gpu)
{
    emlio_provenance basis = *gpu;
    double joules = tally->amounts[EMLIO_PROCESS_GPU];
    if (gpu->kind != EMLIO_UNAVAILABLE && isnan(joules))
        emlio_provenance_set(&basis, EMLIO_UNAVAILABLE,
                             "in a container, share the host's process ids; MIG does not report it",
                             "NVML has not reported any use by these processes");
    else if (gpu->kind != EMLIO_UNAVAILABLE)
        emlio_provenance_set(&basis, gpu->kind, gpu->remedy, "a share, by utilisation, of gpu");
    return emlio_figure_json(joules, &basis);
}

/* Returns whether anything failed. */
static bool add_shares(json_t *summary, const emlio_energy_totals *tally,
                       const emlio_provenance *bases)
{
    double process = tally->amounts[EMLIO_PROCESS_SECONDS];
    double loader = tally->amounts[EMLIO_LOADER_SECONDS];
    if (isnan(process))
        return false;
    /* The node's time is counted in hundredths of a second, and a process's exactly. */
    double busy = fmax(tally->amounts[EMLIO_NODE_SECONDS], process);
    emlio_provenance basis;
    double joules = emlio_shared_joules(tally, bases, &basis), price = busy > 0 ? joules / busy : 0;
    int failed =
        json_object_set_new(summary, "process", share_json(process, price, &basis)) |
        json_object_set_new(summary, "process_gpu", gpu_share_json(tally, &bases[EMLIO_GPU]));
    if (!isnan(loader)) {
        loader = EMLIO_MIN(loader, process);
        failed |= json_object_set_new(summary, "loader", share_json(loader, price, &basis));
        failed |=
            json_object_set_new(summary, "training", share_json(process - loader, price, &basis));
    }
    return failed != 0;
}

json_t *emlio_summary_json(const emlio_energy_totals *tally,
                           const emlio_provenance bases[EMLIO_COMPONENTS])
{
    double busy = fmax(tally->amounts[EMLIO_NODE_SECONDS], tally->amounts[EMLIO_PROCESS_SECONDS]);
    json_t *summary = json_pack("{sf so}", "seconds", tally->seconds, "cpu_seconds",
                                isnan(busy) ? json_null() : json_real(busy));
    int failed = 0;
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        failed |= json_object_set_new(summary, emlio_component_names[c],
                                      emlio_figure_json(tally->amounts[c], &bases[c]));
    for (int above_idle = 0; above_idle < 2; above_idle++) {
        emlio_provenance basis;
        double joules = add_up(tally, bases, EMLIO_COMPONENTS, above_idle, &basis);
        failed |= json_object_set_new(summary, above_idle ? "above_idle" : "total",
                                      emlio_figure_json(joules, &basis));
    }
    if (!failed && !add_shares(summary, tally, bases))
        return summary;
    json_decref(summary);
    return NULL;
}
