/* The report as one page. It has no scripts and names no other file, and its policy tells the
 * browser to allow neither. */
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "report/render.h"

enum {
    MAX_ROWS_UNFOLDED = 24
};

#define TITLE "<title>Energy report</title>\n<style>\n"
#define DOCTYPE "<!DOCTYPE html>\n"

static const char head[] = DOCTYPE
    "<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n" TITLE
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2129;--soft:#5c6675;"
    "--line:#e0e4ea;--band:#c9d0da;--cpu:#2f76c4;--dram:#e9a020;--gpu:#2aa583;--warn:#8a5300;"
    "--warned:#fdf2dc}\n"
    "@media (prefers-color-scheme:dark){:root{--page:#11151a;--card:#1a2028;--ink:#e7ebf0;"
    "--soft:#9aa5b4;--line:#2d3641;--band:#465262;--cpu:#4f94e0;--dram:#e8ac45;--gpu:#35b592;"
    "--warn:#f2c572;--warned:#382c14}}\n"
    "body{margin:0;background:var(--page);color:var(--ink);font:15px/1.45 system-ui,sans-serif;"
    "print-color-adjust:exact}\n"
    "main{max-width:1080px;margin:auto;padding:28px 20px 48px}\n"
    "h1{font-size:26px;margin:0}h2{font-size:18px;margin:32px 0 6px}h3{font-size:15px;margin:0 0 "
    "8px}\n"
    "h3,td,li,p{overflow-wrap:anywhere}p{margin:4px 0 10px;color:var(--soft)}\n"
    "small{font-size:13px;font-weight:400;color:var(--soft)}h3 small{margin-left:10px}\n"
    ".card{background:var(--card);border:1px solid var(--line);border-radius:10px;"
    "padding:14px 16px;margin:10px 0;break-inside:avoid}\n"
    ".tiles{display:grid;grid-template-columns:repeat(auto-fit,minmax(180px,1fr));gap:0 10px}\n"
    ".tiles b{display:block;font-size:25px;font-weight:600}\n"
    ".warnings{background:var(--warned);color:var(--warn);padding-left:34px}\n"
    ".badge{font-size:12px;font-weight:500;padding:1px 8px;border-radius:9px;white-space:nowrap;"
    "background:var(--line);color:var(--soft)}\n"
    ".badge.estimated{background:var(--warned);color:var(--warn)}\n"
    ".scroll{overflow-x:auto}.scroll svg{display:block;width:100%;min-width:720px}\n"
    "table{border-collapse:collapse;width:100%;font-size:13.5px;font-variant-numeric:tabular-nums}"
    "\n"
    "th,td{padding:5px 8px;text-align:right;white-space:nowrap;vertical-align:top}\n"
    "th{color:var(--soft);font-weight:500}tr+tr{border-top:1px solid var(--line)}\n"
    ".left{text-align:left}td.name{white-space:normal;min-width:6em;max-width:22em}\n"
    ".why{white-space:normal;width:100%;color:var(--soft)}tr.part{border:0;color:var(--soft)}\n"
    "summary{cursor:pointer;color:var(--soft)}details h3{margin-top:14px}\n"
    ".key{white-space:nowrap;margin-right:14px}.key svg{width:22px;height:11px;margin-right:5px}\n"
    "svg text{font-size:11.5px;fill:var(--soft)}.mid{text-anchor:middle}.end{text-anchor:end}\n"
    "svg .over{fill:var(--ink);font-size:10.5px;pointer-events:none}\n"
    ".grid{stroke:var(--line)}.edge{stroke:var(--ink);opacity:.3}.gap{fill:var(--line);opacity:.45}"
    "\n"
    ".epoch{fill:var(--line)}.odd{fill:var(--band)}.hatch{fill:var(--card);opacity:.55}\n"
    ".cpu{fill:var(--cpu)}.dram{fill:var(--dram)}.gpu{fill:var(--gpu)}.plain{fill:var(--soft)}\n"
    ".cpu.estimated{fill:url(#cpu)}.dram.estimated{fill:url(#dram)}.gpu.estimated{fill:url(#gpu)}"
    ".plain.estimated{fill:url(#plain)}\n"
    ".duration{fill:none;stroke:var(--ink);stroke-width:1.5;stroke-dasharray:5 3}"
    ".short{fill:var(--warn)}.dot{fill:var(--ink);stroke:var(--card)}\n"
    "</style></head><body><main>\n";

static void print_patterns(FILE *out)
{
    static const char *const names[] = {"cpu", "dram", "gpu", "plain"};
    fputs("<svg width=\"0\" height=\"0\" style=\"position:absolute\" aria-hidden=\"true\">", out);
    for (size_t i = 0; i < EMLIO_COUNT(names); i++)
        fprintf(out,
                "<pattern id=\"%s\" width=\"6\" height=\"6\" patternUnits=\"userSpaceOnUse\" "
                "patternTransform=\"rotate(45)\"><rect class=\"%s\" width=\"6\" height=\"6\"/>"
                "<rect class=\"hatch\" width=\"2\" height=\"6\"/></pattern>",
                names[i], names[i]);
    fputs("</svg>\n", out);
}

