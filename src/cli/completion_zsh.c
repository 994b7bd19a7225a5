#include "cli/completion.h"

static void print_flag(const cli_flag *flag)
{
    printf(" \\\n            '%s%s%s[", flag->option.type == EMLIO_OPTION_TEXTS ? "*" : "",
           flag->option.key, flag->value ? "=" : "");
    cli_print_quoted(flag->help, "[]:\\");
    putchar(']');
    if (flag->value) {
        putchar(':');
        cli_print_quoted(flag->value, ":\\");
        fputs(cli_takes_path(flag) ? ":_files" : flag->option.choices ? ":(" : ": ", stdout);
        cli_print_choices(flag);
        fputs(flag->option.choices ? ")" : "", stdout);
    }
    putchar('\'');
}

static void print_command(const cli_command *command, const cli_flag *flags, size_t flag_count)
{
    printf("    '%s')\n        first=(", command->name);
    cli_word word;
    size_t count = 0;
    for (; cli_first_word(command, count, &word); count++) {
        printf("\n            '%s:", word.text);
        cli_print_quoted(word.meaning, "\\");
        putchar('\'');
    }
    printf(")\n        _arguments -S '--help[show the help]'");
    if (command == &cli_emlio)
        printf(" '--version[print the version]'");
    for (size_t i = 0; i < flag_count; i++)
        print_flag(&flags[i]);
    printf(" \\\n            %s%s && return ;;\n", count ? "'1: :->first' " : "",
           command->members ? "'*:: :->member'" : "'*:source:_files'");
}

const cli_shell cli_zsh = {
    .name = "zsh",
    .head = "#compdef emlio\n"
            "# Printed by `emlio completion zsh`.\n"
            "_emlio_command() {\n"
            "    local context state state_descr line first\n"
            "    local -A opt_args\n"
            "    case $1 in\n",
    .print_command = print_command,
    .tail = "    esac\n"
            "    case $state in\n"
            "    first) _describe command first ;;\n"
            "    member) _emlio_command \"${1:+$1 }$words[1]\" ;;\n"
            "    *) return 1 ;;\n"
            "    esac\n"
            "}\n\n"
            "_emlio() {\n"
            "    _emlio_command ''\n"
            "}\n\n"
            "# It is loaded from $fpath at the first completion, or else sourced.\n"
            "if [[ $funcstack[1] == _emlio ]]; then _emlio; else compdef _emlio emlio; fi\n",
};
