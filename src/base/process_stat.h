/* What /proc/PID/stat says of a process. Any thread. */
#ifndef EMLIO_BASE_PROCESS_STAT_H
#define EMLIO_BASE_PROCESS_STAT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct emlio_process_stat {
    pid_t parent;
    int64_t children_time; /* CPU nanoseconds of the children that it has waited for */
} emlio_process_stat;

/* False if there is no such process. */
bool emlio_process_stat_read(pid_t pid, emlio_process_stat *stat);

#endif
