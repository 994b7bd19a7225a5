/* A PULL socket takes from all its connections alike, so to wait for one sender it would have to
 * store all that the others send meanwhile. Hence one socket for each connection. libzmq cannot be
 * given a connection, so this splices ours into one that it makes, which copies nothing.
 *
 * A socket has one mechanism, which must be set before it connects, and a peer names its own only
 * once it has our version. So the first bytes of our greeting (ZeroMQ's RFC 23) are said here. */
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

    LONGEST_HANDSHAKE = 1024,
    PIPE_BYTES = 256 * 1024,
    CONNECT_MS = 10 * 1000,
    NEVER_MS = 1 << 30
};

static const uint8_t opening[] = {0xff, [8] = 1, [SIGNATURE_END] = 0x7f, [MAJOR_VERSION] = 3};

struct emlio_pull_conn {
    void *pull;
    int outer, inner, pipe[2];
    atomic_uint_fast64_t *progress;
    int64_t admit_by;
    size_t piped;
    uint64_t passed; /* bytes, in all */
    bool peer_left, pull_left;
    uint8_t said[LONGEST_HANDSHAKE]; /* by the PULL socket, at first */
    size_t said_size;
};

typedef struct greeting {
    uint8_t bytes[EMLIO_ZMTP_GREETING];
    size_t size;
} greeting;

static emlio_status fail_resources(emlio_error *err)
{
    return errno == ETERM ? emlio_fail(err, EMLIO_ECANCELED, "interrupted")
                          : emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot take a connection");
}

/* Over an abstract Unix socket, which leaves no file behind. */
static emlio_status accept_pull(emlio_pull_conn *in, int listener, emlio_error *err)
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
        emlio_zmq.connect(in->pull, endpoint) != 0 || emlio_zmq.poll(items, 2, CONNECT_MS) < 0 ||
        (in->inner = emlio_socket_accept(listener)) < 0)
        return fail_resources(err);
    /* Any user may connect to such a socket, and would be given the samples. */
    struct ucred peer = {0};
    getsockopt(in->inner, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid == getpid() ? EMLIO_OK : EMLIO_END;
}

