#include "rpc/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "wire/control.h"

emlio_status emlio_channel_open(emlio_channel *channel, int fd, int epoll, void *owner,
                                size_t frame_limit, emlio_error *err)
{
    *channel = (emlio_channel){.fd = fd, .epoll = epoll, .reader.limit = frame_limit};
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = owner}};
    if (epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0)
        return EMLIO_OK;
    emlio_error_set_errno(err, EMLIO_ENOMEM, errno, "cannot watch a connection");
    emlio_channel_close(channel);
    return EMLIO_ENOMEM;
}

void emlio_channel_close(emlio_channel *channel)
{
    if (channel->fd >= 0) {
        /* A forked child may hold the socket too, and would keep it open and watched. */
        epoll_ctl(channel->epoll, EPOLL_CTL_DEL, channel->fd, NULL);
        shutdown(channel->fd, SHUT_RDWR);
        close(channel->fd);
    }
    emlio_tls_session_free(channel->tunnel);
    emlio_frame_reader_free(&channel->reader);
    emlio_bytes_free(&channel->out);
    *channel = (emlio_channel){.fd = -1};
}

emlio_status emlio_channel_secure(emlio_channel *channel, emlio_tls *tls, const char *host,
                                  emlio_error *err)
{
    channel->tunnel = emlio_tls_session_new(tls, channel->fd, host);
    return channel->tunnel ? EMLIO_OK : emlio_fail_memory(err);
}

