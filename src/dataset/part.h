/* A file or class folder that may be a shard, with its index once that is known. */
#ifndef EMLIO_DATASET_PART_H
#define EMLIO_DATASET_PART_H

#include <stdatomic.h>

#include "base/parallel.h"
#include "format/index.h"
#include "store/store.h"

typedef struct emlio_part {
    atomic_uint references; /* a daemon's old and new views of a dataset share unchanged parts */
    const emlio_store *store;
    char *root, *name;
    char *path;          /* absolute, so that a later chdir does no harm */
    emlio_stat stat;     /* a class folder's version and stamp cover all its files */
    emlio_format forced; /* from #format=, or EMLIO_FORMAT_UNKNOWN */
    bool named;          /* by the user, so it has to be a shard */
    bool unwanted;       /* a shard, but not in the format that was asked for */
    emlio_index index; /* its format is EMLIO_FORMAT_UNKNOWN until indexed, or if it is no shard */
    const char *what;  /* what it is instead */
} emlio_part;

/* NULL if memory runs out. */
emlio_part *emlio_part_new(const emlio_store *store, const char *root, const char *name,
                           const emlio_stat *stat);
emlio_part *emlio_part_retain(emlio_part *part);
void emlio_part_release(emlio_part *part);

/* Whether a file begins as a shard does. */
emlio_status emlio_part_recognise(emlio_part *part, bool *is_shard, emlio_error *err);

/* Reads a file and builds its index. For one that is no shard it sets `what`. */
emlio_status emlio_part_scan(emlio_part *part, emlio_parallel *run, emlio_error *err);

#endif
