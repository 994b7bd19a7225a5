/* `emlio simulate`, and its result as tables, as JSON and as a plot. */
#include <inttypes.h>
#include <math.h>

#include "base/config_file.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/console.h"
#include "cli/output.h"
#include "report/render.h"
#include "sim/simulation.h"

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

static void print_scenario(const emlio_simulation *simulation)
{
    const emlio_scenario *s = &simulation->scenario;
    cli_row("scenario", "%s", s->name);
    cli_row("job", "%" PRId64 " epochs of %" PRId64 " samples, %s, on %" PRId64 " ranks", s->epochs,
            s->samples, cli_size_of((double)s->samples * (double)s->size).text, s->ranks);
    cli_row("caches", "%s of RAM a rank, %s of disk a node",
            cli_size_of((double)s->capacity.ram).text, cli_size_of((double)s->capacity.disk).text);
    cli_row("storage", "feeds %.1f ranks without a cache", simulation->ranks_fed);
    if (s->epochs > 1)
        cli_row("locality", "moves %.1f%% of a batch", 100 * simulation->moved);
    if (simulation->samples < (uint64_t)s->samples)
        cli_row("scaled", "%" PRIu64 " samples were simulated, with the caches in proportion",
                simulation->samples);
    if (simulation->epochs < (uint64_t)s->epochs)
        cli_row("extended", "%" PRIu64 " epochs were simulated, and the last stands for the rest",
                simulation->epochs);
}

static void print_times(const emlio_simulation *s)
{
    printf("\n%-12s %13s %8s %13s %13s %13s\n", "policy", "total", "x bound", "first epoch",
           "later epochs", "coarse total");
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++) {
        const emlio_sim_result *f = &s->results[policy];
        printf("%-12s %13s %8.2f %13s %13s %13s\n", emlio_sim_policy_names[policy],
               emlio_duration_text(f->total.seconds).text,
               f->total.seconds / s->results[EMLIO_SIM_BOUND].total.seconds,
               emlio_duration_text(f->epochs[0].seconds).text,
               s->scenario.epochs > 1 ? emlio_duration_text(f->later.seconds).text : "-",
               emlio_duration_text(f->total.coarse_seconds).text);
    }
}

