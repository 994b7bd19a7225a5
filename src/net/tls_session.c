/* OpenSSL writes into a buffer and not to the socket, so that one system call carries many records
 * and a write of OpenSSL's never has to be repeated. Frames have sizes, so a cut is noticed without
 * TLS's own goodbye, and none is sent. */
#include "net/tls_session.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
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
    emlio_tls_stage stage;
    emlio_bytes encrypted;
    size_t encrypted_sent;
    size_t unreported; /* of the caller's bytes, that have been encrypted */
    emlio_tls_peer peer;
} tls_session;

static int bio_write(BIO *bio, const char *data, int size)
{
    tls_session *session = BIO_get_data(bio);
    emlio_bytes_add(&session->encrypted, data, (size_t)size);
    return session->encrypted.failed || session->encrypted.size > MAX_ENCRYPTED ? -1 : size;
}

static bool has_had_its_turn(const tls_session *session)
{
    return !*session->peer.host && session->taken >= TURN_BYTES;
}

static int bio_read(BIO *bio, char *into, int size)
{
    tls_session *session = BIO_get_data(bio);
    /* peek_first_byte has to see the first byte. */
    bool held = session->stage == EMLIO_TLS_WAITING || has_had_its_turn(session);
    ssize_t got = held ? -1 : recv(session->fd, into, (size_t)size, 0);
    session->errnum = held ? EAGAIN : got < 0 ? errno : 0;
    session->ended = got == 0;
    session->taken += (size_t)EMLIO_MAX(got, 0);
    BIO_clear_retry_flags(bio);
    if (session->errnum == EAGAIN)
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

static BIO *new_bio(tls_session *session)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static BIO_METHOD *_Atomic method;
    if (!method) {
        pthread_mutex_lock(&lock);
        BIO_METHOD *made = method ? NULL : BIO_meth_new(BIO_TYPE_SOURCE_SINK, "emlio");
        if (made) {
            BIO_meth_set_write(made, bio_write);
            BIO_meth_set_read(made, bio_read);
            BIO_meth_set_ctrl(made, bio_control);
            method = made;
        }
        pthread_mutex_unlock(&lock);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    if (bio)
        BIO_set_data(bio, session);
    return bio;
}

/* Reading far ahead saves system calls where the samples arrive. A daemon reads little, but from
 * thousands. */
static bool prepare(tls_session *session, bool client)
{
    BIO *bio = new_bio(session);
    if (!bio)
        return false;
    SSL_set_bio(session->ssl, bio, bio);
    if (!client) {
        SSL_set_mode(session->ssl, SSL_MODE_RELEASE_BUFFERS);
        return true;
    }
    SSL_set_read_ahead(session->ssl, 1);
    SSL_set_default_read_buffer_len(session->ssl, READ_BYTES);
    ERR_clear_error();
    SSL_do_handshake(session->ssl);
    return session->encrypted.size > 0 && !session->encrypted.failed && ERR_peek_error() == 0;
}

static void tls_free(void *context)
{
    tls_session *session = context;
    SSL_free(session->ssl);
    emlio_tls_release(session->tls);
    emlio_bytes_free(&session->encrypted);
    free(session);
}

static bool tls_wants_room(const void *context)
{
    const tls_session *session = context;
    return session->encrypted.size > 0 && session->unreported == 0;
}

static bool tls_end_turn(void *context)
{
    tls_session *session = context;
    bool cut_short = has_had_its_turn(session);
    session->taken = 0;
    return cut_short;
}

static emlio_status fail_socket(int errnum, emlio_error *err)
{
    return errnum ? emlio_fail_errno(err, EMLIO_ESOURCE, errnum, "the connection failed")
                  : emlio_fail(err, EMLIO_ESOURCE, "the connection was closed");
}

static emlio_status write_records(tls_session *session, emlio_error *err)
{
    while (session->encrypted_sent < session->encrypted.size) {
        ssize_t sent = send(session->fd, session->encrypted.data + session->encrypted_sent,
                            session->encrypted.size - session->encrypted_sent, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN ? EMLIO_OK : fail_socket(errno, err);
        session->encrypted_sent += (size_t)sent;
    }
    session->encrypted_sent = session->encrypted.size = 0;
    return EMLIO_OK;
}

/* No TLS record begins as a frame does. */
static emlio_status peek_first_byte(tls_session *session, emlio_error *err)
{
    uint8_t first;
    ssize_t got = recv(session->fd, &first, 1, MSG_PEEK);
    if (got > 0)
        session->stage = first == 'E' ? EMLIO_TLS_CLEARTEXT : EMLIO_TLS_HANDSHAKE;
    else if (got == 0 || errno != EAGAIN)
        return fail_socket(got < 0 ? errno : 0, err);
    return EMLIO_OK;
}

static emlio_status decrypt(tls_session *session, uint8_t *into, size_t size, size_t *got,
                            emlio_error *err)
{
    ERR_clear_error();
    errno = 0;
    int result = SSL_read_ex(session->ssl, into, size, got);
    if (SSL_is_init_finished(session->ssl))
        session->stage = EMLIO_TLS_UP;
    int cause = SSL_get_error(session->ssl, result);
    if (cause == SSL_ERROR_NONE || cause == SSL_ERROR_WANT_READ)
        return EMLIO_OK;
    if (cause != SSL_ERROR_SSL || session->ended)
        return fail_socket(session->errnum, err);
    session->stage = EMLIO_TLS_FAILED;
    /* No alert says that the token is wrong, so the daemon sends an ERROR in its place. */
    if (session->peer.unknown_token && emlio_tls_follows_hello(session->tls))
        session->encrypted_sent = session->encrypted.size = 0;
    return emlio_tls_failure(session->ssl, err);
}

static emlio_status tls_receive(emlio_transport *transport, uint8_t *into, size_t size, size_t *got,
                                emlio_error *err)
{
    tls_session *session = transport->context;
    *got = 0;
    if (session->stage == EMLIO_TLS_WAITING && peek_first_byte(session, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    if (session->stage == EMLIO_TLS_CLEARTEXT)
        return emlio_tcp_ops.receive(transport, into, size, got, err);
    emlio_status rc = EMLIO_OK;
    if (session->stage != EMLIO_TLS_WAITING)
        rc = decrypt(session, into, size, got, err);
    transport->state.readable = *got > 0;
    if (!tls_wants_room(session))
        return rc;
    /* After a failure this is the alert, which tells the peer why. */
    emlio_status written = write_records(session, rc == EMLIO_OK ? err : NULL);
    return rc == EMLIO_OK ? written : rc;
}

static emlio_status encrypt_batch(tls_session *session, const struct iovec *pieces, size_t count,
                                  emlio_error *err)
{
    ERR_clear_error();
    for (size_t i = 0; i < count && session->unreported < BATCH_BYTES; i++) {
        size_t size = EMLIO_MIN(pieces[i].iov_len, BATCH_BYTES - session->unreported);
        if (size > 0 && !SSL_write_ex(session->ssl, pieces[i].iov_base, size, &size))
            return session->encrypted.failed ? emlio_fail_memory(err)
                                             : emlio_tls_failure(session->ssl, err);
        session->unreported += size;
    }
    return EMLIO_OK;
}

/* Bytes count as sent only when the socket has taken all their records. */
static emlio_status tls_send(emlio_transport *transport, struct iovec *pieces, size_t count,
                             bool more, size_t *sent, emlio_error *err)
{
    (void)more;
    tls_session *session = transport->context;
    *sent = 0;
    emlio_status rc =
        session->unreported == 0 ? encrypt_batch(session, pieces, count, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = write_records(session, err);
    if (rc != EMLIO_OK || session->encrypted.size > 0) {
        transport->state.writable = false;
        return rc;
    }
    *sent = session->unreported;
    session->unreported = 0;
    /* A full batch has more behind it. Otherwise the connection may now be idle for hours. */
    if (*sent < BATCH_BYTES)
        emlio_bytes_free(&session->encrypted);
    return EMLIO_OK;
}

static const emlio_transport_ops tls_ops = {.receive = tls_receive,
                                            .send = tls_send,
                                            .wants_room = tls_wants_room,
                                            .end_turn = tls_end_turn,
                                            .free = tls_free,
                                            .read_ahead = 17 * 1024 /* one record */};

emlio_status emlio_tls_start(emlio_transport *transport, emlio_tls *tls, const char *host,
                             emlio_error *err)
{
    tls_session *session = malloc(sizeof *session);
    if (!session)
        return emlio_fail_memory(err);
    *session = (tls_session){
        .fd = transport->fd, .tls = emlio_tls_retain(tls), .stage = EMLIO_TLS_WAITING};
    snprintf(session->peer.host, sizeof session->peer.host, "%s", host ? host : "");
    session->ssl = emlio_tls_connection(tls, &session->peer);
    if (!session->ssl || !prepare(session, host != NULL)) {
        ERR_clear_error();
        tls_free(session);
        return emlio_fail_memory(err);
    }
    transport->ops = &tls_ops;
    transport->context = session;
    return EMLIO_OK;
}

void emlio_tls_abandon(emlio_transport *transport)
{
    tls_free(transport->context);
    transport->ops = &emlio_tcp_ops;
}

bool emlio_tls_detect(emlio_transport *transport, bool *is_tls)
{
    uint8_t first = 0;
    transport->state.readable = recv(transport->fd, &first, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
    *is_tls = first == SSL3_RT_HANDSHAKE;
    return transport->state.readable;
}

static tls_session *session_of(const emlio_transport *transport)
{
    return transport && transport->ops == &tls_ops ? transport->context : NULL;
}

emlio_tls_stage emlio_tls_stage_of(const emlio_transport *transport)
{
    return session_of(transport) ? session_of(transport)->stage : EMLIO_TLS_NONE;
}

bool emlio_tls_expects_hello(const emlio_transport *transport)
{
    return session_of(transport) && emlio_tls_follows_hello(session_of(transport)->tls);
}

void emlio_tls_pass_hello(emlio_transport *transport)
{
    ((tls_session *)transport->context)->stage = EMLIO_TLS_WAITING;
}

const char *emlio_tls_token(const emlio_transport *transport)
{
    return session_of(transport) ? session_of(transport)->peer.token : NULL;
}
