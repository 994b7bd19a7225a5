/* OpenSSL writes into a buffer and not to the socket, so that one system call carries many records
 * and a write of OpenSSL's never has to be repeated. Frames have sizes, so a cut is noticed without
 * TLS's own goodbye, and none is sent. */
#include "net/tls_session.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/util.h"
#include "net/transport_ops.h"

#define BATCH_BYTES (112 * EMLIO_KIB) /* encrypted at a time */
#define READ_BYTES (128 * EMLIO_KIB)
/* A peer can ask for new keys, and so for answers, without ever reading them. */
#define MAX_ENCRYPTED EMLIO_MIB
/* Or it can send nothing but such records, and one call of OpenSSL's would never return. */
#define TURN_BYTES (32 * EMLIO_KIB)

typedef struct tls_session {
    int fd;
    int errnum; /* of the last read, if it failed */
    bool ended;
    size_t taken; /* from the socket, in this turn */
    emlio_tls *tls;
    SSL *ssl;
    BIO_METHOD *method;
    emlio_tls_stage stage;
    emlio_bytes encrypted;
    size_t encrypted_sent;
    size_t unreported; /* of the caller's bytes, that have been encrypted */
    emlio_tls_peer peer;
} tls_session;

static int bio_write(BIO *bio, const char *data, int size)
{
    tls_session *self = BIO_get_data(bio);
    emlio_bytes_add(&self->encrypted, data, (size_t)size);
    return self->encrypted.failed || self->encrypted.size > MAX_ENCRYPTED ? -1 : size;
}

static bool has_had_its_turn(const tls_session *self)
{
    return !*self->peer.host && self->taken >= TURN_BYTES;
}

static int bio_read(BIO *bio, char *into, int size)
{
    tls_session *self = BIO_get_data(bio);
    /* peek_first_byte has to see the first byte. */
    bool held = self->stage == EMLIO_TLS_WAITING || has_had_its_turn(self);
    ssize_t got = held ? -1 : recv(self->fd, into, (size_t)size, 0);
    self->errnum = held ? EAGAIN : got < 0 ? errno : 0;
    self->ended = got == 0;
    self->taken += (size_t)EMLIO_MAX(got, 0);
    BIO_clear_retry_flags(bio);
    if (self->errnum == EAGAIN)
        BIO_set_retry_read(bio);
    return (int)got;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Reading far ahead saves system calls where the samples arrive. A daemon reads little, but from
 * thousands. */
static bool prepare(tls_session *self, bool client)
{
    BIO_METHOD *method = self->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "emlio");
    BIO *bio = method ? BIO_new(method) : NULL;
    if (!bio)
        return false;
    BIO_meth_set_write(method, bio_write);
    BIO_meth_set_read(method, bio_read);
    BIO_meth_set_ctrl(method, bio_control);
    BIO_set_data(bio, self);
    SSL_set_bio(self->ssl, bio, bio);
    if (!client) {
        SSL_set_mode(self->ssl, SSL_MODE_RELEASE_BUFFERS);
        return true;
    }
    SSL_set_read_ahead(self->ssl, 1);
    SSL_set_default_read_buffer_len(self->ssl, READ_BYTES);
    ERR_clear_error();
    SSL_do_handshake(self->ssl);
    return self->encrypted.size > 0 && !self->encrypted.failed && ERR_peek_error() == 0;
}

static void tls_free(void *context)
{
    tls_session *self = context;
    SSL_free(self->ssl);
    BIO_meth_free(self->method);
    emlio_tls_release(self->tls);
    emlio_bytes_free(&self->encrypted);
    free(self);
}

static bool tls_wants_room(const void *context)
{
    const tls_session *self = context;
    return self->encrypted.size > 0 && self->unreported == 0;
}

static bool tls_end_turn(void *context)
{
    tls_session *self = context;
    bool cut_short = has_had_its_turn(self);
    self->taken = 0;
    return cut_short;
}

static emlio_status fail_socket(int errnum, emlio_error *err)
{
    return errnum ? emlio_fail_errno(err, EMLIO_ESOURCE, errnum, "the connection failed")
                  : emlio_fail(err, EMLIO_ESOURCE, "the connection was closed");
}

