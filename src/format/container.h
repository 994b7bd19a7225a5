/* Containers: how a file or a folder holds samples. They are known only where the files are. Each
 * is one file of this folder, and one row of the table in container.c. */
#ifndef EMLIO_FORMAT_CONTAINER_H
#define EMLIO_FORMAT_CONTAINER_H

#include "base/codec.h"
#include "base/vec.h"
#include "format/file_signatures.h"
#include "format/index.h"

enum {
    EMLIO_MAX_CONTAINERS = 32,
    EMLIO_MAX_PIECES = EMLIO_MAX_FIELDS + 1
};

/* What the user has said of how a file is to be read. */
typedef struct emlio_hints {
    const emlio_container *container; /* or NULL */
    int dtype;                        /* of tokens, or EMLIO_NO_DTYPE */
    emlio_windows windows;
} emlio_hints;

#define EMLIO_NO_HINTS ((emlio_hints){.dtype = EMLIO_NO_DTYPE})

/* A run of bytes and where it lies. It has a name if it is one of a sample's members. */
typedef struct emlio_member {
    emlio_span name;
    uint64_t offset, size;
    const uint8_t *data; /* if it is at hand, in an index or a payload; otherwise NULL */
    /* If it is a file of its own: its path in the shard's folder, and its version's low bits. */
    emlio_span path;
    uint32_t version;
} emlio_member;

/* A run of bytes that a sample needs. */
typedef struct emlio_piece {
    emlio_member stored;
    uint32_t member; /* its number in the sample's member table, if it is a row of that */
    /* Only where the payload is extracted: NULL, or what the piece is compressed with. */
    const emlio_codec *codec;
    uint64_t plain_size;
} emlio_piece;

/* What to read for one sample. All zeros is empty, and one plan may be made again and again. */
typedef struct emlio_read_plan {
    EMLIO_VEC(emlio_piece) pieces;
    /* If false, the payload is the pieces one after the other, at most EMLIO_MAX_PIECES. If true,
     * they are blocks of the shard's file, from which the container extracts it. Samples share a
     * block by naming the same range. An encoding without members needs emlio_read_plan_run. */
    bool extract;
    uint64_t size;       /* of the payload; an estimate if that is extracted */
    uint64_t position;   /* for messages: an offset in the file, or a line's number */
    uint32_t crc;        /* of the payload, in a format with CRCs */
    emlio_span key;      /* for messages: empty, or within the index */
    emlio_bytes scratch; /* for the container, whose pieces may have their data there */
} emlio_read_plan;

struct emlio_container {
    const char *name; /* as in #format= */
    /* What clients are told that it is. The traits of that must be true of its samples. */
    const emlio_format *format;

    /* Unless the format has CRCs, EMLIO builds checksums: of each page of the file if this is set,
     * and otherwise of each member in the index's member tables. */
    bool page_checksums;
    bool file_has_crcs;        /* otherwise, any in the index were computed while indexing */
    unsigned identity_samples; /* how many samples or pages dataset/identity.h looks at */

    /* NULL, or what such a file is called beside shards of other containers, whose metadata it is
     * then taken for. */
    const char *as_metadata;
    bool is_text;    /* it has no signature, and a file of one sample is more likely a document */
    bool is_bare;    /* its files may show nothing of what they are, so their names have to */
    bool is_archive; /* its keys are the paths of files that were put into it */

    /* NULL for a container that the user or a folder's layout has to choose. */
    bool (*recognise)(emlio_file_view *file);
    /* Fills an empty index. Messages give the offset, but not the file. NULL for a folder, whose
     * index is made from its listing. */
    emlio_status (*index)(emlio_reader *reader, const emlio_hints *hints, emlio_index *index,
                          emlio_error *err);
    /* Whether an index that was read from a file can be used as one that was built. NULL if it
     * costs no more to build than to load, and so is never stored. */
    bool (*is_valid)(const emlio_index *index);

    /* These two do no I/O, and are called by many threads at once. The first fills an empty plan,
     * the same way each time. */
    void (*plan)(const emlio_index *index, uint32_t record, const emlio_selection *selection,
                 emlio_read_plan *plan);
    /* Appends the payload, given the bytes of each piece once checked and decompressed. EMLIO_EDATA
     * makes the sample a damaged one. May be NULL. It needs `page_checksums`. */
    emlio_status (*extract)(const emlio_index *index, uint32_t record,
                            const emlio_selection *selection, const emlio_span *blocks,
                            emlio_bytes *payload, emlio_error *err);
};

extern const emlio_container emlio_container_tfrecord, emlio_container_tar, emlio_container_folder,
    emlio_container_jsonl, emlio_container_tokens, emlio_container_files, emlio_container_coco;

/* It ends in NULL. Only tests change it, to add a row. */
extern const emlio_container *emlio_containers[EMLIO_MAX_CONTAINERS + 1];

/* Its row in the table, by which the files in the index folder name it. */
unsigned emlio_container_number(const emlio_container *container);

/* False if memory runs out. */
static inline bool emlio_read_plan_make(emlio_read_plan *plan, const emlio_index *index,
                                        uint32_t record, const emlio_selection *selection)
{
    plan->pieces.count = plan->scratch.size = plan->size = plan->position = plan->crc = 0;
    plan->extract = false;
    plan->key = emlio_span_of("");
    index->container->plan(index, record, selection, plan);
    return !plan->pieces.failed && !plan->scratch.failed;
}

static inline void emlio_read_plan_add(emlio_read_plan *plan, const emlio_piece *piece)
{
    if (EMLIO_VEC_PUSH(&plan->pieces, *piece))
        plan->size += piece->stored.size;
}

/* For a payload that is one run of the file. It is empty if nothing is selected. */
static inline void emlio_read_plan_run(emlio_read_plan *plan, const emlio_selection *selection,
                                       uint64_t offset, uint64_t size, uint32_t crc)
{
    if (!selection->whole && selection->names.count == 0)
        return;
    plan->crc = crc;
    if (size > 0)
        emlio_read_plan_add(plan, &(emlio_piece){.stored = {.offset = offset, .size = size}});
}

static inline void emlio_read_plan_free(emlio_read_plan *plan)
{
    free(plan->pieces.items);
    emlio_bytes_free(&plan->scratch);
}

#endif
