/* Log lines and progress on standard error. Any thread may call these. */
#ifndef EMLIO_CLI_CONSOLE_H
#define EMLIO_CLI_CONSOLE_H

#include "emlio.h"

/* A bar on a terminal, otherwise a line now and then. Short work shows nothing. */
void cli_progress(const char *text, uint64_t done, uint64_t total, const char *unit);
void cli_progress_end(void);

/* Shows an event. It never asks to stop. */
bool cli_show_event(void *context, const emlio_event *event);

extern const emlio_watch cli_console;

#endif
