#include "server/auth.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/watch.h"
#include "cluster/cache_node.h"
#include "server/acl.h"

/* A client with TLS speaks first and at once. One without waits for us. */
#define TLS_START_TIMEOUT (750 * EMLIO_MS)
/* Whoever records a handshake can try guesses offline. A heading in the file would be this weak. */
#define MIN_SAFE_TOKEN 16

/* What the files held. Each may be NULL. */
typedef struct secrets {
    emlio_acl *acl;
    emlio_tls *server_tls, *peer_tls;
    emlio_tls *token_tls; /* made when it is first needed, since that takes milliseconds */
} secrets;

struct emlio_auth {
    emlio_auth_files files;
    bool needs_token, has_tls, has_peers;
    emlio_address cluster; /* its host is empty unless the peers are one name */
    emlio_names datasets;
    const emlio_watch *log;
    atomic_uint generation;
    atomic_bool plaintext;

    pthread_mutex_t lock;
    secrets secrets;
    emlio_credentials *credentials[];
};

static void free_secrets(secrets *k)
{
    emlio_acl_free(k->acl);
    emlio_tls_release(k->server_tls);
    emlio_tls_release(k->peer_tls);
    emlio_tls_release(k->token_tls);
}

static emlio_status load_tokens(const emlio_auth *auth, emlio_acl **acl, emlio_error *err)
{
    if (emlio_names_find(auth->datasets, "admin") >= 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "with a token file, 'admin' cannot name a dataset: the line "
                          "`TOKEN admin` grants every dataset");
    emlio_status rc = emlio_acl_load(auth->files.tokens, acl, err);
    size_t weak = 0;
    for (size_t i = 0; rc == EMLIO_OK && i < emlio_acl_tokens(*acl).count; i++)
        weak += strlen(emlio_acl_tokens(*acl).items[i]) < MIN_SAFE_TOKEN;
    if (weak > 0)
        emlio_watch_log(auth->log, EMLIO_EVENT_WARNING,
                        "token file %s: %zu of its tokens could be guessed: make long ones with "
                        "`openssl rand -hex 32`, and begin comments with #",
                        auth->files.tokens, weak);
    return rc;
}

static emlio_status load_certificate(const emlio_auth *auth, secrets *k, emlio_error *err)
{
    emlio_status rc =
        emlio_tls_for_server(auth->files.certificate, auth->files.key, &k->server_tls, err);
    if (rc == EMLIO_OK && emlio_tls_expiry(k->server_tls) < time(NULL))
        emlio_watch_log(auth->log, EMLIO_EVENT_WARNING,
                        "certificate %s has expired, so clients will refuse it",
                        auth->files.certificate);
    emlio_tls_verify verify = {
        .ca_file = auth->files.authorities, .own = k->server_tls, .cluster = auth->cluster.host};
    return rc == EMLIO_OK && auth->has_peers
               ? emlio_tls_for_client(&verify, auth->log, &k->peer_tls, err)
               : rc;
}

emlio_status emlio_auth_reload(emlio_auth *auth, emlio_error *err)
{
    secrets fresh = {0};
    emlio_status rc = auth->files.tokens ? load_tokens(auth, &fresh.acl, err) : EMLIO_OK;
    if (rc == EMLIO_OK && auth->files.certificate)
        rc = load_certificate(auth, &fresh, err);
    pthread_mutex_lock(&auth->lock);
    for (size_t i = 0; rc == EMLIO_OK && i < auth->datasets.count; i++) {
        const char *token = emlio_acl_token(fresh.acl, auth->datasets.items[i], false);
        if (!emlio_credentials_renew(auth->credentials[i], token, fresh.peer_tls))
            rc = emlio_fail_memory(err);
    }
    secrets unused = rc == EMLIO_OK ? auth->secrets : fresh;
    if (rc == EMLIO_OK) {
        auth->secrets = fresh;
        atomic_fetch_add(&auth->generation, 1);
    }
    pthread_mutex_unlock(&auth->lock);
    free_secrets(&unused);
    return rc;
}

