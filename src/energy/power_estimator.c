#include "energy/power_estimator.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "energy/node_meter.h"
#include "energy/summary.h"

#define SHORTEST_PERIOD (20 * EMLIO_MS)
#define USUAL_PERIOD (250 * EMLIO_MS)
/* A longer one was a pause, whose idle energy must not be charged to the work that follows it. */
#define LONGEST_PERIOD (2 * EMLIO_SECOND)
#define MEMORY_SECONDS 2.0
/* The node's busy time comes in hundredths of a second. */
#define LEAST_BUSY 0.03

struct emlio_power_estimator {
    emlio_provenance basis;
    pthread_mutex_t lock;
    emlio_node_meter node;
    int64_t read_at;
    double last[EMLIO_QUANTITIES];
    emlio_energy_totals recent; /* decaying sums */
    emlio_cpu_power price, modelled;
};

emlio_status emlio_power_estimator_new(emlio_power_estimator **out, emlio_error *err)
{
    emlio_power_estimator *gauge = calloc(1, sizeof *gauge);
    if (!gauge)
        return emlio_fail_memory(err);
    emlio_node_meter *node = &gauge->node;
    emlio_status rc = emlio_node_meter_open(node, NULL, err);
    if (rc != EMLIO_OK) {
        free(gauge);
        return rc;
    }
    pthread_mutex_init(&gauge->lock, NULL);
    gauge->read_at = node->opened_at;
    gauge->price = gauge->modelled = (emlio_cpu_power){node->busy_watts - node->idle_watts, false};
    gauge->basis = node->bases[EMLIO_CPU];
    if (gauge->basis.kind == EMLIO_MEASURED)
        emlio_shared_joules(&gauge->recent, node->bases, &gauge->basis);
    *out = gauge;
    return EMLIO_OK;
}

void emlio_power_estimator_free(emlio_power_estimator *gauge)
{
    if (!gauge)
        return;
    emlio_node_meter_close(&gauge->node);
    pthread_mutex_destroy(&gauge->lock);
    free(gauge);
}

static void refresh(emlio_power_estimator *gauge, int64_t now)
{
    double totals[EMLIO_QUANTITIES] = {0}, seconds = emlio_seconds(now - gauge->read_at);
    bool read = emlio_node_meter_read(&gauge->node, 0, totals);
    /* Until the node has been seen at work for a little, the model stands in. */
    gauge->price = gauge->modelled;
    if (!read)
        return;
    bool usable = now - gauge->read_at <= LONGEST_PERIOD;
    double kept = exp(-seconds / MEMORY_SECONDS);
    emlio_energy_totals *recent = &gauge->recent;
    recent->seconds = usable ? recent->seconds * kept + seconds : 0;
    for (int q = 0; q < EMLIO_QUANTITIES; q++) {
        recent->amounts[q] = usable ? recent->amounts[q] * kept + totals[q] - gauge->last[q] : 0;
        gauge->last[q] = totals[q];
    }
    gauge->read_at = now;
    emlio_provenance unused;
    double busy = recent->amounts[EMLIO_NODE_SECONDS];
    if (busy >= LEAST_BUSY && recent->amounts[EMLIO_CPU] > 0)
        gauge->price =
            (emlio_cpu_power){emlio_shared_joules(recent, gauge->node.bases, &unused) / busy, true};
}

emlio_cpu_power emlio_power_estimator_read(emlio_power_estimator *gauge)
{
    if (gauge->basis.kind != EMLIO_MEASURED)
        return gauge->price;
    pthread_mutex_lock(&gauge->lock);
    int64_t now = emlio_now();
    if (now - gauge->read_at >= (gauge->price.measured ? USUAL_PERIOD : SHORTEST_PERIOD))
        refresh(gauge, now);
    emlio_cpu_power price = gauge->price;
    pthread_mutex_unlock(&gauge->lock);
    return price;
}

const emlio_provenance *emlio_power_estimator_provenance(const emlio_power_estimator *gauge)
{
    return &gauge->basis;
}
