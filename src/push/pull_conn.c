/* A PULL socket takes from all its connections alike, so to wait for one sender it would have to
 * store all that the others send meanwhile. Hence one socket for each connection. libzmq cannot be
 * given a connection, so this splices ours into one that it makes, which copies nothing.
 *
 * A socket has one mechanism, which must be set before it connects, and a peer names its own only
 * once it has our version. So the first bytes of our greeting (ZeroMQ's RFC 23) are sent here. */
#include "push/pull_conn.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/strvec.h"
#include "push/message.h"

#define ADMISSION_TIME (10 * EMLIO_SECOND)
enum {
    /* Places in a greeting. */
    SIGNATURE_END = 9,
    MAJOR_VERSION = 10,
    MECHANISM = 12,
    MECHANISM_BYTES = 20,

    MAX_HANDSHAKE = 1024,
    PIPE_BYTES = 256 * 1024,
    CONNECT_MS = 10 * 1000,
    NEVER_MS = 1 << 30
};

static const uint8_t opening[] = {0xff, [8] = 1, [SIGNATURE_END] = 0x7f, [MAJOR_VERSION] = 3};

struct emlio_pull_conn {
    void *pull;
    int peer_fd, pull_fd, pipe[2];
    atomic_uint_fast64_t *progress;
    int64_t admit_deadline;
    size_t piped;
    uint64_t passed; /* bytes, in all */
    bool peer_left, pull_left;
    uint8_t handshake[MAX_HANDSHAKE]; /* by the PULL socket, at first */
    size_t handshake_size;
};

typedef struct zmtp_greeting {
    uint8_t bytes[EMLIO_ZMTP_GREETING];
    size_t size;
} zmtp_greeting;

static emlio_status fail_resources(emlio_error *err)
{
    return errno == ETERM ? emlio_fail(err, EMLIO_ECANCELED, "interrupted")
                          : emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot take a connection");
}

