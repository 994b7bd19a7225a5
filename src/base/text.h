/* Small string helpers. */
#ifndef EMLIO_BASE_TEXT_H
#define EMLIO_BASE_TEXT_H

#include "base/bytes.h"
#include "base/error.h"

/* Copies `text` as one line of valid UTF-8, cut to fit. Control characters, those that change the
 * direction of writing, and stray bytes become \xNN, so that a name cannot forge a log line or
 * steer a terminal. */
void emlio_text_printable(char *out, size_t capacity, const char *text);

/* A new string for free(), or NULL. */
char *emlio_text_format(const char *format, ...) EMLIO_PRINTF(1, 2);

/* "folder/name" as a new string; just the one if the other is empty. */
char *emlio_text_join_path(const char *folder, const char *name);

/* Appends `length` bytes of text such that glob() takes none of them as special. */
void emlio_text_add_glob_literal(emlio_bytes *pattern, const char *text, size_t length);

/* The part after the last slash. */
const char *emlio_text_basename(const char *path);

/* The length of a path less the slashes at its end. The root keeps its one. */
size_t emlio_text_path_length(const char *path);

/* Cuts off the blanks at its end, and returns what follows those at its start. */
char *emlio_text_trim(char *text);

bool emlio_text_starts(const char *text, const char *prefix);

/* Whether `text` ends, in any case, with one of the NULL-terminated `suffixes`. */
bool emlio_text_ends_any(const char *text, const char *const *suffixes);

/* An environment variable, or `fallback` if it is unset or empty. */
const char *emlio_text_variable(const char *name, const char *fallback);

#endif
