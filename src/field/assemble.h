/* Samples in, tensors out. */
#ifndef EMLIO_FIELD_ASSEMBLE_H
#define EMLIO_FIELD_ASSEMBLE_H

#include "dataset/sample.h"
#include "field/batch_schema.h"
#include "field/column.h"

/* One sample and its place in a batch. */
typedef struct emlio_batch_slot {
    const emlio_sample *item;
    size_t slot;
    uint64_t draw_key; /* from emlio_draw_sample_key */
    bool valid;
} emlio_batch_slot;

/* A batch with room for `size` samples, or NULL. */
emlio_batch *emlio_assemble_begin(const emlio_batch_schema *schema, size_t size,
                                  emlio_buffer_pool *pool);

/* Fills one slot of every column. `renderer` is needed only if the schema decodes. EMLIO_EDATA,
 * naming file, sample and offset, means that the sample is at fault; the slot may then be filled
 * again. */
emlio_status emlio_assemble(const emlio_batch_schema *schema, const emlio_batch_slot *placement,
                            emlio_batch *batch, emlio_renderer *renderer, emlio_buffer_pool *pool,
                            emlio_error *err);

/* Completes a batch once all its slots are filled. */
emlio_status emlio_assemble_end(const emlio_batch_schema *schema, emlio_batch *batch,
                                emlio_buffer_pool *pool, emlio_error *err);

#endif
