/* The SVG charts of the report's page: power over time, and energy for each epoch. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "report/render.h"

/* In pixels of the viewBox. */
enum {
    WIDTH = 1040,
    LEFT = 68,
    PLOT = 900,
    BIN = 2,
    BINS = PLOT / BIN,
    STRIP = 16,
    MAX_STRIPS = 3,
    FOOT = 24,
    DIGIT = 7
};

/* A vertical scale, from 0 at `bottom` to `step` times `lines` at `top`. */
typedef struct scale {
    double step;
    int lines, top, bottom;
} scale;

typedef struct bin {
    double levels[EMLIO_COMPONENTS + 1]; /* in watts, each on top of the last */
    emlio_energy_kind kinds[EMLIO_COMPONENTS];
    bool covered;
} bin;

void emlio_print_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
}

/* The least of 1, 2 or 5 times a power of ten that is not below `least`. */
static double round_step(double least)
{
    double power = pow(10, floor(log10(least))), ratio = least / power;
    if (ratio <= 2)
        return ratio <= 1 ? power : 2 * power;
    return power * (ratio <= 5 ? 5 : 10);
}

static scale scale_for(double most, int lines, int top, int bottom)
{
    most = most > 1e-9 ? most : 1;
    double step = round_step(most / lines);
    return (scale){step, (int)ceil(most / step), top, bottom};
}

static double height_of(const scale *s, double value)
{
    return s->bottom - value / (s->step * s->lines) * (s->bottom - s->top);
}

static void draw_grid(FILE *out, const scale *s, const char *unit)
{
    for (int i = 0; i <= s->lines; i++) {
        double y = height_of(s, i * s->step);
        fprintf(out, "<path class=\"grid\" d=\"M%d %.1fh%d\"/>", LEFT, y, PLOT);
        fprintf(out, "<text class=\"end\" x=\"%d\" y=\"%.1f\">%s</text>", LEFT - 8, y + 4,
                emlio_metric_text(i * s->step, unit).text);
    }
}

static void begin_chart(FILE *out, int height, const char *what, const char *name)
{
    fprintf(out, "<div class=\"scroll\"><svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s ",
            WIDTH, height, what);
    emlio_print_escaped(out, name);
    fputs("\">", out);
}

static double place_of(emlio_timespan span, int64_t time)
{
    double share = (double)(time - span.start) / (double)(span.end - span.start);
    return LEFT + PLOT * EMLIO_CLAMP(share, 0, 1);
}

static size_t format_time(char label[40], const struct tm *tm, double step_seconds)
{
    if (step_seconds >= 86400)
        return strftime(label, 40, "%Y-%m-%d", tm);
    if (step_seconds >= 7200)
        return strftime(label, 40, "%b %d %H:%M", tm);
    return strftime(label, 40, step_seconds >= 60 ? "%H:%M" : "%H:%M:%S", tm);
}

static void draw_times(FILE *out, emlio_timespan span, int bottom)
{
    static const int steps[] = {1,   2,   5,    10,   15,   30,    60,    120,   300,
                                600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400};
    double least = emlio_seconds(span.end - span.start) / 9;
    double seconds = least <= 0.5 ? round_step(fmax(least, 1e-3)) : 86400 * ceil(least / 86400);
    for (size_t i = EMLIO_COUNT(steps); least > 0.5 && i-- > 0 && steps[i] >= least;)
        seconds = steps[i];
    int64_t step = llround(seconds * 1e9);
    for (int64_t t = (span.start + step - 1) / step * step; t <= span.end; t += step) {
        char label[40];
        struct tm tm;
        gmtime_r(&(time_t){t / EMLIO_SECOND}, &tm);
        size_t length = format_time(label, &tm, seconds);
        if (seconds < 1)
            snprintf(label + length, 8, ".%03d", (int)(t % EMLIO_SECOND / EMLIO_MS));
        double x = place_of(span, t);
        fprintf(out, "<path class=\"grid\" d=\"M%.1f %dv4\"/>", x, bottom);
        fprintf(out, "<text class=\"mid\" x=\"%.1f\" y=\"%d\">%s</text>", x, bottom + 17, label);
    }
}

/* Returns the highest level. */
static double fill_bins(bin *bins, const emlio_node_group *node, emlio_timespan span)
{
    double most = 0, length = (double)(span.end - span.start) / BINS;
    for (int i = 0; i < BINS; i++) {
        emlio_usage usage = {0};
        emlio_timespan wall = {span.start + llround(i * length),
                               span.start + llround((i + 1) * length)};
        emlio_usage_between(node, wall, &usage);
        bins[i].covered = emlio_usage_covered(&usage) > 0;
        for (int c = 0; c < EMLIO_COMPONENTS; c++) {
            const emlio_quantity_usage *used = &usage.of[c];
            bins[i].kinds[c] = used->worst ? used->worst->kinds[c] : EMLIO_UNAVAILABLE;
            bins[i].levels[c + 1] =
                bins[i].levels[c] + (used->worst ? used->amount / used->seconds : 0);
        }
        most = fmax(most, bins[i].levels[EMLIO_COMPONENTS]);
    }
    return most;
}

