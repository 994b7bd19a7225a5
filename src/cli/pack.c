#include "pack/pack.h"

#include <inttypes.h>

#include "base/clock.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"

static emlio_status report(emlio_written found, emlio_written all, double seconds, bool json,
                           emlio_error *err)
{
    if (json)
        return cli_print_json(json_pack("{sI sI sI sI sf}",                      //
                                        "samples", (json_int_t)all.records,      //
                                        "shards", (json_int_t)all.shards,        //
                                        "bytes", (json_int_t)all.bytes,          //
                                        "shards_kept", (json_int_t)found.shards, //
                                        "seconds", seconds),
                              err);
    cli_row("samples", "%" PRIu64, all.records);
    cli_row("shards", "%" PRIu64 " now, %" PRIu64 " before", all.shards - found.shards,
            found.shards);
    cli_row("size", "%s", cli_size_of((double)all.bytes).text);
    cli_row("seconds", "%.3f", seconds);
    return EMLIO_OK;
}

#define AT(member) EMLIO_OPTION_AT(emlio_pack_setup, member)
static const emlio_option options[] = {
    {"out", EMLIO_OPTION_PATH, AT(folder), .value = "DIR", .help = "the folder to write to"},
    {"shard_size", EMLIO_OPTION_SIZE, AT(shard_size), .initial = "256M",
     .help = "the most bytes in a shard"},
    {"name", EMLIO_OPTION_TEXT, AT(name), .value = "NAME", .initial = "shard",
     .help = "what the shards' names begin with"},
    {"shuffle", EMLIO_OPTION_BOOL, AT(shuffle), .help = "write the samples in a random order"},
    {"seed", EMLIO_OPTION_SEED, AT(seed), .initial = "0", .help = "the seed of that order"},
    {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    emlio_pack_setup setup = {0};
    emlio_status rc = cli_read_options(call, options, &setup, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!setup.folder || !*setup.folder)
        return emlio_fail(err, EMLIO_EINVAL, "give the folder to write to, with --out");
    if (setup.shard_size == 0)
        return emlio_fail(err, EMLIO_EINVAL, "--shard-size must be above 0, such as 256M");
    if (cli_client_check_out(call, setup.folder, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_dataset *dataset;
    int64_t start = emlio_now();
    rc = cli_client_open(call, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_written found, all;
    rc = emlio_pack(dataset, &setup, &cli_console, &found, &all, err);
    cli_progress_end();
    emlio_dataset_close(dataset);
    return rc == EMLIO_OK ? report(found, all, emlio_seconds(emlio_now() - start), call->json, err)
                          : rc;
}

static const cli_flag flags[] = {{.table = options}, CLI_CLIENT_FLAGS(NULL), {0}};

const cli_command cli_pack = {
    .name = "pack",
    .summary = "write a dataset as TFRecord shards",
    .usage = "SOURCE... --out DIR",
    .about =
        "Writes any source as TFRecord shards that TensorFlow and DALI read too, each with DALI's\n"
        ".idx file. If it is stopped, the same command goes on after the last whole shard.",
    .example = "emlio pack /data/train --out /data/train-packed --shuffle",
    .flags = flags,
    .run = run,
};
