#include "server/auth.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/watch.h"
#include "cluster/membership.h"
#include "net/socket.h"
#include "server/acl.h"

/* What the files held. Each may be NULL. */
typedef struct keys {
    emlio_access *access;
    emlio_tls *shown, *trusted;
    emlio_tls *token_tls; /* made when it is first needed, since that takes milliseconds */
} keys;

struct emlio_gate {
    char *tokens, *certificate, *key, *authorities;
    bool needs_token, has_tls, has_peers;
    emlio_address cluster; /* its host is empty unless the peers are one name */
    emlio_names datasets;
    const emlio_watch *log;
    atomic_uint generation;
    atomic_bool plaintext;

    pthread_mutex_t lock;
    keys keys;
    emlio_credentials *credentials[];
};

static void free_keys(keys *k)
{
    emlio_access_free(k->access);
    emlio_tls_release(k->shown);
    emlio_tls_release(k->trusted);
    emlio_tls_release(k->token_tls);
}

static emlio_status load_tokens(const emlio_gate *gate, emlio_access **access, emlio_error *err)
{
    if (emlio_names_find(gate->datasets, "admin") >= 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "with a token file, 'admin' cannot name a dataset: the line "
                          "`TOKEN admin` grants every dataset");
    emlio_status rc = emlio_access_load(gate->tokens, access, err);
    size_t weak = rc == EMLIO_OK ? emlio_access_weak_tokens(*access) : 0;
    if (weak > 0)
        emlio_watch_log(gate->log, EMLIO_EVENT_WARNING,
                        "token file %s: %zu of its tokens could be guessed: make long ones with "
                        "`openssl rand -hex 32`, and begin comments with #",
                        gate->tokens, weak);
    return rc;
}

static emlio_status load_certificate(const emlio_gate *gate, keys *k, emlio_error *err)
{
    emlio_status rc = emlio_tls_showing(gate->certificate, gate->key, &k->shown, err);
    if (rc == EMLIO_OK && emlio_tls_expiry(k->shown) < time(NULL))
        emlio_watch_log(gate->log, EMLIO_EVENT_WARNING,
                        "certificate %s has expired, so clients will refuse it", gate->certificate);
    emlio_vetting vetting = {gate->authorities, k->shown, gate->cluster.host};
    return rc == EMLIO_OK && gate->has_peers
               ? emlio_tls_trusting(&vetting, gate->log, &k->trusted, err)
               : rc;
}

emlio_status emlio_gate_reload(emlio_gate *gate, emlio_error *err)
{
    keys fresh = {0};
    emlio_status rc = gate->tokens ? load_tokens(gate, &fresh.access, err) : EMLIO_OK;
    if (rc == EMLIO_OK && gate->certificate)
        rc = load_certificate(gate, &fresh, err);
    pthread_mutex_lock(&gate->lock);
    for (size_t i = 0; rc == EMLIO_OK && i < gate->datasets.count; i++) {
        const char *token = emlio_access_token(fresh.access, gate->datasets.items[i], false);
        if (!emlio_credentials_renew(gate->credentials[i], token, fresh.trusted))
            rc = emlio_fail_memory(err);
    }
    keys spent = rc == EMLIO_OK ? gate->keys : fresh;
    if (rc == EMLIO_OK) {
        gate->keys = fresh;
        atomic_fetch_add(&gate->generation, 1);
    }
    pthread_mutex_unlock(&gate->lock);
    free_keys(&spent);
    return rc;
}

static emlio_gate *new_gate(emlio_names datasets)
{
    emlio_gate *gate = calloc(1, sizeof *gate + datasets.count * sizeof(emlio_credentials *));
    if (gate) {
        gate->datasets = datasets;
        pthread_mutex_init(&gate->lock, NULL);
    }
    return gate;
}

static bool copy(char **to, const char *path)
{
    return !path || (*to = strdup(path));
}

