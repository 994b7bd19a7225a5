#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/console.h"
#include "cli/energy.h"
#include "energy/file_writer.h"
#include "report/report.h"

/* Before the logs are read, which may take long. `--html *.lp` is the likely slip. */
static emlio_status check_page(const char *page, emlio_error *err)
{
    emlio_status rc = emlio_check_output(page, &emlio_report_page_kind, err);
    if (rc == EMLIO_EINVAL && emlio_check_output(page, &emlio_energy_log_kind, NULL) == EMLIO_OK)
        return emlio_fail(err, rc, "--html would replace %s, which is an energy log", page);
    return rc;
}

static bool put_text(FILE *file, const void *text)
{
    return fputs(text, file) != EOF;
}

/* "-" is standard output. */
static emlio_status write_to(const char *path, const emlio_report *report,
                             emlio_report_format format, emlio_error *err)
{
    char *text;
    emlio_status rc = emlio_report_render(report, format, &text, err);
    if (rc != EMLIO_OK)
        return rc;
    if (strcmp(path, "-") == 0)
        put_text(stdout, text);
    else
        rc = emlio_write_output(path, &emlio_report_page_kind, put_text, text, err);
    free(text);
    return rc;
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    emlio_report_settings settings = {0};
    const char *page = NULL;
    bool json = false, csv = false;
    const cli_flag flags[] = {
        CLI_TEXT("--start", &settings.start, "T", "leave out what came before"),
        CLI_TEXT("--end", &settings.end, "T", "leave out what came after"),
        CLI_TEXT("--intensity", &settings.intensity, "G_PER_KWH", "the grid's CO2e, in g/kWh"),
        CLI_SWITCH("--json", &json, "print JSON"),
        CLI_SWITCH("--csv", &csv, "print CSV"),
        CLI_TEXT("--html", &page, "FILE", "also write a page with charts"),
    };
    const char *const *sinks;
    emlio_status rc =
        cli_parse(&cli_energy_report, flags, EMLIO_COUNT(flags), argc, argv, &sinks, err);
    bool page_printed = page && strcmp(page, "-") == 0;
    if (rc != EMLIO_OK || (page && !page_printed && (rc = check_page(page, err)) != EMLIO_OK))
        return rc;
    if (json + csv + page_printed > 1)
        return emlio_fail(err, EMLIO_EINVAL,
                          "only one of --json, --csv and --html - can be printed");

    emlio_report *report = NULL;
    rc = emlio_report_open(sinks, &settings, &cli_console, &report, err);
    if (rc == EMLIO_OK && page)
        rc = write_to(page, report, EMLIO_REPORT_HTML, err);
    emlio_report_format format = json  ? EMLIO_REPORT_JSON
                                 : csv ? EMLIO_REPORT_CSV
                                       : EMLIO_REPORT_TABLE;
    if (rc == EMLIO_OK && !page_printed)
        rc = write_to("-", report, format, err);
    emlio_report_free(report);
    return rc;
}

const cli_command cli_energy_report = {
    .name = "energy report",
    .summary = "add up logs by node, process, epoch and window",
    .usage = "SINK...",
    .needs = "a sink",
    .about =
        "Reads files, InfluxDB URLs, or - for standard input. Each machine counts once, however\n"
        "many monitors logged it, and each epoch is priced on every node.\n\n"
        "T is a date such as 2026-03-01T14:00:00Z (local time without a zone), Unix seconds,\n"
        "or a time ago such as -12h or -7d.",
    .example = "emlio energy report trainer.lp storage.lp --intensity 380 --html energy.html",
    .run = run,
};
