#include "augment/pair_blend.h"

#include "support/kernels.h"

/* Finite numbers, since CPUs differ in the bits of a NaN. */
static void *finite_elements(size_t count, size_t width)
{
    uint8_t *bytes = kernel_output(count * width, width);
    for (size_t i = 0; width > 1 && i < count; i++) {
        uint8_t *top = &bytes[(i + 1) * width - 1];
        *top = kernel_is_timed() ? 0x3f : *top & 0xf7;
    }
    return bytes;
}

static void check(emlio_dtype dtype, size_t width)
{
    size_t count = (size_t)kernel_size(3 * 224 * 224, 500);
    void *a = finite_elements(count, width), *b = finite_elements(count, width);
    double lambda = kernel_random(0, 1000) / (kernel_random(0, 1) ? 1000.0 : 1024.0);
    KERNEL_RUN(2 * count / 3, emlio_blend_pair(dtype, a, b, count, lambda));
}

KERNEL_CHECK(uint8)
{
    check(EMLIO_UINT8, 1);
}

KERNEL_CHECK(float16)
{
    check(EMLIO_FLOAT16, 2);
}

KERNEL_CHECK(bfloat16)
{
    check(EMLIO_BFLOAT16, 2);
}

KERNEL_CHECK(float32)
{
    check(EMLIO_FLOAT32, 4);
}
