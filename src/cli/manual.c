/* `emlio manual`: emlio(1), in roff. */
#include <string.h>

#include "base/util.h"
#include "cli/help.h"

static const char *const environment[][2] = {
    {"EMLIO_TOKEN", "the token to show a daemon, without --token-file"},
    {"EMLIO_CA_FILE", "the certificates to trust for emlios://, without --ca-file"},
    {"EMLIO_INDEX_DIR", "where indexes are kept (default $XDG_CACHE_HOME/emlio)"},
    {"EMLIO_MAX_RECORD, EMLIO_MAX_PIXELS, EMLIO_MAX_JSON_DEPTH", "limits on what a sample may be"},
    {"EMLIO_MAX_INFLATED, EMLIO_MAX_INFLATION_RATIO", "limits on what compressed data may become"},
    {"EMLIO_NODE", "this machine's name in energy logs"},
    {"EMLIO_POWERCAP_DIR", "where the RAPL counters are, if a container has moved them"},
    {"AWS_*", "the credentials, region and endpoint for s3://"},
    {"INFLUX_TOKEN", "the token for an InfluxDB sink"},
    {"SSL_CERT_FILE", "the certificates to trust, in place of the system's"},
};

/* Unescaped, some of these would be typeset as marks that no shell takes. */
static void print_text(const char *text, size_t length)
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

static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_text(text, strlen(text));
    fputs(after, stdout);
}

/* Paragraphs are filled anew, and indented lines are kept as they are. */
static void print_about(const char *text)
{
    bool kept = false;
    for (const char *line = text; *line;) {
        size_t length = strcspn(line, "\n");
        if (kept != (*line == ' '))
            puts((kept = !kept) ? ".EX" : ".EE");
        print_text(line, length);
        puts(length ? "" : ".PP");
        line += length + (line[length] == '\n');
    }
    if (kept)
        puts(".EE");
}

static void print_example(const cli_command *command)
{
    print_between(".PP\nExample:\n.EX\n  ", command->example, "\n.EE\n");
}

static void print_command(const cli_command *command, const cli_flag *flags, size_t flag_count)
{
    print_between(".SS \\&", cli_synopsis_of(command).text, "\n");
    print_about(command->about);
    for (const cli_flag *flag = flags; flag < flags + flag_count; flag++) {
        print_between(".TP\n\\fB", flag->option.key, "\\fR");
        if (flag->value)
            print_between(" \\fI", flag->value, "\\fR");
        print_between("\n", flag->help, "\n");
    }
    print_example(command);
}

static void print_manual(void)
{
    /* Hyphenation would break flags and paths. */
    printf(".TH EMLIO 1 \"\" \"emlio %s\" \"User Commands\"\n.nr HY 0\n.nh\n.ad l\n",
           emlio_version());
    print_between(".SH NAME\nemlio \\- ", cli_emlio.summary, "\n");
    print_between(".SH SYNOPSIS\n", cli_synopsis_of(&cli_emlio).text, "\n");
    puts(".SH DESCRIPTION");
    print_about(cli_emlio.about);
    puts(".PP\nResults go to standard output, and progress and logs to standard error.\n"
         "A SIZE is binary, as in 64M or 8GiB, and a TIME is such as 500ms, 90s or 12h.");
    for (const cli_command *const *member = cli_emlio.members; *member; member++) {
        print_between(".TP 12\n.B ", (*member)->name, "\n");
        print_between("", (*member)->summary, "\n");
    }
    print_example(&cli_emlio);

    puts(".SH COMMANDS");
    for (const cli_command *const *member = cli_emlio.members; *member; member++)
        cli_visit(*member, print_command);

    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < EMLIO_COUNT(environment); i++) {
        print_between(".TP\n.B ", environment[i][0], "\n");
        print_between("", environment[i][1], "\n");
    }
    puts(".SH EXIT STATUS\n0 on success, 1 for a failure, and 2 for a wrong call.");
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    emlio_status rc = cli_parse(&cli_manual, NULL, 0, argc, argv, NULL, err);
    if (rc == EMLIO_OK)
        print_manual();
    return rc;
}

const cli_command cli_manual = {
    .name = "manual",
    .summary = "print the man page",
    .usage = "[OPTION]...",
    .about = "Prints emlio(1), with every command and flag, in the form that man reads.",
    .example = "emlio manual | man -l -",
    .run = run,
};
