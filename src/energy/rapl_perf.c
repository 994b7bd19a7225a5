/* Finds RAPL's counters among the perf events. The kernel names one CPU for each package or die,
 * and deals with wraps itself. */
#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"
#include "base/options.h"
#include "base/text.h"
#include "energy/rapl.h"

enum {
    MAX_CPUS = 256,
    TEXT_BYTES = 2048
};

static const char *const event_names[] = {"energy-pkg", "energy-ram"};
static const char permission_remedy[] =
    "run `sudo sysctl kernel.perf_event_paranoid=0`, or give the program "
    "CAP_PERFMON (in Docker, --cap-add PERFMON)";
static const char driver_remedy[] = "run `sudo modprobe intel_rapl_msr`, so that powercap is read";

typedef struct pmu {
    const char *sys;
    uint32_t type;
    size_t count;
    int cpus[MAX_CPUS];
} pmu;

static bool read_property(const pmu *p, const char *folder, const char *name, const char *suffix,
                          char text[TEXT_BYTES])
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/bus/event_source/devices/power/%s%s%s", p->sys, folder, name,
             suffix);
    return emlio_read_text(path, text, TEXT_BYTES);
}

/* A list such as 0,28 or 0-3. */
static bool parse_cpus(pmu *p, const char *text)
{
    for (char *end;; text = end + 1) {
        long first = strtol(text, &end, 10), last = first;
        if (end == text || first < 0)
            return false;
        if (*end == '-')
            last = strtol(end + 1, &end, 10);
        if (last < first || last >= INT_MAX || (size_t)(last - first) >= MAX_CPUS - p->count)
            return false;
        while (first <= last)
            p->cpus[p->count++] = (int)first++;
        if (*end != ',')
            return !*end;
    }
}

/* For AMD, which has no event for memory, some kernels name a CPU of each chiplet, though all of a
 * socket's read one register. False if a CPU's socket is unknown. */
static bool keep_one_for_each_socket(pmu *p)
{
    long sockets[MAX_CPUS];
    size_t kept = 0;
    for (size_t i = 0; i < p->count; i++) {
        char path[PATH_MAX], text[32];
        snprintf(path, sizeof path, "%s/devices/system/cpu/cpu%d/topology/physical_package_id",
                 p->sys, p->cpus[i]);
        if (!emlio_read_text(path, text, sizeof text) && p->count > 1)
            return false;
        sockets[kept] = strtol(text, NULL, 10);
        size_t first = 0;
        while (first < kept && sockets[first] != sockets[kept])
            first++;
        if (first == kept)
            p->cpus[kept++] = p->cpus[i];
    }
    p->count = kept;
    return true;
}

static bool parse_event(const pmu *p, const char *name, uint64_t *config, double *unit)
{
    char text[TEXT_BYTES], *end;
    if (!read_property(p, "events/", name, "", text) || !emlio_text_starts(text, "event="))
        return false;
    const char *number = text + strlen("event=");
    *config = strtoull(number, &end, 0);
    if (end == number || *end || !read_property(p, "events/", name, ".scale", text))
        return false;
    emlio_numbers scale = {0};
    bool parsed = emlio_parse_numbers("scale", text, 1, 1, &scale, NULL) == EMLIO_OK;
    *unit = scale.values[0];
    return parsed && *unit > 0;
}

/* The driver refuses sampling, a process, and every exclude_ bit. */
static bool add_event(emlio_zones *zones, uint32_t type, uint64_t config, double unit, int cpu)
{
    struct perf_event_attr attributes = {.type = type, .size = sizeof attributes, .config = config};
    int event = (int)syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return event >= 0 && emlio_zones_add(zones, (emlio_zone){.event = event, .counter.unit = unit});
}

static void add_component(const pmu *p, const char *name, emlio_zones *zones,
                          emlio_provenance *prov)
{
    char text[TEXT_BYTES];
    uint64_t config;
    double unit;
    if (!read_property(p, "events/", name, "", text)) {
        emlio_unavailable(prov, "", "this CPU has no perf event %s", name);
        return;
    }
    if (p->count == 0 || !parse_event(p, name, &config, &unit)) {
        emlio_unavailable(prov, driver_remedy,
                          "the kernel's description of the perf event %s was not understood", name);
        return;
    }
    for (size_t i = 0; i < p->count; i++) {
        if (!add_event(zones, p->type, config, unit, p->cpus[i])) {
            int failure = errno;
            emlio_unavailable(
                prov, failure == EACCES || failure == EPERM ? permission_remedy : driver_remedy,
                "the perf event %s cannot be opened on CPU %d: %s", name, p->cpus[i],
                strerror(failure));
            emlio_zones_keep(zones, 0);
            return;
        }
    }
    emlio_provenance_set(prov, EMLIO_MEASURED, "", "RAPL, the perf event %s on %zu CPU%s", name,
                         p->count, p->count == 1 ? "" : "s");
}

bool emlio_perf_find(const char *sys, emlio_zones *zones, emlio_provenance *provs)
{
    pmu p = {.sys = sys};
    char text[TEXT_BYTES], *end;
    read_property(&p, "", "type", "", text);
    p.type = (uint32_t)strtoul(text, &end, 10);
    bool understood = end > text && read_property(&p, "", "cpumask", "", text) &&
                      parse_cpus(&p, text) &&
                      (read_property(&p, "events/", event_names[EMLIO_DRAM], "", text) ||
                       keep_one_for_each_socket(&p));
    if (!understood)
        p.count = 0;
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++)
        add_component(&p, event_names[c], &zones[c], &provs[c]);
    /* Virtual machines often have the folder, with no event in it or only energy-psys. */
    return read_property(&p, "events/", event_names[EMLIO_CPU], "", text);
}
