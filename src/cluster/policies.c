/* A share's rules, and the file that they outlive the daemon in (docs/internals/stored-formats.md).
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/files.h"
#include "base/jansson_io.h"
#include "base/text.h"
#include "base/watch.h"
#include "cluster/state.h"

enum {
    VERSION = 1
};

static emlio_status take_policies(emlio_cached_dataset *share, const json_t *json, emlio_error *err)
{
    json_int_t version = json_integer_value(json_object_get(json, "version"));
    share->loaded = json_integer_value(json_object_get(json, "loaded"));
    if (version > VERSION)
        return emlio_fail(err, EMLIO_EDATA, "a newer EMLIO wrote it");
    if (version < 1)
        return emlio_fail(err, EMLIO_EDATA, "it has no version");
    emlio_status rc = emlio_policy_set_merge(&share->rules, json_object_get(json, "policies"), err);
    return rc == EMLIO_END ? EMLIO_OK : rc;
}

/* A file that is not there has no policies. */
static emlio_status read_file(emlio_cached_dataset *share, emlio_error *err)
{
    int fd = open(share->policy_file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? EMLIO_OK
                   : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot open it");
    json_t *json;
    emlio_status rc = emlio_json_load_fd(fd, &json, err);
    close(fd);
    if (rc == EMLIO_OK)
        rc = take_policies(share, json, err);
    json_decref(json);
    return rc;
}

emlio_status emlio_policies_load(emlio_cached_dataset *share, emlio_error *err)
{
    const emlio_cache_node *commons = share->commons;
    uint64_t owner = emlio_hash_bytes(share->family, commons->address, strlen(commons->address));
    share->policy_file = emlio_text_format("%s/%.64s-%016" PRIx64 ".json", commons->policy_folder,
                                           share->name, owner);
    if (!share->policy_file)
        return emlio_fail_memory(err);
    emlio_error fault;
    emlio_status rc = read_file(share, &fault);
    if (rc == EMLIO_OK)
        return EMLIO_OK;
    if (rc == EMLIO_ENOMEM)
        return emlio_fail_memory(err);
    return emlio_fail(err, EMLIO_EDATA,
                      "cannot read the policies in %s: %s; if it is deleted, the daemon learns "
                      "them from its peers",
                      share->policy_file, fault.message);
}

static emlio_status store(const emlio_cached_dataset *share, const emlio_policy_set *rules,
                          int64_t loaded, emlio_error *err)
{
    json_t *json = json_pack("{si sI so}", "version", VERSION, "loaded", (json_int_t)loaded,
                             "policies", emlio_policy_set_json(rules));
    char *text = emlio_json_dump(json, JSON_INDENT(2));
    emlio_status rc = text ? EMLIO_OK : emlio_fail_memory(err);
    if (text && (!emlio_make_folders(share->commons->policy_folder) ||
                 !emlio_atomic_write_durably(share->policy_file, emlio_span_of(text))))
        rc = emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot store the policies in %s",
                              share->policy_file);
    free(text);
    json_decref(json);
    return rc;
}

static void store_or_warn(const emlio_cached_dataset *share)
{
    emlio_error failure;
    if (store(share, &share->rules, share->loaded, &failure) != EMLIO_OK)
        emlio_watch_log(&share->commons->log, EMLIO_EVENT_WARNING, "%s", failure.message);
}

emlio_status emlio_policies_copy(emlio_cached_dataset *share, emlio_policy_set *rules,
                                 int64_t *loaded, emlio_error *err)
{
    pthread_mutex_lock(&share->lock);
    bool copied = emlio_policy_set_copy(rules, &share->rules);
    *loaded = share->loaded;
    pthread_mutex_unlock(&share->lock);
    return copied ? EMLIO_OK : emlio_fail_memory(err);
}

/* A rule may arrive after later ones have been carried out. This is the date before the earliest
 * that is new, of one kind or of any. */
static int64_t before_news(const emlio_policy_set *fresh, const emlio_policy_set *old,
                           bool only_loads)
{
    int64_t date = INT64_MAX;
    for (const emlio_policy_rule *rule = fresh->items; rule < fresh->items + fresh->count; rule++) {
        bool known = only_loads && rule->kind != EMLIO_RULE_LOAD;
        for (size_t i = 0; i < old->count && !known; i++)
            known = old->items[i].time == rule->time && old->items[i].kind == rule->kind &&
                    strcmp(old->items[i].part, rule->part) == 0;
        date = known ? date : EMLIO_MIN(date, rule->time - 1);
    }
    return date;
}

emlio_status emlio_policies_adopt(emlio_cached_dataset *share, const json_t *news, bool must_last,
                                  emlio_error *err)
{
    emlio_policy_set rules;
    int64_t loaded;
    pthread_mutex_lock(&share->ruling);
    emlio_status rc = emlio_policies_copy(share, &rules, &loaded, err);
    if (rc == EMLIO_OK)
        rc = emlio_policy_set_merge(&rules, news, err);
    int64_t unsettled = rc == EMLIO_OK ? before_news(&rules, &share->rules, false) : 0;
    int64_t unloaded = rc == EMLIO_OK ? before_news(&rules, &share->rules, true) : 0;
    loaded = EMLIO_MIN(loaded, unloaded);
    if (rc == EMLIO_OK && must_last)
        rc = store(share, &rules, loaded, err);
    if (rc == EMLIO_OK) {
        pthread_mutex_lock(&share->lock);
        emlio_policy_set old = share->rules;
        share->rules = rules;
        share->loaded = loaded;
        share->work.settled = EMLIO_MIN(share->work.settled, unsettled);
        pthread_mutex_unlock(&share->lock);
        rules = old;
        if (!must_last)
            store_or_warn(share);
        emlio_cached_dataset_notify(share);
    }
    pthread_mutex_unlock(&share->ruling);
    emlio_policy_set_free(&rules);
    return rc == EMLIO_END ? EMLIO_OK : rc;
}

void emlio_policies_note_settled(emlio_cached_dataset *share, uint64_t generation, int64_t date)
{
    pthread_mutex_lock(&share->ruling);
    pthread_mutex_lock(&share->lock);
    bool current = share->generation == generation, news = current && date > share->loaded;
    if (news)
        share->loaded = date;
    pthread_mutex_unlock(&share->lock);
    if (news)
        store_or_warn(share);
    pthread_mutex_lock(&share->lock);
    if (current)
        share->work.settled = date;
    pthread_mutex_unlock(&share->lock);
    pthread_mutex_unlock(&share->ruling);
}
