/* A compressed or UTF-16 file cannot be read at random, so it is decoded once into the index folder
 * and that copy is read in its place. So is a file of fairseq's that stores each token plus one. */
#ifndef EMLIO_DATASET_DECOMPRESSED_COPY_H
#define EMLIO_DATASET_DECOMPRESSED_COPY_H

#include "dataset/shard_file.h"
#include "dataset/shard_reader.h"

bool emlio_needs_decompressed_copy(emlio_span head);

/* Decodes at least `size` bytes from the start, or all there are. EMLIO_END if there may be more.
 */
emlio_status emlio_decompressed_head(emlio_shard_reader *origin, size_t size, emlio_bytes *head,
                                     emlio_error *err);

/* In place of a token width: only the store has anything to decode, as of a deflated zip member. */
#define EMLIO_AS_READ SIZE_MAX

/* Sets the file's `copy`, having made it unless it was there. Of the processes that want one copy,
 * one makes it and the others wait. `token_width` is 0 unless the origin is tokens that are stored
 * plus one. `folder` is absolute; NULL is an error. */
emlio_status emlio_decompressed_copy_ensure(emlio_shard_file *file, size_t token_width,
                                            const char *folder, emlio_parallel *run,
                                            emlio_error *err);

/* False if the file had a copy which has since gone or changed. */
bool emlio_decompressed_copy_is_intact(const emlio_shard_file *file);

#endif
