#include "net/tls_context.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/ca_bundle.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/sha256.h"
#include "base/strvec.h"
#include "base/watch.h"
#include "net/socket.h"

/* The cheapest first. Keys that are shared beforehand go with SHA-256. */
static const char suites[] =
    "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384";

enum {
    MAX_TURNS = 32, /* of a handshake with itself, in each of which 17 KiB can pass */
    /* A key's identity is a salt, a tag and their CRC, in hex (docs/internals/protocol.md). */
    SALT_DIGITS = 32,
    TAG_DIGITS = 32,
    CRC_AT = SALT_DIGITS + TAG_DIGITS,
    IDENTITY_DIGITS = CRC_AT + 8
};

struct emlio_tls {
    atomic_uint references;
    SSL_CTX *context;
    X509 *own; /* needs no name; or NULL */
    char cluster[256];
    emlio_strvec tokens;
    bool follows_hello;
};

/* Empties the thread's queue of errors. The first in it is the cause. */
static const char *take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

static emlio_tls *context_of(const SSL *ssl)
{
    return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

static emlio_tls_peer *peer_of(const SSL *ssl)
{
    return SSL_get_app_data(ssl);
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

static emlio_status finish_context(emlio_status rc, emlio_tls *tls, emlio_tls **out)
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

emlio_status emlio_tls_self_test(emlio_tls *tls, emlio_error *err)
{
    emlio_tls_peer daemon = {.host = "localhost"}, client = {0};
    SSL *ends[] = {emlio_tls_connection(tls, &daemon), emlio_tls_connection(tls, &client)};
    BIO *pair[2];
    bool done = false;
    if (ends[0] && ends[1] && BIO_new_bio_pair(&pair[0], 0, &pair[1], 0)) {
        for (int i = 0; i < 2; i++)
            SSL_set_bio(ends[i], pair[i], pair[i]);
        for (int turn = 0; turn < MAX_TURNS && !done; turn++) {
            int result = SSL_do_handshake(ends[turn % 2]);
            done = result == 1 && turn % 2 == 1;
            if (SSL_get_error(ends[turn % 2], result) == SSL_ERROR_SSL)
                break;
        }
    }
    SSL_free(ends[0]);
    SSL_free(ends[1]);
    if (done)
        return EMLIO_OK;
    return emlio_fail(
        err, EMLIO_ESOURCE,
        "a trial handshake failed (%s): TLS 1.3 cannot use this %s, or memory ran out",
        take_reason(), tls->tokens.count > 0 ? "token" : "certificate");
}

emlio_status emlio_tls_for_server(const char *certificate, const char *key, emlio_tls **out,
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
        rc = emlio_tls_self_test(tls, err);
    return finish_context(rc, tls, out);
}

static bool has_name(X509 *certificate, const char *name)
{
    return X509_check_host(certificate, name, 0, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) == 1;
}

/* OpenSSL's own check cannot take an address or else a name. */
static bool is_expected(X509_STORE_CTX *chain)
{
    const SSL *ssl = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
    const emlio_tls *tls = context_of(ssl);
    const char *host = peer_of(ssl)->host;
    X509 *presented = X509_STORE_CTX_get0_cert(chain);
    if (tls->own && X509_cmp(presented, tls->own) == 0)
        return true;
    if (!emlio_host_is_numeric(host))
        return has_name(presented, host);
    return X509_check_ip_asc(presented, host, 0) == 1 ||
           (*tls->cluster && has_name(presented, tls->cluster));
}

/* OpenSSL distrusts a certificate that it had no memory to check. That must not end a job.
 * Whoever drives the handshake clears errno first. */
static int check_certificate(int valid, X509_STORE_CTX *chain)
{
    if (valid && (X509_STORE_CTX_get_error_depth(chain) > 0 || is_expected(chain)))
        return valid;
    if (errno == ENOMEM)
        X509_STORE_CTX_set_error(chain, X509_V_ERR_OUT_OF_MEM);
    else if (valid)
        X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
    return 0;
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
    emlio_ca_bundle found = emlio_ca_bundle_find();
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

emlio_status emlio_tls_for_client(const emlio_tls_verify *verify, const emlio_watch *log,
                                  emlio_tls **out, emlio_error *err)
{
    emlio_tls *tls = new_tls();
    if (!tls)
        return emlio_fail_memory(err);
    const char *insecure = getenv("EMLIO_TLS_INSECURE");
    if (insecure && strcmp(insecure, "1") == 0 && !verify->ca_file) {
        emlio_watch_log(log, EMLIO_EVENT_WARNING,
                        "$EMLIO_TLS_INSECURE is set, so anyone can pose as a daemon");
        return finish_context(EMLIO_OK, tls, out);
    }
    if (verify->cluster && !emlio_host_is_numeric(verify->cluster))
        snprintf(tls->cluster, sizeof tls->cluster, "%s", verify->cluster);
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, check_certificate);
    /* So that the daemon's own certificate can be what is trusted, whoever signed it. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(tls->context), X509_V_FLAG_PARTIAL_CHAIN);
    const char *ca_file = verify->ca_file ? verify->ca_file : getenv("EMLIO_CA_FILE");
    char *path = emlio_expand_home(ca_file ? ca_file : "");
    if (!path)
        return finish_context(emlio_fail_memory(err), tls, out);
    emlio_status rc = *path ? trust_file(tls, path, err) : trust_system(tls, err);
    free(path);
    if (rc == EMLIO_OK && verify->own)
        rc = trust_own(tls, verify->own, err);
    return finish_context(rc, tls, out);
}

static void write_hex(char *text, const uint8_t *bytes, size_t digits)
{
    for (size_t i = 0; i < digits; i++)
        text[i] = "0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
}

/* Only a holder of the token can tell that two salts go with the same one. */
static void write_tag(char tag[TAG_DIGITS], const char *token, const char *salt)
{
    static const char purpose[] = "emlio identity";
    uint8_t message[sizeof purpose + SALT_DIGITS], digest[EMLIO_SHA256_SIZE];
    memcpy(message, purpose, sizeof purpose);
    memcpy(message + sizeof purpose, salt, SALT_DIGITS);
    emlio_hmac_sha256(emlio_span_of(token), (emlio_span){message, sizeof message}, digest);
    write_hex(tag, digest, TAG_DIGITS);
}

/* It tells damage in transit, which is worth another try, from a wrong token. */
static void write_crc(char crc[IDENTITY_DIGITS - CRC_AT + 1], const char *identity)
{
    snprintf(crc, IDENTITY_DIGITS - CRC_AT + 1, "%08x", emlio_crc32c(0, identity, CRC_AT));
}

static unsigned derive_key(const char *token, unsigned char *key)
{
    emlio_hmac_sha256(emlio_span_of(token), emlio_span_of("emlio key"), key);
    return EMLIO_SHA256_SIZE;
}

static unsigned find_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
    if (!identity || strlen(identity) != IDENTITY_DIGITS || room < EMLIO_SHA256_SIZE)
        return 0;
    char tag[TAG_DIGITS], crc[IDENTITY_DIGITS - CRC_AT + 1];
    write_crc(crc, identity);
    if (strcmp(crc, identity + CRC_AT) != 0)
        return 0;
    const emlio_strvec *tokens = &context_of(ssl)->tokens;
    emlio_tls_peer *peer = peer_of(ssl);
    peer->token = NULL;
    for (size_t i = 0; i < tokens->count; i++) {
        write_tag(tag, tokens->items[i], identity);
        if (CRYPTO_memcmp(tag, identity + SALT_DIGITS, TAG_DIGITS) == 0)
            peer->token = tokens->items[i];
    }
    peer->unknown_token = !peer->token;
    return peer->token ? derive_key(peer->token, key) : 0;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room)
{
    (void)hint;
    const char *token = context_of(ssl)->tokens.items[0];
    uint8_t salt[SALT_DIGITS / 2];
    if (identity_room <= IDENTITY_DIGITS || room < EMLIO_SHA256_SIZE ||
        getrandom(salt, sizeof salt, 0) != sizeof salt)
        return 0;
    write_hex(identity, salt, SALT_DIGITS);
    write_tag(identity + SALT_DIGITS, token, identity);
    write_crc(identity + CRC_AT, identity);
    return derive_key(token, key);
}

emlio_status emlio_tls_for_tokens(emlio_names tokens, emlio_tls **out, emlio_error *err)
{
    emlio_tls *tls = new_tls();
    if (!tls || !emlio_strvec_add_all(&tls->tokens, tokens))
        return finish_context(emlio_fail_memory(err), tls, out);
    tls->follows_hello = true;
    SSL_CTX_set_psk_server_callback(tls->context, find_key);
    SSL_CTX_set_psk_client_callback(tls->context, offer_key);
    /* Whatever openssl.cnf says: a token that leaks later must not open what was recorded. */
    SSL_CTX_clear_options(tls->context, SSL_OP_ALLOW_NO_DHE_KEX);
    /* It trusts no authority, so a certificate cannot stand in for the token. */
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
    return finish_context(EMLIO_OK, tls, out);
}

bool emlio_tls_follows_hello(const emlio_tls *tls)
{
    return tls->follows_hello;
}

emlio_status emlio_tls_for_secret(const char *secret, emlio_tls **tls, emlio_error *err)
{
    emlio_status rc = emlio_tls_for_tokens((emlio_names){1, &secret}, tls, err);
    if (rc == EMLIO_OK)
        (*tls)->follows_hello = false;
    return rc;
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
    emlio_strvec_free(&tls->tokens);
    free(tls);
}

int64_t emlio_tls_expiry(const emlio_tls *tls)
{
    const X509 *certificate = SSL_CTX_get0_certificate(tls->context);
    struct tm date;
    return certificate && ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &date) ? timegm(&date)
                                                                                  : 0;
}

SSL *emlio_tls_connection(emlio_tls *tls, emlio_tls_peer *peer)
{
    const char *host = *peer->host ? peer->host : NULL;
    SSL *ssl = SSL_new(tls->context);
    if (!ssl || !SSL_set_app_data(ssl, peer) ||
        (host && !emlio_host_is_numeric(host) && !SSL_set_tlsext_host_name(ssl, host))) {
        ERR_clear_error();
        SSL_free(ssl);
        return NULL;
    }
    if (host) {
        SSL_set_connect_state(ssl);
    } else {
        SSL_set_accept_state(ssl);
        SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL); /* clients have no certificates */
    }
    return ssl;
}

