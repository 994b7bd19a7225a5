#include <inttypes.h>
#include <limits.h>

#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "loader/dataset.h"
#include "rpc/url.h"

static json_t *as_json(const emlio_dataset_info *info, bool with_ignored)
{
    json_t *all = json_pack("{ss sI sI sI so so sI so ss so so so ss?}",      //
                            "format", info->format,                           //
                            "samples", (json_int_t)info->samples,             //
                            "shards", (json_int_t)info->shards,               //
                            "bytes", (json_int_t)info->bytes,                 //
                            "fields", cli_json_names(info->fields),           //
                            "classes", cli_json_names(info->classes),         //
                            "ignored", (json_int_t)info->ignored,             //
                            "warnings", cli_json_names(info->warnings),       //
                            "fingerprint", info->fingerprint,                 //
                            "datasets", cli_json_names(info->datasets),       //
                            "shard_names", cli_json_names(info->shard_names), //
                            "refusals", cli_json_names(info->refusals),       //
                            "label_refusal", info->label_refusal);
    if (!with_ignored)
        return all;
    json_t *ignored = json_pack("{so so}", "files", cli_json_names(info->ignored_files), "reasons",
                                cli_json_names(info->ignored_reasons));
    return emlio_json_unless(json_object_set_new(all, "left_out", ignored), all);
}

static void print_ignored(const emlio_dataset_info *info)
{
    for (size_t i = 0; i < info->ignored_files.count; i++) {
        char file[4 * PATH_MAX], reason[512];
        emlio_text_printable(file, sizeof file, info->ignored_files.items[i]);
        emlio_text_printable(reason, sizeof reason, info->ignored_reasons.items[i]);
        cli_row("left out", "%s: %s", file, reason);
    }
}

static void print_table(const emlio_dataset_info *info, bool with_ignored)
{
    cli_row("format", "%s", info->format);
    cli_row("samples", "%" PRIu64, info->samples);
    cli_row("shards", "%" PRIu64, info->shards);
    cli_row("bytes", "%" PRIu64 " (%s)", info->bytes, cli_size_of((double)info->bytes).text);
    cli_row_of_names("fields", info->fields);
    if (info->classes.count)
        cli_row_of_names("classes", info->classes);
    cli_row_of_names("taken", info->shard_names);
    cli_row("ignored", "%" PRIu64 " file%s", info->ignored, info->ignored == 1 ? "" : "s");
    if (with_ignored)
        print_ignored(info);
    cli_row("fingerprint", "%s", info->fingerprint);
    if (info->datasets.count)
        cli_row_of_names("datasets", info->datasets);
    for (size_t i = 0; i < info->warnings.count; i++)
        cli_row_of_names("warning", (emlio_names){1, &info->warnings.items[i]});
    if (info->label_refusal)
        cli_row("labels", "%s", info->label_refusal);
    for (size_t i = 0; i < info->refusals.count; i++)
        cli_row("refused", "%s", info->refusals.items[i]);
}

/* A URL without a name means the default dataset; where there is none, it asks what there is. */
static emlio_status list_if_no_default(cli_call *call, bool *listed, emlio_error *err)
{
    emlio_urls urls;
    bool unnamed = emlio_urls_parse(call->operands[0], &urls, NULL) == EMLIO_OK && !urls.named;
    emlio_urls_free(&urls);
    if (call->operands[1] || !unnamed)
        return EMLIO_OK;
    emlio_strvec datasets = {0};
    emlio_status rc = cli_client_list(call, call->operands[0], &datasets, err);
    emlio_names names = emlio_strvec_view(&datasets);
    *listed = rc == EMLIO_OK && emlio_names_find(names, "default") < 0;
    if (*listed && call->json)
        rc = cli_print_json(json_pack("{so}", "datasets", cli_json_names(names)), err);
    else if (*listed)
        cli_row_of_names("datasets", names);
    emlio_strvec_free(&datasets);
    return rc;
}

static const emlio_option options[] = {
    {"ignored", EMLIO_OPTION_BOOL, .help = "name each file that was left out, with the reason"},
    {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    bool with_ignored = cli_value(call, options, "ignored"), listed = false;
    emlio_status rc = list_if_no_default(call, &listed, err);
    if (rc != EMLIO_OK || listed)
        return rc;
    emlio_dataset *dataset;
    rc = cli_client_open(call, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    if (call->json)
        rc = cli_print_json(as_json(emlio_dataset_describe(dataset), with_ignored), err);
    else
        print_table(emlio_dataset_describe(dataset), with_ignored);
    if (rc == EMLIO_OK)
        rc = emlio_findings_check(&dataset->verdict, err);
    emlio_dataset_close(dataset);
    return rc;
}

static const cli_flag flags[] = {{.table = options},
                                 CLI_DATASET_FLAG("explain", .initial = "true", .hidden = true),
                                 CLI_CLIENT_FLAGS(CLI_QUERY_TIMEOUT),
                                 {0}};

const cli_command cli_info = {
    .name = "info",
    .summary = "describe a dataset",
    .usage = "SOURCE...",
    .about =
        "Shows a dataset's format, size, fields and classes, which shards were taken and how\n"
        "many files were ignored; for a daemon, also the datasets that it offers. If a\n"
        "loader would refuse the source, it shows all the reasons, and then fails as that would.",
    .example = "emlio info /data/train-*.tfrecord",
    .flags = flags,
    .run = run,
};
