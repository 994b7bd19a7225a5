/* A report over energy logs (docs/reference/energy-report.md). It is read once, and can then be
 * given in several formats. One thread at a time. */
#ifndef EMLIO_REPORT_REPORT_H
#define EMLIO_REPORT_REPORT_H

#include "base/atomic_file.h"
#include "base/options.h"

typedef struct emlio_report emlio_report;

typedef enum emlio_report_format {
    EMLIO_REPORT_TABLE,
    EMLIO_REPORT_JSON,
    EMLIO_REPORT_CSV,
    EMLIO_REPORT_HTML,
} emlio_report_format;

/* What EMLIO_REPORT_HTML gives. */
extern const emlio_file_kind emlio_report_page_kind;

typedef struct emlio_report_settings {
    const char *start, *end, *intensity; /* as users write them, or NULL */
    emlio_report_format format;
} emlio_report_settings;

extern const emlio_option emlio_report_option_table[];

/* `sinks` ends with NULL. The watch is given the report's warnings. */
emlio_status emlio_report_open(const char *const *sinks, const emlio_report_settings *settings,
                               const emlio_watch *watch, emlio_report **report, emlio_error *err);

/* `*text` is for free(). */
emlio_status emlio_report_render(const emlio_report *report, emlio_report_format format,
                                 char **text, emlio_error *err);

/* Accepts NULL. */
void emlio_report_free(emlio_report *report);

#endif