emlio_status emlio_tls_failure(const SSL *ssl, emlio_error *err)
{
    const char *reason = take_reason();
    long verified = SSL_get_verify_mode(ssl) ? SSL_get_verify_result(ssl) : X509_V_OK;
    if (context_of(ssl)->follows_hello && peer_of(ssl)->unknown_token)
        return emlio_fail(err, EMLIO_EAUTH, "the daemon does not accept this token");
    if (verified == X509_V_OK || verified == X509_V_ERR_OUT_OF_MEM)
        return emlio_fail(err, EMLIO_ESOURCE, "TLS failed: %s", reason);
    if (context_of(ssl)->follows_hello)
        return emlio_fail(err, EMLIO_EAUTH, "the daemon has a certificate: write emlios://");
    if (verified == X509_V_ERR_HOSTNAME_MISMATCH)
        return emlio_fail(err, EMLIO_EAUTH, "its certificate is not for %s", peer_of(ssl)->host);
    bool dated =
        verified == X509_V_ERR_CERT_HAS_EXPIRED || verified == X509_V_ERR_CERT_NOT_YET_VALID;
    return emlio_fail(err, EMLIO_EAUTH, "its certificate is not trusted (%s)%s",
                      X509_verify_cert_error_string(verified),
                      dated ? "" : ": name its authority with ca_file or $EMLIO_CA_FILE");
}
