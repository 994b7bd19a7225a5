#include "push/listener.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/list.h"
#include "base/thread.h"

typedef struct connection {
    emlio_link link;
    emlio_listener *listener;
    int fd;
    pthread_t thread;
    atomic_bool over;
} connection;

struct emlio_listener {
    emlio_listener_hooks hooks;
    char endpoint[EMLIO_ENDPOINT_TEXT];
    void *context;
    int fd, bell;
    pthread_t thread;
    bool started;
    emlio_link connections; /* that thread's */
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
    connection *c = argument;
    emlio_listener *l = c->listener;
    char peer[EMLIO_ADDRESS_TEXT];
    emlio_socket_name(c->fd, true, peer);
    emlio_inlet *inlet;
    emlio_error err;
    if (emlio_inlet_open(l->context, c->fd, &l->progress, &inlet, &err) == EMLIO_OK)
        l->hooks.serve(l->hooks.context, inlet, peer);
    else
        l->hooks.fail(l->hooks.context, &err);
    emlio_inlet_close(inlet);
    hang_up(c->fd);
    atomic_store(&c->over, true);
    return NULL;
}

static void reap(emlio_listener *l, bool all)
{
    EMLIO_LIST_EACH (link, &l->connections) {
        connection *c = EMLIO_CONTAINER(link, connection, link);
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
    connection *c = malloc(sizeof *c);
    if (c)
        *c = (connection){.listener = l, .fd = fd};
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
    struct pollfd waits[] = {{l->bell, POLLIN, 0}, {l->fd, POLLIN, 0}};
    emlio_error err;
    while (poll(waits, EMLIO_COUNT(waits), -1) < 0 || !waits[0].revents) {
        reap(l, false);
        if (accept_one(l, &err) != EMLIO_OK) {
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
    while (chosen && chosen->ai_family != AF_INET)
        chosen = chosen->ai_next;
    rc = emlio_socket_listen(chosen ? chosen : list, &l->fd, err);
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

emlio_status emlio_listener_open(const char *endpoint, unsigned threads, emlio_listener_hooks hooks,
                                 emlio_listener **out, emlio_error *err)
{
    emlio_listener *l = malloc(sizeof *l);
    if (!l)
        return emlio_fail_memory(err);
    *l = (emlio_listener){.hooks = hooks, .fd = -1, .bell = -1};
    emlio_list_init(&l->connections);
    emlio_status rc = emlio_zmq_start(threads, 2 + EMLIO_INLET_DESCRIPTORS, &l->context, err);
    if (rc == EMLIO_OK && (l->bell = eventfd(0, EFD_CLOEXEC)) < 0)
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
        emlio_bell_ring(l->bell);
        zmq_ctx_shutdown(l->context);
        pthread_join(l->thread, NULL);
    }
    if (l->fd >= 0)
        hang_up(l->fd);
    if (l->bell >= 0)
        close(l->bell);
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
