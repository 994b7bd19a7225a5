/* These are OpenSSL's older calls, which take no memory. Its newer ones set the whole library up at
 * their first use, and crash if an allocation fails there. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "base/sha256.h"

#include <openssl/sha.h>

static void hash_two(emlio_span first, emlio_span second, uint8_t digest[EMLIO_SHA256_SIZE])
{
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, first.data, first.size);
    SHA256_Update(&context, second.data, second.size);
    SHA256_Final(digest, &context);
}

void emlio_sha256(emlio_span text, uint8_t digest[EMLIO_SHA256_SIZE])
{
    hash_two(text, (emlio_span){0}, digest);
}

/* RFC 2104. */
void emlio_hmac_sha256(emlio_span key, emlio_span text, uint8_t digest[EMLIO_SHA256_SIZE])
{
    uint8_t inner[SHA256_CBLOCK] = {0}, outer[SHA256_CBLOCK];
    if (key.size > sizeof inner)
        emlio_sha256(key, inner);
    else
        memcpy(inner, key.data, key.size);
    for (size_t i = 0; i < sizeof inner; i++) {
        outer[i] = inner[i] ^ 0x5c;
        inner[i] ^= 0x36;
    }
    hash_two((emlio_span){inner, sizeof inner}, text, digest);
    hash_two((emlio_span){outer, sizeof outer}, (emlio_span){digest, EMLIO_SHA256_SIZE}, digest);
}
