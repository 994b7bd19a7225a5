/* Results on standard output. Bytes of a name that are not printable UTF-8 appear as \xNN. */
#ifndef EMLIO_CLI_OUTPUT_H
#define EMLIO_CLI_OUTPUT_H

#include "base/jansson_io.h"

/* One line of a two-column table. */
void cli_row(const char *label, const char *format, ...) EMLIO_PRINTF(2, 3);

/* A row of names; of a long list, only its two ends. */
void cli_row_of_names(const char *label, emlio_names names);

typedef struct cli_size {
    char text[16];
} cli_size;

/* Such as "1.5 GiB". */
cli_size cli_size_of(double bytes);

/* Such as "1.5 kJ". */
cli_size cli_joules_of(double joules);

/* NULL when memory runs out. */
json_t *cli_json_names(emlio_names names);

/* Parses and frees the JSON that the library returned. NULL for NULL, or if memory runs out. */
json_t *cli_take_json(char *text);

/* Prints and releases `value`. NULL means that memory ran out while it was built. */
emlio_status cli_print_json_as(json_t *value, size_t style, emlio_error *err);
#define cli_print_json(value, err) cli_print_json_as(value, JSON_INDENT(2), err)

#endif
