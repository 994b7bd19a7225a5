#include <inttypes.h>

#include "base/clock.h"
#include "cli/client.h"
#include "cli/output.h"

static emlio_status report(const emlio_dataset_info *info, double seconds, const cli_call *call,
                           emlio_error *err)
{
    if (call->json)
        return cli_print_json(json_pack("{sI sI sI sI sI sf}",                        //
                                        "samples", (json_int_t)info->samples,         //
                                        "shards", (json_int_t)info->shards,           //
                                        "indexed", (json_int_t)info->indexed,         //
                                        "crop_images", (json_int_t)info->crop_images, //
                                        "crop_bytes", (json_int_t)info->crop_bytes,   //
                                        "seconds", seconds),
                              err);
    cli_row("samples", "%" PRIu64, info->samples);
    cli_row("shards", "%" PRIu64, info->shards);
    cli_row("indexed", "%" PRIu64 " now, %" PRIu64 " before", info->indexed,
            info->shards - info->indexed);
    if (cli_value(call, emlio_dataset_option_table, "build_crops"))
        cli_row("crops", "%" PRIu64 " images now, %s in all", info->crop_images,
                cli_size_of((double)info->crop_bytes).text);
    if (cli_value(call, emlio_dataset_option_table, "build_checksums"))
        cli_row("checksums", "every sample has them");
    cli_row("seconds", "%.3f", seconds);
    return EMLIO_OK;
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    emlio_dataset *dataset;
    int64_t start = emlio_now();
    emlio_status rc = cli_client_open(call, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    double seconds = emlio_seconds(emlio_now() - start);
    rc = report(emlio_dataset_describe(dataset), seconds, call, err);
    emlio_dataset_close(dataset);
    return rc;
}

static const cli_flag flags[] = {
    CLI_DATASET_FLAG("build_crops", .name = "--crops"),
    CLI_DATASET_FLAG("build_checksums", .name = "--checksums"),
    CLI_DATASET_FLAG("export_indexes", .name = "--export"),
    CLI_DATASET_FLAG("import_indexes", .name = "--import"),
    CLI_DATASET_FLAG("check_counts", .initial = "false", .hidden = true),
    CLI_CLIENT_FLAGS(CLI_QUERY_TIMEOUT),
    {0}};

const cli_command cli_index = {
    .name = "index",
    .summary = "build a dataset's indexes ahead of time",
    .usage = "SOURCE...",
    .about =
        "Indexes the shards that are new or have changed. Loaders and daemons do the same when\n"
        "they start, so this only saves them the wait. Nothing is written inside the source.",
    .example = "emlio index '/data/{000..127}.tar' --index-dir /scratch/emlio",
    .flags = flags,
    .run = run,
};
