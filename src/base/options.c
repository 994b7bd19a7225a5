#include "base/options.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/strvec.h"
#include "base/util.h"

/* strtod, whatever locale the program has chosen. */
static bool read_number(const char *text, double *value, char **rest)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    *value = strtod_l(text, rest, plain);
    freelocale(plain);
    return *rest != text && !isnan(*value);
}

static bool read_int(const char *text, int64_t *value)
{
    char *rest;
    errno = 0;
    *value = strtoll(text, &rest, 10);
    return rest != text && !*rest && !errno;
}

static bool read_seed(const char *text, uint64_t *value)
{
    char *rest;
    errno = 0;
    *value = strtoull(text, &rest, 10);
    return rest != text && !*rest && !errno;
}

static bool read_size(const char *text, uint64_t *bytes)
{
    static const char units[] = "KMGT";
    double value;
    char *rest;
    if (!read_number(text, &value, &rest))
        return false;
    const char *unit = *rest >= 'A' ? strchr(units, *rest & ~0x20) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - units + 1));
        rest += strcasecmp(rest + 1, "iB") == 0 ? 2 : 1;
    }
    if ((*rest && strcasecmp(rest, "B") != 0) || value < 0 || value > 0x1p62)
        return false;
    *bytes = (uint64_t)value;
    return true;
}

static bool read_time(const char *text, int64_t *nanoseconds)
{
    static const struct {
        const char *suffix;
        double scale;
    } units[] = {{"", 1e9}, {"s", 1e9}, {"ms", 1e6}, {"m", 60e9}, {"h", 3600e9}};
    double value;
    char *rest;
    if (!read_number(text, &value, &rest) || value <= 0)
        return false;
    for (size_t i = 0; i < EMLIO_COUNT(units); i++) {
        if (strcmp(rest, units[i].suffix) == 0) {
            /* 36 years stands for "never", and is safe to add to the clock. */
            *nanoseconds = (int64_t)fmin(ceil(value * units[i].scale), 0x1p60);
            return true;
        }
    }
    return false;
}

static bool read_numbers(const char *text, const emlio_option *option)
{
    emlio_numbers *numbers = option->target;
    for (numbers->count = 0; numbers->count < option->max;) {
        char *rest;
        double *value = &numbers->values[numbers->count++];
        if (!read_number(text, value, &rest) || !isfinite(*value))
            return false;
        if (*rest != ',')
            return !*rest && numbers->count >= option->min;
        text = rest + 1;
    }
    return false;
}

static emlio_status choose(const char *key, const char *const *choices, const char *value,
                           int *place, emlio_error *err)
{
    emlio_names names = emlio_names_of(choices);
    ptrdiff_t found = emlio_names_find(names, value);
    if (found >= 0) {
        *place = (int)found;
        return EMLIO_OK;
    }
    char known[256];
    emlio_names_summary(names, known, sizeof known);
    return emlio_fail(err, EMLIO_EINVAL, "%s must be one of %s, not '%s'", key, known, value);
}

emlio_status emlio_option_set(const emlio_option *option, const char *value, emlio_error *err)
{
    const char *expected = "";
    switch (option->type) {
    case EMLIO_OPTION_BOOL:
        *(bool *)option->target = strcmp(value, "true") == 0;
        if (*(bool *)option->target || strcmp(value, "false") == 0)
            return EMLIO_OK;
        expected = "true or false";
        break;
    case EMLIO_OPTION_INT: {
        int64_t *number = option->target;
        if (read_int(value, number) && *number >= option->min && *number <= option->max)
            return EMLIO_OK;
        return emlio_fail(err, EMLIO_EINVAL,
                          "%s must be a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                          option->key, option->min, option->max, value);
    }
    case EMLIO_OPTION_SEED:
        if (read_seed(value, option->target))
            return EMLIO_OK;
        expected = "a whole number that fits in 64 bits";
        break;
    case EMLIO_OPTION_SIZE:
        if (read_size(value, option->target))
            return EMLIO_OK;
        expected = "a size such as 4096, 64M or 8GiB";
        break;
    case EMLIO_OPTION_TIME:
        if (read_time(value, option->target))
            return EMLIO_OK;
        expected = "a time above zero, such as 90, 90s or 12h";
        break;
    case EMLIO_OPTION_TEXT:
        *(const char **)option->target = value;
        return EMLIO_OK;
    case EMLIO_OPTION_CHOICE:
        return choose(option->key, option->choices, value, option->target, err);
    case EMLIO_OPTION_NUMBERS:
        if (read_numbers(value, option))
            return EMLIO_OK;
        if (option->min != option->max)
            return emlio_fail(err, EMLIO_EINVAL, "%s must be %d to %d finite numbers, not '%s'",
                              option->key, (int)option->min, (int)option->max, value);
        return emlio_fail(err, EMLIO_EINVAL, "%s must be %d finite numbers, not '%s'", option->key,
                          (int)option->min, value);
    case EMLIO_OPTION_TEXTS:
        return emlio_strvec_add(option->target, value) ? EMLIO_OK : emlio_fail_memory(err);
    }
    return emlio_fail(err, EMLIO_EINVAL, "%s must be %s, not '%s'", option->key, expected, value);
}

emlio_status emlio_options_parse(const char *const *options, const emlio_option *table,
                                 size_t count, emlio_error *err)
{
    for (; options && *options; options++) {
        const char *equals = strchr(*options, '=');
        if (!equals)
            return emlio_fail(err, EMLIO_EINVAL, "an option must have the form key=value");
        size_t length = (size_t)(equals - *options), i = 0;
        while (i < count && (strncmp(table[i].key, *options, length) != 0 || table[i].key[length]))
            i++;
        if (i == count)
            return emlio_fail(err, EMLIO_EINVAL, "unknown option '%.*s'", (int)length, *options);
        emlio_status rc = emlio_option_set(&table[i], equals + 1, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}
