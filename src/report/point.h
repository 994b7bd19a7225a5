/* One line of a log (docs/reference/energy-logs.md), whether it came from a file or a database. No
 * I/O. */
#ifndef EMLIO_REPORT_POINT_H
#define EMLIO_REPORT_POINT_H

#include "energy/summary.h"

/* The tags and fields that a report uses. The first are the quantities, and the next four each
 * stand for one key of every component. */
typedef enum emlio_point_key {
    EMLIO_KEY_ENERGY_KIND = EMLIO_QUANTITIES,
    EMLIO_KEY_REASON = EMLIO_KEY_ENERGY_KIND + EMLIO_COMPONENTS,
    EMLIO_KEY_REMEDY = EMLIO_KEY_REASON + EMLIO_COMPONENTS,
    EMLIO_KEY_IDLE = EMLIO_KEY_REMEDY + EMLIO_COMPONENTS,
    EMLIO_KEY_NODE = EMLIO_KEY_IDLE + EMLIO_COMPONENTS,
    EMLIO_KEY_MONITOR,
    EMLIO_KEY_STEPS,
    EMLIO_KEY_SECONDS,
    EMLIO_KEY_UPTIME,
    EMLIO_KEY_INTERPOLATED,
    EMLIO_KEY_ROLE,
    EMLIO_KEY_KIND,
    EMLIO_KEY_LABEL,
    EMLIO_KEY_RANK,
    EMLIO_KEY_EPOCH,
    EMLIO_KEY_SAMPLES,
    EMLIO_KEY_BYTES,
    EMLIO_KEY_VERSION,
    EMLIO_KEY_BOOT,
    EMLIO_KEY_PROGRAM,
    EMLIO_KEY_PID,
    EMLIO_KEY_INTERVAL,
    EMLIO_KEY_GPUS,
    EMLIO_KEYS
} emlio_point_key;

typedef struct emlio_point_value {
    enum emlio_point_type {
        EMLIO_POINT_TEXT,
        EMLIO_POINT_NUMBER,
        EMLIO_POINT_INTEGER,
        EMLIO_POINT_FLAG /* in `integer` */
    } type;
    union {
        const char *text; /* borrowed */
        double number;
        int64_t integer;
    };
} emlio_point_value;

typedef struct emlio_point {
    const char *measurement;
    int64_t time;      /* 0 if it has none */
    uint64_t present;  /* a bit for each key */
    const char *wrong; /* a key that came twice, or with a value that it cannot have */
    emlio_point_value values[EMLIO_KEYS];
} emlio_point;

void emlio_point_begin(emlio_point *point, const char *measurement);

/* Ignores keys that it does not know. */
void emlio_point_set(emlio_point *point, const char *key, emlio_point_value value);

/* Reads the line protocol in place; the point borrows from `line`. Returns NULL, or what is wrong
 * with it. The thread's locale must be "C". */
const char *emlio_point_parse(emlio_point *point, char *line);

static inline bool emlio_point_has(const emlio_point *point, int key)
{
    return point->present >> key & 1;
}

/* For a key that is absent, these give "", NAN and -1. */
static inline const char *emlio_point_text(const emlio_point *point, int key)
{
    return emlio_point_has(point, key) ? point->values[key].text : "";
}

static inline double emlio_point_number(const emlio_point *point, int key)
{
    return emlio_point_has(point, key) ? point->values[key].number : NAN;
}

static inline int64_t emlio_point_integer(const emlio_point *point, int key)
{
    return emlio_point_has(point, key) ? point->values[key].integer : -1;
}

#endif
