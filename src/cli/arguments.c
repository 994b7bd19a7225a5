#include <assert.h>
#include <getopt.h>
#include <string.h>

#include "base/text.h"
#include "cli/help.h"

enum {
    MAX_FLAGS = 64,
    FIRST_FLAG = 256 /* getopt's code for flags[0], past every letter */
};

static emlio_status refuse(int code, const cli_flag *flags, const char *argument, emlio_error *err)
{
    if (optopt >= FIRST_FLAG)
        return emlio_fail(err, EMLIO_EINVAL, "%s %s", flags[optopt - FIRST_FLAG].option.key,
                          code == ':' ? "needs a value" : "takes no value");
    if (optopt)
        return emlio_fail(err, EMLIO_EINVAL, "unknown option -%c", optopt);
    return emlio_fail(err, EMLIO_EINVAL, "unknown option %.*s", (int)strcspn(argument, "="),
                      argument);
}

/* getopt takes any prefix of a flag. That would read `--token SECRET` as a file's name, and break
 * scripts whenever a flag is added. */
static const char *abbreviation(const cli_flag *flag, char **argv)
{
    const char *typed = argv[optind - 1] == optarg ? argv[optind - 2] : argv[optind - 1];
    return emlio_text_starts(typed, flag->option.key) ? NULL : typed;
}

static emlio_status set_flag(const cli_flag *flag, char **argv, emlio_error *err)
{
    const char *typed = abbreviation(flag, argv);
    if (typed)
        return emlio_fail(err, EMLIO_EINVAL, "unknown option %.*s; did you mean %s?",
                          (int)strcspn(typed, "="), typed, flag->option.key);
    return emlio_option_set(&flag->option, flag->value ? optarg : "true", err);
}

emlio_status cli_parse(const cli_command *command, const cli_flag *flags, size_t flag_count,
                       int argc, char **argv, const char *const **sources, emlio_error *err)
{
    assert(flag_count <= MAX_FLAGS);
    struct option known[MAX_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (size_t i = 0; i < flag_count; i++)
        known[i + 1] = (struct option){flags[i].option.key + 2, flags[i].value != NULL, NULL,
                                       FIRST_FLAG + (int)i};

    for (int code; (code = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (code == 'h') {
            cli_help(command, flags, flag_count);
            return EMLIO_END;
        }
        emlio_status rc = code < FIRST_FLAG ? refuse(code, flags, argv[optind - 1], err)
                                            : set_flag(&flags[code - FIRST_FLAG], argv, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    if (!sources)
        return optind == argc
                   ? EMLIO_OK
                   : emlio_fail(err, EMLIO_EINVAL, "unexpected argument '%s'", argv[optind]);
    if (optind == argc)
        return emlio_fail(err, EMLIO_EINVAL, "%s is needed",
                          command->needs ? command->needs : "a source");
    *sources = (const char *const *)argv + optind;
    return EMLIO_OK;
}

emlio_status cli_options(const cli_setting *settings, size_t count, emlio_strvec *options,
                         emlio_error *err)
{
    for (const cli_setting *s = settings; s < settings + count; s++)
        if (s->value && !emlio_strvec_take(options, emlio_text_format("%s=%s", s->key, s->value)))
            return emlio_fail_memory(err);
    return EMLIO_OK;
}
