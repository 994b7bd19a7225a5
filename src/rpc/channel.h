/* A non-blocking connection that carries frames. Both ends use it, each on one thread. */
#ifndef EMLIO_RPC_CHANNEL_H
#define EMLIO_RPC_CHANNEL_H

#include <sys/uio.h>

#include "net/tls_session.h"
#include "wire/frame.h"

typedef struct emlio_channel {
    int fd; /* -1 when closed */
    int epoll;
    /* What edge-triggered epoll last said. Cleared when the socket would block. */
    bool readable, writable;
    bool hung_up;   /* the peer has closed, though bytes may remain to be read */
    int wake_bytes; /* 0 for Linux's default, which is 1 */
    emlio_frame_reader reader;
    emlio_bytes out; /* frames to send */
    size_t out_sent;
    uint64_t written;          /* all that the socket has taken, not counting what TLS adds */
    emlio_tls_session *tunnel; /* or NULL */
} emlio_channel;

/* Takes `fd`, on failure too. Events on `epoll`, unless that is -1, carry `owner`. */
emlio_status emlio_channel_open(emlio_channel *channel, int fd, int epoll, void *owner,
                                size_t frame_limit, emlio_error *err);
void emlio_channel_close(emlio_channel *channel);

/* Begins TLS: to `host` or, if that is NULL, as the daemon. Receiving drives the handshake, and
 * `out` waits for it. Files and pipes cannot then be sent. */
emlio_status emlio_channel_secure(emlio_channel *channel, emlio_tls *tls, const char *host,
                                  emlio_error *err);
/* For a daemon, before it has read anything. False until the client has spoken or hung up. */
bool emlio_channel_detect_tls(emlio_channel *channel, bool *tls);
/* False without TLS. */
bool emlio_channel_is_at(const emlio_channel *channel, emlio_tls_stage stage);
/* Gives up on TLS before it has begun, and drops `out`. */
void emlio_channel_forgo_tls(emlio_channel *channel);

/* What the socket has taken and the peer has not yet acknowledged. */
size_t emlio_channel_unacknowledged(const emlio_channel *channel);

/* The peer reads all that was sent, and then the end of the stream. */
void emlio_channel_end_output(emlio_channel *channel);

void emlio_channel_note(emlio_channel *channel, uint32_t epoll_events);

/* For a daemon, after each turn that it gives the connection. `readable` may become true. */
void emlio_channel_end_turn(emlio_channel *channel);

/* Epoll will say nothing until this much has arrived, or the connection has ended. */
void emlio_channel_wake_at(emlio_channel *channel, int bytes);

/* The calls below do what they can without blocking, and fail only if the connection is lost. */

/* `frame->type` is 0 if none is whole yet. */
emlio_status emlio_channel_next(emlio_channel *channel, emlio_frame *frame, emlio_error *err);
emlio_status emlio_channel_receive(emlio_channel *channel, uint8_t *into, size_t size, size_t *got,
                                   emlio_error *err);

/* Sends `out`. It has all gone when `out.size` is 0. */
emlio_status emlio_channel_flush(emlio_channel *channel, emlio_error *err);

/* `more` holds back a last, partly filled packet for what the caller sends next. */
emlio_status emlio_channel_send(emlio_channel *channel, struct iovec *pieces, size_t count,
                                bool more, size_t *sent, emlio_error *err);

/* Where the file cannot be read, zeros go in its place: the receiver's checksum then fails, and
 * it asks for a verdict on that sample. */
emlio_status emlio_channel_send_file(emlio_channel *channel, int file, uint64_t offset, size_t size,
                                     size_t *sent, emlio_error *err);

/* Sends from a pipe that is not empty. */
emlio_status emlio_channel_send_pipe(emlio_channel *channel, int pipe, size_t *sent,
                                     emlio_error *err);

#endif
