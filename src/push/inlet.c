/* A PULL socket takes from all its connections alike, so to wait for one sender it would have to
 * store all that the others send meanwhile. Hence one socket for each connection. libzmq cannot be
 * given a connection, so this splices ours into one that it makes, which copies nothing. */
#include "push/inlet.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "push/message.h"

enum {
    SIGNATURE = 0xff, /* ZMTP's first byte */
    LONGEST_HANDSHAKE = 1024,
    PIPE_BYTES = 256 * 1024,
    CONNECT_MS = 10 * 1000,
    NEVER_MS = 1 << 30
};

struct emlio_inlet {
    void *pull;
    int outer, inner, pipe[2];
    atomic_uint_fast64_t *progress;
    size_t piped;
    uint64_t passed; /* bytes, in all */
    bool greeted, peer_left, pull_left;
};

static emlio_status fail_resources(emlio_error *err)
{
    return errno == ETERM ? emlio_fail(err, EMLIO_ECANCELED, "interrupted")
                          : emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot take a connection");
}

/* Over an abstract Unix socket, which leaves no file behind. */
static emlio_status meet_pull(emlio_inlet *in, int listener, emlio_error *err)
{
    uint64_t identity;
    if (emlio_draw_identity(&identity, err) != EMLIO_OK)
        return EMLIO_ENOMEM;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char endpoint[64];
    int length = snprintf(address.sun_path + 1, 32, "emlio-%016" PRIx64, identity);
    snprintf(endpoint, sizeof endpoint, "ipc://@%.32s", address.sun_path + 1);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    zmq_pollitem_t items[] = {{in->pull, 0, ZMQ_POLLIN, 0}, {NULL, listener, ZMQ_POLLIN, 0}};
    if (bind(listener, (const struct sockaddr *)&address, size) != 0 || listen(listener, 1) != 0 ||
        zmq_connect(in->pull, endpoint) != 0 || zmq_poll(items, 2, CONNECT_MS) < 0 ||
        (in->inner = emlio_socket_accept(listener)) < 0)
        return fail_resources(err);
    return EMLIO_OK;
}

emlio_status emlio_inlet_open(void *context, int fd, atomic_uint_fast64_t *progress,
                              emlio_inlet **out, emlio_error *err)
{
    emlio_inlet *in = *out = malloc(sizeof *in);
    if (!in)
        return emlio_fail_memory(err);
    *in = (emlio_inlet){.outer = fd, .inner = -1, .pipe = {-1, -1}, .progress = progress};
    if (pipe2(in->pipe, O_CLOEXEC | O_NONBLOCK) != 0 || !(in->pull = zmq_socket(context, ZMQ_PULL)))
        return fail_resources(err);
    fcntl(in->pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
    emlio_zmq_set(in->pull, ZMQ_RCVHWM, EMLIO_PUSH_HIGH_WATER_MARK);
    emlio_zmq_set(in->pull, ZMQ_LINGER, 0);
    emlio_zmq_set(in->pull, ZMQ_HANDSHAKE_IVL, 0);
    /* To switch reconnecting off would drop the messages that precede a hang-up. */
    emlio_zmq_set(in->pull, ZMQ_RECONNECT_IVL, NEVER_MS);
    zmq_setsockopt(in->pull, ZMQ_MAXMSGSIZE, &(int64_t){EMLIO_PUSH_LARGEST}, sizeof(int64_t));

    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return fail_resources(err);
    emlio_status rc = meet_pull(in, listener, err);
    close(listener);
    if (rc == EMLIO_OK)
        setsockopt(in->inner, SOL_SOCKET, SO_SNDBUF, &(int){PIPE_BYTES}, sizeof(int));
    return rc;
}

void emlio_inlet_close(emlio_inlet *in)
{
    if (!in)
        return;
    if (in->pull)
        zmq_close(in->pull);
    const int fds[] = {in->inner, in->pipe[0], in->pipe[1]};
    for (size_t i = 0; i < EMLIO_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(in);
}

/* A PULL socket says only its handshake and answers to pings, for which there is always room. */
static void pass_back(emlio_inlet *in)
{
    uint8_t bytes[256];
    ssize_t size = read(in->inner, bytes, sizeof bytes);
    if (size > 0)
        send(in->outer, bytes, (size_t)size, MSG_NOSIGNAL);
    else if (size == 0 || errno != EAGAIN)
        in->pull_left = true;
}

/* A port scan or a health probe must not end a training run, nor be read as ZMTP 1. */
static ssize_t take_in(emlio_inlet *in)
{
    if (!in->greeted) {
        uint8_t first = 0;
        ssize_t size = recv(in->outer, &first, 1, MSG_PEEK);
        in->greeted = first == SIGNATURE;
        if (!in->greeted)
            return size < 0 ? size : 0;
    }
    return splice(in->outer, NULL, in->pipe[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK);
}

static void pass_on(emlio_inlet *in)
{
    if (in->piped == 0 && !in->peer_left) {
        ssize_t size = take_in(in);
        in->piped = size > 0 ? (size_t)size : 0;
        in->peer_left = size == 0 || (size < 0 && errno != EAGAIN);
        /* Were it closed outright, libzmq would not read what it still holds. */
        if (in->peer_left)
            shutdown(in->inner, SHUT_WR);
    }
    ssize_t size =
        in->piped ? splice(in->pipe[0], NULL, in->inner, NULL, in->piped, SPLICE_F_NONBLOCK) : 0;
    if (size > 0) {
        in->piped -= (size_t)size;
        in->passed += (size_t)size;
        atomic_fetch_add(in->progress, 1);
    }
}

emlio_status emlio_inlet_receive(emlio_inlet *in, zmq_msg_t *message, emlio_error *err)
{
    uint64_t before = in->passed;
    while (zmq_msg_recv(message, in->pull, ZMQ_DONTWAIT) < 0) {
        if (errno != EAGAIN)
            return fail_resources(err);
        if (in->pull_left && (in->peer_left || in->passed <= LONGEST_HANDSHAKE))
            return EMLIO_END;
        /* libzmq bounds each frame, but would collect any number of them as one message. */
        if (in->pull_left || in->passed - before > EMLIO_PUSH_LARGEST + EMLIO_MIB)
            return emlio_fail(err, EMLIO_EDATA,
                              "a message is over 1 GiB, or its framing is damaged");
        zmq_pollitem_t items[] = {
            {in->pull, 0, ZMQ_POLLIN, 0},
            {NULL, in->inner, in->piped ? ZMQ_POLLIN | ZMQ_POLLOUT : ZMQ_POLLIN, 0},
            {NULL, in->outer, ZMQ_POLLIN, 0}};
        if (zmq_poll(items, in->piped || in->peer_left ? 2 : 3, -1) < 0 && errno != EINTR)
            return fail_resources(err);
        if (items[1].revents & ~ZMQ_POLLOUT)
            pass_back(in);
        if (!items[0].revents && !in->pull_left)
            pass_on(in);
    }
    return EMLIO_OK;
}
