/* Reads "key=value" lists into a struct, by a table. */
#ifndef EMLIO_BASE_OPTIONS_H
#define EMLIO_BASE_OPTIONS_H

#include "base/error.h"

typedef enum emlio_option_type {
    EMLIO_OPTION_BOOL,    /* bool: true or false */
    EMLIO_OPTION_INT,     /* int64_t from `min` to `max` */
    EMLIO_OPTION_SEED,    /* uint64_t; a negative number wraps */
    EMLIO_OPTION_SIZE,    /* uint64_t: bytes, with binary suffixes such as 64M or 8GiB */
    EMLIO_OPTION_TIME,    /* int64_t nanoseconds, above 0: seconds, or 500ms, 90s, 5m, 12h, inf */
    EMLIO_OPTION_TEXT,    /* const char *, borrowed from the list */
    EMLIO_OPTION_CHOICE,  /* int: the value's place in `choices` */
    EMLIO_OPTION_NUMBERS, /* emlio_numbers: `min` to `max` finite numbers, between commas */
    EMLIO_OPTION_TEXTS,   /* emlio_strvec: one more for each use of the key; yours to free */
} emlio_option_type;

/* No size that can be given is so large, so a target that still has this was given none. */
#define EMLIO_SIZE_UNSET (UINT64_MAX - 1)

typedef struct emlio_numbers {
    int count;
    double values[4];
} emlio_numbers;

typedef struct emlio_option {
    const char *key;
    emlio_option_type type;
    void *target; /* keeps its value unless the key is given */
    int64_t min, max;
    const char *const *choices; /* NULL-terminated */
} emlio_option;

emlio_status emlio_options_parse(const char *const *options, const emlio_option *table,
                                 size_t count, emlio_error *err);

/* Parses one value. */
emlio_status emlio_option_set(const emlio_option *option, const char *value, emlio_error *err);

#endif
