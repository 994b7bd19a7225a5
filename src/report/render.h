/* Writes a report for people and spreadsheets. The caller checks the stream for errors. */
#ifndef EMLIO_REPORT_RENDER_H
#define EMLIO_REPORT_RENDER_H

#include <stdio.h>

#include "base/jansson_io.h"
#include "report/model.h"

void emlio_print_table(FILE *out, const json_t *document);
void emlio_print_csv(FILE *out, const json_t *document);

/* False if memory runs out. */
bool emlio_print_html(FILE *out, const emlio_report *report);

/* tables.c has the tables that the terminal and the page both show, and their numbers' forms. */

typedef struct emlio_table_column {
    const char *title, *key;
    enum emlio_cell_type {
        EMLIO_CELL_TEXT, /* this and the next two are aligned to the left */
        EMLIO_CELL_NODE,
        EMLIO_CELL_TIMESTAMP,
        EMLIO_CELL_COUNT,
        EMLIO_CELL_EPOCH,
        EMLIO_CELL_BYTES,
        EMLIO_CELL_SECONDS,
        EMLIO_CELL_FIGURE,
        EMLIO_CELL_JOULES, /* these two are of the same kind as the row's total */
        EMLIO_CELL_WATTS,
    } type;
} emlio_table_column;

enum {
    EMLIO_TABLE_COLUMNS = 14
};

typedef struct emlio_table {
    const char *title, *key;
    emlio_table_column columns[EMLIO_TABLE_COLUMNS]; /* until one without a title */
} emlio_table;

/* Until one without a title. */
extern const emlio_table emlio_tables[];

/* What the signs in the cells mean. */
extern const char emlio_table_legend[];

/* The figures of the totals, each as its key and its title, until NULL. */
extern const char *const emlio_total_figures[][2];

/* Where a walk over a table's rows has got to. All zeros is the start. */
typedef struct emlio_table_cursor {
    size_t row, part;
} emlio_table_cursor;

/* The next row, or NULL. In a report of a few nodes, their rows follow each epoch's or window's,
 * and `cursor->part` is then above 1. */
const json_t *emlio_table_next(const emlio_table *table, const json_t *document,
                               emlio_table_cursor *cursor);

/* Borrowed from the row or from `room`. */
const char *emlio_table_cell(const emlio_table_column *column, const json_t *row,
                             emlio_short_text *room);

/* Such as "1.52 kJ", "2 h 05 min", "0.0132 kWh". */
emlio_short_text emlio_metric_text(double value, const char *unit);
emlio_short_text emlio_duration_text(double seconds);
emlio_short_text emlio_decimal_text(double value, const char *unit);

/* NAN where the object has none. */
static inline double emlio_number_or_nan(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* The document's remedies, each once. `*place` starts at 0. NULL after the last. */
const char *emlio_next_remedy(const json_t *document, size_t *place);

/* charts.c draws the page's charts, as inline SVG. Their classes and patterns are in html.c. */

/* The epochs of one source and role, as places in the report's list. */
typedef EMLIO_VEC(size_t) emlio_epoch_series;

/* Text that is safe within an element or a quoted attribute. */
void emlio_print_escaped(FILE *out, const char *text);

/* One node's power over time, under a strip of epochs for each of the first few series. False if
 * memory runs out. */
bool emlio_chart_power(FILE *out, const emlio_report *report, const emlio_node_group *node,
                       const emlio_epoch_series *series, size_t series_count);

/* Stacked bars with a line for the duration. `node` is a place among the nodes, or -1 for all. */
void emlio_chart_epochs(FILE *out, const emlio_report *report, const emlio_epoch_series *series,
                        ptrdiff_t node);

#endif
