#include "loader/state.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/jansson_io.h"
#include "base/util.h"

enum {
    PLAIN_VERSION = 1,
    STATE_VERSION = 2, /* has a choice, which a reader of version 1 would pass over */
    SEED_TEXT = 21
};

/* The seed is text because JSON's numbers cannot be trusted with 64 bits. */
typedef struct saved {
    json_int_t epoch, position, samples, shards, bytes;
    const char *seed, *shuffle, *fingerprint;
} saved;

static json_t *digest_text(uint64_t digest)
{
    char text[SEED_TEXT];
    snprintf(text, sizeof text, "%016" PRIx64, digest);
    return json_string(text);
}

/* How the plan departs from reading every sample once: an object, which is empty if it does not. */
static json_t *describe_choice(const emlio_plan *plan, const emlio_dataset_info *dataset)
{
    const emlio_choice *choice = plan->choice;
    json_t *facts = json_object();
    bool sound = true;
    if (choice &&
        (choice->count > 1 || choice->strands->numbers || choice->samples != dataset->samples))
        sound = json_object_set_new(facts, "samples", digest_text(choice->digest)) == 0;
    if (choice && choice->samples != plan->samples)
        sound &= json_object_set_new(facts, "samples_per_epoch",
                                     json_integer((json_int_t)plan->samples)) == 0;
    if (plan->weights)
        sound &= json_object_set_new(facts, "weights", digest_text(plan->weights->digest)) == 0;
    return emlio_json_unless(!sound, facts);
}

static emlio_status compare_choices(json_t *then, const emlio_plan *plan,
                                    const emlio_dataset_info *dataset, emlio_error *err)
{
    static const char *const facts[][2] = {{"samples", "another subset, split or mixture"},
                                           {"samples_per_epoch", "another samples_per_epoch"},
                                           {"weights", "other weights"}};
    json_t *now = describe_choice(plan, dataset);
    emlio_status rc = now ? EMLIO_OK : emlio_fail_memory(err);
    for (size_t i = 0; i < EMLIO_COUNT(facts) && rc == EMLIO_OK; i++) {
        json_t *a = json_object_get(then, facts[i][0]), *b = json_object_get(now, facts[i][0]);
        if ((a || b) && !json_equal(a, b))
            rc = emlio_fail(err, EMLIO_EINVAL, "the state was saved with %s than this loader has",
                            facts[i][1]);
    }
    json_decref(now);
    return rc;
}

