/* A PUSH socket hears nothing back, hides a lost connection, and counts a message as sent once the
 * kernel has it. So its monitor tells of the connection, and TCP of what has been acknowledged.
 * That also tells a slow trainer, whose host keeps answering, from a host that is gone.
 *
 * Nor does it hear which mechanism a receiver wants. So each that we have is tried with a socket of
 * its own, and nothing is queued until one has opened and its receiver may have the samples. */
#include "push/push_conn.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    SHORT_HEADER = 2, /* of a frame */
    LONG_HEADER = 9,
    SOCKET_TYPE = 20, /* a PUSH socket's metadata */
    LINGER_MS = 200,
    /* A receiver may hang up before its greeting is out. The second try comes after a pause. */
    TRIES_PER_MECHANISM = 2
};

/* What a sender says after its greeting, by ZeroMQ's RFCs 23, 24 and 26. */
static const size_t handshake_bytes[] = {
    [EMLIO_MECHANISM_NULL] = SHORT_HEADER + sizeof "READY" + SOCKET_TYPE,
    [EMLIO_MECHANISM_PLAIN] = SHORT_HEADER + sizeof "HELLO" + sizeof EMLIO_PUSH_USER +
                              EMLIO_PUSH_KEY_TEXT + SHORT_HEADER + sizeof "INITIATE" + SOCKET_TYPE,
    [EMLIO_MECHANISM_CURVE] = SHORT_HEADER + 200 + LONG_HEADER + 257 + SOCKET_TYPE,
};

/* What has become of one socket. */
typedef struct socket_attempt {
    emlio_mechanism mechanism;
    int their_fd; /* of its latest connection */
    unsigned closed;
    bool mismatched, refused, shook_hands, succeeded, hung_up;
} socket_attempt;

struct emlio_push_conn {
    void *context, *socket, *monitor;
    const emlio_push_auth *auth;
    char endpoint[EMLIO_ENDPOINT_TEXT];
    int64_t timeout, alive_at;
    emlio_push_conn_state state;
    socket_attempt attempt;
    unsigned attempts;
    bool ruled_out[EMLIO_MECHANISMS], reached;
    int fd; /* our copy of the connection that opened */

    atomic_uint_fast64_t bytes;  /* that the connection is to carry, so far */
    atomic_uint_fast64_t queued; /* messages that ZeroMQ has not finished with */
    atomic_bool ended;
};

typedef struct lent_buffer {
    emlio_push_conn *conn;
    emlio_buffer *buffer;
} lent_buffer;

static void close_sockets(emlio_push_conn *c)
{
    /* In this order, since an event that has no monitor to go to would block ZeroMQ's thread. */
    if (c->socket) {
        emlio_zmq.socket_monitor(c->socket, NULL, 0);
        emlio_zmq.close(c->socket);
    }
    if (c->monitor)
        emlio_zmq.close(c->monitor);
    c->socket = c->monitor = NULL;
}

static emlio_status connect_by(emlio_push_conn *c, emlio_mechanism mechanism, emlio_error *err)
{
    close_sockets(c);
    c->attempt = (socket_attempt){.mechanism = mechanism, .their_fd = -1};
    if (!(c->socket = emlio_zmq.socket(c->context, ZMQ_PUSH)) ||
        !(c->monitor = emlio_zmq.socket(c->context, ZMQ_PAIR)))
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot make a ZeroMQ socket");
    emlio_zmq_set(c->socket, ZMQ_SNDHWM, EMLIO_PUSH_HIGH_WATER_MARK);
    emlio_zmq_set(c->socket, ZMQ_LINGER, LINGER_MS);
    emlio_zmq_set(c->socket, ZMQ_IPV6, strchr(c->endpoint, '[') != NULL);
    emlio_zmq_set(c->monitor, ZMQ_LINGER, 0);
    emlio_status rc = emlio_push_auth_apply(c->auth, mechanism, false, c->socket, err);
    if (rc != EMLIO_OK)
        return rc;
    char address_of_monitor[64];
    snprintf(address_of_monitor, sizeof address_of_monitor, "inproc://%p-%u", (void *)c,
             c->attempts++);
    int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED |
                 ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    if (emlio_zmq.socket_monitor(c->socket, address_of_monitor, events) != 0 ||
        emlio_zmq.connect(c->monitor, address_of_monitor) != 0)
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot monitor a ZeroMQ socket");
    if (emlio_zmq.connect(c->socket, c->endpoint) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "cannot connect to %s: %s", c->endpoint,
                          emlio_zmq.strerror(errno));
    return EMLIO_OK;
}

