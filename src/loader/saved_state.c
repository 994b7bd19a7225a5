#include "loader/saved_state.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/jansson_io.h"
#include "base/util.h"
#include "dataset/identity.h"
#include "source/checksum_builder.h"

enum {
    PLAIN_VERSION = 1,
    CHOICE_VERSION = 2,  /* has the key "choice", which a reader of version 1 would skip */
    REPEATS_VERSION = 3, /* has "repeats" in that, which a reader of version 2 would skip */
    SEED_TEXT = 21
};

/* The seed is text because JSON's numbers cannot be trusted with 64 bits. */
typedef struct saved_fields {
    json_int_t epoch, position, samples, shards, bytes;
    const char *seed, *shuffle, *fingerprint;
} saved_fields;

typedef struct hex_text {
    char text[SEED_TEXT];
} hex_text;

static hex_text hex_of(uint64_t digest)
{
    hex_text out;
    snprintf(out.text, sizeof out.text, "%016" PRIx64, digest);
    return out;
}

/* False if memory runs out. */
static bool set_digest(json_t *facts, const char *key, uint64_t digest)
{
    return json_object_set_new(facts, key, json_string(hex_of(digest).text)) == 0;
}

/* A file that cannot be read must not keep a job from saving its state, which then says less. */
static emlio_status add_identity(json_t *facts, const emlio_manifest *dataset, emlio_error *err)
{
    if (emlio_checksums_build_if_small(dataset, false, NULL, err) == EMLIO_ENOMEM)
        return EMLIO_ENOMEM;
    emlio_identity now = emlio_manifest_identity(dataset);
    if ((now.sampled && !set_digest(facts, "sampled", now.sampled)) ||
        (now.checksum && !set_digest(facts, "checksum", now.checksum)))
        return emlio_fail_memory(err);
    return EMLIO_OK;
}

static uint64_t digest_in(const json_t *facts, const char *key)
{
    const char *text = json_string_value(json_object_get(facts, key));
    return text ? strtoull(text, NULL, 16) : 0;
}

static emlio_status compare_contents(const json_t *facts, const emlio_manifest *dataset,
                                     emlio_error *err)
{
    emlio_identity then = {digest_in(facts, "sampled"), digest_in(facts, "checksum")};
    emlio_status rc =
        then.checksum ? emlio_checksums_build_if_small(dataset, false, NULL, err) : EMLIO_OK;
    if (rc != EMLIO_OK || !emlio_identities_differ(then, emlio_manifest_identity(dataset)))
        return rc;
    return emlio_fail(err, EMLIO_EDATA,
                      "the state is of another dataset: it has the same names and sizes, but its "
                      "contents differ. To go on all the same, delete the keys 'sampled' and "
                      "'checksum' from the state's 'dataset'");
}

/* How the plan departs from reading every sample once: an object, which is empty if it does not. */
static json_t *describe_sampling(const emlio_plan *plan, const emlio_manifest *dataset)
{
    const emlio_sampler *sampler = plan->sampler;
    json_t *facts = json_object();
    bool ok = true;
    if (sampler &&
        (sampler->count > 1 || sampler->lists->numbers || sampler->samples != dataset->samples))
        ok = set_digest(facts, "samples", sampler->digest);
    if (sampler && sampler->samples != plan->samples)
        ok &= json_object_set_new(facts, "samples_per_epoch",
                                  json_integer((json_int_t)plan->samples)) == 0;
    if (plan->weights)
        ok &= set_digest(facts, "weights", plan->weights->digest);
    if (plan->repeats > 1)
        ok &= json_object_set_new(facts, "repeats", json_integer(plan->repeats)) == 0;
    return emlio_json_unless(!ok, facts);
}

