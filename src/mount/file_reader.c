#include "mount/file_reader.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "store/store.h"

/* Files are read ahead in steps of this size, which is that of a cache's blocks. */
#define STEP EMLIO_MIB
/* The kernel repeats a read that has failed, which must not take another timeout. */
#define FAILURE_MEMORY (500 * EMLIO_MS)
enum {
    MAX_FAILURES = 256,
    MAX_RUNS = 64,
    READERS_IN_BUFFER = 4,
    /* Several threads, or the kernel's own read-ahead, go through things not quite in order. */
    STEP_SLACK = 1,
    FILE_SLACK = 4,
    MIN_FILE_STREAK = 2,
    MAX_STREAK = 16,
    MAX_FILES_AHEAD = 512,
    WHOLE_FOLDER_READS = 6,
    FILES_PER_CALL = 16
};

/* A reader that is going through one file's steps, or one folder's files, in order. */
typedef struct sequential_run {
    uint32_t inode;
    uint64_t at, ahead; /* its latest step or file; the first that has not been asked for */
    uint64_t streak, used_at;
} sequential_run;

typedef struct readahead_range {
    uint64_t first, end;
} readahead_range;

typedef struct readahead_plan {
    bool in_order;         /* the rest of this step will be wanted too */
    readahead_range steps; /* of the file that was read */
    readahead_range files; /* inodes, whose first steps will be wanted */
} readahead_plan;

typedef struct recent_failure {
    uint32_t inode;
    int64_t until;
} recent_failure;

struct emlio_file_reader {
    const emlio_inode *inodes;
    uint64_t budget; /* bytes that one run may have asked for ahead */
    int64_t timeout;
    atomic_bool stopping;

    pthread_mutex_t lock;
    sequential_run runs[MAX_RUNS];
    uint64_t reads;
    uint32_t folder, last_file; /* of the latest reads */
    unsigned folder_reads;
    recent_failure failures[MAX_FAILURES];
};

/* Moves the inode's run that is near `at`, or begins one in place of the least recently used. */
static sequential_run *follow_run(emlio_file_reader *r, uint32_t inode, uint64_t at, uint64_t slack)
{
    sequential_run *oldest = r->runs;
    for (sequential_run *run = r->runs; run < r->runs + MAX_RUNS; run++) {
        if (run->used_at && run->inode == inode && at + slack >= run->at && at <= run->at + slack) {
            run->streak += at > run->at && run->streak < MAX_STREAK;
            run->at = EMLIO_MAX(run->at, at);
            run->used_at = ++r->reads;
            return run;
        }
        oldest = run->used_at < oldest->used_at ? run : oldest;
    }
    *oldest = (sequential_run){.inode = inode, .at = at, .ahead = at + 1, .used_at = ++r->reads};
    return oldest;
}

/* The window doubles with each step. It is topped up once half is gone, so that calls are full. */
static readahead_range extend_window(sequential_run *run, uint64_t max_window, uint64_t end)
{
    uint64_t window = EMLIO_MIN(UINT64_C(2) << run->streak, max_window);
    uint64_t first = EMLIO_MAX(run->ahead, run->at + 1);
    if (first - (run->at + 1) > window / 2)
        return (readahead_range){0};
    run->ahead = EMLIO_MAX(first, EMLIO_MIN(run->at + 1 + window, end));
    return (readahead_range){first, run->ahead};
}

static uint64_t first_step_size(const emlio_inode *inode)
{
    return inode->folder ? 0 : EMLIO_MIN(inode->file->stat.size, STEP);
}

static bool fits_budget(const emlio_file_reader *r, const emlio_inode *folder)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < folder->children && bytes <= r->budget; i++)
        bytes += first_step_size(&r->inodes[folder->first_child + i]);
    return bytes <= r->budget;
}

static readahead_range plan_files(emlio_file_reader *r, uint32_t number)
{
    const emlio_inode *file = &r->inodes[number], *folder = &r->inodes[file->parent];
    uint64_t end = (uint64_t)folder->first_child + folder->children;
    sequential_run *run = follow_run(r, file->parent, number, FILE_SLACK);
    bool another = number != r->last_file;
    r->folder_reads = r->folder == file->parent ? r->folder_reads + another : 1;
    r->folder = file->parent;
    r->last_file = number;
    /* Whoever stays in one folder will read the rest of it, in whatever order. */
    if (another && r->folder_reads == WHOLE_FOLDER_READS && fits_budget(r, folder)) {
        run->ahead = end;
        return (readahead_range){folder->first_child, end};
    }
    if (run->streak < MIN_FILE_STREAK)
        return (readahead_range){0};
    uint64_t files = EMLIO_CLAMP(r->budget / (first_step_size(file) + 1), 1, MAX_FILES_AHEAD);
    return extend_window(run, files, end);
}

static readahead_plan plan_readahead(emlio_file_reader *r, uint32_t number, uint64_t offset)
{
    readahead_plan plan = {.in_order = true};
    uint64_t steps = emlio_div_up(r->inodes[number].file->stat.size, STEP);
    if (offset == 0)
        plan.files = plan_files(r, number);
    if (steps <= 1)
        return plan;
    sequential_run *run = follow_run(r, number, offset / STEP, STEP_SLACK);
    plan.in_order = run->streak > 0 || run->at == 0;
    /* A reader that has only looked at a file's header may want no more. */
    if (run->streak > 0 || (run->at == 0 && offset >= STEP / 4))
        plan.steps = extend_window(run, r->budget / STEP, steps);
    return plan;
}

