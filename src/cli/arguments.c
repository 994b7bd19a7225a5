/* Turns a command line, and the file that its --config names, into lists of "key=value". */
#include "cli/arguments.h"

#include <assert.h>
#include <getopt.h>
#include <stdlib.h>
#include <strings.h>

#include "base/config_file.h"
#include "base/text.h"
#include "base/util.h"

enum {
    FIRST_FLAG = 256 /* getopt's code for the first flag, past every letter */
};

static const char config_flag[] = "--config";

#define AT(member) EMLIO_OPTION_AT(cli_call, member)
const emlio_option cli_common_options[] = {
    {"json", EMLIO_OPTION_BOOL, AT(json), .help = "print the result as JSON"},
    {"log_format", EMLIO_OPTION_CHOICE, AT(json_log),
     .choices = (const char *const[]){"text", "json", NULL}, .initial = "text",
     .help = "the form of the log's lines"},
    {"token_file", EMLIO_OPTION_PATH, AT(token_file), .unset = "$EMLIO_TOKEN",
     .help = "use the first token in this file"},
    {"config", EMLIO_OPTION_PATH, AT(config), .help = "take flags and datasets from this file too"},
    {0}};

const char *cli_value_name(const emlio_option *row)
{
    static const char *const by_type[EMLIO_OPTION_GROUP] = {
        [EMLIO_OPTION_BOOL] = "BOOL",  [EMLIO_OPTION_INT] = "N",      [EMLIO_OPTION_SEED] = "N",
        [EMLIO_OPTION_SIZE] = "SIZE",  [EMLIO_OPTION_TIME] = "TIME",  [EMLIO_OPTION_PATH] = "FILE",
        [EMLIO_OPTION_PATHS] = "FILE", [EMLIO_OPTION_CHOICE] = "NAME"};
    const char *name = row->value ? row->value : by_type[row->type];
    return name ? name : "TEXT";
}

static void use_dashes(char *name)
{
    while ((name = strchr(name, '_')))
        *name = '-';
}

static cli_resolved_flag resolve_flag(const cli_flag *entry, emlio_option row)
{
    row.value = entry->value ? entry->value : row.value;
    row.initial = entry->initial ? entry->initial : row.initial;
    row.help = entry->help ? entry->help : row.help;
    cli_resolved_flag flag = {.table = entry->table, .row = row};
    if (row.type == EMLIO_OPTION_BOOL)
        flag.negated = row.initial && strcmp(row.initial, "true") == 0;
    else
        flag.value = cli_value_name(&row);
    if (entry->name)
        snprintf(flag.name, sizeof flag.name, "%s", entry->name);
    else
        snprintf(flag.name, sizeof flag.name, "--%s%s", flag.negated ? "no-" : "", row.key);
    use_dashes(flag.name);
    return flag;
}

static bool selects(const cli_flag *entry, const emlio_option *table, const char *key)
{
    return entry->table == table && (!entry->key || strcmp(entry->key, key) == 0);
}

void cli_resolve_flags(const cli_command *command, cli_flags *flags)
{
    flags->count = 0;
    for (const cli_flag *entry = command->flags; entry && entry->table; entry++) {
        emlio_option rows[EMLIO_MAX_OPTIONS];
        size_t count = emlio_options_list(entry->table, rows);
        for (size_t i = 0; i < count; i++) {
            bool wanted = !entry->hidden && selects(entry, entry->table, rows[i].key);
            for (const cli_flag *later = entry + 1; later->table; later++)
                wanted &= !selects(later, entry->table, rows[i].key);
            assert(flags->count < EMLIO_COUNT(flags->items));
            if (wanted)
                flags->items[flags->count++] = resolve_flag(entry, rows[i]);
        }
    }
}

/* The place of a table's list, or of an unused one. */
static size_t list_of(const cli_call *call, const emlio_option *table)
{
    size_t place = 0;
    while (call->lists[place].table && call->lists[place].table != table) {
        place++;
        assert(place < EMLIO_COUNT(call->lists));
    }
    return place;
}

const char *const *cli_options(const cli_call *call, const emlio_option *table)
{
    return emlio_strvec_view(&call->lists[list_of(call, table)].options).items;
}

static bool has_key(const char *option, const char *key)
{
    return emlio_text_starts(option, key) && option[strlen(key)] == '=';
}

const char *cli_value(const cli_call *call, const emlio_option *table, const char *key)
{
    const char *value = NULL;
    for (const char *const *option = cli_options(call, table); option && *option; option++)
        if (has_key(*option, key))
            value = *option + strlen(key) + 1;
    return value;
}

