#include "field/column.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype_convert.h"
#include "base/vec.h"

typedef struct column_cell {
    emlio_array array;
    int64_t shape[EMLIO_MAX_DIMS];
    emlio_buffer *buffer;
    bool absent;
    EMLIO_VEC(struct column_cell *) parts; /* a group's */
} column_cell;

struct emlio_column {
    atomic_size_t references;
    emlio_column_kind kind;
    size_t stride; /* of a dense column's samples */
    size_t count;
    column_cell cells[];
};

struct emlio_batch {
    size_t size, count;
    emlio_column *columns[];
};

/* SIZE_MAX, which no allocation grants, if it overflows. */
static size_t array_bytes(const emlio_array *array)
{
    size_t bytes = emlio_dtype_width(array->dtype);
    for (int i = 0; i < array->ndim; i++)
        if (__builtin_mul_overflow(bytes, array->shape[i], &bytes))
            return SIZE_MAX;
    return bytes;
}

static void *give_memory(column_cell *c, emlio_buffer_pool *pool)
{
    c->absent = false;
    emlio_buffer_release(c->buffer);
    c->buffer = emlio_buffer_pool_take(pool, array_bytes(&c->array));
    return c->array.data = c->buffer ? emlio_buffer_data(c->buffer) : NULL;
}

static void empty(column_cell *c)
{
    for (size_t i = 0; i < c->parts.count; i++) {
        emlio_buffer_release(c->parts.items[i]->buffer);
        free(c->parts.items[i]);
    }
    free(c->parts.items);
    memset(&c->parts, 0, sizeof c->parts);
    emlio_buffer_release(c->buffer);
    c->buffer = NULL;
    c->array.data = NULL;
    c->shape[0] = 0;
}

emlio_batch *emlio_batch_new(size_t size, size_t columns)
{
    emlio_batch *batch = calloc(1, sizeof *batch + columns * sizeof(emlio_column *));
    if (batch)
        batch->size = size;
    return batch;
}

bool emlio_batch_add_column(emlio_batch *batch, const emlio_column_spec *spec,
                            emlio_buffer_pool *pool)
{
    bool dense = spec->kind == EMLIO_COLUMN_DENSE;
    size_t count = dense ? 1 : batch->size;
    emlio_column *column = malloc(sizeof *column + count * sizeof(column_cell));
    if (!column)
        return false;
    *column = (emlio_column){.references = 1, .kind = spec->kind, .count = count};
    batch->columns[batch->count++] = column;
    for (column_cell *c = column->cells; c < column->cells + count; c++)
        *c = (column_cell){.array = {NULL, spec->dtype, spec->ndim + 1, c->shape}};
    if (!dense)
        return true;

    column_cell *whole = column->cells;
    whole->shape[0] = (int64_t)batch->size;
    memcpy(whole->shape + 1, spec->shape, (size_t)spec->ndim * sizeof *spec->shape);
    column->stride = array_bytes(&whole->array) / batch->size;
    return give_memory(whole, pool) != NULL;
}

void *emlio_column_slot(emlio_column *column, size_t slot)
{
    return (uint8_t *)column->cells[0].array.data + slot * column->stride;
}

void *emlio_column_reserve(emlio_column *column, size_t slot, const emlio_array *like,
                           emlio_buffer_pool *pool)
{
    if (column->kind == EMLIO_COLUMN_DENSE)
        return emlio_column_slot(column, slot);
    column_cell *c = &column->cells[slot];
    if (column->kind == EMLIO_COLUMN_GROUP) {
        column_cell *part = calloc(1, sizeof *part);
        if (!part || !EMLIO_VEC_PUSH(&c->parts, part)) {
            free(part);
            return NULL;
        }
        c = part;
    }
    c->array = (emlio_array){NULL, like->dtype, like->ndim, c->shape};
    memcpy(c->shape, like->shape, (size_t)like->ndim * sizeof *c->shape);
    return give_memory(c, pool);
}

void emlio_column_clear(emlio_column *column, size_t slot, bool present)
{
    empty(&column->cells[slot]);
    column->cells[slot].absent = !present;
}

static emlio_dtype common_type(const emlio_column *column)
{
    emlio_dtype common = column->cells[0].array.dtype;
    for (const column_cell *c = column->cells; c < column->cells + column->count; c++) {
        bool floats = emlio_dtype_is_float(c->array.dtype) || emlio_dtype_is_float(common);
        if (c->array.dtype != common)
            common = floats ? EMLIO_FLOAT64 : EMLIO_INT64;
    }
    return common;
}

emlio_status emlio_column_stack(emlio_column *column, emlio_buffer_pool *pool, emlio_error *err)
{
    const emlio_array *first = &column->cells[0].array;
    column_cell whole = {.array = {NULL, common_type(column), first->ndim + 1, whole.shape},
                         .shape = {(int64_t)column->count}};
    memcpy(whole.shape + 1, first->shape, (size_t)first->ndim * sizeof *whole.shape);
    uint8_t *out = give_memory(&whole, pool);
    emlio_status rc = out ? EMLIO_OK : emlio_fail_memory(err);
    size_t stride = array_bytes(&whole.array) / column->count;
    for (size_t i = 0; i < column->count; i++) {
        const emlio_array *array = &column->cells[i].array;
        if (rc == EMLIO_OK)
            rc = emlio_convert_exactly(array->data, array->dtype, out + i * stride,
                                       whole.array.dtype,
                                       stride / emlio_dtype_width(whole.array.dtype), err);
        empty(&column->cells[i]);
    }
    column->kind = EMLIO_COLUMN_DENSE;
    column->count = 1;
    column->cells[0] = whole;
    column->cells[0].array.shape = column->cells[0].shape;
    return rc;
}

void emlio_column_share(emlio_column *column, size_t slot, emlio_span bytes, emlio_buffer *buffer)
{
    column_cell *c = &column->cells[slot];
    emlio_buffer_release(c->buffer);
    c->buffer = emlio_buffer_retain(buffer);
    c->absent = false;
    c->array.data = (void *)bytes.data;
    c->shape[0] = (int64_t)bytes.size;
}

size_t emlio_batch_size(const emlio_batch *batch)
{
    return batch->size;
}

emlio_column *emlio_batch_column(const emlio_batch *batch, size_t field)
{
    return field < batch->count ? batch->columns[field] : NULL;
}

void emlio_batch_free(emlio_batch *batch)
{
    for (size_t i = 0; batch && i < batch->count; i++)
        emlio_column_release(batch->columns[i]);
    free(batch);
}

emlio_column_kind emlio_column_kind_of(const emlio_column *column)
{
    return column->kind;
}

const emlio_array *emlio_column_array(const emlio_column *column, size_t i)
{
    return i < column->count ? &column->cells[i].array : NULL;
}

bool emlio_column_has(const emlio_column *column, size_t i)
{
    return column->kind == EMLIO_COLUMN_DENSE || (i < column->count && !column->cells[i].absent);
}

const emlio_array *emlio_column_part(const emlio_column *column, size_t i, size_t part)
{
    if (i >= column->count || part >= column->cells[i].parts.count)
        return NULL;
    return &column->cells[i].parts.items[part]->array;
}

void emlio_column_retain(emlio_column *column)
{
    atomic_fetch_add(&column->references, 1);
}

void emlio_column_release(emlio_column *column)
{
    if (!column || atomic_fetch_sub(&column->references, 1) > 1)
        return;
    for (size_t i = 0; i < column->count; i++)
        empty(&column->cells[i]);
    free(column);
}
