#include "push/zeromq.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/cpu_account.h"
#include "base/text.h"

enum {
    MAX_SOCKETS = 16384,
    NAME_PREFIXES = 10000, /* so that a name fits */
    THREAD_NAME = 16
};

struct emlio_zmq emlio_zmq;
EMLIO_LIBRARY(library, EMLIO_SONAME_ZMQ, EMLIO_ZMQ_FUNCTIONS, emlio_zmq);

emlio_status emlio_zmq_load(emlio_error *err)
{
    return emlio_library_load(&library, err);
}

emlio_status emlio_endpoint_parse(const char *text, emlio_address *address, emlio_error *err)
{
    const char *host = text + strnlen(text, strlen(EMLIO_ENDPOINT_SCHEME));
    const char *port = strrchr(host, ':');
    if (!emlio_text_starts(text, EMLIO_ENDPOINT_SCHEME) || !port || strchr(port, ']'))
        return emlio_fail(err, EMLIO_EINVAL, "an endpoint must be tcp://HOST:PORT, not '%s'", text);
    bool any_port = strcmp(port, ":*") == 0;
    emlio_span rest = {(const uint8_t *)host, any_port ? (size_t)(port - host) : strlen(host)};
    emlio_status rc = emlio_address_parse(rest, address, err);
    if (rc != EMLIO_OK) {
        emlio_error_prefix(err, "%s", text);
        return rc;
    }
    if (strcmp(address->host, "*") == 0)
        address->host[0] = '\0';
    if (any_port)
        address->port = 0;
    return EMLIO_OK;
}

static emlio_status check_descriptors(size_t count, emlio_error *err)
{
    int *fds = malloc(count * sizeof *fds);
    if (!fds)
        return emlio_fail_memory(err);
    size_t opened = 0;
    while (opened < count && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    emlio_status rc = opened == count ? EMLIO_OK
                                      : emlio_fail_errno(err, EMLIO_ENOMEM, errno,
                                                         "ZeroMQ needs %zu descriptors", count);
    while (opened > 0)
        close(fds[--opened]);
    free(fds);
    return rc;
}

/* The first socket starts them. They must never take a signal. Their CPU time is found by their
 * names, so until they have named themselves they inherit one that begins alike. */
static emlio_status start_threads(void *context, emlio_error *err)
{
    static atomic_uint contexts;
    unsigned number = atomic_fetch_add(&contexts, 1) % NAME_PREFIXES;
    char own[THREAD_NAME], theirs[THREAD_NAME];
    snprintf(theirs, sizeof theirs, "%u/ZMQbg", number);
    emlio_zmq.ctx_set(context, ZMQ_THREAD_NAME_PREFIX, (int)number);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    prctl(PR_GET_NAME, own);
    prctl(PR_SET_NAME, theirs);
    void *first = emlio_zmq.socket(context, ZMQ_PAIR);
    int failure = errno;
    prctl(PR_SET_NAME, own);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!first)
        return emlio_fail_errno(err, EMLIO_ENOMEM, failure, "cannot start ZeroMQ");
    emlio_zmq.close(first);
    return emlio_cpu_account_adopt_threads(emlio_cpu_account_general(), theirs)
               ? EMLIO_OK
               : emlio_fail_memory(err);
}

emlio_status emlio_zmq_start(unsigned threads, size_t descriptors, void **context, emlio_error *err)
{
    emlio_status rc = emlio_zmq_load(err);
    /* Each thread, the reaper included, has a poller and a mailbox. */
    if (rc == EMLIO_OK)
        rc = check_descriptors(descriptors + 2 * (threads + 2), err);
    if (rc != EMLIO_OK)
        return rc;
    if (!(*context = emlio_zmq.ctx_new()))
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot start ZeroMQ");
    emlio_zmq.ctx_set(*context, ZMQ_IO_THREADS, (int)threads);
    emlio_zmq.ctx_set(*context, ZMQ_MAX_SOCKETS, MAX_SOCKETS);
    return start_threads(*context, err);
}

void emlio_zmq_end(void *context)
{
    emlio_cpu_account_time(emlio_cpu_account_general()); /* the last reading of its threads */
    while (context && emlio_zmq.ctx_term(context) != 0 && errno == EINTR)
        continue;
}

emlio_status emlio_peer_is_own(int fd, bool *own, emlio_error *err)
{
    uid_t user;
    int diagnostics = emlio_peer_user_open();
    emlio_status rc = emlio_peer_user(diagnostics, fd, &user, err);
    if (diagnostics >= 0)
        close(diagnostics);
    *own = rc == EMLIO_OK && (user == 0 || user == geteuid());
    return rc;
}

emlio_status emlio_draw_identity(uint64_t *identity, emlio_error *err)
{
    if (getrandom(identity, sizeof *identity, 0) == sizeof *identity)
        return EMLIO_OK;
    return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot draw a random number");
}
