#include "wire/tls.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sha256.h"
#include "base/trust.h"
#include "base/watch.h"

/* The cheapest first. Keys that are shared beforehand go with SHA-256. */
static const char suites[] =
    "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384";
static const char identity[] = "emlio peers";

enum {
    MOST_TURNS = 32 /* of a handshake with itself, in each of which 17 KiB can pass */
};

struct emlio_tls {
    atomic_uint references;
    SSL_CTX *context;
    X509 *own; /* needs no name; or NULL */
    char cluster[256];
    uint8_t shared_key[EMLIO_SHA256_SIZE];
};

/* Empties the thread's queue of errors. The first in it is the cause. */
static const char *take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

static emlio_tls *owner_of(const SSL *connection)
{
    return SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection));
}

/* OpenSSL would ask at the terminal. */
static int no_passphrase(char *buffer, int size, int writing, void *context)
{
    (void)writing;
    (void)context;
    memset(buffer, 0, (size_t)size);
    return -1;
}

static emlio_tls *new_tls(void)
{
    /* Loaders that were never closed are still receiving while the program exits. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    emlio_tls *tls = calloc(1, sizeof *tls);
    if (!tls)
        return NULL;
    tls->references = 1;
    SSL_CTX *context = tls->context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_app_data(context, tls) ||
        !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, suites)) {
        ERR_clear_error();
        emlio_tls_release(tls);
        return NULL;
    }
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_default_passwd_cb(context, no_passphrase);
    return tls;
}

static emlio_status hand_over(emlio_status rc, emlio_tls *tls, emlio_tls **out)
{
    if (rc == EMLIO_OK)
        *out = tls;
    else
        emlio_tls_release(tls);
    return rc;
}

/* errno was cleared before the file was loaded: OpenSSL blames the content for any shortage. */
static emlio_status refuse_file(const char *what, const char *path, const char *wanted,
                                emlio_error *err)
{
    int errnum = errno;
    const char *reason = take_reason();
    if (emlio_is_shortage(errnum))
        return emlio_fail_errno(err, EMLIO_ENOMEM, errnum, "%s %s", what, path);
    if (access(path, R_OK) != 0)
        return emlio_fail_errno(err, EMLIO_ESOURCE, errno, "%s %s", what, path);
    return emlio_fail(err, EMLIO_EINVAL, "%s %s: expected %s (%s)", what, path, wanted, reason);
}

/* A handshake with itself. OpenSSL loads its algorithms at their first use, and one that it had no
 * memory for then stays missing for good. That must happen now, and not once the daemon serves. */
static emlio_status rehearse(emlio_tls *tls, emlio_error *err)
{
    SSL *ends[] = {emlio_tls_connection(tls, "localhost"), emlio_tls_connection(tls, NULL)};
    BIO *pair[2];
    bool done = false;
    if (ends[0] && ends[1] && BIO_new_bio_pair(&pair[0], 0, &pair[1], 0)) {
        for (int i = 0; i < 2; i++)
            SSL_set_bio(ends[i], pair[i], pair[i]);
        for (int turn = 0; turn < MOST_TURNS && !done; turn++) {
            int result = SSL_do_handshake(ends[turn % 2]);
            done = result == 1 && turn % 2 == 1;
            if (SSL_get_error(ends[turn % 2], result) == SSL_ERROR_SSL)
                break;
        }
    }
    SSL_free(ends[0]);
    SSL_free(ends[1]);
    return done ? EMLIO_OK
                : emlio_fail(err, EMLIO_ESOURCE,
                             "a trial handshake failed (%s): TLS 1.3 cannot use this certificate, "
                             "or memory ran out",
                             take_reason());
}

emlio_status emlio_tls_showing(const char *certificate, const char *key, emlio_tls **out,
                               emlio_error *err)
{
    emlio_tls *tls = new_tls();
    if (!tls)
        return emlio_fail_memory(err);
    emlio_status rc = EMLIO_OK;
    errno = 0;
    if (!SSL_CTX_use_certificate_chain_file(tls->context, certificate))
        rc = refuse_file("certificate", certificate, "a chain of certificates in PEM", err);
    else if (!SSL_CTX_use_PrivateKey_file(tls->context, key, SSL_FILETYPE_PEM) ||
             !SSL_CTX_check_private_key(tls->context))
        rc = refuse_file("key", key, "the certificate's key in PEM, with no passphrase", err);
    else
        rc = rehearse(tls, err);
    return hand_over(rc, tls, out);
}

static bool is_numeric(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

static bool has_name(X509 *certificate, const char *name)
{
    return X509_check_host(certificate, name, 0, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) == 1;
}

/* OpenSSL's own check cannot take an address or else a name. */
static int check_names(int sound, X509_STORE_CTX *chain)
{
    if (!sound || X509_STORE_CTX_get_error_depth(chain) > 0)
        return sound;
    const SSL *connection = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
    const emlio_tls *tls = owner_of(connection);
    const char *host = SSL_get_app_data(connection), *cluster = tls->cluster;
    X509 *shown = X509_STORE_CTX_get0_cert(chain);
    if (tls->own && X509_cmp(shown, tls->own) == 0)
        return 1;
    if (is_numeric(host)
            ? X509_check_ip_asc(shown, host, 0) == 1 || (*cluster && has_name(shown, cluster))
            : has_name(shown, host))
        return 1;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
    return 0;
}

/* OpenSSL distrusts a certificate that it had no memory to check. That must not end a job.
 * Whoever drives the handshake clears errno first. */
static int check_certificate(int sound, X509_STORE_CTX *chain)
{
    sound = check_names(sound, chain);
    if (!sound && errno == ENOMEM)
        X509_STORE_CTX_set_error(chain, X509_V_ERR_OUT_OF_MEM);
    return sound;
}

static emlio_status trust_file(emlio_tls *tls, const char *path, emlio_error *err)
{
    errno = 0;
    return SSL_CTX_load_verify_locations(tls->context, path, NULL) && errno != ENOMEM
               ? EMLIO_OK
               : refuse_file("CA file", path, "certificates in PEM", err);
}

static emlio_status trust_system(emlio_tls *tls, emlio_error *err)
{
    emlio_trust found = emlio_trust_find();
    if (found.folder ? !SSL_CTX_load_verify_dir(tls->context, found.folder)
                     : !SSL_CTX_set_default_verify_dir(tls->context))
        return emlio_fail(err, EMLIO_ESOURCE, "the system's certificates: %s", take_reason());
    return found.file ? trust_file(tls, found.file, err) : EMLIO_OK;
}

/* Not the rest of its chain: a public authority there would vouch for strangers. */
static emlio_status trust_own(emlio_tls *tls, const emlio_tls *own, emlio_error *err)
{
    tls->own = X509_dup(SSL_CTX_get0_certificate(own->context));
    if (tls->own && X509_STORE_add_cert(SSL_CTX_get_cert_store(tls->context), tls->own))
        return EMLIO_OK;
    ERR_clear_error();
    return emlio_fail_memory(err);
}

emlio_status emlio_tls_trusting(const emlio_vetting *vetting, const emlio_watch *log,
                                emlio_tls **out, emlio_error *err)
{
    emlio_tls *tls = new_tls();
    if (!tls)
        return emlio_fail_memory(err);
    const char *insecure = getenv("EMLIO_TLS_INSECURE");
    if (insecure && strcmp(insecure, "1") == 0 && !vetting->ca_file) {
        emlio_watch_log(log, EMLIO_EVENT_WARNING,
                        "$EMLIO_TLS_INSECURE is set, so anyone can pose as a daemon");
        return hand_over(EMLIO_OK, tls, out);
    }
    if (vetting->cluster && !is_numeric(vetting->cluster))
        snprintf(tls->cluster, sizeof tls->cluster, "%s", vetting->cluster);
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, check_certificate);
    /* So that the daemon's own certificate can be what is trusted, whoever signed it. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(tls->context), X509_V_FLAG_PARTIAL_CHAIN);
    const char *ca_file = vetting->ca_file ? vetting->ca_file : getenv("EMLIO_CA_FILE");
    emlio_status rc = EMLIO_OK;
    if (ca_file && *ca_file)
        rc = trust_file(tls, ca_file, err);
    else
        rc = trust_system(tls, err);
    if (rc == EMLIO_OK && vetting->own)
        rc = trust_own(tls, vetting->own, err);
    return hand_over(rc, tls, out);
}

static unsigned find_key(SSL *connection, const char *name, unsigned char *key, unsigned room)
{
    const emlio_tls *tls = owner_of(connection);
    if (!name || strcmp(name, identity) != 0 || room < sizeof tls->shared_key)
        return 0;
    memcpy(key, tls->shared_key, sizeof tls->shared_key);
    return sizeof tls->shared_key;
}

static unsigned offer_key(SSL *connection, const char *hint, char *name, unsigned name_room,
                          unsigned char *key, unsigned room)
{
    (void)hint;
    snprintf(name, name_room, "%s", identity);
    return find_key(connection, name, key, room);
}

emlio_status emlio_tls_sharing(const char *secret, emlio_tls **out, emlio_error *err)
{
    emlio_tls *tls = new_tls();
    if (!tls)
        return emlio_fail_memory(err);
    emlio_hmac_sha256(emlio_span_of(secret),
                      (emlio_span){(const uint8_t *)identity, sizeof identity}, tls->shared_key);
    SSL_CTX_set_psk_server_callback(tls->context, find_key);
    SSL_CTX_set_psk_client_callback(tls->context, offer_key);
    /* It trusts no authority, so a certificate cannot stand in for the secret. */
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
    return hand_over(EMLIO_OK, tls, out);
}

emlio_tls *emlio_tls_retain(emlio_tls *tls)
{
    if (tls)
        atomic_fetch_add(&tls->references, 1);
    return tls;
}

void emlio_tls_release(emlio_tls *tls)
{
    if (!tls || atomic_fetch_sub(&tls->references, 1) > 1)
        return;
    SSL_CTX_free(tls->context);
    X509_free(tls->own);
    OPENSSL_cleanse(tls->shared_key, sizeof tls->shared_key);
    free(tls);
}

int64_t emlio_tls_expiry(const emlio_tls *tls)
{
    const X509 *certificate = SSL_CTX_get0_certificate(tls->context);
    struct tm date;
    return certificate && ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &date) ? timegm(&date)
                                                                                  : 0;
}