static emlio_status add_word(emlio_strvec *words, char *word, emlio_error *err)
{
    return emlio_strvec_take(words, word) ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status cli_add_option(cli_call *call, const emlio_option *table, const char *key,
                            const char *value, emlio_error *err)
{
    if (!value)
        return EMLIO_OK;
    size_t place = list_of(call, table);
    call->lists[place].table = table;
    return add_word(&call->lists[place].options, emlio_text_format("%s=%s", key, value), err);
}

void cli_call_free(cli_call *call)
{
    for (size_t i = 0; i < EMLIO_COUNT(call->lists); i++)
        emlio_strvec_free(&call->lists[i].options);
    emlio_strvec_free(&call->words);
}

static const cli_resolved_flag *find_flag(const cli_flags *flags, const char *name)
{
    for (size_t i = 0; i < flags->count; i++)
        if (strcasecmp(name, flags->items[i].name) == 0)
            return &flags->items[i];
    return NULL;
}

/* A configuration file becomes the words of a command line. The messages never quote a line, since
 * the file may be one of tokens that was named by mistake. */
typedef struct config_reader {
    const cli_flags *flags;
    emlio_strvec *words;
    bool given[EMLIO_MAX_OPTIONS], in_datasets;
} config_reader;

static emlio_status add_config_flag(config_reader *r, const cli_resolved_flag *flag,
                                    const char *value, emlio_error *err)
{
    const char *key = flag->name + strlen("--");
    bool *given = &r->given[flag - r->flags->items];
    if (r->in_datasets)
        return emlio_fail(err, EMLIO_EINVAL, "%s belongs above [datasets]", key);
    if (*given)
        return emlio_fail(err, EMLIO_EINVAL, "%s is given twice", key);
    *given = true;
    if (flag->value)
        return add_word(r->words, emlio_text_format("%s=%s", flag->name, value), err);
    if (strcasecmp(value, "true") == 0)
        return add_word(r->words, strdup(flag->name), err);
    if (strcasecmp(value, "false") != 0)
        return emlio_fail(err, EMLIO_EINVAL, "%s must be true or false", key);
    return EMLIO_OK;
}

static emlio_status read_config_line(void *context, char *line, size_t number, emlio_error *err)
{
    (void)number;
    config_reader *r = context;
    if (strcasecmp(line, "[datasets]") == 0) {
        r->in_datasets = true;
        return EMLIO_OK;
    }
    char *value, *key = emlio_config_file_split(line, &value), name[34];
    if (!value || !*key || *key == '-' || !*value)
        return emlio_fail(err, EMLIO_EINVAL, "expected key = value, or [datasets]");
    snprintf(name, sizeof name, "--%s", key);
    use_dashes(name);
    const cli_resolved_flag *flag = find_flag(r->flags, name);
    if (flag && strcmp(flag->name, config_flag) != 0)
        return add_config_flag(r, flag, value, err);
    if (!r->in_datasets)
        return emlio_fail(err, EMLIO_EINVAL,
                          "this key is none of the flags; datasets follow a line [datasets]");
    if (strpbrk(key, "/#*?[{"))
        return emlio_fail(err, EMLIO_EINVAL, "expected a dataset's name before the =");
    return add_word(r->words, emlio_text_format("%s=%s", key, value), err);
}

static emlio_status expand_config(const cli_flags *flags, int argc, char **argv,
                                  emlio_strvec *words, emlio_error *err)
{
    const char *path = NULL;
    size_t length = strlen(config_flag);
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (!emlio_text_starts(argv[i], config_flag) || (argv[i][length] && argv[i][length] != '='))
            continue;
        if (path)
            return emlio_fail(err, EMLIO_EINVAL, "give one %s", config_flag);
        path = argv[i][length] ? argv[i] + length + 1 : argv[++i];
    }
    if (!path)
        return EMLIO_OK;
    config_reader reader = {.flags = flags, .words = words};
    return emlio_config_file_read(path, "a configuration", read_config_line, &reader, err);
}

static emlio_status refuse_flag(int code, const cli_flags *flags, const char *word,
                                emlio_error *err)
{
    if (optopt >= FIRST_FLAG)
        return emlio_fail(err, EMLIO_EINVAL, "%s %s", flags->items[optopt - FIRST_FLAG].name,
                          code == ':' ? "needs a value" : "takes no value");
    if (optopt)
        return emlio_fail(err, EMLIO_EINVAL, "unknown option -%c", optopt);
    return emlio_fail(err, EMLIO_EINVAL, "unknown option %.*s", (int)strcspn(word, "="), word);
}

