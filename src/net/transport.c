#include "net/transport_ops.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"

_Static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLERR == EPOLLERR &&
                   POLLHUP == EPOLLHUP,
               "poll's events are taken for epoll's");

/* Turns a system call's result into a count. */
static emlio_status count_of(ssize_t result, bool *ready, size_t *count, emlio_error *err)
{
    *count = result > 0 ? (size_t)result : 0;
    if (result >= 0 || errno == EINTR)
        return EMLIO_OK;
    *ready = false;
    return errno == EAGAIN ? EMLIO_OK
                           : emlio_fail_errno(err, EMLIO_ESOURCE, errno, "the connection failed");
}

static emlio_status tcp_receive(emlio_transport *t, uint8_t *into, size_t size, size_t *got,
                                emlio_error *err)
{
    ssize_t result = recv(t->fd, into, size, 0);
    emlio_status rc = count_of(result, &t->state.readable, got, err);
    return result == 0 ? emlio_fail(err, EMLIO_ESOURCE, "the connection was closed") : rc;
}

static emlio_status tcp_send(emlio_transport *t, struct iovec *pieces, size_t count, bool more,
                             size_t *sent, emlio_error *err)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t result = sendmsg(t->fd, &message, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    return count_of(result, &t->state.writable, sent, err);
}

static emlio_status tcp_send_file(emlio_transport *t, int fd, uint64_t offset, size_t size,
                                  size_t *sent, emlio_error *err)
{
    if (offset == UINT64_MAX) {
        ssize_t result = splice(fd, NULL, t->fd, NULL, EMLIO_GIB, SPLICE_F_NONBLOCK);
        emlio_status rc = count_of(result, &t->state.writable, sent, err);
        return result == 0 ? emlio_fail(err, EMLIO_ESOURCE, "a reply's pipe ran dry") : rc;
    }
    ssize_t result = sendfile(t->fd, fd, &(off_t){(off_t)offset}, size);
    if (result > 0 || (result < 0 && errno == EAGAIN))
        return count_of(result, &t->state.writable, sent, err);
    /* If the fault was the socket's, this fails too. */
    static const uint8_t zeros[16 * 1024];
    struct iovec filler = {(void *)zeros, EMLIO_MIN(size, sizeof zeros)};
    return tcp_send(t, &filler, 1, false, sent, err);
}

const emlio_transport_ops emlio_tcp_ops = {
    .receive = tcp_receive, .send = tcp_send, .send_file = tcp_send_file};

emlio_transport *emlio_transport_new(int fd)
{
    emlio_transport *t = malloc(sizeof *t);
    if (t)
        *t = (emlio_transport){
            .ops = &emlio_tcp_ops, .fd = fd, .state.writable = true, .wake_bytes = 1};
    else
        close(fd);
    return t;
}

void emlio_transport_free(emlio_transport *t)
{
    if (!t)
        return;
    /* A forked child may hold the socket too, and would keep it open and watched. */
    if (t->poller)
        epoll_ctl(t->poller->epoll, EPOLL_CTL_DEL, t->fd, NULL);
    shutdown(t->fd, SHUT_RDWR);
    close(t->fd);
    if (t->ops->free)
        t->ops->free(t->context);
    free(t);
}

emlio_transport_state emlio_transport_state_of(const emlio_transport *t)
{
    emlio_transport_state state = t ? t->state : (emlio_transport_state){0};
    state.sends_files = t && t->ops->send_file;
    return state;
}

emlio_address emlio_transport_peer(const emlio_transport *t)
{
    return emlio_socket_address(t->fd, true);
}

bool emlio_transport_is_loopback(const emlio_transport *t, bool peer)
{
    return emlio_socket_is_loopback(t->fd, peer);
}

emlio_status emlio_transport_receive(emlio_transport *t, uint8_t *into, size_t size, size_t *got,
                                     emlio_error *err)
{
    return t->ops->receive(t, into, size, got, err);
}

static emlio_status note_sent(emlio_transport *t, emlio_status rc, const size_t *sent)
{
    t->state.written += *sent;
    if (*sent > 0)
        t->stalled_since = 0;
    return rc;
}

emlio_status emlio_transport_send(emlio_transport *t, struct iovec *pieces, size_t count, bool more,
                                  size_t *sent, emlio_error *err)
{
    return note_sent(t, t->ops->send(t, pieces, count, more, sent, err), sent);
}

