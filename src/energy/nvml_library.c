#include "energy/nvml_library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define LIBRARY "libnvidia-ml.so.1"

static const char install[] = "if this node has an NVIDIA GPU, install its driver; start a "
                              "container with --gpus and the driver capability `utility`";

bool emlio_nvml_load(emlio_nvml_library *library, emlio_provenance *basis)
{
    const char *chosen = secure_getenv("EMLIO_NVML_LIBRARY");
    /* It has threads of its own, which may outlive a shutdown. */
    library->handle =
        dlopen(chosen && *chosen ? chosen : LIBRARY, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!library->handle) {
        emlio_provenance_set(basis, EMLIO_UNAVAILABLE, install, "NVML cannot be loaded: %s",
                             dlerror());
        return false;
    }
    const struct {
        const char *name;
        void *target;
        bool optional;
    } symbols[] = {
        {"nvmlInit_v2", &library->init, false},
        {"nvmlShutdown", &library->shutdown, false},
        {"nvmlDeviceGetCount_v2", &library->count, false},
        {"nvmlDeviceGetHandleByIndex_v2", &library->device, false},
        {"nvmlDeviceGetUUID", &library->uuid, false},
        {"nvmlDeviceGetPowerUsage", &library->power, false},
        {"nvmlDeviceGetTotalEnergyConsumption", &library->energy, true},
        {"nvmlDeviceGetProcessUtilization", &library->processes, true},
    };
    for (size_t i = 0; i < EMLIO_COUNT(symbols); i++) {
        void *address = dlsym(library->handle, symbols[i].name);
        memcpy(symbols[i].target, &address, sizeof address);
        if (!address && !symbols[i].optional) {
            emlio_provenance_set(basis, EMLIO_UNAVAILABLE, "update the NVIDIA driver",
                                 LIBRARY " has no %s", symbols[i].name);
            emlio_nvml_unload(library);
            return false;
        }
    }
    return true;
}

void emlio_nvml_unload(emlio_nvml_library *library)
{
    dlclose(library->handle);
}

void emlio_nvml_explain(int result, emlio_provenance *basis)
{
    static const char allow[] = "give this user or container access to /dev/nvidia*";
    static const char reset[] = "run `sudo nvidia-smi --gpu-reset`, or reboot";
    static const struct {
        int result;
        const char *reason, *remedy;
    } known[] = {
        {EMLIO_NVML_NOT_SUPPORTED, "the GPU reports neither energy nor power",
         "for a virtual GPU, measure on its host"},
        {EMLIO_NVML_NO_PERMISSION, "this process may not use the GPU", allow},
        {EMLIO_NVML_BLOCKED, "the system keeps this process from the GPU", allow},
        {EMLIO_NVML_NO_DRIVER, "the NVIDIA driver is not loaded",
         "if this node has an NVIDIA GPU, run `sudo modprobe nvidia`"},
        {EMLIO_NVML_GPU_LOST, "the GPU has fallen off the bus", reset},
        {EMLIO_NVML_NEEDS_RESET, "the GPU needs a reset", reset},
        {EMLIO_NVML_WRONG_VERSION, "NVML and the loaded driver differ in version",
         "reboot, so that the updated driver is loaded"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(known); i++) {
        if (known[i].result == result) {
            emlio_provenance_set(basis, EMLIO_UNAVAILABLE, known[i].remedy, "%s", known[i].reason);
            return;
        }
    }
    emlio_provenance_set(basis, EMLIO_UNAVAILABLE, "see what nvidia-smi says",
                         "NVML failed with error %d", result);
}
