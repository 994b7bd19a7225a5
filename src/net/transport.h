/* A non-blocking byte stream to one peer, and the poller that waits on many. A transport begins as
 * plain TCP, and may be switched to another kind (net/transport_ops.h). One thread. */
#ifndef EMLIO_NET_TRANSPORT_H
#define EMLIO_NET_TRANSPORT_H

#include <sys/uio.h>

#include "net/socket.h"

typedef struct emlio_transport emlio_transport;

typedef struct emlio_transport_state {
    bool readable, writable; /* set by a wait, and cleared when a call would block */
    bool hung_up;            /* the peer has closed, though bytes may remain to be read */
    bool sends_files;
    uint64_t written; /* all that it has taken, not counting what TLS adds */
} emlio_transport_state;

/* Takes a socket, which may still be connecting. If memory runs out, it closes that and returns
 * NULL. */
emlio_transport *emlio_transport_new(int fd);
/* These two accept NULL, which is never ready. */
void emlio_transport_free(emlio_transport *t);
emlio_transport_state emlio_transport_state_of(const emlio_transport *t);

/* As emlio_socket_address and emlio_socket_is_loopback. */
emlio_address emlio_transport_peer(const emlio_transport *t);
bool emlio_transport_is_loopback(const emlio_transport *t, bool peer);

/* These three do what they can without blocking, and fail only if the connection is lost. */
emlio_status emlio_transport_receive(emlio_transport *t, uint8_t *into, size_t size, size_t *got,
                                     emlio_error *err);
/* `more` holds back a last, partly filled packet for what the caller sends next. If `*sent` is 0,
 * the next call must begin with the same bytes. */
emlio_status emlio_transport_send(emlio_transport *t, struct iovec *pieces, size_t count, bool more,
                                  size_t *sent, emlio_error *err);
/* Only if it `sends_files`. With an offset of UINT64_MAX, it sends all that is in a pipe. Where a
 * file cannot be read, zeros go in its place: the receiver's checksum then fails, and it asks the
 * daemon to verify that sample. */
emlio_status emlio_transport_send_file(emlio_transport *t, int fd, uint64_t offset, size_t size,
                                       size_t *sent, emlio_error *err);

/* The peer reads all that was sent, and then the end of the stream. */
void emlio_transport_end_output(emlio_transport *t);
/* The bytes that it has taken and the peer has not yet acknowledged. */
size_t emlio_transport_unacknowledged(const emlio_transport *t);
/* For how long it has been full while the peer took nothing. Call it regularly. */
int64_t emlio_transport_stalled_for(emlio_transport *t);

/* It will not become readable until this much has arrived, or the connection has ended. */
void emlio_transport_wake_at(emlio_transport *t, int bytes);
/* Makes it readable if bytes may be waiting that no event has announced. Accepts NULL. */
void emlio_transport_recheck(emlio_transport *t);
/* For a server, after each turn that it gives a client. It may become readable. Accepts NULL. */
void emlio_transport_end_turn(emlio_transport *t);

/* For one that has no poller and is not known to be readable. False if nothing happened. */
bool emlio_transport_wait(emlio_transport *t, int timeout_ms);

enum {
    EMLIO_POLLER_EVENTS = 64
};

typedef struct emlio_poller {
    int epoll;
    int wakeup; /* any thread may signal it to end a wait */
} emlio_poller;

/* Close it on failure too. */
emlio_status emlio_poller_open(emlio_poller *poller, emlio_error *err);
void emlio_poller_close(emlio_poller *poller);
/* Until the transport is freed. */
emlio_status emlio_poller_add(emlio_poller *poller, emlio_transport *t, void *owner,
                              emlio_error *err);
/* Waits, for ever with -1, and updates the transports' states. Returns how many had events, and
 * lists their owners unless `owners` is NULL. */
size_t emlio_poller_wait(emlio_poller *poller, int timeout_ms, void *owners[EMLIO_POLLER_EVENTS]);

#endif
