/* Finds the array in a stored value: an Example's list, JSON, .npy, a TensorProto or bare bytes. */
#ifndef EMLIO_FIELD_TENSOR_H
#define EMLIO_FIELD_TENSOR_H

#include "base/dtype.h"
#include "format/example.h"
#include "format/npy.h"

/* All zeros is empty. It may point into the value. Free its `contents`. */
typedef struct emlio_tensor {
    emlio_npy layout;    /* C order and little-endian, once it has been read */
    const uint8_t *data; /* need not be aligned */
    emlio_feature_values contents;
    bool ragged; /* the steps of a sequence differ in length, so the layout is flat */
    /* Of JSON: these types would change a whole number, or make a number infinite. */
    bool over_float32, over_float64;
} emlio_tensor;

/* `dtype` is what the numbers are wanted as, and so that of bare bytes; or EMLIO_NO_DTYPE. */
emlio_status emlio_tensor_of_value(const emlio_value *value, int dtype, emlio_tensor *tensor,
                                   emlio_error *err);
emlio_status emlio_tensor_of_json(emlio_span text, int dtype, emlio_tensor *tensor,
                                  emlio_error *err);

#endif
