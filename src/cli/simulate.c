#include "cli/simulate.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/keyfile.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/console.h"
#include "cli/output.h"
#include "report/tables.h"
#include "sim/costs.h"

typedef struct simulate_request {
    const char *plot;
    emlio_strvec overrides;
    bool reads;
} simulate_request;

#define AT(member) EMLIO_OPTION_AT(simulate_request, member)
static const emlio_option options[] = {
    {"set", EMLIO_OPTION_TEXTS, AT(overrides), .value = "KEY=VALUE",
     .help = "override a key of the scenario; may be repeated"},
    {"plot", EMLIO_OPTION_PATH, AT(plot), .value = "FILE.svg", .help = "also draw the result"},
    {"reads", EMLIO_OPTION_BOOL, AT(reads),
     .help = "also count how often rank 0 reads each sample"},
    {0}};

static void print_scenario(const cli_simulation *simulation)
{
    const emlio_scenario *s = &simulation->scenario;
    const emlio_sim_workload *w = &simulation->workload;
    cli_row("scenario", "%s", s->name);
    cli_row("job", "%" PRId64 " epochs of %" PRId64 " samples, %s, on %" PRId64 " ranks", s->epochs,
            s->samples, cli_size_of((double)s->samples * (double)s->size).text, s->ranks);
    cli_row("caches", "%s of RAM a rank, %s of disk a node", cli_size_of((double)s->room.ram).text,
            cli_size_of((double)s->room.disk).text);
    cli_row("storage", "feeds %.1f ranks without a cache", emlio_cost_ranks_fed(s));
    if (s->epochs > 1)
        cli_row("locality", "moves %.1f%% of a batch", 100 * w->moved);
    if (w->scale < 1)
        cli_row("scaled", "%" PRIu64 " samples were simulated, with the caches in proportion",
                w->plan.samples);
    if (w->epochs < (size_t)s->epochs)
        cli_row("extended", "%zu epochs were simulated, and the last stands for the rest",
                w->epochs);
}

static void print_times(const cli_simulation *s)
{
    printf("\n%-12s %13s %8s %13s %13s %13s\n", "policy", "total", "x bound", "first epoch",
           "later epochs", "coarse total");
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++) {
        const emlio_sim_result *f = &s->forecasts[policy];
        printf("%-12s %13s %8.2f %13s %13s %13s\n", emlio_sim_policy_names[policy],
               emlio_duration_text(f->total.seconds).text,
               f->total.seconds / s->forecasts[EMLIO_SIM_BOUND].total.seconds,
               emlio_duration_text(f->epochs[0].seconds).text,
               s->scenario.epochs > 1 ? emlio_duration_text(f->later.seconds).text : "-",
               emlio_duration_text(f->total.coarse_seconds).text);
    }
}

static void print_sources(const cli_simulation *s)
{
    printf("\n%-23s", "later epochs' bytes from");
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        printf(" %7s", emlio_tier_names[tier]);
    for (int policy = EMLIO_SIM_LRU; policy < EMLIO_SIM_POLICIES; policy++) {
        const double *bytes = s->forecasts[policy].later.bytes;
        double all = 0;
        for (int tier = 0; tier < EMLIO_TIERS; tier++)
            all += bytes[tier];
        printf("\n%-24s", emlio_sim_policy_names[policy]);
        for (int tier = 0; tier < EMLIO_TIERS; tier++)
            printf(" %6.1f%%", 100 * bytes[tier] / all);
    }
    putchar('\n');
}

static void print_grid(const emlio_sweep *sweep)
{
    printf("\nLater epochs over the lower bound, %s, by disk a node and RAM a rank:\n%10s",
           emlio_sim_policy_names[sweep->policy], "disk \\ RAM");
    for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
        printf(" %10s", cli_size_of((double)sweep->ram[i]).text);
    printf(" %11s\n", "least RAM");
    for (int row = 0; row < EMLIO_SWEEP_SIZES; row++) {
        uint64_t least = sweep->least_ram[row];
        printf("%10s", cli_size_of((double)sweep->disk[row]).text);
        for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
            printf(" %10.2f", sweep->ratios[row][i]);
        printf(" %11s\n", least == EMLIO_NEVER_ENOUGH ? "-" : cli_size_of((double)least).text);
    }
}

static void print_least(const char *label, uint64_t least, const uint64_t *sizes, const char *whose)
{
    if (least == EMLIO_NEVER_ENOUGH)
        cli_row(label, "even %s a %s is not enough, though it holds the dataset",
                cli_size_of((double)sizes[EMLIO_SWEEP_SIZES - 1]).text, whose);
    else
        cli_row(label, "%s a %s", cli_size_of((double)least).text, whose);
}

static void print_answer(const emlio_sweep *sweep, const emlio_scenario *s)
{
    printf("\nTo bring later epochs within %g%% of the lower bound:\n", 100 * s->margin);
    print_least("RAM alone", sweep->least_ram[0], sweep->ram, "rank");
    print_least("disk alone", sweep->least_disk, sweep->disk, "node");
    if (isinf(s->disk_rate))
        puts("No disk_rate was given, so reading the disk costs nothing.");
}

