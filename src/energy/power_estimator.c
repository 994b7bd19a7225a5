#include "energy/power_estimator.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "energy/node_meter.h"

#define MIN_PERIOD (20 * EMLIO_MS)
#define DEFAULT_PERIOD (250 * EMLIO_MS)
/* A longer one was a pause, whose idle energy must not be charged to the work that follows it. */
#define MAX_PERIOD (2 * EMLIO_SECOND)
#define DECAY_SECONDS 2.0
/* The node's busy time comes in hundredths of a second. */
#define MIN_BUSY 0.03

struct emlio_power_estimator {
    emlio_provenance prov;
    pthread_mutex_t lock;
    emlio_node_meter node;
    int64_t read_at;
    double last[EMLIO_QUANTITIES];
    emlio_energy_totals recent; /* decaying sums */
    emlio_cpu_power power, modelled;
};

emlio_status emlio_power_estimator_new(emlio_power_estimator **out, emlio_error *err)
{
    emlio_power_estimator *estimator = calloc(1, sizeof *estimator);
    if (!estimator)
        return emlio_fail_memory(err);
    emlio_node_meter *node = &estimator->node;
    emlio_status rc = emlio_node_meter_open(node, NULL, err);
    if (rc != EMLIO_OK) {
        free(estimator);
        return rc;
    }
    pthread_mutex_init(&estimator->lock, NULL);
    estimator->read_at = node->opened_at;
    estimator->power = estimator->modelled =
        (emlio_cpu_power){node->busy_watts - node->idle_watts, false};
    estimator->prov = node->provs[EMLIO_CPU];
    if (estimator->prov.kind == EMLIO_MEASURED)
        emlio_shared_joules(&estimator->recent, node->provs, &estimator->prov);
    *out = estimator;
    return EMLIO_OK;
}

void emlio_power_estimator_free(emlio_power_estimator *estimator)
{
    if (!estimator)
        return;
    emlio_node_meter_close(&estimator->node);
    pthread_mutex_destroy(&estimator->lock);
    free(estimator);
}

static void refresh(emlio_power_estimator *estimator, int64_t now)
{
    double totals[EMLIO_QUANTITIES] = {0}, seconds = emlio_seconds(now - estimator->read_at);
    bool read = emlio_node_meter_read(&estimator->node, 0, totals);
    /* Until the node has been seen at work for a little, the model stands in. */
    estimator->power = estimator->modelled;
    if (!read)
        return;
    bool usable = now - estimator->read_at <= MAX_PERIOD;
    double kept = exp(-seconds / DECAY_SECONDS);
    emlio_energy_totals *recent = &estimator->recent;
    recent->seconds = usable ? recent->seconds * kept + seconds : 0;
    for (int q = 0; q < EMLIO_QUANTITIES; q++) {
        recent->amounts[q] =
            usable ? recent->amounts[q] * kept + totals[q] - estimator->last[q] : 0;
        estimator->last[q] = totals[q];
    }
    estimator->read_at = now;
    emlio_provenance unused;
    double busy = recent->amounts[EMLIO_NODE_SECONDS];
    if (busy >= MIN_BUSY && recent->amounts[EMLIO_CPU] > 0)
        estimator->power = (emlio_cpu_power){
            emlio_shared_joules(recent, estimator->node.provs, &unused) / busy, true};
}

emlio_cpu_power emlio_power_estimator_read(emlio_power_estimator *estimator)
{
    if (estimator->prov.kind != EMLIO_MEASURED)
        return estimator->power;
    pthread_mutex_lock(&estimator->lock);
    int64_t now = emlio_now();
    if (now - estimator->read_at >= (estimator->power.measured ? DEFAULT_PERIOD : MIN_PERIOD))
        refresh(estimator, now);
    emlio_cpu_power power = estimator->power;
    pthread_mutex_unlock(&estimator->lock);
    return power;
}

const emlio_provenance *emlio_power_estimator_provenance(const emlio_power_estimator *estimator)
{
    return &estimator->prov;
}
