/* Describes the commands from their own tables: --help, the man page in roff, and the manual's two
 * generated pages in Markdown. */
#include <string.h>

#include "base/util.h"
#include "cli/arguments.h"
#include "dataset/source_options.h"
#include "energy/monitor.h"
#include "loader/options.h"
#include "push/auth.h"
#include "report/report.h"
#include "server/server_options.h"
#include "sim/scenario.h"

static const char conventions[] =
    "Results go to standard output, and progress and logs to standard error. The exit status is 0\n"
    "on success, 1 for a failure, and 2 for a wrong call.";
static const char units[] = "A SIZE is binary, as in 64M or 8GiB. A TIME is in seconds or has a "
                            "unit, as in 500ms, 90s or 12h.";

static const char *const environment[][2] = {
    {"EMLIO_TOKEN", "the token to show a daemon, without --token-file"},
    {"EMLIO_CA_FILE", "the certificates to trust for emlios://, without --ca-file"},
    {"EMLIO_PLAINTEXT", "1 lets a token do without TLS, if the other end allows that too"},
    {"EMLIO_INDEX_DIR", "where indexes are kept (default $XDG_CACHE_HOME/emlio)"},
    {"EMLIO_MAX_RECORD, EMLIO_MAX_PIXELS, EMLIO_MAX_JSON_DEPTH", "limits on what a sample may be"},
    {"EMLIO_MAX_INFLATED, EMLIO_MAX_INFLATION_RATIO", "limits on what compressed data may become"},
    {"EMLIO_KERNELS", "the highest instruction set to use: plain, avx2, avx512 or neon"},
    {"EMLIO_NODE", "this machine's name in energy logs"},
    {"EMLIO_POWERCAP_DIR", "where the RAPL counters are, if a container has moved them"},
    {"AWS_*", "the credentials, region and endpoint for s3://"},
    {"INFLUX_TOKEN", "the token for an InfluxDB sink"},
    {"SSL_CERT_FILE", "the certificates to trust, in place of the system's"},
};

static const struct {
    const char *title;
    const emlio_option *table;
} library_tables[] = {
    {"emlio_dataset_open", emlio_dataset_option_table},
    {"emlio_loader_open", emlio_loader_option_table},
    {"emlio_server_start", emlio_server_option_table},
    {"emlio_push", emlio_push_option_table},
    {"emlio_receiver_open", emlio_receiver_option_table},
    {"emlio_monitor_start", emlio_monitor_option_table},
    {"emlio_energy_report", emlio_report_option_table},
    {"Source options", emlio_source_option_table},
    {"Scenario keys", emlio_scenario_key_table},
};

void cli_visit(const cli_command *command, cli_visitor *visitor)
{
    cli_flags flags;
    cli_resolve_flags(command, &flags);
    visitor(command, &flags);
    for (const cli_command *const *member = command->members; member && *member; member++)
        cli_visit(*member, visitor);
}

const char *cli_last_word(const cli_command *command)
{
    const char *space = strrchr(command->name, ' ');
    return space ? space + 1 : command->name;
}

static void append(cli_text *to, const char *first, const char *second)
{
    size_t used = strlen(to->text);
    snprintf(to->text + used, sizeof to->text - used, "%s%s", first, second);
}

/* "emlio NAME USAGE", with [OPTION]... where it has any. */
static cli_text synopsis_of(const cli_command *command)
{
    cli_text synopsis = {"emlio "};
    append(&synopsis, command->name, *command->name ? " " : "");
    bool complete = command->members || strstr(command->usage, "[OPTION]");
    append(&synopsis, command->usage, complete ? "" : " [OPTION]...");
    return synopsis;
}

/* The help and the choices. */
static cli_text meaning_of(const emlio_option *row, bool negated)
{
    cli_text meaning = {""};
    append(&meaning, negated ? "do not " : "", row->help);
    for (size_t i = 0; row->choices && row->choices[i]; i++) {
        const char *separator = row->choices[i + 1] ? ", " : " or ";
        append(&meaning, i == 0 ? ": " : separator, row->choices[i]);
    }
    return meaning;
}

/* NULL if there is none to state. */
static const char *default_of(const cli_resolved_flag *flag)
{
    return flag->row.initial && flag->value ? flag->row.initial : flag->row.unset;
}

