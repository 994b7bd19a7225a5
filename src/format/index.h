/* One shard's index: from a record's number to its bytes. A format fills it; all zeros is empty. */
#ifndef EMLIO_FORMAT_INDEX_H
#define EMLIO_FORMAT_INDEX_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/strvec.h"
#include "base/util.h"
#include "format/token_window.h"

typedef struct emlio_container emlio_container;

typedef struct emlio_record {
    uint64_t offset; /* of a TFRecord or line in its file, or of a member table in `tables` */
    uint32_t size;   /* of the payload, or of all members */
    uint32_t check;  /* a TFRecord's or line's CRC, unmasked; in a class, the file's version, cut */
} emlio_record;

/* What a shard held that may have been meant as samples. */
typedef struct emlio_index_warnings {
    uint64_t links;     /* tar members that are links or devices, with names such as samples have */
    uint64_t zeros;     /* bytes of zeros at a tar's end, if they are more than the usual padding */
    uint64_t malformed; /* lines that are not JSON, or annotations of no listed image */
    uint64_t first_malformed; /* the line's number */
} emlio_index_warnings;

/* Digests of what a fingerprint leaves out (dataset/identity.h). Each is 0 while it is not known.
 */
typedef struct emlio_identity {
    uint64_t sampled, checksum;
} emlio_identity;

typedef struct emlio_index {
    const emlio_container *container; /* NULL while it is empty */
    bool of_copy;        /* it describes the plain copy of a compressed or UTF-16 file */
    emlio_bytes records; /* emlio_record[]; a token file needs none */
    emlio_bytes tables;  /* member tables (format/members.h), or line numbers (format/jsonl.c) */
    emlio_tokens tokens;
    uint64_t first_token; /* its offset */
    emlio_strvec fields;
    uint64_t bytes, ignored;
    emlio_index_warnings warnings;
    uint64_t fingerprint; /* of sizes, member names and stored CRCs; not of times or offsets */
    uint64_t sampled;     /* of a tar, as in emlio_identity */
} emlio_index;

emlio_status emlio_index_add(emlio_index *index, uint64_t offset, uint64_t size, uint32_t check,
                             emlio_error *err);

/* Notes a field name, if it is new and the list is not yet absurdly long. */
emlio_status emlio_index_add_field(emlio_index *index, emlio_span name, emlio_error *err);

/* Gives back the room that was never used. */
void emlio_index_shrink(emlio_index *index);
void emlio_index_free(emlio_index *index);

static inline uint64_t emlio_index_count(const emlio_index *index)
{
    return index->records.size / sizeof(emlio_record);
}

static inline const emlio_record *emlio_index_record(const emlio_index *index, uint64_t number)
{
    return (const emlio_record *)(const void *)index->records.data + number;
}

#endif
