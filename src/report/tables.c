#include "report/render.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

enum {
    MAX_NODES_LISTED = 4
};

/* clang-format off */
#define COMPONENTS \
    {"CPU", "cpu", EMLIO_CELL_FIGURE}, {"DRAM", "dram", EMLIO_CELL_FIGURE}, \
    {"GPU", "gpu", EMLIO_CELL_FIGURE}, {"Total", "total", EMLIO_CELL_FIGURE}
/* clang-format on */

const emlio_table emlio_tables[] = {
    {"Nodes",
     "nodes",
     {{"Node", "node", EMLIO_CELL_TEXT},
      COMPONENTS,
      {"Above idle", "above_idle", EMLIO_CELL_FIGURE},
      {"Mean power", "watts", EMLIO_CELL_WATTS},
      {"CPU time", "cpu_seconds", EMLIO_CELL_SECONDS},
      {"Uncovered", "uncovered_seconds", EMLIO_CELL_SECONDS}}},
    {"Processes",
     "processes",
     {{"Node", "node", EMLIO_CELL_TEXT},
      {"Program", "program", EMLIO_CELL_TEXT},
      {"Pid", "pid", EMLIO_CELL_COUNT},
      {"Start (UTC)", "start", EMLIO_CELL_TIMESTAMP},
      {"Duration", "seconds", EMLIO_CELL_SECONDS},
      {"Process", "process", EMLIO_CELL_FIGURE},
      {"Loader", "loader", EMLIO_CELL_FIGURE},
      {"Training", "training", EMLIO_CELL_FIGURE},
      {"GPU", "process_gpu", EMLIO_CELL_FIGURE}}},
    {"Epochs",
     "epochs",
     {{"Epoch", "epoch", EMLIO_CELL_EPOCH},
      {"Source", "label", EMLIO_CELL_TEXT},
      {"Role", "role", EMLIO_CELL_TEXT},
      {"Node", "node", EMLIO_CELL_NODE},
      {"Duration", "seconds", EMLIO_CELL_SECONDS},
      {"Samples", "samples", EMLIO_CELL_COUNT},
      COMPONENTS,
      {"Per sample", "joules_per_sample", EMLIO_CELL_JOULES},
      {"Uncovered", "uncovered_seconds", EMLIO_CELL_SECONDS}}},
    {"Windows",
     "windows",
     {{"Name", "name", EMLIO_CELL_TEXT},
      {"Count", "count", EMLIO_CELL_EPOCH},
      {"Node", "node", EMLIO_CELL_NODE},
      {"Duration", "seconds", EMLIO_CELL_SECONDS},
      COMPONENTS,
      {"Above idle", "above_idle", EMLIO_CELL_FIGURE},
      {"Uncovered", "uncovered_seconds", EMLIO_CELL_SECONDS}}},
    {"Batches",
     "batches",
     {{"Node", "node", EMLIO_CELL_TEXT},
      {"Role", "role", EMLIO_CELL_TEXT},
      {"Event", "kind", EMLIO_CELL_TEXT},
      {"Count", "count", EMLIO_CELL_COUNT},
      {"Samples", "samples", EMLIO_CELL_COUNT},
      {"Bytes", "bytes", EMLIO_CELL_BYTES}}},
    {"Clock offsets",
     "clock_offsets",
     {{"Node", "node", EMLIO_CELL_TEXT},
      {"Source", "label", EMLIO_CELL_TEXT},
      {"Readings", "count", EMLIO_CELL_COUNT},
      {"Farthest", "offset_seconds", EMLIO_CELL_SECONDS}}},
    {0},
};

const char emlio_table_legend[] =
    "~ estimated, - unavailable, * cut by the range or never ended; other figures are measured";

const char *const emlio_total_figures[][2] = {{"cpu", "CPU"},
                                              {"dram", "DRAM"},
                                              {"gpu", "GPU"},
                                              {"total", "Total"},
                                              {"above_idle", "Above idle"},
                                              {NULL, NULL}};

const json_t *emlio_table_next(const emlio_table *table, const json_t *document,
                               emlio_table_cursor *cursor)
{
    const json_t *rows = json_object_get(document, table->key);
    const json_t *nodes = json_object_get(json_array_get(rows, cursor->row), "nodes");
    size_t count = json_array_size(nodes);
    if (cursor->part > (count > 1 && count <= MAX_NODES_LISTED ? count : 0))
        *cursor = (emlio_table_cursor){cursor->row + 1, 0};
    return cursor->part++ == 0 ? json_array_get(rows, cursor->row)
                               : json_array_get(nodes, cursor->part - 2);
}

