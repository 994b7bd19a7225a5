/* Decides which container a file is in, or else what it is. */
#ifndef EMLIO_FORMAT_RECOGNISE_H
#define EMLIO_FORMAT_RECOGNISE_H

#include "format/container.h"

/* Goes by the file's own bytes. `*what` is what to call it if it is no shard, or is not wanted as
 * one. A failed read is left in the view's status. */
const emlio_container *emlio_recognise_content(emlio_file_view *file, emlio_content *what);

typedef struct emlio_token_type {
    int dtype;     /* on entry the user's choice; EMLIO_NO_DTYPE while it is unknown */
    bool stated;   /* by a sidecar */
    bool from_one; /* each token is stored plus one, as fairseq's older format has it for Lua */
} emlio_token_type;

typedef struct emlio_recognition {
    const emlio_container *container; /* or NULL */
    emlio_content what;
    bool empty;      /* at least once it is decoded */
    bool needs_copy; /* the container is that of the file's decompressed copy */
    emlio_token_type tokens;
} emlio_recognition;

/* Also looks inside a compressed file, at its sidecars and at the hints. A file that the user has
 * `named` is taken for what the hints say, so that indexing can tell what is wrong with it. */
emlio_status emlio_recognise(emlio_file_view *file, const emlio_hints *hints, bool named,
                             emlio_recognition *found);

/* Indexes the file, or its copy, as what it was found to be. */
emlio_status emlio_recognition_index(const emlio_recognition *found, const char *name,
                                     emlio_hints hints, emlio_reader *reader, emlio_index *index,
                                     emlio_error *err);

/* Takes the tokens' type from the .idx of Megatron or fairseq, or from datatrove's .metadata or
 * .index, and checks that it describes a file of this size. Without those, the type stays as it is.
 */
emlio_status emlio_tokens_read_sidecars(emlio_file_view *file, emlio_token_type *type);

/* EMLIO_EDATA, saying what the file is, if it has no header and is surely no bare tokens of
 * `dtype`, which may be EMLIO_NO_DTYPE. */
emlio_status emlio_tokens_check_bare(emlio_reader *reader, const char *name, int dtype,
                                     emlio_error *err);

#endif
