#include "wire/credentials.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct emlio_credentials {
    atomic_uint references;
    pthread_mutex_t lock;
    char *token;
    emlio_tls *tls;
};

/* A token has no blanks, but one that was read from a file often comes with its line ending. */
static char *copy_trimmed(const char *token)
{
    static const char blanks[] = " \t\r\n";
    token += strspn(token, blanks);
    size_t length = strlen(token);
    while (length > 0 && strchr(blanks, token[length - 1]))
        length--;
    return strndup(token, length);
}

bool emlio_credentials_renew(emlio_credentials *credentials, const char *token, emlio_tls *tls)
{
    char *copy = copy_trimmed(token ? token : "");
    if (!copy)
        return false;
    pthread_mutex_lock(&credentials->lock);
    free(credentials->token);
    credentials->token = copy;
    emlio_tls *old = credentials->tls;
    credentials->tls = emlio_tls_retain(tls);
    pthread_mutex_unlock(&credentials->lock);
    emlio_tls_release(old);
    return true;
}

emlio_credentials *emlio_credentials_new(const char *token, emlio_tls *tls)
{
    emlio_credentials *credentials = malloc(sizeof *credentials);
    if (!credentials)
        return NULL;
    *credentials = (emlio_credentials){1, .lock = PTHREAD_MUTEX_INITIALIZER};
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
    free(credentials->token);
    pthread_mutex_destroy(&credentials->lock);
    free(credentials);
}

emlio_status emlio_credentials_secure(emlio_credentials *credentials, emlio_channel *channel,
                                      const char *host, emlio_error *err)
{
    pthread_mutex_lock(&credentials->lock);
    emlio_tls *tls = emlio_tls_retain(credentials->tls);
    pthread_mutex_unlock(&credentials->lock);
    emlio_status rc = tls ? emlio_channel_secure(channel, tls, host, err) : EMLIO_OK;
    emlio_tls_release(tls);
    return rc;
}

emlio_status emlio_credentials_answer(emlio_credentials *credentials, const emlio_hello *hello,
                                      emlio_open *open, emlio_error *err)
{
    pthread_mutex_lock(&credentials->lock);
    const char *token = *credentials->token ? credentials->token : NULL;
    emlio_status rc = emlio_answer_hello(hello, token, open, err);
    pthread_mutex_unlock(&credentials->lock);
    return rc;
}
