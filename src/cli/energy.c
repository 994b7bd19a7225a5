#include "cli/energy.h"

#include "base/util.h"
#include "cli/console.h"
#include "cli/output.h"

static const cli_command *const members[] = {&cli_energy_run, &cli_energy_record,
                                             &cli_energy_report, &cli_energy_idle, NULL};

emlio_status cli_monitor_start(const cli_monitor *asked, emlio_monitor **monitor, emlio_error *err)
{
    const cli_setting settings[] = {
        {"sink", asked->sink},           {"interval", asked->interval},
        {"node", asked->node},           {"model", asked->model},
        {"spool_dir", asked->spool_dir}, {"spool_bytes", asked->spool_bytes},
        {"process", asked->process},     {"program", asked->program},
    };
    emlio_strvec options = {0};
    emlio_status rc = cli_options(settings, EMLIO_COUNT(settings), &options, err);
    if (rc == EMLIO_OK)
        rc = emlio_monitor_start(emlio_strvec_view(&options).items, monitor, err);
    emlio_strvec_free(&options);
    return rc;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void print_figure(const char *label, const json_t *figure, double seconds)
{
    double joules = number_of(figure, "joules");
    if (json_is_null(json_object_get(figure, "joules")))
        cli_row(label, "unavailable: %s", text_of(figure, "reason"));
    else
        cli_row(label, "%s (%.3g W) %s: %s", cli_joules_of(joules).text, joules / seconds,
                text_of(figure, "kind"), text_of(figure, "reason"));
}

static void print_table(const json_t *summary)
{
    static const char *const figures[][2] = {{"cpu", "cpu"},
                                             {"dram", "dram"},
                                             {"gpu", "gpu"},
                                             {"total", "total"},
                                             {"above_idle", "above idle"},
                                             {"process", "process"},
                                             {"process_gpu", "process gpu"}};
    double seconds = number_of(summary, "seconds");
    const json_t *process = json_object_get(summary, "process");
    bool has_gpu = !json_is_null(json_object_get(json_object_get(summary, "gpu"), "joules"));
    cli_row("node", "%s", text_of(summary, "node"));
    cli_row("seconds", "%.3f", seconds);
    if (process)
        cli_row("cpu seconds", "%.3f by the process, %.2f on the node",
                number_of(process, "cpu_seconds"), number_of(summary, "cpu_seconds"));
    else
        cli_row("cpu seconds", "%.2f", number_of(summary, "cpu_seconds"));

    emlio_strvec remedies = {0};
    for (size_t i = 0; i < EMLIO_COUNT(figures) - !has_gpu; i++) {
        const json_t *figure = json_object_get(summary, figures[i][0]);
        const char *remedy = text_of(figure, "remedy");
        if (figure)
            print_figure(figures[i][1], figure, seconds);
        if (remedy && emlio_names_find(emlio_strvec_view(&remedies), remedy) < 0)
            emlio_strvec_add(&remedies, remedy);
    }
    for (size_t i = 0; i < remedies.count; i++)
        cli_row("remedy", "%s", remedies.items[i]);
    emlio_strvec_free(&remedies);
}

emlio_status cli_monitor_finish(const cli_monitor *asked, emlio_monitor *monitor, emlio_error *err)
{
    char *text = NULL;
    emlio_monitor_stop(monitor, &cli_console);
    emlio_status rc = emlio_monitor_summary(monitor, &text, err);
    emlio_monitor_free(monitor);
    json_t *summary = text ? json_loads(text, 0, NULL) : NULL;
    emlio_free(text);
    if (rc != EMLIO_OK || !summary || asked->json)
        return rc == EMLIO_OK ? cli_print_json(summary, err) : rc;
    print_table(summary);
    json_decref(summary);
    return EMLIO_OK;
}

const cli_command cli_energy = {
    .name = "energy",
    .summary = "measure, log and report energy",
    .usage = "COMMAND [ARGUMENT]...",
    .about =
        "Reads the CPUs', the memory's and the GPUs' energy counters, and estimates from CPU\n"
        "time where there are none. A SINK is a file or an InfluxDB URL. Each command has --help.",
    .example = "emlio energy run --to run.lp -- python train.py",
    .members = members,
};
