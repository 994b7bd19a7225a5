/* `emlio energy` and its commands: run, record, idle and report. */
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/cli.h"
#include "cli/console.h"
#include "cli/output.h"
#include "energy/monitor.h"
#include "energy/sink.h"
#include "report/report.h"

/* clang-format off */
#define MONITOR_FLAG(...) {.table = emlio_monitor_option_table, .key = __VA_ARGS__}
#define MONITOR_FLAGS \
    MONITOR_FLAG("interval"), MONITOR_FLAG("node"), MONITOR_FLAG("model"), \
    MONITOR_FLAG("spool_dir"), MONITOR_FLAG("spool_bytes"), {cli_common_options, .key = "json"}
/* clang-format on */

static void print_figure(const char *label, const json_t *figure, double seconds)
{
    double joules = emlio_number_at(figure, "joules");
    if (json_is_null(json_object_get(figure, "joules")))
        cli_row(label, "unavailable: %s", emlio_text_at(figure, "reason"));
    else
        cli_row(label, "%s (%.3g W) %s: %s", cli_joules_of(joules).text, joules / seconds,
                emlio_text_at(figure, "kind"), emlio_text_at(figure, "reason"));
}

static void print_table(const json_t *summary)
{
    static const char *const figures[][2] = {{"cpu", "cpu"},
                                             {"dram", "dram"},
                                             {"gpu", "gpu"},
                                             {"total", "total"},
                                             {"above_idle", "above idle"},
                                             {"process", "process"},
                                             {"process_gpu", "process gpu"}};
    double seconds = emlio_number_at(summary, "seconds");
    const json_t *process = json_object_get(summary, "process");
    bool has_gpu = !json_is_null(json_object_get(json_object_get(summary, "gpu"), "joules"));
    cli_row("node", "%s", emlio_text_at(summary, "node"));
    cli_row("seconds", "%.3f", seconds);
    if (process)
        cli_row("cpu seconds", "%.3f by the process, %.2f on the node",
                emlio_number_at(process, "cpu_seconds"), emlio_number_at(summary, "cpu_seconds"));
    else
        cli_row("cpu seconds", "%.2f", emlio_number_at(summary, "cpu_seconds"));

    emlio_strvec remedies = {0};
    for (size_t i = 0; i < EMLIO_COUNT(figures) - !has_gpu; i++) {
        const json_t *figure = json_object_get(summary, figures[i][0]);
        const char *remedy = emlio_text_at(figure, "remedy");
        if (figure)
            print_figure(figures[i][1], figure, seconds);
        if (*remedy && emlio_names_find(emlio_strvec_view(&remedies), remedy) < 0)
            emlio_strvec_add(&remedies, remedy);
    }
    for (size_t i = 0; i < remedies.count; i++)
        cli_row("remedy", "%s", remedies.items[i]);
    emlio_strvec_free(&remedies);
}

/* Stops the monitor, prints its summary, and frees it. */
static emlio_status finish_monitor(const cli_call *call, emlio_monitor *monitor, emlio_error *err)
{
    char *text = NULL;
    emlio_monitor_stop(monitor, &cli_console);
    emlio_status rc = emlio_monitor_summary(monitor, &text, err);
    emlio_monitor_free(monitor);
    if (rc != EMLIO_OK)
        return rc;
    json_t *summary = cli_take_json(text);
    if (!summary || call->json)
        return cli_print_json(summary, err);
    print_table(summary);
    json_decref(summary);
    return EMLIO_OK;
}

/* As a shell has them. */
enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128
};

static const int forwarded_signals[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1,
                                        SIGUSR2, SIGALRM, SIGWINCH, SIGXCPU};

