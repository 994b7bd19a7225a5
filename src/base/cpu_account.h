/* Whose CPU time is whose. A thread that emlio_thread_start makes belongs to the account that its
 * maker had entered, or else to the general one. Any thread may call these. */
#ifndef EMLIO_BASE_CPU_ACCOUNT_H
#define EMLIO_BASE_CPU_ACCOUNT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* All zeros is a new one. It must outlive its threads. */
typedef struct emlio_cpu_account {
    int64_t spent;            /* by threads that have ended, and by scopes */
    _Atomic uint64_t samples; /* for those who share the account, to divide its time by */
} emlio_cpu_account;

/* A caller's thread, for as long as it works for an account. */
typedef struct emlio_cpu_scope {
    emlio_cpu_account *account, *previous;
    int64_t since;
} emlio_cpu_scope;

emlio_cpu_scope emlio_cpu_account_enter(emlio_cpu_account *account);
void emlio_cpu_account_leave(const emlio_cpu_scope *scope);

/* For work that is EMLIO's, but no one loader's or client's. It never ends. */
emlio_cpu_account *emlio_cpu_account_general(void);

/* These add tasks that EMLIO did not start, with all the time that they have used: a child process
 * and the children that it waits for; and this process's threads whose names begin with `prefix`,
 * unless they are in an account. A task's time is known only as of the last emlio_cpu_account_time
 * before its end. False if memory runs out. */
bool emlio_cpu_account_adopt_process(emlio_cpu_account *account, pid_t pid);
bool emlio_cpu_account_adopt_threads(emlio_cpu_account *account, const char *prefix);
/* Stops counting the adopted tasks. Call it before such an account goes. */
void emlio_cpu_account_release(emlio_cpu_account *account);

/* Nanoseconds so far. NULL stands for all accounts that this process has ever had. */
int64_t emlio_cpu_account_time(const emlio_cpu_account *account);

/* For emlio_thread_start: the calling thread's account, and running a new thread's body in one. */
emlio_cpu_account *emlio_cpu_account_current(void);
void *emlio_cpu_account_run(emlio_cpu_account *account, void *(*run)(void *), void *argument);

typedef struct emlio_cpu_power {
    double watts; /* joules for a CPU second */
    bool measured;
} emlio_cpu_power;

/* CPU time and its energy. All zeros is none. */
typedef struct emlio_cpu_energy {
    double seconds, joules;
    double measured_seconds; /* those whose power came from counters */
} emlio_cpu_energy;

static inline void emlio_cpu_energy_charge(emlio_cpu_energy *energy, double seconds,
                                           emlio_cpu_power power)
{
    energy->seconds += seconds;
    energy->joules += seconds * power.watts;
    energy->measured_seconds += power.measured ? seconds : 0;
}

static inline void emlio_cpu_energy_add(emlio_cpu_energy *energy, const emlio_cpu_energy *other,
                                        double times)
{
    energy->seconds += times * other->seconds;
    energy->joules += times * other->joules;
    energy->measured_seconds += times * other->measured_seconds;
}

/* What /proc/PID/stat says of a process. */
typedef struct emlio_process_stat {
    pid_t parent;
    int64_t children_time; /* CPU nanoseconds of the children that it has waited for */
} emlio_process_stat;

/* False if there is no such process. */
bool emlio_process_stat_read(pid_t pid, emlio_process_stat *stat);

#endif
