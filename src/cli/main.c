#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "cli/arguments.h"
#include "cli/console.h"

enum {
    EXIT_DONE,
    EXIT_FAILED,
    EXIT_WRONG_CALL
};

static const cli_command *const commands[] = {
    &cli_serve,    &cli_info, &cli_show,   &cli_index,      &cli_verify, &cli_pack,
    &cli_read,     &cli_plan, &cli_push,   &cli_cache,      &cli_mount,  &cli_energy,
    &cli_simulate, &cli_top,  &cli_manual, &cli_completion, NULL};

const cli_command cli_emlio = {
    .name = "",
    .summary = "stream training data from near or distant storage into tensors",
    .usage = "COMMAND [ARGUMENT]...",
    .about = "Streams training data from near or distant storage into tensors.\n\n"
             "A SOURCE is a folder, a file, a pattern, an s3:// or http(s):// URL, or\n"
             "emlio://HOST[:PORT][/NAME], with emlios:// for TLS. `emlio COMMAND --help` explains\n"
             "a command, and `emlio --version` prints the version.",
    .example = "emlio serve /data/train &\n  emlio read emlio://localhost --decode 224",
    .members = commands,
};

void cli_raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

sigset_t cli_block_stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signals;
}

static const char *space_after(const cli_command *command)
{
    return *command->name ? " " : "";
}

/* `word` names no member of the group, or is NULL. */
static emlio_status run_group(const cli_command *group, const char *word, emlio_error *err)
{
    if (!word)
        return emlio_fail(err, EMLIO_EINVAL, "%s needs a command", group->name);
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        cli_print_help(group, stdout);
    else if (strcmp(word, "--version") == 0)
        printf("emlio %s\n", emlio_version());
    else
        return emlio_fail(err, EMLIO_EINVAL, "unknown command '%s%s%s'", group->name,
                          space_after(group), word);
    return EMLIO_OK;
}

static emlio_status run_command(const cli_command *command, int argc, char **argv, emlio_error *err)
{
    cli_call call;
    emlio_status rc = cli_parse(command, argc, argv, &call, err);
    if (call.json_log)
        cli_log_as_json();
    if (rc == EMLIO_END)
        cli_print_help(command, stdout);
    else if (rc == EMLIO_OK)
        rc = command->run(&call, err);
    cli_call_free(&call);
    return rc;
}

static const cli_command *find_member(const cli_command *group, const char *word)
{
    for (const cli_command *const *member = group->members; word && member && *member; member++)
        if (strcmp(word, cli_last_word(*member)) == 0)
            return *member;
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        cli_print_help(&cli_emlio, stderr);
        return EXIT_WRONG_CALL;
    }
    const cli_command *command = &cli_emlio;
    for (const cli_command *member; (member = find_member(command, argv[1])); argc--, argv++)
        command = member;
    emlio_error err;
    emlio_status rc =
        command->run ? run_command(command, argc, argv, &err) : run_group(command, argv[1], &err);
    cli_progress_end();

    if (rc == EMLIO_OK || rc == EMLIO_END) {
        if (fflush(stdout) == 0 && !ferror(stdout))
            return EXIT_DONE;
        rc = emlio_fail_errno(&err, EMLIO_ESOURCE, errno, "cannot write the result");
    }
    char hint[64];
    snprintf(hint, sizeof hint, "See `emlio %s%s--help`.\n", command->name, space_after(command));
    cli_show_failure(err.message, rc == EMLIO_EINVAL ? hint : "");
    return rc == EMLIO_EINVAL ? EXIT_WRONG_CALL : EXIT_FAILED;
}
