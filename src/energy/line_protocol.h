/* Writes InfluxDB's line protocol. Names and keys are ours, and need no escaping; values may hold
 * any bytes. The order is begin, tags, at least one field, end. No I/O. */
#ifndef EMLIO_ENERGY_LINE_PROTOCOL_H
#define EMLIO_ENERGY_LINE_PROTOCOL_H

#include "base/bytes.h"

typedef struct emlio_line {
    emlio_bytes *out;
    bool has_fields;
} emlio_line;

emlio_line emlio_line_begin(emlio_bytes *out, const char *measurement);

/* An empty value is left out. Tags and texts are made printable, as by emlio_text_printable, and
 * cut at 4 KiB. A tag cannot hold a backslash at its end or before a comma, a space or an equals
 * sign, so there it becomes \x5c. */
void emlio_line_tag(emlio_line *line, const char *key, const char *value);

/* A number that is not finite is left out. Twelve digits are kept. */
void emlio_line_number(emlio_line *line, const char *key, double value);
void emlio_line_integer(emlio_line *line, const char *key, int64_t value);
void emlio_line_flag(emlio_line *line, const char *key, bool value);
void emlio_line_text(emlio_line *line, const char *key, const char *value);

/* `time` is in nanoseconds since 1970. */
void emlio_line_end(emlio_line *line, int64_t time);

uint64_t emlio_lines_count(emlio_span lines);

/* The lines at the front that fit in `size` bytes, or the first line if none does. */
emlio_span emlio_lines_front(emlio_span lines, size_t size);

/* `text` less whatever follows its last newline. */
emlio_span emlio_lines_whole(emlio_span text);

#endif