/* A flag replaces its earlier value, which is then neither checked nor used. */
static void drop_earlier(emlio_strvec *options, const char *key)
{
    for (size_t i = 0; i < options->count; i++) {
        if (has_key(options->items[i], key)) {
            free(options->items[i]);
            memmove(options->items + i, options->items + i + 1,
                    (options->count-- - i) * sizeof(char *));
            return;
        }
    }
}

static emlio_status take_flag(const cli_resolved_flag *flag, cli_call *call, emlio_error *err)
{
    /* getopt takes any prefix of a flag. That would read `--token SECRET` as a file's name, and
     * break scripts whenever a flag is added. */
    char **words = call->words.items;
    const char *typed = words[optind - 1] == optarg ? words[optind - 2] : words[optind - 1];
    if (!emlio_text_starts(typed, flag->name))
        return emlio_fail(err, EMLIO_EINVAL, "unknown option %.*s; did you mean %s?",
                          (int)strcspn(typed, "="), typed, flag->name);
    if (!cli_repeats(&flag->row))
        drop_earlier(&call->lists[list_of(call, flag->table)].options, flag->row.key);
    const char *truth = flag->negated ? "false" : "true";
    return cli_add_option(call, flag->table, flag->row.key, flag->value ? optarg : truth, err);
}

static emlio_status take_flags(const cli_flags *flags, cli_call *call, emlio_error *err)
{
    struct option known[EMLIO_MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (size_t i = 0; i < flags->count; i++)
        known[i + 1] = (struct option){.name = flags->items[i].name + strlen("--"),
                                       .has_arg = flags->items[i].value != NULL,
                                       .val = FIRST_FLAG + (int)i};
    emlio_status rc = EMLIO_OK;
    for (optind = 0; rc == EMLIO_OK;) {
        int code = getopt_long((int)call->words.count, call->words.items, ":h", known, NULL);
        if (code == -1)
            break;
        if (code == 'h')
            return EMLIO_END;
        rc = code < FIRST_FLAG ? refuse_flag(code, flags, call->words.items[optind - 1], err)
                               : take_flag(&flags->items[code - FIRST_FLAG], call, err);
    }
    call->operands = (const char *const *)call->words.items + optind;
    return rc;
}

/* Before the command begins any work, and so that an error names the flag and not the key. */
static emlio_status check_value(const cli_resolved_flag *flag, const cli_call *call,
                                emlio_error *err)
{
    const emlio_option *row = &flag->row;
    const char *text = cli_value(call, flag->table, row->key);
    max_align_t scratch[4];
    assert(row->size <= sizeof scratch);
    if (!text || cli_repeats(row))
        return EMLIO_OK;
    return emlio_option_parse(row, flag->name, text, scratch, err);
}

static emlio_status check_operands(const cli_command *command, const char *const *operands,
                                   emlio_error *err)
{
    if (command->operands != CLI_NO_OPERANDS && !operands[0])
        return emlio_fail(err, EMLIO_EINVAL, "%s is needed",
                          command->needs ? command->needs : "a source");
    const char *extra = operands[command->operands == CLI_ONE_OPERAND];
    if (command->operands != CLI_SOME_OPERANDS && extra)
        return emlio_fail(err, EMLIO_EINVAL, "unexpected argument '%s'", extra);
    return EMLIO_OK;
}

emlio_status cli_parse(const cli_command *command, int argc, char **argv, cli_call *call,
                       emlio_error *err)
{
    cli_flags flags;
    cli_resolve_flags(command, &flags);
    *call = (cli_call){0};
    /* The command's defaults come first, then the file, and last the real arguments. */
    emlio_status rc = add_word(&call->words, strdup(argv[0]), err);
    for (const cli_flag *entry = command->flags; rc == EMLIO_OK && entry && entry->table; entry++)
        rc = cli_add_option(call, entry->table, entry->key, entry->initial, err);
    if (rc == EMLIO_OK && find_flag(&flags, config_flag))
        rc = expand_config(&flags, argc, argv, &call->words, err);
    for (int i = 1; rc == EMLIO_OK && i < argc; i++)
        rc = add_word(&call->words, strdup(argv[i]), err);
    if (rc == EMLIO_OK)
        rc = take_flags(&flags, call, err);
    /* Even a wrong call is reported in the log's format. */
    emlio_options_read(cli_common_options, cli_options(call, cli_common_options), call, NULL);
    for (size_t i = 0; rc == EMLIO_OK && i < flags.count; i++)
        rc = check_value(&flags.items[i], call, err);
    return rc == EMLIO_OK ? check_operands(command, call->operands, err) : rc;
}