/* By the first mechanism that is left, from `first` on and then from the start. */
static emlio_status connect_from(emlio_push_conn *c, unsigned first, emlio_error *err)
{
    for (unsigned i = 0; i < EMLIO_MECHANISMS; i++) {
        emlio_mechanism mechanism = (first + i) % EMLIO_MECHANISMS;
        if (emlio_push_auth_has(c->auth, mechanism) && !c->ruled_out[mechanism])
            return connect_by(c, mechanism, err);
    }
    return emlio_fail(
        err, EMLIO_EAUTH, "%s: %s", c->endpoint,
        c->auth->has_token
            ? "the receiver's socket is not set up for CURVE"
            : "the receiver needs a token: give it with --token-file or $EMLIO_TOKEN");
}

emlio_status emlio_push_conn_open(void *context, const emlio_address *address,
                                  const emlio_push_auth *auth, int64_t timeout,
                                  emlio_push_conn **out, emlio_error *err)
{
    emlio_push_conn *c = *out = malloc(sizeof *c);
    if (!c)
        return emlio_fail_memory(err);
    *c = (emlio_push_conn){
        .context = context, .auth = auth, .timeout = timeout, .alive_at = emlio_now(), .fd = -1};
    char text[EMLIO_ADDRESS_TEXT];
    emlio_address_format(address, text);
    snprintf(c->endpoint, sizeof c->endpoint, EMLIO_ENDPOINT_SCHEME "%s", text);
    return connect_from(c, 0, err);
}

void emlio_push_conn_close(emlio_push_conn *c)
{
    if (!c)
        return;
    /* Where acknowledgements are not counted, ZeroMQ may still hold the encrypted last message. */
    if (c->state == EMLIO_PUSH_CONN_DONE && !c->attempt.hung_up)
        emlio_zmq_set(c->socket, ZMQ_LINGER, (int)EMLIO_MIN(c->timeout / EMLIO_MS, INT32_MAX));
    close_sockets(c);
    if (c->fd >= 0)
        close(c->fd);
}

static void release_buffer(void *data, void *hint)
{
    (void)data;
    lent_buffer *l = hint;
    atomic_fetch_sub(&l->conn->queued, 1);
    emlio_buffer_release(l->buffer);
    free(l);
}

emlio_status emlio_push_conn_send(emlio_push_conn *c, emlio_encoded_message message, bool last,
                                  emlio_error *err)
{
    zmq_msg_t lent;
    lent_buffer *l = malloc(sizeof *l);
    if (l)
        *l = (lent_buffer){c, message.buffer};
    if (!l || emlio_zmq.msg_init_data(&lent, emlio_buffer_data(message.buffer), message.size,
                                      release_buffer, l)) {
        free(l);
        emlio_buffer_release(message.buffer);
        return emlio_fail_memory(err);
    }
    /* Before the send, since the receiver may leave as soon as it has the message. */
    atomic_fetch_add(&c->queued, 1);
    size_t size = emlio_mechanism_frame_size(c->attempt.mechanism, message.size);
    atomic_fetch_add(&c->bytes, (size > UINT8_MAX ? LONG_HEADER : SHORT_HEADER) + size);
    atomic_store(&c->ended, last);
    if (emlio_zmq.msg_send(&lent, c->socket, 0) >= 0)
        return EMLIO_OK;
    emlio_zmq.msg_close(&lent);
    return emlio_fail(err, EMLIO_ECANCELED, "interrupted");
}

zmq_pollitem_t emlio_push_conn_poll_item(const emlio_push_conn *c)
{
    return (zmq_pollitem_t){.socket = c->monitor, .fd = -1, .events = ZMQ_POLLIN};
}

/* An event is two frames: its number and value, then the endpoint. */
static void read_monitor(emlio_push_conn *c)
{
    socket_attempt *a = &c->attempt;
    uint16_t event;
    int32_t value;
    uint8_t frame[sizeof event + sizeof value];
    for (int size; (size = emlio_zmq.recv(c->monitor, frame, sizeof frame, ZMQ_DONTWAIT)) >= 0;) {
        if (size != sizeof frame)
            continue;
        memcpy(&event, frame, sizeof event);
        memcpy(&value, frame + sizeof event, sizeof value);
        if (a->succeeded) {
            a->hung_up = true;
        } else if (event == ZMQ_EVENT_CONNECTED) {
            a->their_fd = value;
            c->reached = true;
        } else if (event == ZMQ_EVENT_DISCONNECTED) {
            a->their_fd = -1;
            a->shook_hands = false;
            a->closed++;
        }
        /* This and the connection are told by different threads, and so in either order. */
        a->shook_hands |= event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        if (!a->succeeded && a->shook_hands && a->their_fd >= 0) {
            /* Should the number already mean another file, a disconnection is the next event. */
            c->fd = fcntl(a->their_fd, F_DUPFD_CLOEXEC, 0);
            a->succeeded = true;
        }
        a->refused |= event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
        a->mismatched |= event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
                         value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
    }
}

static emlio_status fail_closed(const emlio_push_conn *c, emlio_error *err)
{
    return emlio_fail(err, EMLIO_ESOURCE,
                      "%s: the connection closed before the receiver had all its batches",
                      c->endpoint);
}