static emlio_status meet_pull(emlio_pull_conn *in, const greeting *theirs, emlio_error *err)
{
    if (pipe2(in->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return fail_resources(err);
    fcntl(in->pipe[0], F_SETPIPE_SZ, PIPE_BYTES);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return fail_resources(err);
    emlio_status rc = accept_pull(in, listener, err);
    close(listener);
    if (rc != EMLIO_OK)
        return rc;
    setsockopt(in->inner, SOL_SOCKET, SO_SNDBUF, &(int){PIPE_BYTES}, sizeof(int));
    return send(in->inner, theirs->bytes, theirs->size, MSG_NOSIGNAL) < 0 ? fail_resources(err)
                                                                          : EMLIO_OK;
}

emlio_status emlio_pull_conn_open(void *context, int fd, atomic_uint_fast64_t *progress,
                                  emlio_pull_conn **out, emlio_error *err)
{
    emlio_pull_conn *in = *out = malloc(sizeof *in);
    if (!in)
        return emlio_fail_memory(err);
    *in = (emlio_pull_conn){.outer = fd, .inner = -1, .pipe = {-1, -1}, .progress = progress};
    in->admit_by = emlio_now() + ADMISSION_TIME;
    if (!(in->pull = emlio_zmq.socket(context, ZMQ_PULL)))
        return fail_resources(err);
    emlio_zmq_set(in->pull, ZMQ_RCVHWM, EMLIO_PUSH_HIGH_WATER_MARK);
    emlio_zmq_set(in->pull, ZMQ_LINGER, 0);
    emlio_zmq_set(in->pull, ZMQ_HANDSHAKE_IVL, 0);
    /* To switch reconnecting off would drop the messages that precede a hang-up. */
    emlio_zmq_set(in->pull, ZMQ_RECONNECT_IVL, NEVER_MS);
    return EMLIO_OK;
}

void emlio_pull_conn_close(emlio_pull_conn *in)
{
    if (!in)
        return;
    if (in->pull)
        emlio_zmq.close(in->pull);
    const int fds[] = {in->inner, in->pipe[0], in->pipe[1]};
    for (size_t i = 0; i < EMLIO_COUNT(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    free(in);
}

/* We say only a handshake and answers to pings, for which there is always room. */
static void say(const emlio_pull_conn *in, const void *bytes, size_t size)
{
    send(in->outer, bytes, size, MSG_NOSIGNAL);
}

static void pass_back(emlio_pull_conn *in)
{
    uint8_t bytes[256];
    ssize_t got = read(in->inner, bytes, sizeof bytes);
    if (got <= 0) {
        in->pull_left = got == 0 || errno != EAGAIN;
        return;
    }
    size_t size = (size_t)got, kept = EMLIO_MIN(size, sizeof in->said - in->said_size);
    size_t repeated = EMLIO_MIN(size, sizeof opening - EMLIO_MIN(in->said_size, sizeof opening));
    say(in, bytes + repeated, size - repeated);
    memcpy(in->said + in->said_size, bytes, kept);
    in->said_size += kept;
}

static void pass_on(emlio_pull_conn *in)
{
    if (in->piped == 0 && !in->peer_left) {
        ssize_t size = splice(in->outer, NULL, in->pipe[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK);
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
    }
}

/* Waits until there is a message or bytes to move, and moves those. */
static emlio_status relay(emlio_pull_conn *in, long milliseconds, emlio_error *err)
{
    zmq_pollitem_t items[] = {
        {in->pull, 0, ZMQ_POLLIN, 0},
        {NULL, in->inner, in->piped ? ZMQ_POLLIN | ZMQ_POLLOUT : ZMQ_POLLIN, 0},
        {NULL, in->outer, ZMQ_POLLIN, 0}};
    if (emlio_zmq.poll(items, in->piped || in->peer_left ? 2 : 3, milliseconds) < 0 &&
        errno != EINTR)
        return fail_resources(err);
    if (items[1].revents & ~ZMQ_POLLOUT)
        pass_back(in);
    if (!items[0].revents && !in->pull_left)
        pass_on(in);
    return EMLIO_OK;
}

static long milliseconds_left(const emlio_pull_conn *in)
{
    return EMLIO_MAX(in->admit_by - emlio_now(), 0) / EMLIO_MS;
}

/* Before the PULL socket is connected. 0 at the end, the deadline or the context's shutdown. */
static size_t hear(emlio_pull_conn *in, uint8_t *bytes, size_t most)
{
    zmq_pollitem_t items[] = {{in->pull, 0, ZMQ_POLLIN, 0}, {NULL, in->outer, ZMQ_POLLIN, 0}};
    long left = milliseconds_left(in);
    ssize_t size =
        left > 0 && emlio_zmq.poll(items, 2, left) > 0 ? read(in->outer, bytes, most) : 0;
    return size > 0 ? (size_t)size : 0;
}

/* A port scan or a health probe must not end a training run, nor be read as ZMTP 1. ZMTP 2 has no
 * mechanisms. The result is negative unless this is a greeting with one that we know. */
static ptrdiff_t read_greeting(emlio_pull_conn *in, greeting *theirs)
{
    const uint8_t *bytes = theirs->bytes;
    while (theirs->size < sizeof theirs->bytes) {
        size_t size = hear(in, theirs->bytes + theirs->size, sizeof theirs->bytes - theirs->size);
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

static void finish_greeting(const emlio_pull_conn *in, emlio_mechanism mechanism)
{
    uint8_t ours[EMLIO_ZMTP_GREETING] = {0};
    const char *name = emlio_mechanism_names[mechanism];
    memcpy(ours + MECHANISM, name, strlen(name) + 1);
    say(in, ours + sizeof opening, sizeof ours - sizeof opening);
}

/* The ERROR command with ZAP's status for a refusal. Closing with unread bytes would reset the
 * connection, and might lose it. */
static void say_refused(emlio_pull_conn *in)
{
    static const char command[] = "\4\12\5ERROR\003400";
    say(in, command, sizeof command - 1);
    shutdown(in->outer, SHUT_WR);
    for (uint8_t ignored[LONGEST_HANDSHAKE]; hear(in, ignored, sizeof ignored) > 0;)
        continue;
}

/* A peer whose mechanism will not do is told of one that would. */
static emlio_status check_mechanism(emlio_pull_conn *in, const emlio_push_auth *access,
                                    emlio_mechanism mechanism, emlio_error *err)
{
    if (!emlio_push_auth_has(access, mechanism)) {
        finish_greeting(in, access->has_token ? EMLIO_MECHANISM_CURVE : EMLIO_MECHANISM_NULL);
        return emlio_fail(err, EMLIO_ESOURCE, "%s",
                          access->has_token ? "it offers plain text, which needs plaintext=True"
                                            : "it has a token, and this receiver has none");
    }
    if (mechanism != EMLIO_MECHANISM_NULL || access->anonymous)
        return EMLIO_OK;
    if (access->has_token) {
        finish_greeting(in, EMLIO_MECHANISM_CURVE);
        return emlio_fail(err, EMLIO_EAUTH, "it has no token");
    }
    bool own;
    emlio_status rc = emlio_peer_is_own(in->outer, &own, err);
    if (rc != EMLIO_OK || own)
        return rc;
    finish_greeting(in, EMLIO_MECHANISM_NULL);
    say_refused(in);
    return emlio_fail(err, EMLIO_EAUTH,
                      "it is another user's: give both ends a token, or pass allow_anonymous=True");
}

static bool has_said(const emlio_pull_conn *in, const char *command)
{
    return memmem(in->said, in->said_size, command, strlen(command)) != NULL;
}

/* The PULL socket passes on ZAP's verdict. If it cannot even decrypt, it only hangs up. Under
 * PLAIN, libzmq garbles the first letter of ERROR. */
static emlio_status check_token(emlio_pull_conn *in, emlio_error *err)
{
    while (!has_said(in, "\5READY")) {
        bool hung_up = in->pull_left && !in->peer_left;
        if (hung_up)
            say_refused(in);
        if (hung_up || has_said(in, "RROR\003400"))
            return emlio_fail(err, EMLIO_EAUTH, "it has another token");
        long left = milliseconds_left(in);
        if (left == 0 || in->passed > LONGEST_HANDSHAKE || in->pull_left)
            return EMLIO_END;
        emlio_status rc = relay(in, left, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    return EMLIO_OK;
}

emlio_status emlio_pull_conn_admit(emlio_pull_conn *in, const emlio_push_auth *access,
                                   emlio_error *err)
{
    greeting theirs = {0};
    say(in, opening, sizeof opening);
    ptrdiff_t named = read_greeting(in, &theirs);
    if (named < 0)
        return EMLIO_END;
    emlio_mechanism mechanism = (emlio_mechanism)named;
    int64_t largest = (int64_t)emlio_mechanism_frame_size(mechanism, EMLIO_PUSH_MAX_MESSAGE);
    emlio_zmq.setsockopt(in->pull, ZMQ_MAXMSGSIZE, &largest, sizeof largest);
    emlio_status rc = check_mechanism(in, access, mechanism, err);
    if (rc == EMLIO_OK)
        rc = emlio_push_auth_apply(access, mechanism, true, in->pull, err);
    if (rc == EMLIO_OK)
        rc = meet_pull(in, &theirs, err);
    return rc == EMLIO_OK && mechanism != EMLIO_MECHANISM_NULL ? check_token(in, err) : rc;
}

emlio_status emlio_pull_conn_receive(emlio_pull_conn *in, zmq_msg_t *message, emlio_error *err)
{
    uint64_t before = in->passed;
    while (emlio_zmq.msg_recv(message, in->pull, ZMQ_DONTWAIT) < 0) {
        if (errno != EAGAIN)
            return fail_resources(err);
        if (in->pull_left && (in->peer_left || in->passed <= LONGEST_HANDSHAKE))
            return EMLIO_END;
        /* libzmq bounds each frame, but would collect any number of them as one message. */
        if (in->pull_left || in->passed - before > EMLIO_PUSH_MAX_MESSAGE + EMLIO_MIB)
            return emlio_fail(err, EMLIO_EDATA,
                              "a message is over 1 GiB, or its framing or encryption is damaged");
        uint64_t passed = in->passed;
        emlio_status rc = relay(in, -1, err);
        if (rc != EMLIO_OK)
            return rc;
        if (in->passed > passed)
            atomic_fetch_add(in->progress, 1);
    }
    return EMLIO_OK;
}