/* Steps along one edge of the bins, from `from` up or down to just before `to`. */
static void trace(FILE *out, const bin *bins, int from, int to, int level, const scale *s)
{
    int way = from < to ? 1 : -1;
    long drawn = -1;
    for (int i = from; i != to; i += way) {
        long tenths = lround(10 * height_of(s, bins[i].levels[level]));
        if (tenths != drawn)
            fprintf(out, "H%dV%g", LEFT + BIN * (i + (way < 0)), (double)tenths / 10);
        drawn = tenths;
    }
    fprintf(out, "H%d", LEFT + BIN * (to + (way < 0)));
}

static void draw_areas(FILE *out, const bin *bins, int c, const scale *s)
{
    for (int first = 0, end; first < BINS; first = end) {
        emlio_energy_kind kind = bins[first].kinds[c];
        for (end = first; end < BINS && bins[end].kinds[c] == kind;)
            end++;
        if (kind == EMLIO_UNAVAILABLE)
            continue;
        fprintf(out, "<path class=\"%s %s\" d=\"M%d %.1f", emlio_component_names[c],
                emlio_energy_kind_names[kind], LEFT + BIN * first,
                height_of(s, bins[first].levels[c]));
        trace(out, bins, first, end, c + 1, s);
        trace(out, bins, end - 1, first - 1, c, s);
        fputs("Z\"/>", out);
    }
}

static void draw_gaps(FILE *out, const bin *bins, const scale *s)
{
    for (int first = 0, end; first < BINS; first = end) {
        for (end = first; end < BINS && bins[end].covered == bins[first].covered;)
            end++;
        int x = LEFT + BIN * first, width = BIN * (end - first);
        if (bins[first].covered)
            continue;
        fprintf(out,
                "<rect class=\"gap\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\">"
                "<title>no data</title></rect>",
                x, s->top, width, s->bottom - s->top);
        if (width > 8 * DIGIT)
            fprintf(out, "<text class=\"mid\" x=\"%d\" y=\"%d\">no data</text>", x + width / 2,
                    (s->top + s->bottom) / 2 - 4);
    }
}

static void draw_strip(FILE *out, const emlio_report *report, const emlio_epoch_series *series,
                       int row, const scale *s)
{
    double free_from = 0;
    for (size_t i = 0; i < series->count; i++) {
        const emlio_period *epoch = &report->epochs.items[series->items[i]];
        double x = place_of(report->span, epoch->wall.start);
        double width = place_of(report->span, epoch->wall.end) - x;
        char number[24];
        snprintf(number, sizeof number, "%lld", (long long)epoch->leader->epoch);
        fprintf(out,
                "<rect class=\"epoch%s\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\">"
                "<title>epoch %s of ",
                i % 2 ? " odd" : "", x, row * STRIP, fmax(width, 1), STRIP - 2, number);
        emlio_print_escaped(out, epoch->leader->events->label);
        fputs("</title></rect>", out);
        if (row == 0 && width >= 3 * DIGIT)
            fprintf(out, "<path class=\"edge\" d=\"M%.1f %dV%d\"/>", x, s->top, s->bottom);
    }
    for (size_t i = 0; i < series->count; i++) {
        const emlio_period *epoch = &report->epochs.items[series->items[i]];
        double x =
            (place_of(report->span, epoch->wall.start) + place_of(report->span, epoch->wall.end)) /
            2;
        if (x < free_from)
            continue;
        fprintf(out, "<text class=\"mid over\" x=\"%.1f\" y=\"%d\">%lld</text>", x,
                row * STRIP + STRIP - 5, (long long)epoch->leader->epoch);
        free_from = x + 6 * DIGIT;
    }
}

bool emlio_chart_power(FILE *out, const emlio_report *report, const emlio_node_group *node,
                       const emlio_epoch_series *series, size_t series_count)
{
    bin *bins = calloc(BINS, sizeof *bins);
    if (!bins)
        return false;
    bool many = report->nodes.count > 4;
    int strips = (int)EMLIO_MIN(series_count, MAX_STRIPS), top = strips * STRIP + 8;
    double most = fill_bins(bins, node, report->span);
    scale s = scale_for(most, many ? 4 : 5, top, top + (many ? 72 : 150));
    begin_chart(out, s.bottom + FOOT, "Power over time on", node->name);
    draw_grid(out, &s, "W");
    draw_gaps(out, bins, &s);
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        draw_areas(out, bins, c, &s);
    for (int row = 0; row < strips; row++)
        draw_strip(out, report, &series[row], row, &s);
    if (strips > 0)
        fprintf(out, "<text x=\"%d\" y=\"%d\">epoch</text>", LEFT + PLOT + 8, STRIP - 5);
    draw_times(out, report->span, s.bottom);
    fputs("</svg></div>\n", out);
    free(bins);
    return true;
}

