/* Containers: how a file or a folder holds samples. They are known only where the files are. Each
 * is one file of this folder, and one row of the table in container.c. */
#ifndef EMLIO_FORMAT_CONTAINER_H
#define EMLIO_FORMAT_CONTAINER_H

#include "format/buffered_reader.h"
#include "format/encoding.h"
#include "format/file_signatures.h"
#include "format/index.h"

enum {
    EMLIO_MAX_CONTAINERS = 32
};

/* What the user has said of how a file is to be read. */
typedef struct emlio_hints {
    const emlio_container *container; /* or NULL */
    int dtype;                        /* of tokens, or EMLIO_NO_DTYPE */
    emlio_windows windows;
} emlio_hints;

#define EMLIO_NO_HINTS ((emlio_hints){.dtype = EMLIO_NO_DTYPE})

struct emlio_container {
    const char *name; /* as in #format= */
    const emlio_format
        *format; /* as which clients see it; its traits must be true of the samples */

    /* Unless the format has CRCs, EMLIO builds checksums: of each page of the file if this is set,
     * and otherwise of each member in the index's member tables. */
    bool page_checksums;
    bool file_has_crcs;        /* otherwise, any in the index were computed while indexing */
    unsigned identity_samples; /* how many samples or pages dataset/identity.h looks at */
    bool index_is_cheap;       /* building it costs no more than loading it, so it is not stored */

    /* NULL, or what such a file is called beside shards of other containers, whose metadata it is
     * then taken for. */
    const char *as_metadata;
    bool is_text;    /* it has no signature, and a file of one sample is more likely a document */
    bool is_bare;    /* its files may show nothing of what they are, so their names have to */
    bool is_archive; /* its keys are the paths of files that were put into it */
    /* Whether the user, who has chosen this container, will miss a file that was not read as one.
     * May be NULL. */
    bool (*is_missed)(const char *name, emlio_content content);

    /* NULL for a container that the user or a folder's layout has to choose. */
    bool (*recognise)(emlio_file_view *file);
    /* Fills an empty index. Messages give the offset, but not the file. NULL for a folder, whose
     * index is made from its listing. */
    emlio_status (*index)(emlio_reader *reader, const emlio_hints *hints, emlio_index *index,
                          emlio_error *err);
};

extern const emlio_container emlio_container_tfrecord, emlio_container_tar, emlio_container_folder,
    emlio_container_jsonl, emlio_container_tokens, emlio_container_files, emlio_container_coco;

/* It ends in NULL. Only tests change it, to add a row. */
extern const emlio_container *emlio_containers[EMLIO_MAX_CONTAINERS + 1];

/* Its row in the table, by which the files in the index folder name it. */
unsigned emlio_container_number(const emlio_container *container);

#endif
