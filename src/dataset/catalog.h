/* A dataset as it lay in its store at one moment: its manifest, and each shard's index. */
#ifndef EMLIO_DATASET_CATALOG_H
#define EMLIO_DATASET_CATALOG_H

#include "dataset/discover.h"

/* Constant once open. */
typedef struct emlio_catalog {
    emlio_manifest manifest;
    emlio_shard_files files; /* one for each shard of the manifest */
    char *index_dir;         /* or NULL */
} emlio_catalog;

typedef struct emlio_catalog_setup {
    const char *index_dir;       /* or NULL */
    int64_t timeout;             /* of remote stores */
    const char *import, *export; /* NULL, or a file as in dataset/index_file.h */
    bool salvage;                /* list the shards that cannot be indexed as broken, and go on */
    bool explain;                /* leave refusals in the findings, and go on */
    const emlio_store_registry *front; /* or NULL */
} emlio_catalog_setup;

/* Indexes that `previous` (or NULL) holds, or that are stored, are used while they are current. */
emlio_status emlio_catalog_open(emlio_names sources, const emlio_catalog_setup *setup,
                                const emlio_catalog *previous, const emlio_watch *watch,
                                emlio_catalog **catalog, emlio_error *err);

/* Whether both describe the same files, untouched. */
bool emlio_catalog_same(const emlio_catalog *a, const emlio_catalog *b);

void emlio_catalog_free(emlio_catalog *catalog);

#endif
