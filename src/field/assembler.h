/* Samples in, tensors out. An assembler runs a schema's fields on one worker thread. */
#ifndef EMLIO_FIELD_ASSEMBLER_H
#define EMLIO_FIELD_ASSEMBLER_H

#include "field/batch_schema.h"
#include "field/shared_decode.h"

typedef struct emlio_assembler emlio_assembler;

/* A sample's place in a batch. */
typedef struct emlio_batch_slot {
    size_t number;
    uint64_t draw_key;    /* from emlio_draw_sample_key */
    bool valid;           /* it is no padding or substitute */
    uint32_t copy;        /* which of its sample's repeats it holds */
    uint32_t more_copies; /* the slots after it that hold the next ones */
} emlio_batch_slot;

/* It borrows both. NULL if memory runs out. */
emlio_assembler *emlio_assembler_new(const emlio_batch_schema *schema, emlio_buffer_pool *pool);
/* Accepts NULL. */
void emlio_assembler_free(emlio_assembler *assembler);

/* Fills one slot of every column, and those of its further copies. EMLIO_EDATA, naming file, sample
 * and offset, means that the sample is damaged; the slots may then be filled again. */
emlio_status emlio_assembler_fill(emlio_assembler *assembler, const emlio_sample *sample,
                                  emlio_batch_slot slot, emlio_batch *batch, emlio_error *err);

/* Runs the fields' batch stages, once all slots are filled. */
emlio_status emlio_assembler_finish(emlio_assembler *assembler, emlio_batch *batch,
                                    emlio_error *err);

/* ---- What a type's `fill` works with ---- */

struct emlio_sample_ctx {
    const emlio_batch_schema *schema;
    const emlio_shard *shard;
    const emlio_sample *sample;
    emlio_span payload;             /* after the schema's `unwrap` */
    emlio_batch_slot slot;          /* with the draw key of this copy */
    const emlio_bound_field *field; /* that is being filled */
    emlio_column *column;
    void *state; /* its thread state */

    /* The assembler's own. */
    emlio_buffer_pool *pool;
    uint64_t sample_key; /* the draw key of copy 0 */
    emlio_shared_decode *decoded;
    emlio_bytes unescaped, inflated;    /* each holds one result at a time */
    uintptr_t shared_start, shared_end; /* around the bytes that columns are views of */
};

/* A stored value. If the sample lacks it: EMLIO_END when `optional`, and otherwise EMLIO_EDATA. */
emlio_status emlio_ctx_find(const emlio_sample_ctx *ctx, const char *name, bool optional,
                            emlio_value *value, emlio_error *err);

/* The field's own value. For an optional field, a null counts as missing. */
emlio_status emlio_ctx_value(const emlio_sample_ctx *ctx, emlio_value *value, emlio_error *err);

/* The one byte string of a value, or the text of a JSON string. */
emlio_status emlio_ctx_bytes(emlio_sample_ctx *ctx, const char *name, const emlio_value *value,
                             emlio_span *bytes, emlio_error *err);

/* Finds a value that has to be there, and gives its bytes. */
emlio_status emlio_ctx_find_bytes(emlio_sample_ctx *ctx, const char *name, emlio_span *bytes,
                                  emlio_error *err);

/* Decompresses the bytes of a value whose name ends in .gz, as WebDataset does. */
emlio_status emlio_ctx_inflate(emlio_sample_ctx *ctx, const char *name, emlio_span *bytes,
                               emlio_error *err);

/* Checks JSON in UTF-8, and trims it to its value. `name` is NULL for the sample's own line. */
emlio_status emlio_ctx_check_json(const char *name, emlio_span *text, emlio_error *err);

/* Where the sample goes in a dense column. */
static inline void *emlio_ctx_slot(const emlio_sample_ctx *ctx)
{
    return emlio_column_slot(ctx->column, ctx->slot.number);
}

/* Room for an array of the sample's, as from emlio_column_reserve. */
void *emlio_ctx_reserve(const emlio_sample_ctx *ctx, emlio_dtype dtype, int ndim,
                        const int64_t *shape);

/* These give the column a byte string. The second makes it a view of the sample's buffer where
 * that is safe and wastes little. */
emlio_status emlio_ctx_copy(const emlio_sample_ctx *ctx, emlio_span bytes, emlio_error *err);
emlio_status emlio_ctx_share(emlio_sample_ctx *ctx, emlio_span bytes, emlio_error *err);

#endif