/* Over an abstract Unix socket, which leaves no file behind. */
static emlio_status accept_pull(emlio_pull_conn *c, int listener, emlio_error *err)
{
    uint64_t identity;
    if (emlio_draw_identity(&identity, err) != EMLIO_OK)
        return EMLIO_ENOMEM;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char endpoint[64];
    int length = snprintf(address.sun_path + 1, 32, "emlio-%016" PRIx64, identity);
    snprintf(endpoint, sizeof endpoint, "ipc://@%.32s", address.sun_path + 1);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    zmq_pollitem_t items[] = {{c->pull, 0, ZMQ_POLLIN, 0}, {NULL, listener, ZMQ_POLLIN, 0}};
    if (bind(listener, (const struct sockaddr *)&address, size) != 0 || listen(listener, 1) != 0 ||
        emlio_zmq.connect(c->pull, endpoint) != 0 || emlio_zmq.poll(items, 2, CONNECT_MS) < 0 ||
        (c->pull_fd = emlio_socket_accept(listener)) < 0)
        return fail_resources(err);
    /* Any user may connect to such a socket, and would be given the samples. */
    struct ucred peer = {0};
    getsockopt(c->pull_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid == getpid() ? EMLIO_OK : EMLIO_END;
}

static emlio_status connect_pull(emlio_pull_conn *c, const zmtp_greeting *theirs, emlio_error *err)
{
    if (pipe2(c->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return fail_resources(err);
    fcntl(c->pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return fail_resources(err);
    emlio_status rc = accept_pull(c, listener, err);
    close(listener);
    if (rc != EMLIO_OK)
        return rc;
    setsockopt(c->pull_fd, SOL_SOCKET, SO_SNDBUF, &(int){PIPE_BYTES}, sizeof(int));
    return send(c->pull_fd, theirs->bytes, theirs->size, MSG_NOSIGNAL) < 0 ? fail_resources(err)
                                                                           : EMLIO_OK;
}

emlio_status emlio_pull_conn_open(void *context, int fd, atomic_uint_fast64_t *progress,
                                  emlio_pull_conn **out, emlio_error *err)
{
    emlio_pull_conn *c = *out = malloc(sizeof *c);
    if (!c)
        return emlio_fail_memory(err);
    *c = (emlio_pull_conn){.peer_fd = fd, .pull_fd = -1, .pipe = {-1, -1}, .progress = progress};
    c->admit_deadline = emlio_now() + ADMISSION_TIME;
    if (!(c->pull = emlio_zmq.socket(context, ZMQ_PULL)))
        return fail_resources(err);
    emlio_zmq_set(c->pull, ZMQ_RCVHWM, EMLIO_PUSH_HIGH_WATER_MARK);
    emlio_zmq_set(c->pull, ZMQ_LINGER, 0);
    emlio_zmq_set(c->pull, ZMQ_HANDSHAKE_IVL, 0);
    /* To switch reconnecting off would drop the messages that precede a hang-up. */
    emlio_zmq_set(c->pull, ZMQ_RECONNECT_IVL, NEVER_MS);
    return EMLIO_OK;
}

void emlio_pull_conn_close(emlio_pull_conn *c)
{
    if (!c)
        return;
    if (c->pull)
        emlio_zmq.close(c->pull);
    const int fds[] = {c->pull_fd, c->pipe[0], c->pipe[1]};
    for (size_t i = 0; i < EMLIO_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(c);
}

/* We send only a handshake and answers to pings, for which there is always room. */
static void send_to_peer(const emlio_pull_conn *c, const void *bytes, size_t size)
{
    send(c->peer_fd, bytes, size, MSG_NOSIGNAL);
}

static void relay_to_peer(emlio_pull_conn *c)
{
    uint8_t bytes[256];
    ssize_t got = read(c->pull_fd, bytes, sizeof bytes);
    if (got <= 0) {
        c->pull_left = got == 0 || errno != EAGAIN;
        return;
    }
    size_t size = (size_t)got, kept = EMLIO_MIN(size, sizeof c->handshake - c->handshake_size);
    size_t repeated =
        EMLIO_MIN(size, sizeof opening - EMLIO_MIN(c->handshake_size, sizeof opening));
    send_to_peer(c, bytes + repeated, size - repeated);
    memcpy(c->handshake + c->handshake_size, bytes, kept);
    c->handshake_size += kept;
}

static void relay_to_pull(emlio_pull_conn *c)
{
    if (c->piped == 0 && !c->peer_left) {
        ssize_t size = splice(c->peer_fd, NULL, c->pipe[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK);
        c->piped = size > 0 ? (size_t)size : 0;
        c->peer_left = size == 0 || (size < 0 && errno != EAGAIN);
        /* Were it closed outright, libzmq would not read what it still holds. */
        if (c->peer_left)
            shutdown(c->pull_fd, SHUT_WR);
    }
    ssize_t size =
        c->piped ? splice(c->pipe[0], NULL, c->pull_fd, NULL, c->piped, SPLICE_F_NONBLOCK) : 0;
    if (size > 0) {
        c->piped -= (size_t)size;
        c->passed += (size_t)size;
    }
}

/* Waits until there is a message or bytes to move, and moves those. */
static emlio_status relay(emlio_pull_conn *c, long milliseconds, emlio_error *err)
{
    zmq_pollitem_t items[] = {
        {c->pull, 0, ZMQ_POLLIN, 0},
        {NULL, c->pull_fd, c->piped ? ZMQ_POLLIN | ZMQ_POLLOUT : ZMQ_POLLIN, 0},
        {NULL, c->peer_fd, ZMQ_POLLIN, 0}};
    if (emlio_zmq.poll(items, c->piped || c->peer_left ? 2 : 3, milliseconds) < 0 && errno != EINTR)
        return fail_resources(err);
    if (items[1].revents & ~ZMQ_POLLOUT)
        relay_to_peer(c);
    if (!items[0].revents && !c->pull_left)
        relay_to_pull(c);
    return EMLIO_OK;
}

static long milliseconds_left(const emlio_pull_conn *c)
{
    return EMLIO_MAX(c->admit_deadline - emlio_now(), 0) / EMLIO_MS;
}

/* Before the PULL socket is connected. 0 at the end, the deadline or the context's shutdown. */
static size_t read_from_peer(emlio_pull_conn *c, uint8_t *bytes, size_t most)
{
    zmq_pollitem_t items[] = {{c->pull, 0, ZMQ_POLLIN, 0}, {NULL, c->peer_fd, ZMQ_POLLIN, 0}};
    long left = milliseconds_left(c);
    ssize_t size =
        left > 0 && emlio_zmq.poll(items, 2, left) > 0 ? read(c->peer_fd, bytes, most) : 0;
    return size > 0 ? (size_t)size : 0;
}

/* A port scan or a health probe must not end a training run, nor be read as ZMTP 1. ZMTP 2 has no
 * mechanisms. The result is negative unless this is a greeting with one that we know. */
static ptrdiff_t read_greeting(emlio_pull_conn *c, zmtp_greeting *theirs)
{
    const uint8_t *bytes = theirs->bytes;
    while (theirs->size < sizeof theirs->bytes) {
        size_t size =
            read_from_peer(c, theirs->bytes + theirs->size, sizeof theirs->bytes - theirs->size);
        theirs->size += size;
        if (size == 0 || bytes[0] != opening[0] ||
            (theirs->size > SIGNATURE_END && !(bytes[SIGNATURE_END] & 1)))
            return -1;
        if (theirs->size > MAJOR_VERSION && bytes[MAJOR_VERSION] < opening[MAJOR_VERSION])
            return EMLIO_MECHANISM_NULL;
    }
    char name[MECHANISM_BYTES + 1] = "";
    memcpy(name, bytes + MECHANISM, MECHANISM_BYTES);
    return emlio_names_find(emlio_names_of(emlio_mechanism_names), name);
}

static void finish_greeting(const emlio_pull_conn *c, emlio_mechanism mechanism)
{
    uint8_t ours[EMLIO_ZMTP_GREETING] = {0};
    const char *name = emlio_mechanism_names[mechanism];
    memcpy(ours + MECHANISM, name, strlen(name) + 1);
    send_to_peer(c, ours + sizeof opening, sizeof ours - sizeof opening);
}

/* The ERROR command with ZAP's status for a refusal. Closing with unread bytes would reset the
 * connection, and might lose it. */
static void send_refusal(emlio_pull_conn *c)
{
    static const char command[] = "\4\12\5ERROR\003400";
    send_to_peer(c, command, sizeof command - 1);
    shutdown(c->peer_fd, SHUT_WR);
    for (uint8_t ignored[MAX_HANDSHAKE]; read_from_peer(c, ignored, sizeof ignored) > 0;)
        continue;
}

/* A peer whose mechanism will not do is told of one that would. */
static emlio_status check_mechanism(emlio_pull_conn *c, const emlio_push_auth *auth,
                                    emlio_mechanism mechanism, emlio_error *err)
{
    if (!emlio_push_auth_has(auth, mechanism)) {
        finish_greeting(c, auth->has_token ? EMLIO_MECHANISM_CURVE : EMLIO_MECHANISM_NULL);
        return emlio_fail(err, EMLIO_ESOURCE, "%s",
                          auth->has_token ? "it offers plain text, which needs plaintext=True"
                                          : "it has a token, and this receiver has none");
    }
    if (mechanism != EMLIO_MECHANISM_NULL || auth->anonymous)
        return EMLIO_OK;
    if (auth->has_token) {
        finish_greeting(c, EMLIO_MECHANISM_CURVE);
        return emlio_fail(err, EMLIO_EAUTH, "it has no token");
    }
    bool own;
    emlio_status rc = emlio_peer_is_own(c->peer_fd, &own, err);
    if (rc != EMLIO_OK || own)
        return rc;
    finish_greeting(c, EMLIO_MECHANISM_NULL);
    send_refusal(c);
    return emlio_fail(err, EMLIO_EAUTH,
                      "it is another user's: give both ends a token, or pass allow_anonymous=True");
}

static bool handshake_has(const emlio_pull_conn *c, const char *command)
{
    return memmem(c->handshake, c->handshake_size, command, strlen(command)) != NULL;
}

/* The PULL socket passes on ZAP's verdict. If it cannot even decrypt, it only hangs up. Under
 * PLAIN, libzmq garbles the first letter of ERROR. */
static emlio_status check_token(emlio_pull_conn *c, emlio_error *err)
{
    while (!handshake_has(c, "\5READY")) {
        bool hung_up = c->pull_left && !c->peer_left;
        if (hung_up)
            send_refusal(c);
        if (hung_up || handshake_has(c, "RROR\003400"))
            return emlio_fail(err, EMLIO_EAUTH, "it has another token");
        long left = milliseconds_left(c);
        if (left == 0 || c->passed > MAX_HANDSHAKE || c->pull_left)
            return EMLIO_END;
        emlio_status rc = relay(c, left, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}

emlio_status emlio_pull_conn_admit(emlio_pull_conn *c, const emlio_push_auth *auth,
                                   emlio_error *err)
{
    zmtp_greeting theirs = {0};
    send_to_peer(c, opening, sizeof opening);
    ptrdiff_t named = read_greeting(c, &theirs);
    if (named < 0)
        return EMLIO_END;
    emlio_mechanism mechanism = (emlio_mechanism)named;
    int64_t largest = (int64_t)emlio_mechanism_frame_size(mechanism, EMLIO_PUSH_MAX_MESSAGE);
    emlio_zmq.setsockopt(c->pull, ZMQ_MAXMSGSIZE, &largest, sizeof largest);
    emlio_status rc = check_mechanism(c, auth, mechanism, err);
    if (rc == EMLIO_OK)
        rc = emlio_push_auth_apply(auth, mechanism, true, c->pull, err);
    if (rc == EMLIO_OK)
        rc = connect_pull(c, &theirs, err);
    return rc == EMLIO_OK && mechanism != EMLIO_MECHANISM_NULL ? check_token(c, err) : rc;
}

emlio_status emlio_pull_conn_receive(emlio_pull_conn *c, zmq_msg_t *message, emlio_error *err)
{
    uint64_t before = c->passed;
    while (emlio_zmq.msg_recv(message, c->pull, ZMQ_DONTWAIT) < 0) {
        if (errno != EAGAIN)
            return fail_resources(err);
        if (c->pull_left && (c->peer_left || c->passed <= MAX_HANDSHAKE))
            return EMLIO_END;
        /* libzmq bounds each frame, but would collect any number of them as one message. */
        if (c->pull_left || c->passed - before > EMLIO_PUSH_MAX_MESSAGE + EMLIO_MIB)
            return emlio_fail(err, EMLIO_EDATA,
                              "a message is over 1 GiB, or its framing or encryption is damaged");
        uint64_t passed = c->passed;
        emlio_status rc = relay(c, -1, err);
        if (rc != EMLIO_OK)
            return rc;
        if (c->passed > passed)
            atomic_fetch_add(c->progress, 1);
    }
    return EMLIO_OK;
}
