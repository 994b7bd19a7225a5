#include "push/auth.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/keyfile.h"
#include "base/sha256.h"
#include "base/text.h"
#include "push/zeromq.h"

enum {
    KEY_BYTES = 32
};

const char *const emlio_mechanism_names[] = {"PLAIN", "CURVE", "NULL", NULL};

static void derive(emlio_span token, const char *purpose, char text[EMLIO_PUSH_KEY_TEXT])
{
    uint8_t key[EMLIO_SHA256_SIZE];
    emlio_hmac_sha256(token, emlio_span_of(purpose), key);
    emlio_zmq.z85_encode(text, key, sizeof key);
}

static emlio_status derive_all(emlio_push_auth *access, const char *token, emlio_error *err)
{
    emlio_span word = emlio_span_of(token);
    if (!(access->has_token = word.size > 0))
        return EMLIO_OK;
    emlio_status rc = emlio_zmq_load(err);
    if (rc != EMLIO_OK)
        return rc;
    derive(word, "emlio push key", access->secret_key);
    derive(word, "emlio push password", access->password);
    if (emlio_zmq.curve_public(access->public_key, access->secret_key) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "a token needs a libzmq that was built with CURVE");
    return EMLIO_OK;
}

emlio_status emlio_push_auth_derive_keys(emlio_push_auth *access, emlio_error *err)
{
    char *copy = strdup(access->token ? access->token : emlio_text_variable("EMLIO_TOKEN", ""));
    if (!copy)
        return emlio_fail_memory(err);
    emlio_blank_invisibles(copy);
    emlio_status rc = derive_all(access, emlio_text_trim(copy), err);
    free(copy);
    return rc;
}

bool emlio_push_auth_has(const emlio_push_auth *access, emlio_mechanism mechanism)
{
    if (mechanism == EMLIO_MECHANISM_PLAIN)
        return access->has_token && access->plaintext;
    return mechanism == EMLIO_MECHANISM_NULL ||
           (mechanism == EMLIO_MECHANISM_CURVE && access->has_token);
}

static bool set_text(void *socket, int option, const char *text)
{
    return emlio_zmq.setsockopt(socket, option, text, strlen(text)) == 0;
}

static bool apply(const emlio_push_auth *access, emlio_mechanism mechanism, bool receiving,
                  void *socket)
{
    if (mechanism == EMLIO_MECHANISM_NULL)
        return true;
    if (mechanism == EMLIO_MECHANISM_PLAIN && receiving)
        return emlio_zmq_set(socket, ZMQ_PLAIN_SERVER, 1);
    if (mechanism == EMLIO_MECHANISM_PLAIN)
        return set_text(socket, ZMQ_PLAIN_USERNAME, EMLIO_PUSH_USER) &&
               set_text(socket, ZMQ_PLAIN_PASSWORD, access->password);
    return set_text(socket, ZMQ_CURVE_SECRETKEY, access->secret_key) &&
           set_text(socket, ZMQ_CURVE_PUBLICKEY, access->public_key) &&
           (receiving ? emlio_zmq_set(socket, ZMQ_CURVE_SERVER, 1)
                      : set_text(socket, ZMQ_CURVE_SERVERKEY, access->public_key));
}

emlio_status emlio_push_auth_apply(const emlio_push_auth *access, emlio_mechanism mechanism,
                                   bool receiving, void *socket, emlio_error *err)
{
    if (apply(access, mechanism, receiving, socket))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE, "cannot use ZeroMQ's %s mechanism: %s",
                      emlio_mechanism_names[mechanism], emlio_zmq.strerror(errno));
}

bool emlio_push_auth_accepts(const emlio_push_auth *access, emlio_mechanism mechanism,
                             emlio_span credential)
{
    uint8_t key[KEY_BYTES];
    emlio_span expected = emlio_span_of(access->password);
    if (mechanism == EMLIO_MECHANISM_CURVE)
        expected = (emlio_span){emlio_zmq.z85_decode(key, access->public_key), sizeof key};
    return access->has_token && expected.data && credential.size == expected.size &&
           CRYPTO_memcmp(credential.data, expected.data, expected.size) == 0;
}
