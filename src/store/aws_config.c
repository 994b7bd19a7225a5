#include "store/aws_config.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "base/unicode.h"
#include "base/util.h"

#define MAX_FILE_BYTES (64 * EMLIO_MIB)
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* The files' syntax is that of Python's configparser, in which a line that is indented further
 * continues a value, with botocore's one level of nesting. */
#define NO_BREAK_SPACE "\xc2\xa0"

static const char inherited[] = "DEFAULT";

typedef struct ini_parser {
    json_t *sections, *section;
    const char *name; /* of the setting that the next line may continue, or NULL */
    size_t indent;
} ini_parser;

/* Counts the blanks that it skips. */
static char *trim(char *text, size_t *indent)
{
    for (*indent = 0; isspace((unsigned char)*text) || emlio_text_starts(text, NO_BREAK_SPACE);
         ++*indent)
        text += *text == *NO_BREAK_SPACE ? strlen(NO_BREAK_SPACE) : 1;
    while (emlio_text_ends_any(emlio_text_trim(text), (const char *const[]){NO_BREAK_SPACE, NULL}))
        text[strlen(text) - strlen(NO_BREAK_SPACE)] = '\0';
    return text;
}

/* Cuts the line at its first delimiter. The value is NULL if there is none. */
static char *split(char *line, const char *delimiters, char **value)
{
    size_t indent;
    char *name = trim(strsep(&line, delimiters), &indent);
    *value = line ? trim(line, &indent) : NULL;
    return name;
}

/* Takes `value`, which is NULL if memory ran out. */
static emlio_status put(json_t *object, const char *name, json_t *value, emlio_error *err)
{
    return json_object_set_new_nocheck(object, name, value) == 0 ? EMLIO_OK
                                                                 : emlio_fail_memory(err);
}

static emlio_status continue_setting(const ini_parser *p, char *line, emlio_error *err)
{
    json_t *block = json_object_get(p->section, p->name);
    if (json_string_length(block) > 0) {
        char *longer = emlio_text_format("%s\n%s", json_string_value(block), line);
        emlio_status rc = put(p->section, p->name, json_string_nocheck(longer), err);
        free(longer);
        return rc;
    }
    char *value, *name = split(line, "=", &value);
    if (!value)
        return emlio_fail(err, EMLIO_EINVAL, "expected `name = value` in this indented block");
    if (!json_is_object(block) && put(p->section, p->name, block = json_object(), err) != EMLIO_OK)
        return EMLIO_ENOMEM;
    return put(block, name, json_string_nocheck(value), err);
}

static emlio_status begin_setting(ini_parser *p, char *line, emlio_error *err)
{
    if (!p->section)
        return emlio_fail(err, EMLIO_EINVAL, "expected a section's title, such as [default]");
    char *value, *name = split(line, "=:", &value);
    if (!value || !*name)
        return emlio_fail(err, EMLIO_EINVAL, "expected `name = value`");
    for (char *c = name; *c; c++)
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    if (json_object_get(p->section, name))
        return emlio_fail(err, EMLIO_EINVAL, "the section has this setting twice");
    p->name = name;
    return put(p->section, name, json_string_nocheck(value), err);
}

static emlio_status take_line(ini_parser *p, char *line, emlio_error *err)
{
    size_t indent;
    line = trim(line, &indent);
    if (!*line || *line == '#' || *line == ';')
        return EMLIO_OK;
    if (p->name && indent > p->indent)
        return continue_setting(p, line, err);
    p->indent = indent;
    char *end = strrchr(line, ']');
    if (*line != '[' || !end || end == line + 1)
        return begin_setting(p, line, err);
    *end = '\0';
    const char *title = line + 1;
    p->name = NULL;
    if (!(p->section = json_object_get(p->sections, title)))
        return put(p->sections, title, p->section = json_object(), err);
    if (strcmp(title, inherited) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "an earlier section has the same title");
    return EMLIO_OK;
}

