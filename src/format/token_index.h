/* The files that lie beside bare tokens and give their type: the .idx of Megatron and fairseq, and
 * datatrove's .metadata and .index. Each reader checks that its file describes `data_size` bytes.
 */
#ifndef EMLIO_FORMAT_TOKEN_INDEX_H
#define EMLIO_FORMAT_TOKEN_INDEX_H

#include "base/dtype.h"
#include "format/buffered_reader.h"

typedef struct emlio_token_type {
    int dtype;     /* on entry the user's choice; EMLIO_NO_DTYPE while it is unknown */
    bool stated;   /* by the file */
    bool from_one; /* each token is stored plus one, as fairseq's older format has it for Lua */
} emlio_token_type;

/* A reader leaves the type as it is if the file does not give it. */
typedef emlio_status emlio_token_index_reader(emlio_reader *reader, uint64_t data_size,
                                              emlio_token_type *type, emlio_error *err);

emlio_token_index_reader emlio_idx_read, emlio_datatrove_read_metadata, emlio_datatrove_read_index;

#endif
