#include "base/options.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "base/util.h"

static const char size_units[] = "KMGT";

static emlio_status refuse(const char *name, const char *expected, const char *text,
                           emlio_error *err)
{
    return emlio_fail(err, EMLIO_EINVAL, "%s must be %s, not '%s'", name, expected, text);
}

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

emlio_status emlio_parse_int(const char *name, const char *text, int64_t min, int64_t max,
                             int64_t *number, emlio_error *err)
{
    char *rest;
    errno = 0;
    *number = strtoll(text, &rest, 10);
    if (rest != text && !*rest && !errno && *number >= min && *number <= max)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "%s must be a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                      min, max, text);
}

static emlio_status parse_seed(const char *name, const char *text, uint64_t *seed, emlio_error *err)
{
    char *rest;
    errno = 0;
    *seed = strtoull(text, &rest, 10);
    if (rest != text && !*rest && !errno)
        return EMLIO_OK;
    return refuse(name, "a whole number that fits in 64 bits", text, err);
}

emlio_status emlio_parse_size(const char *name, const char *text, uint64_t *bytes, emlio_error *err)
{
    static const char expected[] = "a size such as 4096, 64M or 8GiB";
    double value;
    char *rest;
    if (!read_number(text, &value, &rest))
        return refuse(name, expected, text, err);
    const char *unit = *rest >= 'A' ? strchr(size_units, *rest & ~0x20) : NULL;
    if (unit) {
        value = ldexp(value, 10 * (int)(unit - size_units + 1));
        rest += strcasecmp(rest + 1, "iB") == 0 ? 2 : 1;
    }
    if ((*rest && strcasecmp(rest, "B") != 0) || value < 0 || value > 0x1p62)
        return refuse(name, expected, text, err);
    *bytes = (uint64_t)value;
    return EMLIO_OK;
}

emlio_status emlio_parse_time(const char *name, const char *text, int64_t *nanoseconds,
                              emlio_error *err)
{
    static const struct {
        const char *suffix;
        double scale;
    } units[] = {{"", 1e9}, {"s", 1e9}, {"ms", 1e6}, {"m", 60e9}, {"h", 3600e9}};
    double value;
    char *rest;
    bool positive = read_number(text, &value, &rest) && value > 0;
    for (size_t i = 0; positive && i < EMLIO_COUNT(units); i++) {
        if (strcmp(rest, units[i].suffix) == 0) {
            /* 36 years stands for "never", and is safe to add to the clock. */
            *nanoseconds = (int64_t)fmin(ceil(value * units[i].scale), 0x1p60);
            return EMLIO_OK;
        }
    }
    return refuse(name, "a time above zero, such as 90, 90s or 12h", text, err);
}

emlio_status emlio_parse_choice(const char *name, const char *text, const char *const *choices,
                                int *place, emlio_error *err)
{
    emlio_names names = emlio_names_of(choices);
    ptrdiff_t found = emlio_names_find(names, text);
    if (found >= 0) {
        *place = (int)found;
        return EMLIO_OK;
    }
    char known[256];
    emlio_names_summary(names, known, sizeof known);
    return emlio_fail(err, EMLIO_EINVAL, "%s must be one of %s, not '%s'", name, known, text);
}

emlio_status emlio_parse_numbers(const char *name, const char *text, int64_t min_count,
                                 int64_t max_count, emlio_numbers *numbers, emlio_error *err)
{
    const char *next = text;
    for (numbers->count = 0; numbers->count < max_count;) {
        char *rest;
        double *value = &numbers->values[numbers->count++];
        if (!read_number(next, value, &rest) || !isfinite(*value))
            break;
        if (!*rest && numbers->count >= min_count)
            return EMLIO_OK;
        if (*rest != ',')
            break;
        next = rest + 1;
    }
    if (min_count == max_count)
        return emlio_fail(err, EMLIO_EINVAL, "%s must be %d finite numbers, not '%s'", name,
                          (int)min_count, text);
    return emlio_fail(err, EMLIO_EINVAL, "%s must be %d to %d finite numbers, not '%s'", name,
                      (int)min_count, (int)max_count, text);
}

static int print_bound(const emlio_option *row, int64_t bound, char *text, size_t capacity)
{
    if (row->type == EMLIO_OPTION_TIME)
        return snprintf(text, capacity, "%g", emlio_seconds(bound));
    int power = 0;
    for (; row->type == EMLIO_OPTION_SIZE && bound && bound % 1024 == 0 && power < 4; power++)
        bound /= 1024;
    return snprintf(text, capacity, "%" PRId64 "%.1s", bound, power ? &size_units[power - 1] : "");
}

void emlio_option_range(const emlio_option *row, char text[64])
{
    char min[24], max[24];
    print_bound(row, row->min, min, sizeof min);
    print_bound(row, row->max, max, sizeof max);
    if (row->max == 0 || row->type == EMLIO_OPTION_NUMBERS)
        *text = '\0';
    else if (row->max == INT64_MAX)
        snprintf(text, 64, "at least %s", min);
    else
        snprintf(text, 64, "from %s to %s%s", min, max,
                 row->type == EMLIO_OPTION_TIME ? " seconds" : "");
}

