#include "store/aws_config.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/home.h"
#include "base/text.h"
#include "base/util.h"
#include "store/ini.h"

#define LONGEST_FILE (64 * EMLIO_MIB)
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

typedef struct profile {
    const char *name;
    json_t *config_file;
    json_t *credentials, *config; /* its section in each file, or NULL */
} profile;

typedef struct key {
    const char *id, *secret, *token;
} key;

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
    for (char part[4096]; fd >= 0 && text->size <= LONGEST_FILE &&
                          (size = read(fd, part, sizeof part)) > 0 && !text->failed;)
        emlio_bytes_add(text, part, (size_t)size);
    int errnum = size < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (text->failed)
        return emlio_fail_memory(err);
    if (text->size > LONGEST_FILE)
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
    const char *usual = credentials ? "~/.aws/credentials" : "~/.aws/config";
    emlio_bytes expanded = {0};
    add_expanded(&expanded, chosen ? chosen : usual);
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
        rc = emlio_ini_parse(emlio_bytes_span(&text), sections, err);
    if (rc != EMLIO_OK && rc != EMLIO_ENOMEM)
        emlio_error_prefix(err, "the AWS file %s", path);
    emlio_bytes_free(&text);
    free(path);
    return rc;
}

static json_t *setting(const profile *p, const char *name)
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
static emlio_status check_not_nested(const profile *p, emlio_error *err)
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

/* The AWS tools pass these over and ask Amazon, with a key that was meant for another server. */
static emlio_status check_no_stray_endpoint(const profile *p, emlio_error *err)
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

static emlio_status find_endpoint(const profile *p, const char **endpoint, emlio_error *err)
{
    if (is_true("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                setting(p, "ignore_configured_endpoint_urls")))
        return EMLIO_OK;
    *endpoint =
        emlio_text_variable("AWS_ENDPOINT_URL_S3", emlio_text_variable("AWS_ENDPOINT_URL", NULL));
    if (*endpoint)
        return EMLIO_OK;
    const char *name = json_string_value(setting(p, "services"));
    json_t *services = name ? emlio_ini_find(p->config_file, "services", name) : NULL;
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

static emlio_status choose_server(emlio_aws *aws, const profile *p, emlio_error *err)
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
    return copy(&aws->endpoint, endpoint) &&
                   copy(&aws->region, emlio_text_variable("AWS_REGION", region)) &&
                   copy(&aws->ca_bundle, bundle)
               ? EMLIO_OK
               : emlio_fail_memory(err);
}

static key key_in(const json_t *section)
{
    const json_t *token = json_object_get(section, "aws_security_token");
    return (key){text_of(json_object_get(section, "aws_access_key_id")),
                 text_of(json_object_get(section, "aws_secret_access_key")),
                 text_of(token ? token : json_object_get(section, "aws_session_token"))};
}

/* The setting, if any, by which the AWS tools would get their key from a service or a program. The
 * last two rank below a key in the credentials file. */
static const char *find_indirection(const profile *p, bool in_credentials)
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

static char *explain_unsigned(const profile *p, const char *indirection)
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

static emlio_status choose_key(emlio_aws *aws, const profile *p, emlio_error *err)
{
    key k = {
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
    profile p = {name, config_file, json_object_get(credentials_file, name),
                 emlio_ini_find(config_file, "profile", name)};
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
