/* What is counted, how far each figure can be trusted, and the summary that users see. A number
 * that is not known is NAN. No I/O. */
#ifndef EMLIO_ENERGY_SUMMARY_H
#define EMLIO_ENERGY_SUMMARY_H

#include <jansson.h>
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

#define emlio_unavailable(prov, ...) emlio_provenance_set(prov, EMLIO_UNAVAILABLE, __VA_ARGS__)

/* For a counter that stood still, which must not pass for 0 J. */
void emlio_provenance_not_moving(emlio_provenance *prov);

/* What was used within some time. */
typedef struct emlio_energy_totals {
    double seconds;
    double amounts[EMLIO_QUANTITIES];
} emlio_energy_totals;

/* With no amount known. */
emlio_energy_totals emlio_totals_unknown(double seconds);

/* An object with seconds, cpu_seconds, cpu, dram, gpu, total and above_idle; and with process,
 * loader and training where the totals have their CPU seconds. NULL if memory runs out. */
json_t *emlio_summary_json(const emlio_energy_totals *totals, const emlio_provenance *provs);

/* One figure: joules (null if unavailable), kind, reason and remedy. */
json_t *emlio_figure_json(double joules, const emlio_provenance *prov);

/* The joules of CPU and DRAM that are shared out by CPU time: those above idle, or all of them
 * where no baseline is known. */
double emlio_shared_joules(const emlio_energy_totals *totals, const emlio_provenance *provs,
                           emlio_provenance *prov);

#endif
