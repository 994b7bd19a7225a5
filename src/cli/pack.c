#include "pack/pack.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "dataset/source_options.h"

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

/* Such a folder would be read as part of its own source, by a second run and by everyone else. */
static bool lies_within(const char *out, const char *source)
{
    char folder[PATH_MAX], given[PATH_MAX], real[PATH_MAX];
    snprintf(given, sizeof given, "%s", source);
    if (access(given, F_OK) != 0)
        emlio_source_options_cut(given);
    if (!realpath(given, folder))
        return false;
    snprintf(given, sizeof given, "%s%s", *out == '/' ? "" : "./", out);
    for (char *slash; !realpath(given, real); *slash = '\0')
        if (!(slash = strrchr(given, '/')))
            return false;
    return emlio_text_starts(real, folder) && strchr("/", real[strlen(folder)]);
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    cli_client client = {0};
    emlio_pack_setup setup = {.name = "shard", .shard_size = 256 * EMLIO_MIB};
    const cli_flag flags[] = {
        CLI_TEXT("--out", &setup.folder, "DIR", "the folder to write to"),
        {{"--shard-size", EMLIO_OPTION_SIZE, .target = &setup.shard_size},
         "SIZE",
         "the most bytes in a shard (default 256M)"},
        CLI_TEXT("--name", &setup.name, "NAME",
                 "what the shards' names begin with (default shard)"),
        CLI_SWITCH("--shuffle", &setup.shuffle, "write the samples in a random order"),
        {{"--seed", EMLIO_OPTION_SEED, .target = &setup.seed}, "N", "of that order (default 0)"},
        CLI_CLIENT_FLAGS(&client, "60s")};
    emlio_status rc =
        cli_parse(&cli_pack, flags, EMLIO_COUNT(flags), argc, argv, &client.sources, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!setup.folder || !*setup.folder)
        return emlio_fail(err, EMLIO_EINVAL, "give the folder to write to, with --out");
    if (setup.shard_size == 0 || setup.shard_size > INT64_MAX)
        return emlio_fail(err, EMLIO_EINVAL, "--shard-size must be above 0, such as 256M");
    for (const char *const *source = client.sources; *source; source++)
        if (lies_within(setup.folder, *source))
            return emlio_fail(err, EMLIO_EINVAL, "--out must lie outside the source, %s", *source);
    emlio_dataset *dataset;
    int64_t start = emlio_now();
    if ((rc = cli_client_open(&client, &dataset, err)) != EMLIO_OK)
        return rc;
    emlio_written found, all;
    rc = emlio_pack(dataset, &setup, &cli_console, &found, &all, err);
    cli_progress_end();
    emlio_dataset_close(dataset);
    return rc == EMLIO_OK ? report(found, all, emlio_seconds(emlio_now() - start), client.json, err)
                          : rc;
}

const cli_command cli_pack = {
    .name = "pack",
    .summary = "write a dataset as TFRecord shards",
    .usage = "SOURCE... --out DIR",
    .about =
        "Writes any source as TFRecord shards that TensorFlow and DALI read too, each with DALI's\n"
        ".idx file. If it is stopped, the same command goes on after the last whole shard.",
    .example = "emlio pack /data/train --out /data/train-packed --shuffle",
    .run = run,
};
