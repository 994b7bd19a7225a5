/* How a command is declared, and what it is given when it runs. Each flag is a row of an option
 * table (base/options.h): one of the command's own, or one of the library call that it makes. */
#ifndef EMLIO_CLI_CLI_H
#define EMLIO_CLI_CLI_H

#include <signal.h>

#include "base/options.h"

/* Makes flags of a table's rows. The key cache_dir becomes --cache-dir, and a bool that is true by
 * default, such as crops, becomes --no-crops. A later entry for a row replaces an earlier one. */
typedef struct cli_flag {
    const emlio_option *table;
    const char *key;                           /* NULL for every row */
    const char *name, *value, *initial, *help; /* where the flag differs from its row */
    bool hidden;                               /* no flag: only `initial` is passed on, if set */
} cli_flag;

/* A parsed command line. Its values have been checked against their rows. */
typedef struct cli_call {
    const char *const *operands; /* NULL-terminated */
    bool json, json_log;
    const char *token_file, *config;
    struct {
        const emlio_option *table;
        emlio_strvec options; /* "key=value" */
    } lists[4];
    emlio_strvec words; /* what the operands point into */
} cli_call;

/* The options that are members of a cli_call: json, log_format, token_file and config. */
extern const emlio_option cli_common_options[];

typedef struct cli_command {
    const char *name, *summary;
    const char *usage; /* what follows the name */
    enum {
        CLI_SOME_OPERANDS,
        CLI_ONE_OPERAND,
        CLI_NO_OPERANDS
    } operands;
    const char *needs; /* what the operands are, if not sources */
    /* Paragraphs for --help. Where the usage starts with ACTION, its indented lines list the
     * actions, each with its meaning after two spaces. */
    const char *about;
    const char *example;
    const cli_flag *flags; /* until one without a table; may be NULL */
    /* EMLIO_EINVAL is a wrong call. */
    emlio_status (*run)(cli_call *call, emlio_error *err);
    /* A group has these, up to a NULL, in place of `run`. Their names start with its own. */
    const struct cli_command *const *members;
} cli_command;

extern const cli_command cli_emlio; /* the group of all, whose name is empty */
extern const cli_command cli_serve, cli_info, cli_show, cli_index, cli_verify, cli_pack, cli_read,
    cli_plan, cli_energy, cli_push, cli_simulate, cli_cache, cli_mount, cli_top, cli_manual,
    cli_completion;

/* The options that were given for a table, as the library takes them. Valid until one is added. */
const char *const *cli_options(const cli_call *call, const emlio_option *table);

/* The last value that was given for a row, or NULL. */
const char *cli_value(const cli_call *call, const emlio_option *table, const char *key);

/* Does nothing if `value` is NULL. */
emlio_status cli_add_option(cli_call *call, const emlio_option *table, const char *key,
                            const char *value, emlio_error *err);

static inline emlio_status cli_read_options(const cli_call *call, const emlio_option *table,
                                            void *values, emlio_error *err)
{
    return emlio_options_read(table, cli_options(call, table), values, err);
}

/* The usual soft limit of 1,024 exists for select(), and is less than many datasets' shards. */
void cli_raise_descriptor_limit(void);

/* Blocks SIGTERM and SIGINT for good, so that a second one does not spoil a clean stop. Returns
 * them, to be waited for. */
sigset_t cli_block_stop_signals(void);

/* Serves a daemon's /metrics, in Prometheus's format, and /healthz, on a thread of their own. It
 * logs the address that it has bound. Stop it before the server; that accepts NULL. */
typedef struct MHD_Daemon cli_metrics;
emlio_status cli_metrics_start(const char *listen, emlio_server *server, cli_metrics **metrics,
                               emlio_error *err);
void cli_metrics_stop(cli_metrics *metrics);

#endif
