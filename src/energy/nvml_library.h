/* The part of NVIDIA's management library that we call. It comes with the driver, so it is loaded
 * at run time and declared here. */
#ifndef EMLIO_ENERGY_NVML_LIBRARY_H
#define EMLIO_ENERGY_NVML_LIBRARY_H

#include "energy/types.h"

enum {
    EMLIO_NVML_SUCCESS = 0,
    EMLIO_NVML_NOT_SUPPORTED = 3,
    EMLIO_NVML_NO_PERMISSION = 4,
    EMLIO_NVML_TOO_SMALL = 7,
    EMLIO_NVML_NO_DRIVER = 9,
    EMLIO_NVML_GPU_LOST = 15,
    EMLIO_NVML_NEEDS_RESET = 16,
    EMLIO_NVML_BLOCKED = 17,
    EMLIO_NVML_WRONG_VERSION = 18,
    EMLIO_NVML_UUID_BYTES = 96
};

typedef struct emlio_nvml_sample {
    unsigned pid;
    unsigned long long microseconds;
    unsigned sm, memory, encoder, decoder; /* percentages */
} emlio_nvml_sample;

typedef struct emlio_nvml_library {
    void *handle;
    int (*init)(void);
    int (*shutdown)(void);
    int (*count)(unsigned *count);
    int (*device)(unsigned index, void **device);
    int (*uuid)(void *device, char *uuid, unsigned capacity);
    int (*power)(void *device, unsigned *milliwatts);
    /* Old drivers lack these two. */
    int (*energy)(void *device, unsigned long long *millijoules);
    int (*processes)(void *device, emlio_nvml_sample *samples, unsigned *count,
                     unsigned long long since);
} emlio_nvml_library;

/* If it cannot, it says why in `basis`, and leaves nothing to unload. */
bool emlio_nvml_load(emlio_nvml_library *library, emlio_provenance *basis);
void emlio_nvml_unload(emlio_nvml_library *library);

/* Makes `basis` unavailable, with what a result means and what to do about it. */
void emlio_nvml_explain(int result, emlio_provenance *basis);

#endif
