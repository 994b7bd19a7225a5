#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/thread.h"
#include "cli/output.h"
#include "cli/read.h"
#include "loader/diagnosis.h"

/* 0 if it is absent. */
static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static double tcp_receive_limit(void)
{
    char text[64];
    emlio_read_text("/proc/sys/net/ipv4/tcp_rmem", text, sizeof text);
    const char *last = strrchr(text, '\t');
    return last ? strtod(last, NULL) : 0;
}

static emlio_run_profile situation_of(const cli_read_request *asked, const cli_read_totals *read,
                                      const json_t *stats)
{
    const json_t *from = json_object_get(stats, "bytes_from");
    emlio_names stages = {EMLIO_BOTTLENECKS, emlio_bottleneck_names};
    return (emlio_run_profile){
        .bottleneck = (emlio_bottleneck)emlio_names_find(
            stages, json_string_value(json_object_get(stats, "bottleneck"))),
        .decodes = asked->decode != NULL,
        .scattered = !asked->shuffle || strcmp(asked->shuffle, "true") == 0,
        .crops_off = asked->no_crops,
        .capped = asked->prefetch_bytes != NULL,
        .cached = from != NULL,
        .mostly_disk = number(from, "disk") > 4 * number(from, "origin"),
        .threads = (unsigned)number(stats, "threads"),
        .cpus = emlio_usable_cpus(),
        .streams = (unsigned)number(stats, "streams"),
        .seconds = read->seconds,
        .cpu_seconds = read->cpu_seconds,
        .rate = number(stats, "bytes_received") / read->seconds,
        .origin_rate =
            (from ? number(from, "origin") : number(stats, "bytes_received")) / read->seconds,
        .round_trip = number(stats, "rtt_ms") / 1e3,
        .ahead = number(stats, "prefetch_bytes") + (double)read->bytes / number(stats, "batches"),
        .receive_limit = tcp_receive_limit(),
    };
}

/* False when memory runs out. */
static bool add_advice(json_t *stats, const emlio_run_profile *situation)
{
    emlio_strvec advice = {0};
    const char *cause = emlio_cause_names[emlio_cause_of(situation)];
    bool added =
        emlio_diagnosis_advise(situation, &advice) &&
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
                cli_joules_of(number(figure, "joules_per_sample")).text,
                number(figure, "cpu_seconds"), json_string_value(json_object_get(figure, "kind")));
}

static void print_verdict(const json_t *stats)
{
    const json_t *shares = json_object_get(stats, "time_shares");
    cli_row("busy", "trainer %.0f%%, decode %.0f%% of the time", 100 * number(shares, "trainer"),
            100 * number(shares, "decode"));
    cli_row("waiting for", "storage %.0f%%, network %.0f%% of the time",
            100 * number(shares, "storage"), 100 * number(shares, "network"));
    cli_row("bottleneck", "%s", json_string_value(json_object_get(stats, "bottleneck")));
    size_t i;
    const json_t *sentence;
    json_array_foreach(json_object_get(stats, "advice"), i, sentence)
        cli_row(i == 0 ? "advice" : "", "%s", json_string_value(sentence));
}

static void print_table(const cli_read_totals *read, const json_t *stats)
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
        cli_row("streams", "%lld, round trip %.3g ms", streams, number(stats, "rtt_ms"));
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
    print_verdict(stats);
}

/* The loader's own counters follow the totals. */
static json_t *as_json(const cli_read_totals *read, json_t *stats)
{
    json_t *result = json_pack("{sI sI sf sf sf sf}",                                       //
                               "samples", (json_int_t)read->samples,                        //
                               "bytes", (json_int_t)read->bytes,                            //
                               "seconds", read->seconds,                                    //
                               "samples_per_second", (double)read->samples / read->seconds, //
                               "bytes_per_second", (double)read->bytes / read->seconds,     //
                               "cpu_seconds", read->cpu_seconds);
    if (json_object_update_missing(result, stats) == 0)
        return result;
    json_decref(result);
    return NULL;
}

emlio_status cli_read_report(const cli_read_request *asked, const cli_read_totals *read,
                             emlio_loader *loader, emlio_error *err)
{
    char *text;
    emlio_status rc = emlio_loader_stats(loader, &text, err);
    if (rc != EMLIO_OK)
        return rc;
    json_t *stats = json_loads(text, 0, NULL);
    emlio_free(text);
    if (!stats)
        return emlio_fail_memory(err);
    emlio_run_profile situation = situation_of(asked, read, stats);
    if (!add_advice(stats, &situation))
        rc = emlio_fail_memory(err);
    else if (asked->client.json)
        rc = cli_print_json(as_json(read, stats), err);
    else
        print_table(read, stats);
    json_decref(stats);
    return rc;
}
