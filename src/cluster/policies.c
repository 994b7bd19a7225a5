/* A dataset's rules, what they mean for a block, and the file that keeps them across restarts
 * (docs/internals/stored-formats.md). */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/files.h"
#include "base/jansson_io.h"
#include "base/text.h"
#include "cluster/state.h"

enum {
    VERSION = 1
};

emlio_retention emlio_policies_retention(void *context, emlio_cache_key key)
{
    emlio_cached_dataset *dataset = context;
    pthread_mutex_lock(&dataset->lock);
    const emlio_listed_file *file = emlio_hashmap_get(&dataset->files, key.space).pointer;
    /* Only rules for the whole dataset cover a file whose name is no longer known. */
    emlio_file_policy policy = emlio_policy_set_lookup(&dataset->rules, file ? file->name : "");
    emlio_retention retention = {.stale = !file,
                                 .freed_at = policy.times[EMLIO_RULE_FREE],
                                 .ttl = policy.values[EMLIO_RULE_TTL]};
    if (file && emlio_file_policy_pins(&policy)) {
        uint16_t slot = emlio_block_slot(file->name, (uint32_t)key.number);
        retention.pinned =
            emlio_peer_table_rank(dataset->peers, slot) < emlio_file_policy_copies(&policy);
    }
    pthread_mutex_unlock(&dataset->lock);
    return retention;
}

/* A file that is not there has no policies. EMLIO_END if it adds no rule. */
static emlio_status read_file(emlio_cached_dataset *dataset, emlio_error *err)
{
    int fd = open(dataset->policy_file, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return EMLIO_END;
    if (fd < 0)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot open it");
    json_t *json;
    emlio_status rc = emlio_json_load_fd(fd, &json, err);
    close(fd);
    if (rc != EMLIO_OK)
        return rc;
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    dataset->loaded = json_integer_value(json_object_get(json, "loaded"));
    if (version == VERSION)
        rc = emlio_policy_set_merge(&dataset->rules, json_object_get(json, "policies"), err);
    else
        rc = emlio_fail(err, EMLIO_EDATA,
                        version > VERSION ? "a newer EMLIO wrote it" : "it has no version");
    json_decref(json);
    return rc;
}

emlio_status emlio_policies_load(emlio_cached_dataset *dataset, emlio_error *err)
{
    const emlio_cache_node *node = dataset->node;
    uint64_t owner =
        emlio_hash_bytes(dataset->cache.namespace_id, node->address, strlen(node->address));
    dataset->policy_file = emlio_text_format("%s/policies/%.64s-%016" PRIx64 ".json", node->folder,
                                             dataset->name, owner);
    if (!dataset->policy_file)
        return emlio_fail_memory(err);
    emlio_error failure;
    emlio_status rc = read_file(dataset, &failure);
    if (rc == EMLIO_OK || rc == EMLIO_END)
        return EMLIO_OK;
    if (rc == EMLIO_ENOMEM)
        return emlio_fail_memory(err);
    return emlio_fail(err, EMLIO_EDATA,
                      "cannot read the policies in %s: %s; if it is deleted, the daemon learns "
                      "them from its peers",
                      dataset->policy_file, failure.message);
}

static emlio_status store(const emlio_cached_dataset *dataset, const emlio_policy_set *rules,
                          int64_t loaded, emlio_error *err)
{
    json_t *json = json_pack("{si sI so}", "version", VERSION, "loaded", (json_int_t)loaded,
                             "policies", emlio_policy_set_json(rules));
    char *text = emlio_json_dump(json, JSON_INDENT(2));
    char *folder = emlio_text_join_path(dataset->node->folder, "policies");
    emlio_status rc = text && folder ? EMLIO_OK : emlio_fail_memory(err);
    if (rc == EMLIO_OK && (!emlio_make_folders(folder) ||
                           !emlio_atomic_write_durably(dataset->policy_file, emlio_span_of(text))))
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot store the policies in %s",
                              dataset->policy_file);
    free(folder);
    free(text);
    json_decref(json);
    return rc;
}

static void store_or_warn(const emlio_cached_dataset *dataset)
{
    emlio_error failure;
    if (store(dataset, &dataset->rules, dataset->loaded, &failure) != EMLIO_OK)
        emlio_watch_log(&dataset->node->setup.log, EMLIO_EVENT_WARNING, "%s", failure.message);
}

/* A rule may arrive after later ones have been carried out. This is the date before the earliest
 * that is new, of one kind or of any. */
static int64_t before_new_rules(const emlio_policy_set *merged, const emlio_policy_set *old,
                                bool only_loads)
{
    int64_t date = INT64_MAX;
    EMLIO_VEC_EACH (rule, merged) {
        bool known = only_loads && rule->kind != EMLIO_RULE_LOAD;
        for (size_t i = 0; i < old->count && !known; i++)
            known = old->items[i].time == rule->time && old->items[i].kind == rule->kind &&
                    strcmp(old->items[i].part, rule->part) == 0;
        date = known ? date : EMLIO_MIN(date, rule->time - 1);
    }
    return date;
}

emlio_status emlio_policies_adopt(emlio_cached_dataset *dataset, const json_t *array,
                                  bool must_store, emlio_error *err)
{
    pthread_mutex_lock(&dataset->policy_lock);
    emlio_policy_set rules, old = dataset->rules;
    emlio_status rc = emlio_policy_set_copy(&rules, &old)
                          ? emlio_policy_set_merge(&rules, array, err)
                          : emlio_fail_memory(err);
    if (rc != EMLIO_OK)
        goto unlock;
    int64_t settled = before_new_rules(&rules, &old, false);
    int64_t loaded = EMLIO_MIN(dataset->loaded, before_new_rules(&rules, &old, true));
    rc = must_store ? store(dataset, &rules, loaded, err) : EMLIO_OK;
    if (rc != EMLIO_OK)
        goto unlock;
    pthread_mutex_lock(&dataset->lock);
    dataset->rules = rules;
    dataset->loaded = loaded;
    dataset->work.settled = EMLIO_MIN(dataset->work.settled, settled);
    pthread_mutex_unlock(&dataset->lock);
    rules = old;
    if (!must_store)
        store_or_warn(dataset);
    emlio_cached_dataset_notify(dataset);
unlock:
    pthread_mutex_unlock(&dataset->policy_lock);
    emlio_policy_set_free(&rules);
    return rc == EMLIO_END ? EMLIO_OK : rc;
}

void emlio_policies_note_settled(emlio_cached_dataset *dataset, uint64_t generation, int64_t date)
{
    pthread_mutex_lock(&dataset->policy_lock);
    pthread_mutex_lock(&dataset->lock);
    bool current = dataset->generation == generation, advanced = current && date > dataset->loaded;
    if (advanced)
        dataset->loaded = date;
    pthread_mutex_unlock(&dataset->lock);
    if (advanced)
        store_or_warn(dataset);
    pthread_mutex_lock(&dataset->lock);
    if (current)
        dataset->work.settled = date;
    pthread_mutex_unlock(&dataset->lock);
    pthread_mutex_unlock(&dataset->policy_lock);
}