static emlio_status inherit(json_t *sections, emlio_error *err)
{
    json_t *defaults = json_object_get(sections, inherited), *section, *value;
    const char *title, *name;
    json_object_foreach(sections, title, section)
    {
        json_object_foreach(defaults, name, value)
        {
            if (!json_object_get(section, name) &&
                put(section, name, json_incref(value), err) != EMLIO_OK)
                return EMLIO_ENOMEM;
        }
    }
    json_object_del(sections, inherited);
    return EMLIO_OK;
}

emlio_status emlio_aws_parse_file(emlio_span text, json_t **sections, emlio_error *err)
{
    *sections = NULL;
    emlio_span_take_prefix(&text, EMLIO_UTF8_BOM);
    if (text.size > 0 && memchr(text.data, '\0', text.size))
        return emlio_fail(err, EMLIO_EINVAL, "it is not plain text: save it as UTF-8");
    ini_parser p = {.sections = json_object()};
    char *copy = emlio_span_to_text(text);
    emlio_status rc = copy && p.sections ? EMLIO_OK : emlio_fail_memory(err);
    size_t number = 0;
    for (char *rest = copy; rc == EMLIO_OK && *rest; number++) {
        char *line = rest, *end = rest + strcspn(rest, "\r\n");
        rest = end + (*end != '\0') + emlio_text_starts(end, "\r\n");
        *end = '\0';
        rc = take_line(&p, line, err);
    }
    if (rc == EMLIO_EINVAL)
        emlio_error_prefix(err, "line %zu", number);
    if (rc == EMLIO_OK)
        rc = inherit(p.sections, err);
    free(copy);
    if (rc == EMLIO_OK)
        *sections = p.sections;
    else
        json_decref(p.sections);
    return rc;
}

/* Skips a word and the blanks after it. NULL if it is ill-formed, or is not `wanted`, which may be
 * NULL for any. */
static const char *skip_word(const char *text, const char *wanted)
{
    if (!*text)
        return NULL;
    char quote = '\0';
    for (; *text && (quote || !strchr(" \t", *text)); text++) {
        if (quote ? *text == quote : *text == '"' || *text == '\'') {
            quote = (char)(quote ? '\0' : *text);
            continue;
        }
        if (*text == '\\' && (!quote || (quote == '"' && (text[1] == '"' || text[1] == '\\'))))
            text++;
        if (!*text || (wanted && *wanted++ != *text))
            return NULL;
    }
    return quote || (wanted && *wanted) ? NULL : text + strspn(text, " \t");
}

json_t *emlio_aws_find_section(json_t *sections, const char *kind, const char *name)
{
    json_t *found = NULL, *section;
    const char *title;
    json_object_foreach(sections, title, section)
    {
        const char *rest = emlio_text_starts(title, kind) ? skip_word(title, NULL) : NULL;
        rest = rest ? skip_word(rest, name) : NULL;
        bool plain = strcmp(kind, "profile") == 0 && strcmp(name, "default") == 0 &&
                     strcmp(title, name) == 0;
        if (plain || (rest && !*rest))
            found = section;
    }
    return found;
}

typedef struct aws_profile {
    const char *name;
    json_t *config_file;
    json_t *credentials, *config; /* its section in each file, or NULL */
} aws_profile;

typedef struct aws_key {
    const char *id, *secret, *token;
} aws_key;

/* Expands $NAME and ${NAME}, and leaves those that are not set as they are. */
static void add_expanded(emlio_bytes *path, const char *text)
{
    for (const char *dollar; (dollar = strchr(text, '$'));) {
        bool braced = dollar[1] == '{';
        const char *start = dollar + 1 + braced, *end = start + strspn(start, NAME_CHARACTERS);
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        const char *value = !braced || *end == '}' ? getenv(name) : NULL;
        emlio_bytes_add(path, text, (size_t)((value ? dollar : end) - text));
        emlio_bytes_add_text(path, value ? value : "");
        text = end + (value && braced);
    }
    emlio_bytes_add_text(path, text);
}

