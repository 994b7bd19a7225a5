#include "field/tensor.h"

#include <float.h>
#include <math.h>

#include "base/util.h"
#include "format/json.h"

static bool is_exact(int64_t whole, double real)
{
    return real < 0x1p63 && (int64_t)real == whole;
}

/* The elements are int64 until one is not, and float64 from then on. */
static bool add_number(emlio_span text, bool wants_integers, emlio_tensor *t)
{
    emlio_bytes *values = &t->contents.values;
    int64_t whole;
    double real;
    bool is_whole =
        wants_integers ? emlio_json_whole(text, &whole) : emlio_json_integer(text, &whole);
    t->over_float64 |= is_whole && !is_exact(whole, (double)whole);
    t->over_float32 |= is_whole && !is_exact(whole, (float)whole);
    if (t->layout.dtype == EMLIO_INT64 && is_whole) {
        emlio_bytes_add(values, &whole, sizeof whole);
        return true;
    }
    /* A whole number too large for int64 would lose digits. */
    bool too_large = !is_whole && text.data[text.size - 1] <= '9' &&
                     !memchr(text.data, '.', text.size) && !memchr(text.data, 'e', text.size) &&
                     !memchr(text.data, 'E', text.size);
    if (too_large || !emlio_json_real(text, &real))
        return false;
    /* Every float from here on is whole, but this one is not the number that was written. */
    if (wants_integers && !is_whole && fabs(real) >= 0x1p53)
        return false;
    t->over_float32 |= isfinite(real) && fabs(real) > FLT_MAX;
    for (size_t at = 0; t->layout.dtype == EMLIO_INT64 && at < values->size; at += sizeof whole) {
        double earlier = (double)(int64_t)emlio_load64(values->data + at);
        memcpy(values->data + at, &earlier, sizeof earlier);
    }
    t->layout.dtype = EMLIO_FLOAT64;
    emlio_bytes_add(values, &real, sizeof real);
    return true;
}

static bool add_nested(emlio_span value, int depth, bool wants_integers, emlio_tensor *t)
{
    emlio_span walk, element;
    if (depth == t->layout.ndim)
        return add_number(value, wants_integers, t);
    if (!emlio_json_enter(value, '[', &walk))
        return false;
    int64_t count = 0;
    for (; emlio_json_next(&walk, &element); count++)
        if (!add_nested(element, depth + 1, wants_integers, t))
            return false;
    if (t->layout.shape[depth] < 0)
        t->layout.shape[depth] = count;
    return t->layout.shape[depth] == count;
}

