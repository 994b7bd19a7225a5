/* The plain loops go from one 0xff to the next with the C library's vector code, and pay for a
 * mispredicted branch at each. Only AVX-512 can drop bytes from a vector, and so do without. */
#include "jpeg/stuffing.h"

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

/* Stops a little before a marker or the end, and never between 0xff and its zero. */
EMLIO_AVX512 static uint8_t *unstuff_avx512(const uint8_t **from, const uint8_t *end, uint8_t *out)
{
    const uint8_t *in = *from;
    uint64_t carry = 0;
    for (; end - in > 64; in += 64) {
        __m512i bytes = _mm512_loadu_si512(in), next = _mm512_loadu_si512(in + 1);
        uint64_t prefixes = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(-1));
        if (_mm512_mask_test_epi8_mask(prefixes, next, next))
            break;
        uint64_t kept = ~(prefixes << 1 | carry);
        _mm512_storeu_si512(out, _mm512_maskz_compress_epi8(kept, bytes));
        out += __builtin_popcountll(kept);
        carry = prefixes >> 63;
    }
    *from = in + carry;
    return out;
}

/* Puts a zero after every byte, and keeps only those after 0xff. Stops a little before the end. */
EMLIO_AVX512 static uint8_t *stuff_avx512(const uint8_t **from, const uint8_t *end, uint8_t *out)
{
    const uint8_t *in = *from;
    for (; end - in >= 32; in += 32) {
        __m512i bytes = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)in));
        uint64_t prefixes = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(-1));
        uint64_t kept = prefixes << 1 | 0x5555555555555555;
        _mm512_storeu_si512(out, _mm512_maskz_compress_epi8(kept, bytes));
        out += __builtin_popcountll(kept);
    }
    *from = in;
    return out;
}
#endif

size_t emlio_unstuff(emlio_span *stuffed, bool restarts, uint8_t *data)
{
    uint8_t *out = data;
    const uint8_t *in = stuffed->data, *end = in + stuffed->size;
    while (in < end) {
#ifdef __x86_64__
        if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
            out = unstuff_avx512(&in, end, out);
#endif
        const uint8_t *prefix = memchr(in, 0xff, (size_t)(end - in));
        out = mempcpy(out, in, (size_t)((prefix ? prefix : end) - in));
        in = prefix ? prefix : end;
        if (end - in < 2 || (in[1] != 0 && !(restarts && (in[1] & 0xf8) == 0xd0)))
            break;
        if (in[1] == 0)
            *out++ = 0xff;
        in += 2;
    }
    memset(out, 0, EMLIO_SCAN_SLACK);
    *stuffed = (emlio_span){in, (size_t)(end - in)};
    return (size_t)(out - data);
}

size_t emlio_stuff(emlio_span data, uint8_t *stuffed)
{
    uint8_t *out = stuffed;
    const uint8_t *in = data.data, *end = in + data.size;
#ifdef __x86_64__
    if (emlio_cpu_flags() & EMLIO_CPU_AVX512)
        out = stuff_avx512(&in, end, out);
#endif
    for (const uint8_t *prefix; (prefix = memchr(in, 0xff, (size_t)(end - in))); in = prefix + 1) {
        out = mempcpy(out, in, (size_t)(prefix + 1 - in));
        *out++ = 0;
    }
    return (size_t)((uint8_t *)mempcpy(out, in, (size_t)(end - in)) - stuffed);
}
