/* --config: a command's flags and datasets in a file (docs/reference/daemon.md). */
#ifndef EMLIO_CLI_CONFIG_H
#define EMLIO_CLI_CONFIG_H

#include "cli/cli.h"

/* Copies `argv` to `words`, which is yours to free whatever happens. If it has a --config, what
 * that file says is put in front as arguments, so that the real ones have the last word. */
emlio_status cli_config_expand(const cli_flag *flags, size_t flag_count, int argc, char **argv,
                               emlio_strvec *words, emlio_error *err);

#endif
