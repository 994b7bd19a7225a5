#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/thread.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "pack/scan.h"

typedef struct findings {
    bool json;
    const emlio_manifest *manifest;
    uint64_t count;
    uint64_t unchecked; /* samples that could be read, and have no checksums */
    emlio_strvec kept;  /* for JSON; plain lines are printed as they are found */
} findings;

static emlio_status note(findings *f, emlio_names damaged, emlio_error *err)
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

static emlio_status note_batch(void *context, const emlio_batch_result *delivery, emlio_error *err)
{
    findings *f = context;
    for (uint32_t i = 0; i < delivery->raw->count; i++) {
        const emlio_sample *item = &delivery->raw->samples[i].item;
        f->unchecked +=
            item->size > 0 && !item->checksum && !f->manifest->shards[item->shard].format->has_crcs;
    }
    return note(f, emlio_strvec_view(&delivery->replaced), err);
}

static void print_counts(const emlio_dataset_info *info, const findings *f)
{
    uint64_t sound = info->samples - (f->count - info->broken.count) - f->unchecked;
    if (sound > 0 || f->unchecked == 0)
        cli_row("sound", "%" PRIu64 " of %" PRIu64 " samples", sound, info->samples);
    if (f->unchecked > 0)
        cli_row("unchecked",
                "%" PRIu64 " of %" PRIu64 " samples can be read, but have no checksums: "
                "`emlio index --checksums` builds them",
                f->unchecked, info->samples);
}

static emlio_status report(const emlio_dataset_info *info, const findings *f, emlio_error *err)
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

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    cli_client client = {.salvage = true};
    findings found = {0};
    emlio_dataset_scan scan = {
        .label = "verifying", .skip_damage = true, .visit = note_batch, .context = &found};
    int64_t threads = emlio_usable_cpus();
    const cli_flag flags[] = {
        CLI_SWITCH("--decode", &scan.decode,
                   "also decode images and masks, and parse .json and .npy members"),
        CLI_INT("--threads", &threads, 1, 1024, "decoding threads (default: the usable CPUs)"),
        CLI_CLIENT_FLAGS(&client, "60s")};
    emlio_status rc =
        cli_parse(&cli_verify, flags, EMLIO_COUNT(flags), argc, argv, &client.sources, err);
    if (rc != EMLIO_OK || (rc = cli_client_open(&client, &scan.dataset, err)) != EMLIO_OK)
        return rc;
    const emlio_dataset_info *info = emlio_dataset_describe(scan.dataset);
    scan.threads = (unsigned)threads;
    found.manifest = scan.dataset->source->manifest;
    found.json = client.json;
    rc = note(&found, info->broken, err);
    if (rc == EMLIO_OK && info->samples > 0)
        rc = emlio_dataset_scan_run(&scan, &cli_console, err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = report(info, &found, err);
    emlio_strvec_free(&found.kept);
    emlio_dataset_close(scan.dataset);
    return rc;
}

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
    .run = run,
};
