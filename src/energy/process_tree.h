/* The CPU time of a process and all its descendants, living and ended. */
#ifndef EMLIO_ENERGY_PROCESS_TREE_H
#define EMLIO_ENERGY_PROCESS_TREE_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct emlio_family emlio_family;

/* Without `with_root`, only the descendants count. NULL if memory runs out. */
emlio_family *emlio_family_new(pid_t root, bool with_root);
void emlio_family_free(emlio_family *family);

/* Counts from now. */
void emlio_family_restart(emlio_family *family);

/* Seconds since the restart; they never fall. New members are looked for once a second, or now if
 * `thorough`, and bring all the time that they have used. One thread at a time. */
double emlio_family_seconds(emlio_family *family, bool thorough);

/* Any thread. */
bool emlio_family_has(emlio_family *family, pid_t pid);

#endif
