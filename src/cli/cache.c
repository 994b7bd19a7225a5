#include "cli/cache.h"

#include "base/home.h"

#include <stdlib.h>

#include "cli/client.h"
#include "cli/output.h"
#include "cluster/bootstrap.h"
#include "server/acl.h"

#define LONGEST_TTL (INT64_C(100) * 365 * 86400 * EMLIO_SECOND)

typedef struct verb {
    const char *name, *kind; /* the latter is NULL for one that changes nothing */
    int64_t value;
    const char *operand; /* what else it needs, or NULL */
    bool loads;
} verb;

static const verb verbs[] = {
    {"load", "load", .loads = true},
    {"pin", "pin", 1, .loads = true},
    {"unpin", .kind = "pin"},
    {"free", .kind = "free"},
    {"ttl", "ttl", .operand = "a time, such as 12h, or `none`"},
    {"replicate", "replicate", .operand = "a number of copies", .loads = true},
    {"sync", .kind = "sync"},
    {.name = "ls"},
};

typedef struct request {
    cli_call *call;
    verb verb;
    char *url;
    const char *part;
    int64_t timeout;
    bool no_wait;
} request;

static emlio_status read_operand(verb *v, const char *text, emlio_error *err)
{
    if (v->loads)
        return emlio_parse_int("the number of copies", text, 1, EMLIO_MAX_COPIES, &v->value, err);
    if (strcmp(text, "none") == 0 || strcmp(text, "0") == 0)
        return EMLIO_OK;
    int64_t time = 0;
    emlio_status rc = emlio_parse_time("the ttl", text, &time, err);
    v->value = time > LONGEST_TTL ? 0 : (int64_t)emlio_div_up((uint64_t)time, 1000);
    return rc;
}

/* Whatever follows the dataset's name is the part. */
static emlio_status read_url(request *asked, const char *url, emlio_error *err)
{
    if (!(asked->url = strdup(url)))
        return emlio_fail_memory(err);
    char *name = strchr(strstr(asked->url, "//") + 2, '/'),
         *slash = name ? strchr(name + 1, '/') : NULL;
    for (size_t end = strlen(asked->url); slash && asked->url[end - 1] == '/';)
        asked->url[--end] = '\0';
    asked->part = slash && *slash ? slash + 1 : "";
    if (slash)
        *slash = '\0';
    if (*asked->part && strcmp(asked->verb.name, "sync") == 0)
        return emlio_fail(err, EMLIO_EINVAL, "sync lists a whole dataset, so leave out '%s'",
                          asked->part);
    return EMLIO_OK;
}

static emlio_status read_words(request *asked, const char *const *words, emlio_error *err)
{
    const verb *v = verbs;
    while (v < verbs + EMLIO_COUNT(verbs) && strcmp(v->name, words[0]) != 0)
        v++;
    if (v == verbs + EMLIO_COUNT(verbs))
        return emlio_fail(err, EMLIO_EINVAL, "unknown action '%s'", words[0]);
    asked->verb = *v;
    const char *url = NULL, *operand = NULL;
    for (words++; *words; words++) {
        const char **place = emlio_is_url(*words) ? &url : &operand;
        if (*place || (place == &operand && !v->operand))
            return emlio_fail(err, EMLIO_EINVAL, "%s takes one emlio:// URL%s, and not '%s'",
                              v->name, v->operand ? " and one value" : "", *words);
        *place = *words;
    }
    if (!url || (v->operand && !operand))
        return emlio_fail(err, EMLIO_EINVAL, "%s needs %s", v->name,
                          url ? v->operand : "an emlio:// URL");
    emlio_status rc = operand ? read_operand(&asked->verb, operand, err) : EMLIO_OK;
    return rc == EMLIO_OK ? read_url(asked, url, err) : rc;
}

/* In a daemon's own token file, the admin's need not come first. */
static emlio_status find_token(const request *asked, const char *dataset, char **token,
                               emlio_error *err)
{
    emlio_acl *access = NULL;
    char *path = asked->call->token_file ? emlio_expand_home(asked->call->token_file) : NULL;
    if (path)
        emlio_acl_load(path, &access, NULL);
    free(path);
    const char *best = emlio_acl_token(access, dataset, asked->verb.kind != NULL);
    *token = best ? strdup(best) : NULL;
    emlio_acl_free(access);
    return *token ? EMLIO_OK : cli_client_token(asked->call, token, err);
}

