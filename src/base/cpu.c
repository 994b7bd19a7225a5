#include "base/cpu.h"

#include <stdatomic.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/text.h"

#define UNKNOWN (~0U)

const emlio_cpu_level emlio_cpu_levels[] = {
    {"plain", 0},
#if defined(__x86_64__)
#define LEVEL_NAMES "plain, avx2 or avx512"
    {"avx2", EMLIO_CPU_BMI2 | EMLIO_CPU_AVX2},
    {"avx512", EMLIO_CPU_BMI2 | EMLIO_CPU_AVX2 | EMLIO_CPU_AVX512},
#elif defined(__aarch64__)
#define LEVEL_NAMES "plain or neon"
    {"neon", EMLIO_CPU_NEON},
#else
#define LEVEL_NAMES "plain"
#endif
    {NULL, 0},
};

static atomic_uint flags = UNKNOWN;

static unsigned detect(void)
{
#if defined(__x86_64__)
    /* Not all compilers have names for these two, which a virtual CPU with AVX2 may lack. */
    unsigned eax, ebx, ecx, edx;
    __cpuid(1, eax, ebx, ecx, edx);
    if (!(ecx & bit_F16C) || !(ecx & bit_MOVBE))
        return 0;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi") ||
        !__builtin_cpu_supports("bmi2"))
        return 0;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2") &&
                  __builtin_cpu_supports("avx512vnni");
    return EMLIO_CPU_BMI2 | EMLIO_CPU_AVX2 | (avx512 ? EMLIO_CPU_AVX512 : 0);
#elif defined(__aarch64__)
    return EMLIO_CPU_NEON;
#else
    return 0;
#endif
}

void emlio_cpu_set_mask(unsigned mask)
{
    atomic_store(&flags, detect() & mask);
}

emlio_status emlio_cpu_load_level(emlio_error *err)
{
    const char *name = emlio_text_variable("EMLIO_KERNELS", NULL);
    if (!name) {
        emlio_cpu_set_mask(~0U);
        return EMLIO_OK;
    }
    const emlio_cpu_level *level = emlio_cpu_levels;
    while (level->name && strcmp(level->name, name) != 0)
        level++;
    emlio_cpu_set_mask(level->mask);
    if (!level->name)
        return emlio_fail(err, EMLIO_EINVAL,
                          "$EMLIO_KERNELS must be " LEVEL_NAMES " on this machine, not '%s'", name);
    return EMLIO_OK;
}

unsigned emlio_cpu_flags(void)
{
    if (atomic_load(&flags) == UNKNOWN)
        (void)emlio_cpu_load_level(NULL);
    return atomic_load(&flags);
}
