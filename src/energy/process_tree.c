/* A family's time is that of each living member, plus what each has collected from children that
 * it waited for. So a child that comes and goes between two looks is still counted. The kernel
 * gives the first cheaply and exactly. The second, and the search for members, take many files of
 * /proc, and are done only when something has changed. */
#include "energy/process_tree.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/process_stat.h"
#include "base/util.h"

#define LOOK_PERIOD EMLIO_SECOND

typedef struct member {
    pid_t pid, parent;
    clockid_t clock;
    double own, collected;
    bool gone;
} member;

struct emlio_process_tree {
    bool with_root;
    pthread_mutex_t lock; /* for changing the list, and for other threads' reading it */
    emlio_bytes members;  /* the root is the first */
    double departed;      /* with members that no other waited for */
    double start, most;
    int64_t look_at;
    long newest_pid;
};

static member *members_of(const emlio_process_tree *family, size_t *count)
{
    *count = family->members.size / sizeof(member);
    return (member *)(void *)family->members.data;
}

static bool is_member(const emlio_process_tree *family, pid_t pid)
{
    size_t count;
    const member *all = members_of(family, &count);
    while (count > 0 && all[count - 1].pid != pid)
        count--;
    return count > 0;
}

static void add_member(emlio_process_tree *family, pid_t pid, pid_t parent)
{
    member m = {.pid = pid, .parent = parent};
    if (is_member(family, pid) || clock_getcpuclockid(pid, &m.clock) != 0)
        return;
    pthread_mutex_lock(&family->lock);
    emlio_bytes_add(&family->members, &m, sizeof m);
    pthread_mutex_unlock(&family->lock);
}

static void add_children_of_thread(emlio_process_tree *family, pid_t pid, const char *thread)
{
    char path[320], *word = NULL;
    snprintf(path, sizeof path, "/proc/%d/task/%s/children", (int)pid, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (size_t capacity = 0; getdelim(&word, &capacity, ' ', file) > 1;)
        add_member(family, (pid_t)strtol(word, NULL, 10), pid);
    free(word);
    fclose(file);
}

static void add_children(emlio_process_tree *family, pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    for (const struct dirent *entry; (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            add_children_of_thread(family, pid, entry->d_name);
    closedir(threads);
}

/* Whether any process has begun on this node since the last call. */
static bool any_born(emlio_process_tree *family)
{
    char text[128];
    const char *last =
        emlio_read_text("/proc/loadavg", text, sizeof text) ? strrchr(text, ' ') : NULL;
    long newest = last ? strtol(last, NULL, 10) : 0, before = family->newest_pid;
    family->newest_pid = newest;
    return newest == 0 || newest != before;
}

static void read_collected(member *m)
{
    struct rusage usage;
    if (m->pid == getpid() && getrusage(RUSAGE_CHILDREN, &usage) == 0) {
        m->collected = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
        return;
    }
    emlio_process_stat stat;
    if (!emlio_process_stat_read(m->pid, &stat))
        return;
    m->parent = stat.parent;
    m->collected = emlio_seconds(stat.children_time);
}

/* Reads each member's own time, and drops those that are gone. Returns whether any was. */
static bool read_own(emlio_process_tree *family)
{
    size_t count, kept = 0;
    member *all = members_of(family, &count);
    for (size_t i = 0; i < count; i++) {
        struct timespec used;
        all[i].gone = clock_gettime(all[i].clock, &used) != 0;
        if (all[i].gone && !is_member(family, all[i].parent))
            family->departed += all[i].own + all[i].collected;
        else if (!all[i].gone && (i > 0 || family->with_root))
            all[i].own = (double)used.tv_sec + emlio_seconds(used.tv_nsec);
    }
    pthread_mutex_lock(&family->lock);
    for (size_t i = 0; i < count; i++)
        if (!all[i].gone)
            all[kept++] = all[i];
    family->members.size = kept * sizeof(member);
    pthread_mutex_unlock(&family->lock);
    return kept < count;
}

static double total(emlio_process_tree *family, bool thorough)
{
    size_t count;
    int64_t now = emlio_now();
    bool looking = thorough || now >= family->look_at;
    if (looking) {
        family->look_at = now + LOOK_PERIOD;
        looking = any_born(family);
    }
    for (size_t i = 0; looking && members_of(family, &count) && i < count; i++)
        add_children(family, members_of(family, &count)[i].pid);

    /* A child that is waited for between the two readings would be counted twice. */
    for (bool changed = read_own(family) || looking || thorough; changed;
         changed = read_own(family)) {
        member *all = members_of(family, &count);
        for (size_t i = 0; i < count; i++)
            read_collected(&all[i]);
    }
    double seconds = family->departed;
    const member *all = members_of(family, &count);
    for (size_t i = 0; i < count; i++)
        seconds += all[i].own + all[i].collected;
    return seconds;
}

double emlio_process_tree_seconds(emlio_process_tree *family, bool thorough)
{
    double seconds = total(family, thorough) - family->start;
    return family->most = EMLIO_MAX(family->most, seconds);
}

void emlio_process_tree_restart(emlio_process_tree *family)
{
    family->start = total(family, true);
    family->most = 0;
}

bool emlio_process_tree_has(emlio_process_tree *family, pid_t pid)
{
    pthread_mutex_lock(&family->lock);
    bool has = is_member(family, pid);
    pthread_mutex_unlock(&family->lock);
    return has;
}

emlio_process_tree *emlio_process_tree_new(pid_t root, bool with_root)
{
    emlio_process_tree *family = calloc(1, sizeof *family);
    if (!family)
        return NULL;
    family->with_root = with_root;
    pthread_mutex_init(&family->lock, NULL);
    add_member(family, root, 0);
    return family;
}

void emlio_process_tree_free(emlio_process_tree *family)
{
    if (!family)
        return;
    emlio_bytes_free(&family->members);
    pthread_mutex_destroy(&family->lock);
    free(family);
}
