/* What `emlio read` runs, and how it reports on that. */
#ifndef EMLIO_CLI_READ_H
#define EMLIO_CLI_READ_H

#include "cli/client.h"

typedef struct cli_read_request {
    cli_client client;
    int64_t batch_size, epochs, batches;
    int64_t step; /* nanoseconds, or 0 */
    const char *decode, *field, *shuffle, *seed, *threads, *prefetch_bytes, *on_error;
    const char *cache_ram, *cache_dir, *cache_disk;
    bool no_crops, unordered;
} cli_read_request;

typedef struct cli_read_totals {
    uint64_t samples, bytes;
    double seconds, cpu_seconds;
} cli_read_totals;

/* Prints the totals, the loader's statistics, and what to change. */
emlio_status cli_read_report(const cli_read_request *asked, const cli_read_totals *read,
                             emlio_loader *loader, emlio_error *err);

#endif
