/* A store whose files are in memory, with a gate before each kind of call. Any thread.
 *
 * Paths are taken as they are, and a folder exists as long as a file lies below it. */
#ifndef EMLIO_TEST_FAKES_STORE_H
#define EMLIO_TEST_FAKES_STORE_H

#include "base/vec.h"
#include "store/registry.h"
#include "support/fakes/gate.h"

typedef struct fake_file {
    char *path;
    uint8_t *data;
    size_t size;
    uint64_t version;
} fake_file;

typedef struct fake_store {
    /* Its capabilities are those of a store on a network. A test may change them before use. */
    emlio_store base;
    fake_gate stats, lists, opens, restats, reads;
    _Atomic uint64_t ranges_read, bytes_read, open_objects;

    pthread_mutex_t lock; /* guards the rest */
    EMLIO_VEC(fake_file) files;
    uint64_t versions;
} fake_store;

/* emlio_store_release on `base` frees it. */
fake_store *fake_store_new(void);

/* Makes or replaces a file, which gets a new version. Copies both the path and the bytes. */
void fake_store_put(fake_store *store, const char *path, const void *data, size_t size);
/* The same for `size` bytes of fake_byte(seed, offset). */
void fake_store_put_pattern(fake_store *store, const char *path, size_t size, uint64_t seed);
void fake_store_remove(fake_store *store, const char *path);

uint8_t fake_byte(uint64_t seed, uint64_t offset);

/* A registry's row that leads fake:// to this store, whose paths are then the whole URLs. */
emlio_store_scheme fake_store_scheme(fake_store *store);

#endif
