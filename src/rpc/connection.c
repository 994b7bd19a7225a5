#include "rpc/connection.h"

#include "base/clock.h"
#include "wire/calls.h"

#define MAX_GREETING (64 * EMLIO_KIB)
#define MAX_MANIFEST (512 * EMLIO_MIB)
/* Little enough that it is still in the CPU's cache when its checksum is taken. */
#define RECEIVE_BYTES (256 * EMLIO_KIB)

void emlio_conn_open(emlio_conn *conn, const emlio_conn_setup *setup, emlio_endpoint *endpoint)
{
    *conn = (emlio_conn){.state = EMLIO_CONN_RESOLVING, .setup = setup, .endpoint = endpoint};
    endpoint->failure.status = EMLIO_OK;
}

/* Of several connections that fail at one address, only the first moves the endpoint on. */
bool emlio_conn_skip_address(emlio_conn *conn)
{
    emlio_endpoint *endpoint = conn->endpoint;
    if (conn->state != EMLIO_CONN_GREETING || endpoint->greeted > 0 ||
        conn->moves != endpoint->moves)
        return false;
    endpoint->moves++;
    if (!emlio_resolver_advance(&endpoint->resolver))
        return false;
    emlio_channel_close(&conn->channel);
    conn->state = EMLIO_CONN_RESOLVING;
    conn->received = 0;
    return true;
}

void emlio_conn_close(emlio_conn *conn)
{
    emlio_conn_skip_address(conn);
    if (conn->state > EMLIO_CONN_GREETING)
        conn->endpoint->greeted--;
    emlio_channel_close(&conn->channel);
    emlio_buffer_release(conn->buffer);
    *conn = (emlio_conn){0};
}

