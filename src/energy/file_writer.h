/* Adds a backlog's lines to a file that other processes may be adding to. One thread at a time. */
#ifndef EMLIO_ENERGY_FILE_WRITER_H
#define EMLIO_ENERGY_FILE_WRITER_H

#include "base/atomic_file.h"
#include "energy/line_buffer.h"

/* The only kind of file that is added to. */
extern const emlio_file_kind emlio_energy_log_kind;

typedef struct emlio_appender emlio_appender;

/* Creates the file if need be. It may also be a pipe or a terminal. */
emlio_status emlio_appender_open(const char *path, emlio_line_buffer *backlog,
                                 emlio_appender **appender, emlio_error *err);

/* Accepts NULL. */
void emlio_appender_close(emlio_appender *appender);

/* What the file does not take stays in the backlog. It blocks for as long as the disk does. */
void emlio_appender_deliver(emlio_appender *appender);

#endif
