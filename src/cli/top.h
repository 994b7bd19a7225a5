/* What the parts of `emlio top` share. */
#ifndef EMLIO_CLI_TOP_H
#define EMLIO_CLI_TOP_H

#include <stddef.h>

#include "base/jansson_io.h"

/* One daemon's row of `top --json`: the rates between two of its statistics. Without `before`, or
 * after a restart, they are those since it started. NULL if memory runs out. */
json_t *cli_top_rates(const char *address, const json_t *before, const json_t *now);

/* Prints such rows as tables. Clients are left out so that they take at most `height` lines. */
void cli_top_print(const json_t *daemons, size_t height);

#endif
