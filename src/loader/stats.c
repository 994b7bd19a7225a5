#include "loader/stats.h"

#include "base/clock.h"
#include "base/jansson_io.h"
#include "energy/summary.h"
#include "plan/cache_admission.h"

/* CPU time becomes energy this often, before the estimate of a busy CPU's power can move far. */
#define CHARGE_PERIOD (250 * EMLIO_MS)

static emlio_cpu_totals read_totals(const emlio_stats *stats)
{
    const emlio_cpu_account *own = &stats->account, *dataset = &stats->dataset->account;
    return (emlio_cpu_totals){emlio_cpu_account_time(own), emlio_cpu_account_time(dataset),
                              own->samples, dataset->samples};
}

/* Adds the CPU time that is not yet in `trainer` to `energy`. Loaders that share the dataset
 * divide the time of its threads by the samples that each delivered meanwhile. */
static emlio_cpu_totals charge(const emlio_stats *stats, emlio_cpu_energy *energy)
{
    emlio_cpu_totals now = read_totals(stats), then = stats->charged;
    uint64_t all = now.dataset_samples - then.dataset_samples;
    double share = all ? (double)(now.own_samples - then.own_samples) / (double)all : 1;
    double seconds = emlio_seconds(now.own_time - then.own_time) +
                     share * emlio_seconds(now.dataset_time - then.dataset_time);
    emlio_cpu_energy_charge(energy, seconds, emlio_power_estimator_read(stats->estimator));
    return now;
}

emlio_status emlio_stats_init(emlio_stats *stats, emlio_dataset *dataset, emlio_error *err)
{
    emlio_source_health health;
    emlio_source_report(dataset->source, &health);
    *stats = (emlio_stats){.dataset = dataset,
                           .reconnects_before = health.reconnects,
                           .samples_before = health.samples,
                           .storage_before = health.bill,
                           .charge_at = emlio_now() + CHARGE_PERIOD};
    stats->charged = read_totals(stats);
    return emlio_power_estimator_new(&stats->estimator, err);
}

void emlio_stats_count(emlio_stats *stats, const emlio_batch_result *result, int64_t now)
{
    stats->batches++;
    stats->bad_samples += result->replaced.count;
    stats->account.samples += emlio_batch_size(result->batch);
    stats->dataset->account.samples += emlio_batch_size(result->batch);
    if (now >= stats->charge_at) {
        stats->charged = charge(stats, &stats->trainer);
        stats->charge_at = now + CHARGE_PERIOD;
    }
}