/* A file that is absent or forbidden is as an empty one. */
static emlio_status read_text(const char *path, emlio_bytes *text, emlio_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd;
    for (char part[4096]; fd >= 0 && text->size <= MAX_FILE_BYTES &&
                          (size = read(fd, part, sizeof part)) > 0 && !text->failed;)
        emlio_bytes_add(text, part, (size_t)size);
    int errnum = size < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (text->failed)
        return emlio_fail_memory(err);
    if (text->size > MAX_FILE_BYTES)
        return emlio_fail(err, EMLIO_EINVAL, "it is over the 64 MiB limit");
    if (errnum == 0 || errnum == ENOENT || errnum == ENOTDIR || errnum == EISDIR ||
        errnum == EACCES || errnum == EPERM)
        return EMLIO_OK;
    return emlio_fail_errno(err, EMLIO_ESOURCE, errnum, "cannot read it");
}

/* A new string, or NULL. */
static char *find_file(bool credentials)
{
    const char *chosen = getenv(credentials ? "AWS_SHARED_CREDENTIALS_FILE" : "AWS_CONFIG_FILE");
    const char *standard = credentials ? "~/.aws/credentials" : "~/.aws/config";
    emlio_bytes expanded = {0};
    add_expanded(&expanded, chosen ? chosen : standard);
    char *path = expanded.failed ? NULL : emlio_expand_home((const char *)expanded.data);
    emlio_bytes_free(&expanded);
    return path;
}

bool emlio_aws_add_files(emlio_strvec *paths)
{
    return emlio_strvec_take(paths, find_file(true)) && emlio_strvec_take(paths, find_file(false));
}

static emlio_status read_file(bool credentials, json_t **sections, emlio_error *err)
{
    emlio_bytes text = {0};
    char *path = find_file(credentials);
    emlio_status rc = path ? read_text(path, &text, err) : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_aws_parse_file(emlio_bytes_span(&text), sections, err);
    if (rc != EMLIO_OK && rc != EMLIO_ENOMEM)
        emlio_error_prefix(err, "the AWS file %s", path);
    emlio_bytes_free(&text);
    free(path);
    return rc;
}

static json_t *setting(const aws_profile *p, const char *name)
{
    json_t *value = json_object_get(p->credentials, name);
    return value ? value : json_object_get(p->config, name);
}

/* NULL for an empty one too. */
static const char *text_of(const json_t *value)
{
    return json_string_length(value) > 0 ? json_string_value(value) : NULL;
}

static bool is_true(const char *variable, const json_t *value)
{
    const char *text = getenv(variable);
    text = text ? text : text_of(value);
    return text && strcasecmp(text, "true") == 0;
}

static bool copy(char **to, const char *text)
{
    return !text || (*to = strdup(text)) != NULL;
}

/* An empty setting swallows the indented lines after it. */
static emlio_status check_not_nested(const aws_profile *p, emlio_error *err)
{
    static const char *const names[] = {"aws_access_key_id", "aws_secret_access_key",
                                        "aws_session_token", "region",
                                        "endpoint_url",      "services",
                                        "ca_bundle"};
    for (size_t i = 0; i < EMLIO_COUNT(names); i++)
        if (json_is_object(setting(p, names[i])))
            return emlio_fail(err, EMLIO_EINVAL,
                              "in the AWS profile '%s', %s is an indented block, not a value",
                              p->name, names[i]);
    return EMLIO_OK;
}

/* The AWS tools skip these and ask Amazon, with a key that was meant for another server. */
static emlio_status check_no_stray_endpoint(const aws_profile *p, emlio_error *err)
{
    if (json_object_get(setting(p, "s3"), "endpoint_url"))
        return emlio_fail(err, EMLIO_EINVAL,
                          "the AWS profile '%s' has endpoint_url under `s3 =`, where it has no "
                          "effect: make it a setting of the profile itself, or set "
                          "$AWS_ENDPOINT_URL",
                          p->name);
    if (!p->config && json_object_get(json_object_get(p->config_file, p->name), "endpoint_url"))
        return emlio_fail(err, EMLIO_EINVAL,
                          "the AWS config file has endpoint_url under [%s], which is no profile: "
                          "write [profile %s]",
                          p->name, p->name);
    return EMLIO_OK;
}

