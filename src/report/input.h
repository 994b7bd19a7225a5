/* Reads sinks into a log, a piece at a time. Damaged lines are left out, with a warning. */
#ifndef EMLIO_REPORT_INPUT_H
#define EMLIO_REPORT_INPUT_H

#include "report/log.h"

/* "-" is standard input. */
emlio_status emlio_log_read_file(emlio_log *log, const char *path, const emlio_watch *watch,
                                 emlio_error *err);

emlio_status emlio_log_read_database(emlio_log *log, const char *url, const emlio_watch *watch,
                                     emlio_error *err);

#endif