SSL *emlio_tls_connection(emlio_tls *tls, const char *host)
{
    SSL *connection = SSL_new(tls->context);
    if (!connection || !SSL_set_app_data(connection, host) ||
        (host && !is_numeric(host) && !SSL_set_tlsext_host_name(connection, host))) {
        ERR_clear_error();
        SSL_free(connection);
        return NULL;
    }
    if (host) {
        SSL_set_connect_state(connection);
    } else {
        SSL_set_accept_state(connection);
        SSL_set_verify(connection, SSL_VERIFY_NONE, NULL); /* clients have no certificates */
    }
    return connection;
}

emlio_status emlio_tls_failure(const SSL *connection, emlio_error *err)
{
    const char *reason = take_reason();
    long verdict = SSL_get_verify_mode(connection) ? SSL_get_verify_result(connection) : X509_V_OK;
    if (verdict == X509_V_OK || verdict == X509_V_ERR_OUT_OF_MEM)
        return emlio_fail(err, EMLIO_ESOURCE, "TLS failed: %s", reason);
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH)
        return emlio_fail(err, EMLIO_EAUTH, "its certificate is not for %s",
                          (const char *)SSL_get_app_data(connection));
    bool dated = verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID;
    return emlio_fail(err, EMLIO_EAUTH, "its certificate is not trusted (%s)%s",
                      X509_verify_cert_error_string(verdict),
                      dated ? "" : ": name its authority with ca_file or $EMLIO_CA_FILE");
}