static void print_census(const emlio_acl_counts *census, uint64_t samples)
{
    printf("\n%-15s %12s %12s\n", "reads by rank 0", "samples", "with more");
    for (size_t i = 0; i < census->count; i++) {
        samples -= census->samples[i];
        printf("%-15zu %12" PRIu64 " %12" PRIu64 "\n", i, census->samples[i], samples);
    }
}

static void print_tables(const cli_simulation *s)
{
    print_scenario(s);
    print_times(s);
    if (s->scenario.epochs > 1)
        print_sources(s);
    if (s->census.count > 0)
        print_census(&s->census, (uint64_t)s->scenario.samples);
    if (s->swept) {
        print_grid(&s->sweep);
        print_answer(&s->sweep, &s->scenario);
    }
}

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

/* NULL when memory runs out. */
static json_t *simulation_json(const cli_simulation *s)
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

static emlio_status load(const char *path, const emlio_strvec *overrides, emlio_scenario *scenario,
                         emlio_error *err)
{
    emlio_bytes text = {0};
    emlio_status rc = emlio_keyfile_load(path, "a scenario", &text, err);
    if (rc == EMLIO_OK)
        rc = emlio_scenario_parse(path, emlio_bytes_span(&text), emlio_strvec_view(overrides),
                                  scenario, err);
    emlio_bytes_free(&text);
    return rc;
}

static emlio_status simulate(cli_simulation *s, emlio_error *err)
{
    emlio_status rc = emlio_workload_init(&s->workload, &s->scenario, err);
    for (emlio_sim_policy policy = 0; rc == EMLIO_OK && policy < EMLIO_SIM_POLICIES; policy++)
        if (!emlio_sim_run(&s->workload, policy, s->scenario.room, &s->forecasts[policy]))
            rc = emlio_fail_memory(err);
    s->swept = s->scenario.sweep != EMLIO_SWEEP_NONE && s->scenario.epochs > 1;
    if (rc == EMLIO_OK && s->swept)
        rc = emlio_sweep_run(&s->workload, s->forecasts[EMLIO_SIM_BOUND].later.seconds,
                             &(emlio_watch){cli_show_event, "disk sizes"}, &s->sweep, err);
    cli_progress_end();
    return rc;
}

static bool write_plot(FILE *file, const void *simulation)
{
    cli_simulation_plot(file, simulation);
    return !ferror(file);
}

/* The plot comes last, so that a wrong path does not cost the result. */
static emlio_status show(bool json, const char *plot, const cli_simulation *s, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    if (json)
        rc = cli_print_json(simulation_json(s), err);
    else
        print_tables(s);
    if (rc != EMLIO_OK || !plot)
        return rc;
    return emlio_write_output(plot, &cli_simulation_plot_kind, write_plot, s, err);
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    simulate_request asked = {0};
    cli_simulation s = {0};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (asked.plot && !emlio_text_ends_any(asked.plot, (const char *const[]){".svg", NULL}))
        rc = emlio_fail(err, EMLIO_EINVAL, "--plot must name an .svg file, not '%s'", asked.plot);
    if (rc == EMLIO_OK)
        rc = load(call->operands[0], &asked.overrides, &s.scenario, err);
    if (rc == EMLIO_OK && asked.reads)
        rc = emlio_sim_count_accesses(&s.scenario, &s.census, err);
    if (rc == EMLIO_OK)
        rc = simulate(&s, err);
    if (rc == EMLIO_OK)
        rc = show(call->json, asked.plot, &s, err);

    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++)
        free(s.forecasts[policy].epochs);
    emlio_workload_free(&s.workload);
    free(s.census.samples);
    emlio_strvec_free(&asked.overrides);
    return rc;
}

static const cli_flag flags[] = {{.table = options}, {cli_common_options, .key = "json"}, {0}};

const cli_command cli_simulate = {
    .name = "simulate",
    .summary = "predict a cluster's epoch times under each cache policy",
    .usage = "SCENARIO",
    .operands = CLI_ONE_OPERAND,
    .needs = "a scenario file",
    .about = "Runs the loader's plan and cache placement for a job, and times them with two cost\n"
             "models. Then finds how much RAM and disk it takes before storage stops mattering.\n\n"
             "A scenario has one `key = value` a line. These are needed:\n"
             "  samples = 1281167\n"
             "  size = 110K          # of a sample\n"
             "  epochs = 90\n"
             "  ranks = 64\n"
             "  batch_size = 128     # of a rank\n"
             "  step_time = 100ms    # or compute_rate, in bytes a second\n"
             "  storage_rate = 2G    # bytes a second, for all ranks together\n"
             "The others are ram (of a rank), disk (of a node), ranks_per_node, prefetch_bytes,\n"
             "ram_rate, disk_rate, network_rate, preprocess_rate, threads, readers, size_sd,\n"
             "seed, name, sweep, margin, simulated_samples and simulated_epochs.",
    .example = "emlio simulate examples/scenarios/imagenet-1k.txt --set ranks=256 --plot 256.svg",
    .flags = flags,
    .run = run,
};
