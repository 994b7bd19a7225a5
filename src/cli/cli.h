/* The subcommands, and how they read their arguments. */
#ifndef EMLIO_CLI_CLI_H
#define EMLIO_CLI_CLI_H

#include "base/options.h"
#include "base/strvec.h"

typedef struct cli_command {
    const char *name, *summary;
    const char *usage; /* what follows the name */
    const char *needs; /* what its arguments are, if not sources */
    /* Paragraphs for --help. Where the usage starts with ACTION, its indented lines list the
     * actions, each with its meaning after two spaces. */
    const char *about;
    const char *example;
    /* argv[0] is the name. EMLIO_EINVAL is a wrong call; EMLIO_END means that help was shown.
     * It must have no effect before it has called cli_parse. */
    emlio_status (*run)(int argc, char **argv, emlio_error *err);
    /* A group has these, up to a NULL, in place of `run`. Their names start with its own. */
    const struct cli_command *const *members;
} cli_command;

extern const cli_command cli_emlio; /* the group of all, whose name is empty */
extern const cli_command cli_manual, cli_completion;
extern const cli_command cli_serve, cli_info, cli_index, cli_verify, cli_pack, cli_read, cli_plan,
    cli_energy, cli_push, cli_simulate, cli_cache, cli_mount, cli_top;

typedef struct cli_flag {
    emlio_option option; /* the key is the flag, with its dashes */
    const char *value;   /* its name in --help; NULL for a switch, which sets a bool */
    const char *help;
} cli_flag;

#define CLI_SWITCH(flag, target_, help)                                                            \
    ((cli_flag){{.key = (flag), .type = EMLIO_OPTION_BOOL, .target = (target_)}, NULL, help})
#define CLI_TEXT(flag, target_, value, help)                                                       \
    ((cli_flag){{.key = (flag), .type = EMLIO_OPTION_TEXT, .target = (target_)}, value, help})
#define CLI_INT(flag, target, min, max, help)                                                      \
    ((cli_flag){{flag, EMLIO_OPTION_INT, target, min, max, .choices = NULL}, "N", help})

/* Sets the flags' targets. `*sources` becomes the other arguments: at least one, then a NULL.
 * Without `sources`, there must be none. */
emlio_status cli_parse(const cli_command *command, const cli_flag *flags, size_t flag_count,
                       int argc, char **argv, const char *const **sources, emlio_error *err);

/* An option for the library, which is left out if its value is NULL. */
typedef struct cli_setting {
    const char *key, *value;
} cli_setting;

/* Adds "key=value" strings to `options`, which is yours to free whatever happens. */
emlio_status cli_options(const cli_setting *settings, size_t count, emlio_strvec *options,
                         emlio_error *err);

#endif
