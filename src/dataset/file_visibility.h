/* Decides which files of a source a daemon gives to mounts and to its peers: the data, and the
 * metadata that ordinarily comes with it (docs/reference/security.md). It goes by names, since a
 * daemon with a cache lists its files long before it indexes them. */
#ifndef EMLIO_DATASET_FILE_VISIBILITY_H
#define EMLIO_DATASET_FILE_VISIBILITY_H

#include "dataset/file_list.h"
#include "dataset/source_pattern.h"

typedef struct emlio_visibility_rules {
    bool any_kind;     /* the source has #format=files */
    const char *split; /* the one that it is narrowed to, or NULL */
    bool masks;        /* these are its masks, which need not be divided into splits */
    bool among_others; /* it is one of several sources */
} emlio_visibility_rules;

/* Clears `withheld` of the files of one source that are to be served. The pattern's paths are all
 * in the list. It reads the start of a few files whose names say nothing. */
emlio_status emlio_visibility_decide(emlio_file_list *list, const emlio_pattern *pattern,
                                     const emlio_visibility_rules *rules, emlio_error *err);

/* Whether a name alone shows that it is never served unasked: it is hidden, or a key's. */
bool emlio_visibility_is_private(const char *relative);

#endif
