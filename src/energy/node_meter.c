#include "energy/node_meter.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/options.h"
#include "base/text.h"

/* A baseline is refused if the CPUs were busier than this. */
#define MAX_IDLE_LOAD 0.1
enum {
    BASELINE_VERSION = 1
};

void emlio_node_name(char *name, size_t capacity)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    emlio_text_printable(name, capacity, *host ? host : "localhost");
}

/* The index folder may be shared between nodes. */
static char *baseline_path(bool to_write)
{
    char host[256], *folder = emlio_index_dir(NULL), *path = NULL;
    emlio_node_name(host, sizeof host);
    if (folder && (!to_write || emlio_make_folders(folder)))
        path = emlio_text_format("%s/idle-%s.json", folder, emlio_text_basename(host));
    free(folder);
    return path;
}

static void load_baseline(emlio_provenance *provs)
{
    char *path = baseline_path(false);
    json_t *saved = path ? json_load_file(path, 0, NULL) : NULL;
    bool usable = json_integer_value(json_object_get(saved, "version")) == BASELINE_VERSION;
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        json_t *watts = json_object_get(json_object_get(saved, "watts"), emlio_component_names[c]);
        provs[c].idle_watts = usable && json_is_number(watts) ? json_number_value(watts) : NAN;
    }
    const char *gpus = json_string_value(json_object_get(saved, "gpus"));
    snprintf(provs[EMLIO_GPU].devices, sizeof provs->devices, "%s", gpus ? gpus : "");
    json_decref(saved);
    free(path);
}

emlio_status emlio_node_save_baseline(const emlio_energy_totals *totals,
                                      const emlio_provenance *provs, emlio_error *err)
{
    bool any_measured = false;
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        any_measured |= provs[c].kind == EMLIO_MEASURED;
    if (!any_measured)
        return emlio_fail(err, EMLIO_ESTATE,
                          "this node has no counter to take a baseline of: cpu is estimated %s",
                          provs[EMLIO_CPU].reason);
    double load = totals->amounts[EMLIO_NODE_SECONDS] / totals->seconds /
                  (double)sysconf(_SC_NPROCESSORS_ONLN);
    if (load > MAX_IDLE_LOAD)
        return emlio_fail(err, EMLIO_ESTATE,
                          "this node is not idle: its CPUs were %.0f%% busy, and a baseline needs "
                          "under %.0f%%",
                          100 * load, 100 * MAX_IDLE_LOAD);
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        if (provs[c].kind == EMLIO_MEASURED && !(totals->amounts[c] > 0))
            return emlio_fail(err, EMLIO_ESTATE,
                              "the %s counter did not move, so there is no baseline to save",
                              emlio_component_names[c]);
    json_t *watts = json_object();
    int failed = 0;
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        if (provs[c].kind == EMLIO_MEASURED)
            failed |= json_object_set_new(watts, emlio_component_names[c],
                                          json_real(totals->amounts[c] / totals->seconds));
    json_t *saved = json_pack("{si so ss}", "version", BASELINE_VERSION, "watts", watts, "gpus",
                              provs[EMLIO_GPU].devices);
    char *path = baseline_path(true);
    emlio_status rc = EMLIO_OK;
    if (!saved || failed)
        rc = emlio_fail_memory(err);
    else if (!path || json_dump_file(saved, path, JSON_REAL_PRECISION(6)) != 0)
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot save the baseline in %s",
                              path ? path : "the index folder");
    json_decref(saved);
    free(path);
    return rc;
}

static emlio_status read_model(emlio_node_meter *node, const char *model, emlio_error *err)
{
    emlio_numbers watts = {0};
    const char *key = model ? "model" : "$EMLIO_ENERGY_MODEL";
    model = model ? model : getenv(key + 1);
    emlio_status rc = emlio_parse_numbers(key, model && *model ? model : EMLIO_DEFAULT_POWER_MODEL,
                                          2, 2, &watts, err);
    node->idle_watts = watts.values[0];
    node->busy_watts = watts.values[1];
    if (rc == EMLIO_OK && (node->idle_watts < 0 || node->busy_watts <= node->idle_watts))
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s is IDLE,BUSY: one CPU's watts when idle, and a larger number", key);
    return rc;
}

/* Seconds in user, nice, system, interrupt and soft-interrupt time. NAN if they cannot be read. */
static double read_busy(const emlio_node_meter *node)
{
    static const bool counts[] = {true, true, true, false, false, true, true};
    char text[256] = "", *rest = text + strlen("cpu");
    if (pread(node->stat, text, sizeof text - 1, 0) <= 0)
        return NAN;
    double ticks = 0;
    for (size_t i = 0; i < sizeof counts; i++) {
        double value = (double)strtoull(rest, &rest, 10);
        ticks += counts[i] ? value : 0;
    }
    return ticks / (double)sysconf(_SC_CLK_TCK);
}

static void fall_back_on_model(emlio_node_meter *node)
{
    emlio_provenance *cpu = &node->provs[EMLIO_CPU], missing = *cpu;
    emlio_provenance_set(
        cpu, EMLIO_ESTIMATED, missing.remedy,
        "from CPU time, at %g W for an idle CPU and %g W for a busy one, because %s",
        node->idle_watts, node->busy_watts, missing.reason);
    cpu->idle_watts = node->idle_watts * node->cpus;
}

emlio_status emlio_node_meter_open(emlio_node_meter *node, const char *model, emlio_error *err)
{
    *node = (emlio_node_meter){.cpus = (unsigned)sysconf(_SC_NPROCESSORS_ONLN)};
    emlio_status rc = read_model(node, model, err);
    if (rc != EMLIO_OK)
        return rc;
    load_baseline(node->provs);
    node->stat = open("/proc/stat", O_RDONLY | O_CLOEXEC);
    node->rapl = emlio_rapl_open(node->provs);
    node->opened_at = emlio_now();
    node->last_busy = read_busy(node);
    if (node->provs[EMLIO_CPU].kind == EMLIO_UNAVAILABLE)
        fall_back_on_model(node);
    return EMLIO_OK;
}

void emlio_node_meter_close(emlio_node_meter *node)
{
    emlio_rapl_close(node->rapl);
    if (node->stat >= 0)
        close(node->stat);
}

bool emlio_node_meter_read(emlio_node_meter *node, double known_seconds,
                           double amounts[EMLIO_QUANTITIES])
{
    bool read = !node->rapl || emlio_rapl_read(node->rapl, amounts);
    double busy = read_busy(node);
    node->busy += fmax(busy - node->last_busy, 0);
    node->last_busy = busy;
    amounts[EMLIO_NODE_SECONDS] = fmax(node->busy, known_seconds);
    if (node->provs[EMLIO_CPU].kind == EMLIO_ESTIMATED)
        amounts[EMLIO_CPU] =
            node->provs[EMLIO_CPU].idle_watts * emlio_seconds(emlio_now() - node->opened_at) +
            (node->busy_watts - node->idle_watts) * amounts[EMLIO_NODE_SECONDS];
    return read;
}
