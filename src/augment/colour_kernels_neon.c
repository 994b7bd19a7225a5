#include "augment/colour_kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define VECTOR_KERNELS emlio_colour_kernels_neon
#include "augment/colour_vectors.h"

static VECTOR_INLINE ints min_bytes(ints a, ints b)
{
    return (ints)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

static VECTOR_INLINE ints max_bytes(ints a, ints b)
{
    return (ints)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

static VECTOR_INLINE ints min_ints(ints a, ints b)
{
    return vminq_s32(a, b);
}

static VECTOR_INLINE ints max_ints(ints a, ints b)
{
    return vmaxq_s32(a, b);
}

static VECTOR_INLINE ints abs_ints(ints a)
{
    return vabsq_s32(a);
}

static VECTOR_INLINE shorts multiply_high(shorts a, shorts b)
{
    return vuzp2q_u16((uint16x8_t)vmull_u16(vget_low_u16(a), vget_low_u16(b)),
                      (uint16x8_t)vmull_high_u16(a, b));
}

static VECTOR_INLINE ints dot_pairs(shorts a, shorts b)
{
    return (ints)vpaddq_u32(vmull_u16(vget_low_u16(a), vget_low_u16(b)), vmull_high_u16(a, b));
}

static VECTOR_INLINE ints word_at(const uint32_t words[8], ints index)
{
    ints bytes = index * 0x04040404 + 0x03020100;
    return (ints)vqtbl2q_u8(vld1q_u8_x2((const uint8_t *)words), (uint8x16_t)bytes);
}

static VECTOR_INLINE ints pack_pixels(ints red, ints green, ints blue)
{
    const uint8x16_t order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    uint8x8_t red_green = vqmovn_u16(vqmovun_high_s32(vqmovun_s32(red), green));
    uint16x8_t blues = vcombine_u16(vqmovun_s32(blue), vdup_n_u16(0));
    return (ints)vqtbl1q_u8(vqmovn_high_u16(red_green, blues), order);
}

#endif
