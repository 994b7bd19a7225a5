#include "push/merge.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/vec.h"
#include "dataset/stated_counts.h"
#include "net/socket.h"

struct emlio_merge_stream {
    uint64_t next; /* the number of its next message */
    enum {
        UNSEEN,
        OPEN,
        CLOSED
    } state;
};

typedef struct merge_sender {
    emlio_envelope envelope; /* with epoch and step 0 */
    char peer[EMLIO_ADDRESS_TEXT];
    emlio_manifest manifest;
    uint32_t *places; /* of its shards, in the whole dataset */
    uint64_t step;    /* its next in the present epoch */
    emlio_error failure;
    emlio_merge_stream streams[EMLIO_PUSH_MAX_STREAMS];
} merge_sender;

struct emlio_merge {
    size_t senders, count, described;
    emlio_manifest manifest;
    emlio_receiver_info info;
    emlio_cursor at;
    merge_sender *due; /* NULL until all are described */
    merge_sender *known[];
};

/* One sender's shard, on its way into the whole dataset. */
typedef struct sender_shard {
    const emlio_shard *shard;
    uint32_t *place;
    size_t order;
} sender_shard;

emlio_merge *emlio_merge_new(size_t senders)
{
    emlio_merge *m = calloc(1, sizeof *m + senders * sizeof(merge_sender *));
    if (m)
        m->senders = senders;
    return m;
}

void emlio_merge_free(emlio_merge *m)
{
    if (!m)
        return;
    for (size_t i = 0; i < m->count; i++) {
        emlio_manifest_free(&m->known[i]->manifest);
        free(m->known[i]->places);
        free(m->known[i]);
    }
    emlio_manifest_free(&m->manifest);
    free(m);
}

/* Each sender's batches are spread evenly over the epoch. */
static void choose_due(emlio_merge *m)
{
    double earliest = 1;
    for (size_t i = 0; i < m->count; i++) {
        merge_sender *s = m->known[i];
        double when = ((double)s->step + 0.5) / (double)s->envelope.steps;
        if (when < earliest) {
            earliest = when;
            m->due = s;
        }
    }
}

static int by_content(const void *left, const void *right)
{
    const merge_sender *a = *(merge_sender *const *)left, *b = *(merge_sender *const *)right;
    int order = EMLIO_COMPARE(a->manifest.fingerprint, b->manifest.fingerprint);
    order = order ? order : EMLIO_COMPARE(a->envelope.seed, b->envelope.seed);
    order = order ? order : strcmp(a->manifest.shards[0].root, b->manifest.shards[0].root);
    return order ? order : EMLIO_COMPARE(a->envelope.sender, b->envelope.sender);
}

static int by_name(const void *left, const void *right)
{
    const sender_shard *a = left, *b = right;
    int order = strcmp(a->shard->name, b->shard->name);
    order = order ? order : EMLIO_COMPARE(a->shard->fingerprint, b->shard->fingerprint);
    return order ? order : EMLIO_COMPARE(a->order, b->order);
}

/* Without checksums, names and sizes alone prove nothing. */
static bool is_repeat(const emlio_shard *a, const emlio_shard *b)
{
    return a->count > 0 && strcmp(a->name, b->name) == 0 && a->fingerprint == b->fingerprint &&
           (a->format->has_crcs ||
            (a->identity.sampled && a->identity.sampled == b->identity.sampled));
}

/* One sender's shards keep its order. Those of several go by name, as within one folder. */
static emlio_status add_shards(emlio_merge *m, sender_shard *all, size_t count, emlio_error *err)
{
    if (m->count > 1)
        qsort(all, count, sizeof *all, by_name);
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        const emlio_shard *shard = all[i].shard, *before = i > 0 ? all[i - 1].shard : NULL;
        if (m->count > 1 && before && is_repeat(before, shard))
            return emlio_fail(err, EMLIO_EDATA,
                              "two senders have the shard %s, so its samples would come twice an "
                              "epoch: give each sender shards of its own",
                              shard->name);
        *all[i].place = (uint32_t)i;
        rc = emlio_manifest_add(&m->manifest, shard, err);
    }
    if (rc == EMLIO_OK)
        rc = emlio_manifest_finish(&m->manifest, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_counts_check(&m->manifest, &m->manifest.findings);
    return emlio_findings_check(&m->manifest.findings, err);
}

