/* Says what a file is if it is no shard. */
#ifndef EMLIO_FORMAT_FILE_SIGNATURES_H
#define EMLIO_FORMAT_FILE_SIGNATURES_H

#include "format/buffered_reader.h"

typedef enum emlio_content_kind {
    EMLIO_CONTENT_UNKNOWN, /* in no known format, empty or unreadable */
    EMLIO_CONTENT_SHARD,   /* a shard after all, though perhaps not wanted as one */
    EMLIO_CONTENT_LFS_POINTER,
    EMLIO_CONTENT_DOCUMENT, /* one JSON object, HTML or XML */
    EMLIO_CONTENT_INDEX,    /* of a token file */
    EMLIO_CONTENT_IMAGE,
    /* These two hold samples that cannot be read as a shard's. */
    EMLIO_CONTENT_DATA,       /* a table, a database, arrays or an archive */
    EMLIO_CONTENT_COMPRESSED, /* zstd, xz, bzip2 and the like */
} emlio_content_kind;

typedef struct emlio_content {
    emlio_content_kind kind;
    const char *text; /* static, and fit to follow "it is"; NULL until the file has been probed */
} emlio_content;

static inline bool emlio_content_is_lfs_pointer(emlio_content content)
{
    return content.kind == EMLIO_CONTENT_LFS_POINTER;
}

static inline bool emlio_content_holds_samples(emlio_content content)
{
    return content.kind >= EMLIO_CONTENT_DATA;
}

/* What the file's first bytes say. `text` is NULL if they say nothing. */
emlio_content emlio_content_by_signature(emlio_span head, const char *name);

/* For a file that has no signature, and is not JSON Lines. */
emlio_content emlio_content_guess(emlio_span head, const char *name);

extern const emlio_content emlio_content_json_array;

/* What the file surely is, or NULL. Tokens can begin with any bytes, so a short signature is not
 * enough: the name or more of the structure has to agree. Pad a short head with zeros. */
const char *emlio_content_confirm(emlio_file_view *file);

#endif