static void prefetch_files(const emlio_file_reader *r, readahead_range files, uint32_t except)
{
    while (files.first < files.end) {
        emlio_range ranges[FILES_PER_CALL];
        size_t count = 0;
        for (; files.first < files.end && count < FILES_PER_CALL; files.first++) {
            const emlio_inode *inode = &r->inodes[files.first];
            ranges[count] = (emlio_range){.size = first_step_size(inode)};
            if (files.first != except && ranges[count].size > 0 &&
                emlio_object_open(inode->store, inode->file->path, &ranges[count].object, NULL) ==
                    EMLIO_OK)
                count++;
        }
        emlio_store_read(ranges, count, NULL, NULL, NULL);
        while (count > 0)
            emlio_object_close(ranges[--count].object);
    }
}

/* A watch that ends at a deadline, and remembers the last warning as the likely cause. */
typedef struct read_deadline {
    const emlio_file_reader *reader;
    int64_t at;
    emlio_error cause;
} read_deadline;

static bool until_deadline(void *context, const emlio_event *event)
{
    read_deadline *deadline = context;
    if (event->kind == EMLIO_EVENT_WARNING)
        emlio_error_set(&deadline->cause, EMLIO_ESOURCE, ": %s", event->text);
    return emlio_now() < deadline->at && !atomic_load(&deadline->reader->stopping);
}

static emlio_status read_range(const emlio_listed_file *file, emlio_range range,
                               const readahead_plan *plan, read_deadline *deadline,
                               emlio_error *err)
{
    emlio_range ahead = {.object = range.object,
                         .offset = plan->steps.first * STEP,
                         .size = (plan->steps.end - plan->steps.first) * STEP};
    if (ahead.size > 0)
        emlio_store_read(&ahead, 1, NULL, NULL, NULL);
    /* Naming the range again, without memory, keeps the rest of its step for the next read. */
    emlio_range both[] = {range,
                          {.object = range.object, .offset = range.offset, .size = range.size}};
    size_t count = plan->in_order && range.size < EMLIO_MIN(file->stat.size, STEP) ? 2 : 1;
    emlio_watch watch = {until_deadline, deadline};
    emlio_status rc = emlio_store_read(both, count, &watch, NULL, err);
    if (rc != EMLIO_OK && both->got < range.size)
        return rc;
    emlio_stat now;
    rc = emlio_object_restat(range.object, &watch, &now, err);
    if (rc == EMLIO_OK && (both->got < range.size || now.version != file->stat.version))
        return emlio_fail(err, EMLIO_EDATA, "it has changed or gone since it was mounted");
    return rc;
}

emlio_status emlio_file_reader_read(emlio_file_reader *r, uint32_t number, uint64_t offset,
                                    size_t size, uint8_t *into, int64_t asked_at, emlio_error *err)
{
    recent_failure *failure = &r->failures[number % MAX_FAILURES];
    pthread_mutex_lock(&r->lock);
    bool failed = failure->inode == number && asked_at < failure->until;
    readahead_plan plan = failed ? (readahead_plan){0} : plan_readahead(r, number, offset);
    pthread_mutex_unlock(&r->lock);
    prefetch_files(r, plan.files, number);

    const emlio_inode *inode = &r->inodes[number];
    read_deadline deadline = {.reader = r, .at = failed ? 0 : asked_at + r->timeout};
    emlio_range range = {.offset = offset, .size = size, .into = into};
    emlio_status rc = emlio_object_open(inode->store, inode->file->path, &range.object, err);
    if (rc != EMLIO_OK)
        return rc;
    rc = read_range(inode->file, range, &plan, &deadline, err);
    emlio_object_close(range.object);
    if (rc == EMLIO_OK || failed)
        return rc;
    if (rc == EMLIO_ECANCELED && !atomic_load(&r->stopping))
        rc = emlio_fail(err, EMLIO_ESOURCE, "not read within %g s%s", emlio_seconds(r->timeout),
                        deadline.cause.message);
    emlio_error_prefix(err, "%s", inode->file->name);
    pthread_mutex_lock(&r->lock);
    *failure = (recent_failure){.inode = number, .until = emlio_now() + FAILURE_MEMORY};
    pthread_mutex_unlock(&r->lock);
    return rc;
}

emlio_file_reader *emlio_file_reader_new(const emlio_inode_table *inodes, uint64_t buffer,
                                         int64_t timeout)
{
    emlio_file_reader *r = malloc(sizeof *r);
    if (r)
        *r = (emlio_file_reader){.inodes = inodes->items,
                                 .budget = buffer / READERS_IN_BUFFER,
                                 .timeout = EMLIO_MIN(timeout, INT64_MAX / 2),
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    return r;
}

void emlio_file_reader_stop(emlio_file_reader *r)
{
    atomic_store(&r->stopping, true);
}
