#include <inttypes.h>

#include "base/thread.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "pack/scan.h"

typedef struct verify_result {
    bool json;
    const emlio_manifest *manifest;
    uint64_t count;
    uint64_t unchecked; /* samples that could be read, and have no checksums */
    emlio_strvec kept;  /* for JSON; plain lines are printed as they are found */
} verify_result;

static emlio_status add_damage(verify_result *f, emlio_names damaged, emlio_error *err)
{
    f->count += damaged.count;
    if (f->json)
        return emlio_strvec_add_all(&f->kept, damaged) ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < damaged.count; i++) {
        cli_progress_end();
        cli_row("damaged", "%s", damaged.items[i]);
    }
    return EMLIO_OK;
}

static emlio_status check_batch(void *context, const emlio_batch_result *delivery, emlio_error *err)
{
    verify_result *f = context;
    for (uint32_t i = 0; i < delivery->raw->count; i++) {
        const emlio_sample *sample = &delivery->raw->samples[i].item;
        f->unchecked += sample->size > 0 && !sample->checksum &&
                        !f->manifest->shards[sample->shard].format->has_crcs;
    }
    return add_damage(f, emlio_strvec_view(&delivery->replaced), err);
}

static void print_counts(const emlio_dataset_info *info, const verify_result *f)
{
    uint64_t valid = info->samples - (f->count - info->broken.count) - f->unchecked;
    if (valid > 0 || f->unchecked == 0)
        cli_row("valid", "%" PRIu64 " of %" PRIu64 " samples", valid, info->samples);
    if (f->unchecked > 0)
        cli_row("unchecked",
                "%" PRIu64 " of %" PRIu64 " samples can be read, but have no checksums: "
                "`emlio index --checksums` builds them",
                f->unchecked, info->samples);
}

static emlio_status report(const emlio_dataset_info *info, const verify_result *f, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    if (f->json)
        rc = cli_print_json(json_pack("{sI sI so}", "samples", (json_int_t)info->samples,
                                      "unchecked", (json_int_t)f->unchecked, "damaged",
                                      cli_json_names(emlio_strvec_view(&f->kept))),
                            err);
    else
        print_counts(info, f);
    if (rc != EMLIO_OK || f->count == 0)
        return rc;
    return emlio_fail(err, EMLIO_EDATA,
                      "damaged samples: %" PRIu64 "; shards that cannot be indexed: %zu",
                      f->count - info->broken.count, info->broken.count);
}

static const emlio_option options[] = {
    {"decode", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(emlio_dataset_scan, decode),
     .help = "also decode images and masks, and parse .json and .npy members"},
    {"threads", EMLIO_OPTION_INT, EMLIO_OPTION_AT(emlio_dataset_scan, threads), .min = 1,
     .max = 1024, .unset = "the usable CPUs", .help = "decoding threads"},
    {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    verify_result found = {.json = call->json};
    emlio_dataset_scan scan = {.label = "verifying",
                               .threads = emlio_usable_cpus(),
                               .skip_damage = true,
                               .visit = check_batch,
                               .context = &found};
    emlio_status rc = cli_read_options(call, options, &scan, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(call, &scan.dataset, err);
    if (rc != EMLIO_OK)
        return rc;
    const emlio_dataset_info *info = emlio_dataset_describe(scan.dataset);
    found.manifest = scan.dataset->source->manifest;
    rc = add_damage(&found, info->broken, err);
    if (rc == EMLIO_OK && info->samples > 0)
        rc = emlio_dataset_scan_run(&scan, &cli_console, err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = report(info, &found, err);
    emlio_strvec_free(&found.kept);
    emlio_dataset_close(scan.dataset);
    return rc;
}

static const cli_flag flags[] = {{.table = options},
                                 CLI_DATASET_FLAG("salvage", .initial = "true", .hidden = true),
                                 CLI_CLIENT_FLAGS(NULL),
                                 {0}};

const cli_command cli_verify = {
    .name = "verify",
    .summary = "read everything, and name each damaged sample",
    .usage = "SOURCE...",
    .about =
        "Checks samples against their checksums, that lines are JSON, and that every file can be\n"
        "read. Tar shards, folders and token files have checksums once a daemon or `emlio index\n"
        "--checksums` has built them, and count as unchecked until then. The exit status is 1 if\n"
        "anything is damaged.",
    .example = "emlio verify /data/train --decode",
    .flags = flags,
    .run = run,
};
