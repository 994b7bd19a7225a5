/* A request is split into one for each member that holds any of its items, and completes with the
 * last of them. */
#include "source/joined.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct member {
    emlio_source *source;
    uint32_t first_shard;
} member;

typedef struct joined {
    emlio_source source;
    emlio_manifest manifest;
    char name[512];
    emlio_crew *crew; /* splits requests, so that a failure to can complete them */
    pthread_mutex_t lock;
    emlio_link splits;
    size_t count;
    member members[];
} joined;

typedef struct share {
    emlio_request request;
    struct split *split;
} share;

typedef struct split {
    emlio_link link;
    emlio_request *whole;
    emlio_item *items; /* grouped by member */
    uint32_t *places;  /* each one's place in the whole */
    size_t out;
    emlio_error failure;
    share shares[];
} split;

static void free_split(split *s)
{
    if (s) {
        free(s->items);
        free(s->places);
    }
    free(s);
}

static void share_done(emlio_request *request, const emlio_error *failure)
{
    split *s = EMLIO_CONTAINER(request, share, request)->split;
    emlio_request *whole = s->whole;
    joined *self = (joined *)whole->source;
    pthread_mutex_lock(&self->lock);
    if (failure && s->failure.status == EMLIO_OK)
        s->failure = *failure;
    bool last = --s->out == 0;
    if (last)
        emlio_list_remove(&s->link);
    pthread_mutex_unlock(&self->lock);
    if (!last)
        return;
    for (uint32_t i = 0; i < whole->count; i++) {
        s->items[i].shard = whole->items[s->places[i]].shard;
        whole->items[s->places[i]] = s->items[i];
    }
    whole->answered = whole->count;
    whole->complete(whole, s->failure.status == EMLIO_OK ? NULL : &s->failure);
    free_split(s);
}

static void deal(const joined *self, split *s)
{
    const emlio_request *whole = s->whole;
    for (uint32_t m = 0, next = 0; m < self->count; m++) {
        const member *to = &self->members[m];
        uint32_t first = next;
        for (uint32_t i = 0; i < whole->count; i++) {
            uint32_t shard = whole->items[i].shard - to->first_shard;
            if (shard < to->source->manifest->shard_count) {
                s->places[next] = i;
                s->items[next++] = (emlio_item){shard, .record = whole->items[i].record};
            }
        }
        s->shares[m] =
            (share){{whole->selection, s->items + first, next - first, .complete = share_done}, s};
        s->out += next > first;
    }
}

/* Under the lock. */
static void pass_on_cancel(const joined *self, split *s)
{
    for (size_t m = 0; m < self->count && atomic_load(&s->whole->canceled); m++)
        if (s->shares[m].request.count > 0 && !atomic_load(&s->shares[m].request.canceled))
            emlio_source_cancel(self->members[m].source, &s->shares[m].request);
}

static void split_request(emlio_task *task, unsigned worker)
{
    (void)worker;
    emlio_request *whole = EMLIO_CONTAINER(task, emlio_request, task);
    joined *self = (joined *)whole->source;
    split *s = calloc(1, sizeof *s + self->count * sizeof(share));
    if (!s || !(s->items = malloc(whole->count * sizeof *s->items)) ||
        !(s->places = malloc(whole->count * sizeof *s->places))) {
        free_split(s);
        whole->complete(whole, &(emlio_error){EMLIO_ENOMEM, "out of memory"});
        return;
    }
    s->whole = whole;
    deal(self, s);
    pthread_mutex_lock(&self->lock);
    emlio_list_append(&self->splits, &s->link);
    for (size_t m = 0; m < self->count; m++)
        if (s->shares[m].request.count > 0)
            emlio_source_submit(self->members[m].source, &s->shares[m].request);
    pass_on_cancel(self, s);
    pthread_mutex_unlock(&self->lock);
}

static void joined_submit(emlio_source *source, emlio_request *request)
{
    request->task.run = split_request;
    emlio_crew_submit(((joined *)source)->crew, &request->task);
}

static void joined_notice_cancels(emlio_source *source)
{
    joined *self = (joined *)source;
    pthread_mutex_lock(&self->lock);
    EMLIO_LIST_EACH (link, &self->splits)
        pass_on_cancel(self, EMLIO_CONTAINER(link, split, link));
    pthread_mutex_unlock(&self->lock);
}

static void joined_health(emlio_source *source, emlio_source_health *sum)
{
    const joined *self = (joined *)source;
    for (size_t m = 0; m < self->count; m++) {
        emlio_source_health one;
        emlio_source_report(self->members[m].source, &one);
        if (emlio_source_health_add(sum, &one))
            emlio_error_prefix(&sum->last_failure, "%s", self->members[m].source->name);
    }
}

static void joined_free(emlio_source *source)
{
    joined *self = (joined *)source;
    emlio_crew_free(self->crew);
    for (size_t m = 0; m < self->count; m++)
        emlio_source_free(self->members[m].source);
    emlio_manifest_free(&self->manifest);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static const emlio_source_ops joined_ops = {.submit = joined_submit,
                                            .notice_cancels = joined_notice_cancels,
                                            .health = joined_health,
                                            .free = joined_free};

static emlio_status append_manifest(emlio_manifest *to, const emlio_manifest *from,
                                    emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < from->shard_count && rc == EMLIO_OK; i++)
        rc = emlio_manifest_add(to, &from->shards[i], err);
    to->ignored += from->ignored;
    to->indexed += from->indexed;
    if (!emlio_strings_add_all(&to->fields, emlio_strings_view(&from->fields)) ||
        !emlio_strings_add_all(&to->warnings, emlio_strings_view(&from->warnings)))
        return emlio_fail_memory(err);
    return rc;
}

emlio_status emlio_joined_new(emlio_source *const *members, size_t count, emlio_source **out,
                              emlio_error *err)
{
    joined *self = calloc(1, sizeof *self + count * sizeof(member));
    if (!self)
        return emlio_fail_memory(err);
    self->source = (emlio_source){&joined_ops, &self->manifest, self->name};
    pthread_mutex_init(&self->lock, NULL);
    emlio_list_init(&self->splits);

    emlio_strings names = {0};
    emlio_status rc = emlio_crew_new("emlio-split", 1, &self->crew, err);
    for (size_t m = 0; m < count && rc == EMLIO_OK; m++) {
        self->members[m] = (member){members[m], (uint32_t)self->manifest.shard_count};
        emlio_strings_add(&names, members[m]->name);
        rc = append_manifest(&self->manifest, members[m]->manifest, err);
    }
    emlio_names_summary(emlio_strings_view(&names), self->name, sizeof self->name);
    emlio_strings_free(&names);
    if (rc == EMLIO_OK)
        rc = emlio_manifest_finish(&self->manifest, err);
    if (rc != EMLIO_OK) {
        joined_free(&self->source);
        return rc;
    }
    self->count = count;
    *out = &self->source;
    return EMLIO_OK;
}