static emlio_auth *new_auth(emlio_names datasets)
{
    emlio_auth *auth = calloc(1, sizeof *auth + datasets.count * sizeof(emlio_credentials *));
    if (auth)
        *auth = (emlio_auth){.datasets = datasets, .lock = PTHREAD_MUTEX_INITIALIZER};
    return auth;
}

emlio_status emlio_auth_new(const emlio_auth_files *files, const char *peers, emlio_names datasets,
                            const emlio_watch *log, emlio_auth **out, emlio_error *err)
{
    emlio_auth *auth = new_auth(datasets);
    if (!auth)
        return emlio_fail_memory(err);
    auth->files = *files;
    auth->log = log;
    auth->needs_token = files->tokens != NULL;
    auth->has_tls = files->certificate != NULL;
    auth->has_peers = peers != NULL;
    if (peers && emlio_peers_is_dns_name(peers))
        emlio_address_parse(emlio_span_of(peers), &auth->cluster, NULL);
    bool made = true;
    for (size_t i = 0; made && i < datasets.count; i++)
        made = (auth->credentials[i] = emlio_credentials_new(NULL, NULL)) != NULL;
    emlio_status rc = made ? emlio_auth_reload(auth, err) : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_auth_free(auth);
        return rc;
    }
    *out = auth;
    return EMLIO_OK;
}

emlio_auth *emlio_auth_for_token(const char *token, emlio_tls *tls, emlio_names datasets)
{
    emlio_auth *auth = new_auth(datasets);
    if (!auth)
        return NULL;
    auth->needs_token = true;
    auth->has_tls = tls != NULL;
    auth->secrets =
        (secrets){.acl = emlio_acl_for_token(token), .server_tls = emlio_tls_retain(tls)};
    if (auth->secrets.acl)
        return auth;
    emlio_auth_free(auth);
    return NULL;
}

void emlio_auth_free(emlio_auth *auth)
{
    if (!auth)
        return;
    for (size_t i = 0; i < auth->datasets.count; i++)
        emlio_credentials_release(auth->credentials[i]);
    free_secrets(&auth->secrets);
    pthread_mutex_destroy(&auth->lock);
    free(auth);
}

emlio_tls *emlio_auth_tls(emlio_auth *auth)
{
    pthread_mutex_lock(&auth->lock);
    emlio_tls *tls = emlio_tls_retain(auth->secrets.server_tls);
    pthread_mutex_unlock(&auth->lock);
    return tls;
}

void emlio_auth_allow_plaintext(emlio_auth *auth, bool allowed)
{
    atomic_store(&auth->plaintext, allowed);
    for (size_t i = 0; i < auth->datasets.count && auth->credentials[i]; i++)
        emlio_credentials_allow_plaintext(auth->credentials[i], allowed);
}

/* The context whose keys are its present tokens. It is yours to release. */
static emlio_status token_tls(emlio_auth *auth, emlio_tls **tls, emlio_error *err)
{
    pthread_mutex_lock(&auth->lock);
    secrets *k = &auth->secrets;
    emlio_status rc = k->token_tls
                          ? EMLIO_OK
                          : emlio_tls_for_tokens(emlio_acl_tokens(k->acl), &k->token_tls, err);
    *tls = emlio_tls_retain(k->token_tls);
    pthread_mutex_unlock(&auth->lock);
    return rc;
}

emlio_status emlio_auth_test_token_tls(emlio_auth *auth, emlio_error *err)
{
    emlio_tls *tls;
    emlio_status rc = token_tls(auth, &tls, err);
    if (rc == EMLIO_OK)
        rc = emlio_tls_self_test(tls, err);
    emlio_tls_release(tls);
    return rc;
}

