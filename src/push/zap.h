/* The handler of ZAP (ZeroMQ's RFC 27), which a context asks whether a sender's credentials are
 * right. Without one, CURVE admits any key. One thread uses it. */
#ifndef EMLIO_PUSH_ZAP_H
#define EMLIO_PUSH_ZAP_H

#include "push/auth.h"

/* `*socket` is yours to close, on failure too, unless it is NULL. */
emlio_status emlio_zap_open(void *context, void **socket, emlio_error *err);

/* Answers one request. Call it when the socket is readable. */
void emlio_zap_answer(void *socket, const emlio_push_auth *access);

#endif
