/* The report for a terminal, and as CSV. Its names are printable already. */
#include "base/util.h"
#include "report/render.h"

enum {
    MAX_COLUMN_WIDTH = 48 /* a longer name pushes only its own row out of line */
};

static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

/* Without a row, the titles. */
static void print_table_row(FILE *out, const emlio_table *table, const json_t *row,
                            const int *widths)
{
    int owed = 0;
    for (size_t i = 0; table->columns[i].title; i++) {
        const emlio_table_column *column = &table->columns[i];
        emlio_short_text room;
        const char *text = row ? emlio_table_cell(column, row, &room) : column->title;
        int slack = EMLIO_MAX(widths[i] - width_of(text), 0);
        bool left = column->type <= EMLIO_CELL_TIMESTAMP;
        fprintf(out, "%*s%s", owed + 2 + (left ? 0 : slack), "", text);
        owed = left ? slack : 0;
    }
    fputc('\n', out);
}

static void print_table(FILE *out, const emlio_table *table, const json_t *document)
{
    int widths[EMLIO_TABLE_COLUMNS] = {0};
    for (size_t i = 0; table->columns[i].title; i++) {
        widths[i] = width_of(table->columns[i].title);
        emlio_table_cursor cursor = {0};
        for (const json_t *row; (row = emlio_table_next(table, document, &cursor));) {
            emlio_short_text room;
            int width = width_of(emlio_table_cell(&table->columns[i], row, &room));
            widths[i] = EMLIO_CLAMP(width, widths[i], MAX_COLUMN_WIDTH);
        }
    }
    fprintf(out, "\n%s\n", table->title);
    print_table_row(out, table, NULL, widths);
    emlio_table_cursor cursor = {0};
    for (const json_t *row; (row = emlio_table_next(table, document, &cursor));)
        print_table_row(out, table, row, widths);
}

static void print_totals(FILE *out, const json_t *document)
{
    fprintf(out, "%-12s %s to %s (%s)\n", "Time", emlio_text_at(document, "start"),
            emlio_text_at(document, "end"),
            emlio_duration_text(emlio_number_or_nan(document, "seconds")).text);
    for (size_t i = 0; emlio_total_figures[i][0]; i++) {
        const json_t *figure = json_object_get(document, emlio_total_figures[i][0]);
        double joules = emlio_number_or_nan(figure, "joules");
        fprintf(out, "%-12s ", emlio_total_figures[i][1]);
        if (!isnan(joules))
            fprintf(out, "%s ", emlio_metric_text(joules, "J").text);
        fprintf(out, "%s: %s\n", emlio_text_at(figure, "kind"), emlio_text_at(figure, "reason"));
    }
    const char *kind = emlio_text_at(json_object_get(document, "total"), "kind");
    double kwh = emlio_number_or_nan(document, "kwh");
    double grams = emlio_number_or_nan(document, "co2e_grams");
    if (!isnan(kwh))
        fprintf(out, "%-12s %s %s\n", "Electricity", emlio_decimal_text(kwh, "kWh").text, kind);
    if (!isnan(grams))
        fprintf(out, "%-12s %s at %g g/kWh\n", "CO2e", emlio_metric_text(grams, "g").text,
                emlio_number_or_nan(document, "intensity"));
    size_t place = 0;
    for (const char *remedy; (remedy = emlio_next_remedy(document, &place));)
        fprintf(out, "%-12s %s\n", "Remedy", remedy);
}

void emlio_print_table(FILE *out, const json_t *document)
{
    print_totals(out, document);
    for (const emlio_table *table = emlio_tables; table->title; table++)
        if (json_array_size(json_object_get(document, table->key)) > 0)
            print_table(out, table, document);
    fprintf(out, "\n%s\n", emlio_table_legend);
}

/* A node's row within an epoch or a window takes the first of these from it. */
/* clang-format off */
static const char *const csv_columns[] = {
    "name", "role", "epoch", "start", "end", "whole", "samples", "count", /* the inherited ones */
    "node", "pid", "bytes", "seconds", "uncovered_seconds", "cpu_seconds", "kwh", "co2e_grams",
    "joules_per_sample", "offset_seconds"};
/* clang-format on */
enum {
    INHERITED = 8
};

static const char *const csv_figures[] = {
    "cpu", "dram", "gpu", "total", "above_idle", "process", "loader", "training", "process_gpu"};

/* A spreadsheet runs what begins like a formula even within quotes, but not after an apostrophe. */
static void print_csv_text(FILE *out, const char *text)
{
    char first = text[strspn(text, " ")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    fputc('"', out);
}

static void print_csv_cell(FILE *out, const json_t *value)
{
    fputc(',', out);
    if (json_is_string(value))
        print_csv_text(out, json_string_value(value));
    else if (json_is_integer(value))
        fprintf(out, "%lld", (long long)json_integer_value(value));
    else if (json_is_real(value))
        fprintf(out, "%.8g", json_real_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "true" : "false", out);
}

static const json_t *name_of(const json_t *row)
{
    static const char *const keys[] = {"name", "label", "program", "kind"};
    const json_t *name = NULL;
    for (size_t i = 0; i < EMLIO_COUNT(keys) && !name; i++)
        name = json_object_get(row, keys[i]);
    return name;
}

static void print_csv_row(FILE *out, const char *scope, const json_t *whole, const json_t *row)
{
    fputs(scope, out);
    print_csv_cell(out, name_of(whole));
    for (size_t i = 1; i < EMLIO_COUNT(csv_columns); i++)
        print_csv_cell(out, json_object_get(i < INHERITED ? whole : row, csv_columns[i]));
    for (size_t i = 0; i < EMLIO_COUNT(csv_figures); i++) {
        print_csv_cell(out, json_object_get(json_object_get(row, csv_figures[i]), "joules"));
        print_csv_cell(out, json_object_get(json_object_get(row, csv_figures[i]), "kind"));
    }
    fputs("\r\n", out);
}

static void print_csv_rows(FILE *out, const char *scope, const char *part_scope,
                           const json_t *whole)
{
    const json_t *nodes = json_object_get(whole, "nodes");
    print_csv_row(out, scope, whole, whole);
    for (size_t i = 0; part_scope && i < json_array_size(nodes); i++)
        print_csv_row(out, part_scope, whole, json_array_get(nodes, i));
}

/* One table of RFC 4180, in which the first column says what each row is. */
void emlio_print_csv(FILE *out, const json_t *document)
{
    static const char *const lists[][3] = {{"processes", "process", NULL},
                                           {"epochs", "epoch", "epoch_node"},
                                           {"windows", "window", "window_node"},
                                           {"batches", "batches", NULL},
                                           {"clock_offsets", "clock_offset", NULL}};
    fputs("scope", out);
    for (size_t i = 0; i < EMLIO_COUNT(csv_columns); i++)
        fprintf(out, ",%s", csv_columns[i]);
    for (size_t i = 0; i < EMLIO_COUNT(csv_figures); i++)
        fprintf(out, ",%s_joules,%s_kind", csv_figures[i], csv_figures[i]);
    fputs("\r\n", out);
    print_csv_rows(out, "total", "node", document);
    for (size_t i = 0; i < EMLIO_COUNT(lists); i++) {
        const json_t *rows = json_object_get(document, lists[i][0]);
        for (size_t j = 0; j < json_array_size(rows); j++)
            print_csv_rows(out, lists[i][1], lists[i][2], json_array_get(rows, j));
    }
}