bool emlio_channel_detect_tls(emlio_channel *channel, bool *tls)
{
    const uint8_t handshake_record = 22;
    uint8_t first = 0;
    channel->readable = recv(channel->fd, &first, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
    *tls = first == handshake_record;
    return channel->readable;
}

void emlio_channel_forgo_tls(emlio_channel *channel)
{
    emlio_tls_session_free(channel->tunnel);
    channel->tunnel = NULL;
    channel->out.size = 0;
}

bool emlio_channel_is_at(const emlio_channel *channel, emlio_tls_stage stage)
{
    return channel->tunnel && emlio_tls_session_stage(channel->tunnel) == stage;
}

size_t emlio_channel_unacknowledged(const emlio_channel *channel)
{
    int bytes;
    return ioctl(channel->fd, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : 0;
}

void emlio_channel_end_output(emlio_channel *channel)
{
    shutdown(channel->fd, SHUT_WR);
}

void emlio_channel_note(emlio_channel *channel, uint32_t events)
{
    channel->hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    channel->readable |= (events & EPOLLIN) || channel->hung_up;
    channel->writable |= (events & EPOLLOUT) != 0;
    channel->readable |=
        (events & EPOLLOUT) && channel->tunnel && emlio_tls_session_wants_room(channel->tunnel);
}

void emlio_channel_end_turn(emlio_channel *channel)
{
    channel->readable |= channel->tunnel && emlio_tls_session_end_turn(channel->tunnel);
}

void emlio_channel_wake_at(emlio_channel *channel, int bytes)
{
    if (channel->tunnel)
        bytes = EMLIO_MAX(bytes - EMLIO_TLS_SESSION_HOLDS, 1);
    if (bytes != EMLIO_MAX(channel->wake_bytes, 1) &&
        setsockopt(channel->fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes) == 0)
        channel->wake_bytes = bytes;
}

/* Turns a call's result into a count. */
static emlio_status settle(ssize_t result, bool *ready, size_t *count, emlio_error *err)
{
    *count = result > 0 ? (size_t)result : 0;
    if (result >= 0 || errno == EINTR)
        return EMLIO_OK;
    *ready = false;
    return errno == EAGAIN ? EMLIO_OK
                           : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "the connection failed");
}

static emlio_status settle_write(emlio_channel *channel, ssize_t result, size_t *count,
                                 emlio_error *err)
{
    channel->written += result > 0 ? (size_t)result : 0;
    return settle(result, &channel->writable, count, err);
}

emlio_status emlio_channel_receive(emlio_channel *channel, uint8_t *into, size_t size, size_t *got,
                                   emlio_error *err)
{
    if (channel->tunnel && !emlio_channel_is_at(channel, EMLIO_TLS_CLEARTEXT)) {
        emlio_status rc = emlio_tls_session_receive(channel->tunnel, into, size, got, err);
        channel->readable = *got > 0 || emlio_channel_is_at(channel, EMLIO_TLS_CLEARTEXT);
        return rc;
    }
    ssize_t result = recv(channel->fd, into, size, 0);
    emlio_status rc = settle(result, &channel->readable, got, err);
    return result == 0 ? emlio_fail(err, EMLIO_ESOURCE, "the connection was closed") : rc;
}

/* Anyone could have sent a frame that came outside TLS, so it only explains a failure. */
static emlio_status refuse_bare(const emlio_frame *frame, emlio_error *err)
{
    emlio_error said;
    if (frame->type != EMLIO_FRAME_ERROR)
        return emlio_fail(err, EMLIO_EAUTH,
                          "it does not use TLS: start it with --tls-cert, or write emlio://");
    emlio_read_error(frame->body, &said);
    return emlio_fail(err, EMLIO_ESOURCE, "it said, before TLS had begun: %s", said.message);
}

/* With a token as the key, the HELLO comes that way too. Forging one gains nothing: what answers it
 * goes inside TLS. */
static emlio_status take_bare(emlio_channel *channel, const emlio_frame *frame, emlio_error *err)
{
    if (!emlio_tls_session_follows_hello(channel->tunnel))
        return refuse_bare(frame, err);
    if (frame->type == EMLIO_FRAME_HELLO) {
        emlio_tls_session_pass_hello(channel->tunnel);
        return EMLIO_OK;
    }
    emlio_error said = {EMLIO_ESOURCE, "the daemon sent a frame outside TLS"};
    if (frame->type == EMLIO_FRAME_ERROR && emlio_read_error(frame->body, &said) == EMLIO_EDATA)
        said.status = EMLIO_ESOURCE;
    return emlio_fail_as(err, &said);
}

emlio_status emlio_channel_next(emlio_channel *channel, emlio_frame *frame, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    for (frame->type = 0; rc == EMLIO_OK && frame->type == 0 && channel->readable;) {
        size_t size, got;
        uint8_t *space = emlio_frame_space(&channel->reader, &size);
        rc = emlio_channel_receive(channel, space, size, &got, err);
        if (rc == EMLIO_OK && got > 0)
            rc = emlio_frame_filled(&channel->reader, got, frame, err);
    }
    if (frame->type && emlio_channel_is_at(channel, EMLIO_TLS_CLEARTEXT))
        return take_bare(channel, frame, err);
    return rc;
}

emlio_status emlio_channel_send(emlio_channel *channel, struct iovec *pieces, size_t count,
                                bool more, size_t *sent, emlio_error *err)
{
    if (channel->tunnel) {
        emlio_status rc = emlio_tls_session_send(channel->tunnel, pieces, count, sent, err);
        channel->writable = *sent > 0;
        channel->written += *sent;
        return rc;
    }
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t result = sendmsg(channel->fd, &message, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    return settle_write(channel, result, sent, err);
}

emlio_status emlio_channel_flush(emlio_channel *channel, emlio_error *err)
{
    if (channel->out.failed)
        return emlio_fail_memory(err);
    if (channel->tunnel && !emlio_channel_is_at(channel, EMLIO_TLS_UP))
        return EMLIO_OK;
    emlio_status rc = EMLIO_OK;
    while (rc == EMLIO_OK && channel->writable && channel->out_sent < channel->out.size) {
        struct iovec rest = {channel->out.data + channel->out_sent,
                             channel->out.size - channel->out_sent};
        size_t sent;
        rc = emlio_channel_send(channel, &rest, 1, false, &sent, err);
        channel->out_sent += sent;
    }
    if (channel->out_sent == channel->out.size)
        channel->out_sent = channel->out.size = 0;
    return rc;
}

emlio_status emlio_channel_send_file(emlio_channel *channel, int file, uint64_t offset, size_t size,
                                     size_t *sent, emlio_error *err)
{
    static const uint8_t zeros[16 * 1024];
    off_t from = (off_t)offset;
    ssize_t result = sendfile(channel->fd, file, &from, size);
    if (result > 0 || (result < 0 && errno == EAGAIN))
        return settle_write(channel, result, sent, err);
    /* If the fault was the socket's, this fails too. */
    struct iovec filler = {(void *)zeros, EMLIO_MIN(size, sizeof zeros)};
    return emlio_channel_send(channel, &filler, 1, false, sent, err);
}

emlio_status emlio_channel_send_pipe(emlio_channel *channel, int pipe, size_t *sent,
                                     emlio_error *err)
{
    ssize_t result = splice(pipe, NULL, channel->fd, NULL, EMLIO_GIB, SPLICE_F_NONBLOCK);
    emlio_status rc = settle_write(channel, result, sent, err);
    return result == 0 ? emlio_fail(err, EMLIO_ESOURCE, "a reply's pipe ran dry") : rc;
}
