#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "base/util.h"
#include "cli/config.h"
#include "cli/console.h"
#include "cli/daemon.h"

/* A flag that is the library's option of the same name, with underscores for its dashes. */
typedef struct passed_flag {
    const char *flag, *value, *help;
} passed_flag;

static const passed_flag passed[] = {
    {"--listen", "HOST:PORT", "the address (default 127.0.0.1:7420); port 0 picks one"},
    {"--token-file", "FILE", "admit only these: lines of TOKEN [dataset,...] [admin]"},
    {"--tls-cert", "FILE", "take only TLS, and show this chain of certificates"},
    {"--tls-key", "FILE", "the certificate's private key"},
    {"--threads", "N", "network threads (default: automatic)"},
    {"--energy", "SINK", "log energy and replies to a file or InfluxDB"},
    {"--index-dir", "DIR", "where indexes are kept (default $EMLIO_INDEX_DIR)"},
    {"--crops-limit", "SIZE", "build at most this much of entry points (default 16G)"},
    {"--cache-ram", "SIZE", "cache this much of the sources in memory"},
    {"--cache-dir", "DIR", "cache them in this folder"},
    {"--cache-disk", "SIZE", "that folder's limit (default: half of the space)"},
    {"--peers", "A,B,...", "all the daemons that share the cache, or one DNS name"},
    {"--ca-file", "FILE", "whom to trust for their certificates (default $EMLIO_CA_FILE)"},
    {"--eviction", "NAME", "steady (the default) or lru"},
    {"--sync-interval", "TIME", "list the cached sources again this often (default: never)"},
    {"--max-connections", "N", "default: 32768, or what the descriptors allow"},
    {"--max-request", "SIZE", "the largest request (default 128K)"},
    {"--auth-timeout", "TIME", "for a client to show its token (default 20s)"},
    {"--stall-timeout", "TIME", "drop a client that reads nothing for this long (default 60s)"},
    {"--drain-timeout", "TIME", "for the replies under way at SIGTERM (default 10s)"},
};

typedef struct request {
    emlio_strvec words; /* the command line, with what --config stands for */
    const char *const *arguments;
    const char *values[EMLIO_COUNT(passed)];
    const char *config, *metrics;
    int json_log;
    bool allow_anonymous, plaintext, no_crops, no_checksums, no_files, all_files, follow_links;
} request;

/* The datasets that the arguments name. Each array has room for one an argument. */
typedef struct catalogue {
    emlio_strvec names;
    emlio_strvec *sources;
    emlio_export *exports;
} catalogue;

/* The length of NAME in NAME=SOURCE, or 0 if the argument is all source. */
static size_t name_length(const char *argument)
{
    struct stat status;
    size_t length = strcspn(argument, "=/#*?[{");
    return argument[length] == '=' && lstat(argument, &status) != 0 ? length : 0;
}

static emlio_status add_argument(catalogue *offer, const char *argument, emlio_error *err)
{
    size_t length = name_length(argument);
    const char *source = length ? argument + length + 1 : argument;
    if (!*source)
        return emlio_fail(err, EMLIO_EINVAL, "'%s' names no source", argument);
    char *name = length ? strndup(argument, length) : strdup("default");
    if (!name)
        return emlio_fail_memory(err);

    ptrdiff_t found = emlio_names_find(emlio_strvec_view(&offer->names), name);
    size_t place = found >= 0 ? (size_t)found : offer->names.count;
    if (found >= 0)
        free(name);
    else if (emlio_strvec_take(&offer->names, name))
        offer->exports[place].name = name;
    else
        return emlio_fail_memory(err);
    if (!emlio_strvec_add(&offer->sources[place], source))
        return emlio_fail_memory(err);
    offer->exports[place].sources = emlio_strvec_view(&offer->sources[place]).items;
    return EMLIO_OK;
}

/* `offer` is yours to free whatever happens. */
static emlio_status catalogue_fill(catalogue *offer, const char *const *arguments, emlio_error *err)
{
    size_t count = 1;
    while (arguments[count])
        count++;
    offer->sources = calloc(count, sizeof *offer->sources);
    offer->exports = calloc(count, sizeof *offer->exports);
    emlio_status rc = offer->sources && offer->exports ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = add_argument(offer, arguments[i], err);
    return rc;
}

static void catalogue_free(catalogue *offer)
{
    for (size_t i = 0; i < offer->names.count; i++)
        emlio_strvec_free(&offer->sources[i]);
    emlio_strvec_free(&offer->names);
    free(offer->sources);
    free(offer->exports);
}

