/* Turns totals into the figures that users see: sums, the part above idle, and shares. No I/O.
 */
#ifndef EMLIO_ENERGY_SUMMARY_H
#define EMLIO_ENERGY_SUMMARY_H

#include <jansson.h>

#include "energy/types.h"

/* An object with seconds, cpu_seconds, cpu, dram, gpu, total and above_idle; and with process,
 * loader and training where the totals have their CPU seconds. NULL if memory runs out. */
json_t *emlio_summary_json(const emlio_energy_totals *totals,
                           const emlio_provenance provs[EMLIO_COMPONENTS]);

/* One figure: joules (null if unavailable), kind, reason and remedy. */
json_t *emlio_figure_json(double joules, const emlio_provenance *prov);

/* The joules of CPU and DRAM that are shared out by CPU time: those above idle, or all of them
 * where no baseline is known. */
double emlio_shared_joules(const emlio_energy_totals *totals,
                           const emlio_provenance provs[EMLIO_COMPONENTS], emlio_provenance *prov);

#endif