static const json_t *epoch_at(const emlio_report *report, const emlio_epoch_series *series,
                              size_t i, ptrdiff_t node)
{
    const json_t *epoch =
        json_array_get(json_object_get(report->document, "epochs"), series->items[i]);
    return node < 0 ? epoch : json_array_get(json_object_get(epoch, "nodes"), (size_t)node);
}

static double joules_of(const json_t *figures, const char *figure)
{
    return emlio_number_or_nan(json_object_get(figures, figure), "joules");
}

static void draw_bar(FILE *out, const json_t *figures, const char *number, double x, double width,
                     const scale *s)
{
    fprintf(out, "<g><title>epoch %s: %s", number,
            emlio_duration_text(emlio_number_or_nan(figures, "seconds")).text);
    for (int c = 0; c <= EMLIO_COMPONENTS; c++) {
        const char *key = emlio_total_figures[c][0];
        if (!isnan(joules_of(figures, key)))
            fprintf(out, "\n%s %s %s", emlio_total_figures[c][1],
                    emlio_metric_text(joules_of(figures, key), "J").text,
                    emlio_text_at(json_object_get(figures, key), "kind"));
    }
    double uncovered = emlio_number_or_nan(figures, "uncovered_seconds");
    if (uncovered > 0)
        fprintf(out, "\n%s uncovered", emlio_duration_text(uncovered).text);
    fputs("</title>", out);
    double below = 0;
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        const char *key = emlio_component_names[c];
        double joules = joules_of(figures, key);
        if (isnan(joules))
            continue;
        double y = height_of(s, below + joules);
        fprintf(out, "<rect class=\"%s %s\" x=\"%.2f\" y=\"%.1f\" width=\"%.2f\" height=\"%.1f\"/>",
                key, emlio_text_at(json_object_get(figures, key), "kind"), x - width / 2, y, width,
                height_of(s, below) - y);
        below += joules;
    }
    /* Otherwise a gap in the log would look like a saving. */
    if (uncovered > 0)
        fprintf(out, "<path class=\"short\" d=\"M%.1f %.1fh8l-4 -7z\"/>", x - 4,
                height_of(s, below) - 3);
    fputs("</g>", out);
}

static void draw_durations(FILE *out, const emlio_report *report, const emlio_epoch_series *series,
                           double longest, const scale *energy)
{
    double slot = (double)PLOT / (double)series->count;
    static const char *const names[] = {"s", "min", "h"};
    int power = (longest > 600) + (longest > 36000);
    double unit = pow(60, power);
    scale s = *energy;
    s.step = unit * round_step(fmax(longest, 1e-6) / unit / s.lines);
    for (int i = 0; i <= s.lines; i++)
        fprintf(out, "<text x=\"%d\" y=\"%.1f\">%g %s</text>", LEFT + PLOT + 8,
                height_of(&s, i * s.step) + 4, i * s.step / unit, names[power]);
    fputs("<polyline class=\"duration\" points=\"", out);
    for (int dots = 0; dots < 2; dots++) {
        for (size_t i = 0; i < series->count; i++) {
            double x = LEFT + slot * ((double)i + 0.5);
            double y =
                height_of(&s, emlio_number_or_nan(epoch_at(report, series, i, -1), "seconds"));
            if (dots)
                fprintf(out, "<circle class=\"dot\" cx=\"%.1f\" cy=\"%.1f\" r=\"%.1f\"/>", x, y,
                        fmin(4, slot / 4));
            else
                fprintf(out, "%.1f,%.1f ", x, y);
        }
        fputs(dots ? "" : "\"/>", out);
    }
}

void emlio_chart_epochs(FILE *out, const emlio_report *report, const emlio_epoch_series *series,
                        ptrdiff_t node)
{
    double most = 0, longest = 0, free_from = 0, slot = (double)PLOT / (double)series->count;
    for (size_t i = 0; i < series->count; i++) {
        most = fmax(most, joules_of(epoch_at(report, series, i, node), "total"));
        longest = fmax(longest, emlio_number_or_nan(epoch_at(report, series, i, -1), "seconds"));
    }
    scale s = scale_for(most, node < 0 ? 5 : 3, 12, node < 0 ? 220 : 110);
    begin_chart(out, s.bottom + FOOT, "Energy and duration of each epoch on",
                node < 0 ? "all nodes" : report->nodes.items[node].name);
    draw_grid(out, &s, "J");
    for (size_t i = 0; i < series->count; i++) {
        static const emlio_table_column column = {"", "epoch", EMLIO_CELL_EPOCH};
        emlio_short_text room;
        const char *number = emlio_table_cell(&column, epoch_at(report, series, i, -1), &room);
        double x = LEFT + slot * ((double)i + 0.5);
        draw_bar(out, epoch_at(report, series, i, node), number, x, fmin(slot * 0.76, 96), &s);
        if (x >= free_from) {
            fprintf(out, "<text class=\"mid\" x=\"%.1f\" y=\"%d\">%s</text>", x, s.bottom + 17,
                    number);
            free_from = x + 6 * DIGIT;
        }
    }
    draw_durations(out, report, series, longest, &s);
    fputs("</svg></div>\n", out);
}
