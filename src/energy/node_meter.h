/* This node's CPU and DRAM energy and its busy time: from the counters or, without them, from a
 * model. One thread at a time. */
#ifndef EMLIO_ENERGY_NODE_METER_H
#define EMLIO_ENERGY_NODE_METER_H

#include "energy/rapl.h"

/* Cloud Carbon Footprint's averages for a virtual CPU at AWS: its watts when idle and when busy. */
#define EMLIO_DEFAULT_POWER_MODEL "0.74,3.5"

typedef struct emlio_node_meter {
    emlio_provenance provs[EMLIO_COMPONENTS]; /* the GPU's is unavailable, but for its baseline */
    emlio_rapl *rapl;
    int stat;
    unsigned cpus;
    double idle_watts, busy_watts; /* the model's, for one logical CPU */
    int64_t opened_at;
    double last_busy, busy;
} emlio_node_meter;

/* `model` is "IDLE,BUSY", or NULL for $EMLIO_ENERGY_MODEL or the default. Only a wrong model fails,
 * and leaves nothing to close. */
emlio_status emlio_node_meter_open(emlio_node_meter *node, const char *model, emlio_error *err);
void emlio_node_meter_close(emlio_node_meter *node);

/* Sets the CPU's and DRAM's joules and the node's seconds since the opening. It has been busy for
 * at least `known_seconds`. False if a counter could not be read this time. */
bool emlio_node_meter_read(emlio_node_meter *node, double known_seconds,
                           double amounts[EMLIO_QUANTITIES]);

/* Keeps the measured components' mean power as this node's idle baseline. EMLIO_ESTATE if none is
 * measured, or the node was busy. */
emlio_status emlio_node_save_baseline(const emlio_energy_totals *totals,
                                      const emlio_provenance *provs, emlio_error *err);

/* The host's name. */
void emlio_node_name(char *name, size_t capacity);

#endif
