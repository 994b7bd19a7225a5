/* The CPU time of a process and all its descendants, living and ended. */
#ifndef EMLIO_ENERGY_PROCESS_TREE_H
#define EMLIO_ENERGY_PROCESS_TREE_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct emlio_process_tree emlio_process_tree;

/* Without `with_root`, only the descendants count. NULL if memory runs out. */
emlio_process_tree *emlio_process_tree_new(pid_t root, bool with_root);
void emlio_process_tree_free(emlio_process_tree *tree);

/* Counts from now. */
void emlio_process_tree_restart(emlio_process_tree *tree);

/* Seconds since the restart; they never fall. New members are looked for once a second, or now if
 * `rescan`, and bring all the time that they have used. One thread at a time. */
double emlio_process_tree_seconds(emlio_process_tree *tree, bool rescan);

/* Any thread. */
bool emlio_process_tree_has(emlio_process_tree *tree, pid_t pid);

#endif
