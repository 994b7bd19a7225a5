/* Messages never quote a line, since the file may be one of tokens that was named by mistake. */
#include "cli/config.h"

#include <stdio.h>
#include <strings.h>

#include "base/keyfile.h"
#include "base/text.h"

static const char config_flag[] = "--config";

typedef struct expansion {
    const cli_flag *flags;
    size_t flag_count;
    emlio_strvec *words;
    emlio_strvec given; /* flags */
    bool in_datasets;
} expansion;

static const cli_flag *find_flag(const expansion *e, char *key)
{
    for (char *mark = key; (mark = strchr(mark, '_'));)
        *mark = '-';
    for (const cli_flag *flag = e->flags; flag < e->flags + e->flag_count; flag++)
        if (strcasecmp(key, flag->option.key + strlen("--")) == 0 &&
            strcmp(flag->option.key, config_flag) != 0)
            return flag;
    return NULL;
}

static emlio_status add_word(expansion *e, char *word, emlio_error *err)
{
    return emlio_strvec_take(e->words, word) ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status add_flag(expansion *e, const cli_flag *flag, const char *value,
                             emlio_error *err)
{
    const char *name = flag->option.key, *key = name + strlen("--");
    if (e->in_datasets)
        return emlio_fail(err, EMLIO_EINVAL, "%s belongs above [datasets]", key);
    if (emlio_names_find(emlio_strvec_view(&e->given), name) >= 0)
        return emlio_fail(err, EMLIO_EINVAL, "%s is given twice", key);
    if (!emlio_strvec_add(&e->given, name))
        return emlio_fail_memory(err);
    if (flag->value)
        return add_word(e, emlio_text_format("%s=%s", name, value), err);
    if (strcasecmp(value, "true") == 0)
        return add_word(e, strdup(name), err);
    return strcasecmp(value, "false") == 0
               ? EMLIO_OK
               : emlio_fail(err, EMLIO_EINVAL, "%s must be true or false", key);
}

static emlio_status read_line(void *context, char *line, size_t number, emlio_error *err)
{
    (void)number;
    expansion *e = context;
    if (strcasecmp(line, "[datasets]") == 0) {
        e->in_datasets = true;
        return EMLIO_OK;
    }
    char *value, *key = emlio_keyfile_split(line, &value), spelling[32];
    if (!value || !*key || *key == '-' || !*value)
        return emlio_fail(err, EMLIO_EINVAL, "expected key = value, or [datasets]");
    snprintf(spelling, sizeof spelling, "%s", key);
    const cli_flag *flag = find_flag(e, spelling);
    if (flag)
        return add_flag(e, flag, value, err);
    if (!e->in_datasets)
        return emlio_fail(err, EMLIO_EINVAL,
                          "this key is none of the flags; datasets follow a line [datasets]");
    if (strpbrk(key, "/#*?[{"))
        return emlio_fail(err, EMLIO_EINVAL, "expected a dataset's name before the =");
    return add_word(e, emlio_text_format("%s=%s", key, value), err);
}

static emlio_status find_path(int argc, char **argv, const char **path, emlio_error *err)
{
    size_t length = strlen(config_flag);
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (!emlio_text_starts(argv[i], config_flag) || (argv[i][length] && argv[i][length] != '='))
            continue;
        if (*path)
            return emlio_fail(err, EMLIO_EINVAL, "give one %s", config_flag);
        *path = argv[i][length] ? argv[i] + length + 1 : argv[++i];
    }
    return EMLIO_OK;
}

emlio_status cli_config_expand(const cli_flag *flags, size_t flag_count, int argc, char **argv,
                               emlio_strvec *words, emlio_error *err)
{
    const char *path = NULL;
    expansion e = {flags, flag_count, .words = words};
    emlio_bytes content = {0};
    emlio_status rc = add_word(&e, strdup(argv[0]), err);
    if (rc == EMLIO_OK)
        rc = find_path(argc, argv, &path, err);
    if (rc == EMLIO_OK && path &&
        (rc = emlio_keyfile_load(path, "a configuration", &content, err)) == EMLIO_OK)
        rc = emlio_keyfile_walk(path, emlio_bytes_span(&content), read_line, &e, err);
    for (int i = 1; rc == EMLIO_OK && i < argc; i++)
        rc = add_word(&e, strdup(argv[i]), err);
    emlio_bytes_free(&content);
    emlio_strvec_free(&e.given);
    return rc;
}
