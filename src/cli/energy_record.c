/* `emlio energy record` and `emlio energy idle`: a monitor that runs by itself for a time. */
#include <signal.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/console.h"
#include "cli/energy.h"
#include "cli/process.h"

#define DURATION_FLAG(target_, help)                                                               \
    ((cli_flag){                                                                                   \
        {.key = "--duration", .type = EMLIO_OPTION_TIME, .target = (target_)}, "TIME", help})

/* `*whole` is false if a signal cut the time short. */
static emlio_status monitor_for(const cli_monitor *asked, int64_t duration, emlio_monitor **monitor,
                                bool *whole, emlio_error *err)
{
    sigset_t signals = cli_block_stop_signals();
    emlio_status rc = cli_monitor_start(asked, monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    if (asked->sink)
        fputs("recording until SIGTERM or SIGINT\n", stderr);
    int64_t start = emlio_now();
    *whole = true;
    for (int64_t left = duration; left > 0 && *whole; left = duration - (emlio_now() - start)) {
        struct timespec wait = {left / EMLIO_SECOND, left % EMLIO_SECOND};
        *whole = sigtimedwait(&signals, NULL, &wait) < 0;
    }
    return EMLIO_OK;
}

static emlio_status record(int argc, char **argv, emlio_error *err)
{
    cli_monitor asked = {.sink = "emlio-energy.lp", .process = "none"};
    int64_t duration = INT64_MAX;
    const cli_flag flags[] = {
        CLI_TEXT("--to", &asked.sink, "SINK",
                 "a file or an InfluxDB URL (default emlio-energy.lp)"),
        DURATION_FLAG(&duration, "stop after this long"),
        CLI_TEXT("--pid", &asked.process, "N", "also give the share of this process's tree"),
        CLI_MONITOR_FLAGS(&asked),
    };
    emlio_monitor *monitor;
    bool whole;
    emlio_status rc =
        cli_parse(&cli_energy_record, flags, EMLIO_COUNT(flags), argc, argv, NULL, err);
    if (rc == EMLIO_OK)
        rc = monitor_for(&asked, duration, &monitor, &whole, err);
    return rc == EMLIO_OK ? cli_monitor_finish(&asked, monitor, err) : rc;
}

static emlio_status idle(int argc, char **argv, emlio_error *err)
{
    cli_monitor asked = {.process = "none"};
    int64_t duration = 5 * EMLIO_SECOND;
    const cli_flag flags[] = {DURATION_FLAG(&duration, "how long to measure (default 5s)"),
                              CLI_SWITCH("--json", &asked.json, "print the summary as JSON")};
    emlio_monitor *monitor;
    bool whole;
    emlio_status rc = cli_parse(&cli_energy_idle, flags, EMLIO_COUNT(flags), argc, argv, NULL, err);
    if (rc != EMLIO_OK || (rc = monitor_for(&asked, duration, &monitor, &whole, err)) != EMLIO_OK)
        return rc;
    emlio_monitor_stop(monitor, &cli_console);
    rc = whole ? emlio_monitor_save_idle(monitor, err)
               : emlio_fail(err, EMLIO_ECANCELED, "interrupted; no baseline was saved");
    if (rc == EMLIO_OK)
        return cli_monitor_finish(&asked, monitor, err);
    emlio_monitor_free(monitor);
    return rc;
}

const cli_command cli_energy_record = {
    .name = "energy record",
    .summary = "log this node's energy until stopped",
    .usage = "[--to SINK]",
    .about =
        "Logs a sample every interval until SIGTERM or SIGINT, and then prints a summary. A file\n"
        "is added to. While a database is down, lines wait on disk.",
    .example = "emlio energy record --to 'http://metrics:8086/write?db=energy'",
    .run = record,
};

const cli_command cli_energy_idle = {
    .name = "energy idle",
    .summary = "measure this node's idle power",
    .usage = "[--duration TIME]",
    .about = "Keeps the node's present power as its idle baseline, in the cache folder. Monitors,\n"
             "loaders and daemons that start later tell the energy above it apart.",
    .example = "emlio energy idle --duration 10s",
    .run = idle,
};
