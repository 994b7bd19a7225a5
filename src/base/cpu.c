#include "base/cpu.h"

#include <stdatomic.h>
#include <string.h>

#include "base/text.h"

#define UNKNOWN (~0U)

static atomic_uint flags = UNKNOWN;

void emlio_cpu_set_mask(unsigned mask)
{
    unsigned found = 0;
#ifdef __x86_64__
    /* Not all compilers can ask for F16C and MOVBE, but every CPU with AVX2 has them. */
    if (__builtin_cpu_supports("avx2"))
        found = EMLIO_CPU_AVX2 | (__builtin_cpu_supports("bmi2") ? EMLIO_CPU_BMI2 : 0);
#endif
    atomic_store(&flags, found & mask);
}

void emlio_cpu_load(void)
{
    emlio_cpu_set_mask(strcmp(emlio_text_variable("EMLIO_KERNELS", ""), "plain") == 0 ? 0 : ~0U);
}

unsigned emlio_cpu_flags(void)
{
    if (atomic_load(&flags) == UNKNOWN)
        emlio_cpu_load();
    return atomic_load(&flags);
}
