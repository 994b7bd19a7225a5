#include "base/hash.h"

#include <isa-l/crc.h>
#include <xxhash.h>

#include "base/util.h"

uint32_t emlio_crc32c(uint32_t crc, const void *data, size_t size)
{
    crc = ~crc;
    for (size_t done = 0; done < size; done += EMLIO_GIB)
        crc =
            crc32_iscsi((unsigned char *)data + done, (int)EMLIO_MIN(size - done, EMLIO_GIB), crc);
    return ~crc;
}

uint32_t emlio_crc32(uint32_t crc, const void *data, size_t size)
{
    return crc32_gzip_refl(crc, data, size);
}

uint64_t emlio_hash_bytes(uint64_t hash, const void *data, size_t size)
{
    return XXH3_64bits_withSeed(data, size, hash);
}
