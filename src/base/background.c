#include "base/background.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TURN_POLL_MS = 50,
    LOWEST_PRIORITY = 19,
    /* For ioprio_set, which has no header in the C library. */
    IO_OF_THREAD = 1,
    IO_WHEN_IDLE = 3 << 13
};

bool emlio_background_begin(atomic_flag *turn, const atomic_bool *stopping)
{
    /* On Linux both apply to the calling thread alone. */
    setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
    syscall(SYS_ioprio_set, IO_OF_THREAD, 0, IO_WHEN_IDLE);
    while (atomic_flag_test_and_set(turn)) {
        if (atomic_load(stopping))
            return false;
        poll(NULL, 0, TURN_POLL_MS);
    }
    return true;
}
