#include <inttypes.h>

#include "base/text.h"
#include "cli/output.h"
#include "cli/simulate.h"
#include "report/charts.h"
#include "report/tables.h"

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

static const char style[] = FIRST_RULES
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

static void draw_bar(FILE *out, const cli_simulation *s, int policy, double longest)
{
    const emlio_sim_epoch *total = &s->forecasts[policy].total;
    int y = BARS_TOP + policy * BAR_PITCH;
    double width = PLOT * total->seconds / longest, mark = PLOT * total->coarse_seconds / longest;
    label(out, "end", LEFT - 8, y + 14, emlio_sim_policy_names[policy]);
    fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"18\" fill=\"%s\"/>\n", LEFT, y,
            width, policy == EMLIO_SIM_BOUND ? "#bbb" : "#7fb2dd");
    fprintf(out, "<path class=\"mark\" d=\"M%.1f %dv18\"/>\n", LEFT + mark, y);
    fprintf(out, "<text x=\"%.1f\" y=\"%d\">%s (%.2f&#215;)</text>\n", LEFT + fmax(width, mark) + 8,
            y + 14, emlio_duration_text(total->seconds).text,
            total->seconds / s->forecasts[EMLIO_SIM_BOUND].total.seconds);
}

static void draw_bars(FILE *out, const cli_simulation *s)
{
    const emlio_scenario *scenario = &s->scenario;
    fprintf(
        out,
        "<text x=\"%d\" y=\"%d\">%" PRId64 " epochs on %" PRId64
        " ranks, with %s of RAM a rank and %s of disk a node. Marks: the coarse model.</text>\n",
        MARGIN, BARS_TOP - 16, scenario->epochs, scenario->ranks,
        cli_size_of((double)scenario->room.ram).text,
        cli_size_of((double)scenario->room.disk).text);
    double longest = 0;
    for (const emlio_sim_result *f = s->forecasts; f < s->forecasts + EMLIO_SIM_POLICIES; f++)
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

void cli_simulation_plot(FILE *out, const cli_simulation *s)
{
    int height = MARGIN + (s->swept ? CURVES_BOTTOM + 2 * LINE : BARS_BOTTOM);
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" role=\"img\">\n<title>",
            WIDTH, height, WIDTH, height);
    emlio_print_escaped(out, s->scenario.name);
    fprintf(out, "</title>\n<style>%s</style>\n", style);
    fputs("<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n", out);
    label(out, "title", MARGIN, 30, s->scenario.name);
    draw_bars(out, s);
    if (s->swept)
        draw_curves(out, &s->sweep, s->scenario.margin);
    fputs("</svg>\n", out);
}

static bool is_plot(emlio_span start)
{
    const char *text = (const char *)start.data;
    return emlio_text_starts(text, "<svg ") && strstr(text, "</title>\n<style>" FIRST_RULES);
}

const emlio_file_kind cli_simulation_plot_kind = {"a plot of emlio simulate's", is_plot};
