/* Runs clients, each on a thread of its own: a lane. One lane receives a few gigabytes a second.
 * The others have no connections until those before them are busy. Everything that several threads
 * touch is here, under the lock. */
#include "source/remote.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "source/daemon_client.h"

enum {
    MOST_LANES = 4,
    BUSY_PERCENT = 75,
    FEW_REQUESTS = 4
};
#define LOAD_PERIOD (200 * EMLIO_MS)

typedef struct lane {
    struct remote *remote;
    emlio_daemon_client *client;
    pthread_t thread;
    int64_t period_start, period_cpu;

    emlio_link inbox;
    size_t waiting; /* in the inbox */
    bool cancels;
    emlio_daemon_client_state state;
} lane;

typedef struct remote {
    emlio_source source;
    emlio_url url;
    emlio_credentials *credentials;
    int64_t timeout;
    unsigned wanted; /* lanes */

    pthread_mutex_t lock;
    pthread_cond_t settled; /* the manifest has come, or hope of it has gone */
    bool stopping;
    unsigned started, active;
    lane lanes[MOST_LANES];
} remote;

/* Whether a period has just ended in which the lane's thread had little time to spare. */
static bool was_busy(lane *self)
{
    int64_t now = emlio_now(), period = now - self->period_start;
    if (period < LOAD_PERIOD)
        return false;
    int64_t cpu = emlio_read_clock(CLOCK_THREAD_CPUTIME_ID), used = cpu - self->period_cpu;
    self->period_start = now;
    self->period_cpu = cpu;
    return used > period / 100 * BUSY_PERCENT;
}

static void *run(void *argument)
{
    lane *self = argument;
    remote *r = self->remote;
    for (;;) {
        emlio_link arrivals;
        emlio_list_init(&arrivals);
        bool busy = was_busy(self);
        pthread_mutex_lock(&r->lock);
        bool was_hopeless = self->state.hopeless;
        emlio_daemon_client_report(self->client, &self->state);
        if (self->state.manifest || self->state.hopeless != was_hopeless)
            pthread_cond_signal(&r->settled);
        if (busy && self == &r->lanes[r->active - 1] && r->active < r->started)
            r->active++;
        emlio_list_move(&arrivals, &self->inbox);
        self->state.requests += self->waiting;
        self->waiting = 0;
        bool cancels = self->cancels, stopping = r->stopping;
        self->cancels = false;
        pthread_mutex_unlock(&r->lock);
        if (stopping)
            return NULL;

        for (emlio_link *link; (link = emlio_list_pop(&arrivals));)
            emlio_daemon_client_add(self->client, EMLIO_CONTAINER(link, emlio_request, task.link));
        if (cancels)
            emlio_daemon_client_drop_canceled(self->client);
        emlio_daemon_client_turn(self->client);
    }
}

/* About how long a request would wait there. A lane that has just been added starts with cold
 * streams, so it gets a few requests at a time, and more as its rate grows. */
static double delay_of(const lane *l)
{
    size_t load = l->state.requests + l->waiting;
    return load < FEW_REQUESTS ? 0 : (double)load / (l->state.rate + 1);
}

static void remote_submit(emlio_source *source, emlio_request *request)
{
    remote *self = (remote *)source;
    pthread_mutex_lock(&self->lock);
    lane *best = self->lanes;
    for (lane *l = self->lanes + 1; l < self->lanes + self->active; l++)
        if (delay_of(l) < delay_of(best))
            best = l;
    bool first = best->waiting++ == 0;
    emlio_list_append(&best->inbox, &request->task.link);
    pthread_mutex_unlock(&self->lock);
    if (first)
        emlio_daemon_client_wake(best->client);
}

static void remote_notice_cancels(emlio_source *source)
{
    remote *self = (remote *)source;
    pthread_mutex_lock(&self->lock);
    for (lane *l = self->lanes; l < self->lanes + self->active; l++) {
        if (!l->cancels)
            emlio_daemon_client_wake(l->client);
        l->cancels = true;
    }
    pthread_mutex_unlock(&self->lock);
}

