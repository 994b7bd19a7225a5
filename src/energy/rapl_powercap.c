/* Finds the zones to add up in a powercap tree. A folder's name says only which driver made it; its
 * `name` file says what it counts. A package holds its core and uncore but not its dram, psys holds
 * the whole platform, and the MMIO driver's zones repeat the others. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/strvec.h"
#include "base/text.h"
#include "energy/rapl.h"

#define MICROJOULE 1e-6
/* Two readings of one register, taken together, are closer than this. */
#define SAME_REGISTER_JOULES 100.0

static const char permission_remedy[] =
    "run as root, or on the host after each boot: "
    "sudo find /sys/devices/virtual/powercap -name energy_uj -exec chmod a+r {} +";
static const char mount_remedy[] =
    "in a container, mount the host's /sys/devices/virtual/powercap and "
    "name that folder in $EMLIO_POWERCAP_DIR";
static const char driver_remedy[] =
    "most virtual machines have none; on a physical one, run `sudo modprobe intel_rapl_msr`, and "
    "in a container on it, mount /sys/devices/virtual/powercap as $EMLIO_POWERCAP_DIR";

typedef struct zone_folder {
    const char *folder;
    char name[32];
    int failure; /* of reading the name */
    bool mmio, top;
    size_t number; /* among its component's zones, from 1; or 0 */
} zone_folder;

typedef struct powercap_tree {
    const char *root;
    emlio_strvec folders;
    zone_folder *zones;
    size_t count;
} powercap_tree;

static bool is_listed(const emlio_strvec *folders, const char *name)
{
    for (size_t i = 0; i < folders->count; i++)
        if (strcmp(emlio_text_basename(folders->items[i]), name) == 0)
            return true;
    return false;
}

/* /sys/class/powercap links to each zone, to its parent and to its driver, so a zone can be reached
 * in three ways. Its folder's name is the same in each. False if memory runs out. */
static bool list_folders(emlio_strvec *folders, const char *parent)
{
    DIR *dir = opendir(parent);
    if (!dir)
        return errno != ENOMEM;
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(dir));)
        if (emlio_text_starts(entry->d_name, "intel-rapl") && !is_listed(folders, entry->d_name))
            ok = emlio_strvec_take(folders, emlio_text_join_path(parent, entry->d_name)) &&
                 list_folders(folders, folders->items[folders->count - 1]);
    closedir(dir);
    return ok;
}

static bool scan_tree(powercap_tree *t)
{
    if (!list_folders(&t->folders, t->root))
        return false;
    emlio_strvec_sort_unique(&t->folders);
    if (!(t->zones = calloc(t->folders.count + 1, sizeof *t->zones)))
        return false;
    for (size_t i = 0; i < t->folders.count; i++) {
        const char *id = emlio_text_basename(t->folders.items[i]), *colon = strchr(id, ':');
        if (!colon)
            continue; /* a driver's folder */
        zone_folder *p = &t->zones[t->count++];
        p->folder = t->folders.items[i];
        p->mmio = emlio_text_starts(id, "intel-rapl-mmio");
        p->top = !strchr(colon + 1, ':');
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/name", p->folder);
        p->failure = emlio_read_text(path, p->name, sizeof p->name) ? 0 : errno;
    }
    return true;
}

static bool has_named(const powercap_tree *t, const char *prefix)
{
    for (size_t i = 0; i < t->count; i++)
        if (emlio_text_starts(t->zones[i].name, prefix))
            return true;
    return false;
}

/* A zone whose name cannot be read might be any that could stand in its place, or hide one. */
static bool belongs(const zone_folder *p, int component, bool mmio)
{
    if (p->mmio != mmio)
        return false;
    if (p->failure)
        return p->top || component == EMLIO_DRAM;
    return emlio_text_starts(p->name, component == EMLIO_CPU ? "package-" : "dram");
}

static bool has_any(const powercap_tree *t, int component, bool mmio)
{
    for (size_t i = 0; i < t->count; i++)
        if (belongs(&t->zones[i], component, mmio))
            return true;
    return false;
}