static void print_within(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    emlio_print_escaped(out, text);
    fputs(after, out);
}

static void print_badge(FILE *out, const json_t *figures, const char *figure)
{
    const char *kind = emlio_text_at(json_object_get(figures, figure), "kind");
    fprintf(out, " <span class=\"badge %s\">%s</span>", kind, kind);
}

static void print_keys(FILE *out, bool with_duration)
{
    static const char *const keys[][2] = {{"cpu", "CPU"},
                                          {"dram", "DRAM"},
                                          {"gpu", "GPU"},
                                          {"plain estimated", "estimated, at least in part"}};
    fputs("<p>", out);
    for (size_t i = 0; i < EMLIO_COUNT(keys); i++)
        fprintf(out,
                "<span class=\"key\"><svg><rect class=\"%s\" width=\"22\" height=\"11\" "
                "rx=\"2\"/></svg>%s</span> ",
                keys[i][0], keys[i][1]);
    fputs(with_duration
              ? "<span class=\"key\"><svg><path class=\"duration\" d=\"M0 6h22\"/></svg>"
                "duration, on the right</span> <span class=\"key\"><svg><path class=\"short\" "
                "d=\"M12 10h10l-5 -9z\"/></svg>some time has no data</span></p>\n"
              : "<small>Times are UTC.</small></p>\n",
          out);
}

static void begin_tile(FILE *out, const char *title, double value,
                       emlio_short_text (*format)(double, const char *), const char *unit)
{
    fprintf(out, "<div class=\"card\"><small>%s</small><b>%s</b>", title,
            isnan(value) ? "&ndash;" : format(value, unit).text);
}

static void print_tiles(FILE *out, const json_t *document)
{
    const char *const figures[][2] = {{"total", "Energy"}, {"above_idle", "Above idle"}};
    fputs("<div class=\"tiles\">", out);
    for (size_t i = 0; i < 2; i++) {
        double joules = emlio_number_or_nan(json_object_get(document, figures[i][0]), "joules");
        begin_tile(out, figures[i][1], joules, emlio_metric_text, "J");
        print_badge(out, document, figures[i][0]);
        fputs("</div>", out);
    }
    begin_tile(out, "Electricity", emlio_number_or_nan(document, "kwh"), emlio_decimal_text, "kWh");
    print_badge(out, document, "total");
    fputs("</div>", out);
    begin_tile(out, "CO2e", emlio_number_or_nan(document, "co2e_grams"), emlio_metric_text, "g");
    double intensity = emlio_number_or_nan(document, "intensity");
    if (isnan(intensity))
        fputs("<small>needs --intensity</small>", out);
    else
        fprintf(out, "<small>at %g g/kWh</small>", intensity);
    fputs("</div></div>\n", out);
}

static void print_totals(FILE *out, const emlio_report *report)
{
    const json_t *document = report->document, *warnings = json_object_get(document, "warnings");
    fprintf(out,
            "<h1>Energy report</h1>\n<p>%.19sZ to %.19sZ &middot; %s &middot; %zu node%s</p>\n",
            emlio_text_at(document, "start"), emlio_text_at(document, "end"),
            emlio_duration_text(emlio_number_or_nan(document, "seconds")).text, report->nodes.count,
            report->nodes.count == 1 ? "" : "s");
    if (json_array_size(warnings) > 0) {
        fputs("<ul class=\"card warnings\">", out);
        for (size_t i = 0; i < json_array_size(warnings); i++)
            print_within(out, "<li>", json_string_value(json_array_get(warnings, i)), "</li>\n");
        fputs("</ul>\n", out);
    }
    print_tiles(out, document);
    fputs("<div class=\"card scroll\"><table>", out);
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        const json_t *figure = json_object_get(document, emlio_component_names[c]);
        double joules = emlio_number_or_nan(figure, "joules");
        fprintf(out, "<tr><th class=\"left\">%s</th><td>%s</td><td class=\"left\">",
                emlio_total_figures[c][1],
                isnan(joules) ? "" : emlio_metric_text(joules, "J").text);
        print_badge(out, document, emlio_component_names[c]);
        print_within(out, "</td><td class=\"left why\">", emlio_text_at(figure, "reason"),
                     "</td></tr>\n");
    }
    size_t place = 0;
    for (const char *remedy; (remedy = emlio_next_remedy(document, &place));)
        print_within(out, "<tr><th class=\"left\">Remedy</th><td class=\"left why\" colspan=\"3\">",
                     remedy, "</td></tr>\n");
    fputs("</table></div>\n", out);
}

