/* The option schema. A table declares each option of a call once: its type, range, default and
 * help. The parser of "key=value" lists reads it, and so do the command's flags, its --help, the
 * man page, the completions and docs/reference/options.md. Any thread. */
#ifndef EMLIO_BASE_OPTIONS_H
#define EMLIO_BASE_OPTIONS_H

#include "base/error.h"
#include "base/strvec.h"

/* Each comment begins with the type of the member that is set. */
typedef enum emlio_option_type {
    EMLIO_OPTION_END,     /* the last row of a table is all zeros */
    EMLIO_OPTION_BOOL,    /* bool: true or false */
    EMLIO_OPTION_INT,     /* any integer: from `min` to `max` */
    EMLIO_OPTION_SEED,    /* uint64_t: a negative number wraps */
    EMLIO_OPTION_SIZE,    /* uint64_t: bytes, such as 64M or 8GiB */
    EMLIO_OPTION_TIME,    /* int64_t: nanoseconds above 0, such as 90, 500ms, 5m, 12h or inf */
    EMLIO_OPTION_TEXT,    /* const char *: borrowed from the list */
    EMLIO_OPTION_PATH,    /* the same, for text that may name a file or a folder */
    EMLIO_OPTION_TEXTS,   /* emlio_strvec: one more for each use of the key; yours to free */
    EMLIO_OPTION_PATHS,   /* the same, for paths */
    EMLIO_OPTION_CHOICE,  /* any integer, enum or bool: the value's place in `choices` */
    EMLIO_OPTION_NUMBERS, /* emlio_numbers: `min` to `max` finite numbers, between commas */
    EMLIO_OPTION_CUSTOM,  /* whatever `parse` writes */
    EMLIO_OPTION_GROUP,   /* a struct: the row has no key, and stands for the rows of `group` */
} emlio_option_type;

typedef struct emlio_option {
    const char *key;
    emlio_option_type type;
    int64_t min, max;           /* these also bound a size or a time, unless `max` is 0 */
    const char *const *choices; /* NULL-terminated */
    emlio_status (*parse)(const char *name, const char *text, void *member, emlio_error *err);
    const struct emlio_option *group;
    size_t offset, size; /* of the member; see EMLIO_OPTION_AT */

    const char *initial; /* the default, as a user would write it */
    const char *unset;   /* or, where the code works one out, the default in words */
    const char *value;   /* the value's name in help, such as FILE, if the type's will not do */
    const char *help;    /* a phrase that states neither the default nor the choices */
} emlio_option;

#define EMLIO_OPTION_AT(type, member)                                                              \
    .offset = offsetof(type, member), .size = sizeof(((type *)NULL)->member)

enum {
    EMLIO_MAX_OPTIONS = 48 /* in a table and its groups */
};

/* No size that can be given is so large, so a member that still has this was given none. */
#define EMLIO_SIZE_UNSET (UINT64_MAX - 1)

typedef struct emlio_numbers {
    int count;
    double values[4];
} emlio_numbers;

/* Sets the members of `values` to their rows' `initial`, and then as `options` says, which is NULL
 * or a NULL-terminated list of "key=value". Other members keep what they hold. */
emlio_status emlio_options_read(const emlio_option *table, const char *const *options, void *values,
                                emlio_error *err);

/* Applies one "key=value", and no defaults. */
emlio_status emlio_options_set(const emlio_option *table, const char *option, void *values,
                               emlio_error *err);

/* Copies `options`, with ~ and ~USER expanded in the paths. Free the copy whatever happens. */
emlio_status emlio_options_expand_home(const emlio_option *table, const char *const *options,
                                       emlio_strvec *copy, emlio_error *err);

/* Lists a table's rows, with each group's in its place. Returns their count. */
size_t emlio_options_list(const emlio_option *table, emlio_option rows[EMLIO_MAX_OPTIONS]);

/* The rest parse one value, which an error calls `name`. */

emlio_status emlio_option_parse(const emlio_option *row, const char *name, const char *text,
                                void *member, emlio_error *err);
emlio_status emlio_parse_int(const char *name, const char *text, int64_t min, int64_t max,
                             int64_t *number, emlio_error *err);
emlio_status emlio_parse_size(const char *name, const char *text, uint64_t *bytes,
                              emlio_error *err);
emlio_status emlio_parse_time(const char *name, const char *text, int64_t *nanoseconds,
                              emlio_error *err);
emlio_status emlio_parse_choice(const char *name, const char *text, const char *const *choices,
                                int *place, emlio_error *err);
emlio_status emlio_parse_numbers(const char *name, const char *text, int64_t min_count,
                                 int64_t max_count, emlio_numbers *numbers, emlio_error *err);

/* "from 1 to 64", "from 4K to 64M" and the like, or "" if the row has no range. */
void emlio_option_range(const emlio_option *row, char text[64]);

#endif
