#include "cli/help.h"

#include <assert.h>
#include <getopt.h>
#include <string.h>

#include "base/util.h"

enum {
    FLAG_COLUMN = 23
};

static void print_help(const cli_command *command, const cli_flag *flags, size_t flag_count)
{
    printf("Usage: %s\n\n%s\n\nOptions:\n", cli_synopsis_of(command).text, command->about);
    for (const cli_flag *flag = flags; flag < flags + flag_count; flag++) {
        int room = FLAG_COLUMN - 1 - (int)strlen(flag->option.key);
        printf("  %s %-*s %s\n", flag->option.key, room, flag->value ? flag->value : "",
               flag->help);
    }
    printf("  %-*s %s\n", FLAG_COLUMN, "-h, --help", "show this help");
    printf("\nExample:\n  %s\n", command->example);
}

static cli_visitor *helper = print_help;

void cli_help(const cli_command *command, const cli_flag *flags, size_t flag_count)
{
    helper(command, flags, flag_count);
}

void cli_help_group(const cli_command *group, FILE *out)
{
    size_t width = 0;
    for (const cli_command *const *member = group->members; *member; member++)
        width = EMLIO_MAX(width, strlen(cli_last_word(*member)));
    fprintf(out, "Usage: %s\n\n%s\n\nCommands:\n", cli_synopsis_of(group).text, group->about);
    for (const cli_command *const *member = group->members; *member; member++)
        fprintf(out, "  %-*s  %s\n", (int)width, cli_last_word(*member), (*member)->summary);
    fprintf(out, "\nExample:\n  %s\n", group->example);
}

/* A table of flags points at its command's variables, and so exists only while that runs. */
static void ask_for_help(const cli_command *command, cli_visitor *visitor)
{
    char name[] = "emlio", flag[] = "--help";
    helper = visitor;
    optind = 0;
    emlio_error err;
    emlio_status rc = command->run(2, (char *[]){name, flag, NULL}, &err);
    assert(rc == EMLIO_END);
    (void)rc;
    helper = print_help;
}

void cli_visit(const cli_command *command, cli_visitor *visitor)
{
    if (!command->members) {
        ask_for_help(command, visitor);
        return;
    }
    visitor(command, NULL, 0);
    for (const cli_command *const *member = command->members; *member; member++)
        cli_visit(*member, visitor);
}

const char *cli_last_word(const cli_command *command)
{
    const char *space = strrchr(command->name, ' ');
    return space ? space + 1 : command->name;
}

cli_synopsis cli_synopsis_of(const cli_command *command)
{
    cli_synopsis synopsis;
    bool complete = command->members || strstr(command->usage, "[OPTION]");
    snprintf(synopsis.text, sizeof synopsis.text, "emlio %s%s%s%s", command->name,
             *command->name ? " " : "", command->usage, complete ? "" : " [OPTION]...");
    return synopsis;
}