/* Whether one that has shown no token may have the samples. */
static emlio_status check_tokenless(const emlio_push_conn *c, emlio_error *err)
{
    const emlio_push_auth *auth = c->auth;
    if (auth->anonymous || (auth->has_token && auth->plaintext))
        return EMLIO_OK;
    bool local = emlio_socket_is_loopback(c->fd, true);
    /* The user has named that host, and root may send to any user's receiver. */
    if (!auth->has_token && (!local || geteuid() == 0))
        return EMLIO_OK;
    bool own = false;
    emlio_status rc = local ? emlio_peer_is_own(c->fd, &own, err) : EMLIO_OK;
    if (rc == EMLIO_END)
        return fail_closed(c, err);
    if (rc != EMLIO_OK || own)
        return rc;
    return emlio_fail(err, EMLIO_EAUTH,
                      "%s: %s, and %s: give both ends the same token, or pass --allow-anonymous",
                      c->endpoint,
                      local ? "the receiver is another user's" : "the receiver is not on loopback",
                      auth->has_token ? "has no token" : "there is no token");
}

static emlio_status begin(emlio_push_conn *c, emlio_error *err)
{
    const socket_attempt *a = &c->attempt;
    if (a->mechanism == EMLIO_MECHANISM_NULL && !a->hung_up) {
        emlio_status rc = check_tokenless(c, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    atomic_store(&c->bytes, EMLIO_ZMTP_GREETING + handshake_bytes[a->mechanism]);
    c->state = EMLIO_PUSH_CONN_OPEN;
    return EMLIO_OK;
}

static emlio_status check_connecting(emlio_push_conn *c, emlio_error *err)
{
    const socket_attempt *a = &c->attempt;
    if (a->succeeded)
        return begin(c, err);
    if (a->refused && a->mechanism == EMLIO_MECHANISM_NULL)
        return emlio_fail(err, EMLIO_EAUTH,
                          "%s: the receiver takes data only from its own user and root: give both "
                          "ends the same token",
                          c->endpoint);
    if (a->refused)
        return emlio_fail(err, EMLIO_EAUTH, "%s: the receiver refused the token: it has another",
                          c->endpoint);
    if (emlio_now() - c->alive_at >= c->timeout)
        return emlio_fail(err, EMLIO_ESOURCE, "%s: no receiver after %g s: %s", c->endpoint,
                          emlio_seconds(c->timeout),
                          c->reached ? "what listens there does not answer as a PULL socket, or "
                                       "wants another token"
                                     : "nothing there takes a connection");
    c->ruled_out[a->mechanism] = a->mismatched;
    if (a->mismatched || a->closed >= TRIES_PER_MECHANISM)
        return connect_from(c, a->mechanism + 1, err);
    return EMLIO_OK;
}

static bool all_acknowledged(const emlio_push_conn *c, const struct tcp_info *tcp)
{
    if (!atomic_load(&c->ended))
        return false;
    /* Some sandboxes' kernels do not count. There, what ZeroMQ has written must do. */
    if (tcp->tcpi_bytes_acked == 0)
        return atomic_load(&c->queued) <= c->attempt.hung_up;
    return tcp->tcpi_bytes_acked >= atomic_load(&c->bytes);
}

/* A full receiver is probed at ever longer intervals, so one lost probe proves nothing. */
static bool awaits_ack(const struct tcp_info *tcp)
{
    return tcp->tcpi_probes > 1 ||
           (tcp->tcpi_unacked > 0 && tcp->tcpi_last_data_sent < tcp->tcpi_last_ack_recv);
}

static emlio_status check_open(emlio_push_conn *c, emlio_error *err)
{
    struct tcp_info tcp = {0};
    getsockopt(c->fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof tcp});
    if (all_acknowledged(c, &tcp))
        return EMLIO_END;
    if (c->attempt.hung_up)
        return fail_closed(c, err);
    int64_t now = emlio_now();
    c->alive_at =
        awaits_ack(&tcp) ? EMLIO_MAX(c->alive_at, now - tcp.tcpi_last_ack_recv * EMLIO_MS) : now;
    if (now - c->alive_at < c->timeout)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE, "%s: the receiver's host has not answered for %g s",
                      c->endpoint, emlio_seconds(c->timeout));
}

emlio_push_conn_state emlio_push_conn_check(emlio_push_conn *c, emlio_error *err)
{
    read_monitor(c);
    emlio_status rc = EMLIO_OK;
    if (c->state == EMLIO_PUSH_CONN_CONNECTING)
        rc = check_connecting(c, err);
    if (c->state == EMLIO_PUSH_CONN_OPEN)
        rc = check_open(c, err);
    if (rc != EMLIO_OK)
        c->state = rc == EMLIO_END ? EMLIO_PUSH_CONN_DONE : EMLIO_PUSH_CONN_FAILED;
    return c->state;
}
