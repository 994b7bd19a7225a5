/* A tree's time is that of each living member, plus what each has collected from children that
 * it waited for. So a child that comes and goes between two scans is still counted. The kernel
 * gives the first cheaply and exactly. The second, and the search for members, take many files of
 * /proc, and are done only when something has changed. */
#include "energy/process_tree.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_account.h"
#include "base/files.h"
#include "base/util.h"
#include "base/vec.h"

#define SCAN_PERIOD EMLIO_SECOND

typedef struct tree_member {
    pid_t pid, parent;
    clockid_t clock;
    double own, collected;
    bool gone;
} tree_member;

struct emlio_process_tree {
    bool with_root;
    pthread_mutex_t lock;           /* for changing the list, and for other threads' reading it */
    EMLIO_VEC(tree_member) members; /* the root is the first */
    double departed;                /* with members that no other waited for */
    double start, max_seconds;
    int64_t scan_at;
    long newest_pid;
};

static bool is_member(const emlio_process_tree *tree, pid_t pid)
{
    for (size_t i = 0; i < tree->members.count; i++)
        if (tree->members.items[i].pid == pid)
            return true;
    return false;
}

static void add_member(emlio_process_tree *tree, pid_t pid, pid_t parent)
{
    tree_member m = {.pid = pid, .parent = parent};
    if (is_member(tree, pid) || clock_getcpuclockid(pid, &m.clock) != 0)
        return;
    pthread_mutex_lock(&tree->lock);
    EMLIO_VEC_PUSH(&tree->members, m);
    pthread_mutex_unlock(&tree->lock);
}

static void add_children_of_thread(emlio_process_tree *tree, pid_t pid, const char *thread)
{
    char path[320], *word = NULL;
    snprintf(path, sizeof path, "/proc/%d/task/%s/children", (int)pid, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (size_t capacity = 0; getdelim(&word, &capacity, ' ', file) > 1;)
        add_member(tree, (pid_t)strtol(word, NULL, 10), pid);
    free(word);
    fclose(file);
}

static void add_children(emlio_process_tree *tree, pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    DIR *threads = opendir(path);
    if (!threads)
        return;
    for (const struct dirent *entry; (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            add_children_of_thread(tree, pid, entry->d_name);
    closedir(threads);
}

/* Whether any process has begun on this node since the last call. */
static bool any_started(emlio_process_tree *tree)
{
    char text[128];
    const char *last =
        emlio_read_text("/proc/loadavg", text, sizeof text) ? strrchr(text, ' ') : NULL;
    long newest = last ? strtol(last, NULL, 10) : 0, before = tree->newest_pid;
    tree->newest_pid = newest;
    return newest == 0 || newest != before;
}

static void read_collected(tree_member *m)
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
static bool read_own(emlio_process_tree *tree)
{
    size_t count = tree->members.count, kept = 0;
    tree_member *all = tree->members.items;
    for (size_t i = 0; i < count; i++) {
        struct timespec used;
        all[i].gone = clock_gettime(all[i].clock, &used) != 0;
        if (all[i].gone && !is_member(tree, all[i].parent))
            tree->departed += all[i].own + all[i].collected;
        else if (!all[i].gone && (i > 0 || tree->with_root))
            all[i].own = (double)used.tv_sec + emlio_seconds(used.tv_nsec);
    }
    pthread_mutex_lock(&tree->lock);
    for (size_t i = 0; i < count; i++)
        if (!all[i].gone)
            all[kept++] = all[i];
    tree->members.count = kept;
    pthread_mutex_unlock(&tree->lock);
    return kept < count;
}

static double total(emlio_process_tree *tree, bool rescan)
{
    int64_t now = emlio_now();
    bool scanning = rescan || now >= tree->scan_at;
    if (scanning) {
        tree->scan_at = now + SCAN_PERIOD;
        scanning = any_started(tree);
    }
    for (size_t i = 0; scanning && i < tree->members.count; i++)
        add_children(tree, tree->members.items[i].pid);

    /* A child that is waited for between the two readings would be counted twice. */
    for (bool changed = read_own(tree) || scanning || rescan; changed; changed = read_own(tree)) {
        EMLIO_VEC_EACH (m, &tree->members)
            read_collected(m);
    }
    double seconds = tree->departed;
    EMLIO_VEC_EACH (m, &tree->members)
        seconds += m->own + m->collected;
    return seconds;
}

double emlio_process_tree_seconds(emlio_process_tree *tree, bool rescan)
{
    double seconds = total(tree, rescan) - tree->start;
    return tree->max_seconds = EMLIO_MAX(tree->max_seconds, seconds);
}

void emlio_process_tree_restart(emlio_process_tree *tree)
{
    tree->start = total(tree, true);
    tree->max_seconds = 0;
}

bool emlio_process_tree_has(emlio_process_tree *tree, pid_t pid)
{
    pthread_mutex_lock(&tree->lock);
    bool has = is_member(tree, pid);
    pthread_mutex_unlock(&tree->lock);
    return has;
}

emlio_process_tree *emlio_process_tree_new(pid_t root, bool with_root)
{
    emlio_process_tree *tree = calloc(1, sizeof *tree);
    if (!tree)
        return NULL;
    tree->with_root = with_root;
    pthread_mutex_init(&tree->lock, NULL);
    add_member(tree, root, 0);
    return tree;
}

void emlio_process_tree_free(emlio_process_tree *tree)
{
    if (!tree)
        return;
    free(tree->members.items);
    pthread_mutex_destroy(&tree->lock);
    free(tree);
}
