/* Checksums and hashes. Their values are stored and sent, so none may change. */
#ifndef EMLIO_BASE_HASH_H
#define EMLIO_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

/* CRC32C of what `crc` covers (0 for nothing) followed by `data`. */
uint32_t emlio_crc32c(uint32_t crc, const void *data, size_t size);
/* The same for the CRC of gzip and zip. */
uint32_t emlio_crc32(uint32_t crc, const void *data, size_t size);

/* XXH3-64, seeded with the hash so far. */
uint64_t emlio_hash_bytes(uint64_t hash, const void *data, size_t size);

/* SplitMix64's finaliser: a bijection in which every input bit reaches every output bit. */
static inline uint64_t emlio_mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* Folds one number into a hash. The order of the numbers matters. */
static inline uint64_t emlio_hash_number(uint64_t hash, uint64_t number)
{
    return emlio_mix(emlio_mix(hash + 0x9e3779b97f4a7c15U) ^ number);
}

#endif
