/* Fields, which say what to read from each sample, and the batches that they become. */
#ifndef EMLIO_BATCH_API_H
#define EMLIO_BATCH_API_H

#include "common.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One column of every batch. */
typedef struct emlio_field {
    const char *kind; /* such as image, label or bytes; docs/reference/c-api.md lists them */
    const char *name; /* the feature, extension or JSON key; NULL for the kind's default */
    const char *const *options;
} emlio_field;

/* Checks a field's kind and options without a dataset. */
EMLIO_API emlio_status emlio_field_check(const emlio_field *field, emlio_error *err);

typedef enum emlio_dtype {
    EMLIO_UINT8 = 0,
    EMLIO_FLOAT16 = 1,
    EMLIO_FLOAT32 = 2,
    EMLIO_FLOAT64 = 3,
    EMLIO_INT64 = 4,
    EMLIO_BOOL = 5,
    EMLIO_BFLOAT16 = 6,
    EMLIO_INT8 = 7,
    EMLIO_INT16 = 8,
    EMLIO_INT32 = 9,
    EMLIO_UINT16 = 10,
    EMLIO_UINT32 = 11,
    EMLIO_UINT64 = 12,
} emlio_dtype;

/* Writable memory in C order. */
typedef struct emlio_array {
    void *data;
    emlio_dtype dtype;
    int ndim;
    const int64_t *shape;
} emlio_array;

typedef enum emlio_column_kind {
    EMLIO_COLUMN_DENSE = 0, /* one array, whose first axis is the sample */
    EMLIO_COLUMN_LIST = 1,  /* one array for each sample */
    EMLIO_COLUMN_TEXT = 2,  /* one uint8 array for each sample, holding a name */
    EMLIO_COLUMN_UTF8 = 3,  /* one uint8 array for each sample, holding text or JSON */
    EMLIO_COLUMN_GROUP = 4, /* several arrays for each sample: see emlio_column_part */
} emlio_column_kind;

typedef struct emlio_batch emlio_batch;
typedef struct emlio_column emlio_column;

/* A batch and its columns may outlive their loader, and may be released on any thread. */
EMLIO_API size_t emlio_batch_size(const emlio_batch *batch);
/* The column of field number `field`, valid until the batch is freed unless it is retained. */
EMLIO_API emlio_column *emlio_batch_column(const emlio_batch *batch, size_t field);
EMLIO_API void emlio_batch_free(emlio_batch *batch);

EMLIO_API emlio_column_kind emlio_column_kind_of(const emlio_column *column);
/* Array 0 of a dense column; otherwise the array of sample `i`. NULL past the end. */
EMLIO_API const emlio_array *emlio_column_array(const emlio_column *column, size_t i);
/* False if sample `i` lacks a field that was optional. */
EMLIO_API bool emlio_column_has(const emlio_column *column, size_t i);
/* In a group column, one of the arrays of sample `i`. NULL past the last. */
EMLIO_API const emlio_array *emlio_column_part(const emlio_column *column, size_t i, size_t part);
/* Keeps one column, and no other, alive after its batch. */
EMLIO_API void emlio_column_retain(emlio_column *column);
EMLIO_API void emlio_column_release(emlio_column *column);

#ifdef __cplusplus
}
#endif

#endif
