/* The commands under `emlio energy`, and what they share. */
#ifndef EMLIO_CLI_ENERGY_H
#define EMLIO_CLI_ENERGY_H

#include <stdio.h>

#include "cli/cli.h"

extern const cli_command cli_energy_run, cli_energy_record, cli_energy_idle, cli_energy_report;

typedef struct cli_monitor {
    const char *sink, *interval, *node, *model, *spool_dir, *spool_bytes, *process, *program;
    bool json;
} cli_monitor;

#define CLI_MONITOR_FLAGS(m)                                                                       \
    CLI_TEXT("--interval", &(m)->interval, "TIME", "between samples (default 100ms)"),             \
        CLI_TEXT("--node", &(m)->node, "NAME", "in the log (default: $EMLIO_NODE or the host's)"), \
        CLI_TEXT("--model", &(m)->model, "IDLE,BUSY",                                              \
                 "one CPU's watts, where there is no counter"),                                    \
        CLI_TEXT("--spool-dir", &(m)->spool_dir, "DIR", "where lines wait for a database"),        \
        CLI_TEXT("--spool-bytes", &(m)->spool_bytes, "SIZE", "how many may (default 256M)"),       \
        CLI_SWITCH("--json", &(m)->json, "print the summary as JSON")

emlio_status cli_monitor_start(const cli_monitor *asked, emlio_monitor **monitor, emlio_error *err);

/* Stops the monitor, prints its summary, and frees it. */
emlio_status cli_monitor_finish(const cli_monitor *asked, emlio_monitor *monitor, emlio_error *err);

#endif
