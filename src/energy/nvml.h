/* The energy of every NVIDIA GPU, through a library that is loaded at run time. One thread at a
 * time. */
#ifndef EMLIO_ENERGY_NVML_H
#define EMLIO_ENERGY_NVML_H

#include <sys/types.h>

#include "energy/summary.h"

typedef struct emlio_nvml emlio_nvml;

/* Whether a process belongs to the tree that is being watched. */
typedef bool emlio_nvml_ours(void *context, pid_t pid);

/* Sets `prov`. NULL if it is unavailable. `ours` may be NULL, and is called within reads. */
emlio_nvml *emlio_nvml_open(emlio_provenance *prov, emlio_nvml_ours *ours, void *context);

/* Sets amounts[EMLIO_GPU] to the joules since the opening once there are any, and
 * amounts[EMLIO_PROCESS_GPU] to our part of them once that is known. Neither ever falls. False if
 * a GPU could not be read this time; a later reading makes up for it. */
bool emlio_nvml_read(emlio_nvml *nvml, double amounts[EMLIO_QUANTITIES]);

/* Accepts NULL. */
void emlio_nvml_close(emlio_nvml *nvml);

#endif
