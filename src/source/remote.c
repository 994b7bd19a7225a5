/* Runs a client on its own thread. Everything that other threads touch is here, under the lock. */
#include "source/remote.h"

#include <stdlib.h>

#include "base/thread.h"
#include "base/watch.h"
#include "source/client.h"
#include "source/patience.h"

typedef struct remote {
    emlio_source source;
    emlio_url url;
    emlio_client *client;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t settled; /* the manifest has come, or never will */
    emlio_link inbox;
    bool cancels, stopping;
    emlio_client_state state;
} remote;

static void *run(void *argument)
{
    remote *self = argument;
    for (;;) {
        emlio_link arrivals;
        emlio_list_init(&arrivals);
        pthread_mutex_lock(&self->lock);
        emlio_client_report(self->client, &self->state);
        if (self->state.manifest || self->state.hopeless)
            pthread_cond_signal(&self->settled);
        emlio_list_move(&arrivals, &self->inbox);
        bool cancels = self->cancels, stopping = self->stopping;
        self->cancels = false;
        pthread_mutex_unlock(&self->lock);
        if (stopping)
            return NULL;

        for (emlio_link *link; (link = emlio_list_pop(&arrivals));)
            emlio_client_add(self->client, EMLIO_CONTAINER(link, emlio_request, task.link));
        if (cancels)
            emlio_client_drop_canceled(self->client);
        emlio_client_turn(self->client);
    }
}

static void remote_submit(emlio_source *source, emlio_request *request)
{
    remote *self = (remote *)source;
    pthread_mutex_lock(&self->lock);
    bool first = emlio_list_empty(&self->inbox);
    emlio_list_append(&self->inbox, &request->task.link);
    pthread_mutex_unlock(&self->lock);
    if (first)
        emlio_client_wake(self->client);
}

static void raise_flag(remote *self, bool *flag)
{
    pthread_mutex_lock(&self->lock);
    bool first = !*flag;
    *flag = true;
    pthread_mutex_unlock(&self->lock);
    if (first)
        emlio_client_wake(self->client);
}

static void remote_notice_cancels(emlio_source *source)
{
    raise_flag((remote *)source, &((remote *)source)->cancels);
}

static void remote_health(emlio_source *source, emlio_source_health *health)
{
    remote *self = (remote *)source;
    pthread_mutex_lock(&self->lock);
    *health = self->state.health;
    pthread_mutex_unlock(&self->lock);
}

static void destroy(remote *self)
{
    if (self->client)
        emlio_client_free(self->client);
    pthread_cond_destroy(&self->settled);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void remote_free(emlio_source *source)
{
    remote *self = (remote *)source;
    raise_flag(self, &self->stopping);
    pthread_join(self->thread, NULL);
    destroy(self);
}

static const emlio_source_ops remote_ops = {.submit = remote_submit,
                                            .notice_cancels = remote_notice_cancels,
                                            .health = remote_health,
                                            .free = remote_free};

static emlio_status await_manifest(remote *self, int64_t timeout, const emlio_watch *watch,
                                   emlio_error *err)
{
    emlio_patience patience = emlio_patience_begin(timeout);
    for (;;) {
        pthread_mutex_lock(&self->lock);
        if (!self->state.manifest && !self->state.hopeless)
            emlio_cond_wait_until(&self->settled, &self->lock, emlio_now() + EMLIO_WATCH_PERIOD);
        emlio_client_state state = self->state;
        pthread_mutex_unlock(&self->lock);

        self->source.manifest = state.manifest;
        if (state.manifest)
            return EMLIO_OK;
        if (state.hopeless) {
            emlio_status status = state.health.last_failure.status;
            return emlio_fail(err, status, "%s: %s", self->url.text,
                              state.health.last_failure.message);
        }
        emlio_status rc = emlio_patience_check(&patience, &self->source, watch, err);
        if (rc == EMLIO_OK && state.total > 0)
            rc =
                emlio_watch_progress(watch, "the daemon is indexing", state.done, state.total, err);
        if (rc != EMLIO_OK)
            return rc;
    }
}

emlio_status emlio_remote_open(const char *url, const char *token, int64_t timeout,
                               const emlio_watch *watch, emlio_source **out, emlio_error *err)
{
    remote *self = calloc(1, sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    self->source = (emlio_source){.ops = &remote_ops, .name = self->url.text};
    pthread_mutex_init(&self->lock, NULL);
    emlio_cond_init(&self->settled);
    emlio_list_init(&self->inbox);

    emlio_status rc = emlio_url_parse(url, &self->url, err);
    if (rc == EMLIO_OK)
        rc = emlio_client_new(&self->url, token, timeout, &self->client, err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_start(&self->thread, "emlio-net", run, self, err);
    if (rc != EMLIO_OK) {
        destroy(self);
        return rc;
    }
    rc = await_manifest(self, timeout, watch, err);
    if (rc != EMLIO_OK) {
        remote_free(&self->source);
        return rc;
    }
    *out = &self->source;
    return EMLIO_OK;
}
