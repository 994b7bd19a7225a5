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

#include "base/bytes.h"
#include "base/util.h"

#define SEAL_BYTES (112 * EMLIO_KIB) /* at a time */
#define READ_BYTES (128 * EMLIO_KIB)
/* A peer can ask for new keys, and so for answers, without ever reading them. */
#define MOST_SEALED EMLIO_MIB
/* Or it can send nothing but such records, and one call of OpenSSL's would never return. */
#define TURN_BYTES (32 * EMLIO_KIB)

struct emlio_tls_session {
    int fd;
    int errnum; /* of the last read, if it failed */
    bool ended;
    size_t taken; /* from the socket, in this turn */
    emlio_tls *tls;
    SSL *connection;
    emlio_tls_stage stage;
    emlio_bytes sealed;
    size_t sealed_sent;
    size_t unreported; /* of the caller's bytes, that have been sealed */
    emlio_tls_peer peer;
};

static int take_records(BIO *bio, const char *data, int size)
{
    emlio_tls_session *tunnel = BIO_get_data(bio);
    emlio_bytes_add(&tunnel->sealed, data, (size_t)size);
    return tunnel->sealed.failed || tunnel->sealed.size > MOST_SEALED ? -1 : size;
}

static bool has_had_its_turn(const emlio_tls_session *tunnel)
{
    return !*tunnel->peer.host && tunnel->taken >= TURN_BYTES;
}

