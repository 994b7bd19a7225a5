/* Whatever describes the commands does so from their own tables: --help, the manual, completions.
 */
#ifndef EMLIO_CLI_HELP_H
#define EMLIO_CLI_HELP_H

#include <stdio.h>

#include "cli/cli.h"

/* The flags last only for the call. A group has none. */
typedef void cli_visitor(const cli_command *command, const cli_flag *flags, size_t flag_count);

/* Shows `command` to the visitor, and then every command under it. */
void cli_visit(const cli_command *command, cli_visitor *visitor);

/* What cli_parse does on --help: prints it, or during a visit calls the visitor. */
void cli_help(const cli_command *command, const cli_flag *flags, size_t flag_count);

void cli_help_group(const cli_command *group, FILE *out);

/* "run" for `emlio energy run`. */
const char *cli_last_word(const cli_command *command);

/* "emlio NAME USAGE", with [OPTION]... where it has any. */
typedef struct cli_synopsis {
    char text[256];
} cli_synopsis;

cli_synopsis cli_synopsis_of(const cli_command *command);

#endif
