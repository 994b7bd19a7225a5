/* Writes a report for people and spreadsheets. The caller checks the stream for errors. */
#ifndef EMLIO_REPORT_FORMATS_H
#define EMLIO_REPORT_FORMATS_H

#include <stdio.h>

#include "report/model.h"

void emlio_print_table(FILE *out, const json_t *document);
void emlio_print_csv(FILE *out, const json_t *document);

/* False if memory runs out. */
bool emlio_print_html(FILE *out, const emlio_report *report);

#endif
