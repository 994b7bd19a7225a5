#include "loader/energy_stats.h"

#include "base/jansson_io.h"
#include "energy/summary.h"

#define BILLING_PERIOD (250 * EMLIO_MS)

static emlio_expense_totals read_totals(const emlio_energy_stats *expenses)
{
    const emlio_cpu_account *own = &expenses->account, *dataset = &expenses->dataset->account;
    return (emlio_expense_totals){emlio_cpu_account_time(own), emlio_cpu_account_time(dataset),
                                  own->samples, dataset->samples};
}

emlio_status emlio_energy_stats_init(emlio_energy_stats *expenses, emlio_dataset *dataset,
                                     const emlio_source_health *health, emlio_error *err)
{
    *expenses = (emlio_energy_stats){
        .dataset = dataset, .storage_before = health->bill, .samples_before = health->samples};
    expenses->billed = read_totals(expenses);
    expenses->bill_at = emlio_now() + BILLING_PERIOD;
    return emlio_power_estimator_new(&expenses->gauge, err);
}

void emlio_energy_stats_free(emlio_energy_stats *expenses)
{
    emlio_power_estimator_free(expenses->gauge);
}

/* Adds the CPU time that is not yet in the trainer's bill to `bill`. Loaders that share the dataset
 * divide the time of its threads by the samples that each delivered meanwhile. */
static emlio_expense_totals charge(const emlio_energy_stats *expenses, emlio_cpu_energy *bill)
{
    emlio_expense_totals now = read_totals(expenses), then = expenses->billed;
    uint64_t all = now.dataset_samples - then.dataset_samples;
    double share = all ? (double)(now.own_samples - then.own_samples) / (double)all : 1;
    double seconds = emlio_seconds(now.own_time - then.own_time) +
                     share * emlio_seconds(now.dataset_time - then.dataset_time);
    emlio_cpu_energy_charge(bill, seconds, emlio_power_estimator_read(expenses->gauge));
    return now;
}

void emlio_energy_stats_count(emlio_energy_stats *expenses, uint64_t samples)
{
    expenses->account.samples += samples;
    expenses->dataset->account.samples += samples;
}

void emlio_energy_stats_update(emlio_energy_stats *expenses, int64_t now)
{
    if (now < expenses->bill_at)
        return;
    expenses->billed = charge(expenses, &expenses->trainer);
    expenses->bill_at = now + BILLING_PERIOD;
}

static json_t *number_or_null(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *describe(const emlio_cpu_energy *bill, const emlio_provenance *basis,
                        double per_sample, emlio_sample_counts work)
{
    bool known = basis->kind != EMLIO_UNAVAILABLE;
    per_sample = known ? per_sample : NAN;
    json_t *figure = emlio_figure_json(bill->joules, basis);
    json_t *rates =
        json_pack("{so so so}", "cpu_seconds", number_or_null(known ? bill->seconds : NAN),
                  "joules_per_sample", number_or_null(per_sample), "joules_per_epoch",
                  number_or_null(per_sample * (double)work.epoch));
    return emlio_json_unless(json_object_update_new(figure, rates), figure);
}

static emlio_provenance trainer_basis(const emlio_energy_stats *expenses,
                                      const emlio_cpu_energy *bill)
{
    emlio_provenance basis = *emlio_power_estimator_provenance(expenses->gauge);
    if (basis.kind == EMLIO_MEASURED && emlio_cpu_energy_kind(bill) != EMLIO_MEASURED)
        emlio_provenance_set(&basis, EMLIO_ESTIMATED, "read for longer",
                             "from CPU time, because the counters have not yet seen enough work");
    return basis;
}

static emlio_provenance storage_basis(const emlio_source_health *health,
                                      const emlio_cpu_energy *bill)
{
    emlio_provenance basis;
    if (health->daemons == 0)
        emlio_provenance_set(&basis, EMLIO_UNAVAILABLE, "",
                             "there is no daemon; reading the files is counted under trainer");
    else if (bill->seconds <= 0)
        emlio_provenance_set(&basis, EMLIO_UNAVAILABLE, "read for longer",
                             "no daemon has reported its share yet");
    else if (emlio_cpu_energy_kind(bill) == EMLIO_MEASURED)
        emlio_provenance_set(
            &basis, EMLIO_MEASURED, "",
            "a share, by CPU time, of the daemon's node: above idle if that has a baseline");
    else
        emlio_provenance_set(
            &basis, EMLIO_ESTIMATED,
            "`emlio energy run true` on the daemon's node says what its counters lack",
            "from the daemon's CPU time");
    return basis;
}

json_t *emlio_energy_stats_json(emlio_energy_stats *expenses, const emlio_source_health *health,
                                emlio_sample_counts work)
{
    emlio_cpu_energy trainer = expenses->trainer, charged = health->bill, storage = {0};
    charge(expenses, &trainer);
    /* Loaders that share the dataset divide what it was charged by the samples that each fetched.
     */
    emlio_cpu_energy_add(&charged, &expenses->storage_before, -1);
    uint64_t asked = health->samples - expenses->samples_before;
    emlio_cpu_energy_add(&storage, &charged,
                         fmin((double)work.fetched / (double)EMLIO_MAX(asked, 1), 1));
    emlio_provenance near = trainer_basis(expenses, &trainer),
                     far = storage_basis(health, &storage);

    /* The daemons have also worked for all that is prefetched, which in a short run is much. */
    double near_rate = trainer.joules / (double)work.delivered;
    double far_rate = storage.joules / (double)work.fetched;
    bool both = far.kind != EMLIO_UNAVAILABLE;
    const emlio_provenance *worse = both && far.kind < near.kind ? &far : &near;
    emlio_provenance basis;
    emlio_provenance_set(&basis, worse->kind, worse->remedy,
                         both ? "trainer and storage" : "trainer");
    emlio_cpu_energy sum = trainer;
    emlio_cpu_energy_add(&sum, &storage, 1);

    json_t *energy = describe(&sum, &basis, near_rate + (both ? far_rate : 0), work);
    int failed = json_object_set_new(energy, "trainer", describe(&trainer, &near, near_rate, work));
    failed |= json_object_set_new(energy, "storage", describe(&storage, &far, far_rate, work));
    return emlio_json_unless(failed, energy);
}
