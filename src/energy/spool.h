/* Lines on disk that wait for one database. Every sink to that database, in any process, adds to
 * the same spool and takes from it. One thread at a time for each handle. */
#ifndef EMLIO_ENERGY_SPOOL_H
#define EMLIO_ENERGY_SPOOL_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/util.h"

/* The most that is added or claimed at once: about 5,000 lines, and what nginx lets through. */
#define EMLIO_SPOOL_MAX_SEGMENT EMLIO_MIB

typedef struct emlio_spool emlio_spool;

typedef struct emlio_spool_size {
    uint64_t lines, bytes;
} emlio_spool_size;

/* A `folder` that was chosen must be writable. With NULL it is in the index folder, and is made
 * when it is first needed. */
emlio_status emlio_spool_open(const char *folder, const char *database, emlio_spool **spool,
                              emlio_error *err);

/* Nothing is claimed. Accepts NULL. */
void emlio_spool_close(emlio_spool *spool);

/* Of all that is in it, claimed or not. */
emlio_spool_size emlio_spool_measure(emlio_spool *spool);

/* Adds all of these whole lines, or none. */
emlio_status emlio_spool_add(emlio_spool *spool, emlio_span lines, emlio_error *err);

/* The oldest lines that no other sink is busy with; false if there are none. They stay on disk,
 * and valid, until the release. Lines may be added meanwhile. */
bool emlio_spool_claim(emlio_spool *spool, emlio_span *lines);

/* Removes the first `consumed` bytes of the claim. Returns how many of its lines a crash had
 * destroyed, which it does once. */
uint64_t emlio_spool_release(emlio_spool *spool, size_t consumed);

#endif
