/* Stands in for libnvidia-ml.so.1. Its GPUs are the numbered folders in $STANDIN_NVML_DIR, which
 * tests/support/gpus.py keeps up. It shares no declaration with the code under test.
 *
 *   init         what nvmlInit returns
 *   load         changes when the driver is loaded again, which spoils all handles
 *   hang         readings do not return while it exists, and make the file `hung`
 *   calls        a line is added for each call of interest
 *   N/result     what every call about the GPU returns
 *   N/uuid
 *   N/energy     millijoules; unsupported without it
 *   N/power      watts, and their rise each second from a time by the monotonic clock; likewise
 *   N/processes  pairs of a process id and its SM utilisation; likewise */
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    GPU_IS_LOST = 15,
    MOST = 64
};

static int numbers_of_gpus[MOST];
static _Atomic int users, load_at_init;

static const char *path_of(char path[PATH_MAX], const int *gpu, const char *name)
{
    const char *root = getenv("STANDIN_NVML_DIR");
    if (!root)
        abort();
    if (gpu)
        snprintf(path, PATH_MAX, "%s/%d/%s", root, *gpu, name);
    else
        snprintf(path, PATH_MAX, "%s/%s", root, name);
    return path;
}

/* How many numbers the file holds, or -1 if it is absent. */
static int read_numbers(const int *gpu, const char *name, double numbers[MOST])
{
    char path[PATH_MAX], text[1024] = "", *end;
    FILE *file = fopen(path_of(path, gpu, name), "re");
    if (!file)
        return -1;
    int count = 0;
    for (char *rest = fgets(text, sizeof text, file); rest && count < MOST; rest = end, count++)
        if (numbers[count] = strtod(rest, &end), end == rest)
            break;
    fclose(file);
    return count;
}

static int number_in(const int *gpu, const char *name)
{
    double numbers[MOST];
    return read_numbers(gpu, name, numbers) > 0 ? (int)numbers[0] : 0;
}

static double seconds_by(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void note(const char *name, const char *call)
{
    char path[PATH_MAX];
    FILE *file = fopen(path_of(path, NULL, name), "ae");
    if (!file)
        return;
    fprintf(file, "%s %.6f\n", call, seconds_by(CLOCK_MONOTONIC));
    fclose(file);
}

static int state_of(const int *gpu)
{
    char path[PATH_MAX];
    while (access(path_of(path, NULL, "hang"), F_OK) == 0) {
        note("hung", "");
        usleep(5000);
    }
    if (users == 0)
        return UNINITIALIZED;
    return load_at_init == number_in(NULL, "load") ? number_in(gpu, "result") : GPU_IS_LOST;
}

int nvmlInit_v2(void)
{
    int result = number_in(NULL, "init");
    if (result != SUCCESS)
        return result;
    note("calls", "init");
    if (users++ == 0)
        load_at_init = number_in(NULL, "load");
    return SUCCESS;
}

int nvmlShutdown(void)
{
    note("calls", "shutdown");
    if (users == 0)
        return UNINITIALIZED;
    users--;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    char path[PATH_MAX];
    int gpu = 0;
    while (access(path_of(path, &gpu, "uuid"), F_OK) == 0)
        gpu++;
    *count = (unsigned)gpu;
    return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu)
{
    numbers_of_gpus[index] = (int)index;
    *gpu = &numbers_of_gpus[index];
    return state_of(*gpu);
}

int nvmlDeviceGetUUID(const int *gpu, char *uuid, unsigned capacity)
{
    snprintf(uuid, capacity, "GPU-%08d", number_in(gpu, "uuid"));
    return state_of(gpu);
}

int nvmlDeviceGetTotalEnergyConsumption(const int *gpu, unsigned long long *millijoules)
{
    double numbers[MOST];
    int result = state_of(gpu);
    if (result != SUCCESS)
        return result;
    if (read_numbers(gpu, "energy", numbers) != 1)
        return NOT_SUPPORTED;
    *millijoules = (unsigned long long)numbers[0];
    return state_of(gpu);
}

int nvmlDeviceGetPowerUsage(const int *gpu, unsigned *milliwatts)
{
    double numbers[MOST];
    int result = state_of(gpu);
    if (result != SUCCESS)
        return result;
    if (read_numbers(gpu, "power", numbers) != 3)
        return NOT_SUPPORTED;
    note("calls", "power");
    double watts = numbers[0] + numbers[1] * (seconds_by(CLOCK_MONOTONIC) - numbers[2]);
    *milliwatts = (unsigned)(1000 * watts);
    return SUCCESS;
}

/* A sample is eight words: the process, padding, a time in two, and four utilisations. */
int nvmlDeviceGetProcessUtilization(const int *gpu, uint32_t (*samples)[8], unsigned *count,
                                    unsigned long long since)
{
    double numbers[MOST];
    int result = state_of(gpu), found = read_numbers(gpu, "processes", numbers);
    uint64_t now = (uint64_t)(seconds_by(CLOCK_REALTIME) * 1e6);
    if (!samples)
        note("calls", "processes");
    if (result != SUCCESS || found < 0)
        return result != SUCCESS ? result : NOT_SUPPORTED;
    if (found == 0 || since >= now)
        return NOT_FOUND;
    unsigned capacity = *count;
    *count = (unsigned)found / 2;
    if (!samples || capacity < *count)
        return INSUFFICIENT_SIZE;
    for (int i = 0; i + 1 < found; i += 2) {
        const uint32_t sample[8] = {(uint32_t)numbers[i], 0, 0, 0, (uint32_t)numbers[i + 1], 99};
        memcpy(samples[i / 2], sample, sizeof sample);
        memcpy(&samples[i / 2][2], &now, sizeof now);
    }
    return SUCCESS;
}
