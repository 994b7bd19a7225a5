/* Finds what a source holds: class folders, which listing also indexes, or files that may be
 * shards. */
#ifndef EMLIO_DATASET_SURVEY_H
#define EMLIO_DATASET_SURVEY_H

#include "dataset/manifest.h"
#include "dataset/part.h"

/* All zeros is an empty list. It holds a reference to each part. */
typedef struct emlio_parts {
    emlio_part **items;
    size_t count, capacity;
} emlio_parts;

/* Appends the source's parts in their order. Ignored files and warnings go to the manifest. */
emlio_status emlio_survey(const char *source, emlio_parts *parts, emlio_manifest *manifest,
                          const emlio_watch *watch, emlio_error *err);

void emlio_parts_free(emlio_parts *parts);

#endif
