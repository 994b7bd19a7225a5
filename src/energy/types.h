/* What is counted, and how far each figure can be trusted. A number that is not known is NAN. */
#ifndef EMLIO_ENERGY_TYPES_H
#define EMLIO_ENERGY_TYPES_H

#include <math.h>

#include "base/error.h"

typedef enum emlio_quantity {
    /* The components: the node's joules. */
    EMLIO_CPU,
    EMLIO_DRAM,
    EMLIO_GPU,
    /* CPU seconds: of the node, of the monitor's process tree, and of that process's loaders. */
    EMLIO_NODE_SECONDS,
    EMLIO_PROCESS_SECONDS,
    EMLIO_LOADER_SECONDS,
    EMLIO_PROCESS_GPU, /* the tree's part of EMLIO_GPU */
    EMLIO_QUANTITIES,
    EMLIO_COMPONENTS = EMLIO_GPU + 1
} emlio_quantity;

/* From worst to best. */
typedef enum emlio_energy_kind {
    EMLIO_UNAVAILABLE,
    EMLIO_ESTIMATED,
    EMLIO_MEASURED,
} emlio_energy_kind;

/* Each ends with NULL. */
extern const char *const emlio_component_names[];   /* cpu, dram, gpu */
extern const char *const emlio_quantity_fields[];   /* as in logs: cpu_j, ... */
extern const char *const emlio_energy_kind_names[]; /* unavailable, estimated, measured */

/* Where a component's figures come from. The texts are printable. */
typedef struct emlio_provenance {
    emlio_energy_kind kind;
    double idle_watts;
    char reason[320]; /* what is read, or why nothing is */
    char remedy[320]; /* empty if there is nothing to fix */
    /* The GPUs that are read, or that a baseline is of: a word for each, followed by a space. */
    char devices[600];
} emlio_provenance;

/* Leaves `idle_watts` and `devices` alone. */
void emlio_provenance_set(emlio_provenance *prov, emlio_energy_kind kind, const char *remedy,
                          const char *reason_format, ...) EMLIO_PRINTF(4, 5);

/* What was used within some time. */
typedef struct emlio_energy_totals {
    double seconds;
    double amounts[EMLIO_QUANTITIES];
} emlio_energy_totals;

#endif
