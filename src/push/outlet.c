/* A PUSH socket hears nothing back, hides a lost connection, and counts a message as sent once the
 * kernel has it. So its monitor tells of the connection, and TCP of what has been acknowledged.
 * That also tells a slow trainer, whose host keeps answering, from a host that is gone. */
#include "push/outlet.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    HANDSHAKE_BYTES = 64 + 28, /* ZMTP 3: the greeting, and a PUSH socket's READY */
    LINGER_MS = 200
};

struct emlio_outlet {
    void *socket, *monitor;
    char endpoint[EMLIO_ENDPOINT_TEXT];
    int64_t timeout, sound_at;
    emlio_outlet_state state;
    int their_fd, fd; /* ZeroMQ's latest connection, and our copy of the one that opened */
    bool hung_up;

    atomic_uint_fast64_t bytes;  /* that the connection is to carry, so far */
    atomic_uint_fast64_t queued; /* messages that ZeroMQ has not finished with */
    atomic_bool ended;
};

typedef struct loan {
    emlio_outlet *outlet;
    emlio_buffer *buffer;
} loan;

emlio_status emlio_outlet_open(void *context, const emlio_address *address, int64_t timeout,
                               emlio_outlet **out, emlio_error *err)
{
    emlio_outlet *o = *out = malloc(sizeof *o);
    if (!o)
        return emlio_fail_memory(err);
    *o = (emlio_outlet){.timeout = timeout,
                        .sound_at = emlio_now(),
                        .their_fd = -1,
                        .fd = -1,
                        .bytes = HANDSHAKE_BYTES};
    char text[EMLIO_ADDRESS_TEXT], news[64];
    emlio_address_format(address, text);
    snprintf(o->endpoint, sizeof o->endpoint, EMLIO_ENDPOINT_SCHEME "%s", text);
    snprintf(news, sizeof news, "inproc://%p", (void *)o);

    if (!(o->socket = zmq_socket(context, ZMQ_PUSH)) ||
        !(o->monitor = zmq_socket(context, ZMQ_PAIR)))
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot make a ZeroMQ socket");
    emlio_zmq_set(o->socket, ZMQ_SNDHWM, EMLIO_PUSH_HIGH_WATER_MARK);
    emlio_zmq_set(o->socket, ZMQ_LINGER, LINGER_MS);
    emlio_zmq_set(o->socket, ZMQ_IPV6, strchr(address->host, ':') != NULL);
    emlio_zmq_set(o->monitor, ZMQ_LINGER, 0);
    int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED;
    if (zmq_socket_monitor(o->socket, news, events) != 0 || zmq_connect(o->monitor, news) != 0)
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot monitor a ZeroMQ socket");
    if (zmq_connect(o->socket, o->endpoint) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "cannot connect to %s: %s", o->endpoint,
                          zmq_strerror(errno));
    return EMLIO_OK;
}

void emlio_outlet_close(emlio_outlet *o)
{
    if (!o)
        return;
    /* In this order, since an event that has no monitor to go to would block ZeroMQ's thread. */
    if (o->socket) {
        zmq_socket_monitor(o->socket, NULL, 0);
        zmq_close(o->socket);
    }
    if (o->monitor)
        zmq_close(o->monitor);
    if (o->fd >= 0)
        close(o->fd);
}

void emlio_outlet_free(emlio_outlet *o)
{
    free(o);
}

static void end_loan(void *data, void *hint)
{
    (void)data;
    loan *l = hint;
    atomic_fetch_sub(&l->outlet->queued, 1);
    emlio_buffer_release(l->buffer);
    free(l);
}

