#include "rpc/sync_call.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/watch.h"
#include "wire/calls.h"

#define LARGEST_GREETING (64 * EMLIO_KIB)
#define KEPT_BYTES (2 * EMLIO_BLOCK_SIZE)

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR &&
                   POLLHUP == EPOLLHUP,
               "a channel takes poll's events for epoll's");

struct emlio_sync_conn {
    emlio_channel channel;
};

static emlio_status await(emlio_sync_conn *line, short events, const emlio_watch *watch,
                          emlio_error *err)
{
    if (line->channel.tunnel && emlio_tls_session_wants_room(line->channel.tunnel))
        events |= POLLOUT;
    for (int64_t end = emlio_now() + EMLIO_CALL_TIMEOUT; emlio_now() < end;) {
        struct pollfd socket = {line->channel.fd, events, 0};
        bool ready = poll(&socket, 1, EMLIO_WATCH_PERIOD / EMLIO_MS) > 0;
        if (emlio_watch_waiting(watch, err) != EMLIO_OK)
            return EMLIO_ECANCELED;
        if (ready) {
            emlio_channel_note(&line->channel, (uint32_t)(socket.revents | events));
            return EMLIO_OK;
        }
    }
    return emlio_fail(err, EMLIO_ESOURCE, "it does not answer");
}

static emlio_status flush(emlio_sync_conn *line, const emlio_watch *watch, emlio_error *err)
{
    emlio_status rc;
    while ((rc = emlio_channel_flush(&line->channel, err)) == EMLIO_OK &&
           line->channel.out.size > 0 && (rc = await(line, POLLOUT, watch, err)) == EMLIO_OK)
        continue;
    return rc;
}

static emlio_status refuse_frame(const emlio_frame *frame, emlio_error *err)
{
    if (frame->type == EMLIO_FRAME_ERROR)
        return emlio_read_error(frame->body, err);
    return emlio_fail(err, EMLIO_ESOURCE, "the daemon sent a frame of type %u out of turn",
                      frame->type);
}

static emlio_status expect(emlio_sync_conn *line, emlio_frame_type type, const emlio_watch *watch,
                           emlio_span *body, emlio_error *err)
{
    emlio_frame frame = {0};
    while (frame.type == 0 || frame.type == EMLIO_FRAME_PROGRESS) {
        emlio_status rc = line->channel.readable ? EMLIO_OK : await(line, POLLIN, watch, err);
        if (rc != EMLIO_OK || (rc = emlio_channel_next(&line->channel, &frame, err)) != EMLIO_OK)
            return rc;
    }
    *body = frame.body;
    return frame.type == type ? EMLIO_OK : refuse_frame(&frame, err);
}

static emlio_status greet(emlio_sync_conn *line, const struct addrinfo *address, const char *host,
                          emlio_credentials *credentials, const emlio_watch *watch,
                          emlio_hello *hello, emlio_error *err)
{
    int fd;
    emlio_span body;
    emlio_status rc = emlio_socket_connect(address, &fd, err);
    if (rc == EMLIO_OK)
        rc = emlio_channel_open(&line->channel, fd, -1, NULL, LARGEST_GREETING, err);
    if (rc == EMLIO_OK)
        rc = emlio_credentials_secure(credentials, &line->channel, host, err);
    if (rc == EMLIO_OK)
        rc = expect(line, EMLIO_FRAME_HELLO, watch, &body, err);
    return rc == EMLIO_OK ? emlio_read_hello(body, hello, err) : rc;
}

/* Where TLS follows the HELLO, the daemon sends nothing inside it until it has the OPEN. */
static emlio_status finish_handshake(emlio_sync_conn *line, const emlio_watch *watch,
                                     emlio_error *err)
{
    emlio_channel *channel = &line->channel;
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && channel->tunnel && !emlio_channel_is_at(channel, EMLIO_TLS_UP)) {
        emlio_frame frame = {0};
        rc = channel->readable ? emlio_channel_next(channel, &frame, err)
                               : await(line, POLLIN, watch, err);
        if (rc == EMLIO_OK && frame.type)
            return refuse_frame(&frame, err);
    }
    return rc;
}

static emlio_status open_dataset(emlio_sync_conn *line, const emlio_hello *hello,
                                 const char *dataset, emlio_credentials *credentials,
                                 const emlio_watch *watch, emlio_error *err)
{
    emlio_open open = {EMLIO_PROTOCOL, .calls = true};
    snprintf(open.dataset, sizeof open.dataset, "%s", dataset);
    if (!*dataset && !hello->stats)
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon is too old to give its statistics");
    if (!hello->calls)
        return emlio_fail(err, EMLIO_ESOURCE, "the daemon is too old to offer files or a cache");
    emlio_status rc = emlio_credentials_answer(credentials, &line->channel, hello, &open, err);
    if (rc != EMLIO_OK || (rc = finish_handshake(line, watch, err)) != EMLIO_OK)
        return rc;
    emlio_write_open(&line->channel.out, &open);
    emlio_span body;
    rc = flush(line, watch, err);
    return rc == EMLIO_OK ? expect(line, EMLIO_FRAME_OPENED, watch, &body, err) : rc;
}

emlio_status emlio_sync_open(const emlio_address *address, const char *dataset,
                             emlio_credentials *credentials, const emlio_watch *watch,
                             emlio_sync_conn **out, emlio_error *err)
{
    emlio_sync_conn *line = malloc(sizeof *line);
    if (!line)
        return emlio_fail_memory(err);
    line->channel = (emlio_channel){.fd = -1};
    struct addrinfo *list;
    emlio_hello hello = {0};
    emlio_status rc = emlio_address_resolve(address, &list, NULL, err);
    if (rc == EMLIO_OK) {
        for (const struct addrinfo *one = list; one; one = one->ai_next) {
            emlio_channel_close(&line->channel);
            if ((rc = greet(line, one, address->host, credentials, watch, &hello, err)) !=
                EMLIO_ESOURCE)
                break;
        }
        freeaddrinfo(list);
    }
    if (rc == EMLIO_OK)
        rc = open_dataset(line, &hello, dataset, credentials, watch, err);
    if (rc != EMLIO_OK) {
        emlio_sync_close(line);
        return rc;
    }
    line->channel.reader.limit = EMLIO_MAX_ANSWER;
    *out = line;
    return EMLIO_OK;
}

void emlio_sync_close(emlio_sync_conn *line)
{
    if (line)
        emlio_channel_close(&line->channel);
    free(line);
}

emlio_status emlio_sync_send(emlio_sync_conn *line, const emlio_bytes *call,
                             const emlio_watch *watch, emlio_error *err)
{
    emlio_bytes_add(&line->channel.out, call->data, call->size);
    line->channel.readable = false;
    return call->failed ? emlio_fail_memory(err) : flush(line, watch, err);
}

emlio_status emlio_sync_receive(emlio_sync_conn *line, const emlio_watch *watch, emlio_span *answer,
                                emlio_error *err)
{
    return expect(line, EMLIO_FRAME_ANSWER, watch, answer, err);
}

void emlio_sync_trim(emlio_sync_conn *line)
{
    if (line->channel.reader.body.capacity > KEPT_BYTES)
        emlio_frame_reader_free(&line->channel.reader);
}

bool emlio_sync_is_up(const emlio_sync_conn *line)
{
    return poll(&(struct pollfd){line->channel.fd, POLLIN, 0}, 1, 0) == 0;
}