emlio_status emlio_gate_new(const emlio_gate_files *files, const char *peers, emlio_names datasets,
                            const emlio_watch *log, emlio_gate **out, emlio_error *err)
{
    emlio_gate *gate = new_gate(datasets);
    if (!gate)
        return emlio_fail_memory(err);
    gate->log = log;
    gate->needs_token = files->tokens != NULL;
    gate->has_tls = files->certificate != NULL;
    gate->has_peers = peers != NULL;
    if (peers && emlio_membership_is_dynamic(peers))
        emlio_address_parse(emlio_span_of(peers), &gate->cluster, NULL);
    bool made = copy(&gate->tokens, files->tokens) &&
                copy(&gate->certificate, files->certificate) && copy(&gate->key, files->key) &&
                copy(&gate->authorities, files->authorities);
    for (size_t i = 0; made && i < datasets.count; i++)
        made = (gate->credentials[i] = emlio_credentials_new(NULL, NULL)) != NULL;
    emlio_status rc = made ? emlio_gate_reload(gate, err) : emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_gate_free(gate);
        return rc;
    }
    *out = gate;
    return EMLIO_OK;
}

emlio_gate *emlio_gate_for(const char *token, emlio_tls *tls, emlio_names datasets)
{
    emlio_gate *gate = new_gate(datasets);
    if (!gate)
        return NULL;
    gate->needs_token = true;
    gate->has_tls = tls != NULL;
    gate->keys = (keys){emlio_access_for(token), .shown = emlio_tls_retain(tls)};
    if (gate->keys.access)
        return gate;
    emlio_gate_free(gate);
    return NULL;
}

void emlio_gate_free(emlio_gate *gate)
{
    if (!gate)
        return;
    for (size_t i = 0; i < gate->datasets.count; i++)
        emlio_credentials_release(gate->credentials[i]);
    free_keys(&gate->keys);
    pthread_mutex_destroy(&gate->lock);
    free(gate->tokens);
    free(gate->certificate);
    free(gate->key);
    free(gate->authorities);
    free(gate);
}

unsigned emlio_gate_generation(const emlio_gate *gate)
{
    return atomic_load(&gate->generation);
}

bool emlio_gate_needs_token(const emlio_gate *gate)
{
    return gate->needs_token;
}

emlio_tls *emlio_gate_tls(emlio_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    emlio_tls *tls = emlio_tls_retain(gate->keys.shown);
    pthread_mutex_unlock(&gate->lock);
    return tls;
}

void emlio_gate_allow_plaintext(emlio_gate *gate, bool allowed)
{
    atomic_store(&gate->plaintext, allowed);
    for (size_t i = 0; i < gate->datasets.count && gate->credentials[i]; i++)
        emlio_credentials_allow_plaintext(gate->credentials[i], allowed);
}

emlio_token_tls emlio_gate_tls_policy(emlio_gate *gate, int fd)
{
    if (!gate->needs_token || gate->has_tls)
        return EMLIO_TOKEN_TLS_NONE;
    return atomic_load(&gate->plaintext) || emlio_socket_is_loopback(fd, true)
               ? EMLIO_TOKEN_TLS_OPTIONAL
               : EMLIO_TOKEN_TLS_REQUIRED;
}

emlio_status emlio_gate_token_tls(emlio_gate *gate, emlio_tls **tls, emlio_error *err)
{
    pthread_mutex_lock(&gate->lock);
    keys *k = &gate->keys;
    emlio_status rc =
        k->token_tls ? EMLIO_OK
                     : emlio_tls_for_tokens(emlio_access_tokens(k->access), &k->token_tls, err);
    *tls = emlio_tls_retain(k->token_tls);
    pthread_mutex_unlock(&gate->lock);
    return rc;
}

emlio_status emlio_gate_check(emlio_gate *gate, const uint8_t nonce[EMLIO_NONCE_SIZE],
                              const emlio_open *open, emlio_strings *granted, bool *admin,
                              emlio_error *err)
{
    pthread_mutex_lock(&gate->lock);
    emlio_status rc =
        emlio_access_check(gate->keys.access, nonce, open, gate->datasets, granted, admin, err);
    pthread_mutex_unlock(&gate->lock);
    return rc;
}

emlio_credentials *emlio_gate_credentials(const emlio_gate *gate, size_t dataset)
{
    return gate->credentials[dataset];
}