static void print_sources(const emlio_simulation *s)
{
    printf("\n%-23s", "later epochs' bytes from");
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        printf(" %7s", emlio_tier_names[tier]);
    for (int policy = EMLIO_SIM_LRU; policy < EMLIO_SIM_POLICIES; policy++) {
        const double *bytes = s->results[policy].later.bytes;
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

static void print_access_counts(const emlio_simulation *s)
{
    uint64_t samples = (uint64_t)s->scenario.samples;
    printf("\n%-15s %12s %12s\n", "reads by rank 0", "samples", "with more");
    for (size_t i = 0; i < s->access_count_size; i++) {
        samples -= s->access_counts[i];
        printf("%-15zu %12" PRIu64 " %12" PRIu64 "\n", i, s->access_counts[i], samples);
    }
}

static void print_tables(const emlio_simulation *s)
{
    print_scenario(s);
    print_times(s);
    if (s->scenario.epochs > 1)
        print_sources(s);
    if (s->access_count_size > 0)
        print_access_counts(s);
    if (s->swept) {
        print_grid(&s->sweep);
        print_answer(&s->sweep, &s->scenario);
    }
}

/* Both take `value`, and release everything once memory has run out. */
static void append(json_t **array, json_t *value)
{
    *array = emlio_json_unless(json_array_append_new(*array, value), *array);
}

static void put(json_t **object, const char *key, json_t *value)
{
    *object = emlio_json_unless(json_object_set_new(*object, key, value), *object);
}

static json_t *epoch_json(const emlio_sim_epoch *epoch)
{
    json_t *bytes = json_object();
    for (int tier = 0; tier < EMLIO_TIERS; tier++)
        put(&bytes, emlio_tier_names[tier], json_real(round(epoch->bytes[tier])));
    return json_pack("{sf sf so}", "seconds", epoch->seconds, "coarse_seconds",
                     epoch->coarse_seconds, "bytes_from", bytes);
}

static json_t *policies_json(const emlio_simulation *s)
{
    json_t *policies = json_object();
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++) {
        json_t *total = epoch_json(&s->results[policy].total), *epochs = json_array();
        for (int64_t i = 0; i < s->scenario.epochs; i++)
            append(&epochs, epoch_json(&s->results[policy].epochs[i]));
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

static json_t *access_counts_json(const emlio_simulation *s)
{
    json_t *samples = json_array();
    for (size_t i = 0; i < s->access_count_size; i++)
        append(&samples, json_integer((json_int_t)s->access_counts[i]));
    return samples;
}

/* NULL when memory runs out. */
static json_t *simulation_json(const emlio_simulation *s)
{
    const emlio_scenario *scenario = &s->scenario;
    json_t *all =
        json_pack("{ss sI sI sI}", "name", scenario->name, "samples", (json_int_t)scenario->samples,
                  "epochs", (json_int_t)scenario->epochs, "ranks", (json_int_t)scenario->ranks);
    put(&all, "simulated",
        json_pack("{sI sI}", "samples", (json_int_t)s->samples, "epochs", (json_int_t)s->epochs));
    put(&all, "ranks_fed", json_real(s->ranks_fed));
    put(&all, "moved", json_real(s->moved));
    put(&all, "policies", policies_json(s));
    put(&all, "sweep", s->swept ? sweep_json(&s->sweep, scenario->margin) : json_null());
    if (s->access_count_size > 0)
        put(&all, "reads", access_counts_json(s));
    return all;
}

/* In pixels. */
enum {
    WIDTH = 760,
    MARGIN = 16,
    LEFT = 104,
    PLOT = 500,
    BARS_TOP = 76,
    BAR_PITCH = 26,
    BARS_BOTTOM = BARS_TOP + EMLIO_SIM_POLICIES * BAR_PITCH,
    CURVES_TOP = BARS_BOTTOM + 52,
    CURVES_BOTTOM = CURVES_TOP + 220,
    LEGEND = LEFT + PLOT + 32,
    LINE = 20
};

#define FIRST_RULES "text{font:13px sans-serif;fill:#222}.title{font-size:16px;font-weight:bold}"

static const char plot_style[] = FIRST_RULES
    ".end{text-anchor:end}.mid{text-anchor:middle}path,polyline{fill:none}"
    ".grid{stroke:#ddd}.mark{stroke:#222;stroke-width:2}.limit{stroke:#222;stroke-dasharray:4 3}";

/* From no disk to the most. They differ in lightness too. */
static const char *const colours[EMLIO_SWEEP_SIZES] = {"#30123b", "#3e4a9e", "#1f8ab0",
                                                       "#2fb47c", "#a0c030", "#f0b020"};

static void label(FILE *out, const char *kind, double x, double y, const char *text)
{
    fprintf(out, "<text class=\"%s\" x=\"%.1f\" y=\"%.1f\">", kind, x, y);
    emlio_print_escaped(out, text);
    fputs("</text>\n", out);
}

static void draw_bar(FILE *out, const emlio_simulation *s, int policy, double longest)
{
    const emlio_sim_epoch *total = &s->results[policy].total;
    int y = BARS_TOP + policy * BAR_PITCH;
    double width = PLOT * total->seconds / longest, mark = PLOT * total->coarse_seconds / longest;
    label(out, "end", LEFT - 8, y + 14, emlio_sim_policy_names[policy]);
    fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"18\" fill=\"%s\"/>\n", LEFT, y,
            width, policy == EMLIO_SIM_BOUND ? "#bbb" : "#7fb2dd");
    fprintf(out, "<path class=\"mark\" d=\"M%.1f %dv18\"/>\n", LEFT + mark, y);
    fprintf(out, "<text x=\"%.1f\" y=\"%d\">%s (%.2f&#215;)</text>\n", LEFT + fmax(width, mark) + 8,
            y + 14, emlio_duration_text(total->seconds).text,
            total->seconds / s->results[EMLIO_SIM_BOUND].total.seconds);
}

static void draw_bars(FILE *out, const emlio_simulation *s)
{
    const emlio_scenario *scenario = &s->scenario;
    fprintf(
        out,
        "<text x=\"%d\" y=\"%d\">%" PRId64 " epochs on %" PRId64
        " ranks, with %s of RAM a rank and %s of disk a node. Marks: the coarse model.</text>\n",
        MARGIN, BARS_TOP - 16, scenario->epochs, scenario->ranks,
        cli_size_of((double)scenario->capacity.ram).text,
        cli_size_of((double)scenario->capacity.disk).text);
    double longest = 0;
    for (const emlio_sim_result *f = s->results; f < s->results + EMLIO_SIM_POLICIES; f++)
        longest = fmax(longest, fmax(f->total.seconds, f->total.coarse_seconds));
    for (int policy = 0; policy < EMLIO_SIM_POLICIES; policy++)
        draw_bar(out, s, policy, longest);
}

static double x_of(int size)
{
    return LEFT + (double)PLOT * size / (EMLIO_SWEEP_SIZES - 1);
}

/* The scale is logarithmic, so that the margin shows beside a slowdown of twenty times. */
static double y_of(double ratio, int doublings)
{
    return CURVES_BOTTOM - (CURVES_BOTTOM - CURVES_TOP) * log2(fmax(ratio, 1)) / doublings;
}

static void draw_axes(FILE *out, const emlio_sweep *sweep, double margin, int doublings)
{
    for (int i = 0; i <= doublings; i += 1 + doublings / 10) {
        double y = y_of(exp2(i), doublings);
        fprintf(out, "<path class=\"grid\" d=\"M%d %.1fh%d\"/>", LEFT, y, PLOT);
        fprintf(out, "<text class=\"end\" x=\"%d\" y=\"%.1f\">%g&#215;</text>\n", LEFT - 8, y + 4,
                exp2(i));
    }
    for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
        label(out, "mid", x_of(i), CURVES_BOTTOM + LINE, cli_size_of((double)sweep->ram[i]).text);
    label(out, "mid", LEFT + PLOT / 2.0, CURVES_BOTTOM + 2 * LINE, "RAM a rank");
    fprintf(out, "<path class=\"limit\" d=\"M%d %.1fh%d\"/>\n", LEFT, y_of(1 + margin, doublings),
            PLOT);
}

static void draw_curve(FILE *out, const emlio_sweep *sweep, int row, int doublings)
{
    int y = CURVES_TOP + (row + 1) * LINE;
    fprintf(out, "<g stroke=\"%s\" stroke-width=\"2\"><polyline points=\"", colours[row]);
    for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
        fprintf(out, "%.1f,%.1f ", x_of(i), y_of(sweep->ratios[row][i], doublings));
    fprintf(out, "\"/><path d=\"M%d %dh20\"/></g>\n", LEGEND, y);
    label(out, "", LEGEND + 28, y + 4, cli_size_of((double)sweep->disk[row]).text);
}

static void draw_curves(FILE *out, const emlio_sweep *sweep, double margin)
{
    double most = fmax(1 + margin, 2);
    for (int row = 0; row < EMLIO_SWEEP_SIZES; row++)
        for (int i = 0; i < EMLIO_SWEEP_SIZES; i++)
            most = fmax(most, sweep->ratios[row][i]);
    int doublings = (int)ceil(log2(most));
    fprintf(out,
            "<text x=\"%d\" y=\"%d\">Later epochs over the lower bound, %s. Dashed: the margin of "
            "%g%%.</text>\n",
            MARGIN, CURVES_TOP - LINE, emlio_sim_policy_names[sweep->policy], 100 * margin);
    draw_axes(out, sweep, margin, doublings);
    label(out, "", LEGEND, CURVES_TOP + 4, "disk a node");
    for (int row = EMLIO_SWEEP_SIZES; row-- > 0;)
        draw_curve(out, sweep, row, doublings);
}

/* A whole SVG document. */
static bool write_plot(FILE *out, const void *simulation)
{
    const emlio_simulation *s = simulation;
    int height = MARGIN + (s->swept ? CURVES_BOTTOM + 2 * LINE : BARS_BOTTOM);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" role=\"img\">\n<title>",
            WIDTH, height, WIDTH, height);
    emlio_print_escaped(out, s->scenario.name);
    fprintf(out, "</title>\n<style>%s</style>\n", plot_style);
    fputs("<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n", out);
    label(out, "title", MARGIN, 30, s->scenario.name);
    draw_bars(out, s);
    if (s->swept)
        draw_curves(out, &s->sweep, s->scenario.margin);
    fputs("</svg>\n", out);
    return !ferror(out);
}

static bool is_plot(emlio_span start)
{
    const char *text = (const char *)start.data;
    return emlio_text_starts(text, "<svg ") && strstr(text, "</title>\n<style>" FIRST_RULES);
}

static const emlio_file_kind plot_kind = {"a plot of emlio simulate's", is_plot};

static emlio_status run(cli_call *call, emlio_error *err)
{
    const char *path = call->operands[0];
    simulate_request asked = {0};
    emlio_bytes text = {0};
    emlio_simulation s = {0};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (asked.plot && !emlio_text_ends_any(asked.plot, (const char *const[]){".svg", NULL}))
        rc = emlio_fail(err, EMLIO_EINVAL, "--plot must name an .svg file, not '%s'", asked.plot);
    if (rc == EMLIO_OK)
        rc = emlio_config_file_load(path, "a scenario", &text, err);
    if (rc == EMLIO_OK)
        rc = emlio_scenario_parse(path, emlio_bytes_span(&text),
                                  emlio_strvec_view(&asked.overrides), &s.scenario, err);
    if (rc == EMLIO_OK)
        rc = emlio_simulation_run(&s, asked.reads, &(emlio_watch){cli_show_event, "disk sizes"},
                                  err);
    cli_progress_end();
    if (rc == EMLIO_OK && call->json)
        rc = cli_print_json(simulation_json(&s), err);
    else if (rc == EMLIO_OK)
        print_tables(&s);
    /* The plot comes last, so that a wrong path does not cost the result. */
    if (rc == EMLIO_OK && asked.plot)
        rc = emlio_write_output(asked.plot, &plot_kind, write_plot, &s, err);
    emlio_simulation_free(&s);
    emlio_bytes_free(&text);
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
