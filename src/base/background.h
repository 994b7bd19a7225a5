/* For threads that work ahead with whatever the machine has to spare. */
#ifndef EMLIO_BASE_BACKGROUND_H
#define EMLIO_BASE_BACKGROUND_H

#include <stdatomic.h>
#include <stdbool.h>

/* Gives the calling thread the lowest priority for CPU and disk, and waits until it has set `turn`,
 * which it clears when it is done. False if `stopping` is set first. */
bool emlio_background_begin(atomic_flag *turn, const atomic_bool *stopping);

#endif
