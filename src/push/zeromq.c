#include "push/zeromq.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/text.h"

enum {
    MOST_SOCKETS = 16384
};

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

emlio_status emlio_zmq_start(unsigned threads, size_t descriptors, void **context, emlio_error *err)
{
    /* Each thread, the reaper included, has a poller and a mailbox. */
    emlio_status rc = check_descriptors(descriptors + 2 * (threads + 2), err);
    if (rc != EMLIO_OK)
        return rc;
    if (!(*context = zmq_ctx_new()))
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot start ZeroMQ");
    zmq_ctx_set(*context, ZMQ_IO_THREADS, (int)threads);
    zmq_ctx_set(*context, ZMQ_MAX_SOCKETS, MOST_SOCKETS);

    /* The first socket starts the threads, which must never take a signal. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    void *first = zmq_socket(*context, ZMQ_PAIR);
    rc = first ? EMLIO_OK : emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot start ZeroMQ");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (first)
        zmq_close(first);
    return rc;
}

void emlio_zmq_end(void *context)
{
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
}

emlio_status emlio_draw_identity(uint64_t *identity, emlio_error *err)
{
    if (getrandom(identity, sizeof *identity, 0) == sizeof *identity)
        return EMLIO_OK;
    return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot draw a random number");
}
