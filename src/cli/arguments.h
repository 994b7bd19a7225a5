/* A command's flags in their final form: for parsing, and for whatever describes the command. */
#ifndef EMLIO_CLI_ARGUMENTS_H
#define EMLIO_CLI_ARGUMENTS_H

#include <stdio.h>

#include "cli/cli.h"

typedef struct cli_resolved_flag {
    const emlio_option *table;
    emlio_option row;  /* with the command's changes */
    char name[32];     /* with its dashes */
    const char *value; /* its value's name; NULL for a switch */
    bool negated;      /* a switch that sets false */
} cli_resolved_flag;

typedef struct cli_flags {
    size_t count;
    cli_resolved_flag items[EMLIO_MAX_OPTIONS];
} cli_flags;

void cli_resolve_flags(const cli_command *command, cli_flags *flags);

static inline bool cli_repeats(const emlio_option *row)
{
    return row->type == EMLIO_OPTION_TEXTS || row->type == EMLIO_OPTION_PATHS;
}

/* Such as N or FILE. */
const char *cli_value_name(const emlio_option *row);

/* argv[0] is the command's name. EMLIO_END if help is wanted. Free `call` whatever happens. */
emlio_status cli_parse(const cli_command *command, int argc, char **argv, cli_call *call,
                       emlio_error *err);
void cli_call_free(cli_call *call);

/* The rest is in help.c. */

typedef struct cli_text {
    char text[256];
} cli_text;

/* The flag's help, with its choices and its default. */
cli_text cli_flag_help(const cli_resolved_flag *flag);

/* "run" for `emlio energy run`. */
const char *cli_last_word(const cli_command *command);

void cli_print_help(const cli_command *command, FILE *out);

/* Shows `command` to the visitor, and then every command under it. A group has no flags. */
typedef void cli_visitor(const cli_command *command, const cli_flags *flags);
void cli_visit(const cli_command *command, cli_visitor *visitor);

#endif
