#include "cli/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/keyfile.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/console.h"
#include "rpc/url.h"

static const char blanks[] = " \t\r\n";

static emlio_status take_first_word(void *context, char *line, size_t number, emlio_error *err)
{
    (void)number;
    char **token = context;
    emlio_blank_invisibles(line);
    line += strspn(line, blanks);
    if (*token || !*line || *line == '#')
        return EMLIO_OK;
    return (*token = strndup(line, strcspn(line, blanks))) ? EMLIO_OK : emlio_fail_memory(err);
}

/* The first word that is not in a comment, so that a daemon's own token file will do. */
static emlio_status read_token(const char *path, char **token, emlio_error *err)
{
    emlio_bytes content = {0};
    emlio_status rc = emlio_keyfile_load(path, "a token file", &content, err);
    if (rc == EMLIO_OK)
        rc = emlio_keyfile_walk(path, emlio_bytes_span(&content), take_first_word, token, err);
    emlio_bytes_free(&content);
    return rc == EMLIO_OK && !*token ? emlio_fail(err, EMLIO_EINVAL, "%s holds no token", path)
                                     : rc;
}

emlio_status cli_client_token(const cli_client *client, char **token, emlio_error *err)
{
    *token = NULL;
    if (client->token_file)
        return read_token(client->token_file, token, err);
    const char *word = getenv("EMLIO_TOKEN");
    word = word ? word + strspn(word, blanks) : "";
    return !*word || (*token = strndup(word, strcspn(word, blanks))) ? EMLIO_OK
                                                                     : emlio_fail_memory(err);
}

static emlio_status client_options(const cli_client *client, emlio_strvec *options,
                                   emlio_error *err)
{
    char *token = NULL;
    emlio_status rc = client->token_file ? read_token(client->token_file, &token, err) : EMLIO_OK;
    const cli_setting settings[] = {{"token", token},
                                    {"ca_file", client->ca_file},
                                    {"timeout", client->timeout},
                                    {"partial", client->partial ? "true" : NULL},
                                    {"index_dir", client->index_dir},
                                    {"import_indexes", client->import},
                                    {"export_indexes", client->export},
                                    {"explain", client->explain ? "true" : NULL},
                                    {"check_counts", client->is_part ? "false" : NULL},
                                    {"salvage", client->salvage ? "true" : NULL},
                                    {"build_checksums", client->build_checksums ? "true" : NULL},
                                    {"build_crops", client->build_crops ? "true" : NULL}};
    if (rc == EMLIO_OK)
        rc = cli_options(settings, EMLIO_COUNT(settings), options, err);
    free(token);
    return rc;
}

emlio_status cli_client_open(const cli_client *client, emlio_dataset **dataset, emlio_error *err)
{
    emlio_strvec options = {0};
    emlio_status rc = client_options(client, &options, err);
    if (rc == EMLIO_OK)
        rc = emlio_dataset_open(client->sources, emlio_strvec_view(&options).items, &cli_console,
                                dataset, err);
    cli_progress_end();
    emlio_strvec_free(&options);
    return rc;
}

emlio_status cli_client_list(const cli_client *client, emlio_strvec *datasets, emlio_error *err)
{
    emlio_strvec options = {0};
    char *lines = NULL;
    emlio_status rc = client_options(client, &options, err);
    if (rc == EMLIO_OK)
        rc = emlio_daemon_datasets(client->sources[0], emlio_strvec_view(&options).items,
                                   &cli_console, &lines, err);
    for (char *rest = lines; rc == EMLIO_OK && rest && *rest;)
        if (!emlio_strvec_add(datasets, strsep(&rest, "\n")))
            rc = emlio_fail_memory(err);
    emlio_free(lines);
    emlio_strvec_free(&options);
    return rc;
}

emlio_status cli_client_expand_url(const cli_client *client, bool all, emlio_strvec *urls,
                                   emlio_strvec *names, emlio_error *err)
{
    const char *source = client->sources[0];
    emlio_urls parsed;
    emlio_status rc = emlio_urls_parse(source, &parsed, err);
    cli_client any = {client->sources, CLI_QUERY_TIMEOUT, client->token_file, client->ca_file,
                      .partial = true};
    if (rc == EMLIO_OK && !parsed.named)
        rc = cli_client_list(&any, names, err);
    emlio_urls_free(&parsed);
    if (rc != EMLIO_OK)
        return rc;
    if (!all && emlio_names_find(emlio_strvec_view(names), "default") >= 0)
        emlio_strvec_free(names);
    emlio_strvec_sort_unique(names);
    int hosts = (int)(strchrnul(strstr(source, "//") + 2, '/') - source);
    bool added = names->count > 0 || emlio_strvec_add(urls, source);
    for (size_t i = 0; i < names->count && added; i++)
        added =
            emlio_strvec_take(urls, emlio_text_format("%.*s/%s", hosts, source, names->items[i]));
    return added ? EMLIO_OK : emlio_fail_memory(err);
}
