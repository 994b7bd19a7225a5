/* The cache policies of one dataset. Each rule is dated, and the latest that covers a file applies.
 * So books can be merged in any order, and a daemon that was down only has to read another's. The
 * JSON form is a stored format (docs/internals/stored-formats.md). No I/O. */
#ifndef EMLIO_CACHE_POLICY_SET_H
#define EMLIO_CACHE_POLICY_SET_H

#include <jansson.h>

#include "base/error.h"

enum {
    EMLIO_MOST_COPIES = 8
};

typedef enum emlio_rule_kind {
    EMLIO_RULE_LOAD,
    EMLIO_RULE_FREE,
    EMLIO_RULE_PIN,    /* 1 or 0 */
    EMLIO_RULE_TTL,    /* microseconds, or 0 for none */
    EMLIO_RULE_COPIES, /* from 1 to EMLIO_MOST_COPIES */
    EMLIO_RULE_KINDS
} emlio_rule_kind;

/* By kind, and ending in NULL. */
extern const char *const emlio_rule_names[];

typedef struct emlio_rule {
    emlio_rule_kind kind;
    char *part;          /* a file, a folder or a pattern; empty for the whole dataset */
    int64_t value, time; /* the latter in microseconds since 1970 */
} emlio_rule;

/* All zeros is an empty book. */
typedef struct emlio_rules {
    emlio_rule *items;
    size_t count;
} emlio_rules;

/* The rules in force for one file, by kind; zeros where there is none. */
typedef struct emlio_ruling {
    int64_t values[EMLIO_RULE_KINDS], times[EMLIO_RULE_KINDS];
} emlio_ruling;

bool emlio_part_covers(const char *part, const char *name);
emlio_ruling emlio_rules_for(const emlio_rules *rules, const char *name);

static inline unsigned emlio_ruling_copies(const emlio_ruling *ruling)
{
    return ruling->values[EMLIO_RULE_COPIES] > 1 ? (unsigned)ruling->values[EMLIO_RULE_COPIES] : 1;
}

/* Whether its owners must hold the file. Copies would be no use if they could be evicted, so only a
 * `free` ends them, until the next `load`. */
static inline bool emlio_ruling_keeps(const emlio_ruling *ruling)
{
    const int64_t *times = ruling->times;
    return ruling->values[EMLIO_RULE_PIN] ||
           (emlio_ruling_copies(ruling) > 1 && (times[EMLIO_RULE_COPIES] > times[EMLIO_RULE_FREE] ||
                                                times[EMLIO_RULE_LOAD] > times[EMLIO_RULE_FREE]));
}

/* `copy` is yours to free whatever happens. False if memory runs out. */
bool emlio_rules_copy(emlio_rules *copy, const emlio_rules *rules);

int64_t emlio_rules_latest(const emlio_rules *rules);

/* Copies the rule, and drops those that it overrides. EMLIO_END if it is not news. */
emlio_status emlio_rules_add(emlio_rules *rules, const emlio_rule *rule, emlio_error *err);

/* `rule->part` points into `json`. */
emlio_status emlio_rule_parse(const json_t *json, emlio_rule *rule, emlio_error *err);

/* Adds an array of rules. EMLIO_END if none was news. */
emlio_status emlio_rules_merge(emlio_rules *rules, const json_t *array, emlio_error *err);

/* NULL if memory runs out. */
json_t *emlio_rules_json(const emlio_rules *rules);

void emlio_rules_free(emlio_rules *rules);

#endif
