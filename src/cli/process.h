/* Setting up the process for a command that runs for long. */
#ifndef EMLIO_CLI_PROCESS_H
#define EMLIO_CLI_PROCESS_H

#include <signal.h>

/* The usual soft limit of 1,024 exists for select(), and is less than many datasets' shards. */
void cli_raise_descriptor_limit(void);

/* Blocks SIGTERM and SIGINT for good, so that a second one does not spoil a clean stop. Returns
 * them, to be waited for. */
sigset_t cli_block_stop_signals(void);

#endif