bool emlio_auth_greet(emlio_auth *auth, emlio_channel *channel, emlio_auth_state *state)
{
    emlio_hello hello = {.oldest = EMLIO_PROTOCOL,
                         .newest = EMLIO_PROTOCOL,
                         .needs_token = auth->needs_token,
                         .clock = (uint64_t)emlio_read_clock(CLOCK_REALTIME),
                         .calls = true,
                         .stats = true};
    if (getrandom(hello.nonce, sizeof hello.nonce, 0) != sizeof hello.nonce)
        return false;
    memcpy(state->nonce, hello.nonce, sizeof hello.nonce);
    if (auth->needs_token && !auth->has_tls) {
        state->may_start_tls = true;
        state->needs_tls = !atomic_load(&auth->plaintext) &&
                           !emlio_transport_is_loopback(channel->transport, true);
        hello.tls = state->needs_tls ? EMLIO_TOKEN_TLS_REQUIRED : EMLIO_TOKEN_TLS_OPTIONAL;
    }
    emlio_write_hello(&channel->out, &hello);
    /* It has to be gone before such TLS can begin, and a new socket has room. */
    if (state->may_start_tls)
        return emlio_channel_flush(channel, NULL) == EMLIO_OK && channel->out.size == 0;
    emlio_tls *tls = emlio_auth_tls(auth);
    bool started = !tls || emlio_tls_start(channel->transport, tls, NULL, NULL) == EMLIO_OK;
    emlio_tls_release(tls);
    return started;
}

emlio_status emlio_auth_accept_tls(emlio_auth *auth, emlio_channel *channel,
                                   emlio_auth_state *state, emlio_error *err)
{
    bool asked;
    if (!state->may_start_tls || !emlio_tls_detect(channel->transport, &asked))
        return EMLIO_OK;
    state->may_start_tls = false;
    if (!asked)
        return EMLIO_OK;
    emlio_tls *tls;
    emlio_status rc = token_tls(auth, &tls, err);
    if (rc == EMLIO_OK)
        rc = emlio_tls_start(channel->transport, tls, NULL, err);
    emlio_tls_release(tls);
    return rc;
}

emlio_status emlio_auth_check_tls(const emlio_channel *channel, const emlio_auth_state *state,
                                  emlio_error *err)
{
    if (!state->needs_tls || emlio_tls_stage_of(channel->transport) != EMLIO_TLS_NONE)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EAUTH,
                      "beyond loopback the daemon takes a token only with TLS: upgrade this "
                      "client, or start the daemon with --plaintext");
}

emlio_status emlio_auth_check_silence(const emlio_channel *channel, int64_t waited,
                                      emlio_error *err)
{
    /* In a crowd, a tick can come before the event that announces the client's first bytes. */
    if (waited < TLS_START_TIMEOUT || emlio_tls_stage_of(channel->transport) != EMLIO_TLS_WAITING ||
        emlio_tls_detect(channel->transport, &(bool){false}))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EAUTH, "the daemon takes only TLS: write emlios://");
}

emlio_status emlio_auth_check(emlio_auth *auth, const emlio_channel *channel,
                              emlio_auth_state *state, const emlio_open *open, emlio_error *err)
{
    /* Otherwise the holder of one token could pass on a proof that was got from another's. */
    const char *key = emlio_tls_token(channel->transport);
    if (key) {
        uint8_t proof[EMLIO_PROOF_SIZE];
        emlio_make_proof(key, state->nonce, open->dataset, proof);
        if (CRYPTO_memcmp(proof, open->proof, sizeof proof) != 0)
            return emlio_fail(err, EMLIO_EAUTH,
                              "the proof is not of the token that TLS began with");
    }
    emlio_strvec_free(&state->datasets);
    pthread_mutex_lock(&auth->lock);
    state->generation = atomic_load(&auth->generation);
    emlio_status rc = emlio_acl_check(auth->secrets.acl, state->nonce, open, auth->datasets,
                                      &state->datasets, &state->admin, err);
    pthread_mutex_unlock(&auth->lock);
    return rc;
}

bool emlio_auth_is_stale(const emlio_auth *auth, const emlio_auth_state *state)
{
    return state->generation != atomic_load(&auth->generation);
}

emlio_credentials *emlio_auth_credentials(const emlio_auth *auth, size_t dataset)
{
    return auth->credentials[dataset];
}
