/* Decides which files of a source a daemon gives to mounts and to its peers: the data, and the
 * metadata that ordinarily comes with it (docs/security.md). It goes by names, since a daemon with
 * a cache lists its files long before it indexes them. */
#ifndef EMLIO_DATASET_DISCLOSURE_H
#define EMLIO_DATASET_DISCLOSURE_H

#include "dataset/inventory.h"
#include "dataset/settings.h"

/* A file or folder under a source, and the end of its path that the operator did not type. */
typedef struct emlio_candidate {
    emlio_file *file;
    const char *relative;
} emlio_candidate;

/* Clears `withheld` of those that are to be served. They are one source's, in the inventory's
 * order. It reads the start of a few files whose names say nothing. */
emlio_status emlio_disclose(const emlio_candidate *candidates, size_t count,
                            const emlio_settings *settings, emlio_error *err);

/* Whether a name alone shows that it is never served unasked: it is hidden, or a key's. */
bool emlio_is_private_name(const char *relative);

#endif
