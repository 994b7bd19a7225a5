/* Which daemons of a cluster own a block. A block hashes to a slot, and each daemon draws a
 * score for each slot from its own address: the highest owns it, and the next ones hold its copies.
 * So a daemon that comes or goes moves only its own share. Daemons and clients must agree on all of
 * this, so none of it may change (docs/internals/protocol.md). */
#ifndef EMLIO_PLAN_RENDEZVOUS_HASH_H
#define EMLIO_PLAN_RENDEZVOUS_HASH_H

#include <string.h>

#include "base/hash.h"
#include "base/util.h"

/* Block i of a file is its bytes from i times this. */
#define EMLIO_BLOCK_SIZE EMLIO_MIB

/* `name` is the file's, within its dataset. */
static inline uint16_t emlio_block_slot(const char *name, uint64_t block)
{
    return (uint16_t)emlio_hash_number(emlio_hash_bytes(0, name, strlen(name)), block);
}

/* `address` is as the cluster lists it. */
static inline uint64_t emlio_member_seed(const char *address)
{
    return emlio_hash_bytes(0, address, strlen(address));
}

/* Never 0. */
static inline uint64_t emlio_member_score(uint64_t seed, uint16_t slot)
{
    return emlio_hash_number(seed, slot) | 1;
}

#endif
