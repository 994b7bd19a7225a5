#include "base/cpu_account.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/list.h"
#include "base/text.h"

typedef struct accounted_task {
    emlio_link link;
    emlio_cpu_account *account;
    clockid_t clock;
    bool adopted;  /* it is on the heap, and may end without notice */
    pid_t process; /* if it is one */
    int64_t used;  /* at the last reading */
} accounted_task;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static emlio_link tasks = {&tasks, &tasks};
static int64_t all_spent;
static emlio_cpu_account general;
static _Thread_local emlio_cpu_account *current;

static void unlock_accounts(void)
{
    pthread_mutex_unlock(&lock);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void reset_in_child(void)
{
    emlio_list_init(&tasks);
    all_spent = 0;
    unlock_accounts();
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, unlock_accounts, reset_in_child);
}

static void lock_accounts(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    before_fork();
}

static void charge(emlio_cpu_account *account, int64_t used)
{
    account->spent += used;
    all_spent += used;
}

/* False if it has ended. */
static bool read_task(accounted_task *m)
{
    struct timespec own;
    emlio_process_stat stat = {0};
    if ((m->process && !emlio_process_stat_read(m->process, &stat)) ||
        clock_gettime(m->clock, &own) != 0)
        return false;
    m->used = own.tv_sec * EMLIO_SECOND + own.tv_nsec + stat.children_time;
    return true;
}

static void remove_adopted(accounted_task *m)
{
    emlio_list_remove(&m->link);
    charge(m->account, m->used);
    free(m);
}

emlio_cpu_account *emlio_cpu_account_general(void)
{
    return &general;
}

static bool is_accounted(clockid_t clock)
{
    EMLIO_LIST_EACH (link, &tasks)
        if (EMLIO_CONTAINER(link, accounted_task, link)->clock == clock)
            return true;
    return false;
}

static bool adopt(emlio_cpu_account *account, clockid_t clock, pid_t process)
{
    accounted_task *m = malloc(sizeof *m);
    if (!m)
        return false;
    *m = (accounted_task){.account = account, .clock = clock, .adopted = true, .process = process};
    lock_accounts();
    if (is_accounted(clock))
        free(m);
    else
        emlio_list_append(&tasks, &m->link);
    unlock_accounts();
    return true;
}

bool emlio_cpu_account_adopt_process(emlio_cpu_account *account, pid_t pid)
{
    clockid_t clock;
    return clock_getcpuclockid(pid, &clock) != 0 || adopt(account, clock, pid);
}

/* What pthread_getcpuclockid gives, for a thread of which only the kernel's id is known. */
static clockid_t thread_clock(unsigned long id)
{
    const unsigned per_thread = 4, scheduler_time = 2;
    return (clockid_t)(~(unsigned)id << 3 | per_thread | scheduler_time);
}

bool emlio_cpu_account_adopt_threads(emlio_cpu_account *account, const char *prefix)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return true;
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(threads));) {
        unsigned long id = strtoul(entry->d_name, NULL, 10);
        char path[64], name[32];
        snprintf(path, sizeof path, "/proc/self/task/%lu/comm", id);
        if (emlio_read_text(path, name, sizeof name) && emlio_text_starts(name, prefix))
            ok = adopt(account, thread_clock(id), 0);
    }
    closedir(threads);
    return ok;
}

void emlio_cpu_account_release(emlio_cpu_account *account)
{
    lock_accounts();
    EMLIO_LIST_EACH (link, &tasks) {
        accounted_task *m = EMLIO_CONTAINER(link, accounted_task, link);
        if (m->account == account && m->adopted) {
            read_task(m);
            remove_adopted(m);
        }
    }
    unlock_accounts();
}

emlio_cpu_scope emlio_cpu_account_enter(emlio_cpu_account *account)
{
    emlio_cpu_scope scope = {account, current, emlio_read_clock(CLOCK_THREAD_CPUTIME_ID)};
    current = account;
    return scope;
}

void emlio_cpu_account_leave(const emlio_cpu_scope *scope)
{
    current = scope->previous;
    if (current)
        return; /* this time is already being counted */
    lock_accounts();
    charge(scope->account, emlio_read_clock(CLOCK_THREAD_CPUTIME_ID) - scope->since);
    unlock_accounts();
}

int64_t emlio_cpu_account_time(const emlio_cpu_account *account)
{
    lock_accounts();
    int64_t time = account ? account->spent : all_spent;
    EMLIO_LIST_EACH (link, &tasks) {
        accounted_task *m = EMLIO_CONTAINER(link, accounted_task, link);
        if (account && m->account != account)
            continue;
        bool alive = read_task(m);
        time += m->used;
        if (!alive && m->adopted)
            remove_adopted(m);
    }
    unlock_accounts();
    return time;
}

emlio_cpu_account *emlio_cpu_account_current(void)
{
    return current;
}

void *emlio_cpu_account_run(emlio_cpu_account *account, void *(*run)(void *), void *argument)
{
    accounted_task self = {.account = current = account ? account : &general};
    if (pthread_getcpuclockid(pthread_self(), &self.clock) != 0)
        return run(argument);
    lock_accounts();
    emlio_list_append(&tasks, &self.link);
    unlock_accounts();
    void *result = run(argument);
    lock_accounts();
    emlio_list_remove(&self.link);
    charge(self.account, emlio_read_clock(CLOCK_THREAD_CPUTIME_ID));
    unlock_accounts();
    return result;
}

enum {
    PARENT_FIELD = 4, /* from 1 */
    CHILDREN_USER_FIELD = 16,
    CHILDREN_SYSTEM_FIELD = 17
};

bool emlio_process_stat_read(pid_t pid, emlio_process_stat *stat)
{
    char path[64], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    /* The second field is a name in brackets, which may hold anything. The third is a letter. */
    char *rest = emlio_read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!rest || strlen(rest) < strlen(") S "))
        return false;
    rest += strlen(") S");
    int64_t ticks = 0;
    for (int field = PARENT_FIELD; field <= CHILDREN_SYSTEM_FIELD; field++) {
        long long value = strtoll(rest, &rest, 10);
        if (field == PARENT_FIELD)
            stat->parent = (pid_t)value;
        ticks += field >= CHILDREN_USER_FIELD ? value : 0;
    }
    stat->children_time = ticks * (EMLIO_SECOND / sysconf(_SC_CLK_TCK));
    return true;
}