emlio_status emlio_transport_send_file(emlio_transport *t, int fd, uint64_t offset, size_t size,
                                       size_t *sent, emlio_error *err)
{
    return note_sent(t, t->ops->send_file(t, fd, offset, size, sent, err), sent);
}

void emlio_transport_end_output(emlio_transport *t)
{
    shutdown(t->fd, SHUT_WR);
}

size_t emlio_transport_unacknowledged(const emlio_transport *t)
{
    int bytes;
    return ioctl(t->fd, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : 0;
}

/* Epoll speaks only when a third of the socket is free, which on a slow link takes long. So
 * acknowledgements count as progress too. */
int64_t emlio_transport_stalled_for(emlio_transport *t)
{
    if (t->state.writable || !t->stalled_since) {
        t->stalled_since = t->state.writable ? 0 : emlio_now();
        return 0;
    }
    size_t before = t->unacknowledged;
    t->unacknowledged = emlio_transport_unacknowledged(t);
    int64_t now = emlio_now();
    if (t->unacknowledged != before)
        t->stalled_since = now;
    return now - t->stalled_since;
}

void emlio_transport_wake_at(emlio_transport *t, int bytes)
{
    bytes = EMLIO_MAX(bytes - t->ops->read_ahead, 1);
    if (bytes != t->wake_bytes &&
        setsockopt(t->fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes) == 0)
        t->wake_bytes = bytes;
}

void emlio_transport_recheck(emlio_transport *t)
{
    if (t && t->wake_bytes > 1)
        t->state.readable = true;
}

void emlio_transport_end_turn(emlio_transport *t)
{
    if (t && t->ops->end_turn && t->ops->end_turn(t->context))
        t->state.readable = true;
}

static bool wants_room(const emlio_transport *t)
{
    return t->ops->wants_room && t->ops->wants_room(t->context);
}

static void note_events(emlio_transport *t, uint32_t events)
{
    bool room = events & EPOLLOUT;
    t->state.hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    t->state.readable |= (events & EPOLLIN) || t->state.hung_up || (room && wants_room(t));
    t->state.writable |= room;
}

bool emlio_transport_wait(emlio_transport *t, int timeout_ms)
{
    bool for_room = !t->state.writable || wants_room(t);
    struct pollfd socket = {.fd = t->fd, .events = for_room ? POLLIN | POLLOUT : POLLIN};
    bool ready = poll(&socket, 1, timeout_ms) > 0;
    t->state.readable = false;
    note_events(t, (uint32_t)socket.revents);
    return ready;
}

emlio_status emlio_poller_open(emlio_poller *poller, emlio_error *err)
{
    poller->epoll = epoll_create1(EPOLL_CLOEXEC);
    poller->wakeup = poller->epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    if (poller->wakeup < 0 || epoll_ctl(poller->epoll, EPOLL_CTL_ADD, poller->wakeup, &event) != 0)
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot make an event loop");
    return EMLIO_OK;
}

void emlio_poller_close(emlio_poller *poller)
{
    if (poller->wakeup >= 0)
        close(poller->wakeup);
    if (poller->epoll >= 0)
        close(poller->epoll);
}

emlio_status emlio_poller_add(emlio_poller *poller, emlio_transport *t, void *owner,
                              emlio_error *err)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data.ptr = t};
    if (epoll_ctl(poller->epoll, EPOLL_CTL_ADD, t->fd, &event) != 0)
        return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot watch a connection");
    t->poller = poller;
    t->owner = owner;
    return EMLIO_OK;
}

size_t emlio_poller_wait(emlio_poller *poller, int timeout_ms, void *owners[EMLIO_POLLER_EVENTS])
{
    struct epoll_event events[EMLIO_POLLER_EVENTS];
    int count = epoll_wait(poller->epoll, events, EMLIO_POLLER_EVENTS, timeout_ms);
    size_t ready = 0;
    for (int i = 0; i < count; i++) {
        emlio_transport *t = events[i].data.ptr;
        if (!t) {
            emlio_wakeup_clear(poller->wakeup);
            continue;
        }
        note_events(t, events[i].events);
        if (owners)
            owners[ready] = t->owner;
        ready++;
    }
    return ready;
}
