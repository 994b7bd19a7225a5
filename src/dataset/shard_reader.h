/* Reads a shard's files for what is remembered about them: their index, checksums and identity. */
#ifndef EMLIO_DATASET_SHARD_READER_H
#define EMLIO_DATASET_SHARD_READER_H

#include "base/parallel_for.h"
#include "dataset/shard_file.h"

/* An open file with a buffered reader over it. */
typedef struct emlio_shard_reader {
    emlio_reader buffered;
    emlio_object *object;
    uint64_t version;
    emlio_parallel *run; /* may be NULL */
} emlio_shard_reader;

/* EMLIO_EDATA if the file is gone or forbidden. The reader must stay where it is. */
emlio_status emlio_shard_reader_open(emlio_shard_reader *reader, const emlio_store *store,
                                     const char *path, const emlio_stat *stat, emlio_parallel *run,
                                     emlio_error *err);

/* Call this before reading what will be remembered. Later writes then change the file's stamp. */
void emlio_object_settle(const emlio_object *object);

/* Fails unless all that was read came from the version that was opened. */
emlio_status emlio_shard_reader_check(emlio_shard_reader *reader, emlio_error *err);

void emlio_shard_reader_close(emlio_shard_reader *reader);

/* Reads the first `max` bytes of a file that has as many, and puts a NUL after them. A file that
 * cannot be opened gives none. */
emlio_status emlio_peek_file(const emlio_store *store, const char *root, const char *name,
                             size_t max, const emlio_watch *watch, emlio_bytes *head,
                             emlio_error *err);

enum {
    EMLIO_MAX_SEGMENTS = 128 /* in one call */
};

typedef struct emlio_segment {
    emlio_member member; /* it says which file this lies in, if the shard is a folder */
    uint64_t offset;
    size_t size;
    uint8_t *into;
    bool read; /* the result; false if the file has changed, gone or cannot be read */
} emlio_segment;

/* Only bytes of the files as they were listed count as read. `object` is NULL, or the open file of
 * a shard that is one; its state is then the caller's to judge. */
emlio_status emlio_segments_read(const emlio_shard_file *file, emlio_object *object,
                                 emlio_segment *segments, size_t count, const emlio_watch *watch,
                                 emlio_error *err);

#endif
