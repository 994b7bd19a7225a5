/* Keeps the seek indexes of a run of a shard's images in one file of the index folder. They are a
 * cache: an image's is used only while it and the image pass one CRC. */
#ifndef EMLIO_DATASET_SEEK_INDEX_FILE_H
#define EMLIO_DATASET_SEEK_INDEX_FILE_H

#include "base/vec.h"
#include "dataset/shard_file.h"

enum {
    EMLIO_SEEK_INDEX_RUN = 1024 /* records in a file */
};

/* What the paths of a shard's files begin with, as a new string, or NULL. */
char *emlio_seek_index_stem(const emlio_shard_file *file, const char *folder);

/* Whether the file of run number `run` is there, and was made of the shard as it now is. */
bool emlio_seek_index_file_is_current(const char *stem, const emlio_shard_file *file, uint32_t run,
                                      uint64_t *size);

/* False if the record has none for these very bytes. */
bool emlio_seek_index_file_load(const char *stem, uint32_t record, emlio_span image,
                                emlio_bytes *scratch, emlio_span *seek_index);

/* A file in the making. All zeros is an empty one. */
typedef struct emlio_seek_index_draft {
    EMLIO_VEC(uint32_t) ends;
    emlio_bytes body;
} emlio_seek_index_draft;

/* How many bytes an image's seek index may take, so that the files stay within 4% of the data. */
size_t emlio_seek_index_budget(emlio_span image);

/* Adds the next record, which may have none. */
void emlio_seek_index_draft_add(emlio_seek_index_draft *draft, emlio_span image,
                                emlio_span seek_index);

/* The file appears whole or not at all. */
emlio_status emlio_seek_index_draft_save(const emlio_seek_index_draft *draft, const char *stem,
                                         const emlio_shard_file *file, uint32_t run,
                                         emlio_error *err);

uint64_t emlio_seek_index_draft_size(const emlio_seek_index_draft *draft);
void emlio_seek_index_draft_free(emlio_seek_index_draft *draft);

/* The size of all such files in an index folder. */
uint64_t emlio_seek_index_files_size(const char *folder);

#endif
