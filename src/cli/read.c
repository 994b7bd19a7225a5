/* `emlio read`: runs a loader as a trainer would, and says what held it back. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/client.h"
#include "cli/console.h"
#include "cli/output.h"
#include "loader/dataset.h"
#include "loader/diagnosis.h"

typedef struct read_request {
    const cli_call *call;
    uint64_t batch_size, epochs, batches;
    int64_t step; /* nanoseconds, or 0 */
    const char *decode, *field;
} read_request;

typedef struct read_totals {
    uint64_t samples, bytes;
    double seconds, cpu_seconds;
} read_totals;

#define AT(member) EMLIO_OPTION_AT(read_request, member)
static const emlio_option options[] = {
    {"batch_size", EMLIO_OPTION_INT, AT(batch_size), .min = 1, .max = EMLIO_MAX_BATCH,
     .initial = "64", .help = "samples in a batch"},
    {"decode", EMLIO_OPTION_TEXT, AT(decode), .value = "SIZE",
     .help = "decode images, with a random crop to SIZE or H,W and a flip"},
    {"field", EMLIO_OPTION_TEXT, AT(field), .value = "NAME",
     .help = "the feature or extension to read"},
    {"epochs", EMLIO_OPTION_INT, AT(epochs), .min = 1, .max = INT32_MAX, .initial = "1",
     .help = "passes over the data"},
    {"batches", EMLIO_OPTION_INT, AT(batches), .min = 1, .max = INT64_MAX,
     .help = "stop sooner, after this many batches"},
    {"step", EMLIO_OPTION_TIME, AT(step),
     .help = "pause after each batch, in place of a trainer's step"},
    {0}};

static emlio_status open_with(const read_request *asked, emlio_dataset *dataset, emlio_field field,
                              emlio_loader **loader, emlio_error *err)
{
    return emlio_loader_open(dataset, asked->batch_size, &field, 1,
                             cli_options(asked->call, emlio_loader_option_table), loader, err);
}

static emlio_status open_decoder(const read_request *asked, emlio_dataset *dataset,
                                 emlio_loader **loader, emlio_error *err)
{
    char *size = emlio_text_format("size=%s", asked->decode);
    if (!size)
        return emlio_fail_memory(err);
    emlio_field image = {"image", asked->field,
                         (const char *[]){size, "crop=random", "flip=true", NULL}};
    emlio_status rc = open_with(asked, dataset, image, loader, err);
    free(size);
    return rc;
}

static emlio_status open_loader(const read_request *asked, emlio_dataset *dataset,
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

static emlio_status read_epochs(const read_request *asked, const emlio_dataset_info *info,
                                emlio_loader *loader, read_totals *read, emlio_error *err)
{
    uint64_t epochs = asked->epochs;
    uint64_t samples = epochs * info->samples, batches = asked->batches;
    if (batches <= samples / asked->batch_size)
        samples = batches * asked->batch_size;
    int64_t start = emlio_now(), cpu_start = emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID);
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
    read->cpu_seconds = emlio_seconds(emlio_read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu_start);
    return EMLIO_OK;
}

static double tcp_receive_limit(void)
{
    char text[64];
    emlio_read_text("/proc/sys/net/ipv4/tcp_rmem", text, sizeof text);
    const char *last = strrchr(text, '\t');
    return last ? strtod(last, NULL) : 0;
}

