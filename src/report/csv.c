/* The report as one table of RFC 4180, in which the first column says what each row is. */
#include "base/util.h"
#include "report/formats.h"
#include "report/tables.h"

/* A node's row within an epoch or a window takes the first of these from it. */
static const char *const plain[] = {"name",
                                    "role",
                                    "epoch",
                                    "start",
                                    "end",
                                    "whole",
                                    "samples",
                                    "count",
                                    "node",
                                    "pid",
                                    "bytes",
                                    "seconds",
                                    "uncovered_seconds",
                                    "cpu_seconds",
                                    "kwh",
                                    "co2e_grams",
                                    "joules_per_sample",
                                    "offset_seconds"};
enum {
    INHERITED = 8
};

static const char *const figures[] = {"cpu",     "dram",   "gpu",      "total",      "above_idle",
                                      "process", "loader", "training", "process_gpu"};

/* A spreadsheet runs what begins like a formula even within quotes, but not after an apostrophe. */
static void print_text(FILE *out, const char *text)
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

static void print_cell(FILE *out, const json_t *value)
{
    fputc(',', out);
    if (json_is_string(value))
        print_text(out, json_string_value(value));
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

static void print_row(FILE *out, const char *scope, const json_t *whole, const json_t *row)
{
    fputs(scope, out);
    print_cell(out, name_of(whole));
    for (size_t i = 1; i < EMLIO_COUNT(plain); i++)
        print_cell(out, json_object_get(i < INHERITED ? whole : row, plain[i]));
    for (size_t i = 0; i < EMLIO_COUNT(figures); i++) {
        print_cell(out, json_object_get(json_object_get(row, figures[i]), "joules"));
        print_cell(out, json_object_get(json_object_get(row, figures[i]), "kind"));
    }
    fputs("\r\n", out);
}

static void print_rows(FILE *out, const char *scope, const char *part_scope, const json_t *whole)
{
    const json_t *nodes = json_object_get(whole, "nodes");
    print_row(out, scope, whole, whole);
    for (size_t i = 0; part_scope && i < json_array_size(nodes); i++)
        print_row(out, part_scope, whole, json_array_get(nodes, i));
}

void emlio_print_csv(FILE *out, const json_t *document)
{
    static const char *const lists[][3] = {{"processes", "process", NULL},
                                           {"epochs", "epoch", "epoch_node"},
                                           {"windows", "window", "window_node"},
                                           {"batches", "batches", NULL},
                                           {"clock_offsets", "clock_offset", NULL}};
    fputs("scope", out);
    for (size_t i = 0; i < EMLIO_COUNT(plain); i++)
        fprintf(out, ",%s", plain[i]);
    for (size_t i = 0; i < EMLIO_COUNT(figures); i++)
        fprintf(out, ",%s_joules,%s_kind", figures[i], figures[i]);
    fputs("\r\n", out);
    print_rows(out, "total", "node", document);
    for (size_t i = 0; i < EMLIO_COUNT(lists); i++) {
        const json_t *rows = json_object_get(document, lists[i][0]);
        for (size_t j = 0; j < json_array_size(rows); j++)
            print_rows(out, lists[i][1], lists[i][2], json_array_get(rows, j));
    }
}
