#include "base/process_stat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"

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
