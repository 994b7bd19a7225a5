/* The energy counters of CPU packages and DRAM: through powercap, or else perf events. One thread
 * at a time. */
#ifndef EMLIO_ENERGY_RAPL_H
#define EMLIO_ENERGY_RAPL_H

#include "energy/types.h"

typedef struct emlio_rapl emlio_rapl;

/* Sets provs[EMLIO_CPU] and provs[EMLIO_DRAM] to measured or unavailable. NULL if neither is
 * measured. */
emlio_rapl *emlio_rapl_open(emlio_provenance provs[EMLIO_COMPONENTS]);

/* The same, with sysfs mounted at `sys`, and whatever $EMLIO_POWERCAP_DIR says. */
emlio_rapl *emlio_rapl_open_at(const char *sys, emlio_provenance provs[EMLIO_COMPONENTS]);

/* Sets amounts[EMLIO_CPU] and amounts[EMLIO_DRAM] to the joules since the opening. Each is left
 * alone until its counters have moved, so it is never set to 0. False if a counter could not be
 * read this time; a later reading makes up for it. */
bool emlio_rapl_read(emlio_rapl *rapl, double amounts[EMLIO_QUANTITIES]);

/* Accepts NULL. */
void emlio_rapl_close(emlio_rapl *rapl);

#endif
