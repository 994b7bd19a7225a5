#include "push/listener.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/list.h"
#include "base/thread.h"

/* Strangers must not use up the descriptors. Further connections wait in the kernel's backlog. */
enum {
    MAX_UNADMITTED = 64,
    FULL_PAUSE_MS = 5
};

typedef struct accepted_conn {
    emlio_link link;
    emlio_listener *listener;
    int fd;
    pthread_t thread;
    atomic_bool over;
} accepted_conn;

struct emlio_listener {
    emlio_listener_hooks hooks;
    char endpoint[EMLIO_ENDPOINT_TEXT];
    emlio_push_auth auth;
    void *context, *zap;
    int fd, wakeup;
    pthread_t thread;
    bool started;
    emlio_link connections; /* that thread's */
    atomic_uint unadmitted;
    atomic_uint_fast64_t progress;
};

/* A forked child has a copy of the descriptor, which would keep the socket alive. */
static void hang_up(int fd)
{
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

static void *serve(void *argument)
{
    accepted_conn *c = argument;
    emlio_listener *l = c->listener;
    char peer[EMLIO_ADDRESS_TEXT];
    emlio_socket_name(c->fd, true, peer);
    emlio_pull_conn *conn;
    emlio_error err;
    emlio_status rc = emlio_pull_conn_open(l->context, c->fd, &l->progress, &conn, &err);
    if (rc == EMLIO_OK)
        rc = emlio_pull_conn_admit(conn, &l->auth, &err);
    atomic_fetch_sub(&l->unadmitted, 1);
    if (rc == EMLIO_OK) {
        l->hooks.serve(l->hooks.context, conn, peer);
    } else if (rc == EMLIO_EAUTH || rc == EMLIO_ESOURCE) {
        emlio_error_prefix(&err, "refused the sender at %s", peer);
        l->hooks.refuse(l->hooks.context, &err);
    } else if (rc != EMLIO_END) {
        l->hooks.fail(l->hooks.context, &err);
    }
    emlio_pull_conn_close(conn);
    hang_up(c->fd);
    atomic_store(&c->over, true);
    return NULL;
}

static void reap(emlio_listener *l, bool all)
{
    EMLIO_LIST_EACH (link, &l->connections) {
        accepted_conn *c = EMLIO_CONTAINER(link, accepted_conn, link);
        if (all || atomic_load(&c->over)) {
            pthread_join(c->thread, NULL);
            emlio_list_remove(link);
            free(c);
        }
    }
}

static emlio_status accept_one(emlio_listener *l, emlio_error *err)
{
    int fd = emlio_socket_accept(l->fd);
    if (fd < 0 && emlio_is_shortage(errno))
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot take a connection");
    if (fd < 0)
        return EMLIO_OK;
    accepted_conn *c = malloc(sizeof *c);
    if (c)
        *c = (accepted_conn){.listener = l, .fd = fd};
    atomic_fetch_add(&l->unadmitted, 1);
    emlio_status rc =
        c ? emlio_thread_start(&c->thread, "emlio-pull", serve, c, err) : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        free(c);
        hang_up(fd);
        return rc;
    }
    emlio_list_append(&l->connections, &c->link);
    return EMLIO_OK;
}

static void *accept_all(void *argument)
{
    emlio_listener *l = argument;
    zmq_pollitem_t waits[] = {
        {NULL, l->wakeup, ZMQ_POLLIN, 0}, {l->zap, 0, ZMQ_POLLIN, 0}, {NULL, l->fd, ZMQ_POLLIN, 0}};
    for (emlio_error err; !waits[0].revents;) {
        bool full = atomic_load(&l->unadmitted) >= MAX_UNADMITTED;
        int ready = emlio_zmq.poll(waits, full ? 2 : 3, full ? FULL_PAUSE_MS : -1);
        if (ready < 0 && errno == ETERM)
            break;
        reap(l, false);
        if (waits[1].revents)
            emlio_zap_answer(l->zap, &l->auth);
        if (!full && waits[2].revents && accept_one(l, &err) != EMLIO_OK) {
            l->hooks.fail(l->hooks.context, &err);
            break;
        }
    }
    reap(l, true);
    return NULL;
}

static emlio_status bind_port(emlio_listener *l, const char *endpoint, emlio_error *err)
{
    emlio_address address;
    struct addrinfo *list;
    emlio_status rc = emlio_endpoint_parse(endpoint, &address, err);
    if (rc != EMLIO_OK || (rc = emlio_address_resolve(&address, &list, NULL, err)) != EMLIO_OK)
        return rc;
    /* To ZeroMQ, a name means its IPv4 address. */
    const struct addrinfo *chosen = list;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    chosen = chosen->ai_family == AF_INET ? chosen : list;
    if (l->auth.has_token || l->auth.anonymous || emlio_address_is_loopback(chosen->ai_addr))
        rc = emlio_socket_listen(chosen, &l->fd, err);
    else
        rc = emlio_fail(err, EMLIO_EINVAL,
                        "anyone who can reach this address could send data: give both ends a "
                        "token (token= or $EMLIO_TOKEN), or pass allow_anonymous=True");
    freeaddrinfo(list);
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "%s", endpoint);
        return rc;
    }
    char text[EMLIO_ADDRESS_TEXT];
    emlio_socket_name(l->fd, false, text);
    snprintf(l->endpoint, sizeof l->endpoint, EMLIO_ENDPOINT_SCHEME "%s", text);
    return EMLIO_OK;
}

emlio_status emlio_listener_open(const char *endpoint, const emlio_push_auth *auth,
                                 unsigned threads, emlio_listener_hooks hooks, emlio_listener **out,
                                 emlio_error *err)
{
    emlio_listener *l = malloc(sizeof *l);
    if (!l)
        return emlio_fail_memory(err);
    *l = (emlio_listener){.hooks = hooks, .auth = *auth, .fd = -1, .wakeup = -1};
    emlio_list_init(&l->connections);
    emlio_status rc = emlio_zmq_start(threads, 3 + EMLIO_PULL_CONN_DESCRIPTORS, &l->context, err);
    if (rc == EMLIO_OK)
        rc = emlio_zap_open(l->context, &l->zap, err);
    if (rc == EMLIO_OK && (l->wakeup = eventfd(0, EFD_CLOEXEC)) < 0)
        rc = emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot listen");
    if (rc == EMLIO_OK)
        rc = bind_port(l, endpoint, err);
    if (rc == EMLIO_OK)
        rc = emlio_thread_start(&l->thread, "emlio-accept", accept_all, l, err);
    if (rc != EMLIO_OK) {
        emlio_listener_close(l);
        return rc;
    }
    l->started = true;
    *out = l;
    return EMLIO_OK;
}

void emlio_listener_close(emlio_listener *l)
{
    if (!l)
        return;
    if (l->started) {
        emlio_wakeup_signal(l->wakeup);
        emlio_zmq.ctx_shutdown(l->context);
        pthread_join(l->thread, NULL);
    }
    if (l->fd >= 0)
        hang_up(l->fd);
    if (l->wakeup >= 0)
        close(l->wakeup);
    if (l->zap)
        emlio_zmq.close(l->zap);
    emlio_zmq_end(l->context);
    free(l);
}

const char *emlio_listener_endpoint(const emlio_listener *l)
{
    return l->endpoint;
}

uint64_t emlio_listener_progress(const emlio_listener *l)
{
    return atomic_load(&l->progress);
}