static emlio_status attend(const request *asked, const char *url, json_t *surveys, emlio_error *err)
{
    emlio_urls urls;
    emlio_bootstrap daemons = {0};
    emlio_credentials *credentials = NULL;
    char *token = NULL;
    json_t *survey = NULL;
    emlio_status rc = emlio_urls_parse(url, &urls, err);
    if (rc == EMLIO_OK)
        rc = find_token(asked, urls.items->dataset, &token, err);
    if (rc == EMLIO_OK)
        rc = emlio_urls_credentials(&urls, token, cli_client_ca_file(asked->call), NULL,
                                    &credentials, err);
    if (rc == EMLIO_OK)
        rc = emlio_bootstrap_connect(&urls, credentials, (emlio_watch){0}, NULL, &daemons, err);
    if (rc == EMLIO_OK) {
        const verb *v = &asked->verb;
        cli_cache_target target = {daemons.peers, urls.items->dataset, asked->part, asked->timeout};
        if (v->kind)
            rc = cli_cache_admin(&target, v->kind, v->value, v->loads && !asked->no_wait, err);
        if (rc == EMLIO_OK)
            rc = cli_cache_list(&target, &survey, err);
    }
    if (rc == EMLIO_OK && !asked->call->json)
        cli_cache_print(survey);
    if (survey && json_array_append_new(surveys, survey) != 0)
        rc = emlio_fail_memory(err);
    emlio_peer_table_release(daemons.peers);
    emlio_credentials_release(credentials);
    emlio_urls_free(&urls);
    free(token);
    return rc;
}

static emlio_status attend_all(request *asked, emlio_error *err)
{
    emlio_strvec urls = {0}, names = {0};
    bool harmless = !asked->verb.kind || strcmp(asked->verb.kind, "sync") == 0;
    emlio_status rc = cli_client_expand_url(asked->call, asked->url, harmless, &urls, &names, err);
    if (rc == EMLIO_OK && !harmless && names.count > 0) {
        char known[512];
        emlio_names_summary(emlio_strvec_view(&names), known, sizeof known);
        rc = emlio_fail(err, EMLIO_EINVAL, "name a dataset after a slash: %s", known);
    }
    json_t *surveys = json_array();
    for (size_t i = 0; i < urls.count && rc == EMLIO_OK; i++)
        rc = attend(asked, urls.items[i], surveys, err);
    if (rc == EMLIO_OK && asked->call->json)
        rc = cli_print_json(json_pack("{sO}", "datasets", surveys), err);
    json_decref(surveys);
    emlio_strvec_free(&urls);
    emlio_strvec_free(&names);
    return rc;
}

static const emlio_option options[] = {
    {"no_wait", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(request, no_wait),
     .help = "return while the daemons are still loading"},
    {"timeout", EMLIO_OPTION_TIME, EMLIO_OPTION_AT(request, timeout), .initial = "60s",
     .help = "stop waiting for a load after this long without progress"},
    {0}};

static const cli_flag flags[] = {
    CLI_COMMON_FLAG("json"),
    {.table = options},
    CLI_COMMON_FLAG("token_file", .help = "use this file's admin token, or its first"),
    CLI_DATASET_FLAG("ca_file"),
    {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    request asked = {.call = call};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc == EMLIO_OK && (rc = read_words(&asked, call->operands, err)) == EMLIO_OK)
        rc = attend_all(&asked, err);
    free(asked.url);
    return rc;
}

const cli_command cli_cache = {
    .name = "cache",
    .summary = "manage the daemons' shared cache",
    .usage = "ACTION emlio://HOST[:PORT]/NAME[/PART] [VALUE]",
    .needs = "an action",
    .about = "PART is a file, a folder or a pattern. Any one daemon stands for its cluster.\n\n"
             "  ls           show how much is cached, and where\n"
             "  load         have every daemon fetch its share\n"
             "  pin          load it, and never evict it; refused if it cannot fit\n"
             "  unpin        let it be evicted again\n"
             "  free         drop it from the cache\n"
             "  ttl TIME     drop what has been cached for this long; `none` ends that\n"
             "  replicate N  keep it on N daemons; 1 ends that\n"
             "  sync         list the source again\n\n"
             "All but ls need an admin token. None changes the source.",
    .example = "emlio cache pin emlio://cache1/train --token-file tokens",
    .flags = flags,
    .run = run,
};
