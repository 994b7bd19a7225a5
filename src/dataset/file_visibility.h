/* Decides which files of a source a daemon gives to mounts and to its peers: the data, and the
 * metadata that ordinarily comes with it (docs/reference/security.md). It goes by names, since a
 * daemon with a cache lists its files long before it indexes them. */
#ifndef EMLIO_DATASET_FILE_VISIBILITY_H
#define EMLIO_DATASET_FILE_VISIBILITY_H

#include "dataset/file_list.h"

/* A file or folder under a source. The texts are ends of its path. */
typedef struct emlio_visibility_candidate {
    emlio_listed_file *file;
    const char *relative;  /* what the operator did not type; NULL if they named it outright */
    const char *in_source; /* what follows the folder that the source's paths share */
    /* What a pattern may have matched, ours or the shell's. NULL if it was named alone. */
    const char *matched;
} emlio_visibility_candidate;

typedef struct emlio_visibility_rules {
    bool any_kind;     /* the source has #format=files */
    const char *split; /* the one that it is narrowed to, or NULL */
    bool masks;        /* these are its masks, which need not be divided into splits */
} emlio_visibility_rules;

/* Clears `withheld` of those that are to be served. They are one source's, in the inventory's
 * order. It reads the start of a few files whose names say nothing. */
emlio_status emlio_visibility_decide(const emlio_visibility_candidate *candidates, size_t count,
                                     const emlio_visibility_rules *how, emlio_error *err);

/* Whether a name alone shows that it is never served unasked: it is hidden, or a key's. */
bool emlio_visibility_is_private(const char *relative);

#endif