static emlio_status write_records(tls_session *self, emlio_error *err)
{
    while (self->encrypted_sent < self->encrypted.size) {
        ssize_t sent = send(self->fd, self->encrypted.data + self->encrypted_sent,
                            self->encrypted.size - self->encrypted_sent, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN ? EMLIO_OK : fail_socket(errno, err);
        self->encrypted_sent += (size_t)sent;
    }
    self->encrypted_sent = self->encrypted.size = 0;
    return EMLIO_OK;
}

/* No TLS record begins as a frame does. */
static emlio_status peek_first_byte(tls_session *self, emlio_error *err)
{
    uint8_t first;
    ssize_t got = recv(self->fd, &first, 1, MSG_PEEK);
    if (got > 0)
        self->stage = first == 'E' ? EMLIO_TLS_CLEARTEXT : EMLIO_TLS_HANDSHAKE;
    else if (got == 0 || errno != EAGAIN)
        return fail_socket(got < 0 ? errno : 0, err);
    return EMLIO_OK;
}

static emlio_status decrypt(tls_session *self, uint8_t *into, size_t size, size_t *got,
                            emlio_error *err)
{
    ERR_clear_error();
    errno = 0;
    int result = SSL_read_ex(self->ssl, into, size, got);
    if (SSL_is_init_finished(self->ssl))
        self->stage = EMLIO_TLS_UP;
    int cause = SSL_get_error(self->ssl, result);
    if (cause == SSL_ERROR_NONE || cause == SSL_ERROR_WANT_READ)
        return EMLIO_OK;
    if (cause != SSL_ERROR_SSL || self->ended)
        return fail_socket(self->errnum, err);
    self->stage = EMLIO_TLS_FAILED;
    /* No alert says that the token is wrong, so the daemon sends an ERROR in its place. */
    if (self->peer.unknown_token && emlio_tls_follows_hello(self->tls))
        self->encrypted_sent = self->encrypted.size = 0;
    return emlio_tls_failure(self->ssl, err);
}

static emlio_status tls_receive(emlio_transport *t, uint8_t *into, size_t size, size_t *got,
                                emlio_error *err)
{
    tls_session *self = t->context;
    *got = 0;
    if (self->stage == EMLIO_TLS_WAITING && peek_first_byte(self, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    if (self->stage == EMLIO_TLS_CLEARTEXT)
        return emlio_tcp_ops.receive(t, into, size, got, err);
    emlio_status rc = EMLIO_OK;
    if (self->stage != EMLIO_TLS_WAITING)
        rc = decrypt(self, into, size, got, err);
    t->state.readable = *got > 0;
    if (!tls_wants_room(self))
        return rc;
    /* After a failure this is the alert, which tells the peer why. */
    emlio_status written = write_records(self, rc == EMLIO_OK ? err : NULL);
    return rc == EMLIO_OK ? written : rc;
}

static emlio_status encrypt_batch(tls_session *self, const struct iovec *pieces, size_t count,
                                  emlio_error *err)
{
    ERR_clear_error();
    for (size_t i = 0; i < count && self->unreported < BATCH_BYTES; i++) {
        size_t size = EMLIO_MIN(pieces[i].iov_len, BATCH_BYTES - self->unreported);
        if (size > 0 && !SSL_write_ex(self->ssl, pieces[i].iov_base, size, &size))
            return self->encrypted.failed ? emlio_fail_memory(err)
                                          : emlio_tls_failure(self->ssl, err);
        self->unreported += size;
    }
    return EMLIO_OK;
}

/* Bytes count as sent only when the socket has taken all their records. */
static emlio_status tls_send(emlio_transport *t, struct iovec *pieces, size_t count, bool more,
                             size_t *sent, emlio_error *err)
{
    (void)more;
    tls_session *self = t->context;
    *sent = 0;
    emlio_status rc = self->unreported == 0 ? encrypt_batch(self, pieces, count, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = write_records(self, err);
    if (rc != EMLIO_OK || self->encrypted.size > 0) {
        t->state.writable = false;
        return rc;
    }
    *sent = self->unreported;
    self->unreported = 0;
    /* A full batch has more behind it. Otherwise the connection may now be idle for hours. */
    if (*sent < BATCH_BYTES)
        emlio_bytes_free(&self->encrypted);
    return EMLIO_OK;
}

static const emlio_transport_ops tls_ops = {.receive = tls_receive,
                                            .send = tls_send,
                                            .wants_room = tls_wants_room,
                                            .end_turn = tls_end_turn,
                                            .free = tls_free,
                                            .read_ahead = 17 * 1024 /* one record */};

emlio_status emlio_tls_start(emlio_transport *t, emlio_tls *tls, const char *host, emlio_error *err)
{
    tls_session *self = malloc(sizeof *self);
    if (!self)
        return emlio_fail_memory(err);
    *self = (tls_session){.fd = t->fd, .tls = emlio_tls_retain(tls), .stage = EMLIO_TLS_WAITING};
    snprintf(self->peer.host, sizeof self->peer.host, "%s", host ? host : "");
    self->ssl = emlio_tls_connection(tls, &self->peer);
    if (!self->ssl || !prepare(self, host != NULL)) {
        ERR_clear_error();
        tls_free(self);
        return emlio_fail_memory(err);
    }
    t->ops = &tls_ops;
    t->context = self;
    return EMLIO_OK;
}

void emlio_tls_abandon(emlio_transport *t)
{
    tls_free(t->context);
    t->ops = &emlio_tcp_ops;
}

bool emlio_tls_detect(emlio_transport *t, bool *is_tls)
{
    uint8_t first = 0;
    t->state.readable = recv(t->fd, &first, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
    *is_tls = first == SSL3_RT_HANDSHAKE;
    return t->state.readable;
}

static tls_session *session_of(const emlio_transport *t)
{
    return t && t->ops == &tls_ops ? t->context : NULL;
}

emlio_tls_stage emlio_tls_stage_of(const emlio_transport *t)
{
    return session_of(t) ? session_of(t)->stage : EMLIO_TLS_NONE;
}

bool emlio_tls_expects_hello(const emlio_transport *t)
{
    return session_of(t) && emlio_tls_follows_hello(session_of(t)->tls);
}

void emlio_tls_pass_hello(emlio_transport *t)
{
    ((tls_session *)t->context)->stage = EMLIO_TLS_WAITING;
}

const char *emlio_tls_token(const emlio_transport *t)
{
    return session_of(t) ? session_of(t)->peer.token : NULL;
}
