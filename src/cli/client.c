#include "cli/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/config_file.h"
#include "base/text.h"
#include "cli/console.h"
#include "dataset/source_options.h"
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

emlio_status cli_client_token(const cli_call *call, char **token, emlio_error *err)
{
    *token = NULL;
    if (!call->token_file) {
        const char *word = emlio_text_variable("EMLIO_TOKEN", "");
        word += strspn(word, blanks);
        *token = *word ? strndup(word, strcspn(word, blanks)) : NULL;
        return *word && !*token ? emlio_fail_memory(err) : EMLIO_OK;
    }
    /* The first word that is not in a comment, so that a daemon's own token file will do. */
    emlio_status rc =
        emlio_config_file_read(call->token_file, "a token file", take_first_word, token, err);
    if (rc == EMLIO_OK && !*token)
        return emlio_fail(err, EMLIO_EINVAL, "%s holds no token", call->token_file);
    return rc;
}

/* The library reads $EMLIO_TOKEN by itself. */
static emlio_status add_token(cli_call *call, emlio_error *err)
{
    char *token = NULL;
    emlio_status rc = call->token_file ? cli_client_token(call, &token, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = cli_add_option(call, emlio_dataset_option_table, "token", token, err);
    free(token);
    return rc;
}

emlio_status cli_client_check_out(const cli_call *call, const char *out, emlio_error *err)
{
    return emlio_sources_check_outside(call->operands, "--out", out, err);
}

emlio_status cli_client_open(cli_call *call, emlio_dataset **dataset, emlio_error *err)
{
    emlio_status rc = add_token(call, err);
    if (rc == EMLIO_OK)
        rc = emlio_dataset_open(call->operands, cli_options(call, emlio_dataset_option_table),
                                &cli_console, dataset, err);
    cli_progress_end();
    return rc;
}

emlio_status cli_client_list(cli_call *call, const char *url, emlio_strvec *names, emlio_error *err)
{
    char *lines = NULL;
    emlio_status rc = add_token(call, err);
    if (rc == EMLIO_OK)
        rc = emlio_daemon_datasets(url, cli_options(call, emlio_dataset_option_table), &cli_console,
                                   &lines, err);
    for (char *rest = lines; rc == EMLIO_OK && rest && *rest;)
        if (!emlio_strvec_add(names, strsep(&rest, "\n")))
            rc = emlio_fail_memory(err);
    emlio_free(lines);
    return rc;
}

emlio_status cli_client_expand_url(cli_call *call, const char *url, bool all, emlio_strvec *urls,
                                   emlio_strvec *names, emlio_error *err)
{
    emlio_urls parsed;
    emlio_status rc = emlio_urls_parse(url, &parsed, err);
    if (rc == EMLIO_OK)
        rc = cli_add_option(call, emlio_dataset_option_table, "timeout", CLI_QUERY_TIMEOUT, err);
    if (rc == EMLIO_OK)
        rc = cli_add_option(call, emlio_dataset_option_table, "partial", "true", err);
    if (rc == EMLIO_OK && !parsed.named)
        rc = cli_client_list(call, url, names, err);
    emlio_urls_free(&parsed);
    if (rc != EMLIO_OK)
        return rc;
    if (!all && emlio_names_find(emlio_strvec_view(names), "default") >= 0)
        emlio_strvec_free(names);
    emlio_strvec_sort_unique(names);
    int hosts = (int)(strchrnul(strstr(url, "//") + 2, '/') - url);
    bool added = names->count > 0 || emlio_strvec_add(urls, url);
    for (size_t i = 0; i < names->count && added; i++)
        added = emlio_strvec_take(urls, emlio_text_format("%.*s/%s", hosts, url, names->items[i]));
    return added ? EMLIO_OK : emlio_fail_memory(err);
}
