/* The cache policies of one dataset. Each rule is dated, and the latest that covers a file applies.
 * So sets can be merged in any order, and a daemon that was down only has to read another's. The
 * JSON form is a stored format (docs/internals/stored-formats.md). No I/O. */
#ifndef EMLIO_CACHE_POLICY_SET_H
#define EMLIO_CACHE_POLICY_SET_H

#include <jansson.h>

#include "base/error.h"
#include "base/vec.h"

enum {
    EMLIO_MAX_COPIES = 8
};

typedef enum emlio_rule_kind {
    EMLIO_RULE_LOAD,
    EMLIO_RULE_FREE,
    EMLIO_RULE_PIN,    /* 1 or 0 */
    EMLIO_RULE_TTL,    /* microseconds, or 0 for none */
    EMLIO_RULE_COPIES, /* from 1 to EMLIO_MAX_COPIES */
    EMLIO_RULE_KINDS
} emlio_rule_kind;

/* By kind, and ending in NULL. */
extern const char *const emlio_rule_names[];

typedef struct emlio_policy_rule {
    emlio_rule_kind kind;
    char *part;          /* a file, a folder or a pattern; empty for the whole dataset */
    int64_t value, time; /* the latter in microseconds since 1970 */
} emlio_policy_rule;

/* All zeros is an empty set. */
typedef struct emlio_policy_set {
    emlio_policy_rule *items;
    size_t count;
} emlio_policy_set;

/* The rules in force for one file, by kind; zeros where there is none. */
typedef struct emlio_file_policy {
    int64_t values[EMLIO_RULE_KINDS], times[EMLIO_RULE_KINDS];
} emlio_file_policy;

bool emlio_rule_covers(const char *part, const char *name);
emlio_file_policy emlio_policy_set_lookup(const emlio_policy_set *set, const char *name);

static inline unsigned emlio_file_policy_copies(const emlio_file_policy *policy)
{
    return policy->values[EMLIO_RULE_COPIES] > 1 ? (unsigned)policy->values[EMLIO_RULE_COPIES] : 1;
}

/* Whether its owners must keep the file cached. Copies would be no use if they could be evicted, so
 * only a `free` ends them, until the next `load`. */
static inline bool emlio_file_policy_pins(const emlio_file_policy *policy)
{
    const int64_t *times = policy->times;
    return policy->values[EMLIO_RULE_PIN] || (emlio_file_policy_copies(policy) > 1 &&
                                              (times[EMLIO_RULE_COPIES] > times[EMLIO_RULE_FREE] ||
                                               times[EMLIO_RULE_LOAD] > times[EMLIO_RULE_FREE]));
}

/* `copy` is yours to free whatever happens. False if memory runs out. */
bool emlio_policy_set_copy(emlio_policy_set *copy, const emlio_policy_set *set);

int64_t emlio_policy_set_latest(const emlio_policy_set *set);

/* Copies the rule, and drops those that it overrides. EMLIO_END if it is overridden itself. */
emlio_status emlio_policy_set_add(emlio_policy_set *set, const emlio_policy_rule *rule,
                                  emlio_error *err);

/* `rule->part` points into `json`. */
emlio_status emlio_rule_parse(const json_t *json, emlio_policy_rule *rule, emlio_error *err);

/* Adds an array of rules. EMLIO_END if none was new. */
emlio_status emlio_policy_set_merge(emlio_policy_set *set, const json_t *array, emlio_error *err);

/* NULL if memory runs out. */
json_t *emlio_policy_set_json(const emlio_policy_set *set);

void emlio_policy_set_free(emlio_policy_set *set);

#endif
