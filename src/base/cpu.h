/* The choice between vector kernels and their plain twins. */
#ifndef EMLIO_BASE_CPU_H
#define EMLIO_BASE_CPU_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* It reads the environment, so ask once and not for each sample. */
static inline bool emlio_wants_plain_kernels(void)
{
    const char *wanted = getenv("EMLIO_KERNELS");
    return wanted && strcmp(wanted, "plain") == 0;
}

#endif
