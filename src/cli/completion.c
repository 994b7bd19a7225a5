/* `emlio completion`: scripts for bash, zsh and fish, made from the commands' tables. */
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "cli/arguments.h"

/* A script is its head, a part for each command, and its tail. */
typedef struct shell_script {
    const char *name, *head;
    cli_visitor *print_command;
    const char *tail;
} shell_script;

/* A member of a group, or an action. */
typedef struct completion_word {
    char text[32], meaning[128];
} completion_word;

static bool has_actions(const cli_command *command)
{
    return emlio_text_starts(command->usage, "ACTION") || command == &cli_completion;
}

static bool action_at(const char *about, size_t place, completion_word *word)
{
    const char *line = strstr(about, "\n  ");
    for (; line && place > 0; place--)
        line = strstr(line + 1, "\n  ");
    const char *gap = line ? strstr(line + 3, "  ") : NULL;
    return gap && sscanf(line, "%31s", word->text) == 1 &&
           sscanf(gap, " %127[^\n]", word->meaning) == 1;
}

/* The words that may be a command's first argument, one at a time. False after the last. */
static bool first_word(const cli_command *command, size_t place, completion_word *word)
{
    if (!command->members)
        return has_actions(command) && action_at(command->about, place, word);
    const cli_command *member = command->members[place];
    if (member) {
        snprintf(word->text, sizeof word->text, "%s", cli_last_word(member));
        snprintf(word->meaning, sizeof word->meaning, "%s", member->summary);
    }
    return member != NULL;
}

static bool takes_path(const cli_resolved_flag *flag)
{
    return flag->row.type == EMLIO_OPTION_PATH || flag->row.type == EMLIO_OPTION_PATHS;
}

static void print_choices(const cli_resolved_flag *flag)
{
    emlio_names choices = emlio_names_of(flag->row.choices);
    for (size_t i = 0; i < choices.count; i++)
        printf("%s%s", i ? " " : "", choices.items[i]);
}

/* For the inside of single quotes, with a backslash before each of `special`. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_bash_command(const cli_command *command, const cli_flags *flags)
{
    printf("    '%s')\n        group=%d first='", command->name, command->members != NULL);
    completion_word word;
    for (size_t i = 0; first_word(command, i, &word); i++)
        printf("%s ", word.text);
    printf("'\n        flags='--help%s", command == &cli_emlio ? " --version" : "");
    for (size_t i = 0; i < flags->count; i++)
        printf(" %s", flags->items[i].name);
    printf("'\n        values=(");
    for (const cli_resolved_flag *flag = flags->items; flag < flags->items + flags->count; flag++) {
        if (!flag->value)
            continue;
        printf(" [%s]='%s", flag->name, takes_path(flag) ? "/" : "");
        print_choices(flag);
        putchar('\'');
    }
    puts(" ) ;;");
}

static const shell_script bash = {
    .name = "bash",
    .head = "# Printed by `emlio completion bash`. Among the values, / stands for any path.\n"
            "_emlio_describe() {\n"
            "    case $1 in\n",
    .print_command = print_bash_command,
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

static void print_zsh_flag(const cli_resolved_flag *flag)
{
    printf(" \\\n            '%s%s%s[", flag->row.type == EMLIO_OPTION_TEXTS ? "*" : "", flag->name,
           flag->value ? "=" : "");
    print_quoted(cli_flag_help(flag).text, "[]:\\");
    putchar(']');
    if (flag->value) {
        putchar(':');
        print_quoted(flag->value, ":\\");
        fputs(takes_path(flag) ? ":_files" : flag->row.choices ? ":(" : ": ", stdout);
        print_choices(flag);
        fputs(flag->row.choices ? ")" : "", stdout);
    }
    putchar('\'');
}

static void print_zsh_command(const cli_command *command, const cli_flags *flags)
{
    printf("    '%s')\n        first=(", command->name);
    completion_word word;
    size_t count = 0;
    for (; first_word(command, count, &word); count++) {
        printf("\n            '%s:", word.text);
        print_quoted(word.meaning, "\\");
        putchar('\'');
    }
    printf(")\n        _arguments -S '--help[show the help]'");
    if (command == &cli_emlio)
        printf(" '--version[print the version]'");
    for (size_t i = 0; i < flags->count; i++)
        print_zsh_flag(&flags->items[i]);
    printf(" \\\n            %s%s && return ;;\n", count ? "'1: :->first' " : "",
           command->members ? "'*:: :->member'" : "'*:source:_files'");
}

static const shell_script zsh = {
    .name = "zsh",
    .head = "#compdef emlio\n"
            "# Printed by `emlio completion zsh`.\n"
            "_emlio_command() {\n"
            "    local context state state_descr line first\n"
            "    local -A opt_args\n"
            "    case $1 in\n",
    .print_command = print_zsh_command,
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

static void begin_fish_rule(const cli_command *command, const char *condition)
{
    printf("complete -c emlio -n '__emlio_%s %s'", condition, command->name);
}

static void end_fish_rule(const char *meaning)
{
    printf(" -d '");
    print_quoted(meaning, "\\");
    puts("'");
}

static void print_fish_command(const cli_command *command, const cli_flags *flags)
{
    completion_word word;
    for (size_t i = 0; first_word(command, i, &word); i++) {
        begin_fish_rule(command, "just_after");
        printf(" -f -a %s", word.text);
        end_fish_rule(word.meaning);
    }
    if (command == &cli_emlio) {
        begin_fish_rule(command, "just_after");
        printf(" -l version");
        end_fish_rule("print the version");
    }
    for (const cli_resolved_flag *flag = flags->items; flag < flags->items + flags->count; flag++) {
        begin_fish_rule(command, "within");
        printf(" -l %s%s", flag->name + 2,
               takes_path(flag) ? " -r -F" : (flag->value ? " -x" : ""));
        if (flag->row.choices) {
            printf(" -a '");
            print_choices(flag);
            putchar('\'');
        }
        end_fish_rule(cli_flag_help(flag).text);
    }
}

static const shell_script fish = {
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
    .print_command = print_fish_command,
    .tail = "",
};

static emlio_status run(cli_call *call, emlio_error *err)
{
    static const shell_script *const shells[] = {&bash, &zsh, &fish};
    const char *name = call->operands[0];
    for (size_t i = 0; i < EMLIO_COUNT(shells); i++) {
        if (strcmp(name, shells[i]->name) != 0)
            continue;
        fputs(shells[i]->head, stdout);
        cli_visit(&cli_emlio, shells[i]->print_command);
        fputs(shells[i]->tail, stdout);
        return EMLIO_OK;
    }
    return emlio_fail(err, EMLIO_EINVAL, "the shell must be bash, zsh or fish, not '%s'", name);
}

const cli_command cli_completion = {
    .name = "completion",
    .summary = "print a shell's completion script",
    .usage = "SHELL",
    .operands = CLI_ONE_OPERAND,
    .needs = "a shell",
    .about = "Prints a script that completes commands, flags and their values.\n\n"
             "  bash  for ~/.local/share/bash-completion/completions/emlio\n"
             "  zsh   for a file named _emlio in a folder of $fpath\n"
             "  fish  for ~/.config/fish/completions/emlio.fish",
    .example = "emlio completion bash >emlio.bash && source emlio.bash",
    .run = run,
};
