#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/process.h"
#include "plan/plan.h"

typedef struct request {
    cli_client client;
    emlio_strvec to;
    int64_t batch_size;
    const char *epochs, *threads, *shuffle, *seed, *on_error, *max_errors, *energy;
    bool drop_last, allow_anonymous, plaintext;
} request;

static bool show_event(void *context, const emlio_event *event)
{
    if (event->kind != EMLIO_EVENT_PROGRESS)
        return cli_show_event(context, event);
    cli_progress(event->text, event->done, event->total, "batches");
    return true;
}

static emlio_status report(const char *text, bool json, emlio_error *err)
{
    json_t *totals = json_loads(text, 0, NULL);
    if (!totals || json)
        return cli_print_json(totals, err);
    double samples = json_number_value(json_object_get(totals, "samples"));
    double bytes = json_number_value(json_object_get(totals, "bytes"));
    double seconds = json_number_value(json_object_get(totals, "seconds"));
    json_int_t replaced = json_integer_value(json_object_get(totals, "bad_samples"));
    cli_row("batches", "%lld", json_integer_value(json_object_get(totals, "batches")));
    cli_row("samples", "%.0f (%s)", samples, cli_size_of(bytes).text);
    cli_row("seconds", "%.3f", seconds);
    cli_row("rate", "%.0f samples/s, %s/s", samples / seconds, cli_size_of(bytes / seconds).text);
    if (replaced > 0)
        cli_row("replaced", "%lld", replaced);
    json_decref(totals);
    return EMLIO_OK;
}

static bool split_at_commas(const emlio_strvec *lists, emlio_strvec *words)
{
    for (size_t i = 0; i < lists->count; i++)
        for (char *rest = lists->items[i]; rest;)
            if (!emlio_strvec_add(words, strsep(&rest, ",")))
                return false;
    return true;
}

static emlio_status push(const request *asked, emlio_dataset *dataset, emlio_error *err)
{
    char *token;
    emlio_status rc = cli_client_token(&asked->client, &token, err);
    if (rc != EMLIO_OK)
        return rc;
    const cli_setting settings[] = {
        {"token", token},
        {"allow_anonymous", asked->allow_anonymous ? "true" : NULL},
        {"plaintext", asked->plaintext ? "true" : NULL},
        {"epochs", asked->epochs},
        {"threads", asked->threads},
        {"shuffle", asked->shuffle},
        {"seed", asked->seed},
        {"drop_last", asked->drop_last ? "true" : NULL},
        {"on_error", asked->on_error},
        {"max_errors", asked->max_errors},
        {"energy", asked->energy},
    };
    emlio_strvec receivers = {0}, options = {0};
    char *totals = NULL;
    rc = split_at_commas(&asked->to, &receivers)
             ? cli_options(settings, EMLIO_COUNT(settings), &options, err)
             : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_push(dataset, emlio_strvec_view(&receivers).items, (size_t)asked->batch_size,
                        emlio_strvec_view(&options).items, &(emlio_watch){show_event, NULL},
                        &totals, err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = report(totals, asked->client.json, err);
    free(token);
    emlio_free(totals);
    emlio_strvec_free(&options);
    emlio_strvec_free(&receivers);
    return rc;
}

static emlio_status parse(request *asked, int argc, char **argv, emlio_error *err)
{
    const cli_flag flags[] = {
        {{"--to", EMLIO_OPTION_TEXTS, .target = &asked->to},
         "tcp://HOST:PORT,...",
         "the receivers, in the order of their ranks"},
        CLI_INT("--batch-size", &asked->batch_size, 1, EMLIO_MAX_BATCH,
                "samples a receiver and step"),
        CLI_TEXT("--epochs", &asked->epochs, "N", "passes over the data (default 1)"),
        CLI_TEXT("--threads", &asked->threads, "N",
                 "sending threads, and connections, for each receiver (default 1)"),
        CLI_TEXT("--shuffle", &asked->shuffle, "HOW", "true (the default), block or false"),
        CLI_TEXT("--seed", &asked->seed, "N", "the seed of order and crops (default 0)"),
        CLI_SWITCH("--drop-last", &asked->drop_last, "full batches only"),
        CLI_TEXT("--on-error", &asked->on_error, "WHAT", "raise (the default) or replace"),
        CLI_TEXT("--max-errors", &asked->max_errors, "N",
                 "replacements a receiver and epoch (default 100)"),
        CLI_TEXT("--energy", &asked->energy, "SINK",
                 "log energy and batches to a file or InfluxDB"),
        CLI_SWITCH("--allow-anonymous", &asked->allow_anonymous,
                   "send to receivers that have no token, whoever they are"),
        CLI_SWITCH("--plaintext", &asked->plaintext,
                   "do not encrypt, if the receiver allows that too"),
        CLI_CLIENT_FLAGS(&asked->client, "60s"),
    };
    emlio_status rc =
        cli_parse(&cli_push, flags, EMLIO_COUNT(flags), argc, argv, &asked->client.sources, err);
    if (rc == EMLIO_OK && (asked->to.count == 0 || !asked->batch_size))
        return emlio_fail(err, EMLIO_EINVAL, "--to and --batch-size are needed");
    return rc;
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    request asked = {.client.is_part = true};
    emlio_dataset *dataset = NULL;
    cli_raise_descriptor_limit();
    emlio_status rc = parse(&asked, argc, argv, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(&asked.client, &dataset, err);
    if (rc == EMLIO_OK)
        rc = push(&asked, dataset, err);
    emlio_dataset_close(dataset);
    emlio_strvec_free(&asked.to);
    return rc;
}

const cli_command cli_push = {
    .name = "push",
    .summary = "send planned batches to receivers over ZeroMQ",
    .usage = "SOURCE... --to tcp://HOST:PORT,... --batch-size N",
    .about =
        "Sends the i-th receiver the batches of rank i, each as one msgpack message over a ZeroMQ\n"
        "PUSH socket. Read them with emlio.Receiver, or with any PULL socket. It waits as long as\n"
        "a trainer needs, and succeeds once every receiver's host has all its batches.\n\n"
        "Beyond loopback both ends need the same token, which also encrypts the samples. There is\n"
        "no resume; `emlio serve` has that.",
    .example = "emlio push /data/train --to tcp://gpu0:5555,tcp://gpu1:5555 --batch-size 256 "
               "--epochs 90",
    .run = run,
};
