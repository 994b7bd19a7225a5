#include "rpc/credentials.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/config_file.h"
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

bool emlio_credentials_renew(emlio_credentials *self, const char *token, emlio_tls *tls)
{
    char *copy = copy_trimmed(token ? token : "");
    if (!copy)
        return false;
    pthread_mutex_lock(&self->lock);
    free(self->token);
    self->token = copy;
    if (emlio_tls_retain(tls)) {
        emlio_tls_release(self->tls);
        self->tls = tls;
    }
    emlio_tls_release(self->token_tls);
    self->token_tls = NULL;
    pthread_mutex_unlock(&self->lock);
    return true;
}

bool emlio_plaintext_by_default(void)
{
    return strcmp(emlio_text_variable("EMLIO_PLAINTEXT", ""), "1") == 0;
}

void emlio_credentials_allow_plaintext(emlio_credentials *self, bool allowed)
{
    self->plaintext = allowed;
}

emlio_credentials *emlio_credentials_new(const char *token, emlio_tls *tls)
{
    emlio_credentials *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (emlio_credentials){.references = 1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .plaintext = emlio_plaintext_by_default()};
    if (emlio_credentials_renew(self, token, tls))
        return self;
    free(self);
    return NULL;
}

emlio_credentials *emlio_credentials_retain(emlio_credentials *self)
{
    atomic_fetch_add(&self->references, 1);
    return self;
}

void emlio_credentials_release(emlio_credentials *self)
{
    if (!self || atomic_fetch_sub(&self->references, 1) > 1)
        return;
    emlio_tls_release(self->tls);
    emlio_tls_release(self->token_tls);
    free(self->token);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* Under the lock. */
static emlio_status secure_by_token(emlio_credentials *self, emlio_transport *t, const char *host,
                                    emlio_error *err)
{
    const char *token = self->token;
    emlio_status rc = self->token_tls
                          ? EMLIO_OK
                          : emlio_tls_for_tokens((emlio_names){1, &token}, &self->token_tls, err);
    return rc == EMLIO_OK ? emlio_tls_start(t, self->token_tls, host, err) : rc;
}

/* The handshake sets out before the HELLO has come, so that it adds no round trip. */
emlio_status emlio_credentials_secure(emlio_credentials *self, emlio_transport *t, const char *host,
                                      emlio_error *err)
{
    emlio_status rc = EMLIO_OK;
    pthread_mutex_lock(&self->lock);
    if (self->tls)
        rc = emlio_tls_start(t, self->tls, host, err);
    else if (*self->token && !self->plaintext && !emlio_transport_is_loopback(t, false))
        rc = secure_by_token(self, t, host, err);
    pthread_mutex_unlock(&self->lock);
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

emlio_status emlio_credentials_answer(emlio_credentials *self, emlio_transport *t,
                                      const emlio_hello *hello, emlio_open *open, emlio_error *err)
{
    if (emlio_tls_expects_hello(t) && !hello->tls)
        return refuse_plain_daemon(hello, err);
    pthread_mutex_lock(&self->lock);
    const char *token = *self->token ? self->token : NULL;
    emlio_status rc = emlio_answer_hello(hello, token, open, err);
    if (rc == EMLIO_OK && token && hello->tls == EMLIO_TOKEN_TLS_REQUIRED &&
        emlio_tls_stage_of(t) == EMLIO_TLS_NONE) {
        emlio_address daemon = emlio_transport_peer(t);
        rc = secure_by_token(self, t, daemon.host, err);
    }
    pthread_mutex_unlock(&self->lock);
    return rc;
}
