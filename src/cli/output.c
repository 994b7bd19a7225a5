#include "cli/output.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "base/util.h"

enum {
    LABEL_WIDTH = 12,
    NAME_CAPACITY = 4 * PATH_MAX, /* a path in which every byte is escaped */
    NAMES_AT_EACH_END = 3,
    NAMES_SHOWN_WHOLE = 20
};

void cli_row(const char *label, const char *format, ...)
{
    printf("%-*s ", LABEL_WIDTH, label);
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

void cli_row_of_names(const char *label, emlio_names names)
{
    printf("%-*s %s", LABEL_WIDTH, label, names.count ? "" : "none");
    for (size_t i = 0; i < names.count; i++) {
        if (i == NAMES_AT_EACH_END && names.count > NAMES_SHOWN_WHOLE) {
            i = names.count - NAMES_AT_EACH_END;
            printf(", ... %zu more ...", i - NAMES_AT_EACH_END);
        }
        char name[NAME_CAPACITY];
        emlio_text_printable(name, sizeof name, names.items[i]);
        printf("%s%s", i ? ", " : "", name);
    }
    putchar('\n');
}

cli_size cli_size_of(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < EMLIO_COUNT(units); unit++)
        bytes /= 1024;
    cli_size size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return size;
}

cli_size cli_joules_of(double joules)
{
    static const char *const units[] = {"uJ", "mJ", "J", "kJ", "MJ", "GJ"};
    size_t unit = 0;
    for (joules *= 1e6; joules >= 999.5 && unit + 1 < EMLIO_COUNT(units); unit++)
        joules /= 1000;
    cli_size result;
    snprintf(result.text, sizeof result.text, "%.3g %s", joules, joules == 0 ? "J" : units[unit]);
    return result;
}

json_t *cli_json_names(emlio_names names)
{
    json_t *array = json_array();
    int failed = 0;
    for (size_t i = 0; i < names.count; i++) {
        char name[NAME_CAPACITY];
        emlio_text_printable(name, sizeof name, names.items[i]);
        failed |= json_array_append_new(array, json_string(name));
    }
    return emlio_json_unless(failed, array);
}

json_t *cli_take_json(char *text)
{
    json_t *value = NULL;
    if (text)
        emlio_json_load(emlio_span_of(text), &value, NULL);
    emlio_free(text);
    return value;
}

emlio_status cli_print_json_as(json_t *value, size_t style, emlio_error *err)
{
    char *text = emlio_json_dump(value, style | JSON_REAL_PRECISION(15));
    json_decref(value);
    if (!text)
        return emlio_fail_memory(err);
    puts(text);
    free(text);
    return EMLIO_OK;
}
