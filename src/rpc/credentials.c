#include "rpc/credentials.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/keyfile.h"
#include "base/text.h"

struct emlio_credentials {
    atomic_uint references;
    pthread_mutex_t lock;
    char *token;
    emlio_tls *tls;
    emlio_tls *token_tls; /* made when it is first needed, since that takes milliseconds */
    bool plaintext;
};

/* A token has no blanks, but one that was read from a file often comes with its line ending, or
 * with a byte-order mark. */
static char *copy_trimmed(const char *token)
{
    char *copy = strdup(token);
    if (!copy)
        return NULL;
    emlio_blank_invisibles(copy);
    const char *trimmed = emlio_text_trim(copy);
    return memmove(copy, trimmed, strlen(trimmed) + 1);
}

bool emlio_credentials_renew(emlio_credentials *credentials, const char *token, emlio_tls *tls)
{
    char *copy = copy_trimmed(token ? token : "");
    if (!copy)
        return false;
    pthread_mutex_lock(&credentials->lock);
    free(credentials->token);
    credentials->token = copy;
    if (emlio_tls_retain(tls)) {
        emlio_tls_release(credentials->tls);
        credentials->tls = tls;
    }
    emlio_tls_release(credentials->token_tls);
    credentials->token_tls = NULL;
    pthread_mutex_unlock(&credentials->lock);
    return true;
}

bool emlio_plaintext_by_default(void)
{
    return strcmp(emlio_text_variable("EMLIO_PLAINTEXT", ""), "1") == 0;
}

void emlio_credentials_allow_plaintext(emlio_credentials *credentials, bool allowed)
{
    credentials->plaintext = allowed;
}

emlio_credentials *emlio_credentials_new(const char *token, emlio_tls *tls)
{
    emlio_credentials *credentials = malloc(sizeof *credentials);
    if (!credentials)
        return NULL;
    *credentials = (emlio_credentials){.references = 1,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .plaintext = emlio_plaintext_by_default()};
    if (emlio_credentials_renew(credentials, token, tls))
        return credentials;
    free(credentials);
    return NULL;
}

emlio_credentials *emlio_credentials_retain(emlio_credentials *credentials)
{
    atomic_fetch_add(&credentials->references, 1);
    return credentials;
}

void emlio_credentials_release(emlio_credentials *credentials)
{
    if (!credentials || atomic_fetch_sub(&credentials->references, 1) > 1)
        return;
    emlio_tls_release(credentials->tls);
    emlio_tls_release(credentials->token_tls);
    free(credentials->token);
    pthread_mutex_destroy(&credentials->lock);
    free(credentials);
}

/* Under the lock. */
static emlio_status secure_by_token(emlio_credentials *credentials, emlio_transport *transport,
                                    const char *host, emlio_error *err)
{
    const char *token = credentials->token;
    emlio_status rc = credentials->token_tls ? EMLIO_OK
                                             : emlio_tls_for_tokens((emlio_names){1, &token},
                                                                    &credentials->token_tls, err);
    return rc == EMLIO_OK ? emlio_tls_start(transport, credentials->token_tls, host, err) : rc;
}

/* The handshake sets out before the HELLO has come, so that it adds no round trip. */
emlio_status emlio_credentials_secure(emlio_credentials *credentials, emlio_transport *transport,
                                      const char *host, emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    pthread_mutex_lock(&credentials->lock);
    if (credentials->tls)
        rc = emlio_tls_start(transport, credentials->tls, host, err);
    else if (*credentials->token && !credentials->plaintext &&
             !emlio_transport_is_loopback(transport, false))
        rc = secure_by_token(credentials, transport, host, err);
    pthread_mutex_unlock(&credentials->lock);
    return rc;
}

/* Anyone on the path could have sent such a HELLO, so it is never a reason to go on without TLS. */
static emlio_status refuse_plain_daemon(const emlio_hello *hello, emlio_error *err)
{
    return emlio_fail(err, EMLIO_EAUTH,
                      "%s, or allow plain text with plaintext=True or EMLIO_PLAINTEXT=1 (in a "
                      "daemon, --plaintext)",
                      hello->needs_token
                          ? "the daemon is too old to encrypt with a token: upgrade it"
                          : "a token was given, but the daemon has none, so it cannot encrypt or "
                            "prove who it is: start it with --token-file, leave out the token");
}

emlio_status emlio_credentials_answer(emlio_credentials *credentials, emlio_transport *transport,
                                      const emlio_hello *hello, emlio_open *open, emlio_error *err)
{
    if (emlio_tls_expects_hello(transport) && !hello->tls)
        return refuse_plain_daemon(hello, err);
    pthread_mutex_lock(&credentials->lock);
    const char *token = *credentials->token ? credentials->token : NULL;
    emlio_status rc = emlio_answer_hello(hello, token, open, err);
    if (rc == EMLIO_OK && token && hello->tls == EMLIO_TOKEN_TLS_REQUIRED &&
        emlio_tls_stage_of(transport) == EMLIO_TLS_NONE) {
        emlio_address daemon = emlio_transport_peer(transport);
        rc = secure_by_token(credentials, transport, daemon.host, err);
    }
    pthread_mutex_unlock(&credentials->lock);
    return rc;
}