static emlio_run_profile profile_of(const read_request *asked, const read_totals *read,
                                    const json_t *stats)
{
    const json_t *from = json_object_get(stats, "bytes_from");
    const char *shuffle = cli_value(asked->call, emlio_loader_option_table, "shuffle");
    emlio_names stages = {EMLIO_BOTTLENECKS, emlio_bottleneck_names};
    return (emlio_run_profile){
        .bottleneck =
            (emlio_bottleneck)emlio_names_find(stages, emlio_text_at(stats, "bottleneck")),
        .decodes = asked->decode != NULL,
        .scattered = !shuffle || strcmp(shuffle, "true") == 0,
        .crops_off = cli_value(asked->call, emlio_loader_option_table, "crops") != NULL,
        .capped = cli_value(asked->call, emlio_loader_option_table, "prefetch_bytes") != NULL,
        .cached = from != NULL,
        .mostly_disk = emlio_number_at(from, "disk") > 4 * emlio_number_at(from, "origin"),
        .threads = (unsigned)emlio_number_at(stats, "threads"),
        .cpus = emlio_usable_cpus(),
        .streams = (unsigned)emlio_number_at(stats, "streams"),
        .seconds = read->seconds,
        .cpu_seconds = read->cpu_seconds,
        .rate = emlio_number_at(stats, "bytes_received") / read->seconds,
        .origin_rate =
            (from ? emlio_number_at(from, "origin") : emlio_number_at(stats, "bytes_received")) /
            read->seconds,
        .round_trip = emlio_number_at(stats, "rtt_ms") / 1e3,
        .ahead = emlio_number_at(stats, "prefetch_bytes") +
                 (double)read->bytes / emlio_number_at(stats, "batches"),
        .receive_limit = tcp_receive_limit(),
    };
}

/* False when memory runs out. */
static bool add_advice(json_t *stats, const emlio_run_profile *profile)
{
    emlio_strvec advice = {0};
    const char *cause = emlio_cause_names[emlio_cause_of(profile)];
    bool added =
        emlio_diagnosis_advise(profile, &advice) &&
        json_object_set_new(stats, "cause", json_string(cause)) == 0 &&
        json_object_set_new(stats, "advice", cli_json_names(emlio_strvec_view(&advice))) == 0;
    emlio_strvec_free(&advice);
    return added;
}

static void print_energy(const char *label, const json_t *figure)
{
    const json_t *per_epoch = json_object_get(figure, "joules_per_epoch");
    if (json_is_number(per_epoch))
        cli_row(label, "%s an epoch, %s a sample, %.3f CPU s (%s)",
                cli_joules_of(json_number_value(per_epoch)).text,
                cli_joules_of(emlio_number_at(figure, "joules_per_sample")).text,
                emlio_number_at(figure, "cpu_seconds"), emlio_text_at(figure, "kind"));
}

static void print_diagnosis(const json_t *stats)
{
    const json_t *fractions = json_object_get(stats, "time_shares");
    cli_row("busy", "trainer %.0f%%, decode %.0f%% of the time",
            100 * emlio_number_at(fractions, "trainer"),
            100 * emlio_number_at(fractions, "decode"));
    cli_row("waiting for", "storage %.0f%%, network %.0f%% of the time",
            100 * emlio_number_at(fractions, "storage"),
            100 * emlio_number_at(fractions, "network"));
    cli_row("bottleneck", "%s", emlio_text_at(stats, "bottleneck"));
    size_t i;
    const json_t *sentence;
    json_array_foreach(json_object_get(stats, "advice"), i, sentence)
        cli_row(i == 0 ? "advice" : "", "%s", json_string_value(sentence));
}

static void print_table(const read_totals *read, const json_t *stats)
{
    double samples = (double)read->samples, bytes = (double)read->bytes;
    cli_row("samples", "%" PRIu64 " (%s)", read->samples, cli_size_of(bytes).text);
    cli_row("seconds", "%.3f", read->seconds);
    cli_row("rate", "%.0f samples/s, %s/s", samples / read->seconds,
            cli_size_of(bytes / read->seconds).text);
    cli_row("cpu seconds", "%.3f (%.3g ms a sample)", read->cpu_seconds,
            read->cpu_seconds * 1e3 / samples);
    json_int_t streams = json_integer_value(json_object_get(stats, "streams"));
    if (streams > 0)
        cli_row("streams", "%lld, round trip %.3g ms", streams, emlio_number_at(stats, "rtt_ms"));
    json_int_t replaced = json_integer_value(json_object_get(stats, "bad_samples"));
    if (replaced > 0)
        cli_row("replaced", "%lld", replaced);
    const char *tier;
    json_t *amount;
    json_object_foreach(json_object_get(stats, "bytes_from"), tier, amount)
    {
        char label[16];
        snprintf(label, sizeof label, "from %s", tier);
        if (json_integer_value(amount) > 0)
            cli_row(label, "%s", cli_size_of(json_number_value(amount)).text);
    }
    print_energy("trainer", json_object_get(json_object_get(stats, "energy"), "trainer"));
    print_energy("storage", json_object_get(json_object_get(stats, "energy"), "storage"));
    print_diagnosis(stats);
}

