/* What the completion scripts of the shells have in common. */
#ifndef EMLIO_CLI_COMPLETION_H
#define EMLIO_CLI_COMPLETION_H

#include "cli/help.h"

/* A script is its head, a part for each command, and its tail. */
typedef struct cli_shell {
    const char *name, *head;
    cli_visitor *print_command;
    const char *tail;
} cli_shell;

extern const cli_shell cli_bash, cli_zsh, cli_fish;

/* A member of a group, or an action. */
typedef struct cli_word {
    char text[32], meaning[128];
} cli_word;

/* The words that may be a command's first argument, one at a time. False after the last. */
bool cli_first_word(const cli_command *command, size_t place, cli_word *word);

/* Whether the flag's value is a path. */
bool cli_takes_path(const cli_flag *flag);

/* With a space between them. Nothing if it has none. */
void cli_print_choices(const cli_flag *flag);

/* For the inside of single quotes, with a backslash before each of `special`. */
void cli_print_quoted(const char *text, const char *special);

#endif