static bool add_zone(emlio_zones *zones, const char *folder)
{
    char path[PATH_MAX], range[32];
    struct stat status;
    snprintf(path, sizeof path, "%s/max_energy_range_uj", folder);
    emlio_read_text(path, range, sizeof range);
    emlio_zone zone = {
        .path = emlio_text_join_path(folder, "energy_uj"),
        /* Whoever ends one number with a newline ends the other so too. */
        .ends_line = stat(path, &status) == 0 && (size_t)status.st_size > strlen(range),
        .counter = {.unit = MICROJOULE, .range = strtoull(range, NULL, 10)},
    };
    return zone.path && emlio_zones_add(zones, zone);
}

static bool read_alike(const emlio_counter *a, const emlio_counter *b)
{
    double apart = fabs((double)a->last - (double)b->last);
    return fmin(apart, fabs((double)a->range - apart)) * a->unit < SAME_REGISTER_JOULES;
}

/* Intel's package-P-die-D zones are separate counters, and come with dram. AMD has no dram, and
 * some kernels show its one counter for the socket under such a name for each chiplet. */
static bool is_repeat(const powercap_tree *t, const zone_folder *p, const emlio_zones *packages)
{
    const char *die = strstr(p->name, "-die-");
    bool chiplet = die && !has_named(t, "dram");
    for (const zone_folder *other = t->zones; other < p; other++) {
        if (!other->number)
            continue;
        if (strcmp(other->name, p->name) == 0)
            return true;
        if (chiplet && strncmp(other->name, p->name, (size_t)(die - p->name) + 1) == 0 &&
            read_alike(&packages->items[other->number - 1].counter,
                       &packages->items[packages->count - 1].counter))
            return true;
    }
    return false;
}

static void explain_failure(emlio_provenance *prov, const zone_folder *p, int failure)
{
    const char *file = p->failure ? "name" : "energy_uj";
    if (failure == ENODATA || failure == EBADMSG)
        emlio_unavailable(prov, mount_remedy, "%s/%s holds no number", p->folder, file);
    else
        emlio_unavailable(prov,
                          failure == EACCES || failure == EPERM ? permission_remedy : mount_remedy,
                          "%s/%s cannot be read: %s", p->folder, file, strerror(failure));
}

static void explain_absence(const powercap_tree *t, int component, emlio_provenance *prov)
{
    if (has_named(t, "package-"))
        emlio_unavailable(prov, "", "this CPU has no counter for its memory");
    else if (has_named(t, "psys"))
        emlio_unavailable(prov, driver_remedy,
                          "%s has no zone for %s, and its psys zone counts the whole platform",
                          t->root, emlio_component_names[component]);
    else
        emlio_unavailable(prov, driver_remedy, "there are no RAPL counters in %s", t->root);
}

static void add_component(powercap_tree *t, int component, emlio_zones *zones,
                          emlio_provenance *prov)
{
    bool mmio = !has_any(t, component, false), repeats = false;
    for (zone_folder *p = t->zones; p < t->zones + t->count; p++) {
        if (!belongs(p, component, mmio))
            continue;
        if (p->failure || !add_zone(zones, p->folder)) {
            explain_failure(prov, p, p->failure ? p->failure : errno);
            emlio_zones_keep(zones, 0);
            return;
        }
        if (component == EMLIO_CPU && is_repeat(t, p, zones)) {
            emlio_zones_keep(zones, zones->count - 1);
            repeats = true;
        } else {
            p->number = zones->count;
        }
    }
    if (zones->count == 0)
        explain_absence(t, component, prov);
    else
        emlio_provenance_set(prov, EMLIO_MEASURED, "", "RAPL, %zu %s zone%s in powercap%s%s",
                             zones->count, component == EMLIO_CPU ? "package" : "dram",
                             zones->count == 1 ? "" : "s",
                             mmio ? ", from the MMIO driver as there is no other" : "",
                             repeats ? ", without the repeats for each chiplet" : "");
}

bool emlio_powercap_find(const char *root, emlio_zones *zones, emlio_provenance *provs)
{
    powercap_tree t = {.root = root};
    bool scanned = scan_tree(&t);
    for (int c = 0; c < EMLIO_RAPL_COMPONENTS; c++) {
        if (scanned)
            add_component(&t, c, &zones[c], &provs[c]);
        else
            emlio_unavailable(&provs[c], "", "memory ran out");
    }
    free(t.zones);
    emlio_strvec_free(&t.folders);
    return t.count > 0;
}