emlio_status emlio_state_save(const emlio_plan *plan, const emlio_dataset_info *dataset,
                              emlio_cursor at, char **json, emlio_error *err)
{
    char seed[SEED_TEXT];
    snprintf(seed, sizeof seed, "%" PRIu64, plan->seed);
    json_t *choice = describe_choice(plan, dataset);
    bool plain = json_object_size(choice) == 0;
    json_t *state = json_pack(
        "{si sI sI ss ss s{sI sI sI ss} sO*}", "version", plain ? PLAIN_VERSION : STATE_VERSION,
        "epoch", (json_int_t)at.epoch, "position", (json_int_t)at.position, "seed", seed, "shuffle",
        emlio_shuffle_names[plan->shuffle], "dataset", "samples", (json_int_t)dataset->samples,
        "shards", (json_int_t)dataset->shards, "bytes", (json_int_t)dataset->bytes, "fingerprint",
        dataset->fingerprint, "choice", plain ? NULL : choice);
    *json = state && choice ? emlio_json_dump(state, 0) : NULL;
    json_decref(choice);
    json_decref(state);
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status compare_datasets(const saved *s, const emlio_dataset_info *dataset,
                                     emlio_error *err)
{
    const struct {
        const char *what;
        uint64_t then, now;
    } counts[] = {{"samples", (uint64_t)s->samples, dataset->samples},
                  {"shards", (uint64_t)s->shards, dataset->shards},
                  {"bytes", (uint64_t)s->bytes, dataset->bytes}};
    for (size_t i = 0; i < EMLIO_COUNT(counts); i++)
        if (counts[i].then != counts[i].now)
            return emlio_fail(err, EMLIO_EINVAL,
                              "the state is of another dataset: that had %" PRIu64
                              " %s, and this has %" PRIu64,
                              counts[i].then, counts[i].what, counts[i].now);
    if (strcmp(s->fingerprint, dataset->fingerprint) != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the state is of another dataset: it is as large, but its names or "
                          "contents differ (fingerprint %s, now %s)",
                          s->fingerprint, dataset->fingerprint);
    return EMLIO_OK;
}

static emlio_status check(json_t *state, const emlio_plan *plan, const emlio_dataset_info *dataset,
                          emlio_cursor *at, emlio_error *err)
{
    json_int_t version = json_integer_value(json_object_get(state, "version"));
    if (version > STATE_VERSION)
        return emlio_fail(err, EMLIO_EINVAL, "the state has version %lld and needs a newer EMLIO",
                          version);
    saved s;
    json_error_t fault;
    errno = 0;
    if (json_unpack_ex(state, &fault, 0, "{sI sI sI ss ss s{sI sI sI ss}}", "version", &version,
                       "epoch", &s.epoch, "position", &s.position, "seed", &s.seed, "shuffle",
                       &s.shuffle, "dataset", "samples", &s.samples, "shards", &s.shards, "bytes",
                       &s.bytes, "fingerprint", &s.fingerprint) != 0)
        return errno == ENOMEM
                   ? emlio_fail_memory(err)
                   : emlio_fail(err, EMLIO_EINVAL, "this is not a loader's state: %s", fault.text);
    if (version < 1 || s.epoch < 0 || s.position < 0 ||
        (version == PLAIN_VERSION && s.position >= s.samples))
        return emlio_fail(err, EMLIO_EINVAL,
                          "the state's version, epoch or position is out of range");

    char seed[SEED_TEXT];
    snprintf(seed, sizeof seed, "%" PRIu64, plan->seed);
    if (strcmp(s.seed, seed) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "the state has seed %s, but this loader has seed %s",
                          s.seed, seed);
    if (strcmp(s.shuffle, emlio_shuffle_names[plan->shuffle]) != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the state has shuffle=%s, but this loader has shuffle=%s", s.shuffle,
                          emlio_shuffle_names[plan->shuffle]);
    *at = (emlio_cursor){(uint64_t)s.epoch, (uint64_t)s.position};
    emlio_status rc = compare_datasets(&s, dataset, err);
    if (rc == EMLIO_OK)
        rc = compare_choices(json_object_get(state, "choice"), plan, dataset, err);
    if (rc == EMLIO_OK && at->position >= plan->samples)
        return emlio_fail(err, EMLIO_EINVAL, "the state's position is out of range");
    return rc;
}

static emlio_status parse(const char *json, json_t **state, emlio_error *err)
{
    emlio_status rc = emlio_json_load(emlio_span_of(json), state, err);
    if (rc == EMLIO_EINVAL)
        emlio_error_prefix(err, "this is not a loader's state");
    return rc;
}

emlio_status emlio_state_load(const emlio_plan *plan, const emlio_dataset_info *dataset,
                              const char *json, emlio_cursor *at, emlio_error *err)
{
    json_t *state;
    emlio_status rc = parse(json, &state, err);
    if (rc == EMLIO_OK)
        rc = check(state, plan, dataset, at, err);
    json_decref(state);
    return rc;
}

emlio_status emlio_state_vouches(const char *json, const emlio_dataset_info *dataset,
                                 emlio_error *err)
{
    json_t *state;
    emlio_status rc = parse(json, &state, err);
    if (rc != EMLIO_OK)
        return rc;
    const char *fingerprint =
        json_string_value(json_object_get(json_object_get(state, "dataset"), "fingerprint"));
    if (!fingerprint)
        rc = emlio_fail(err, EMLIO_EINVAL, "this is not a loader's state: it names no dataset");
    else if (strcmp(fingerprint, dataset->fingerprint) != 0)
        rc = EMLIO_END;
    json_decref(state);
    return rc;
}
