#include "support/kernels.h"

#include "base/dtype_convert.h"

KERNEL_CHECK(widen)
{
    static const emlio_dtype types[] = {EMLIO_UINT16, EMLIO_UINT8, EMLIO_INT32, EMLIO_UINT32};
    emlio_dtype type = types[kernel_choice(0, 0, EMLIO_COUNT(types) - 1)];
    size_t count = (size_t)kernel_size(2048, 100);
    const void *in = kernel_input(count * emlio_dtype_width(type), 1);
    int64_t *out = kernel_output(count * sizeof *out, sizeof *out);
    KERNEL_RUN(count,
               assert_int_equal(emlio_convert(in, type, out, EMLIO_INT64, count, NULL), EMLIO_OK));
}
