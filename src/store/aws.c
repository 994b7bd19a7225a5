#include "store/aws.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/unicode.h"
#include "base/util.h"

enum {
    KEY,
    SECRET,
    TOKEN,
    REGION,
    ENDPOINT,
    INDIRECT, /* any of the ways to get a key that need another service or program */
    SETTINGS
};

typedef struct profile {
    bool found;
    char *values[SETTINGS];
} profile;

static bool note_setting(profile *into, const char *name, const char *value)
{
    static const struct {
        const char *name;
        int place;
    } known[] = {{"aws_access_key_id", KEY},      {"aws_secret_access_key", SECRET},
                 {"aws_session_token", TOKEN},    {"region", REGION},
                 {"endpoint_url", ENDPOINT},      {"role_arn", INDIRECT},
                 {"sso_session", INDIRECT},       {"sso_start_url", INDIRECT},
                 {"credential_process", INDIRECT}};
    for (size_t i = 0; i < EMLIO_COUNT(known); i++) {
        if (!*value || strcasecmp(name, known[i].name) != 0)
            continue;
        char **place = &into->values[known[i].place];
        free(*place);
        return (*place = strdup(known[i].place == INDIRECT ? name : value)) != NULL;
    }
    return true;
}

/* The config file says [profile NAME] for all but the default; the other says [NAME]. */
static bool is_section(char *title, const char *name)
{
    title[strcspn(title, "]")] = '\0';
    title = emlio_text_trim(title);
    if (emlio_text_starts(title, "profile "))
        title = emlio_text_trim(title + strlen("profile "));
    return strcmp(title, name) == 0;
}

/* A file that cannot be opened has no profiles. False if memory runs out. */
static bool read_profile(const char *file_variable, const char *usual, const char *name,
                         profile *into)
{
    const char *chosen = emlio_text_variable(file_variable, usual);
    char *path = emlio_text_starts(chosen, "~/")
                     ? emlio_text_join_path(emlio_text_variable("HOME", "/"), chosen + strlen("~/"))
                     : strdup(chosen);
    FILE *file = path ? fopen(path, "re") : NULL;
    bool kept = path != NULL, inside = false;
    char *line = NULL;
    for (size_t capacity = 0; file && kept && getline(&line, &capacity, file) >= 0;) {
        char *text = emlio_text_trim(line + (emlio_text_starts(line, EMLIO_UTF8_BOM) ? 3 : 0));
        char *value = strpbrk(text, "=:");
        if (*text == '[') {
            inside = is_section(text + 1, name);
            into->found |= inside;
        } else if (inside && value) {
            *value++ = '\0';
            kept = note_setting(into, emlio_text_trim(text), emlio_text_trim(value));
        }
    }
    if (file)
        fclose(file);
    free(line);
    free(path);
    return kept;
}

static bool copy(char **to, const char *text)
{
    return !text || (*to = strdup(text)) != NULL;
}

static emlio_status choose(emlio_aws *aws, const char *name, const profile *credentials,
                           const profile *config, emlio_error *err)
{
    const char *given[] = {emlio_text_variable("AWS_ACCESS_KEY_ID", NULL),
                           emlio_text_variable("AWS_SECRET_ACCESS_KEY", NULL),
                           emlio_text_variable("AWS_SESSION_TOKEN", NULL)};
    const profile *filed = credentials->values[KEY] ? credentials : config;
    bool from_files = !given[KEY];
    for (int i = KEY; i <= TOKEN && from_files; i++)
        given[i] = filed->values[i];
    if (!from_files)
        aws->origin = strdup("the key is from $AWS_ACCESS_KEY_ID");
    else if (given[KEY])
        aws->origin = emlio_text_format("the key is from the AWS profile '%s'", name);
    else if (config->values[INDIRECT])
        aws->origin = emlio_text_format(
            "the request was unsigned, because the AWS profile '%s' uses %s, which is not "
            "supported: take a key from `aws configure export-credentials`",
            name, config->values[INDIRECT]);
    else
        aws->origin = strdup("the request was unsigned, because neither $AWS_ACCESS_KEY_ID nor "
                             "the AWS credentials file gives a key");
    const char *region = emlio_text_variable("AWS_DEFAULT_REGION", config->values[REGION]);
    const char *endpoint = emlio_text_variable("AWS_ENDPOINT_URL", config->values[ENDPOINT]);
    if (!aws->origin || !copy(&aws->key, given[KEY]) || !copy(&aws->secret, given[SECRET]) ||
        !copy(&aws->token, given[TOKEN]) ||
        !copy(&aws->region, emlio_text_variable("AWS_REGION", region)) ||
        !copy(&aws->endpoint, emlio_text_variable("AWS_ENDPOINT_URL_S3", endpoint)))
        return emlio_fail_memory(err);
    if (aws->key && !aws->secret)
        return emlio_fail(err, EMLIO_EAUTH, "there is no secret access key: %s", aws->origin);
    /* These go into headers. */
    const char *sent[] = {aws->key, aws->token, aws->region};
    for (size_t i = 0; i < EMLIO_COUNT(sent); i++)
        if (sent[i] && strpbrk(sent[i], " \r\n"))
            return emlio_fail(err, EMLIO_EAUTH,
                              "the AWS key, session token or region holds a blank or a line break");
    if (from_files && emlio_text_variable("AWS_PROFILE", NULL) && !credentials->found &&
        !config->found)
        return emlio_fail(err, EMLIO_EAUTH, "the AWS files have no profile '%s'", name);
    return EMLIO_OK;
}

emlio_status emlio_aws_load(emlio_aws *aws, emlio_error *err)
{
    *aws = (emlio_aws){0};
    const char *name = emlio_text_variable("AWS_PROFILE", "default");
    profile credentials = {0}, config = {0};
    bool read =
        read_profile("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", name, &credentials) &&
        read_profile("AWS_CONFIG_FILE", "~/.aws/config", name, &config);
    emlio_status rc = read ? choose(aws, name, &credentials, &config, err) : emlio_fail_memory(err);
    for (int i = 0; i < SETTINGS; i++) {
        free(credentials.values[i]);
        free(config.values[i]);
    }
    return rc;
}

void emlio_aws_free(emlio_aws *aws)
{
    free(aws->key);
    free(aws->secret);
    free(aws->token);
    free(aws->region);
    free(aws->endpoint);
    free(aws->origin);
    *aws = (emlio_aws){0};
}

static bool same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool emlio_aws_same_key(const emlio_aws *a, const emlio_aws *b)
{
    return same(a->key, b->key) && same(a->secret, b->secret) && same(a->token, b->token);
}
