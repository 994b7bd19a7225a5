#include "energy/influx_url.h"

#include <stdlib.h>

#include "base/strvec.h"
#include "base/text.h"
#include "http/url.h"

enum {
    DB,
    RP,
    CONSISTENCY,
    ORG,
    ORG_ID,
    BUCKET,
    USER,
    PASSWORD,
    TOKEN,
    PRECISION, /* is ignored: our times are nanoseconds, the default of both APIs */
    PARAMETERS
};

static const char *const keys[] = {"db", "rp", "consistency", "org",       "orgID", "bucket",
                                   "u",  "p",  "token",       "precision", NULL};

/* Cuts `query` up. An unknown key is not quoted: it may be the rest of a password. */
static emlio_status read_parameters(char *query, char *values[PARAMETERS], emlio_error *err)
{
    for (char *value; (value = strsep(&query, "&"));) {
        const char *key = strsep(&value, "=");
        if (!*key && !value)
            continue;
        ptrdiff_t place = emlio_names_find(emlio_names_of(keys), key);
        if (place < 0 || !value)
            return emlio_fail(err, EMLIO_EINVAL,
                              "its parameters can be db, rp, consistency, org, orgID, bucket, u, p "
                              "and token, each with a value (in which & is written as %%26)");
        /* Tokens are base64, so a + in a secret is meant as one. */
        if (!emlio_http_decode(value, place != PASSWORD && place != TOKEN))
            return emlio_fail(err, EMLIO_EINVAL, "it holds %%00");
        values[place] = *value ? value : NULL;
    }
    return EMLIO_OK;
}

static bool cut_end(char *path, const char *end)
{
    size_t length = strlen(path), tail = strlen(end);
    bool found = tail <= length && strcmp(path + length - tail, end) == 0;
    if (found)
        path[length - tail] = '\0';
    return found;
}

/* Leaves in `path` only what a proxy has put before InfluxDB's own paths. */
static emlio_status read_path(char *path, char *values[PARAMETERS], emlio_error *err)
{
    if (strchr(path, '@'))
        return emlio_fail(err, EMLIO_EINVAL,
                          "in a password, write / as %%2F; in a path, @ as %%40");
    while (cut_end(path, "/"))
        continue;
    bool second = cut_end(path, "/api/v2/write") || cut_end(path, "/api/v2");
    bool first = !second && (cut_end(path, "/write") || cut_end(path, "/query"));
    char *last = strrchr(path, '/');
    if (!first && !second && !values[DB] && !values[BUCKET] && last) {
        *last = '\0';
        values[values[ORG] || values[ORG_ID] ? BUCKET : DB] = last + 1;
        if (!emlio_http_decode(last + 1, false))
            return emlio_fail(err, EMLIO_EINVAL, "it holds %%00");
    }
    if (strchr(path, ' '))
        return emlio_fail(err, EMLIO_EINVAL, "a space in its path must be written as %%20");
    if (values[DB] ? second || values[BUCKET] : first || !values[BUCKET])
        return emlio_fail(err, EMLIO_EINVAL,
                          "it must name one database, as in http://host:8086/write?db=NAME or "
                          "http://host:8086/api/v2/write?org=ORG&bucket=NAME");
    return EMLIO_OK;
}

/* `parameters` holds keys and values in turn, up to a NULL key. */
static char *compose(const emlio_http_url *parts, const char *path, const char *const *parameters)
{
    emlio_bytes url = {0};
    emlio_bytes_add_text(&url, parts->origin);
    emlio_bytes_add_text(&url, parts->path);
    emlio_bytes_add_text(&url, path);
    for (; *parameters; parameters += 2)
        emlio_http_add_parameter(&url, parameters[0], parameters[1]);
    if (url.failed)
        emlio_bytes_free(&url);
    return (char *)url.data;
}

static bool compose_all(const emlio_http_url *parts, char *values[PARAMETERS],
                        emlio_influx_url *url)
{
    char *database = values[DB], *policy = values[RP];
    if (database) {
        url->write = compose(parts, "/write",
                             (const char *const[]){"db", database, "rp", policy, "consistency",
                                                   values[CONSISTENCY], NULL});
        if (!(url->database = strdup(database)))
            return false;
    } else {
        url->write = compose(parts, "/api/v2/write",
                             (const char *const[]){"org", values[ORG], "orgID", values[ORG_ID],
                                                   "bucket", values[BUCKET], NULL});
        /* InfluxQL knows the bucket a/b as the retention policy b of the database a. */
        policy = values[BUCKET];
        database = strsep(&policy, "/");
    }
    url->query = compose(parts, "/query",
                         (const char *const[]){"db", database, "rp", policy, "epoch", "ns", NULL});
    return url->write && url->query;
}

static emlio_status choose_credentials(const emlio_http_url *parts, char *values[PARAMETERS],
                                       emlio_influx_url *url, emlio_error *err)
{
    const char *user = values[USER] ? values[USER] : parts->user;
    const char *password = values[PASSWORD] ? values[PASSWORD] : parts->password;
    if (values[TOKEN]) {
        user = NULL;
        password = values[TOKEN];
    } else if (!password) {
        password = getenv("INFLUX_TOKEN");
    }
    if (user && (!password || !*password))
        return emlio_fail(err, EMLIO_EINVAL, "it has a user, but no password or $INFLUX_TOKEN");
    if (!password || !*password)
        return EMLIO_OK;
    for (const char *p = password; !user && *p; p++)
        if ((unsigned char)*p < ' ')
            return emlio_fail(err, EMLIO_EINVAL,
                              "its token, or $INFLUX_TOKEN, holds a newline or another control "
                              "character");
    url->user = user ? strdup(user) : NULL;
    url->password = strdup(password);
    return url->password && (url->user || !user) ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_influx_url_parse(const char *text, emlio_influx_url *url, emlio_error *err)
{
    *url = (emlio_influx_url){0};
    char *values[PARAMETERS] = {0};
    emlio_http_url parts;
    emlio_status rc = emlio_http_url_parse(text, &parts, err);
    if (rc == EMLIO_OK)
        rc = read_parameters(parts.query, values, err);
    if (rc == EMLIO_OK)
        rc = read_path(parts.path, values, err);
    if (rc == EMLIO_OK)
        rc = choose_credentials(&parts, values, url, err);
    if (rc == EMLIO_OK && !compose_all(&parts, values, url))
        rc = emlio_fail_memory(err);
    emlio_http_url_free(&parts);
    if (rc == EMLIO_EINVAL)
        emlio_error_prefix(err, "the InfluxDB URL is wrong");
    return rc;
}

void emlio_influx_url_free(emlio_influx_url *url)
{
    free(url->write);
    free(url->query);
    free(url->database);
    free(url->user);
    free(url->password);
    *url = (emlio_influx_url){0};
}
