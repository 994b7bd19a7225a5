/* Puts a server together: a listener, event loops, storage threads and dataset watchers. */
#include "server/server.h"

#include <poll.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/watch.h"
#include "energy/monitor.h"
#include "server/acceptor.h"
#include "server/acl.h"
#include "store/guarded.h"

enum {
    LOOPS_FOR_PEERS = 2,
    DRAIN_POLL_MS = 5
};
#define IDLE_BYTES (32 * EMLIO_MIB)

struct emlio_server {
    emlio_server_options options;
    emlio_server_state state;
    emlio_watcher_setup setup;
    emlio_acceptor acceptor;
    emlio_guard *guard; /* or NULL */
    size_t loop_count;
    emlio_loop *loops[EMLIO_MAX_LOOPS];

    pthread_mutex_t lock;
    pthread_cond_t progress; /* a rescan has advanced */
    emlio_served_dataset datasets[];
};

static void wake_loops(emlio_server *self, bool all)
{
    for (size_t i = 0; i < self->loop_count; i++)
        emlio_loop_wake(self->loops[i], all);
}

static void wake_waiters(emlio_watcher_setup *setup)
{
    emlio_server *self = EMLIO_CONTAINER(setup, emlio_server, setup);
    wake_loops(self, false);
    pthread_mutex_lock(&self->lock);
    pthread_cond_broadcast(&self->progress);
    pthread_mutex_unlock(&self->lock);
}

