#include "cli/completion.h"

static void begin_rule(const cli_command *command, const char *condition)
{
    printf("complete -c emlio -n '__emlio_%s %s'", condition, command->name);
}

static void end_rule(const char *meaning)
{
    printf(" -d '");
    cli_print_quoted(meaning, "\\");
    puts("'");
}

static void print_command(const cli_command *command, const cli_flag *flags, size_t flag_count)
{
    cli_word word;
    for (size_t i = 0; cli_first_word(command, i, &word); i++) {
        begin_rule(command, "just_after");
        printf(" -f -a %s", word.text);
        end_rule(word.meaning);
    }
    if (command == &cli_emlio) {
        begin_rule(command, "just_after");
        printf(" -l version");
        end_rule("print the version");
    }
    for (const cli_flag *flag = flags; flag < flags + flag_count; flag++) {
        begin_rule(command, "within");
        printf(" -l %s%s", flag->option.key + 2,
               cli_takes_path(flag) ? " -r -F" : (flag->value ? " -x" : ""));
        if (flag->option.choices) {
            printf(" -a '");
            cli_print_choices(flag);
            putchar('\'');
        }
        end_rule(flag->help);
    }
}

const cli_shell cli_fish = {
    .name = "fish",
    .head = "# Printed by `emlio completion fish`.\n"
            "function __emlio_just_after\n"
            "    set -l typed (commandline -opc)[2..]\n"
            "    test \"$typed\" = \"$argv\"\n"
            "end\n\n"
            "function __emlio_within\n"
            "    set -l typed (commandline -opc)[2..]\n"
            "    string match -q -- \"$argv *\" \"$typed \"\n"
            "end\n\n"
            "complete -c emlio -l help -d 'show the help'\n",
    .print_command = print_command,
    .tail = "",
};
