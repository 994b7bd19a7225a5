/* oom DEPTH LASTING ROUTES SOURCE FIELDS [ROUTES SOURCE FIELDS]...
 *
 * Runs jobs again and again in the present folder, with another allocation failing each time. Every
 * call must succeed or say that memory ran out, and a job that tries again must get what an
 * undisturbed one does, and leave no thread or descriptor behind. Under ASan, nor memory.
 *
 * Allocations are told apart by their DEPTH innermost callers in this program, so that the order of
 * threads does not matter and no path is tried twice. LASTING of them fail in a row. ROUTES is a
 * list such as "path,daemon", and FIELDS one such as "label image:size=8 text/caption".
 *
 * Before each failure, standard error gets the route, the source and the callers, for addr2line. */
#include <dirent.h>
#include <execinfo.h>
#include <ftw.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "allocator.h"
#include "base/hash.h"
#include "base/util.h"
#include "workload.h"

enum {
    FRAMES = 48,
    TRIED_SLOTS = 1 << 18,
    MOST_OPTIONS = 6,
    MOST_ERRORS = 20,
    TIMEOUT_SECONDS = 60
};

extern const char __executable_start[], etext[];

static int depth, lasting, complaints;
static int errors; /* in this job */
static const char *route_name, *source_name;

static atomic_bool hunting;
static atomic_int owed; /* failures that are still to come in this job */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t tried[TRIED_SLOTS], failures;

static bool is_new(uint64_t path)
{
    size_t slot = path % TRIED_SLOTS;
    while (tried[slot] && tried[slot] != path)
        slot = (slot + 1) % TRIED_SLOTS;
    bool fresh = !tried[slot];
    tried[slot] = path;
    return fresh;
}

/* Returns their count. It is 0 while a thread is being set up, where a failure is fatal. */
static int find_callers(const void *caller, size_t offsets[FRAMES])
{
    void *frames[FRAMES];
    int count = backtrace(frames, FRAMES), own = 0, i = 0;
    while (i < count && frames[i] != caller)
        i++;
    for (; i < count; i++)
        if ((const char *)frames[i] > __executable_start && (const char *)frames[i] < etext)
            offsets[own++] = (size_t)((const char *)frames[i] - __executable_start) - 1;
    return own;
}

static void announce(const size_t *offsets, int count)
{
    char line[FRAMES * 12] = "";
    for (int i = 0, used = 0; i < count; i++)
        used += snprintf(line + used, sizeof line - (size_t)used, " %zx", offsets[i]);
    fprintf(stderr, "failing on the route %s for %s at:%s\n", route_name, source_name, line);
}

static bool choose(const void *caller)
{
    size_t offsets[FRAMES];
    int count = find_callers(caller, offsets);
    if (count == 0)
        return false;
    size_t size = (size_t)EMLIO_MIN(count, depth) * sizeof *offsets;
    pthread_mutex_lock(&lock);
    if (hunting && is_new(emlio_hash_bytes((uintptr_t)caller, offsets, size))) {
        owed = lasting;
        hunting = false;
        failures++;
        announce(offsets, count);
    }
    bool fails = owed > 0;
    owed -= fails;
    pthread_mutex_unlock(&lock);
    return fails;
}

__attribute__((no_sanitize("address", "thread", "undefined"))) bool
allocation_fails(const void *caller)
{
    static _Thread_local bool inside;
    if ((!hunting && owed == 0) || inside)
        return false;
    inside = true;
    bool fails = choose(caller) && !is_dynamic_loader(caller);
    inside = false;
    return fails;
}

/* LeakSanitizer passes over the dynamic loader's blocks only if nothing stands between them. */
const char *__lsan_default_suppressions(void);

const char *__lsan_default_suppressions(void)
{
    return "leak:ld-linux";
}

static _Noreturn void give_up(const char *what, const char *detail)
{
    fprintf(stderr, "%s%s\n", what, detail);
    _exit(1);
}

static void complain(const char *what, const char *detail)
{
    fprintf(stderr, "%s%s\n", what, detail);
    complaints++;
}

static void judge(const emlio_error *err)
{
    if (++errors > MOST_ERRORS)
        give_up("it stays broken: ", err->message);
    bool named =
        strcasestr(err->message, "memory") || strstr(err->message, "cannot start a thread");
    if (!named || (err->status != EMLIO_ENOMEM && err->status != EMLIO_ESOURCE))
        complain("an error blames something other than memory: ", err->message);
}

static void refuse(const emlio_error *err)
{
    give_up("an undisturbed job failed: ", err->message);
}

static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        give_up("cannot list ", path);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind;
    return walk->level > 0 ? remove(path) : 0;
}

static void empty_folder(void)
{
    static const char *const made[] = {"index", "cache", "packed"};
    for (size_t i = 0; i < EMLIO_COUNT(made); i++)
        nftw(made[i], remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Returns whether there was an allocation that had not been tried. */
static bool disturb(const route *way, workload work, uint64_t expected, bool afresh)
{
    if (afresh)
        empty_folder();
    size_t descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    alarm(TIMEOUT_SECONDS);
    errors = 0;
    work.failed = judge;
    hunting = true;
    uint64_t got = way->run(&work);
    bool struck = !atomic_exchange(&hunting, false);
    owed = 0;
    if (got != expected)
        complain("the job got other data", "");
    work.failed = refuse;
    if (way->keeps_files && way->run(&work) != expected)
        complain("the next job got other data", "");
    if (count_entries("/proc/self/fd") > descriptors)
        complain("a descriptor was left open", "");
    /* A thread is listed for a moment after it has been joined. */
    while (count_entries("/proc/self/task") > threads)
        usleep(100);
    return struck;
}

static void try_route(const route *way, const workload *work)
{
    route_name = way->name;
    source_name = work->source;
    empty_folder();
    uint64_t expected = way->run(work);
    while (disturb(way, *work, expected, true))
        continue;
    while (way->keeps_files && disturb(way, *work, expected, false))
        continue;
}

static const route *find_route(const char *name)
{
    for (const route *way = routes; way->name; way++)
        if (strcmp(way->name, name) == 0)
            return way;
    give_up("there is no route named ", name);
}

static void try_source(char *route_names, const char *source, char *fields)
{
    const char *options[MOST_FIELDS][MOST_OPTIONS + 1] = {{NULL}};
    workload work = {source, .timeout = "timeout=20", .failed = refuse};
    for (char *text; work.field_count < MOST_FIELDS && (text = strsep(&fields, " "));) {
        char *name = strsep(&text, ":"), *kind = strsep(&name, "/");
        for (size_t i = 0; i < MOST_OPTIONS; i++)
            options[work.field_count][i] = strsep(&text, ":");
        work.fields[work.field_count] = (emlio_field){kind, name, options[work.field_count]};
        work.field_count++;
    }
    for (const char *name; (name = strsep(&route_names, ","));)
        try_route(find_route(name), &work);
}

int main(int argc, char **argv)
{
    if (argc < 6 || argc % 3 != 0)
        give_up("usage: oom DEPTH LASTING ROUTES SOURCE FIELDS...", "");
    depth = (int)strtol(argv[1], NULL, 10);
    lasting = (int)strtol(argv[2], NULL, 10);
    /* ASan takes as long to start a thread as to clear its stack's shadow. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, EMLIO_MIB / 2);
    pthread_setattr_default_np(&attributes);
    backtrace(&(void *){NULL}, 1); /* loads the unwinder */
    for (int i = 3; i < argc; i += 3)
        try_source(argv[i], argv[i + 1], argv[i + 2]);
    printf("%llu\n", (unsigned long long)failures);
    return complaints > 0;
}