static void remote_health(emlio_source *source, emlio_source_health *health)
{
    remote *self = (remote *)source;
    pthread_mutex_lock(&self->lock);
    for (const lane *l = self->lanes; l < self->lanes + self->active; l++)
        emlio_source_health_add(health, &l->state.health);
    pthread_mutex_unlock(&self->lock);
    health->daemons = 1;
    health->daemons_down = health->daemons_down > 0 && health->streams == 0;
}

static void remote_free(emlio_source *source)
{
    remote *self = (remote *)source;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_mutex_unlock(&self->lock);
    /* The first lane owns the manifest, so it goes last. */
    for (unsigned i = self->started; i-- > 0;) {
        emlio_daemon_client_wake(self->lanes[i].client);
        pthread_join(self->lanes[i].thread, NULL);
        emlio_daemon_client_free(self->lanes[i].client);
    }
    pthread_cond_destroy(&self->settled);
    pthread_mutex_destroy(&self->lock);
    emlio_credentials_release(self->credentials);
    free(self);
}

static const emlio_source_ops remote_ops = {.submit = remote_submit,
                                            .notice_cancels = remote_notice_cancels,
                                            .health = remote_health,
                                            .free = remote_free};

static emlio_status start_lane(remote *self, emlio_error *err)
{
    lane *l = &self->lanes[self->started];
    *l = (lane){.remote = self, .period_start = emlio_now()};
    emlio_list_init(&l->inbox);
    emlio_status rc = emlio_daemon_client_new(&self->url, self->credentials, self->timeout,
                                              self->source.manifest, &l->client, err);
    if (rc != EMLIO_OK)
        return rc;
    pthread_mutex_lock(&self->lock);
    rc = emlio_thread_start(&l->thread, "emlio-net", run, l, err);
    self->started += rc == EMLIO_OK;
    pthread_mutex_unlock(&self->lock);
    if (rc != EMLIO_OK)
        emlio_daemon_client_free(l->client);
    return rc;
}

bool emlio_remote_poll(emlio_source *source, int64_t wait, emlio_remote_opening *opening)
{
    remote *self = (remote *)source;
    const emlio_daemon_client_state *state = &self->lanes[0].state;
    pthread_mutex_lock(&self->lock);
    if (!state->manifest && wait > 0 && state->hopeless == opening->hopeless)
        emlio_cond_wait_until(&self->settled, &self->lock, emlio_now() + wait);
    *opening = (emlio_remote_opening){state->health.daemons_down > 0, state->hopeless,
                                      state->health.last_failure, state->done, state->total};
    const emlio_manifest *manifest = state->manifest;
    pthread_mutex_unlock(&self->lock);
    if (!manifest || source->manifest)
        return manifest != NULL;
    source->manifest = manifest;
    /* The first lane can do all the work, so failing to start the others is no error. */
    while (self->started < self->wanted && start_lane(self, NULL) == EMLIO_OK)
        continue;
    return true;
}

emlio_status emlio_remote_start(const emlio_url *url, emlio_credentials *credentials,
                                int64_t timeout, unsigned lanes, emlio_source **out,
                                emlio_error *err)
{
    remote *self = calloc(1, sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    self->source = (emlio_source){.ops = &remote_ops, .name = self->url.text};
    self->url = *url;
    self->credentials = emlio_credentials_retain(credentials);
    self->timeout = timeout;
    self->wanted = EMLIO_MIN(lanes, MOST_LANES);
    self->active = 1;
    pthread_mutex_init(&self->lock, NULL);
    emlio_cond_init(&self->settled);

    emlio_status rc = start_lane(self, err);
    if (rc != EMLIO_OK) {
        remote_free(&self->source);
        return rc;
    }
    *out = &self->source;
    return EMLIO_OK;
}