static json_t *number_or_null(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *describe(const emlio_cpu_energy *energy, const emlio_provenance *provenance,
                        double per_sample, uint64_t epoch_samples)
{
    bool known = provenance->kind != EMLIO_UNAVAILABLE;
    per_sample = known ? per_sample : NAN;
    json_t *figure = emlio_figure_json(energy->joules, provenance);
    json_t *rates =
        json_pack("{so so so}", "cpu_seconds", number_or_null(known ? energy->seconds : NAN),
                  "joules_per_sample", number_or_null(per_sample), "joules_per_epoch",
                  number_or_null(per_sample * (double)epoch_samples));
    return emlio_json_unless(json_object_update_new(figure, rates), figure);
}

static emlio_provenance trainer_provenance(const emlio_stats *stats, const emlio_cpu_energy *energy)
{
    emlio_provenance provenance = *emlio_power_estimator_provenance(stats->estimator);
    if (provenance.kind == EMLIO_MEASURED && emlio_cpu_energy_kind(energy) != EMLIO_MEASURED)
        emlio_provenance_set(&provenance, EMLIO_ESTIMATED, "read for longer",
                             "from CPU time, because the counters have not yet seen enough work");
    return provenance;
}

static emlio_provenance storage_provenance(const emlio_source_health *health,
                                           const emlio_cpu_energy *energy)
{
    emlio_provenance provenance;
    if (health->daemons == 0)
        emlio_provenance_set(&provenance, EMLIO_UNAVAILABLE, "",
                             "there is no daemon; reading the files is counted under trainer");
    else if (energy->seconds <= 0)
        emlio_provenance_set(&provenance, EMLIO_UNAVAILABLE, "read for longer",
                             "no daemon has reported its share yet");
    else if (emlio_cpu_energy_kind(energy) == EMLIO_MEASURED)
        emlio_provenance_set(
            &provenance, EMLIO_MEASURED, "",
            "a share, by CPU time, of the daemon's node: above idle if that has a baseline");
    else
        emlio_provenance_set(
            &provenance, EMLIO_ESTIMATED,
            "`emlio energy run true` on the daemon's node says what its counters lack",
            "from the daemon's CPU time");
    return provenance;
}

/* NULL if memory runs out. */
static json_t *energy_json(const emlio_stats *stats, const emlio_stats_inputs *in)
{
    emlio_cpu_energy trainer = stats->trainer, daemons = in->health.bill, storage = {0};
    charge(stats, &trainer);
    /* Loaders that share the dataset divide its daemons' energy by the samples each fetched. */
    double fetched = (double)in->pipeline.samples_received;
    uint64_t all = in->health.samples - stats->samples_before;
    emlio_cpu_energy_add(&daemons, &stats->storage_before, -1);
    emlio_cpu_energy_add(&storage, &daemons, fmin(fetched / (double)EMLIO_MAX(all, 1), 1));
    emlio_provenance local = trainer_provenance(stats, &trainer), provenance;
    emlio_provenance remote = storage_provenance(&in->health, &storage);

    /* The daemons have also worked for all that is prefetched, which in a short run is much. */
    double local_rate = trainer.joules / (double)stats->account.samples;
    double remote_rate = storage.joules / fetched;
    bool both = remote.kind != EMLIO_UNAVAILABLE;
    const emlio_provenance *worse = both && remote.kind < local.kind ? &remote : &local;
    emlio_provenance_set(&provenance, worse->kind, worse->remedy,
                         both ? "trainer and storage" : "trainer");
    emlio_cpu_energy sum = trainer;
    emlio_cpu_energy_add(&sum, &storage, 1);

    uint64_t epoch = in->epoch_samples;
    json_t *energy = describe(&sum, &provenance, local_rate + (both ? remote_rate : 0), epoch);
    int failed =
        json_object_set_new(energy, "trainer", describe(&trainer, &local, local_rate, epoch));
    failed |=
        json_object_set_new(energy, "storage", describe(&storage, &remote, remote_rate, epoch));
    return emlio_json_unless(failed, energy);
}

static int set_count(json_t *object, const char *key, uint64_t count)
{
    return json_object_set_new(object, key, json_integer((json_int_t)count));
}

emlio_status emlio_stats_json(const emlio_stats *stats, const emlio_stats_inputs *in, char **json,
                              emlio_error *err)
{
    const emlio_source_health *health = &in->health;
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"samples", stats->account.samples},
        {"batches", stats->batches},
        {"bad_samples", stats->bad_samples},
        {"bytes_received", in->pipeline.bytes_received},
        {"bytes_saved", in->pipeline.bytes_saved},
        {"bytes_hedged", health->hedged_bytes},
        {"prefetch_bytes", in->budget},
        {"threads", in->threads},
        {"daemons_up", health->daemons - health->daemons_down},
        {"streams", health->streams},
        {"reconnects", health->reconnects - stats->reconnects_before},
    };
    emlio_timers timers = stats->timers;
    timers.building = in->pipeline.building;
    timers.replying = health->reply_time;
    timers.daemon_reading = health->storage_wait;
    emlio_time_fractions fractions = emlio_time_fractions_of(&timers);
    double offset = health->has_clock ? emlio_seconds(health->clock_offset) * 1e3 : NAN;
    json_t *all = json_pack("{sf sf so so ss s{}}", "wait_seconds", emlio_seconds(timers.waited),
                            "rtt_ms", emlio_seconds(health->rtt) * 1e3, "clock_offset_ms",
                            number_or_null(offset), "energy", energy_json(stats, in), "bottleneck",
                            emlio_bottleneck_names[emlio_bottleneck_of(&fractions)], "time_shares");
    json_t *shares = json_object_get(all, "time_shares");
    int failed = 0;
    for (size_t i = 0; i < EMLIO_BOTTLENECKS; i++)
        failed |=
            json_object_set_new(shares, emlio_bottleneck_names[i], json_real(fractions.of[i]));
    for (size_t i = 0; i < EMLIO_COUNT(counts); i++)
        failed |= set_count(all, counts[i].key, counts[i].value);
    if (in->bytes_from)
        failed |= json_object_set_new(all, "bytes_from", json_object());
    for (size_t i = 0; in->bytes_from && i < EMLIO_TIERS; i++)
        failed |=
            set_count(json_object_get(all, "bytes_from"), emlio_tier_names[i], in->bytes_from[i]);
    *json = failed ? NULL : emlio_json_dump(all, JSON_REAL_PRECISION(9));
    json_decref(all);
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}
