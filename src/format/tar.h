/* Walks the files of a tar archive: v7, ustar, GNU and PAX. */
#ifndef EMLIO_FORMAT_TAR_H
#define EMLIO_FORMAT_TAR_H

#include "format/buffered_reader.h"

enum {
    EMLIO_TAR_BLOCK = 512
};

typedef struct emlio_tar_entry {
    const char *name;
    uint64_t offset, size; /* of its data */
    bool regular;          /* otherwise a link or a device */
} emlio_tar_entry;

typedef emlio_status emlio_tar_visitor(void *context, const emlio_tar_entry *entry,
                                       emlio_error *err);

bool emlio_tar_recognise(emlio_span head);

/* Visits all entries but folders. An archive without its end marker counts as cut short.
 * `*odd_zeros` is the number of zero bytes at the end if that is more than usual, or else 0. */
emlio_status emlio_tar_walk(emlio_reader *reader, emlio_tar_visitor *visit, void *context,
                            uint64_t *odd_zeros, emlio_error *err);

#endif