/* The loader's own counters follow the totals. */
static json_t *as_json(const read_totals *read, json_t *stats)
{
    json_t *result = json_pack("{sI sI sf sf sf sf}",                                       //
                               "samples", (json_int_t)read->samples,                        //
                               "bytes", (json_int_t)read->bytes,                            //
                               "seconds", read->seconds,                                    //
                               "samples_per_second", (double)read->samples / read->seconds, //
                               "bytes_per_second", (double)read->bytes / read->seconds,     //
                               "cpu_seconds", read->cpu_seconds);
    return emlio_json_unless(json_object_update_missing(result, stats), result);
}

static emlio_status report(const read_request *asked, const read_totals *read, emlio_loader *loader,
                           emlio_error *err)
{
    char *text;
    emlio_status rc = emlio_loader_stats(loader, &text, err);
    if (rc != EMLIO_OK)
        return rc;
    json_t *stats = cli_take_json(text);
    if (!stats)
        return emlio_fail_memory(err);
    emlio_run_profile profile = profile_of(asked, read, stats);
    if (!add_advice(stats, &profile))
        rc = emlio_fail_memory(err);
    else if (asked->call->json)
        rc = cli_print_json(as_json(read, stats), err);
    else
        print_table(read, stats);
    json_decref(stats);
    return rc;
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    read_request asked = {.call = call, .batches = INT64_MAX};
    emlio_dataset *dataset;
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(call, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    emlio_loader *loader;
    rc = open_loader(&asked, dataset, &loader, err);
    if (rc != EMLIO_OK)
        goto close_dataset;
    read_totals read = {0};
    rc = read_epochs(&asked, emlio_dataset_describe(dataset), loader, &read, err);
    cli_progress_end();
    if (rc == EMLIO_OK)
        rc = report(&asked, &read, loader, err);
    emlio_loader_close(loader);
close_dataset:
    emlio_dataset_close(dataset);
    return rc;
}

static const cli_flag flags[] = {{.table = options},
                                 CLI_LOADER_FLAG("shuffle"),
                                 CLI_LOADER_FLAG("seed"),
                                 CLI_LOADER_FLAG("on_error"),
                                 CLI_LOADER_FLAG("crops"),
                                 CLI_LOADER_FLAG("ordered", .name = "--unordered"),
                                 CLI_LOADER_FLAG("threads"),
                                 CLI_LOADER_FLAG("prefetch_bytes"),
                                 CLI_LOADER_FLAG("cache_ram"),
                                 CLI_LOADER_FLAG("cache_dir"),
                                 CLI_LOADER_FLAG("cache_disk"),
                                 CLI_LOADER_FLAG("rank", .initial = "0", .hidden = true),
                                 CLI_LOADER_FLAG("world_size", .initial = "1", .hidden = true),
                                 CLI_CLIENT_FLAGS(NULL),
                                 {0}};

const cli_command cli_read = {
    .name = "read",
    .summary = "run a loader, and print its rate, energy and bottleneck",
    .usage = "SOURCE...",
    .about = "Reads whole epochs as one trainer would, and discards them. Without --decode or\n"
             "--field it takes whole TFRecords, or else each sample's image as it is stored.\n"
             "It ends with what held the loader back, and what to change.",
    .example = "emlio read emlio://storage1/train --decode 224 --step 50ms --batches 500",
    .flags = flags,
    .run = run,
};