emlio_status emlio_tensor_of_json(emlio_span text, int dtype, emlio_tensor *t, emlio_error *err)
{
    emlio_span value;
    size_t fault;
    if (!emlio_json_check(text, &value, &fault))
        return emlio_json_is_too_deep(text, err)
                   ? EMLIO_EDATA
                   : emlio_fail(err, EMLIO_EDATA, "it is not valid JSON, from its byte %zu", fault);
    t->layout = (emlio_npy){.dtype = EMLIO_INT64};
    t->contents.values.size = 0;
    t->over_float32 = t->over_float64 = false;
    for (emlio_span start = value;
         t->layout.ndim < EMLIO_MAX_DIMS && emlio_json_take_mark(&start, '[');)
        t->layout.shape[t->layout.ndim++] = -1;
    bool wants_integers = dtype != EMLIO_NO_DTYPE && !emlio_dtype_is_float((emlio_dtype)dtype);
    if (!add_nested(value, 0, wants_integers, t) && !t->contents.values.failed)
        return emlio_fail(err, EMLIO_EDATA,
                          "%.*s is not a number or a regular list of numbers within int64 or "
                          "float64; Json(name) gives any value",
                          (int)EMLIO_MIN(value.size, 40), (const char *)value.data);
    if (dtype == EMLIO_NO_DTYPE && t->layout.dtype == EMLIO_FLOAT64 && t->over_float64)
        return emlio_fail(err, EMLIO_EDATA,
                          "it holds both floats and a whole number that float64 would change: "
                          "choose a dtype, or use Json(name)");
    t->layout.count = t->contents.values.size / sizeof(int64_t);
    t->data = t->contents.values.data;
    return t->contents.values.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

/* Copies an array into C order and little-endian. */
static emlio_status make_c_order(emlio_tensor *t, emlio_error *err)
{
    emlio_npy *layout = &t->layout;
    size_t width = emlio_dtype_width(layout->dtype);
    emlio_bytes copy = {0};
    uint8_t *to = emlio_bytes_extend(&copy, layout->count * width);
    if (!to)
        return emlio_fail_memory(err);
    for (uint64_t i = 0; i < layout->count; i++) {
        uint64_t place = layout->fortran_order ? 0 : i, rest = i;
        for (int axis = layout->ndim; layout->fortran_order && axis-- > 0;) {
            uint64_t length = (uint64_t)layout->shape[axis];
            place = place * length + rest % length;
            rest /= length;
        }
        for (size_t byte = 0; byte < width; byte++)
            *to++ = t->data[place * width + (layout->big_endian ? width - 1 - byte : byte)];
    }
    emlio_bytes_free(&t->contents.values);
    t->contents.values = copy;
    t->data = copy.data;
    return EMLIO_OK;
}

static emlio_status read_bare(emlio_span bytes, int dtype, emlio_tensor *t, emlio_error *err)
{
    if (dtype == EMLIO_NO_DTYPE)
        return emlio_fail(err, EMLIO_EDATA,
                          "it holds bytes that are no .npy array: give the dtype that they are in");
    size_t width = emlio_dtype_width((emlio_dtype)dtype);
    if (bytes.size % width != 0)
        return emlio_fail(err, EMLIO_EDATA, "its %zu bytes are no whole number of %s", bytes.size,
                          emlio_dtype_names[dtype]);
    t->layout = (emlio_npy){(emlio_dtype)dtype, .ndim = 1, .shape = {(int64_t)(bytes.size / width)},
                            .count = bytes.size / width};
    t->data = bytes.data;
    return EMLIO_OK;
}

static emlio_status read_bytes(emlio_span bytes, int dtype, emlio_tensor *t, emlio_error *err)
{
    static const char zip[] = "PK\x03\x04";
    if (emlio_npy_recognise(bytes)) {
        emlio_status rc = emlio_npy_parse(bytes, bytes.size, &t->layout, err);
        if (rc != EMLIO_OK)
            return rc;
    } else if (emlio_span_take_prefix(&(emlio_span){bytes.data, bytes.size}, zip)) {
        return emlio_fail(err, EMLIO_EDATA,
                          "it is a zip archive, as .npz and .pth are: load it from Bytes(name)");
    } else if (!emlio_tensor_proto_parse(bytes, &t->layout)) {
        return read_bare(bytes, dtype, t, err);
    }
    t->data = bytes.data + t->layout.data_offset;
    return t->layout.big_endian || t->layout.fortran_order ? make_c_order(t, err) : EMLIO_OK;
}

/* Lays byte strings end to end, and counts the steps in their elements. */
static emlio_status join_strings(const emlio_value *value, int dtype, emlio_tensor *t,
                                 emlio_error *err)
{
    const emlio_span *strings = (const emlio_span *)(void *)t->contents.values.data;
    emlio_bytes joined = {0};
    emlio_status rc = EMLIO_OK;
    t->contents.steps.size = 0;
    for (size_t i = 0; i < value->count && rc == EMLIO_OK; i++) {
        rc = read_bare(strings[i], dtype, t, err);
        emlio_bytes_add(&joined, strings[i].data, strings[i].size);
        emlio_bytes_add(&t->contents.steps, &t->layout.count, sizeof t->layout.count);
    }
    emlio_bytes_free(&t->contents.values);
    t->contents.values = joined;
    if (joined.failed || t->contents.steps.failed)
        return emlio_fail_memory(err);
    return rc == EMLIO_OK ? read_bare(emlio_bytes_span(&joined), dtype, t, err) : rc;
}

emlio_status emlio_tensor_of_value(const emlio_value *value, int dtype, emlio_tensor *t,
                                   emlio_error *err)
{
    bool strings = value->kind == EMLIO_VALUE_BYTES;
    if (value->kind == EMLIO_VALUE_JSON)
        return emlio_tensor_of_json(value->bytes, dtype, t, err);
    if (strings && value->count == 1 && !value->feature.sequence)
        return read_bytes(value->bytes, dtype, t, err);
    if (!emlio_feature_read_values(&value->feature, &t->contents))
        return emlio_fail_memory(err);
    emlio_status rc =
        strings ? join_strings(value, dtype, t, err)
                : read_bare(emlio_bytes_span(&t->contents.values),
                            value->kind == EMLIO_VALUE_INTS ? EMLIO_INT64 : EMLIO_FLOAT32, t, err);
    if (rc != EMLIO_OK || !(strings || value->feature.sequence))
        return rc;
    const uint64_t *steps = (const uint64_t *)(void *)t->contents.steps.data;
    size_t count = t->contents.steps.size / sizeof *steps;
    for (size_t i = 1; i < count; i++)
        t->ragged |= steps[i] != steps[0];
    if (!t->ragged) {
        t->layout.ndim = 2;
        t->layout.shape[0] = (int64_t)count;
        t->layout.shape[1] = count > 0 ? (int64_t)steps[0] : 0;
    }
    return EMLIO_OK;
}
