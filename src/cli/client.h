/* What the subcommands that open a source have in common. */
#ifndef EMLIO_CLI_CLIENT_H
#define EMLIO_CLI_CLIENT_H

#include "cli/cli.h"

typedef struct cli_client {
    const char *const *sources;
    const char *timeout, *token_file, *ca_file, *index_dir;
    const char *import, *export; /* files of indexes */
    bool json, salvage, build_crops, build_checksums;
    bool explain;
    bool is_part; /* of a dataset whose other shards lie elsewhere */
    bool partial; /* the daemons that answer will do */
} cli_client;

/* Someone who asks a question is not waiting for a daemon to come back, as a training job is. */
#define CLI_QUERY_TIMEOUT "5s"

#define CLI_INDEX_DIR_FLAG(target)                                                                 \
    CLI_TEXT("--index-dir", target, "DIR", "where indexes are kept (default $EMLIO_INDEX_DIR)")

#define CLI_TOKEN_FILE_FLAG(client)                                                                \
    CLI_TEXT("--token-file", &(client)->token_file, "FILE",                                        \
             "use the first token in it (default $EMLIO_TOKEN)")

#define CLI_CA_FILE_FLAG(client)                                                                   \
    CLI_TEXT("--ca-file", &(client)->ca_file, "FILE",                                              \
             "whom to trust for emlios:// (default $EMLIO_CA_FILE)")

#define CLI_CLIENT_FLAGS(client, default_timeout)                                                  \
    CLI_SWITCH("--json", &(client)->json, "print the result as JSON"),                             \
        CLI_TEXT("--timeout", &(client)->timeout, "TIME",                                          \
                 "give up after this long without progress (default " default_timeout ")"),        \
        CLI_TOKEN_FILE_FLAG(client), CLI_CA_FILE_FLAG(client),                                     \
        CLI_INDEX_DIR_FLAG(&(client)->index_dir)

/* From --token-file or $EMLIO_TOKEN, for free(); NULL if there is none. */
emlio_status cli_client_token(const cli_client *client, char **token, emlio_error *err);

/* The URL of each dataset that an emlio:// URL stands for: itself, or if it names none and the
 * daemon has no `default` or you want `all`, each that the daemon offers. `names` is then theirs,
 * and otherwise stays empty. */
emlio_status cli_client_expand_url(const cli_client *client, bool all, emlio_strvec *urls,
                                   emlio_strvec *names, emlio_error *err);

/* Shows progress and warnings meanwhile. */
emlio_status cli_client_open(const cli_client *client, emlio_dataset **dataset, emlio_error *err);

/* Adds the names of the datasets of the daemons that are the first source. */
emlio_status cli_client_list(const cli_client *client, emlio_strvec *datasets, emlio_error *err);

#endif
