/* SHA-256 and its HMAC. They cannot fail. */
#ifndef EMLIO_BASE_SHA256_H
#define EMLIO_BASE_SHA256_H

#include "base/bytes.h"

enum {
    EMLIO_SHA256_SIZE = 32
};

void emlio_sha256(emlio_span text, uint8_t digest[EMLIO_SHA256_SIZE]);

/* `digest` may lie in `key`. */
void emlio_hmac_sha256(emlio_span key, emlio_span text, uint8_t digest[EMLIO_SHA256_SIZE]);

#endif