cli_text cli_flag_help(const cli_resolved_flag *flag)
{
    cli_text help = meaning_of(&flag->row, flag->negated);
    if (default_of(flag)) {
        append(&help, " (default: ", default_of(flag));
        append(&help, ")", "");
    }
    return help;
}

static cli_text usage_of(const cli_resolved_flag *flag)
{
    cli_text usage = {""};
    append(&usage, flag->name, "");
    if (flag->value)
        append(&usage, " ", flag->value);
    return usage;
}

void cli_print_help(const cli_command *command, FILE *out)
{
    fprintf(out, "Usage: %s\n\n%s\n\n%s:\n", synopsis_of(command).text, command->about,
            command->members ? "Commands" : "Options");
    for (const cli_command *const *member = command->members; member && *member; member++)
        fprintf(out, "  %-11s %s\n", cli_last_word(*member), (*member)->summary);
    cli_flags flags;
    cli_resolve_flags(command, &flags);
    for (size_t i = 0; i < flags.count; i++)
        fprintf(out, "  %-23s %s\n", usage_of(&flags.items[i]).text,
                cli_flag_help(&flags.items[i]).text);
    if (!command->members)
        fprintf(out, "  %-23s %s\n", "-h, --help", "show this help");
    fprintf(out, "\nExample:\n  %s\n", command->example);
}

/* How a page sets paragraphs, which it fills anew, and indented lines, which it keeps. */
typedef struct page_markup {
    void (*print_text)(const char *text, size_t length);
    const char *begin_kept, *end_kept, *paragraph_break;
} page_markup;

static void print_about(const char *text, const page_markup *markup)
{
    bool kept = false;
    for (const char *line = text; *line;) {
        size_t length = strcspn(line, "\n");
        if (kept != (*line == ' '))
            puts(kept ? markup->end_kept : markup->begin_kept);
        kept = *line == ' ';
        markup->print_text(line, length);
        puts(length ? "" : markup->paragraph_break);
        line += length + (line[length] == '\n');
    }
    if (kept)
        puts(markup->end_kept);
}

/* Unescaped, some of these would be typeset as marks that no shell takes. */
static void print_roff(const char *text, size_t length)
{
    static const char special[] = "\\-'`~^\"";
    static const char *const escapes[] = {"\\e",   "\\-",   "\\(aq", "\\(ga",
                                          "\\(ti", "\\(ha", "\\(dq"};
    for (size_t i = 0; i < length; i++) {
        const char *found = strchr(special, text[i]);
        if (found)
            fputs(escapes[found - special], stdout);
        else
            printf("%s%c", i == 0 && text[i] == '.' ? "\\&" : "", text[i]);
    }
}

static const page_markup roff = {print_roff, ".EX", ".EE", ".PP"};

static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_roff(text, strlen(text));
    fputs(after, stdout);
}

static void print_man_command(const cli_command *command, const cli_flags *flags)
{
    bool top = command == &cli_emlio;
    print_between(top ? ".SH SYNOPSIS\n" : ".SS \\&", synopsis_of(command).text,
                  top ? "\n.SH DESCRIPTION\n" : "\n");
    print_about(command->about, &roff);
    for (const cli_resolved_flag *flag = flags->items; flag < flags->items + flags->count; flag++) {
        print_between(".TP\n\\fB", flag->name, "\\fR");
        if (flag->value)
            print_between(" \\fI", flag->value, "\\fR");
        print_between("\n", cli_flag_help(flag).text, "\n");
    }
    for (const cli_command *const *member = command->members; top && *member; member++) {
        print_between(".TP 12\n.B ", (*member)->name, "\n");
        print_between("", (*member)->summary, "\n");
    }
    print_between(".PP\nExample:\n.EX\n  ", command->example, "\n.EE\n");
    if (top)
        printf(".PP\n%s\n%s\n.SH COMMANDS\n", conventions, units);
}

static void print_man_page(void)
{
    /* Hyphenation would break flags and paths. */
    printf(".TH EMLIO 1 \"\" \"emlio %s\" \"User Commands\"\n.nr HY 0\n.nh\n.ad l\n",
           emlio_version());
    print_between(".SH NAME\nemlio \\- ", cli_emlio.summary, "\n");
    cli_visit(&cli_emlio, print_man_command);
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < EMLIO_COUNT(environment); i++) {
        print_between(".TP\n.B ", environment[i][0], "\n");
        print_between("", environment[i][1], "\n");
    }
}

static void print_verbatim(const char *text, size_t length)
{
    fwrite(text, 1, length, stdout);
}

