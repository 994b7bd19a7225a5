/* Puts a server together: a listener, event loops, storage threads and a keeper for each dataset.
 */
#include "server/server.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/watch.h"
#include "energy/monitor.h"
#include "server/acceptor.h"
#include "store/guarded.h"

enum {
    LOOPS_FOR_PEERS = 2,
    DRAIN_POLL_MS = 5
};
#define IDLE_BYTES (32 * EMLIO_MIB)

struct emlio_server {
    emlio_server_state service;
    emlio_dataset_watcher_setup setup;
    emlio_acceptor acceptor;
    emlio_guard *guard; /* or NULL */
    size_t keeper_count, loop_count;
    emlio_loop *loops[EMLIO_MAX_LOOPS];

    pthread_mutex_t lock;
    pthread_cond_t news;
};

typedef emlio_server_options settings;

static void spread_news(emlio_dataset_watcher_setup *setup)
{
    emlio_server *server = EMLIO_CONTAINER(setup, emlio_server, setup);
    for (size_t i = 0; i < server->loop_count; i++)
        emlio_loop_wake(server->loops[i]);
    pthread_mutex_lock(&server->lock);
    pthread_cond_broadcast(&server->news);
    pthread_mutex_unlock(&server->lock);
}

static emlio_status name_datasets(emlio_server *server, const emlio_export *exports, size_t count,
                                  emlio_error *err)
{
    if (count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "there is no dataset to serve");
    emlio_strvec *names = &server->service.names;
    for (const emlio_export *export = exports; export < exports + count; export ++) {
        const char *name = export->name ? export->name : "";
        if (!*name || strlen(name) > EMLIO_MAX_NAME || strpbrk(name, "/,# \t\r\n"))
            return emlio_fail(err, EMLIO_EINVAL,
                              "'%s' cannot name a dataset: use 1 to %d bytes, with no blank, "
                              "slash, comma or #",
                              name, EMLIO_MAX_NAME);
        if (emlio_names_find(emlio_strvec_view(names), name) >= 0)
            return emlio_fail(err, EMLIO_EINVAL, "two datasets are named '%s'", name);
        if (emlio_names_of(export->sources).count == 0)
            return emlio_fail(err, EMLIO_EINVAL, "the dataset '%s' has no source", name);
        if (!emlio_strvec_add(names, name))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static emlio_status start_loops(emlio_server *server, size_t count, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && server->loop_count < count) {
        rc = emlio_loop_new(&server->service, &server->loops[server->loop_count], err);
        server->loop_count += rc == EMLIO_OK;
    }
    return rc;
}

static emlio_status start_accepting(emlio_server *server, emlio_error *err)
{
    emlio_server_state *service = &server->service;
    emlio_acceptor *acceptor = &server->acceptor;
    acceptor->log = &server->setup.log;
    acceptor->clients = service->clients =
        emlio_clients_new(service->names.count, service->limits.connections, acceptor->log);
    acceptor->loops = server->loops;
    acceptor->loop_count = server->loop_count;
    service->budget = emlio_budget_new(service->names.count);
    return service->clients && service->budget ? emlio_acceptor_start(acceptor, err)
                                               : emlio_fail_memory(err);
}

static emlio_status start_shares(emlio_server *server, const emlio_export *exports, size_t count,
                                 const settings *s, emlio_error *err)
{
    emlio_server_state *service = &server->service;
    emlio_cache_node_setup setup = {.cache = s->cache,
                                    .index_dir = s->index_dir,
                                    .listener = server->acceptor.listener,
                                    .files = s->files,
                                    .all_files = s->all_files,
                                    .readers = service->readers,
                                    .local_files = emlio_guard_scheme(server->guard),
                                    .log = server->setup.log,
                                    .exports = exports,
                                    .export_count = count};
    service->shares = calloc(count, sizeof(emlio_cached_dataset *));
    if (!service->shares)
        return emlio_fail_memory(err);
    emlio_status rc = emlio_cache_node_new(&setup, &server->service.commons, err);
    for (size_t i = 0; rc == EMLIO_OK && i < count; i++) {
        rc = emlio_cache_node_add(server->service.commons, &exports[i],
                                  emlio_auth_credentials(service->auth, i), &service->shares[i],
                                  err);
    }
    return rc == EMLIO_OK ? emlio_cache_node_start(server->service.commons, err) : rc;
}

static emlio_status start_threads(emlio_server *server, const emlio_export *exports, size_t count,
                                  const settings *s, emlio_error *err)
{
    emlio_dataset_watcher_setup *setup = &server->setup;
    setup->on_progress = spread_news;
    setup->checksums = s->checksums;
    setup->crops = s->crops;
    setup->crops_limit = s->crops_limit;
    setup->pool = emlio_buffer_pool_new(IDLE_BYTES);
    server->service.keepers = calloc(count, sizeof(emlio_dataset_watcher *));
    if (!setup->pool || !server->service.keepers)
        return emlio_fail_memory(err);

    emlio_cpu_scope visit = emlio_cpu_account_enter(&server->service.cpu_meter.account);
    emlio_status rc = emlio_thread_pool_new_growing("emlio-read", emlio_storage_threads(),
                                                    EMLIO_MAX_FETCH_THREADS, &setup->readers, err);
    server->service.readers = setup->readers;
    if (rc == EMLIO_OK)
        rc = start_loops(server, (size_t)s->threads, err);
    if (rc == EMLIO_OK)
        rc = start_shares(server, exports, count, s, err);
    emlio_cpu_account_leave(&visit);
    for (size_t i = 0; rc == EMLIO_OK && i < count; i++) {
        rc = emlio_dataset_watcher_new(server->service.names.items[i], server->service.shares[i],
                                       setup, &server->service.keepers[i], err);
        server->keeper_count += rc == EMLIO_OK;
    }
    return rc == EMLIO_OK ? start_accepting(server, err) : rc;
}

static emlio_status make_guard(emlio_server *server, settings *s, emlio_error *err)
{
    const char *const own[] = {s->keys.tokens, s->keys.key};
    for (size_t i = 0; i < EMLIO_COUNT(own); i++)
        if (own[i] && !emlio_strvec_add(&s->secret_files, own[i]))
            return emlio_fail_memory(err);
    return emlio_guard_new(emlio_strvec_view(&s->secret_files), s->follow_links, &server->guard,
                           err);
}

static emlio_status prepare_token_tls(emlio_server *server, const settings *s, emlio_error *err)
{
    emlio_auth_allow_plaintext(server->service.auth, s->plaintext);
    if (!s->keys.tokens || s->keys.certificate ||
        emlio_socket_is_loopback(server->acceptor.listener, false))
        return EMLIO_OK;
    emlio_tls *tls;
    emlio_status rc = emlio_auth_token_tls(server->service.auth, &tls, err);
    if (rc == EMLIO_OK)
        rc = emlio_tls_self_test(tls, err);
    emlio_tls_release(tls);
    return rc;
}

static emlio_server *new_server(const emlio_watch *log)
{
    emlio_server *server = calloc(1, sizeof *server);
    if (!server)
        return NULL;
    server->acceptor.listener = server->acceptor.diagnostics = -1;
    server->setup.log = log ? *log : (emlio_watch){0};
    server->service.limits = emlio_server_default_limits();
    server->service.started = emlio_now();
    server->service.start_date = emlio_wall_microseconds();
    pthread_mutex_init(&server->service.cpu_meter.lock, NULL);
    pthread_mutex_init(&server->lock, NULL);
    emlio_cond_init(&server->news);
    return server;
}

emlio_status emlio_server_start(const emlio_export *exports, size_t export_count,
                                const char *const *options, const emlio_watch *log,
                                emlio_server **out, emlio_error *err)
{
    emlio_server *server = new_server(log);
    if (!server)
        return emlio_fail_memory(err);
    settings s;
    emlio_status rc = emlio_server_options_parse(options, &s, err);
    server->service.limits = s.limits;
    if (rc == EMLIO_OK)
        rc = make_guard(server, &s, err);
    if (rc == EMLIO_OK)
        rc = name_datasets(server, exports, export_count, err);
    if (rc == EMLIO_OK)
        rc = emlio_auth_new(&s.keys, s.cache.peers, emlio_strvec_view(&server->service.names),
                            &server->setup.log, &server->service.auth, err);
    if (rc == EMLIO_OK)
        rc = emlio_acceptor_listen(&server->acceptor, s.listen, s.keys.tokens || s.allow_anonymous,
                                   err);
    if (rc == EMLIO_OK)
        rc = prepare_token_tls(server, &s, err);
    if (rc == EMLIO_OK)
        rc = emlio_power_estimator_new(&server->service.cpu_meter.estimator, err);
    if (rc == EMLIO_OK)
        rc = emlio_monitor_for_sink(s.energy, &server->service.monitor, err);
    if (rc == EMLIO_OK)
        rc = start_threads(server, exports, export_count, &s, err);
    emlio_server_options_free(&s);
    if (rc != EMLIO_OK) {
        emlio_server_stop(server);
        return rc;
    }
    *out = server;
    return EMLIO_OK;
}

emlio_status emlio_server_lend(emlio_source *source, const char *name, const char *listen,
                               const char *token, emlio_tls *tls, emlio_server **out,
                               emlio_error *err)
{
    emlio_server *server = new_server(NULL);
    if (!server)
        return emlio_fail_memory(err);
    emlio_server_state *service = &server->service;
    if (emlio_strvec_add(&service->names, name))
        service->auth = emlio_auth_for_token(token, tls, emlio_strvec_view(&service->names));
    service->keepers = calloc(1, sizeof(emlio_dataset_watcher *));
    server->keeper_count =
        service->keepers && (*service->keepers = emlio_dataset_watcher_lend(source));
    emlio_status rc = service->auth && server->keeper_count > 0
                          ? emlio_acceptor_listen(&server->acceptor, listen, true, err)
                          : emlio_fail_memory(err);
    if (rc == EMLIO_OK)
        rc = start_loops(server, LOOPS_FOR_PEERS, err);
    if (rc == EMLIO_OK)
        rc = start_accepting(server, err);
    if (rc != EMLIO_OK) {
        emlio_server_stop(server);
        return rc;
    }
    *out = server;
    return EMLIO_OK;
}

void emlio_server_allow_plaintext(emlio_server *server)
{
    emlio_auth_allow_plaintext(server->service.auth, true);
}

int64_t emlio_server_last_read(emlio_server *server)
{
    return emlio_clients_connections(server->service.clients) > 0
               ? atomic_load(&server->service.read_at)
               : 0;
}

emlio_status emlio_server_wait_ready(emlio_server *server, const emlio_watch *watch,
                                     emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (size_t i = 0; i < server->keeper_count && rc == EMLIO_OK;) {
        emlio_error failure;
        pthread_mutex_lock(&server->lock);
        emlio_rescan look = emlio_server_state_rescan(&server->service, i, &failure);
        if (look.state == EMLIO_RESCAN_RUNNING)
            emlio_cond_wait_until(&server->news, &server->lock, emlio_now() + EMLIO_WATCH_PERIOD);
        pthread_mutex_unlock(&server->lock);

        if (look.state == EMLIO_RESCAN_DONE)
            i++;
        else if (look.state == EMLIO_RESCAN_FAILED)
            rc = emlio_fail_as(err, &failure);
        else if (look.total > 0)
            rc = emlio_watch_progress(watch, "indexing", look.done, look.total, err);
        else
            rc = emlio_watch_waiting(watch, err);
    }
    return rc;
}

const char *emlio_server_address(const emlio_server *server)
{
    return server->acceptor.address;
}

static void rouse_sessions(emlio_server *server)
{
    for (size_t i = 0; i < server->loop_count; i++)
        emlio_loop_wake_all(server->loops[i]);
}

emlio_status emlio_server_reload(emlio_server *server, emlio_error *err)
{
    emlio_status rc = emlio_guard_refresh(server->guard, err);
    if (rc == EMLIO_OK)
        rc = emlio_auth_reload(server->service.auth, err);
    atomic_store(&server->service.reload_failed, rc != EMLIO_OK);
    rouse_sessions(server);
    return rc;
}

emlio_status emlio_server_stats(emlio_server *server, char **json, emlio_error *err)
{
    *json = emlio_server_state_stats(&server->service, emlio_strvec_view(&server->service.names));
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}

emlio_status emlio_server_drain(emlio_server *server, const emlio_watch *watch, emlio_error *err)
{
    emlio_server_state *service = &server->service;
    atomic_store(&service->draining, true);
    emlio_acceptor_stop(&server->acceptor);
    rouse_sessions(server);
    int64_t began = emlio_now(), told_at = began;
    for (int64_t left; (left = emlio_clients_connections(service->clients)) > 0;) {
        int64_t now = emlio_now();
        if (now - began >= service->limits.drain_timeout)
            return emlio_fail(err, EMLIO_ESTATE,
                              "%lld connections were still busy after the --drain-timeout of %g s",
                              (long long)left, emlio_seconds(service->limits.drain_timeout));
        if (now - told_at >= EMLIO_WATCH_PERIOD) {
            told_at = now;
            if (emlio_watch_waiting(watch, err) != EMLIO_OK)
                return EMLIO_ECANCELED;
        }
        poll(NULL, 0, DRAIN_POLL_MS);
    }
    return EMLIO_OK;
}

void emlio_server_stop(emlio_server *server)
{
    if (!server)
        return;
    emlio_acceptor_stop(&server->acceptor);
    emlio_cache_node_stop(server->service.commons);
    if (server->acceptor.listener >= 0)
        close(server->acceptor.listener);
    if (server->acceptor.diagnostics >= 0)
        close(server->acceptor.diagnostics);
    for (size_t i = 0; i < server->keeper_count; i++)
        emlio_dataset_watcher_stop(server->service.keepers[i]);
    for (size_t i = 0; i < server->loop_count; i++)
        emlio_loop_free(server->loops[i]);
    emlio_thread_pool_free(server->setup.readers);
    for (size_t i = 0; i < server->keeper_count; i++)
        emlio_dataset_watcher_free(server->service.keepers[i]);
    emlio_cache_node_free(server->service.commons);

    emlio_monitor_stop(server->service.monitor, &server->setup.log);
    emlio_monitor_free(server->service.monitor);
    emlio_power_estimator_free(server->service.cpu_meter.estimator);
    emlio_buffer_pool_close(server->setup.pool);
    emlio_clients_free(server->service.clients);
    emlio_auth_free(server->service.auth);
    emlio_guard_free(server->guard);
    emlio_strvec_free(&server->service.names);
    free(server->service.keepers);
    free(server->service.shares);
    free(server->service.budget);
    pthread_cond_destroy(&server->news);
    pthread_mutex_destroy(&server->service.cpu_meter.lock);
    pthread_mutex_destroy(&server->lock);
    free(server);
}
