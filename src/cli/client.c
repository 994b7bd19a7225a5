#include "cli/client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/console.h"

/* The first word that is not in a comment, so that a daemon's own token file will do. */
static emlio_status read_token(const char *path, char **token, emlio_error *err)
{
    static const char blanks[] = " \t\r\n";
    FILE *file = fopen(path, "re");
    if (!file)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", path);
    char *line = NULL;
    const char *word = NULL;
    for (size_t capacity = 0; !word && getline(&line, &capacity, file) >= 0;) {
        word = line + strspn(line, blanks);
        if (*word == '\0' || *word == '#')
            word = NULL;
    }
    emlio_status rc = EMLIO_OK;
    if (word) {
        *token = strndup(word, strcspn(word, blanks));
        rc = *token ? EMLIO_OK : emlio_fail_memory(err);
    } else if (ferror(file)) {
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s", path);
    } else {
        rc = emlio_fail(err, EMLIO_EINVAL, "%s holds no token", path);
    }
    free(line);
    fclose(file);
    return rc;
}

emlio_status cli_client_open(const cli_client *client, emlio_dataset **dataset, emlio_error *err)
{
    char *token = NULL;
    emlio_status rc = client->token_file ? read_token(client->token_file, &token, err) : EMLIO_OK;
    if (rc != EMLIO_OK)
        return rc;

    const cli_setting settings[] = {
        {"token", token}, {"timeout", client->timeout}, {"index_dir", client->index_dir}};
    emlio_strings options = {0};
    rc = cli_options(settings, EMLIO_COUNT(settings), &options, err);
    if (rc == EMLIO_OK)
        rc = emlio_dataset_open(client->sources, emlio_strings_view(&options).items, &cli_console,
                                dataset, err);
    cli_progress_end();
    emlio_strings_free(&options);
    free(token);
    return rc;
}