static const page_markup markdown = {print_verbatim, "```text", "```", ""};

/* Ends a row that a name and a value have begun. */
static void print_markdown_row(const emlio_option *row, const char *initial, bool negated)
{
    char range[64];
    emlio_option_range(row, range);
    const char *tick = initial && (initial == row->initial || *initial == '$') ? "`" : "";
    int word = initial ? (int)strcspn(initial, *tick && *initial == '$' ? "," : "") : 0;
    printf(" | %s%.*s%s%s | %s%s%s |\n", tick, word, initial ? initial : "", tick,
           initial ? initial + word : "", meaning_of(row, negated).text, *range ? "; " : "", range);
}

static void print_markdown_command(const cli_command *command, const cli_flags *flags)
{
    if (command != &cli_emlio)
        printf("\n## %s\n", command->name);
    printf("\n```text\n  %s\n```\n\n", synopsis_of(command).text);
    print_about(command->about, &markdown);
    if (command->members)
        puts("\n| Command | Purpose |\n|---|---|");
    for (const cli_command *const *member = command->members; member && *member; member++)
        printf("| [`%s`](#%s%s%s) | %s |\n", (*member)->name, command->name,
               *command->name ? "-" : "", cli_last_word(*member), (*member)->summary);
    if (flags->count > 0)
        puts("\n| Flag | Default | Meaning |\n|---|---|---|");
    for (const cli_resolved_flag *flag = flags->items; flag < flags->items + flags->count; flag++) {
        printf("| `%s`", usage_of(flag).text);
        print_markdown_row(&flag->row, default_of(flag), flag->negated);
    }
    printf("\nFor example:\n\n```text\n  %s\n```\n", command->example);
    if (command == &cli_emlio)
        printf("\n%s\n%s\n", conventions, units);
}

static void print_title(const char *title, const char *page)
{
    printf("# %s\n\n<!-- Generated: emlio manual --page %s > docs/reference/%s.md -->\n", title,
           page, page);
}

static void print_commands_page(void)
{
    print_title("Commands", "commands");
    cli_visit(&cli_emlio, print_markdown_command);
    puts("\n## Environment\n\n| Variable | Meaning |\n|---|---|");
    for (size_t i = 0; i < EMLIO_COUNT(environment); i++)
        printf("| `%s` | %s |\n", environment[i][0], environment[i][1]);
}

static void print_options_page(void)
{
    print_title("Options", "options");
    printf(
        "\nThe C calls take their options as a NULL-terminated list of `\"key=value\"` strings.\n"
        "Source options follow a `#` in a source, and scenario keys are those of `emlio "
        "simulate`.\n\n"
        "A BOOL is `true` or `false`, and is false unless a default is given.\n%s\n",
        units);
    for (size_t i = 0; i < EMLIO_COUNT(library_tables); i++) {
        printf("\n## %s\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n",
               library_tables[i].title);
        emlio_option rows[EMLIO_MAX_OPTIONS];
        size_t count = emlio_options_list(library_tables[i].table, rows);
        for (const emlio_option *row = rows; row < rows + count; row++) {
            printf("| `%s` | %s%s", row->key, cli_value_name(row),
                   cli_repeats(row) ? ", repeatable" : "");
            print_markdown_row(row, row->initial ? row->initial : row->unset, false);
        }
    }
}

static const emlio_option options[] = {
    {"page", EMLIO_OPTION_CHOICE, .size = sizeof(int),
     .choices = (const char *const[]){"man", "commands", "options", NULL}, .initial = "man",
     .help = "the page to print"},
    {0}};

static emlio_status run(cli_call *call, emlio_error *err)
{
    static void (*const print[])(void) = {print_man_page, print_commands_page, print_options_page};
    int page;
    emlio_status rc = cli_read_options(call, options, &page, err);
    if (rc == EMLIO_OK)
        print[page]();
    return rc;
}

const cli_command cli_manual = {
    .name = "manual",
    .summary = "print the man page, or a page of the reference",
    .usage = "[OPTION]...",
    .operands = CLI_NO_OPERANDS,
    .about = "Prints emlio(1), with every command and flag, in the form that man reads. The other\n"
             "pages, in Markdown, list the commands' flags and the library's options.",
    .example = "emlio manual | man -l -",
    .flags = (const cli_flag[]){{.table = options}, {0}},
    .run = run,
};