/* Three digits, or all of those before the point. */
emlio_short_text emlio_decimal_text(double value, const char *unit)
{
    emlio_short_text text;
    int decimals = value == 0 ? 0 : 2 - (int)floor(log10(fabs(value) * 1.0005));
    snprintf(text.text, sizeof text.text, "%.*f %s", EMLIO_CLAMP(decimals, 0, 12), value, unit);
    return text;
}

emlio_short_text emlio_metric_text(double value, const char *unit)
{
    static const char *const prefixes[] = {"u", "m", "", "k", "M", "G", "T"};
    size_t place = 2;
    for (; value != 0 && fabs(value) < 0.9995 && place > 0; place--)
        value *= 1000;
    for (; fabs(value) >= 999.5 && place + 1 < EMLIO_COUNT(prefixes); place++)
        value /= 1000;
    char prefixed[16];
    snprintf(prefixed, sizeof prefixed, "%s%s", prefixes[place], unit);
    return emlio_decimal_text(value, prefixed);
}

emlio_short_text emlio_duration_text(double seconds)
{
    if (seconds < 599.5 || seconds > 1e15)
        return fabs(seconds) < 1 ? emlio_metric_text(seconds, "s")
                                 : emlio_decimal_text(seconds, "s");
    emlio_short_text text;
    long long whole = llround(seconds), minutes = llround(seconds / 60);
    if (whole < 3600)
        snprintf(text.text, sizeof text.text, "%lld min %02lld s", whole / 60, whole % 60);
    else
        snprintf(text.text, sizeof text.text, "%lld h %02lld min", minutes / 60, minutes % 60);
    return text;
}

static emlio_short_text size_text(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < EMLIO_COUNT(units); unit++)
        bytes /= 1024;
    return emlio_decimal_text(bytes, units[unit]);
}

static bool is_estimated(const json_t *row, const char *figure)
{
    return strcmp(emlio_text_at(json_object_get(row, figure), "kind"), "estimated") == 0;
}

static const char *energy_cell(double value, const char *unit, bool estimated,
                               emlio_short_text *room)
{
    if (isnan(value))
        return "-";
    snprintf(room->text, sizeof room->text, "%s%.40s", estimated ? "~" : "",
             emlio_metric_text(value, unit).text);
    return room->text;
}

const char *emlio_table_cell(const emlio_table_column *column, const json_t *row,
                             emlio_short_text *room)
{
    const json_t *value = json_object_get(row, column->key);
    if (!value)
        return column->type == EMLIO_CELL_NODE ? "all" : "";
    if (json_is_null(value))
        return "-";
    double number = json_number_value(value);
    switch (column->type) {
    case EMLIO_CELL_TEXT:
    case EMLIO_CELL_NODE:
        return json_string_value(value);
    case EMLIO_CELL_TIMESTAMP:
        snprintf(room->text, sizeof room->text, "%.10s %.8s", json_string_value(value),
                 json_string_value(value) + strlen("2000-01-01T"));
        break;
    case EMLIO_CELL_COUNT:
    case EMLIO_CELL_EPOCH: {
        bool cut = column->type == EMLIO_CELL_EPOCH && json_is_false(json_object_get(row, "whole"));
        snprintf(room->text, sizeof room->text, "%s%lld", cut ? "*" : "",
                 (long long)json_integer_value(value));
        break;
    }
    case EMLIO_CELL_BYTES:
        *room = size_text(number);
        break;
    case EMLIO_CELL_SECONDS:
        *room = emlio_duration_text(number);
        break;
    case EMLIO_CELL_FIGURE:
        return energy_cell(emlio_number_or_nan(value, "joules"), "J",
                           is_estimated(row, column->key), room);
    case EMLIO_CELL_JOULES:
    case EMLIO_CELL_WATTS:
        return energy_cell(number, column->type == EMLIO_CELL_WATTS ? "W" : "J",
                           is_estimated(row, "total"), room);
    }
    return room->text;
}

static const char *remedy_at(const json_t *document, size_t place)
{
    return emlio_text_at(json_object_get(document, emlio_total_figures[place][0]), "remedy");
}

const char *emlio_next_remedy(const json_t *document, size_t *place)
{
    while (emlio_total_figures[*place][0]) {
        const char *remedy = remedy_at(document, *place);
        size_t first = 0;
        while (strcmp(remedy_at(document, first), remedy) != 0)
            first++;
        if (first == (*place)++ && *remedy)
            return remedy;
    }
    return NULL;
}