static emlio_status find_endpoint(const aws_profile *p, const char **endpoint, emlio_error *err)
{
    if (is_true("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                setting(p, "ignore_configured_endpoint_urls")))
        return EMLIO_OK;
    *endpoint =
        emlio_text_variable("AWS_ENDPOINT_URL_S3", emlio_text_variable("AWS_ENDPOINT_URL", NULL));
    if (*endpoint)
        return EMLIO_OK;
    const char *name = json_string_value(setting(p, "services"));
    json_t *services = name ? emlio_aws_find_section(p->config_file, "services", name) : NULL;
    if (name && json_object_size(services) == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the AWS profile '%s' uses [services %s], which the config file lacks",
                          p->name, name);
    json_t *s3 = json_object_get(services, "s3");
    if (json_is_string(s3))
        return emlio_fail(err, EMLIO_EINVAL,
                          "in [services %s] of the AWS config file, indent the lines under `s3 =`",
                          name);
    *endpoint = text_of(json_object_get(s3, "endpoint_url"));
    if (!*endpoint)
        *endpoint = text_of(setting(p, "endpoint_url"));
    return *endpoint ? EMLIO_OK : check_no_stray_endpoint(p, err);
}

static emlio_status choose_server(emlio_aws *aws, const aws_profile *p, emlio_error *err)
{
    const char *endpoint = NULL;
    emlio_status rc = find_endpoint(p, &endpoint, err);
    if (rc != EMLIO_OK)
        return rc;
    const char *region = emlio_text_variable("AWS_DEFAULT_REGION", text_of(setting(p, "region")));
    const char *bundle = emlio_text_variable("AWS_CA_BUNDLE", text_of(setting(p, "ca_bundle")));
    if (!bundle &&
        !emlio_text_variable("CURL_CA_BUNDLE", emlio_text_variable("SSL_CERT_FILE", NULL)))
        bundle = emlio_text_variable("REQUESTS_CA_BUNDLE", NULL);
    aws->fips = is_true("AWS_USE_FIPS_ENDPOINT", setting(p, "use_fips_endpoint"));
    const char *dual_stack = text_of(json_object_get(setting(p, "s3"), "use_dualstack_endpoint"));
    aws->dual_stack =
        dual_stack ? strcasecmp(dual_stack, "true") == 0
                   : is_true("AWS_USE_DUALSTACK_ENDPOINT", setting(p, "use_dualstack_endpoint"));
    bool copied = copy(&aws->endpoint, endpoint) && copy(&aws->ca_bundle, bundle) &&
                  copy(&aws->region, emlio_text_variable("AWS_REGION", region));
    return copied ? EMLIO_OK : emlio_fail_memory(err);
}

static aws_key key_in(const json_t *section)
{
    const json_t *token = json_object_get(section, "aws_security_token");
    return (aws_key){text_of(json_object_get(section, "aws_access_key_id")),
                     text_of(json_object_get(section, "aws_secret_access_key")),
                     text_of(token ? token : json_object_get(section, "aws_session_token"))};
}

/* The setting, if any, by which the AWS tools would get their key from a service or a program. The
 * last two rank below a key in the credentials file. */
static const char *find_indirection(const aws_profile *p, bool in_credentials)
{
    static const char *const names[] = {"role_arn", "sso_account_id", "sso_role_name"};
    for (size_t i = 0; i < EMLIO_COUNT(names); i++)
        if (setting(p, names[i]))
            return names[i];
    if (emlio_text_variable("AWS_WEB_IDENTITY_TOKEN_FILE", NULL))
        return "$AWS_WEB_IDENTITY_TOKEN_FILE";
    if (text_of(setting(p, "web_identity_token_file")))
        return "web_identity_token_file";
    if (in_credentials)
        return NULL;
    if (setting(p, "login_session"))
        return "login_session";
    return setting(p, "credential_process") ? "credential_process" : NULL;
}

static char *explain_unsigned(const aws_profile *p, const char *indirection)
{
    if (!indirection && (setting(p, "sso_session") || setting(p, "sso_start_url")))
        indirection = "single sign-on";
    if (!indirection)
        return strdup("the request was unsigned, because neither $AWS_ACCESS_KEY_ID nor the AWS "
                      "credentials file gives a key");
    return emlio_text_format("the request was unsigned, because the AWS profile '%s' uses %s, "
                             "which is not supported: take a key from `aws configure "
                             "export-credentials`",
                             p->name, indirection);
}

static emlio_status choose_key(emlio_aws *aws, const aws_profile *p, emlio_error *err)
{
    aws_key k = {
        emlio_text_variable("AWS_ACCESS_KEY_ID", NULL),
        emlio_text_variable("AWS_SECRET_ACCESS_KEY", NULL),
        emlio_text_variable("AWS_SECURITY_TOKEN", emlio_text_variable("AWS_SESSION_TOKEN", NULL))};
    if (k.id) {
        aws->origin = strdup("the key is from $AWS_ACCESS_KEY_ID");
    } else {
        bool in_credentials = json_object_get(p->credentials, "aws_access_key_id") != NULL;
        const char *indirection = find_indirection(p, in_credentials);
        k = key_in(in_credentials ? p->credentials : p->config);
        if (k.id && indirection)
            return emlio_fail(err, EMLIO_EAUTH,
                              "the AWS profile '%s' uses %s, which is not supported, and its own "
                              "key is another identity: remove that setting, or run `eval $(aws "
                              "configure export-credentials --format env)`",
                              p->name, indirection);
        aws->origin = k.id ? emlio_text_format("the key is from the AWS profile '%s'", p->name)
                           : explain_unsigned(p, indirection);
    }
    if (!aws->origin || !copy(&aws->key, k.id) || !copy(&aws->secret, k.secret) ||
        !copy(&aws->token, k.token))
        return emlio_fail_memory(err);
    if (aws->key && !aws->secret)
        return emlio_fail(err, EMLIO_EAUTH, "there is no secret access key: %s", aws->origin);
    return EMLIO_OK;
}

static emlio_status choose(emlio_aws *aws, json_t *credentials_file, json_t *config_file,
                           emlio_error *err)
{
    const char *named =
        emlio_text_variable("AWS_DEFAULT_PROFILE", emlio_text_variable("AWS_PROFILE", NULL));
    const char *name = named ? named : "default";
    aws_profile p = {name, config_file, json_object_get(credentials_file, name),
                     emlio_aws_find_section(config_file, "profile", name)};
    if (named && !p.credentials && !p.config)
        return emlio_fail(err, EMLIO_EAUTH,
                          "the AWS files have no profile '%s': it is [NAME] in the credentials "
                          "file, and [profile NAME] or [profile 'A NAME'] in the config file",
                          name);
    emlio_status rc = check_not_nested(&p, err);
    if (rc == EMLIO_OK)
        rc = choose_server(aws, &p, err);
    if (rc == EMLIO_OK)
        rc = choose_key(aws, &p, err);
    /* These go into headers. */
    const char *sent[] = {aws->key, aws->token, aws->region};
    for (size_t i = 0; i < EMLIO_COUNT(sent) && rc == EMLIO_OK; i++)
        if (sent[i] && strpbrk(sent[i], " \r\n"))
            return emlio_fail(err, EMLIO_EAUTH,
                              "the AWS key, session token or region holds a blank or a line break; "
                              "in the AWS files, a comment needs a line of its own");
    return rc;
}

emlio_status emlio_aws_load(emlio_aws *aws, emlio_error *err)
{
    *aws = (emlio_aws){0};
    json_t *credentials = NULL, *config = NULL;
    emlio_status rc = read_file(true, &credentials, err);
    if (rc == EMLIO_OK)
        rc = read_file(false, &config, err);
    if (rc == EMLIO_OK)
        rc = choose(aws, credentials, config, err);
    json_decref(credentials);
    json_decref(config);
    return rc;
}

void emlio_aws_free(emlio_aws *aws)
{
    free(aws->key);
    free(aws->secret);
    free(aws->token);
    free(aws->region);
    free(aws->endpoint);
    free(aws->ca_bundle);
    free(aws->origin);
    *aws = (emlio_aws){0};
}

static bool same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool emlio_aws_is_renewal(const emlio_aws *fresh, const emlio_aws *old)
{
    return fresh->key && same(fresh->endpoint, old->endpoint) &&
           !(same(fresh->key, old->key) && same(fresh->secret, old->secret) &&
             same(fresh->token, old->token));
}
