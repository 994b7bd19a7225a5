/* A report's findings, and the JSON that every format is made from. No I/O. */
#ifndef EMLIO_REPORT_MODEL_H
#define EMLIO_REPORT_MODEL_H

#include "report/report.h"
#include "report/timeline.h"

struct emlio_report {
    emlio_log log;
    double intensity;      /* NAN if none was given */
    emlio_timespan extent; /* from the first tick in the range to the last */
    emlio_node_group all, *nodes;
    size_t node_count;
    emlio_periods epochs, windows;
    json_t *document; /* its nodes, epochs and windows are in the order of those above */
};

/* Adds to the log's warnings. NULL if memory runs out. */
json_t *emlio_report_document(emlio_report *report);

/* Parts of it. */
json_t *emlio_report_batches(const emlio_log *log);
json_t *emlio_report_offsets(emlio_log *log, const emlio_periods *epochs);

#endif