static emlio_status parse(request *asked, int argc, char **argv, emlio_error *err)
{
    static const char *const formats[] = {"text", "json", NULL};
    const cli_flag own[] = {
        CLI_SWITCH("--allow-anonymous", &asked->allow_anonymous,
                   "admit anyone who can reach the address"),
        CLI_SWITCH("--plaintext", &asked->plaintext, "let clients with a token do without TLS"),
        CLI_SWITCH("--no-crops", &asked->no_crops, "always send whole images"),
        CLI_SWITCH("--no-checksums", &asked->no_checksums, "build none; use those that exist"),
        CLI_SWITCH("--no-files", &asked->no_files, "serve only samples, and refuse mounts"),
        CLI_SWITCH("--all-files", &asked->all_files,
                   "let mounts see files that are no part of a dataset"),
        CLI_SWITCH("--follow-links", &asked->follow_links,
                   "follow any link out of a source, whoever made it"),
        CLI_TEXT("--metrics", &asked->metrics, "HOST:PORT", "serve /metrics and /healthz there"),
        {{"--log-format", EMLIO_OPTION_CHOICE, &asked->json_log, .choices = formats},
         "NAME",
         "text (the default) or json"},
        CLI_TEXT("--config", &asked->config, "FILE", "take flags and datasets from this file too"),
    };
    cli_flag flags[EMLIO_COUNT(passed) + EMLIO_COUNT(own)];
    for (size_t i = 0; i < EMLIO_COUNT(passed); i++)
        flags[i] = CLI_TEXT(passed[i].flag, &asked->values[i], passed[i].value, passed[i].help);
    memcpy(flags + EMLIO_COUNT(passed), own, sizeof own);
    emlio_status rc = cli_config_expand(flags, EMLIO_COUNT(flags), argc, argv, &asked->words, err);
    return rc == EMLIO_OK
               ? cli_parse(&cli_serve, flags, EMLIO_COUNT(flags), (int)asked->words.count,
                           asked->words.items, &asked->arguments, err)
               : rc;
}

static emlio_status make_options(const request *asked, emlio_strvec *options, emlio_error *err)
{
    for (size_t i = 0; i < EMLIO_COUNT(passed); i++) {
        if (!asked->values[i])
            continue;
        char *option = emlio_text_format("%s=%s", passed[i].flag + strlen("--"), asked->values[i]);
        if (!emlio_strvec_take(options, option))
            return emlio_fail_memory(err);
        for (; *option != '='; option++)
            if (*option == '-')
                *option = '_';
    }
    const cli_setting switches[] = {{"allow_anonymous", asked->allow_anonymous ? "true" : NULL},
                                    {"plaintext", asked->plaintext ? "true" : NULL},
                                    {"all_files", asked->all_files ? "true" : NULL},
                                    {"follow_links", asked->follow_links ? "true" : NULL},
                                    {"secret_file", asked->config},
                                    {"crops", asked->no_crops ? "false" : NULL},
                                    {"checksums", asked->no_checksums ? "false" : NULL},
                                    {"files", asked->no_files ? "false" : NULL}};
    return cli_options(switches, EMLIO_COUNT(switches), options, err);
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    request asked = {0};
    emlio_strvec options = {0};
    catalogue offer = {0};
    emlio_status rc = parse(&asked, argc, argv, err);
    if (asked.json_log)
        cli_log_as_json();
    if (rc == EMLIO_OK)
        rc = make_options(&asked, &options, err);
    if (rc == EMLIO_OK)
        rc = catalogue_fill(&offer, asked.arguments, err);
    if (rc == EMLIO_OK)
        rc = cli_daemon_run(offer.exports, offer.names.count, emlio_strvec_view(&options).items,
                            asked.metrics, err);
    catalogue_free(&offer);
    emlio_strvec_free(&options);
    emlio_strvec_free(&asked.words);
    return rc;
}

const cli_command cli_serve = {
    .name = "serve",
    .summary = "serve datasets to trainers",
    .usage = "[NAME=]SOURCE...",
    .about =
        "Serves each dataset as emlio://HOST:PORT/NAME, or with --tls-cert as emlios://. "
        "Arguments\n"
        "that share a name form one dataset; those without one form `default`. Once everything is\n"
        "indexed, or with a cache listed, it prints `listening on HOST:PORT`.\n\n"
        "Without --token-file or --allow-anonymous it serves only its own user and root, on\n"
        "loopback. Beyond loopback, a token is also the key of TLS.\n\n"
        "SIGHUP reloads the tokens and the certificate. SIGTERM stops it once the replies under\n"
        "way have gone; SIGINT, or a second SIGTERM, at once.",
    .example =
        "emlio serve train=/data/train val=/data/val --listen 0.0.0.0:7420 --token-file tokens",
    .run = run,
};
