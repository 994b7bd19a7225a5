#include <math.h>

#include "cli/simulate.h"
#include "sim/costs.h"

/* Both take `value`, and release everything once memory has run out. */
static void append(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

static void put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

static json_t *outcome_json(const emlio_sim_epoch *outcome)
{
    json_t *bytes = json_object();
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        put(&bytes, emlio_tier_names[tier], json_real(round(outcome->bytes[tier])));
    return json_pack("{sf sf so}", "seconds", outcome->seconds, "coarse_seconds",
                     outcome->coarse_seconds, "bytes_from", bytes);
}

static json_t *policies_json(const cli_simulation *s)
{
    json_t *policies = json_object();
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++) {
        json_t *total = outcome_json(&s->forecasts[policy].total), *epochs = json_array();
        for (int64_t i = 0; i < s->scenario.epochs; i++)
            append(&epochs, outcome_json(&s->forecasts[policy].epochs[i]));
        put(&total, "epochs", epochs);
        put(&policies, emlio_sim_policy_names[policy], total);
    }
    return policies;
}

static json_t *size_json(uint64_t size)
{
    return size == EMLIO_NEVER_ENOUGH ? json_null() : json_integer((json_int_t)size);
}

static json_t *sweep_json(const emlio_sweep *sweep, double margin)
{
    json_t *ram = json_array(), *rows = json_array();
    for (int row = 0; row < EMLIO_SWEEP_SIZES; row++) {
        json_t *ratios = json_array();
        for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
            append(&ratios, json_real(sweep->ratios[row][i]));
        append(&ram, size_json(sweep->ram[row]));
        append(&rows, json_pack("{so so so}", "disk", size_json(sweep->disk[row]), "ratios", ratios,
                                "least_ram", size_json(sweep->least_ram[row])));
    }
    return json_pack("{ss sf so so so so}", "policy", emlio_sim_policy_names[sweep->policy],
                     "margin", margin, "least_ram", size_json(sweep->least_ram[0]), "least_disk",
                     size_json(sweep->least_disk), "ram", ram, "rows", rows);
}

static json_t *census_json(const emlio_acl_counts *census)
{
    json_t *samples = json_array();
    for (size_t i = 0; i < census->count; i++)
        append(&samples, json_integer((json_int_t)census->samples[i]));
    return samples;
}

json_t *cli_simulation_json(const cli_simulation *s)
{
    const emlio_scenario *scenario = &s->scenario;
    json_t *all =
        json_pack("{ss sI sI sI}", "name", scenario->name, "samples", (json_int_t)scenario->samples,
                  "epochs", (json_int_t)scenario->epochs, "ranks", (json_int_t)scenario->ranks);
    put(&all, "simulated",
        json_pack("{sI sI}", "samples", (json_int_t)s->workload.plan.samples, "epochs",
                  (json_int_t)s->workload.epochs));
    put(&all, "ranks_fed", json_real(emlio_cost_ranks_fed(scenario)));
    put(&all, "moved", json_real(s->workload.moved));
    put(&all, "policies", policies_json(s));
    put(&all, "sweep", s->swept ? sweep_json(&s->sweep, scenario->margin) : json_null());
    if (s->census.count > 0)
        put(&all, "reads", census_json(&s->census));
    return all;
}
