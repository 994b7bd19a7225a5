#include "base/home.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
