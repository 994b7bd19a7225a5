/* Recognises a shard file by its content, and indexes it. */
#ifndef EMLIO_FORMAT_SHARD_H
#define EMLIO_FORMAT_SHARD_H

#include "format/index.h"
#include "format/scanner.h"

/* For a file that is no shard, `*format` is EMLIO_FORMAT_UNKNOWN and `*what` says what it is. */
emlio_status emlio_shard_recognise(emlio_scanner *scanner, emlio_format *format, const char **what,
                                   emlio_error *err);

/* Fills an empty index. Messages give the offset but not the file. */
emlio_status emlio_shard_scan(emlio_scanner *scanner, emlio_format format, emlio_index *index,
                              emlio_error *err);

#endif
