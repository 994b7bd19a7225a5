#include <stdlib.h>
#include <string.h>

#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "push/auth.h"

typedef struct push_request {
    emlio_strvec to;
    size_t batch_size;
} push_request;

static const emlio_option options[] = {
    {"to", EMLIO_OPTION_TEXTS, EMLIO_OPTION_AT(push_request, to), .value = "tcp://HOST:PORT,...",
     .help = "the receivers, in the order of their ranks"},
    {"batch_size", EMLIO_OPTION_INT, EMLIO_OPTION_AT(push_request, batch_size), .min = 1,
     .max = EMLIO_MAX_BATCH, .help = "samples for each receiver and step"},
    {0}};

/* Releases `totals`. */
static emlio_status report(json_t *totals, bool json, emlio_error *err)
{
    if (!totals || json)
        return cli_print_json(totals, err);
    double samples = emlio_number_at(totals, "samples"), bytes = emlio_number_at(totals, "bytes");
    double seconds = emlio_number_at(totals, "seconds");
    cli_row("batches", "%.0f", emlio_number_at(totals, "batches"));
    cli_row("samples", "%.0f (%s)", samples, cli_size_of(bytes).text);
    cli_row("seconds", "%.3f", seconds);
    cli_row("rate", "%.0f samples/s, %s/s", samples / seconds, cli_size_of(bytes / seconds).text);
    if (emlio_number_at(totals, "bad_samples") > 0)
        cli_row("replaced", "%.0f", emlio_number_at(totals, "bad_samples"));
    json_decref(totals);
    return EMLIO_OK;
}

static emlio_status push(cli_call *call, const push_request *asked, emlio_dataset *dataset,
                         emlio_error *err)
{
    char *token, *totals = NULL;
    emlio_status rc = cli_client_token(call, &token, err);
    if (rc == EMLIO_OK)
        rc = cli_add_option(call, emlio_push_option_table, "token", token, err);
    free(token);
    emlio_strvec receivers = {0};
    for (size_t i = 0; i < asked->to.count; i++)
        for (char *rest = asked->to.items[i]; rest && rc == EMLIO_OK;)
            if (!emlio_strvec_add(&receivers, strsep(&rest, ",")))
                rc = emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = emlio_push(dataset, emlio_strvec_view(&receivers).items, asked->batch_size,
                        cli_options(call, emlio_push_option_table),
                        &(emlio_watch){cli_show_event, "batches"}, &totals, err);
    cli_progress_end();
    emlio_strvec_free(&receivers);
    return rc == EMLIO_OK ? report(cli_take_json(totals), call->json, err) : rc;
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    push_request asked = {0};
    emlio_dataset *dataset = NULL;
    cli_raise_descriptor_limit();
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc == EMLIO_OK && (asked.to.count == 0 || !asked.batch_size))
        rc = emlio_fail(err, EMLIO_EINVAL, "--to and --batch-size are needed");
    if (rc == EMLIO_OK)
        rc = cli_client_open(call, &dataset, err);
    if (rc == EMLIO_OK)
        rc = push(call, &asked, dataset, err);
    emlio_dataset_close(dataset);
    emlio_strvec_free(&asked.to);
    return rc;
}

static const cli_flag flags[] = {
    {.table = options},
    {.table = emlio_push_option_table},
    {emlio_push_option_table, "token", .hidden = true},
    {emlio_push_option_table, "timeout", .hidden = true},
    CLI_DATASET_FLAG("check_counts", .initial = "false", .hidden = true),
    CLI_CLIENT_FLAGS(NULL),
    {0}};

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
    .flags = flags,
    .run = run,
};
