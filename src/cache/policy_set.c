#include "cache/policy_set.h"

#include <fnmatch.h>

#include "base/jansson_io.h"
#include "base/strvec.h"
#include "base/util.h"

/* JSON's numbers are exact up to here. */
#define MAX_NUMBER (INT64_C(1) << 53)
enum {
    MAX_RULES = 4096
};

const char *const emlio_rule_names[] = {"load", "free", "pin", "ttl", "replicate", NULL};

bool emlio_rule_covers(const char *part, const char *name)
{
    size_t length = strlen(part);
    return length == 0 || (strncmp(part, name, length) == 0 && strchr("/", name[length])) ||
           (strpbrk(part, "*?[") && fnmatch(part, name, FNM_PATHNAME | FNM_LEADING_DIR) == 0);
}

/* Two daemons may give two rules the same date, and all must still agree on the winner. */
static bool is_later(int64_t time, int64_t value, const emlio_policy_rule *other)
{
    return time != other->time ? time > other->time : value >= other->value;
}

emlio_file_policy emlio_policy_set_lookup(const emlio_policy_set *set, const char *name)
{
    emlio_file_policy policy = {0};
    EMLIO_VEC_EACH (rule, set) {
        if (!is_later(policy.times[rule->kind], policy.values[rule->kind], rule) &&
            emlio_rule_covers(rule->part, name)) {
            policy.times[rule->kind] = rule->time;
            policy.values[rule->kind] = rule->value;
        }
    }
    return policy;
}

bool emlio_policy_set_copy(emlio_policy_set *copy, const emlio_policy_set *set)
{
    *copy = (emlio_policy_set){calloc(set->count + 1, sizeof *copy->items), 0};
    for (; copy->items && copy->count < set->count; copy->count++) {
        emlio_policy_rule *rule = &copy->items[copy->count];
        *rule = set->items[copy->count];
        if (!(rule->part = strdup(rule->part)))
            return false;
    }
    return copy->items != NULL;
}

int64_t emlio_policy_set_latest(const emlio_policy_set *set)
{
    int64_t latest = 0;
    for (size_t i = 0; i < set->count; i++)
        latest = EMLIO_MAX(latest, set->items[i].time);
    return latest;
}

static bool overrides(const emlio_policy_rule *a, const emlio_policy_rule *b)
{
    return a->kind == b->kind && is_later(a->time, a->value, b) &&
           (!*a->part || strcmp(a->part, b->part) == 0);
}

emlio_status emlio_policy_set_add(emlio_policy_set *set, const emlio_policy_rule *rule,
                                  emlio_error *err)
{
    size_t overridden = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (overrides(&set->items[i], rule))
            return EMLIO_END;
        overridden += overrides(rule, &set->items[i]);
    }
    if (set->count - overridden >= MAX_RULES)
        return emlio_fail(err, EMLIO_ESTATE,
                          "a dataset has at most %d policies: one for all of it replaces those of "
                          "its kind",
                          MAX_RULES);
    char *part = strdup(rule->part);
    emlio_policy_rule *items = part ? realloc(set->items, (set->count + 1) * sizeof *items) : NULL;
    if (!items) {
        free(part);
        return emlio_fail_memory(err);
    }
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (overrides(rule, &items[i]))
            free(items[i].part);
        else
            items[kept++] = items[i];
    }
    items[kept] = *rule;
    items[kept].part = part;
    *set = (emlio_policy_set){items, kept + 1};
    return EMLIO_OK;
}

emlio_status emlio_rule_parse(const json_t *json, emlio_policy_rule *rule, emlio_error *err)
{
    static const int64_t min[EMLIO_RULE_KINDS] = {[EMLIO_RULE_COPIES] = 1};
    static const int64_t max[EMLIO_RULE_KINDS] = {[EMLIO_RULE_PIN] = 1,
                                                  [EMLIO_RULE_TTL] = MAX_NUMBER,
                                                  [EMLIO_RULE_COPIES] = EMLIO_MAX_COPIES};
    const char *kind, *part;
    json_int_t value, time;
    json_error_t fault;
    if (json_unpack_ex((json_t *)json, &fault, 0, "{ss ss sI sI}", "kind", &kind, "part", &part,
                       "value", &value, "time", &time) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "a policy is malformed: %s", fault.text);
    ptrdiff_t place = emlio_names_find(emlio_names_of(emlio_rule_names), kind);
    if (place < 0)
        return emlio_fail(err, EMLIO_EINVAL, "the policy '%s' needs a newer EMLIO", kind);
    if (value < min[place] || value > max[place] || time < 0 || time > MAX_NUMBER)
        return emlio_fail(err, EMLIO_EINVAL, "a %s policy's value or time is out of range", kind);
    *rule = (emlio_policy_rule){
        .kind = (emlio_rule_kind)place, .part = (char *)part, .value = value, .time = time};
    return EMLIO_OK;
}

emlio_status emlio_policy_set_merge(emlio_policy_set *set, const json_t *array, emlio_error *err)
{
    if (!json_is_array(array))
        return emlio_fail(err, EMLIO_EINVAL, "there is no list of policies");
    emlio_policy_rule rule;
    for (size_t i = 0; i < json_array_size(array); i++)
        if (emlio_rule_parse(json_array_get(array, i), &rule, err) != EMLIO_OK)
            return EMLIO_EINVAL;
    emlio_status result = EMLIO_END;
    for (size_t i = 0; i < json_array_size(array); i++) {
        emlio_status rc = emlio_rule_parse(json_array_get(array, i), &rule, err);
        if (rc == EMLIO_OK)
            rc = emlio_policy_set_add(set, &rule, err);
        if (rc == EMLIO_OK)
            result = EMLIO_OK;
        else if (rc != EMLIO_END)
            return rc;
    }
    return result;
}

json_t *emlio_policy_set_json(const emlio_policy_set *set)
{
    json_t *array = json_array();
    int failed = 0;
    EMLIO_VEC_EACH (rule, set)
        failed |= json_array_append_new(
            array,
            json_pack("{ss ss sI sI}", "kind", emlio_rule_names[rule->kind], "part", rule->part,
                      "value", (json_int_t)rule->value, "time", (json_int_t)rule->time));
    return emlio_json_unless(failed, array);
}

void emlio_policy_set_free(emlio_policy_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        free(set->items[i].part);
    free(set->items);
    *set = (emlio_policy_set){0};
}
