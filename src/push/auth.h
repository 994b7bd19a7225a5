/* Who may be at the other end of a push connection, and the keys that a token stands for
 * (docs/reference/push.md). Any thread, once it is made. */
#ifndef EMLIO_PUSH_AUTH_H
#define EMLIO_PUSH_AUTH_H

#include "base/bytes.h"
#include "base/options.h"

/* ZeroMQ's security mechanisms, in the order in which a sender tries them. */
typedef enum emlio_mechanism {
    EMLIO_MECHANISM_PLAIN, /* shows a password, and does not encrypt */
    EMLIO_MECHANISM_CURVE,
    EMLIO_MECHANISM_NULL,
    EMLIO_MECHANISMS
} emlio_mechanism;

/* As ZMTP spells them. */
extern const char *const emlio_mechanism_names[];

/* What carries a message of that size: CURVE adds a name, a nonce, a tag and flags. */
static inline size_t emlio_mechanism_frame_size(emlio_mechanism mechanism, size_t size)
{
    return size + (mechanism == EMLIO_MECHANISM_CURVE ? 8 + 8 + 16 + 1 : 0);
}

#define EMLIO_PUSH_USER "emlio"
enum {
    EMLIO_PUSH_KEY_TEXT = 41 /* in Z85, with its NUL */
};

typedef struct emlio_push_auth {
    const char *token; /* as it was given, or NULL; borrowed until the keys are derived */
    bool has_token, anonymous, plaintext;
    /* Both ends have the same pair of keys. */
    char secret_key[EMLIO_PUSH_KEY_TEXT], public_key[EMLIO_PUSH_KEY_TEXT],
        password[EMLIO_PUSH_KEY_TEXT];
} emlio_push_auth;

/* The options of an emlio_push_auth, and of the two calls that have those as a group. */
extern const emlio_option emlio_push_auth_option_table[], emlio_push_option_table[],
    emlio_receiver_option_table[];

/* Derives the keys from `token`, or without one from $EMLIO_TOKEN. Blanks around a token are
 * dropped, and an empty one is none. */
emlio_status emlio_push_auth_derive_keys(emlio_push_auth *auth, emlio_error *err);

/* Whether this end has what the mechanism needs, and allows it. NULL depends on the peer. */
bool emlio_push_auth_has(const emlio_push_auth *auth, emlio_mechanism mechanism);

/* Before the socket connects. `receiving` makes it the mechanism's server. */
emlio_status emlio_push_auth_apply(const emlio_push_auth *auth, emlio_mechanism mechanism,
                                   bool receiving, void *socket, emlio_error *err);

/* The handler of ZAP (ZeroMQ's RFC 27), which a context asks whether a sender's credentials are
 * right. Without one, CURVE admits any key. `*socket` is yours to close, on failure too, unless it
 * is NULL. */
emlio_status emlio_zap_open(void *context, void **socket, emlio_error *err);

/* Answers one request. Call it when the socket is readable. */
void emlio_zap_answer(void *socket, const emlio_push_auth *auth);

#endif
