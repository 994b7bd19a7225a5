/* `emlio energy run`: stands between its caller and a command as little as it can. */
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"
#include "cli/energy.h"

/* As a shell has them. */
enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128
};

static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1,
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

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    cli_monitor asked = {.process = "children"};
    const cli_flag flags[] = {CLI_TEXT("--to", &asked.sink, "SINK", "also log the samples"),
                              CLI_MONITOR_FLAGS(&asked)};
    const char *const *command;
    emlio_status rc =
        cli_parse(&cli_energy_run, flags, EMLIO_COUNT(flags), argc, argv, &command, err);
    if (rc != EMLIO_OK)
        return rc;

    asked.program = emlio_text_basename(command[0]);
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (size_t i = 0; i < EMLIO_COUNT(passed_on); i++)
        sigaddset(&signals, passed_on[i]);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, the command's status would be lost */
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    emlio_monitor *monitor;
    if ((rc = cli_monitor_start(&asked, &monitor, err)) != EMLIO_OK)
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
    if (cli_monitor_finish(&asked, monitor, err) != EMLIO_OK)
        fprintf(stderr, "emlio: %s\n", err->message);
    end_as(status);
}

const cli_command cli_energy_run = {
    .name = "energy run",
    .summary = "run a command, and print what it used",
    .usage = "[OPTION]... -- COMMAND",
    .needs = "a command",
    .about =
        "Runs the command, and then prints the node's energy and the share of the command and\n"
        "its descendants. Signals are passed on to it, and its exit status is returned.",
    .example = "emlio energy run --json -- python train.py",
    .run = run,
};