static emlio_status merge_datasets(emlio_merge *m, emlio_error *err)
{
    qsort(m->known, m->count, sizeof(merge_sender *), by_content);
    EMLIO_VEC(sender_shard) all = {0};
    for (size_t i = 0; i < m->count; i++) {
        merge_sender *s = m->known[i];
        s->places = calloc(s->manifest.shard_count, sizeof *s->places);
        all.failed |= !s->places || !emlio_strvec_add_all(&m->manifest.fields,
                                                          emlio_strvec_view(&s->manifest.fields));
        for (size_t j = 0; j < s->manifest.shard_count && !all.failed; j++)
            EMLIO_VEC_PUSH(&all, (sender_shard){&s->manifest.shards[j], &s->places[j], all.count});
        emlio_findings_merge(&m->manifest.findings, &s->manifest.findings);
        m->info.steps += s->envelope.steps;
        m->info.batch_size = EMLIO_MAX(m->info.batch_size, s->envelope.batch_size);
    }
    emlio_status rc =
        all.failed ? emlio_fail_memory(err) : add_shards(m, all.items, all.count, err);
    free(all.items);
    if (rc != EMLIO_OK)
        return rc;
    const emlio_envelope *any = &m->known[0]->envelope;
    m->info.epochs = any->epochs;
    m->info.rank = (uint32_t)any->rank;
    m->info.world_size = (uint32_t)any->world_size;
    m->info.classes = emlio_strvec_view(&m->manifest.classes);
    choose_due(m);
    return EMLIO_OK;
}

static emlio_status check_new_sender(const emlio_merge *m, const emlio_envelope *new,
                                     emlio_error *err)
{
    if (m->count == m->senders)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "it is one more than senders=%zu; if it was restarted, restart the "
                          "receivers too, since a push cannot be resumed",
                          m->senders);
    if (m->count == 0)
        return EMLIO_OK;
    const merge_sender *first = m->known[0];
    if (new->rank != first->envelope.rank || new->world_size != first->envelope.world_size)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "it lists this receiver as rank %" PRIu64 " of %" PRIu64 ", but the one "
                          "at %s as rank %" PRIu64 " of %" PRIu64
                          ": give every sender the same --to",
                          new->rank, new->world_size, first->peer, first->envelope.rank,
                          first->envelope.world_size);
    if (new->epochs != first->envelope.epochs)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "it has --epochs %" PRIu64 ", but the one at %s has --epochs %" PRIu64,
                          new->epochs, first->peer, first->envelope.epochs);
    return EMLIO_OK;
}

static merge_sender *find_sender(const emlio_merge *m, uint64_t sender)
{
    for (size_t i = 0; i < m->count; i++)
        if (m->known[i]->envelope.sender == sender)
            return m->known[i];
    return NULL;
}

static emlio_status find_or_add_sender(emlio_merge *m, emlio_envelope envelope, const char *peer,
                                       merge_sender **out, emlio_error *err)
{
    envelope.epoch = envelope.step = 0;
    merge_sender *s = *out = find_sender(m, envelope.sender);
    if (s && s->envelope.rank != envelope.rank)
        return emlio_fail(err, EMLIO_ESOURCE, "it lists this receiver twice in --to");
    if (s && memcmp(&s->envelope, &envelope, sizeof envelope) != 0)
        return emlio_fail(err, EMLIO_EDATA, "its messages disagree about its plan");
    if (s)
        return EMLIO_OK;
    emlio_status rc = check_new_sender(m, &envelope, err);
    if (rc != EMLIO_OK)
        return rc;
    if (!(s = *out = calloc(1, sizeof *s)))
        return emlio_fail_memory(err);
    s->envelope = envelope;
    snprintf(s->peer, sizeof s->peer, "%s", peer);
    for (size_t i = 0; i < envelope.streams; i++)
        s->streams[i] = (emlio_merge_stream){i, UNSEEN};
    m->known[m->count++] = s;
    return EMLIO_OK;
}

