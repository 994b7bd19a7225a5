#include "dataset/source_options.h"

#include <stdio.h>

#include "base/options.h"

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

emlio_status emlio_source_options_parse(char *text, emlio_source_options *options, emlio_error *err)
{
    static const char *const unmasked[] = {"keep", "skip", NULL};
    static const char *const others[] = {"stop", "skip", NULL};
    *options = (emlio_source_options){.hints = EMLIO_NO_HINTS};
    snprintf(options->typed, sizeof options->typed, "%s", text ? text : "");
    const char *names[EMLIO_MAX_CONTAINERS + 1] = {0};
    for (size_t i = 0; emlio_containers[i]; i++)
        names[i] = emlio_containers[i]->name;
    int format = EMLIO_MAX_CONTAINERS, skip = 0, skip_others = 0;
    int64_t length = 0, stride = 0;
    const emlio_option table[] = {
        {"format", EMLIO_OPTION_CHOICE, &format, .choices = names},
        {"annotations", EMLIO_OPTION_TEXT, .target = &options->annotations},
        {"masks", EMLIO_OPTION_TEXT, .target = &options->masks},
        {"mask_suffix", EMLIO_OPTION_TEXT, .target = &options->mask_suffix},
        {"split", EMLIO_OPTION_TEXT, .target = &options->split},
        {"others", EMLIO_OPTION_CHOICE, &skip_others, .choices = others},
        {"partial", EMLIO_OPTION_BOOL, .target = &options->partial},
        {"unmasked", EMLIO_OPTION_CHOICE, &skip, .choices = unmasked},
        {"dtype", EMLIO_OPTION_CHOICE, &options->hints.dtype, .choices = emlio_dtype_names},
        {"length", EMLIO_OPTION_INT, &length, 1, .max = EMLIO_MAX_WINDOW},
        {"stride", EMLIO_OPTION_INT, &stride, 1, .max = UINT32_MAX}};
    emlio_status rc = EMLIO_OK;
    for (char *end; rc == EMLIO_OK && text; text = end) {
        /* A path may have an ampersand in it. */
        for (end = text; (end = strchr(end, '&')) && !begins_option(end + 1);)
            end++;
        if (end)
            *end++ = '\0';
        rc = emlio_options_parse((const char *[]){text, NULL}, table, EMLIO_COUNT(table), err);
    }
    options->hints.container = emlio_containers[format];
    options->hints.windows = (emlio_windows){(uint32_t)length, (uint32_t)stride};
    options->skip_unmasked = skip;
    options->skip_others = skip_others;
    return rc == EMLIO_OK ? choose_container(options, err) : rc;
}

emlio_options_text emlio_source_options_with(const emlio_source_options *options,
                                             const char *option)
{
    emlio_options_text spelled;
    snprintf(spelled.text, sizeof spelled.text, "#%s%s%s", option, *options->typed ? "&" : "",
             options->typed);
    return spelled;
}