static bool print_power(FILE *out, const emlio_report *report, const emlio_epoch_series *series,
                        size_t series_count)
{
    fputs("<h2>Power over time</h2>\n", out);
    print_keys(out, false);
    for (size_t i = 0; i < report->nodes.count; i++) {
        const json_t *node = json_array_get(json_object_get(report->document, "nodes"), i);
        double joules = emlio_number_or_nan(json_object_get(node, "total"), "joules");
        print_within(out, "<div class=\"card\"><h3><bdi>", report->nodes.items[i].name, "</bdi>");
        if (!isnan(joules))
            fprintf(out, "<small>%s, at a mean of %s</small>", emlio_metric_text(joules, "J").text,
                    emlio_metric_text(emlio_number_or_nan(node, "watts"), "W").text);
        print_badge(out, node, "total");
        fputs("</h3>\n", out);
        if (!emlio_chart_power(out, report, &report->nodes.items[i], series, series_count))
            return false;
        fputs("</div>\n", out);
    }
    return true;
}

static const emlio_event_series *event_series_of(const emlio_report *report, size_t epoch)
{
    return report->epochs.items[epoch].leader->events;
}

static void print_series(FILE *out, const emlio_report *report, const emlio_epoch_series *series)
{
    const emlio_event_series *events = event_series_of(report, series->items[0]);
    print_within(out, "<div class=\"card\"><h3><bdi>", events->label, "</bdi>");
    print_within(out, "<small>", events->role, ", ");
    fprintf(out, "%zu epoch%s%s</small></h3>\n", series->count, series->count == 1 ? "" : "s",
            report->nodes.count > 1 ? ", all nodes together" : "");
    emlio_chart_epochs(out, report, series, -1);
    if (report->nodes.count > 1) {
        fputs("<details><summary>Each node</summary>\n", out);
        for (size_t i = 0; i < report->nodes.count; i++) {
            print_within(out, "<h3>", report->nodes.items[i].name, "</h3>\n");
            emlio_chart_epochs(out, report, series, (ptrdiff_t)i);
        }
        fputs("</details>", out);
    }
    fputs("</div>\n", out);
}

static void print_table(FILE *out, const emlio_table *table, const json_t *document)
{
    size_t rows = 0;
    for (emlio_table_cursor cursor = {0}; emlio_table_next(table, document, &cursor);)
        rows++;
    if (rows == 0)
        return;
    fprintf(out, "<h2>%s</h2>\n<div class=\"card\">", table->title);
    if (rows > MAX_ROWS_UNFOLDED)
        fprintf(out, "<details><summary>%zu rows</summary>", rows);
    fputs("<div class=\"scroll\"><table><tr>", out);
    for (const emlio_table_column *column = table->columns; column->title; column++)
        fprintf(out, "<th%s>%s</th>", column->type <= EMLIO_CELL_TIMESTAMP ? " class=\"left\"" : "",
                column->title);
    emlio_table_cursor cursor = {0};
    for (const json_t *row; (row = emlio_table_next(table, document, &cursor));) {
        fputs(cursor.part > 1 ? "</tr>\n<tr class=\"part\">" : "</tr>\n<tr>", out);
        for (const emlio_table_column *column = table->columns; column->title; column++) {
            emlio_short_text room;
            const char *text = emlio_table_cell(column, row, &room);
            const char *left =
                strlen(text) > 32 ? "<td class=\"left name\">" : "<td class=\"left\">";
            print_within(out, column->type > EMLIO_CELL_TIMESTAMP ? "<td>" : left, text, "</td>");
        }
    }
    fprintf(out, "</tr></table></div>%s</div>\n", rows > MAX_ROWS_UNFOLDED ? "</details>" : "");
}

/* `series` has room for one for each epoch. */
static bool find_series(const emlio_report *report, emlio_epoch_series *series, size_t *count)
{
    for (size_t epoch = 0; epoch < report->epochs.count; epoch++) {
        const emlio_event_series *events = event_series_of(report, epoch);
        emlio_epoch_series *own = series;
        for (; own->count > 0; own++) {
            const emlio_event_series *other = event_series_of(report, own->items[0]);
            if (other->label == events->label && other->role == events->role)
                break;
        }
        *count += own->count == 0;
        if (!EMLIO_VEC_PUSH(own, epoch))
            return false;
    }
    return true;
}

bool emlio_print_html(FILE *out, const emlio_report *report)
{
    emlio_epoch_series *series = calloc(report->epochs.count + 1, sizeof *series);
    size_t count = 0;
    bool ok = series && find_series(report, series, &count);
    fputs(head, out);
    print_patterns(out);
    print_totals(out, report);
    if (ok && count > 0) {
        fputs("<h2>Energy for each epoch</h2>\n", out);
        print_keys(out, true);
    }
    for (size_t i = 0; ok && i < count; i++)
        print_series(out, report, &series[i]);
    ok = ok && print_power(out, report, series, count);
    for (const emlio_table *table = emlio_tables; table->title; table++)
        print_table(out, table, report->document);
    fprintf(out,
            "<p><small>%s. Made by EMLIO " EMLIO_VERSION ".</small></p>\n</main></body></html>\n",
            emlio_table_legend);
    for (size_t i = 0; i < count; i++)
        free(series[i].items);
    free(series);
    return ok;
}

static bool is_page(emlio_span start)
{
    const char *text = (const char *)start.data;
    return emlio_text_starts(text, DOCTYPE) && strstr(text, TITLE ":root{color-scheme:");
}

const emlio_file_kind emlio_report_page_kind = {"an energy report's page", is_page};
