/* The report for a terminal. Its names are printable already. */
#include "base/util.h"
#include "report/formats.h"
#include "report/tables.h"

enum {
    WIDEST_COLUMN = 48 /* a longer name pushes only its own row out of line */
};

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

/* Without a row, the titles. */
static void print_row(FILE *out, const emlio_report_table *sheet, const json_t *row,
                      const int *widths)
{
    int owed = 0;
    for (size_t i = 0; sheet->columns[i].title; i++) {
        const emlio_report_table_column *column = &sheet->columns[i];
        emlio_short_text room;
        const char *text = row ? emlio_report_table_cell(column, row, &room) : column->title;
        int slack = EMLIO_MAX(widths[i] - width_of(text), 0);
        bool left = column->type <= EMLIO_CELL_TIMESTAMP;
        fprintf(out, "%*s%s", owed + 2 + (left ? 0 : slack), "", text);
        owed = left ? slack : 0;
    }
    fputc('\n', out);
}

static void print_sheet(FILE *out, const emlio_report_table *sheet, const json_t *document)
{
    int widths[EMLIO_REPORT_TABLE_COLUMNS] = {0};
    for (size_t i = 0; sheet->columns[i].title; i++) {
        widths[i] = width_of(sheet->columns[i].title);
        emlio_report_table_cursor cursor = {0};
        for (const json_t *row; (row = emlio_report_table_next(sheet, document, &cursor));) {
            emlio_short_text room;
            int width = width_of(emlio_report_table_cell(&sheet->columns[i], row, &room));
            widths[i] = EMLIO_CLAMP(width, widths[i], WIDEST_COLUMN);
        }
    }
    fprintf(out, "\n%s\n", sheet->title);
    print_row(out, sheet, NULL, widths);
    emlio_report_table_cursor cursor = {0};
    for (const json_t *row; (row = emlio_report_table_next(sheet, document, &cursor));)
        print_row(out, sheet, row, widths);
}

static void print_totals(FILE *out, const json_t *document)
{
    fprintf(out, "%-12s %s to %s (%s)\n", "Time", emlio_json_text(document, "start"),
            emlio_json_text(document, "end"),
            emlio_duration_text(emlio_json_number(document, "seconds")).text);
    for (size_t i = 0; emlio_total_figures[i][0]; i++) {
        const json_t *figure = json_object_get(document, emlio_total_figures[i][0]);
        double joules = emlio_json_number(figure, "joules");
        fprintf(out, "%-12s ", emlio_total_figures[i][1]);
        if (!isnan(joules))
            fprintf(out, "%s ", emlio_metric_text(joules, "J").text);
        fprintf(out, "%s: %s\n", emlio_json_text(figure, "kind"),
                emlio_json_text(figure, "reason"));
    }
    const char *kind = emlio_json_text(json_object_get(document, "total"), "kind");
    double kwh = emlio_json_number(document, "kwh");
    double grams = emlio_json_number(document, "co2e_grams");
    if (!isnan(kwh))
        fprintf(out, "%-12s %s %s\n", "Electricity", emlio_decimal_text(kwh, "kWh").text, kind);
    if (!isnan(grams))
        fprintf(out, "%-12s %s at %g g/kWh\n", "CO2e", emlio_metric_text(grams, "g").text,
                emlio_json_number(document, "intensity"));
    size_t place = 0;
    for (const char *remedy; (remedy = emlio_next_remedy(document, &place));)
        fprintf(out, "%-12s %s\n", "Remedy", remedy);
}

void emlio_print_table(FILE *out, const json_t *document)
{
    print_totals(out, document);
    for (const emlio_report_table *sheet = emlio_report_tables; sheet->title; sheet++)
        if (json_array_size(json_object_get(document, sheet->key)) > 0)
            print_sheet(out, sheet, document);
    fprintf(out, "\n%s\n", emlio_report_table_legend);
}
