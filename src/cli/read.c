#include "cli/read.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/console.h"
#include "loader/dataset.h"
#include "plan/plan.h"

static double cpu_seconds(void)
{
    return emlio_seconds(emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID));
}

static emlio_status open_with(const cli_read_request *asked, emlio_dataset *dataset,
                              emlio_field field, emlio_loader **loader, emlio_error *err)
{
    const cli_setting settings[] = {
        {"shuffle", asked->shuffle},
        {"seed", asked->seed},
        {"threads", asked->threads},
        {"prefetch_bytes", asked->prefetch_bytes},
        {"on_error", asked->on_error},
        {"timeout", asked->client.timeout},
        {"ordered", asked->unordered ? "false" : NULL},
        {"crops", asked->no_crops ? "false" : NULL},
        {"cache_ram", asked->cache_ram},
        {"cache_dir", asked->cache_dir},
        {"cache_disk", asked->cache_disk},
        {"rank", "0"},
        {"world_size", "1"},
    };
    emlio_strvec options = {0};
    emlio_status rc = cli_options(settings, EMLIO_COUNT(settings), &options, err);
    if (rc == EMLIO_OK)
        rc = emlio_loader_open(dataset, (size_t)asked->batch_size, &field, 1,
                               emlio_strvec_view(&options).items, loader, err);
    emlio_strvec_free(&options);
    return rc;
}

static emlio_status open_decoder(const cli_read_request *asked, emlio_dataset *dataset,
                                 emlio_loader **loader, emlio_error *err)
{
    const cli_setting settings[] = {{"size", asked->decode}, {"crop", "random"}, {"flip", "true"}};
    emlio_strvec options = {0};
    emlio_status rc = cli_options(settings, EMLIO_COUNT(settings), &options, err);
    emlio_field image = {"image", asked->field, emlio_strvec_view(&options).items};
    if (rc == EMLIO_OK)
        rc = open_with(asked, dataset, image, loader, err);
    emlio_strvec_free(&options);
    return rc;
}

static emlio_status open_loader(const cli_read_request *asked, emlio_dataset *dataset,
                                emlio_loader **loader, emlio_error *err)
{
    if (asked->decode)
        return open_decoder(asked, dataset, loader, err);
    const emlio_dataset_info *info = emlio_dataset_describe(dataset);
    const emlio_manifest *manifest = dataset->source->manifest;
    bool whole = !asked->field;
    for (size_t i = 0; i < manifest->shard_count; i++)
        whole &= manifest->shards[i].encoding->is_record;
    emlio_field field = {.kind = whole ? "record" : "bytes", .name = asked->field};
    emlio_status rc = open_with(asked, dataset, field, loader, err);
    if (rc != EMLIO_EINVAL || whole || asked->field || info->fields.count == 0)
        return rc;
    field.name = info->fields.items[0]; /* there is no image */
    return open_with(asked, dataset, field, loader, err);
}

static uint64_t bytes_in(const emlio_batch *batch)
{
    const emlio_column *column = emlio_batch_column(batch, 0);
    uint64_t bytes = 0;
    for (size_t i = 0; i < emlio_batch_size(batch); i++)
        bytes += (uint64_t)emlio_column_array(column, i)->shape[0];
    return bytes;
}

