#include "push/auth.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/config_file.h"
#include "base/sha256.h"
#include "base/strvec.h"
#include "base/text.h"
#include "base/util.h"
#include "push/zeromq.h"

enum {
    KEY_BYTES = 32
};

const char *const emlio_mechanism_names[] = {"PLAIN", "CURVE", "NULL", NULL};

#define AT(member) EMLIO_OPTION_AT(emlio_push_auth, member)
const emlio_option emlio_push_auth_option_table[] = {
    {"token", EMLIO_OPTION_TEXT, AT(token), .unset = "$EMLIO_TOKEN",
     .help = "the secret that both ends share"},
    {"allow_anonymous", EMLIO_OPTION_BOOL, AT(anonymous),
     .help = "accept the other end without a token, whoever it is"},
    {"plaintext", EMLIO_OPTION_BOOL, AT(plaintext), .unset = "$EMLIO_PLAINTEXT",
     .help = "do not encrypt, if the other end allows that too"},
    {0}};

static void derive(emlio_span token, const char *purpose, char text[EMLIO_PUSH_KEY_TEXT])
{
    uint8_t key[EMLIO_SHA256_SIZE];
    emlio_hmac_sha256(token, emlio_span_of(purpose), key);
    emlio_zmq.z85_encode(text, key, sizeof key);
}

static emlio_status derive_all(emlio_push_auth *auth, const char *token, emlio_error *err)
{
    emlio_span word = emlio_span_of(token);
    if (!(auth->has_token = word.size > 0))
        return EMLIO_OK;
    emlio_status rc = emlio_zmq_load(err);
    if (rc != EMLIO_OK)
        return rc;
    derive(word, "emlio push key", auth->secret_key);
    derive(word, "emlio push password", auth->password);
    if (emlio_zmq.curve_public(auth->public_key, auth->secret_key) != 0)
        return emlio_fail(err, EMLIO_EINVAL, "a token needs a libzmq that was built with CURVE");
    return EMLIO_OK;
}

emlio_status emlio_push_auth_derive_keys(emlio_push_auth *auth, emlio_error *err)
{
    char *copy = strdup(auth->token ? auth->token : emlio_text_variable("EMLIO_TOKEN", ""));
    if (!copy)
        return emlio_fail_memory(err);
    emlio_blank_invisibles(copy);
    emlio_status rc = derive_all(auth, emlio_text_trim(copy), err);
    free(copy);
    return rc;
}

bool emlio_push_auth_has(const emlio_push_auth *auth, emlio_mechanism mechanism)
{
    if (mechanism == EMLIO_MECHANISM_PLAIN)
        return auth->has_token && auth->plaintext;
    return mechanism == EMLIO_MECHANISM_NULL ||
           (mechanism == EMLIO_MECHANISM_CURVE && auth->has_token);
}

static bool set_text(void *socket, int option, const char *text)
{
    return emlio_zmq.setsockopt(socket, option, text, strlen(text)) == 0;
}

static bool apply(const emlio_push_auth *auth, emlio_mechanism mechanism, bool receiving,
                  void *socket)
{
    if (mechanism == EMLIO_MECHANISM_NULL)
        return true;
    if (mechanism == EMLIO_MECHANISM_PLAIN && receiving)
        return emlio_zmq_set(socket, ZMQ_PLAIN_SERVER, 1);
    if (mechanism == EMLIO_MECHANISM_PLAIN)
        return set_text(socket, ZMQ_PLAIN_USERNAME, EMLIO_PUSH_USER) &&
               set_text(socket, ZMQ_PLAIN_PASSWORD, auth->password);
    return set_text(socket, ZMQ_CURVE_SECRETKEY, auth->secret_key) &&
           set_text(socket, ZMQ_CURVE_PUBLICKEY, auth->public_key) &&
           (receiving ? emlio_zmq_set(socket, ZMQ_CURVE_SERVER, 1)
                      : set_text(socket, ZMQ_CURVE_SERVERKEY, auth->public_key));
}

emlio_status emlio_push_auth_apply(const emlio_push_auth *auth, emlio_mechanism mechanism,
                                   bool receiving, void *socket, emlio_error *err)
{
    if (apply(auth, mechanism, receiving, socket))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESOURCE, "cannot use ZeroMQ's %s mechanism: %s",
                      emlio_mechanism_names[mechanism], emlio_zmq.strerror(errno));
}

/* Whether a sender's public key, or its password, comes from our token. */
static bool accepts(const emlio_push_auth *auth, emlio_mechanism mechanism, emlio_span credential)
{
    uint8_t key[KEY_BYTES];
    emlio_span expected = emlio_span_of(auth->password);
    if (mechanism == EMLIO_MECHANISM_CURVE)
        expected = (emlio_span){emlio_zmq.z85_decode(key, auth->public_key), sizeof key};
    return auth->has_token && expected.data && credential.size == expected.size &&
           CRYPTO_memcmp(credential.data, expected.data, expected.size) == 0;
}

/* A ZAP request's frames. Its last is the key or the password. */
enum {
    REQUEST_ID = 1,
    MECHANISM = 5,
    MAX_FRAMES = 8,
    MAX_FRAME = 255
};

typedef struct zap_frame {
    char text[MAX_FRAME + 1];
    size_t size;
} zap_frame;

emlio_status emlio_zap_open(void *context, void **socket, emlio_error *err)
{
    *socket = emlio_zmq.socket(context, ZMQ_REP);
    if (*socket && emlio_zmq_set(*socket, ZMQ_LINGER, 0) &&
        emlio_zmq.bind(*socket, "inproc://zeromq.zap.01") == 0)
        return EMLIO_OK;
    return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot make a ZeroMQ socket");
}

/* Returns how many there are, or 0 if there is no request after all. */
static size_t read_request(void *socket, zap_frame frames[MAX_FRAMES])
{
    size_t count = 0;
    for (int more = 1; more;) {
        count = EMLIO_MIN(count + 1, MAX_FRAMES);
        zap_frame *next = &frames[count - 1];
        int size = emlio_zmq.recv(socket, next->text, MAX_FRAME, ZMQ_DONTWAIT);
        if (size < 0 ||
            emlio_zmq.getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more}) != 0)
            return 0;
        next->size = EMLIO_MIN((size_t)size, MAX_FRAME);
    }
    return count;
}

void emlio_zap_answer(void *socket, const emlio_push_auth *auth)
{
    zap_frame frames[MAX_FRAMES] = {0};
    size_t count = read_request(socket, frames);
    if (count == 0)
        return;
    ptrdiff_t mechanism =
        emlio_names_find(emlio_names_of(emlio_mechanism_names), frames[MECHANISM].text);
    const zap_frame *id = &frames[REQUEST_ID], *last = &frames[count - 1];
    bool admitted =
        mechanism >= 0 && accepts(auth, (emlio_mechanism)mechanism,
                                  (emlio_span){(const uint8_t *)last->text, last->size});
    /* The last three are the status's text, a user and metadata. */
    const emlio_span none = emlio_span_of("");
    const emlio_span reply[] = {emlio_span_of("1.0"),
                                {(const uint8_t *)id->text, id->size},
                                emlio_span_of(admitted ? "200" : "400"),
                                none,
                                none,
                                none};
    for (size_t i = 0; i < EMLIO_COUNT(reply); i++)
        emlio_zmq.send(socket, reply[i].data, reply[i].size,
                       i + 1 < EMLIO_COUNT(reply) ? ZMQ_SNDMORE : 0);
}
