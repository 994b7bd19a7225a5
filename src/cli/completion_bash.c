#include "cli/completion.h"

static void print_command(const cli_command *command, const cli_flag *flags, size_t flag_count)
{
    printf("    '%s')\n        group=%d first='", command->name, command->members != NULL);
    cli_word word;
    for (size_t i = 0; cli_first_word(command, i, &word); i++)
        printf("%s ", word.text);
    printf("'\n        flags='--help%s", command == &cli_emlio ? " --version" : "");
    for (size_t i = 0; i < flag_count; i++)
        printf(" %s", flags[i].option.key);
    printf("'\n        values=(");
    for (const cli_flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!flag->value)
            continue;
        printf(" [%s]='%s", flag->option.key, cli_takes_path(flag) ? "/" : "");
        cli_print_choices(flag);
        putchar('\'');
    }
    puts(" ) ;;");
}

const cli_shell cli_bash = {
    .name = "bash",
    .head = "# Printed by `emlio completion bash`. Among the values, / stands for any path.\n"
            "_emlio_describe() {\n"
            "    case $1 in\n",
    .print_command = print_command,
    .tail = "    *) return 1 ;;\n"
            "    esac\n"
            "}\n\n"
            "_emlio() {\n"
            "    local group first flags name='' flag='' offer=/ word i\n"
            "    local -A values\n"
            "    _emlio_describe ''\n"
            "    for ((i = 1; i < COMP_CWORD; i++)); do\n"
            "        word=${COMP_WORDS[i]}\n"
            "        if ((group)); then\n"
            "            name+=${name:+ }$word\n"
            "            _emlio_describe \"$name\" || return 0\n"
            "        elif [[ $word == -- ]]; then\n"
            "            flags='' first=''\n"
            "        elif [[ -n $flag ]]; then\n"
            "            [[ $word == = ]] || flag=''\n"
            "        elif [[ $word != -* ]]; then\n"
            "            first=''\n"
            "        elif [[ -n ${values[$word]+set} ]]; then\n"
            "            flag=$word\n"
            "        fi\n"
            "    done\n"
            "    word=${COMP_WORDS[COMP_CWORD]#=}\n"
            "    if [[ -n $flag ]]; then\n"
            "        offer=${values[$flag]}\n"
            "    elif [[ $word == -* ]]; then\n"
            "        offer=$flags\n"
            "    elif [[ -n $first ]]; then\n"
            "        offer=$first\n"
            "    fi\n"
            "    if [[ $offer == / ]]; then\n"
            "        compopt -o default\n"
            "    else\n"
            "        mapfile -t COMPREPLY < <(compgen -W \"$offer\" -- \"$word\")\n"
            "    fi\n"
            "}\n\n"
            "complete -F _emlio emlio\n",
};