emlio_status emlio_merge_add(emlio_merge *m, emlio_message *message, const char *peer,
                             emlio_merge_stream **connection, emlio_error *err)
{
    const emlio_envelope *envelope = &message->envelope;
    merge_sender *s;
    emlio_status rc = find_or_add_sender(m, *envelope, peer, &s, err);
    if (rc != EMLIO_OK)
        return rc;
    uint64_t number = emlio_envelope_number(envelope);
    emlio_merge_stream *stream = &s->streams[number % envelope->streams];
    if (message->failure.status != EMLIO_OK)
        s->failure = message->failure;
    else if (number != stream->next)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "a message was lost or repeated: step %" PRIu64 " of epoch %" PRIu64
                          " came in place of step %" PRIu64 " of epoch %" PRIu64,
                          envelope->step, envelope->epoch, stream->next % envelope->steps,
                          stream->next / envelope->steps);
    *connection = stream;
    stream->state = OPEN;
    if (message->failure.status != EMLIO_OK)
        return EMLIO_OK;
    stream->next += envelope->streams;
    if (number > 0)
        return EMLIO_OK;
    s->manifest = message->manifest;
    message->manifest = (emlio_manifest){0};
    return ++m->described == m->senders ? merge_datasets(m, err) : EMLIO_OK;
}

void emlio_merge_hang_up(emlio_merge_stream *stream)
{
    if (stream)
        stream->state = CLOSED;
}

const emlio_manifest *emlio_merge_manifest(const emlio_merge *m)
{
    return m->due ? &m->manifest : NULL;
}

const emlio_receiver_info *emlio_merge_info(const emlio_merge *m)
{
    return m->due ? &m->info : NULL;
}

emlio_merge_turn emlio_merge_turn_of(const emlio_merge *m, const emlio_envelope *envelope)
{
    if (envelope->epoch < m->at.epoch)
        return EMLIO_MERGE_SKIPPED;
    bool due = m->due && envelope->sender == m->due->envelope.sender &&
               envelope->epoch == m->at.epoch && envelope->step == m->due->step;
    return due ? EMLIO_MERGE_DUE : EMLIO_MERGE_EARLY;
}

emlio_status emlio_merge_accept(emlio_merge *m, emlio_message *message, emlio_cursor *at,
                                emlio_error *err)
{
    merge_sender *s = m->due;
    for (uint32_t i = 0; i < message->raw->count; i++) {
        uint64_t index = message->indexes[i];
        if (index >= s->manifest.samples)
            return emlio_fail(err, EMLIO_EDATA, "it has no sample %" PRIu64, index);
        uint32_t shard = emlio_manifest_locate(&s->manifest, index);
        emlio_sample *item = &message->raw->samples[i].item;
        item->shard = s->places[shard];
        item->record = (uint32_t)(index - s->manifest.shards[shard].first);
    }
    *at = m->at;
    s->step++;
    if (++m->at.position == m->info.steps)
        emlio_merge_skip_to(m, m->at.epoch + 1);
    else
        choose_due(m);
    return EMLIO_OK;
}

void emlio_merge_skip_to(emlio_merge *m, uint64_t epoch)
{
    if (epoch <= m->at.epoch)
        return;
    m->at = (emlio_cursor){epoch, 0};
    for (size_t i = 0; i < m->count; i++)
        m->known[i]->step = 0;
    choose_due(m);
}

static bool may_come(const merge_sender *s, uint64_t number)
{
    const emlio_merge_stream *wanted = &s->streams[number % s->envelope.streams];
    if (wanted->state != UNSEEN)
        return wanted->state == OPEN;
    /* A connection that ended before its first message cannot be told from a stranger's. */
    for (const emlio_merge_stream *c = s->streams; c < s->streams + s->envelope.streams; c++)
        if (c->state == CLOSED && c->next < s->envelope.epochs * s->envelope.steps &&
            s->failure.status == EMLIO_OK)
            return false;
    return true;
}

static bool awaits_batch(const merge_sender *s, uint64_t epoch, emlio_error *err)
{
    bool coming = may_come(s, epoch * s->envelope.steps + s->step);
    if (!coming && s->failure.status != EMLIO_OK)
        emlio_error_set(err, s->failure.status, "the sender at %s failed: %s", s->peer,
                        s->failure.message);
    else
        emlio_error_set(err, EMLIO_ESOURCE,
                        "the sender at %s %s its step %" PRIu64 " of epoch %" PRIu64, s->peer,
                        coming ? "has not sent" : "went away before", s->step, epoch);
    return coming;
}

bool emlio_merge_awaits(const emlio_merge *m, emlio_error *err)
{
    if (m->due)
        return awaits_batch(m->due, m->at.epoch, err);
    for (size_t i = 0; i < m->count; i++)
        if (m->known[i]->manifest.shard_count == 0 && !awaits_batch(m->known[i], 0, err))
            return false;
    emlio_error_set(err, EMLIO_ESOURCE, "%zu of senders=%zu have begun to push", m->described,
                    m->senders);
    return true;
}
