#include "base/background.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"

enum {
    TURN_POLL_MS = 50,
    LOWEST_PRIORITY = 19,
    /* For ioprio_set, which has no header in the C library. */
    IO_OF_THREAD = 1,
    IO_WHEN_IDLE = 3 << 13
};

static void *run_in_turn(void *argument)
{
    emlio_background_task *task = argument;
    /* On Linux both apply to the calling thread alone. */
    setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
    syscall(SYS_ioprio_set, IO_OF_THREAD, 0, IO_WHEN_IDLE);
    while (atomic_flag_test_and_set(task->turn)) {
        if (atomic_load(&task->stopping))
            return NULL;
        poll(NULL, 0, TURN_POLL_MS);
    }
    task->run(task);
    atomic_flag_clear(task->turn);
    return NULL;
}

emlio_background_task *emlio_background_start(emlio_background_task *task)
{
    if (emlio_thread_start(&task->thread, task->thread_name, run_in_turn, task, NULL) == EMLIO_OK)
        return task;
    task->free(task);
    return NULL;
}

void emlio_background_stop(emlio_background_task **task)
{
    if (!*task)
        return;
    atomic_store(&(*task)->stopping, true);
    pthread_join((*task)->thread, NULL);
    (*task)->free(*task);
    *task = NULL;
}
