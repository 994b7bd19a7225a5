/* What an array field asks for. */
#ifndef EMLIO_FIELD_ARRAY_SPEC_H
#define EMLIO_FIELD_ARRAY_SPEC_H

#include "format/npy.h"

typedef struct emlio_array_spec {
    int dtype; /* EMLIO_NO_DTYPE: as stored */
    bool has_shape;
    bool is_open; /* one side is -1 */
    int ndim;
    int64_t shape[EMLIO_MAX_DIMS];
    uint64_t count; /* the product of the other sides */
    uint64_t fill;  /* in its lowest bytes, an element for a sample that lacks the field */
} emlio_array_spec;

/* `shape` is numbers between commas. It and `fill` may be NULL. The dtype is set beforehand. */
emlio_status emlio_array_spec_parse(emlio_array_spec *spec, const char *shape, const char *fill,
                                    emlio_error *err);

#endif
