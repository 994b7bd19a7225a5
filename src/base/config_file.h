/* Files of `key = value` lines, as editors save them. A # begins a comment at the start of a line
 * or after a blank, outside quotes. */
#ifndef EMLIO_BASE_CONFIG_FILE_H
#define EMLIO_BASE_CONFIG_FILE_H

#include "base/bytes.h"
#include "base/error.h"

/* Gets a line that is not empty, less its comment and the blanks around it. It may change it. */
typedef emlio_status emlio_config_file_reader(void *context, char *line, size_t number,
                                              emlio_error *err);

/* `what` is for the message if it is over a mebibyte. Free `content` whatever happens. */
emlio_status emlio_config_file_load(const char *path, const char *what, emlio_bytes *content,
                                    emlio_error *err);

/* A failure is prefixed with `path` and its line. */
emlio_status emlio_config_file_walk(const char *path, emlio_span content,
                                    emlio_config_file_reader *read, void *context,
                                    emlio_error *err);

/* Loads the file and walks it. */
emlio_status emlio_config_file_read(const char *path, const char *what,
                                    emlio_config_file_reader *read, void *context,
                                    emlio_error *err);

/* Byte-order marks and no-break spaces cannot be seen, and would become part of a token. */
void emlio_blank_invisibles(char *text);

/* Cuts a line at its first =. `*value` loses its quotes, and is NULL if there is no =. */
char *emlio_config_file_split(char *line, char **value);

#endif
