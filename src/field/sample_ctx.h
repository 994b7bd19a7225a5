/* What the fields share while one sample goes into a batch. Private to this folder. */
#ifndef EMLIO_FIELD_SAMPLE_CTX_H
#define EMLIO_FIELD_SAMPLE_CTX_H

#include "field/assemble.h"
#include "image/crop_request.h"

typedef struct emlio_sample_ctx {
    const emlio_batch_schema *schema;
    const emlio_batch_slot *place;
    const emlio_shard *shard;
    emlio_span payload;
    emlio_batch *batch;
    emlio_renderer *renderer;
    emlio_buffer_pool *pool;
    emlio_bytes unescaped, inflated; /* each holds one result at a time */
    emlio_spliced spliced;           /* zeros, unless the payload lacks its image for this */
} emlio_sample_ctx;

static inline bool emlio_sample_ctx_is_spliced(const emlio_sample_ctx *a,
                                               const emlio_bound_field *field)
{
    return a->spliced.jpeg.data && field->name && strcmp(field->name, a->schema->cropped) == 0;
}

static inline emlio_column *emlio_sample_ctx_column(const emlio_sample_ctx *a, size_t field)
{
    return emlio_batch_column(a->batch, field);
}

static inline void *emlio_sample_ctx_slot(const emlio_sample_ctx *a, size_t field)
{
    return emlio_column_slot(emlio_sample_ctx_column(a, field), a->place->slot);
}

/* A stored value. If the sample lacks it: EMLIO_END when `optional`, and otherwise EMLIO_EDATA. */
emlio_status emlio_sample_ctx_find(const emlio_sample_ctx *a, const char *name, bool optional,
                                   emlio_value *value, emlio_error *err);

/* The one byte string of a value, or the text of a JSON string. */
emlio_status emlio_sample_ctx_bytes(emlio_sample_ctx *a, const char *name, const emlio_value *value,
                                    emlio_span *bytes, emlio_error *err);

/* Both of the above, for a value that has to be there. */
emlio_status emlio_sample_ctx_find_bytes(emlio_sample_ctx *a, const char *name, emlio_span *bytes,
                                         emlio_error *err);

/* Decompresses the bytes of a field whose name ends in .gz, as WebDataset does. */
emlio_status emlio_sample_ctx_inflate(emlio_sample_ctx *a, const char *name, emlio_span *bytes,
                                      emlio_error *err);

/* Each fills the slot of field `number`. */
emlio_status emlio_put_copy(const emlio_sample_ctx *a, size_t number, emlio_span bytes,
                            emlio_error *err);
emlio_status emlio_put_strings(emlio_sample_ctx *a, size_t number, emlio_error *err);
emlio_status emlio_put_json(emlio_sample_ctx *a, size_t number, emlio_error *err);
emlio_status emlio_put_array(emlio_sample_ctx *a, size_t number, emlio_error *err);

/* These follow the view of the image that they are like. */
emlio_status emlio_put_mask(emlio_sample_ctx *a, size_t number, const emlio_view *view,
                            emlio_error *err);
emlio_status emlio_put_objects(emlio_sample_ctx *a, size_t number, const emlio_view *view,
                               emlio_error *err);

/* Whether a COCO sample's annotations fit its image. */
emlio_status emlio_check_objects(emlio_span bytes, const emlio_view *view, emlio_error *err);

emlio_status emlio_inspect(emlio_sample_ctx *a, emlio_error *err);

#endif