static int give_records(BIO *bio, char *into, int size)
{
    emlio_tls_session *tunnel = BIO_get_data(bio);
    /* listen_first has to see the first byte. */
    bool held = tunnel->stage == EMLIO_TLS_WAITING || has_had_its_turn(tunnel);
    ssize_t got = held ? -1 : recv(tunnel->fd, into, (size_t)size, 0);
    tunnel->errnum = held ? EAGAIN : got < 0 ? errno : 0;
    tunnel->ended = got == 0;
    tunnel->taken += (size_t)EMLIO_MAX(got, 0);
    BIO_clear_retry_flags(bio);
    if (tunnel->errnum == EAGAIN)
        BIO_set_retry_read(bio);
    return (int)got;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO *new_bio(emlio_tls_session *tunnel)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static BIO_METHOD *_Atomic method;
    if (!method) {
        pthread_mutex_lock(&lock);
        BIO_METHOD *made = method ? NULL : BIO_meth_new(BIO_TYPE_SOURCE_SINK, "emlio");
        if (made) {
            BIO_meth_set_write(made, take_records);
            BIO_meth_set_read(made, give_records);
            BIO_meth_set_ctrl(made, control);
            method = made;
        }
        pthread_mutex_unlock(&lock);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    if (bio)
        BIO_set_data(bio, tunnel);
    return bio;
}

/* Reading far ahead saves system calls where the samples arrive. A daemon reads little, but from
 * thousands. */
static bool prepare(emlio_tls_session *tunnel, bool client)
{
    BIO *bio = new_bio(tunnel);
    if (!bio)
        return false;
    SSL_set_bio(tunnel->connection, bio, bio);
    if (!client) {
        SSL_set_mode(tunnel->connection, SSL_MODE_RELEASE_BUFFERS);
        return true;
    }
    SSL_set_read_ahead(tunnel->connection, 1);
    SSL_set_default_read_buffer_len(tunnel->connection, READ_BYTES);
    ERR_clear_error();
    SSL_do_handshake(tunnel->connection);
    return tunnel->sealed.size > 0 && !tunnel->sealed.failed && ERR_peek_error() == 0;
}

emlio_tls_session *emlio_tls_session_new(emlio_tls *tls, int fd, const char *host)
{
    emlio_tls_session *tunnel = calloc(1, sizeof *tunnel);
    if (!tunnel)
        return NULL;
    tunnel->fd = fd;
    tunnel->tls = emlio_tls_retain(tls);
    snprintf(tunnel->peer.host, sizeof tunnel->peer.host, "%s", host ? host : "");
    tunnel->connection = emlio_tls_connection(tls, &tunnel->peer);
    if (tunnel->connection && prepare(tunnel, host != NULL))
        return tunnel;
    ERR_clear_error();
    emlio_tls_session_free(tunnel);
    return NULL;
}

void emlio_tls_session_free(emlio_tls_session *tunnel)
{
    if (!tunnel)
        return;
    SSL_free(tunnel->connection);
    emlio_tls_release(tunnel->tls);
    emlio_bytes_free(&tunnel->sealed);
    free(tunnel);
}

emlio_tls_stage emlio_tls_session_stage(const emlio_tls_session *tunnel)
{
    return tunnel->stage;
}

bool emlio_tls_session_follows_hello(const emlio_tls_session *tunnel)
{
    return emlio_tls_follows_hello(tunnel->tls);
}

void emlio_tls_session_pass_hello(emlio_tls_session *tunnel)
{
    tunnel->stage = EMLIO_TLS_WAITING;
}

const char *emlio_tls_session_token(const emlio_tls_session *tunnel)
{
    return tunnel->peer.token;
}

bool emlio_tls_session_wants_room(const emlio_tls_session *tunnel)
{
    return tunnel->sealed.size > 0 && tunnel->unreported == 0;
}

bool emlio_tls_session_end_turn(emlio_tls_session *tunnel)
{
    bool cut_short = has_had_its_turn(tunnel);
    tunnel->taken = 0;
    return cut_short;
}

static emlio_status fail_socket(int errnum, emlio_error *err)
{
    return errnum ? emlio_fail_errno(err, EMLIO_ESOURCE, errnum, "the connection failed")
                  : emlio_fail(err, EMLIO_ESOURCE, "the connection was closed");
}

static emlio_status write_sealed(emlio_tls_session *tunnel, emlio_error *err)
{
    while (tunnel->sealed_sent < tunnel->sealed.size) {
        ssize_t sent = send(tunnel->fd, tunnel->sealed.data + tunnel->sealed_sent,
                            tunnel->sealed.size - tunnel->sealed_sent, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN ? EMLIO_OK : fail_socket(errno, err);
        tunnel->sealed_sent += (size_t)sent;
    }
    tunnel->sealed_sent = tunnel->sealed.size = 0;
    return EMLIO_OK;
}

/* No TLS record begins as a frame does. */
static emlio_status listen_first(emlio_tls_session *tunnel, emlio_error *err)
{
    uint8_t first;
    ssize_t got = recv(tunnel->fd, &first, 1, MSG_PEEK);
    if (got > 0)
        tunnel->stage = first == 'E' ? EMLIO_TLS_CLEARTEXT : EMLIO_TLS_HANDSHAKE;
    else if (got == 0 || errno != EAGAIN)
        return fail_socket(got < 0 ? errno : 0, err);
    return EMLIO_OK;
}

static emlio_status open_records(emlio_tls_session *tunnel, uint8_t *into, size_t size, size_t *got,
                                 emlio_error *err)
{
    ERR_clear_error();
    errno = 0;
    int result = SSL_read_ex(tunnel->connection, into, size, got);
    if (SSL_is_init_finished(tunnel->connection))
        tunnel->stage = EMLIO_TLS_UP;
    int cause = SSL_get_error(tunnel->connection, result);
    if (cause == SSL_ERROR_NONE || cause == SSL_ERROR_WANT_READ)
        return EMLIO_OK;
    if (cause != SSL_ERROR_SSL || tunnel->ended)
        return fail_socket(tunnel->errnum, err);
    tunnel->stage = EMLIO_TLS_FAILED;
    /* No alert says that the token is wrong, so the daemon sends an ERROR in its place. */
    if (tunnel->peer.unknown_token && emlio_tls_session_follows_hello(tunnel))
        tunnel->sealed_sent = tunnel->sealed.size = 0;
    return emlio_tls_failure(tunnel->connection, err);
}

emlio_status emlio_tls_session_receive(emlio_tls_session *tunnel, uint8_t *into, size_t size,
                                       size_t *got, emlio_error *err)
{
    *got = 0;
    emlio_status rc = tunnel->stage == EMLIO_TLS_WAITING ? listen_first(tunnel, err) : EMLIO_OK;
    if (rc != EMLIO_OK || tunnel->stage == EMLIO_TLS_CLEARTEXT)
        return rc;
    if (tunnel->stage != EMLIO_TLS_WAITING)
        rc = open_records(tunnel, into, size, got, err);
    if (!emlio_tls_session_wants_room(tunnel))
        return rc;
    /* After a failure this is the alert, which tells the peer why. */
    emlio_status written = write_sealed(tunnel, rc == EMLIO_OK ? err : NULL);
    return rc == EMLIO_OK ? written : rc;
}

static emlio_status seal(emlio_tls_session *tunnel, const struct iovec *pieces, size_t count,
                         emlio_error *err)
{
    ERR_clear_error();
    for (size_t i = 0; i < count && tunnel->unreported < SEAL_BYTES; i++) {
        size_t size = EMLIO_MIN(pieces[i].iov_len, SEAL_BYTES - tunnel->unreported);
        if (size > 0 && !SSL_write_ex(tunnel->connection, pieces[i].iov_base, size, &size))
            return tunnel->sealed.failed ? emlio_fail_memory(err)
                                         : emlio_tls_failure(tunnel->connection, err);
        tunnel->unreported += size;
    }
    return EMLIO_OK;
}

emlio_status emlio_tls_session_send(emlio_tls_session *tunnel, const struct iovec *pieces,
                                    size_t count, size_t *sent, emlio_error *err)
{
    *sent = 0;
    emlio_status rc = tunnel->unreported == 0 ? seal(tunnel, pieces, count, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = write_sealed(tunnel, err);
    if (rc != EMLIO_OK || tunnel->sealed.size > 0)
        return rc;
    *sent = tunnel->unreported;
    tunnel->unreported = 0;
    /* A full batch has more behind it. Otherwise the connection may now be idle for hours. */
    if (*sent < SEAL_BYTES)
        emlio_bytes_free(&tunnel->sealed);
    return EMLIO_OK;
}
