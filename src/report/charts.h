/* The page's charts, as inline SVG. Their classes and patterns are defined in html.c. */
#ifndef EMLIO_REPORT_CHARTS_H
#define EMLIO_REPORT_CHARTS_H

#include <stdio.h>

#include "report/model.h"

/* The epochs of one source and role, as places in the report's list. */
typedef struct emlio_epoch_series {
    size_t *epochs;
    size_t count;
} emlio_epoch_series;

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
