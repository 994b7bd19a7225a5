/* Writes InfluxDB's line protocol. Names and keys are ours, and need no escaping; values may hold
 * any bytes. The order is begin, tags, at least one field, end. No I/O. */
#ifndef EMLIO_ENERGY_LINE_PROTOCOL_H
#define EMLIO_ENERGY_LINE_PROTOCOL_H

#include "base/bytes.h"

typedef struct emlio_lp_writer {
    emlio_bytes *out;
    bool has_fields;
} emlio_lp_writer;

emlio_lp_writer emlio_lp_begin(emlio_bytes *out, const char *measurement);

/* An empty value is left out. Tags and texts are made printable, as by emlio_text_printable, and
 * cut at 4 KiB. A tag cannot hold a backslash at its end or before a comma, a space or an equals
 * sign, so there it becomes \x5c. */
void emlio_lp_tag(emlio_lp_writer *line, const char *key, const char *value);

/* A number that is not finite is left out. Twelve digits are kept. */
void emlio_lp_number(emlio_lp_writer *line, const char *key, double value);
void emlio_lp_integer(emlio_lp_writer *line, const char *key, int64_t value);
void emlio_lp_flag(emlio_lp_writer *line, const char *key, bool value);
void emlio_lp_text(emlio_lp_writer *line, const char *key, const char *value);

/* `time` is in nanoseconds since 1970. */
void emlio_lp_end(emlio_lp_writer *line, int64_t time);

uint64_t emlio_lp_count(emlio_span lines);

/* The lines at the front that fit in `size` bytes, or the first line if none does. */
emlio_span emlio_lp_front(emlio_span lines, size_t size);

/* `text` less whatever follows its last newline. */
emlio_span emlio_lp_whole(emlio_span text);

#endif
