/* Token files: bare integers, which a sidecar may describe; llm.c's; and .npy arrays. */
#ifndef EMLIO_FORMAT_TOKENS_H
#define EMLIO_FORMAT_TOKENS_H

#include "base/dtype.h"
#include "format/buffered_reader.h"

typedef struct emlio_token_type {
    int dtype;     /* on entry the user's choice; EMLIO_NO_DTYPE while it is unknown */
    bool stated;   /* by a sidecar */
    bool from_one; /* each token is stored plus one, as fairseq's older format has it for Lua */
} emlio_token_type;

/* Takes the type from the .idx of Megatron or fairseq, or from datatrove's .metadata or .index, and
 * checks that it describes a file of this size. Without those, the type stays as it is. */
emlio_status emlio_tokens_read_sidecars(emlio_file_view *file, emlio_token_type *type);

/* EMLIO_EDATA, saying what the file is, if it has no header and is surely no bare tokens of
 * `dtype`, which may be EMLIO_NO_DTYPE. */
emlio_status emlio_tokens_check_bare(emlio_reader *reader, const char *name, int dtype,
                                     emlio_error *err);

#endif