static emlio_status parse_bounded(const emlio_option *row, const char *name, const char *text,
                                  int64_t *member, emlio_error *err)
{
    emlio_status rc = row->type == EMLIO_OPTION_SIZE
                          ? emlio_parse_size(name, text, (uint64_t *)member, err)
                          : emlio_parse_time(name, text, member, err);
    if (rc != EMLIO_OK || row->max == 0 || (*member >= row->min && *member <= row->max))
        return rc;
    char range[64];
    emlio_option_range(row, range);
    return refuse(name, range, text, err);
}

emlio_status emlio_option_parse(const emlio_option *row, const char *name, const char *text,
                                void *member, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    int64_t number = 0;
    int place = 0;
    switch (row->type) {
    case EMLIO_OPTION_BOOL:
        if (strcmp(text, "true") != 0 && strcmp(text, "false") != 0)
            return refuse(name, "true or false", text, err);
        *(bool *)member = *text == 't';
        return EMLIO_OK;
    case EMLIO_OPTION_INT:
        rc = emlio_parse_int(name, text, row->min, row->max, &number, err);
        break;
    case EMLIO_OPTION_CHOICE:
        rc = emlio_parse_choice(name, text, row->choices, &place, err);
        number = place;
        break;
    case EMLIO_OPTION_SEED:
        return parse_seed(name, text, member, err);
    case EMLIO_OPTION_SIZE:
    case EMLIO_OPTION_TIME:
        return parse_bounded(row, name, text, member, err);
    case EMLIO_OPTION_TEXT:
    case EMLIO_OPTION_PATH:
        *(const char **)member = text;
        return EMLIO_OK;
    case EMLIO_OPTION_TEXTS:
    case EMLIO_OPTION_PATHS:
        return emlio_strvec_add(member, text) ? EMLIO_OK : emlio_fail_memory(err);
    case EMLIO_OPTION_NUMBERS:
        return emlio_parse_numbers(name, text, row->min, row->max, member, err);
    case EMLIO_OPTION_CUSTOM:
        return row->parse(name, text, member, err);
    case EMLIO_OPTION_END:
    case EMLIO_OPTION_GROUP:
        return EMLIO_OK;
    }
    /* Its low bytes fit a member of any width. */
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bytes must come first");
    if (rc == EMLIO_OK)
        memcpy(member, &number, row->size);
    return rc;
}

static size_t list_rows(const emlio_option *table, size_t offset, emlio_option *rows, size_t count)
{
    for (const emlio_option *row = table; row && row->type != EMLIO_OPTION_END; row++) {
        if (row->type == EMLIO_OPTION_GROUP) {
            count = list_rows(row->group, offset + row->offset, rows, count);
            continue;
        }
        assert(count < EMLIO_MAX_OPTIONS);
        rows[count] = *row;
        rows[count++].offset += offset;
    }
    return count;
}

size_t emlio_options_list(const emlio_option *table, emlio_option rows[EMLIO_MAX_OPTIONS])
{
    return list_rows(table, 0, rows, 0);
}

/* The row of "key=value", or one of type END. */
static emlio_option find_row(const emlio_option *table, const char *option)
{
    emlio_option rows[EMLIO_MAX_OPTIONS];
    for (size_t i = 0, count = emlio_options_list(table, rows); i < count; i++)
        if (emlio_text_starts(option, rows[i].key) && option[strlen(rows[i].key)] == '=')
            return rows[i];
    return (emlio_option){0};
}

emlio_status emlio_options_set(const emlio_option *table, const char *option, void *values,
                               emlio_error *err)
{
    const char *equals = strchr(option, '=');
    if (!equals)
        return emlio_fail(err, EMLIO_EINVAL, "an option must have the form key=value");
    emlio_option row = find_row(table, option);
    if (!row.key)
        return emlio_fail(err, EMLIO_EINVAL, "unknown option '%.*s'", (int)(equals - option),
                          option);
    return emlio_option_parse(&row, row.key, equals + 1, (char *)values + row.offset, err);
}

emlio_status emlio_options_read(const emlio_option *table, const char *const *options, void *values,
                                emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    emlio_option rows[EMLIO_MAX_OPTIONS], *end = rows + emlio_options_list(table, rows);
    for (const emlio_option *row = rows; row < end && rc == EMLIO_OK; row++)
        if (row->initial)
            rc = emlio_option_parse(row, row->key, row->initial, (char *)values + row->offset, err);
    for (; options && *options && rc == EMLIO_OK; options++)
        rc = emlio_options_set(table, *options, values, err);
    return rc;
}

/* A new string, or NULL if memory runs out. */
static char *expand_home(const emlio_option *table, const char *option)
{
    emlio_option row = find_row(table, option);
    if (row.type != EMLIO_OPTION_PATH && row.type != EMLIO_OPTION_PATHS)
        return strdup(option);
    char *path = emlio_expand_home(option + strlen(row.key) + 1);
    char *expanded = path ? emlio_text_format("%s=%s", row.key, path) : NULL;
    free(path);
    return expanded;
}

emlio_status emlio_options_expand_home(const emlio_option *table, const char *const *options,
                                       emlio_strvec *copy, emlio_error *err)
{
    for (; options && *options; options++)
        if (!emlio_strvec_take(copy, expand_home(table, *options)))
            return emlio_fail_memory(err);
    return EMLIO_OK;
}
