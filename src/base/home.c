#include "base/home.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

char *emlio_expand_home(const char *path)
{
    if (*path != '~')
        return strdup(path);
    const char *rest = strchrnul(path, '/');
    char user[256], strings[4096];
    snprintf(user, sizeof user, "%.*s", (int)(rest - path - 1), path + 1);
    const char *home = *user ? NULL : emlio_text_variable("HOME", NULL);
    struct passwd entry, *found = NULL;
    if (*user)
        getpwnam_r(user, &entry, strings, sizeof strings, &found);
    else if (!home)
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &found);
    if (found)
        home = found->pw_dir;
    return home ? emlio_text_format("%s%s", home, rest) : strdup(path);
}

static char *expand_option(const char *option, const char *const *keys)
{
    size_t length = strcspn(option, "=");
    while (*keys && (strlen(*keys) != length || !emlio_text_starts(option, *keys)))
        keys++;
    if (!*keys || !option[length])
        return strdup(option);
    char *path = emlio_expand_home(option + length + 1);
    char *expanded = path ? emlio_text_format("%s=%s", *keys, path) : NULL;
    free(path);
    return expanded;
}

bool emlio_expand_home_in_options(const char *const *options, const char *const *keys,
                                  emlio_strvec *copy)
{
    for (; options && *options; options++)
        if (!emlio_strvec_take(copy, expand_option(*options, keys)))
            return false;
    return true;
}
