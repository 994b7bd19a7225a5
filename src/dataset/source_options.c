#include "dataset/source_options.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"

static bool begins_option(const char *text)
{
    return text[strcspn(text, "=/&#")] == '=';
}

char *emlio_source_options_cut(char *text)
{
    char *mark = NULL;
    for (char *at = text; (at = strchr(at, '#')); at++)
        if (begins_option(at + 1))
            mark = at;
    if (!mark)
        return NULL;
    *mark = '\0';
    return mark + 1;
}

emlio_status emlio_sources_check_outside(const char *const *sources, const char *what,
                                         const char *path, emlio_error *err)
{
    for (const char *const *source = sources; *source; source++) {
        char given[PATH_MAX];
        snprintf(given, sizeof given, "%s", *source);
        if (access(given, F_OK) != 0)
            emlio_source_options_cut(given);
        if (emlio_lies_within(path, given))
            return emlio_fail(err, EMLIO_EINVAL, "%s must lie outside the source, %s", what,
                              *source);
    }
    return EMLIO_OK;
}

static emlio_status choose_container(emlio_source_options *options, emlio_error *err)
{
    emlio_hints *hints = &options->hints;
    bool tokens = hints->dtype != EMLIO_NO_DTYPE || hints->windows.length || hints->windows.stride;
    if (tokens && (options->annotations || options->masks))
        return emlio_fail(err, EMLIO_EINVAL,
                          "dtype, length and stride do not go with annotations or masks");
    const emlio_container *implied = hints->container;
    if (options->annotations)
        implied = &emlio_container_coco;
    else if (options->masks)
        implied = &emlio_container_files;
    else if (tokens)
        implied = &emlio_container_tokens;
    if (hints->container && hints->container != implied)
        return emlio_fail(err, EMLIO_EINVAL,
                          "format=%s does not go with the other settings, which mean format=%s",
                          hints->container->name, implied->name);
    if (implied && implied->format->has_boxes && !options->annotations)
        return emlio_fail(err, EMLIO_EINVAL, "format=%s needs annotations=FILE", implied->name);
    if ((options->skip_unmasked || options->mask_suffix) && !options->masks)
        return emlio_fail(err, EMLIO_EINVAL, "unmasked= and mask_suffix= need masks=FOLDER");
    if (options->split && !*options->split)
        return emlio_fail(err, EMLIO_EINVAL, "split= needs a name, such as train, or all");
    if (options->split && options->annotations)
        return emlio_fail(err, EMLIO_EINVAL,
                          "split= does not go with annotations=, whose file chooses the images");
    if (hints->dtype != EMLIO_NO_DTYPE && !emlio_dtype_is_integer((emlio_dtype)hints->dtype))
        return emlio_fail(err, EMLIO_EINVAL,
                          "tokens are integers, such as uint16 or uint32, not %s",
                          emlio_dtype_names[hints->dtype]);
    hints->container = implied;
    return EMLIO_OK;
}

static emlio_status parse_container(const char *name, const char *text, void *member,
                                    emlio_error *err)
{
    const char *names[EMLIO_MAX_CONTAINERS + 1] = {0};
    for (size_t i = 0; emlio_containers[i]; i++)
        names[i] = emlio_containers[i]->name;
    int row = 0;
    emlio_status rc = emlio_parse_choice(name, text, names, &row, err);
    *(const emlio_container **)member = rc == EMLIO_OK ? emlio_containers[row] : NULL;
    return rc;
}

#define AT(member) EMLIO_OPTION_AT(emlio_source_options, member)

const emlio_option emlio_source_option_table[] = {
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the member is a pointer */
    {"format", EMLIO_OPTION_CUSTOM, AT(hints.container), .parse = parse_container, .value = "NAME",
     .unset = "what the content shows",
     .help = "how the samples are stored, such as tar, folder or files"},
    {"annotations", EMLIO_OPTION_PATH, AT(annotations), .help = "a COCO file for the images"},
    {"masks", EMLIO_OPTION_PATH, AT(masks), .help = "a folder with a mask for each image"},
    {"mask_suffix", EMLIO_OPTION_TEXT, AT(mask_suffix),
     .help = "what a mask's name adds to its image's"},
    {"split", EMLIO_OPTION_TEXT, AT(split), .help = "the split to read, such as train, or all"},
    {"others", EMLIO_OPTION_CHOICE, AT(skip_others),
     .choices = (const char *const[]){"stop", "skip", NULL}, .initial = "stop",
     .help = "what to do at files that are neither samples nor metadata"},
    {"partial", EMLIO_OPTION_BOOL, AT(partial), .help = "read the shards even if some are missing"},
    {"unmasked", EMLIO_OPTION_CHOICE, AT(skip_unmasked),
     .choices = (const char *const[]){"keep", "skip", NULL}, .initial = "keep",
     .help = "what to do with an image that has no mask"},
    {"dtype", EMLIO_OPTION_CHOICE, AT(hints.dtype), .choices = emlio_dtype_names,
     .help = "the type of bare tokens, which must be an integer"},
    {"length", EMLIO_OPTION_INT, AT(hints.windows.length), .min = 1, .max = EMLIO_MAX_WINDOW,
     .help = "tokens in a window"},
    {"stride", EMLIO_OPTION_INT, AT(hints.windows.stride), .min = 1, .max = UINT32_MAX,
     .unset = "the length", .help = "tokens from one window's start to the next"},
    {0}};

emlio_status emlio_source_options_parse(char *text, emlio_source_options *options, emlio_error *err)
{
    *options = (emlio_source_options){.hints = EMLIO_NO_HINTS};
    snprintf(options->typed, sizeof options->typed, "%s", text ? text : "");
    emlio_status rc = EMLIO_OK;
    for (char *end; rc == EMLIO_OK && text; text = end) {
        /* A path may have an ampersand in it. */
        for (end = text; (end = strchr(end, '&')) && !begins_option(end + 1);)
            end++;
        if (end)
            *end++ = '\0';
        rc = emlio_options_set(emlio_source_option_table, text, options, err);
    }
    return rc == EMLIO_OK ? choose_container(options, err) : rc;
}

emlio_options_text emlio_source_options_with(const emlio_source_options *options, const char *name,
                                             const char *value)
{
    emlio_options_text spelled;
    snprintf(spelled.text, sizeof spelled.text, "#%s=%s%s%s", name, value,
             *options->typed ? "&" : "", options->typed);
    return spelled;
}
