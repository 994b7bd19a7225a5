/* What an indexed shard shows of holding other samples than were meant. No I/O. */
#ifndef EMLIO_DATASET_SHARD_WARNINGS_H
#define EMLIO_DATASET_SHARD_WARNINGS_H

#include "dataset/manifest.h"
#include "dataset/shard_file.h"

/* EMLIO_EDATA if it ends as a file does that was not written to its end. */
emlio_status emlio_shard_check_end(const emlio_shard_file *part, emlio_error *err);

/* Adds refusals, warnings and ignored members. `place` counts the files of its source. */
void emlio_shard_report_warnings(const emlio_shard_file *part, size_t place,
                                 const emlio_source_options *settings, emlio_manifest *manifest);

#endif
