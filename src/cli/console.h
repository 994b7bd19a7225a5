/* Log lines and progress on standard error. Any thread may call these. */
#ifndef EMLIO_CLI_CONSOLE_H
#define EMLIO_CLI_CONSOLE_H

#include "emlio.h"

/* From now on each line is an object of JSON. Call it before there are other threads. */
void cli_log_as_json(void);

/* From now on, lines that standard error has no room for are counted and dropped. As above. */
void cli_log_without_waiting(void);

/* A bar on a terminal, otherwise a line now and then. Short work shows nothing. */
void cli_progress(const char *text, uint64_t done, uint64_t total, const char *unit);
void cli_progress_end(void);

/* Shows an event, and never asks to stop. `context` names what progress counts, if not shards. */
bool cli_show_event(void *context, const emlio_event *event);

/* A command's last message. `hint` is left out of JSON. */
void cli_show_failure(const char *message, const char *hint);

extern const emlio_watch cli_console;

#endif
