/* What the commands that open a source have in common. The sources are the call's operands. */
#ifndef EMLIO_CLI_CLIENT_H
#define EMLIO_CLI_CLIENT_H

#include "cli/cli.h"
#include "loader/options.h"

/* Someone who asks a question is not waiting for a daemon to come back, as a training job is. */
#define CLI_QUERY_TIMEOUT "5s"

/* clang-format off */
#define CLI_COMMON_FLAG(...) {.table = cli_common_options, .key = __VA_ARGS__}
#define CLI_DATASET_FLAG(...) {.table = emlio_dataset_option_table, .key = __VA_ARGS__}
#define CLI_LOADER_FLAG(...) {.table = emlio_loader_option_table, .key = __VA_ARGS__}
/* clang-format on */

/* `timeout` is the default of --timeout, or NULL for the library's. */
#define CLI_CLIENT_FLAGS(timeout)                                                                  \
    CLI_COMMON_FLAG("json"), CLI_DATASET_FLAG("timeout", .initial = (timeout)),                    \
        CLI_COMMON_FLAG("token_file"), CLI_DATASET_FLAG("ca_file"), CLI_DATASET_FLAG("index_dir")

static inline const char *cli_client_ca_file(const cli_call *call)
{
    return cli_value(call, emlio_dataset_option_table, "ca_file");
}

/* From --token-file or $EMLIO_TOKEN, for free(); NULL if there is none. */
emlio_status cli_client_token(const cli_call *call, char **token, emlio_error *err);

/* EMLIO_EINVAL if `out` lies within a source. It would be read as a part of that, by a second run
 * and by everyone else. */
emlio_status cli_client_check_out(const cli_call *call, const char *out, emlio_error *err);

/* Shows progress and warnings meanwhile. */
emlio_status cli_client_open(cli_call *call, emlio_dataset **dataset, emlio_error *err);

/* Adds the names of the datasets that the daemons at `url` offer. */
emlio_status cli_client_list(cli_call *call, const char *url, emlio_strvec *names,
                             emlio_error *err);

/* The URL of each dataset that an emlio:// URL stands for: itself, or if it names none and the
 * daemon has no `default` or you want `all`, each that the daemon offers. `names` is then theirs,
 * and otherwise stays empty. */
emlio_status cli_client_expand_url(cli_call *call, const char *url, bool all, emlio_strvec *urls,
                                   emlio_strvec *names, emlio_error *err);

#endif
