/* One file of the disk tier. Its size is fixed when it is made. Payloads fill it from the start,
 * and rows that describe them from the end, with a row of zeros between. A row is written after
 * its payload, and each has a checksum, so whatever is cut short or damaged is merely absent. One
 * process writes it, and any may read meanwhile. */
#ifndef EMLIO_CACHE_SLAB_H
#define EMLIO_CACHE_SLAB_H

#include "cache/entry.h"
#include "emlio.h"

enum {
    EMLIO_SLAB_ROW = 40,
    /* A row for the entry, one that seals the slab, and the zeros. */
    EMLIO_SLAB_OVERHEAD = 3 * EMLIO_SLAB_ROW
};

/* How far a slab has been read or written. Begin with zeros, and `size`. */
typedef struct emlio_slab {
    uint64_t size, filled;
    uint32_t rows;
    bool sealed; /* nothing more will be added */
} emlio_slab;

typedef struct emlio_slab_row {
    emlio_cache_key key;
    uint64_t note;
    uint32_t offset, size, crc;
    uint32_t number;
} emlio_slab_row;

typedef void emlio_slab_visitor(void *context, const emlio_slab_row *row);

/* Visits the rows that have been added since. */
void emlio_slab_scan(emlio_slab *slab, int fd, emlio_slab_visitor *visit, void *context);

bool emlio_slab_fits(const emlio_slab *slab, uint64_t size);

/* The entry must fit. False, with errno set, if it cannot be written. */
bool emlio_slab_append(emlio_slab *slab, int fd, emlio_cache_key key,
                       const emlio_cache_entry *entry);
void emlio_slab_seal(emlio_slab *slab, int fd);

/* False unless the row is valid, and the key's. */
bool emlio_slab_find(int fd, uint64_t slab_size, uint32_t number, emlio_cache_key key,
                     emlio_slab_row *row);

/* EMLIO_EDATA unless the bytes pass their checksum. */
emlio_status emlio_slab_read(int fd, const emlio_slab_row *row, emlio_buffer_pool *pool,
                             emlio_cache_entry *entry);

/* Reads a range of the payload, unchecked. */
bool emlio_slab_peek(int fd, const emlio_slab_row *row, uint32_t offset, uint32_t size,
                     uint8_t *into);

/* No later scan will find the row. Any process may do this. */
void emlio_slab_invalidate(int fd, uint64_t slab_size, uint32_t number);

#endif
