#include "cli/simulate.h"

#include <stdlib.h>

#include "base/keyfile.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/cli.h"
#include "cli/console.h"
#include "cli/output.h"

typedef struct request {
    const char *path, *plot;
    emlio_strvec overrides;
    bool json, reads;
} request;

static emlio_status parse(request *asked, int argc, char **argv, emlio_error *err)
{
    const cli_flag flags[] = {
        {{.key = "--set", .type = EMLIO_OPTION_TEXTS, .target = &asked->overrides},
         "KEY=VALUE",
         "override a key of the scenario; may be repeated"},
        CLI_TEXT("--plot", &asked->plot, "FILE.svg", "also draw the result"),
        CLI_SWITCH("--reads", &asked->reads, "also count how often rank 0 reads each sample"),
        CLI_SWITCH("--json", &asked->json, "print JSON"),
    };
    const char *const *paths;
    emlio_status rc = cli_parse(&cli_simulate, flags, EMLIO_COUNT(flags), argc, argv, &paths, err);
    if (rc != EMLIO_OK)
        return rc;
    if (paths[1])
        return emlio_fail(err, EMLIO_EINVAL, "unexpected argument '%s'", paths[1]);
    if (asked->plot && !emlio_text_ends_any(asked->plot, (const char *const[]){".svg", NULL}))
        return emlio_fail(err, EMLIO_EINVAL, "--plot must name an .svg file, not '%s'",
                          asked->plot);
    asked->path = paths[0];
    return EMLIO_OK;
}

static emlio_status load(const request *asked, emlio_scenario *scenario, emlio_error *err)
{
    emlio_bytes text = {0};
    emlio_status rc = emlio_keyfile_load(asked->path, "a scenario", &text, err);
    if (rc == EMLIO_OK)
        rc = emlio_scenario_parse(asked->path, emlio_bytes_span(&text),
                                  emlio_strvec_view(&asked->overrides), scenario, err);
    emlio_bytes_free(&text);
    return rc;
}

static bool show_progress(void *context, const emlio_event *event)
{
    (void)context;
    cli_progress(event->text, event->done, event->total, "disk sizes");
    return true;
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
                             &(emlio_watch){show_progress, NULL}, &s->sweep, err);
    cli_progress_end();
    return rc;
}

static bool write_plot(FILE *file, const void *simulation)
{
    cli_simulation_plot(file, simulation);
    return !ferror(file);
}

/* The plot comes last, so that a wrong path does not cost the result. */
static emlio_status show(const request *asked, const cli_simulation *s, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    if (asked->json)
        rc = cli_print_json(cli_simulation_json(s), err);
    else
        cli_simulation_print(s);
    if (rc != EMLIO_OK || !asked->plot)
        return rc;
    return emlio_write_output(asked->plot, &cli_simulation_plot_kind, write_plot, s, err);
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    request asked = {0};
    cli_simulation s = {0};
    emlio_status rc = parse(&asked, argc, argv, err);
    if (rc == EMLIO_OK)
        rc = load(&asked, &s.scenario, err);
    if (rc == EMLIO_OK && asked.reads)
        rc = emlio_sim_count_accesses(&s.scenario, &s.census, err);
    if (rc == EMLIO_OK)
        rc = simulate(&s, err);
    if (rc == EMLIO_OK)
        rc = show(&asked, &s, err);

    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++)
        free(s.forecasts[policy].epochs);
    emlio_workload_free(&s.workload);
    free(s.census.samples);
    emlio_strvec_free(&asked.overrides);
    return rc;
}

const cli_command cli_simulate = {
    .name = "simulate",
    .summary = "predict a cluster's epoch times under each cache policy",
    .usage = "SCENARIO",
    .needs = "a scenario file",
    .about = "Runs the loader's plan and cache placement for a job, and prices them with two cost\n"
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
    .run = run,
};
