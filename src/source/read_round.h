/* Reads pieces of shards into samples, and checks them. A round hands all its ranges to the store
 * at once, so that one thread keeps many reads at the disk. */
#ifndef EMLIO_SOURCE_READ_ROUND_H
#define EMLIO_SOURCE_READ_ROUND_H

#include "dataset/checksums.h"
#include "source/sample_reader.h"

enum {
    EMLIO_ROUND_READS = 64
};

/* The payload of a sample, or a block, that a round fills. */
typedef struct emlio_round_read {
    emlio_sample *sample;
    emlio_shard_file *file;
    emlio_checksums *checksums; /* or NULL */
    emlio_span key;
    size_t first, end; /* its ranges */
} emlio_round_read;

/* What one of a round's ranges is read for. */
typedef struct emlio_range_use {
    const emlio_shard_file *file;
    emlio_piece piece;
    uint8_t *into;
    bool opened;  /* its object, rather than having it from the cache or an earlier range */
    bool widened; /* to the whole pages that the checksums are of */
} emlio_range_use;

/* It serves all the rounds of one request. */
typedef struct emlio_round {
    const emlio_catalog *catalog;
    emlio_fd_cache *fds;
    emlio_buffer_pool *pool;
    emlio_request *request;
    emlio_read_log *log;
    emlio_error *err;
    emlio_watch watch;
    size_t count, range_count, descriptors;
    emlio_buffer *pages;         /* what the widened ranges are read into */
    const emlio_object *current; /* its version was right after this round's reads */
    emlio_stat now;              /* and this was its state */
    emlio_error unreadable;      /* a store's own reason, as for an archived object */
    emlio_round_read reads[EMLIO_ROUND_READS];
    emlio_range ranges[EMLIO_ROUND_READS + EMLIO_MAX_PIECES];
    emlio_range_use uses[EMLIO_ROUND_READS + EMLIO_MAX_PIECES];
} emlio_round;

void emlio_round_begin(emlio_round *r, const emlio_catalog *catalog, emlio_fd_cache *fds,
                       emlio_buffer_pool *pool, emlio_request *request, emlio_read_log *log,
                       emlio_error *err);

/* Has the pieces read into the sample's data, one after the other, by the end of the round. A round
 * that is full finishes at once. */
emlio_status emlio_round_add(emlio_round *r, emlio_sample *sample, emlio_span key,
                             const emlio_piece *pieces, size_t count);
emlio_status emlio_round_finish(emlio_round *r);

/* Takes back the ranges from `first` on, and closes the files that were opened for them. */
void emlio_round_drop(emlio_round *r, size_t first);

/* Replaces the sample's buffer with one of its own. */
bool emlio_round_allocate(const emlio_round *r, emlio_sample *sample, size_t size);

emlio_status emlio_round_mark_damaged(const emlio_round *r, emlio_sample *sample, emlio_span key,
                                      const char *reason);

#endif
