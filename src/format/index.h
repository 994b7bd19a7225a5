/* A shard's index, from a sample's number to its bytes. A container fills it. Zeros are empty. */
#ifndef EMLIO_FORMAT_INDEX_H
#define EMLIO_FORMAT_INDEX_H

#include "base/limits.h"
#include "format/encoding.h"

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

typedef struct emlio_index {
    const emlio_container *container;
    bool of_copy; /* it describes the file's decompressed copy */
    /* Of the samples. A token file has none here, since each reader may choose its windows. */
    uint64_t count, bytes;
    emlio_bytes records; /* emlio_record[]: one for each sample, or none */
    /* The container's own: member tables, the numbers of lines, or an entry for each block. */
    emlio_bytes tables;
    emlio_tokens tokens;
    uint64_t data_offset, data_size; /* where the samples lie, in a container with page checksums */
    emlio_strvec fields;
    emlio_bytes field_bytes; /* uint64_t[]: each one's total, if it can be read alone */
    uint64_t ignored;
    emlio_index_warnings warnings;
    uint64_t fingerprint; /* of sizes, member names and stored CRCs; not of times or offsets */
    uint64_t sampled;     /* as in dataset/identity.h, or 0 */
} emlio_index;

/* Adds a sample that has a record. */
emlio_status emlio_index_add(emlio_index *index, uint64_t offset, uint64_t size, uint32_t check,
                             emlio_error *err);

/* Adds to a field's bytes. It does nothing once the list of names is absurdly long. */
emlio_status emlio_index_add_field(emlio_index *index, emlio_span name, uint64_t bytes,
                                   emlio_error *err);

/* Whether each sample has a record. */
bool emlio_index_records_are_valid(const emlio_index *index);

/* Gives back the room that was never used. */
void emlio_index_shrink(emlio_index *index);
/* Leaves it empty. */
void emlio_index_free(emlio_index *index);

static inline const emlio_record *emlio_index_record(const emlio_index *index, uint64_t number)
{
    return (const emlio_record *)(const void *)index->records.data + number;
}

static inline uint64_t *emlio_index_field_bytes(const emlio_index *index)
{
    return (uint64_t *)(void *)index->field_bytes.data;
}

#endif