static emlio_status name_datasets(emlio_server *self, const emlio_export *exports, size_t count,
                                  emlio_error *err)
{
    if (count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "there is no dataset to serve");
    emlio_strvec *names = &self->state.names;
    for (const emlio_export *e = exports; e < exports + count; e++) {
        const char *name = e->name ? e->name : "";
        if (!*name || strlen(name) > EMLIO_MAX_NAME || strpbrk(name, "/,# \t\r\n"))
            return emlio_fail(err, EMLIO_EINVAL,
                              "'%s' cannot name a dataset: use 1 to %d bytes, with no blank, "
                              "slash, comma or #",
                              name, EMLIO_MAX_NAME);
        if (emlio_names_find(emlio_strvec_view(names), name) >= 0)
            return emlio_fail(err, EMLIO_EINVAL, "two datasets are named '%s'", name);
        if (emlio_names_of(e->sources).count == 0)
            return emlio_fail(err, EMLIO_EINVAL, "the dataset '%s' has no source", name);
        if (!emlio_strvec_add(names, name))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static emlio_status start_loops(emlio_server *self, size_t count, emlio_error *err)
{
    for (; self->loop_count < count; self->loop_count++)
        if (emlio_loop_new(&self->state, &self->loops[self->loop_count], err) != EMLIO_OK)
            return EMLIO_ENOMEM;
    return EMLIO_OK;
}

static emlio_status start_accepting(emlio_server *self, emlio_error *err)
{
    emlio_server_state *state = &self->state;
    emlio_acceptor *acceptor = &self->acceptor;
    acceptor->log = &self->setup.log;
    acceptor->clients = state->clients =
        emlio_clients_new(state->names.count, state->limits.connections, acceptor->log);
    acceptor->loops = self->loops;
    acceptor->loop_count = self->loop_count;
    state->budget = emlio_budget_new(state->names.count);
    return state->clients && state->budget ? emlio_acceptor_start(acceptor, err)
                                           : emlio_fail_memory(err);
}

static emlio_status load_upstream_tokens(const emlio_server *self, emlio_acl **tokens,
                                         emlio_error *err)
{
    const char *file = self->options.upstream.token_file;
    *tokens = NULL;
    return file ? emlio_acl_load(file, tokens, err) : EMLIO_OK;
}

/* A daemon never shows its own clients' tokens to its sources. */
static emlio_status set_upstream_tokens(emlio_server *self, const emlio_acl *tokens,
                                        emlio_error *err)
{
    for (size_t i = 0; i < self->state.names.count; i++) {
        const char *name = self->state.names.items[i];
        const char *token = tokens ? emlio_acl_token(tokens, name, false) : getenv("EMLIO_TOKEN");
        if (!emlio_upstream_set_token(self->datasets[i].files, token))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static emlio_status start_cache_node(emlio_server *self, const emlio_export *exports,
                                     emlio_error *err)
{
    const emlio_server_options *o = &self->options;
    emlio_server_state *state = &self->state;
    emlio_cache_node_setup setup = {.cache = o->cache,
                                    .upstream = o->upstream,
                                    .index_dir = o->index_dir,
                                    .listener = self->acceptor.listener,
                                    .files = o->files,
                                    .all_files = o->all_files,
                                    .readers = state->readers,
                                    .local_files = emlio_guard_scheme(self->guard),
                                    .log = self->setup.log,
                                    .exports = exports,
                                    .export_count = state->names.count};
    emlio_status rc = emlio_cache_node_new(&setup, &state->cache_node, err);
    for (size_t i = 0; rc == EMLIO_OK && i < state->names.count; i++)
        rc = emlio_cache_node_add(state->cache_node, &exports[i],
                                  emlio_auth_credentials(state->auth, i), &state->datasets[i].files,
                                  err);
    emlio_acl *tokens = NULL;
    if (rc == EMLIO_OK)
        rc = load_upstream_tokens(self, &tokens, err);
    if (rc == EMLIO_OK)
        rc = set_upstream_tokens(self, tokens, err);
    emlio_acl_free(tokens);
    return rc == EMLIO_OK ? emlio_cache_node_start(state->cache_node, err) : rc;
}

static emlio_status start_threads(emlio_server *self, const emlio_export *exports, emlio_error *err)
{
    const emlio_server_options *o = &self->options;
    emlio_server_state *state = &self->state;
    emlio_watcher_setup *setup = &self->setup;
    setup->on_progress = wake_waiters;
    setup->checksums = o->checksums;
    setup->crops = o->crops;
    setup->crops_limit = o->crops_limit;
    setup->pool = emlio_buffer_pool_new(IDLE_BYTES);
    if (!setup->pool)
        return emlio_fail_memory(err);

    emlio_cpu_scope scope = emlio_cpu_account_enter(&state->cpu_meter.account);
    emlio_status rc = emlio_thread_pool_new_growing("emlio-read", emlio_storage_threads(),
                                                    EMLIO_MAX_FETCH_THREADS, &setup->readers, err);
    state->readers = setup->readers;
    if (rc == EMLIO_OK)
        rc = start_loops(self, (size_t)o->threads, err);
    if (rc == EMLIO_OK)
        rc = start_cache_node(self, exports, err);
    emlio_cpu_account_leave(&scope);
    for (size_t i = 0; rc == EMLIO_OK && i < state->names.count; i++)
        rc = emlio_watcher_new(state->names.items[i], state->datasets[i].files, setup,
                               &state->datasets[i].watcher, err);
    return rc == EMLIO_OK ? start_accepting(self, err) : rc;
}

static emlio_status make_guard(emlio_server *self, emlio_server_options *o, emlio_error *err)
{
    const char *const own[] = {o->keys.tokens, o->keys.key, o->upstream.token_file};
    for (size_t i = 0; i < EMLIO_COUNT(own); i++)
        if (own[i] && !emlio_strvec_add(&o->secret_files, own[i]))
            return emlio_fail_memory(err);
    return emlio_guard_new(emlio_strvec_view(&o->secret_files), o->follow_links, &self->guard, err);
}

static emlio_status prepare_token_tls(emlio_server *self, emlio_error *err)
{
    const emlio_server_options *o = &self->options;
    emlio_auth_allow_plaintext(self->state.auth, o->plaintext);
    if (!o->keys.tokens || o->keys.certificate ||
        emlio_socket_is_loopback(self->acceptor.listener, false))
        return EMLIO_OK;
    return emlio_auth_test_token_tls(self->state.auth, err);
}

static emlio_server *new_server(size_t count, const emlio_watch *log)
{
    emlio_server *self = calloc(1, sizeof *self + count * sizeof *self->datasets);
    if (!self)
        return NULL;
    *self = (emlio_server){.state = {.datasets = self->datasets,
                                     .limits = emlio_server_default_limits(),
                                     .cpu_meter.lock = PTHREAD_MUTEX_INITIALIZER,
                                     .started = emlio_now(),
                                     .start_date = emlio_wall_microseconds()},
                           .setup.log = log ? *log : (emlio_watch){0},
                           .acceptor = {.listener = -1, .diagnostics = -1},
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    emlio_cond_init(&self->progress);
    return self;
}

/* Gives the server to the caller, or stops it. */
static emlio_status finish_start(emlio_server *self, emlio_status rc, emlio_server **out)
{
    if (rc == EMLIO_OK)
        *out = self;
    else
        emlio_server_stop(self);
    return rc;
}

emlio_status emlio_server_start(const emlio_export *exports, size_t export_count,
                                const char *const *options, const emlio_watch *log,
                                emlio_server **out, emlio_error *err)
{
    emlio_server *self = new_server(export_count, log);
    if (!self)
        return emlio_fail_memory(err);
    emlio_server_options *o = &self->options;
    emlio_status rc = emlio_server_options_parse(options, o, err);
    self->state.limits = o->limits;
    if (rc == EMLIO_OK)
        rc = make_guard(self, o, err);
    if (rc == EMLIO_OK)
        rc = name_datasets(self, exports, export_count, err);
    if (rc == EMLIO_OK)
        rc = emlio_auth_new(&o->keys, o->cache.peers, emlio_strvec_view(&self->state.names),
                            &self->setup.log, &self->state.auth, err);
    if (rc == EMLIO_OK)
        rc = emlio_acceptor_listen(&self->acceptor, o->listen, o->keys.tokens || o->allow_anonymous,
                                   err);
    if (rc == EMLIO_OK)
        rc = prepare_token_tls(self, err);
    if (rc == EMLIO_OK)
        rc = emlio_power_estimator_new(&self->state.cpu_meter.estimator, err);
    if (rc == EMLIO_OK)
        rc = emlio_monitor_for_sink(o->energy, &self->state.monitor, err);
    if (rc == EMLIO_OK)
        rc = start_threads(self, exports, err);
    return finish_start(self, rc, out);
}

emlio_status emlio_server_lend(emlio_source *source, const char *name, const char *listen,
                               const char *token, emlio_tls *tls, emlio_server **out,
                               emlio_error *err)
{
    emlio_server *self = new_server(1, NULL);
    if (!self)
        return emlio_fail_memory(err);
    emlio_server_state *state = &self->state;
    if (emlio_strvec_add(&state->names, name))
        state->auth = emlio_auth_for_token(token, tls, emlio_strvec_view(&state->names));
    self->datasets->watcher = state->auth ? emlio_watcher_lend(source) : NULL;
    emlio_status rc = self->datasets->watcher
                          ? emlio_acceptor_listen(&self->acceptor, listen, true, err)
                          : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = start_loops(self, LOOPS_FOR_PEERS, err);
    if (rc == EMLIO_OK)
        rc = start_accepting(self, err);
    return finish_start(self, rc, out);
}

void emlio_server_allow_plaintext(emlio_server *self)
{
    emlio_auth_allow_plaintext(self->state.auth, true);
}

int64_t emlio_server_last_read(emlio_server *self)
{
    return emlio_clients_connections(self->state.clients) > 0 ? atomic_load(&self->state.read_at)
                                                              : 0;
}

emlio_status emlio_server_wait_ready(emlio_server *self, const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < self->state.names.count && rc == EMLIO_OK;) {
        emlio_error failure;
        pthread_mutex_lock(&self->lock);
        emlio_rescan ready = emlio_watcher_readiness(self->datasets[i].watcher, &failure);
        if (ready.state == EMLIO_RESCAN_RUNNING)
            emlio_cond_wait_until(&self->progress, &self->lock, emlio_now() + EMLIO_WATCH_PERIOD);
        pthread_mutex_unlock(&self->lock);
        emlio_snapshot_release(ready.snapshot);

        if (ready.state == EMLIO_RESCAN_DONE)
            i++;
        else if (ready.state == EMLIO_RESCAN_FAILED)
            rc = emlio_fail_as(err, &failure);
        else if (ready.total > 0)
            rc = emlio_watch_progress(watch, "indexing", ready.done, ready.total, err);
        else
            rc = emlio_watch_waiting(watch, err);
    }
    return rc;
}

const char *emlio_server_address(const emlio_server *self)
{
    return self->acceptor.address;
}

emlio_status emlio_server_reload(emlio_server *self, emlio_error *err)
{
    emlio_acl *tokens;
    emlio_status rc = load_upstream_tokens(self, &tokens, err);
    if (rc == EMLIO_OK)
        rc = emlio_guard_refresh(self->guard, err);
    if (rc == EMLIO_OK)
        rc = emlio_auth_reload(self->state.auth, err);
    if (rc == EMLIO_OK && tokens)
        rc = set_upstream_tokens(self, tokens, err);
    emlio_acl_free(tokens);
    atomic_store(&self->state.reload_failed, rc != EMLIO_OK);
    wake_loops(self, true);
    return rc;
}

emlio_status emlio_server_stats(emlio_server *self, char **json, emlio_error *err)
{
    *json = emlio_server_state_stats(&self->state, emlio_strvec_view(&self->state.names));
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_server_drain(emlio_server *self, const emlio_watch *watch, emlio_error *err)
{
    emlio_server_state *state = &self->state;
    atomic_store(&state->draining, true);
    emlio_acceptor_stop(&self->acceptor);
    wake_loops(self, true);
    int64_t began = emlio_now(), told_at = began;
    for (int64_t left; (left = emlio_clients_connections(state->clients)) > 0;) {
        int64_t now = emlio_now();
        if (now - began >= state->limits.drain_timeout)
            return emlio_fail(err, EMLIO_ESTATE,
                              "%lld connections were still busy after the --drain-timeout of %g s",
                              (long long)left, emlio_seconds(state->limits.drain_timeout));
        if (now - told_at >= EMLIO_WATCH_PERIOD) {
            told_at = now;
            if (emlio_watch_waiting(watch, err) != EMLIO_OK)
                return EMLIO_ECANCELED;
        }
        poll(NULL, 0, DRAIN_POLL_MS);
    }
    return EMLIO_OK;
}

void emlio_server_stop(emlio_server *self)
{
    if (!self)
        return;
    emlio_acceptor_stop(&self->acceptor);
    emlio_cache_node_stop(self->state.cache_node);
    if (self->acceptor.listener >= 0)
        close(self->acceptor.listener);
    if (self->acceptor.diagnostics >= 0)
        close(self->acceptor.diagnostics);
    for (size_t i = 0; i < self->state.names.count; i++)
        emlio_watcher_stop(self->datasets[i].watcher);
    for (size_t i = 0; i < self->loop_count; i++)
        emlio_loop_free(self->loops[i]);
    emlio_thread_pool_free(self->setup.readers);
    for (size_t i = 0; i < self->state.names.count; i++)
        emlio_watcher_free(self->datasets[i].watcher);
    emlio_cache_node_free(self->state.cache_node);

    emlio_monitor_stop(self->state.monitor, &self->setup.log);
    emlio_monitor_free(self->state.monitor);
    emlio_power_estimator_free(self->state.cpu_meter.estimator);
    emlio_buffer_pool_close(self->setup.pool);
    emlio_clients_free(self->state.clients);
    emlio_auth_free(self->state.auth);
    emlio_guard_free(self->guard);
    emlio_strvec_free(&self->state.names);
    emlio_server_options_free(&self->options);
    free(self->state.budget);
    pthread_cond_destroy(&self->progress);
    free(self);
}