static int spawn(const char *const *command, const sigset_t *mask, pid_t *child)
{
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int failure =
        posix_spawnp(child, command[0], NULL, &attributes, (char *const *)command, environ);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static int wait_for(pid_t child, const sigset_t *signals)
{
    for (;;) {
        siginfo_t info;
        int status, number = sigwaitinfo(signals, &info);
        if (number == SIGCHLD && waitpid(child, &status, WNOHANG) == child)
            return status;
        /* A terminal's keys reach the whole process group, so the command has those already. */
        bool typed = info.si_code == SI_KERNEL && number != SIGHUP && getpgid(child) == getpgrp();
        if (number > 0 && number != SIGCHLD && !typed)
            kill(child, number);
    }
}

/* Dying of the command's signal, rather than exiting, is what lets Ctrl-C end a shell's loop. */
static _Noreturn void end_as(int status)
{
    fflush(stdout);
    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(WTERMSIG(status), SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    exit(EXIT_SIGNALLED + WTERMSIG(status));
}

/* Stands between its caller and the command as little as it can. */
static emlio_status run(cli_call *call, emlio_error *err)
{
    const char *const *command = call->operands;
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (size_t i = 0; i < EMLIO_COUNT(forwarded_signals); i++)
        sigaddset(&signals, forwarded_signals[i]);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, the command's status would be lost */
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    emlio_monitor *monitor;
    emlio_status rc = cli_add_option(call, emlio_monitor_option_table, "program",
                                     emlio_text_basename(command[0]), err);
    if (rc == EMLIO_OK)
        rc = emlio_monitor_start(cli_options(call, emlio_monitor_option_table), &monitor, err);
    if (rc != EMLIO_OK)
        return rc;

    pid_t child;
    int failure = spawn(command, &before, &child);
    if (failure) {
        emlio_monitor_free(monitor);
        emlio_error_set_errno(err, EMLIO_ESOURCE, failure, "cannot run %s", command[0]);
        fprintf(stderr, "emlio: %s\n", err->message);
        exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    }
    int status = wait_for(child, &signals);
    signal(SIGPIPE, SIG_IGN);
    if (finish_monitor(call, monitor, err) != EMLIO_OK)
        fprintf(stderr, "emlio: %s\n", err->message);
    end_as(status);
}

static const cli_flag run_flags[] = {MONITOR_FLAG("sink", .name = "--to"),
                                     MONITOR_FLAG("process", .initial = "children", .hidden = true),
                                     MONITOR_FLAGS,
                                     {0}};

static const cli_command run_command = {
    .name = "energy run",
    .summary = "run a command, and print what it used",
    .usage = "[OPTION]... -- COMMAND",
    .needs = "a command",
    .about =
        "Runs the command, and then prints the node's energy and the share of the command and\n"
        "its descendants. Signals are passed on to it, and its exit status is returned.",
    .example = "emlio energy run --json -- python train.py",
    .flags = run_flags,
    .run = run,
};

static const emlio_option duration_options[] = {
    {"duration", EMLIO_OPTION_TIME, .size = sizeof(int64_t), .help = "stop after this long"}, {0}};

/* Runs a monitor for --duration. `*whole` is false if a signal cut the time short. */
static emlio_status run_monitor(const cli_call *call, emlio_monitor **monitor, bool *whole,
                                emlio_error *err)
{
    sigset_t signals = cli_block_stop_signals();
    int64_t duration = INT64_MAX;
    emlio_status rc = cli_read_options(call, duration_options, &duration, err);
    if (rc == EMLIO_OK)
        rc = emlio_monitor_start(cli_options(call, emlio_monitor_option_table), monitor, err);
    if (rc != EMLIO_OK)
        return rc;
    if (cli_value(call, emlio_monitor_option_table, "sink"))
        fputs("recording until SIGTERM or SIGINT\n", stderr);
    int64_t start = emlio_now();
    *whole = true;
    for (int64_t left = duration; left > 0 && *whole; left = duration - (emlio_now() - start)) {
        struct timespec wait = {left / EMLIO_SECOND, left % EMLIO_SECOND};
        *whole = sigtimedwait(&signals, NULL, &wait) < 0;
    }
    return EMLIO_OK;
}

static emlio_status record(cli_call *call, emlio_error *err)
{
    emlio_monitor *monitor;
    emlio_status rc = run_monitor(call, &monitor, &(bool){false}, err);
    return rc == EMLIO_OK ? finish_monitor(call, monitor, err) : rc;
}

static const cli_flag record_flags[] = {
    MONITOR_FLAG("sink", .name = "--to", .initial = "emlio-energy.lp"),
    {.table = duration_options},
    MONITOR_FLAG("process", .name = "--pid", .value = "N", .initial = "none",
                 .help = "also give the share of this process's tree"),
    MONITOR_FLAGS,
    {0}};

static const cli_command record_command = {
    .name = "energy record",
    .summary = "log this node's energy until stopped",
    .usage = "[--to SINK]",
    .about =
        "Logs a sample every interval until SIGTERM or SIGINT, and then prints a summary. A file\n"
        "is added to. While a database is down, lines wait on disk.",
    .example = "emlio energy record --to 'http://metrics:8086/write?db=energy'",
    .operands = CLI_NO_OPERANDS,
    .flags = record_flags,
    .run = record,
};

static emlio_status idle(cli_call *call, emlio_error *err)
{
    emlio_monitor *monitor;
    bool whole;
    emlio_status rc = run_monitor(call, &monitor, &whole, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_monitor_stop(monitor, &cli_console);
    rc = whole ? emlio_monitor_save_idle(monitor, err)
               : emlio_fail(err, EMLIO_ECANCELED, "interrupted; no baseline was saved");
    if (rc == EMLIO_OK)
        return finish_monitor(call, monitor, err);
    emlio_monitor_free(monitor);
    return rc;
}

static const cli_flag idle_flags[] = {{duration_options, "duration", .initial = "5s"},
                                      {cli_common_options, .key = "json"},
                                      MONITOR_FLAG("process", .initial = "none", .hidden = true),
                                      {0}};

static const cli_command idle_command = {
    .name = "energy idle",
    .summary = "measure this node's idle power",
    .usage = "[--duration TIME]",
    .about = "Keeps the node's present power as its idle baseline, in the index folder. Monitors,\n"
             "loaders and daemons that start later tell the energy above it apart.",
    .example = "emlio energy idle --duration 10s",
    .operands = CLI_NO_OPERANDS,
    .flags = idle_flags,
    .run = idle,
};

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

static const emlio_option output_options[] = {
    {"csv", EMLIO_OPTION_BOOL, .help = "print the result as CSV"},
    {"html", EMLIO_OPTION_PATH, .help = "also write a page with charts"},
    {0}};

static emlio_status print_report(cli_call *call, emlio_error *err)
{
    const char *page = cli_value(call, output_options, "html");
    bool csv = cli_value(call, output_options, "csv"),
         page_printed = page && strcmp(page, "-") == 0;
    emlio_report_settings settings = {0};
    emlio_status rc = cli_read_options(call, emlio_report_option_table, &settings, err);
    if (rc == EMLIO_OK && page && !page_printed)
        rc = check_page(page, err);
    if (rc != EMLIO_OK)
        return rc;
    if (call->json + csv + page_printed > 1)
        return emlio_fail(err, EMLIO_EINVAL,
                          "only one of --json, --csv and --html - can be printed");
    if (!call->json)
        settings.format = csv ? EMLIO_REPORT_CSV : EMLIO_REPORT_TABLE;

    emlio_report *report = NULL;
    rc = emlio_report_open(call->operands, &settings, &cli_console, &report, err);
    if (rc == EMLIO_OK && page)
        rc = write_to(page, report, EMLIO_REPORT_HTML, err);
    if (rc == EMLIO_OK && !page_printed)
        rc = write_to("-", report, settings.format, err);
    emlio_report_free(report);
    return rc;
}

static const cli_flag report_flags[] = {
    {.table = emlio_report_option_table},
    {emlio_report_option_table, "format", .initial = "json", .hidden = true},
    {cli_common_options, .key = "json"},
    {.table = output_options},
    {0}};

static const cli_command report_command = {
    .name = "energy report",
    .summary = "add up logs by node, process, epoch and window",
    .usage = "SINK...",
    .needs = "a sink",
    .about =
        "Reads files, InfluxDB URLs, or - for standard input. Each machine counts once, however\n"
        "many monitors logged it, and each epoch's energy is given for every node.\n\n"
        "T is a date such as 2026-03-01T14:00:00Z (local time without a zone), Unix seconds,\n"
        "or a time ago such as -12h or -7d.",
    .example = "emlio energy report trainer.lp storage.lp --intensity 380 --html energy.html",
    .flags = report_flags,
    .run = print_report,
};

static const cli_command *const members[] = {&run_command, &record_command, &report_command,
                                             &idle_command, NULL};

const cli_command cli_energy = {
    .name = "energy",
    .summary = "measure, log and report energy",
    .usage = "COMMAND [ARGUMENT]...",
    .about =
        "Reads the CPUs', the memory's and the GPUs' energy counters, and estimates from CPU\n"
        "time where there are none. A SINK is a file or an InfluxDB URL. Each command has --help.",
    .example = "emlio energy run --to run.lp -- python train.py",
    .members = members,
};
