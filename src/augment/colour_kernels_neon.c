#include "augment/colour_kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define VECTOR_KERNELS emlio_colour_kernels_neon
#include "augment/colour_vector.h"

static VECTOR_INLINE vint min_bytes(vint a, vint b)
{
    return (vint)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

static VECTOR_INLINE vint max_bytes(vint a, vint b)
{
    return (vint)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

static VECTOR_INLINE vint min_ints(vint a, vint b)
{
    return vminq_s32(a, b);
}

static VECTOR_INLINE vint max_ints(vint a, vint b)
{
    return vmaxq_s32(a, b);
}

static VECTOR_INLINE vint abs_ints(vint a)
{
    return vabsq_s32(a);
}

static VECTOR_INLINE vshort multiply_high(vshort a, vshort b)
{
    return vuzp2q_u16((uint16x8_t)vmull_u16(vget_low_u16(a), vget_low_u16(b)),
                      (uint16x8_t)vmull_high_u16(a, b));
}

static VECTOR_INLINE vint dot_pairs(vshort a, vshort b)
{
    return (vint)vpaddq_u32(vmull_u16(vget_low_u16(a), vget_low_u16(b)), vmull_high_u16(a, b));
}

static VECTOR_INLINE vint word_at(const uint32_t words[8], vint index)
{
    vint bytes = index * 0x04040404 + 0x03020100;
    return (vint)vqtbl2q_u8(vld1q_u8_x2((const uint8_t *)words), (uint8x16_t)bytes);
}

static VECTOR_INLINE vint pack_pixels(vint red, vint green, vint blue)
{
    const uint8x16_t order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    uint8x8_t red_green = vqmovn_u16(vqmovun_high_s32(vqmovun_s32(red), green));
    uint16x8_t blues = vcombine_u16(vqmovun_s32(blue), vdup_n_u16(0));
    return (vint)vqtbl1q_u8(vqmovn_high_u16(red_green, blues), order);
}

#endif
