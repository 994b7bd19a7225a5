/* Recognises a shard file by its content, and indexes it. */
#ifndef EMLIO_FORMAT_CONTAINER_H
#define EMLIO_FORMAT_CONTAINER_H

#include "format/buffered_reader.h"
#include "format/file_signatures.h"
#include "format/index.h"

/* How much of a file recognition looks at. */
#define EMLIO_HEAD_BYTES (4 * EMLIO_KIB)

/* Sets `*what` to what the file is if it is no shard, or is not wanted as one. */
emlio_format emlio_shard_recognise(emlio_span head, uint64_t file_size, const char *name,
                                   emlio_content *what);

/* Fills an empty index. Messages give the offset but not the file. `dtype` is for tokens. */
emlio_status emlio_shard_scan(emlio_reader *reader, emlio_format format, int dtype,
                              emlio_index *index, emlio_error *err);

#endif
