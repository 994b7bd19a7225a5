#include "cli/completion.h"

#include <string.h>

#include "base/text.h"
#include "base/util.h"

static bool has_actions(const cli_command *command)
{
    return emlio_text_starts(command->usage, "ACTION") || command == &cli_completion;
}

static bool action_at(const char *about, size_t place, cli_word *word)
{
    const char *line = strstr(about, "\n  ");
    for (; line && place > 0; place--)
        line = strstr(line + 1, "\n  ");
    const char *gap = line ? strstr(line + 3, "  ") : NULL;
    return gap && sscanf(line, "%31s", word->text) == 1 &&
           sscanf(gap, " %127[^\n]", word->meaning) == 1;
}

bool cli_first_word(const cli_command *command, size_t place, cli_word *word)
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

bool cli_takes_path(const cli_flag *flag)
{
    return flag->value && (emlio_text_starts(flag->value, "FILE") ||
                           strcmp(flag->value, "DIR") == 0 || strcmp(flag->value, "SINK") == 0);
}

void cli_print_choices(const cli_flag *flag)
{
    emlio_names choices = emlio_names_of(flag->option.choices);
    for (size_t i = 0; i < choices.count; i++)
        printf("%s%s", i ? " " : "", choices.items[i]);
}

void cli_print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    static const cli_shell *const shells[] = {&cli_bash, &cli_zsh, &cli_fish};
    const char *const *words;
    emlio_status rc = cli_parse(&cli_completion, NULL, 0, argc, argv, &words, err);
    if (rc != EMLIO_OK)
        return rc;
    if (words[1])
        return emlio_fail(err, EMLIO_EINVAL, "unexpected argument '%s'", words[1]);
    for (size_t i = 0; i < EMLIO_COUNT(shells); i++) {
        if (strcmp(words[0], shells[i]->name) != 0)
            continue;
        fputs(shells[i]->head, stdout);
        cli_visit(&cli_emlio, shells[i]->print_command);
        fputs(shells[i]->tail, stdout);
        return EMLIO_OK;
    }
    return emlio_fail(err, EMLIO_EINVAL, "the shell must be bash, zsh or fish, not '%s'", words[0]);
}

const cli_command cli_completion = {
    .name = "completion",
    .summary = "print a shell's completion script",
    .usage = "SHELL",
    .needs = "a shell",
    .about = "Prints a script that completes commands, flags and their values.\n\n"
             "  bash  for ~/.local/share/bash-completion/completions/emlio\n"
             "  zsh   for a file named _emlio in a folder of $fpath\n"
             "  fish  for ~/.config/fish/completions/emlio.fish",
    .example = "emlio completion bash >emlio.bash && source emlio.bash",
    .run = run,
};
