#include <inttypes.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/client.h"
#include "cli/output.h"

static emlio_status report(const emlio_dataset_info *info, double seconds, const cli_client *client,
                           emlio_error *err)
{
    if (client->json)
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
    if (client->build_crops)
        cli_row("crops", "%" PRIu64 " images now, %s in all", info->crop_images,
                cli_size_of((double)info->crop_bytes).text);
    if (client->build_checksums)
        cli_row("checksums", "every sample has them");
    cli_row("seconds", "%.3f", seconds);
    return EMLIO_OK;
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    cli_client client = {.timeout = CLI_QUERY_TIMEOUT, .is_part = true};
    const cli_flag flags[] = {
        CLI_SWITCH("--crops", &client.build_crops,
                   "also find the entry points that let JPEGs be sent in part"),
        CLI_SWITCH("--checksums", &client.build_checksums,
                   "also read everything once, so that formats without checksums get them"),
        CLI_TEXT("--export", &client.export, "FILE", "also write the indexes to one file"),
        CLI_TEXT("--import", &client.import, "FILE",
                 "take the indexes in such a file, in place of building them"),
        CLI_CLIENT_FLAGS(&client, CLI_QUERY_TIMEOUT)};
    emlio_dataset *dataset;
    int64_t start = emlio_now();
    emlio_status rc =
        cli_parse(&cli_index, flags, EMLIO_COUNT(flags), argc, argv, &client.sources, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(&client, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    double seconds = emlio_seconds(emlio_now() - start);
    rc = report(emlio_dataset_describe(dataset), seconds, &client, err);
    emlio_dataset_close(dataset);
    return rc;
}

const cli_command cli_index = {
    .name = "index",
    .summary = "build a dataset's indexes ahead of time",
    .usage = "SOURCE...",
    .about =
        "Indexes the shards that are new or have changed. Loaders and daemons do the same when\n"
        "they start, so this only saves them the wait. Nothing is written inside the source.",
    .example = "emlio index '/data/{000..127}.tar' --index-dir /scratch/emlio",
    .run = run,
};
