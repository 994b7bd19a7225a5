#include "field/array_spec.h"

#include <errno.h>
#include <stdlib.h>

#include "base/convert.h"
#include "format/json.h"

enum {
    MOST_ELEMENTS = 1 << 30
};

static bool take_side(emlio_span *text, emlio_array_spec *spec)
{
    uint64_t side;
    if (spec->ndim == EMLIO_MAX_DIMS - 1 || (spec->ndim > 0 && !emlio_span_take_prefix(text, ",")))
        return false;
    if (!spec->is_open && emlio_span_take_prefix(text, "-1")) {
        spec->is_open = true;
        spec->shape[spec->ndim++] = -1;
        return true;
    }
    if (!emlio_span_take_decimal(text, &side) || side > MOST_ELEMENTS)
        return false;
    spec->shape[spec->ndim++] = (int64_t)side;
    spec->count *= side;
    return spec->count <= MOST_ELEMENTS;
}

static bool read_fill(const char *fill, emlio_array_spec *spec)
{
    emlio_span text = emlio_span_of(fill);
    emlio_dtype dtype = (emlio_dtype)spec->dtype;
    int64_t whole;
    double real;
    if (emlio_json_whole(text, &whole))
        return emlio_convert(&whole, EMLIO_INT64, &spec->fill, dtype, 1, NULL) == EMLIO_OK;
    if (dtype == EMLIO_UINT64 && text.size > 0 && strspn(fill, "0123456789") == text.size) {
        errno = 0;
        spec->fill = strtoull(fill, NULL, 10);
        return errno == 0;
    }
    return emlio_dtype_is_float(dtype) && emlio_json_real(text, &real) &&
           emlio_convert(&real, EMLIO_FLOAT64, &spec->fill, dtype, 1, NULL) == EMLIO_OK;
}

emlio_status emlio_array_spec_parse(emlio_array_spec *spec, const char *shape, const char *fill,
                                    emlio_error *err)
{
    if (spec->dtype == EMLIO_BFLOAT16)
        return emlio_fail(err, EMLIO_EINVAL,
                          "an array cannot be bfloat16: choose float16 or float32");
    spec->has_shape = shape != NULL;
    spec->count = 1;
    bool sound = true;
    for (emlio_span text = emlio_span_of(shape ? shape : ""); sound && text.size > 0;)
        sound = take_side(&text, spec);
    if (!sound || (spec->is_open && spec->count == 0))
        return emlio_fail(err, EMLIO_EINVAL,
                          "shape must be at most %d whole numbers, of which one may be -1, for at "
                          "most 2^30 elements, not (%s)",
                          EMLIO_MAX_DIMS - 1, shape);
    if (fill && (!spec->has_shape || spec->is_open || spec->dtype == EMLIO_NO_DTYPE))
        return emlio_fail(err, EMLIO_EINVAL, "an array's default needs a dtype and a fixed shape");
    if (fill && !read_fill(fill, spec))
        return emlio_fail(err, EMLIO_EINVAL, "default must be a number that fits %s, not %s",
                          emlio_dtype_names[spec->dtype], fill);
    return EMLIO_OK;
}
