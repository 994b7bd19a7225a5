/* What the parts of `emlio cache` share. */
#ifndef EMLIO_CLI_CACHE_H
#define EMLIO_CLI_CACHE_H

#include "cache/policy_set.h"
#include "rpc/peer_table.h"

/* A dataset, or a part of it, on its daemons. */
typedef struct cli_cache_target {
    emlio_peer_table *roster;
    const char *dataset, *part;
    int64_t timeout;
} cli_cache_target;

static inline emlio_peer_call cli_dialogue(const cli_cache_target *target, size_t member)
{
    return (emlio_peer_call){target->roster, .member = member};
}

static inline json_int_t cli_json_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* `kind` is a rule's name, or "sync". With `wait`, it returns once the daemons have loaded. */
emlio_status cli_cache_admin(const cli_cache_target *target, const char *kind, int64_t value,
                             bool wait, emlio_error *err);

/* What is cached of it, and where, as `ls --json` gives it. */
emlio_status cli_cache_list(const cli_cache_target *target, json_t **survey, emlio_error *err);
void cli_cache_print(const json_t *survey);

#endif
