#include "format/npy.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/util.h"
#include "format/json.h"

#define MAGIC "\x93NUMPY"
/* For the product of the sides that are not 0. An empty array has no bytes to bound those, and its
 * strides must fit in any type and batch. */
#define MAX_EXTENT ((uint64_t)1 << 44)

bool emlio_npy_recognise(emlio_span head)
{
    return emlio_span_take_prefix(&head, MAGIC);
}

/* The header is a Python dict. Gives what follows a quoted key and its colon. */
static bool find_value(emlio_span header, const char *key, emlio_span *value)
{
    const uint8_t *at = memmem(header.data, header.size, key, strlen(key));
    emlio_span taken;
    *value = header;
    if (!at || !emlio_span_take(value, (size_t)(at - header.data) + strlen(key) + 1, &taken) ||
        !emlio_json_take_mark(value, ':'))
        return false;
    emlio_json_skip_blanks(value);
    return true;
}

static bool read_type(emlio_span text, emlio_npy *npy)
{
    static const char *const codes[] = {
        [EMLIO_UINT8] = "u1",   [EMLIO_FLOAT16] = "f2", [EMLIO_FLOAT32] = "f4",
        [EMLIO_FLOAT64] = "f8", [EMLIO_INT64] = "i8",   [EMLIO_BOOL] = "b1",
        [EMLIO_INT8] = "i1",    [EMLIO_INT16] = "i2",   [EMLIO_INT32] = "i4",
        [EMLIO_UINT16] = "u2",  [EMLIO_UINT32] = "u4",  [EMLIO_UINT64] = "u8"};
    /* A quote, the byte order, the code and a quote. */
    if (text.size < 5 || text.data[0] != text.data[4])
        return false;
    npy->big_endian = text.data[1] == '>';
    for (size_t i = 0; i < EMLIO_COUNT(codes); i++) {
        npy->dtype = (emlio_dtype)i;
        if (codes[i] && memcmp(codes[i], text.data + 2, 2) == 0)
            return true;
    }
    return false;
}

static bool read_shape(emlio_span text, emlio_npy *npy)
{
    if (!emlio_json_take_mark(&text, '('))
        return false;
    for (uint64_t size, extent = 1; !emlio_json_take_mark(&text, ')');
         emlio_json_take_mark(&text, ',')) {
        if (npy->ndim == EMLIO_MAX_DIMS || !emlio_span_take_decimal(&text, &size) ||
            __builtin_mul_overflow(extent, EMLIO_MAX(size, 1U), &extent) || extent > MAX_EXTENT)
            return false;
        npy->count *= size;
        emlio_span_take_prefix(&text, "L"); /* Python 2 */
        npy->shape[npy->ndim++] = (int64_t)size;
    }
    return true;
}

static bool take_header(emlio_span *file, emlio_span *header)
{
    emlio_span version, length;
    uint8_t size[4] = {0};
    if (!emlio_span_take_prefix(file, MAGIC) || !emlio_span_take(file, 2, &version) ||
        !emlio_span_take(file, version.data[0] == 1 ? 2 : 4, &length))
        return false;
    memcpy(size, length.data, length.size);
    return emlio_span_take(file, emlio_load32(size), header);
}

emlio_status emlio_npy_parse(emlio_span head, uint64_t size, emlio_npy *npy, emlio_error *err)
{
    emlio_span rest = head, header, type, order, shape;
    *npy = (emlio_npy){.count = 1};
    if (!take_header(&rest, &header) || !find_value(header, "descr", &type) ||
        !find_value(header, "fortran_order", &order) || !find_value(header, "shape", &shape))
        return emlio_fail(err, EMLIO_EDATA, "the .npy header is damaged or cut short");
    if (!read_type(type, npy))
        return emlio_fail(err, EMLIO_EDATA,
                          "the .npy array holds objects, text, records or complex numbers; only "
                          "plain numbers are read");
    if (!read_shape(shape, npy))
        return emlio_fail(err, EMLIO_EDATA,
                          "the .npy shape is damaged, or has more than %d dimensions",
                          EMLIO_MAX_DIMS);
    npy->fortran_order = emlio_span_take_prefix(&order, "True");
    npy->data_offset = head.size - rest.size;
    if (npy->count > (size - npy->data_offset) / emlio_dtype_width(npy->dtype))
        return emlio_fail(err, EMLIO_EDATA,
                          "the .npy array is cut short: its header promises %" PRIu64 " elements",
                          npy->count);
    return EMLIO_OK;
}