/* As a step on a GPU does, it takes time but no CPU. */
static void take_step(int64_t duration)
{
    struct timespec left = {duration / EMLIO_SECOND, duration % EMLIO_SECOND};
    while (duration > 0 && nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static emlio_status read_epochs(const cli_read_request *asked, const emlio_dataset_info *info,
                                emlio_loader *loader, cli_read_totals *read, emlio_error *err)
{
    uint64_t epochs = (uint64_t)asked->epochs;
    uint64_t samples = epochs * info->samples, batches = (uint64_t)asked->batches;
    if (batches <= samples / (uint64_t)asked->batch_size)
        samples = batches * (uint64_t)asked->batch_size;
    int64_t start = emlio_now();
    double cpu_start = cpu_seconds();
    for (uint64_t finished = 0; finished < epochs && batches > 0;) {
        emlio_batch *batch;
        emlio_status rc = emlio_loader_next(loader, &cli_console, &batch, err);
        if (rc == EMLIO_END) {
            finished++;
            continue;
        }
        if (rc != EMLIO_OK)
            return rc;
        read->samples += emlio_batch_size(batch);
        read->bytes += asked->decode ? 0 : bytes_in(batch);
        take_step(asked->step);
        emlio_batch_free(batch);
        batches--;
        cli_progress("reading", read->samples, samples, "samples");
    }
    /* The loader's bytes_received would also count what it fetched for the epoch after the last. */
    if (asked->decode)
        read->bytes =
            (uint64_t)((double)read->samples / (double)info->samples * (double)info->bytes);
    read->seconds = emlio_seconds(emlio_now() - start);
    read->cpu_seconds = cpu_seconds() - cpu_start;
    return EMLIO_OK;
}

static emlio_status parse(cli_read_request *asked, int argc, char **argv, emlio_error *err)
{
    const cli_flag flags[] = {
        CLI_INT("--batch-size", &asked->batch_size, 1, EMLIO_MAX_BATCH,
                "samples a batch (default 64)"),
        CLI_TEXT("--decode", &asked->decode, "SIZE",
                 "decode images, with a random crop to SIZE or H,W and a flip"),
        CLI_INT("--epochs", &asked->epochs, 1, INT32_MAX, "passes over the data (default 1)"),
        CLI_INT("--batches", &asked->batches, 1, INT64_MAX, "stop sooner, after this many batches"),
        {{"--step", EMLIO_OPTION_TIME, .target = &asked->step},
         "TIME",
         "pause after each batch, in place of a trainer's step"},
        CLI_TEXT("--field", &asked->field, "NAME", "the feature or extension to read"),
        CLI_TEXT("--shuffle", &asked->shuffle, "HOW", "true (the default), block or false"),
        CLI_TEXT("--seed", &asked->seed, "N", "the loader's seed (default 0)"),
        CLI_SWITCH("--no-crops", &asked->no_crops, "fetch whole images"),
        CLI_SWITCH("--unordered", &asked->unordered, "take batches as they complete"),
        CLI_TEXT("--threads", &asked->threads, "N", "workers (default: the usable CPUs)"),
        CLI_TEXT("--prefetch-bytes", &asked->prefetch_bytes, "SIZE",
                 "fetch at most this far ahead (default: automatic)"),
        CLI_TEXT("--on-error", &asked->on_error, "WHAT", "raise (the default) or replace"),
        CLI_TEXT("--cache-ram", &asked->cache_ram, "SIZE", "keep this much in RAM"),
        CLI_TEXT("--cache-dir", &asked->cache_dir, "DIR", "keep samples in this folder"),
        CLI_TEXT("--cache-disk", &asked->cache_disk, "SIZE",
                 "that folder's limit (default: half of the space)"),
        CLI_CLIENT_FLAGS(&asked->client, "60s"),
    };
    return cli_parse(&cli_read, flags, EMLIO_COUNT(flags), argc, argv, &asked->client.sources, err);
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    cli_read_request asked = {.batch_size = 64, .epochs = 1, .batches = INT64_MAX};
    emlio_dataset *dataset;
    emlio_status rc = parse(&asked, argc, argv, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(&asked.client, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    emlio_loader *loader;
    rc = open_loader(&asked, dataset, &loader, err);
    if (rc != EMLIO_OK)
        goto close_dataset;
    cli_read_totals read = {0};
    rc = read_epochs(&asked, emlio_dataset_describe(dataset), loader, &read, err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = cli_read_report(&asked, &read, loader, err);
    emlio_loader_close(loader);
close_dataset:
    emlio_dataset_close(dataset);
    return rc;
}

const cli_command cli_read = {
    .name = "read",
    .summary = "run a loader, and print its rate, energy and bottleneck",
    .usage = "SOURCE...",
    .about = "Reads whole epochs as one trainer would, and discards them. Without --decode or\n"
             "--field it takes whole TFRecords, or else each sample's image as it is stored.\n"
             "It ends with what held the loader back, and what to change.",
    .example = "emlio read emlio://storage1/train --decode 224 --step 50ms --batches 500",
    .run = run,
};
