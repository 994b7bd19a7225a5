#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/util.h"

static const struct hierarchy {
    const char *controller; /* empty in version 2 */
    const char *mount, *quota, *period;
    int period_word;
} hierarchies[] = {
    {.controller = "", .mount = "", .quota = "cpu.max", .period = "cpu.max", .period_word = 1},
    {.controller = "cpu",
     .mount = "/cpu",
     .quota = "cpu.cfs_quota_us",
     .period = "cpu.cfs_period_us"},
};

/* The number that is word `place` (0 or 1) of a file, or 0. */
static long read_word(const char *folder, const char *name, int place)
{
    char path[PATH_MAX], line[64], *rest = line;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return 0;
    emlio_read_text(path, line, sizeof line);
    long value = 0;
    for (int i = 0; i <= place; i++)
        value = strtol(rest, &rest, 10);
    return value;
}

/* A container may see its own group as the root, and so none of the folders of its path. */
static long tightest(const struct hierarchy *hierarchy, const char *mounts, const char *group)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", mounts, hierarchy->mount, group);
    size_t root = strlen(mounts) + strlen(hierarchy->mount);
    for (long cpus = UINT_MAX;;) {
        long quota = read_word(folder, hierarchy->quota, 0);
        long period = quota > 0 ? read_word(folder, hierarchy->period, hierarchy->period_word) : 0;
        if (period > 0)
            cpus = EMLIO_MIN(cpus, (quota - 1) / period + 1);
        char *slash = strrchr(folder, '/');
        if (!slash || (size_t)(slash - folder) < root)
            return cpus;
        *slash = '\0';
    }
}

unsigned emlio_cgroup_cpus(const char *membership, const char *mounts)
{
    char text[4 * PATH_MAX], *lines = text;
    emlio_read_text(membership, text, sizeof text);
    const char *groups[EMLIO_COUNT(hierarchies)] = {"", ""};
    for (char *line; (line = strsep(&lines, "\n"));) { /* "number:controller,controller:path" */
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        for (const char *name; line && (name = strsep(&controllers, ","));)
            for (size_t i = 0; i < EMLIO_COUNT(hierarchies); i++)
                if (strcmp(name, hierarchies[i].controller) == 0 && strcmp(line, "/") != 0)
                    groups[i] = line;
    }
    long cpus = UINT_MAX;
    for (size_t i = 0; i < EMLIO_COUNT(hierarchies); i++) {
        long allowed = tightest(&hierarchies[i], mounts, groups[i]);
        cpus = EMLIO_MIN(cpus, allowed);
    }
    return (unsigned)cpus;
}