static emlio_status compare_sampling(json_t *then, const emlio_plan *plan,
                                     const emlio_manifest *dataset, emlio_error *err)
{
    static const char *const facts[][2] = {{"samples", "another subset, split or mixture"},
                                           {"samples_per_epoch", "another samples_per_epoch"},
                                           {"weights", "other weights"},
                                           {"repeats", "other repeats"}};
    json_t *now = describe_sampling(plan, dataset);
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

emlio_status emlio_saved_state_write(const emlio_plan *plan, const emlio_manifest *dataset,
                                     emlio_cursor at, char **json, emlio_error *err)
{
    char seed[SEED_TEXT];
    snprintf(seed, sizeof seed, "%" PRIu64, plan->seed);
    json_t *choice = describe_sampling(plan, dataset);
    bool plain = json_object_size(choice) == 0;
    int version = plain ? PLAIN_VERSION : plan->repeats > 1 ? REPEATS_VERSION : CHOICE_VERSION;
    json_t *state = json_pack(
        "{si sI sI ss ss s{sI sI sI ss} sO*}", "version", version, "epoch", (json_int_t)at.epoch,
        "position", (json_int_t)at.position, "seed", seed, "shuffle",
        emlio_shuffle_names[plan->shuffle], "dataset", "samples", (json_int_t)dataset->samples,
        "shards", (json_int_t)dataset->shard_count, "bytes", (json_int_t)dataset->bytes,
        "fingerprint", hex_of(dataset->fingerprint).text, "choice", plain ? NULL : choice);
    emlio_status rc = state && choice
                          ? add_identity(json_object_get(state, "dataset"), dataset, err)
                          : emlio_fail_memory(err);
    *json = rc == EMLIO_OK ? emlio_json_dump(state, 0) : NULL;
    json_decref(choice);
    json_decref(state);
    return *json || rc != EMLIO_OK ? rc : emlio_fail_memory(err);
}

static emlio_status compare_datasets(const saved_fields *s, const emlio_manifest *dataset,
                                     emlio_error *err)
{
    const struct {
        const char *what;
        uint64_t then, now;
    } counts[] = {{"samples", (uint64_t)s->samples, dataset->samples},
                  {"shards", (uint64_t)s->shards, dataset->shard_count},
                  {"bytes", (uint64_t)s->bytes, dataset->bytes}};
    for (size_t i = 0; i < EMLIO_COUNT(counts); i++)
        if (counts[i].then != counts[i].now)
            return emlio_fail(err, EMLIO_EINVAL,
                              "the state is of another dataset: that had %" PRIu64
                              " %s, and this has %" PRIu64,
                              counts[i].then, counts[i].what, counts[i].now);
    if (strcmp(s->fingerprint, hex_of(dataset->fingerprint).text) != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the state is of another dataset: it is as large, but its names or "
                          "contents differ (fingerprint %s, now %s)",
                          s->fingerprint, hex_of(dataset->fingerprint).text);
    return EMLIO_OK;
}

static emlio_status check(json_t *state, const emlio_plan *plan, const emlio_manifest *dataset,
                          emlio_cursor *at, emlio_error *err)
{
    json_int_t version = json_integer_value(json_object_get(state, "version"));
    if (version > REPEATS_VERSION)
        return emlio_fail(err, EMLIO_EINVAL, "the state has version %lld and needs a newer EMLIO",
                          version);
    saved_fields s;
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
        rc = compare_sampling(json_object_get(state, "choice"), plan, dataset, err);
    if (rc == EMLIO_OK && at->position >= plan->samples)
        return emlio_fail(err, EMLIO_EINVAL, "the state's position is out of range");
    return rc == EMLIO_OK ? compare_contents(json_object_get(state, "dataset"), dataset, err) : rc;
}

static emlio_status parse(const char *json, json_t **state, emlio_error *err)
{
    emlio_status rc = emlio_json_load(emlio_span_of(json), state, err);
    if (rc == EMLIO_EINVAL)
        emlio_error_prefix(err, "this is not a loader's state");
    return rc;
}

emlio_status emlio_saved_state_read(const emlio_plan *plan, const emlio_manifest *dataset,
                                    const char *json, emlio_cursor *at, emlio_error *err)
{
    json_t *state;
    emlio_status rc = parse(json, &state, err);
    if (rc == EMLIO_OK)
        rc = check(state, plan, dataset, at, err);
    json_decref(state);
    return rc;
}

emlio_status emlio_saved_state_is_of(const char *json, const emlio_manifest *dataset,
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
    else if (strcmp(fingerprint, hex_of(dataset->fingerprint).text) != 0)
        rc = EMLIO_END;
    json_decref(state);
    return rc;
}