emlio_status emlio_outlet_send(emlio_outlet *o, emlio_packed message, bool last, emlio_error *err)
{
    zmq_msg_t lent;
    loan *l = malloc(sizeof *l);
    if (l)
        *l = (loan){o, message.buffer};
    if (!l ||
        zmq_msg_init_data(&lent, emlio_buffer_data(message.buffer), message.size, end_loan, l)) {
        free(l);
        emlio_buffer_release(message.buffer);
        return emlio_fail_memory(err);
    }
    /* Before the send, since the receiver may leave as soon as it has the message. */
    atomic_fetch_add(&o->queued, 1);
    atomic_fetch_add(&o->bytes, (message.size > UINT8_MAX ? 9 : 2) + message.size);
    atomic_store(&o->ended, last);
    if (zmq_msg_send(&lent, o->socket, 0) >= 0)
        return EMLIO_OK;
    zmq_msg_close(&lent);
    return emlio_fail(err, EMLIO_ECANCELED, "interrupted");
}

zmq_pollitem_t emlio_outlet_news(const emlio_outlet *o)
{
    return (zmq_pollitem_t){.socket = o->monitor, .events = ZMQ_POLLIN};
}

/* An event is two frames: its number and value, then the endpoint. */
static void read_news(emlio_outlet *o)
{
    uint16_t event;
    int32_t value;
    uint8_t frame[sizeof event + sizeof value];
    for (int size; (size = zmq_recv(o->monitor, frame, sizeof frame, ZMQ_DONTWAIT)) >= 0;) {
        if (size != sizeof frame)
            continue;
        memcpy(&event, frame, sizeof event);
        memcpy(&value, frame + sizeof event, sizeof value);
        if (o->state != EMLIO_OUTLET_CONNECTING) {
            o->hung_up = true;
        } else if (event == ZMQ_EVENT_CONNECTED) {
            o->their_fd = value;
        } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
            /* Should the number already mean another file, a disconnection is the next event. */
            o->fd = fcntl(o->their_fd, F_DUPFD_CLOEXEC, 0);
            o->state = EMLIO_OUTLET_OPEN;
        }
    }
}

static bool all_acknowledged(const emlio_outlet *o, const struct tcp_info *tcp)
{
    if (!atomic_load(&o->ended))
        return false;
    /* Some sandboxes' kernels do not count. There, what ZeroMQ has written must do. */
    if (tcp->tcpi_bytes_acked == 0)
        return atomic_load(&o->queued) <= o->hung_up;
    return tcp->tcpi_bytes_acked >= atomic_load(&o->bytes);
}

/* A full receiver is probed at ever longer intervals, so one lost probe proves nothing. */
static bool owes_an_answer(const struct tcp_info *tcp)
{
    return tcp->tcpi_probes > 1 ||
           (tcp->tcpi_unacked > 0 && tcp->tcpi_last_data_sent < tcp->tcpi_last_ack_recv);
}

static emlio_status check_open(emlio_outlet *o, emlio_error *err)
{
    struct tcp_info tcp = {0};
    getsockopt(o->fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof tcp});
    if (all_acknowledged(o, &tcp))
        return EMLIO_END;
    if (o->hung_up)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "%s: the connection closed before the receiver had all its batches",
                          o->endpoint);
    int64_t now = emlio_now();
    o->sound_at = owes_an_answer(&tcp)
                      ? EMLIO_MAX(o->sound_at, now - tcp.tcpi_last_ack_recv * EMLIO_MS)
                      : now;
    if (now - o->sound_at < o->timeout)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE, "%s: the receiver's host has not answered for %g s",
                      o->endpoint, emlio_seconds(o->timeout));
}

emlio_outlet_state emlio_outlet_check(emlio_outlet *o, emlio_error *err)
{
    read_news(o);
    emlio_status rc = EMLIO_OK;
    if (o->state == EMLIO_OUTLET_OPEN)
        rc = check_open(o, err);
    else if (o->state == EMLIO_OUTLET_CONNECTING && emlio_now() - o->sound_at >= o->timeout)
        rc = emlio_fail(err, EMLIO_ESOURCE, "%s: no receiver after %g s: %s", o->endpoint,
                        emlio_seconds(o->timeout),
                        o->their_fd < 0 ? "nothing there takes a connection"
                                        : "what listens there does not answer as a PULL socket");
    if (rc != EMLIO_OK)
        o->state = rc == EMLIO_END ? EMLIO_OUTLET_DONE : EMLIO_OUTLET_FAILED;
    return o->state;
}