/* Connects to the endpoint's present address, unless its name is still being looked up. */
static emlio_status start_connecting(emlio_conn *conn, emlio_error *err)
{
    emlio_endpoint *endpoint = conn->endpoint;
    emlio_poller *poller = conn->setup->poller;
    const struct addrinfo *address;
    emlio_status rc =
        emlio_resolver_get(&endpoint->resolver, &endpoint->address, poller ? poller->wakeup : -1,
                           &address, &conn->refused, err);
    if (rc != EMLIO_OK || !address)
        return rc;
    conn->state = EMLIO_CONN_GREETING;
    conn->moves = endpoint->moves;
    conn->since = emlio_now();
    int fd;
    if (emlio_socket_connect(address, &fd, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    emlio_transport *transport = emlio_transport_new(fd);
    if (!transport)
        return emlio_fail_memory(err);
    conn->channel = (emlio_channel){.transport = transport, .reader.limit = MAX_GREETING};
    if (poller && emlio_poller_add(poller, transport, conn, err) != EMLIO_OK)
        return EMLIO_ENOMEM;
    return emlio_credentials_secure(conn->setup->credentials, transport, endpoint->address.host,
                                    err);
}

static emlio_status answer_hello(emlio_conn *conn, emlio_span body, emlio_error *err)
{
    emlio_hello hello;
    emlio_status rc = emlio_read_hello(body, &hello, err);
    if (rc != EMLIO_OK)
        return rc;
    conn->has_clock = hello.clock > 0 && hello.clock < INT64_MAX / 2;
    if (conn->has_clock)
        conn->clock_lead = (int64_t)hello.clock - emlio_read_clock(CLOCK_REALTIME);
    emlio_open open = conn->setup->open;
    if (open.calls && !*open.dataset && !hello.stats)
        rc = emlio_fail(err, EMLIO_ESOURCE, "the daemon is too old to give its statistics");
    else if (open.calls && !hello.calls)
        rc = emlio_fail(err, EMLIO_ESOURCE, "the daemon is too old to offer files or a cache");
    else
        rc = emlio_credentials_answer(conn->setup->credentials, conn->channel.transport, &hello,
                                      &open, err);
    if (rc != EMLIO_OK) {
        conn->refused = rc != EMLIO_ENOMEM;
        return rc;
    }
    emlio_write_open(&conn->channel.out, &open);
    conn->channel.reader.limit = MAX_MANIFEST;
    conn->state = EMLIO_CONN_OPENING;
    conn->endpoint->greeted++;
    return EMLIO_OK;
}

static emlio_status begin_reply(emlio_conn *conn, emlio_span body, emlio_error *err)
{
    emlio_status rc = emlio_read_data(body, &conn->reply, err);
    if (rc != EMLIO_OK)
        return rc;
    conn->buffer = emlio_buffer_pool_take(conn->setup->pool, conn->reply.bytes);
    if (!conn->buffer)
        return emlio_fail_memory(err);
    conn->state = EMLIO_CONN_RECEIVING;
    conn->filled = conn->consumed = conn->row = 0;
    return EMLIO_OK;
}

static emlio_status take_frame(emlio_conn *conn, const emlio_frame *frame, emlio_conn_event *event,
                               emlio_error *err)
{
    bool opening = conn->state == EMLIO_CONN_OPENING, ready = conn->state == EMLIO_CONN_READY;
    bool calls = conn->setup->open.calls;
    /* The daemon answers an OPEN at once, if only with progress, so this times the link. */
    if (opening && conn->rtt == 0)
        conn->rtt = emlio_now() - conn->since + 1;
    conn->received += EMLIO_FRAME_HEADER + frame->body.size;
    event->body = frame->body;

    if (frame->type == EMLIO_FRAME_ERROR) {
        conn->refused = opening;
        return emlio_read_error(frame->body, err);
    }
    if (frame->type == EMLIO_FRAME_HELLO && conn->state == EMLIO_CONN_GREETING)
        return answer_hello(conn, frame->body, err);
    if (frame->type == EMLIO_FRAME_PROGRESS && (opening || calls)) {
        event->kind = EMLIO_CONN_PROGRESS;
        return emlio_read_progress(frame->body, &event->done, &event->total, err);
    }
    if (frame->type == EMLIO_FRAME_OPENED && opening) {
        event->kind = EMLIO_CONN_OPENED;
        conn->state = EMLIO_CONN_READY;
        conn->channel.reader.limit = calls ? EMLIO_MAX_ANSWER : MAX_MANIFEST;
        return EMLIO_OK;
    }
    if (frame->type == EMLIO_FRAME_ANSWER && ready && calls) {
        event->kind = EMLIO_CONN_ANSWER;
        return EMLIO_OK;
    }
    if (frame->type == EMLIO_FRAME_DATA && ready && !calls) {
        event->kind = EMLIO_CONN_REPLY;
        return begin_reply(conn, frame->body, err);
    }
    return emlio_fail(err, EMLIO_ESOURCE, "the daemon sent a frame of type %u out of turn",
                      frame->type);
}

static emlio_status next_frame(emlio_conn *conn, emlio_conn_event *event, emlio_error *err)
{
    emlio_frame frame;
    emlio_status rc = emlio_channel_next(&conn->channel, &frame, err);
    if (!emlio_channel_readable(&conn->channel))
        emlio_transport_wake_at(conn->channel.transport, 1);
    return rc == EMLIO_OK && frame.type ? take_frame(conn, &frame, event, err) : rc;
}

/* Waits for the HELLO at one address. */
static emlio_status try_address(emlio_conn *conn, emlio_conn_event *event, emlio_error *err)
{
    emlio_status rc = conn->state == EMLIO_CONN_RESOLVING ? start_connecting(conn, err) : EMLIO_OK;
    if (rc != EMLIO_OK || conn->state == EMLIO_CONN_RESOLVING)
        return rc;
    rc = next_frame(conn, event, err);
    if (rc == EMLIO_OK && conn->state == EMLIO_CONN_GREETING &&
        emlio_now() - conn->since > emlio_resolver_connect_timeout(&conn->endpoint->resolver) &&
        emlio_transport_peer(conn->channel.transport).port == 0)
        return emlio_fail(err, EMLIO_ESOURCE, "it does not answer");
    return rc;
}

/* If every address fails, the cause to report is from one where something answered. */
static emlio_status try_addresses(emlio_conn *conn, emlio_conn_event *event, emlio_error *err)
{
    emlio_error *kept = &conn->endpoint->failure;
    do {
        emlio_status rc = try_address(conn, event, err);
        if (rc != EMLIO_ESOURCE || conn->refused || conn->state != EMLIO_CONN_GREETING)
            return rc;
        const emlio_transport *transport = conn->channel.transport;
        emlio_tls_stage tls = emlio_tls_stage_of(transport);
        bool foreign = !emlio_frame_has_magic(&conn->channel.reader) ||
                       (tls == EMLIO_TLS_FAILED && emlio_tls_expects_hello(transport));
        conn->foreign |= foreign;
        if (foreign || tls > EMLIO_TLS_WAITING || conn->received > 0)
            *kept = *err;
    } while (emlio_conn_skip_address(conn));
    return kept->status == EMLIO_OK ? EMLIO_ESOURCE : emlio_fail_as(err, kept);
}

static emlio_status next_sample(emlio_conn *conn, emlio_conn_event *event, emlio_error *err)
{
    if (conn->row == conn->reply.count) {
        emlio_buffer_release(conn->buffer);
        conn->buffer = NULL;
        conn->state = EMLIO_CONN_READY;
        event->kind = EMLIO_CONN_REPLY_END;
        return EMLIO_OK;
    }
    emlio_transport *transport = conn->channel.transport;
    uint8_t *data = emlio_buffer_data(conn->buffer);
    event->sample = (emlio_sample){.data = data + conn->consumed, .buffer = conn->buffer, .fd = -1};
    emlio_data_row(&conn->reply, conn->row, &event->sample);
    while (conn->filled < conn->consumed + event->sample.size) {
        size_t wanted = EMLIO_MIN(conn->reply.bytes - conn->filled, RECEIVE_BYTES), got;
        if (!emlio_channel_readable(&conn->channel)) {
            /* A long link delivers in small packets, and waking for each disturbs the decoders. */
            emlio_transport_wake_at(transport, conn->setup->fast ? 1 : (int)wanted);
            return EMLIO_OK;
        }
        emlio_status rc =
            emlio_transport_receive(transport, data + conn->filled, wanted, &got, err);
        if (rc != EMLIO_OK)
            return rc;
        conn->filled += got;
        conn->received += got;
    }
    event->kind = EMLIO_CONN_SAMPLE;
    event->row = conn->row++;
    conn->consumed += event->sample.size;
    return EMLIO_OK;
}

emlio_status emlio_conn_next(emlio_conn *conn, emlio_conn_event *event, emlio_error *err)
{
    event->kind = EMLIO_CONN_IDLE;
    if (conn->state == EMLIO_CONN_RECEIVING)
        return next_sample(conn, event, err);
    emlio_status rc = conn->state < EMLIO_CONN_OPENING ? try_addresses(conn, event, err)
                                                       : next_frame(conn, event, err);
    conn->refused |= rc == EMLIO_EAUTH && conn->state < EMLIO_CONN_READY;
    if (rc != EMLIO_OK || conn->state != EMLIO_CONN_OPENING)
        return rc;
    /* The OPEN may have to wait for TLS, whose handshake is no part of the round trip. */
    if (conn->channel.out.size > 0)
        conn->since = emlio_now();
    return emlio_channel_flush(&conn->channel, err);
}
