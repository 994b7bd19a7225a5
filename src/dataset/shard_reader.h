/* An open file with a buffered over it, for indexing. */
#ifndef EMLIO_DATASET_SHARD_READER_H
#define EMLIO_DATASET_SHARD_READER_H

#include "base/parallel_for.h"
#include "format/buffered_reader.h"
#include "store/store.h"

typedef struct emlio_shard_reader {
    emlio_reader buffered;
    const emlio_store *store;
    emlio_object *object;
    uint64_t version;
    emlio_parallel *run; /* may be NULL */
} emlio_shard_reader;

/* EMLIO_EDATA if the file is gone or forbidden. The reader must stay where it is. */
emlio_status emlio_shard_reader_open(emlio_shard_reader *reader, const emlio_store *store,
                                     const char *path, const emlio_stat *stat, emlio_parallel *run,
                                     emlio_error *err);

/* Call one before reading what will be remembered. Later writes then change the file's stamp. */
void emlio_object_settle(const emlio_object *object);
void emlio_shard_reader_settle(const emlio_shard_reader *reader);

/* Fails unless all that was read came from the version that was opened. */
emlio_status emlio_shard_reader_check(emlio_shard_reader *reader, emlio_error *err);

void emlio_shard_reader_close(emlio_shard_reader *reader);

#endif
