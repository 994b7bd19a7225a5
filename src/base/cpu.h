/* Which instruction sets the kernels may use. A module with fast kernels fills its table with the
 * plain ones, then replaces entries for each flag in turn, from the oldest. Any thread.
 *
 * Code for x86-64 goes under `#ifdef __x86_64__`, and each of its functions names its instruction
 * set with a macro from here. NEON code goes under `#ifdef __aarch64__`, and needs no macro. */
#ifndef EMLIO_BASE_CPU_H
#define EMLIO_BASE_CPU_H

#include "base/error.h"

/* Each flag of x86-64 comes with those before it. */
enum {
    EMLIO_CPU_BMI2 = 1 << 0,   /* with BMI and MOVBE */
    EMLIO_CPU_AVX2 = 1 << 1,   /* with F16C */
    EMLIO_CPU_AVX512 = 1 << 2, /* as from Ice Lake and Zen 4: F, BW, DQ, VL, VBMI, VBMI2 and VNNI */
    EMLIO_CPU_NEON = 1 << 3,   /* as on every arm64 CPU, without later extensions */
};

#define EMLIO_BMI2 __attribute__((target("bmi,bmi2,movbe")))
#define EMLIO_AVX2 __attribute__((target("bmi,bmi2,movbe,avx2,f16c")))
#define EMLIO_AVX512                                                                               \
    __attribute__((target("bmi,bmi2,movbe,avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl,"           \
                          "avx512vbmi,avx512vbmi2,avx512vnni")))

/* For the helpers of a kernel, and for a body that is specialised by its constant arguments. */
#define EMLIO_INLINE inline __attribute__((always_inline))
#define EMLIO_AVX2_INLINE EMLIO_INLINE EMLIO_AVX2
#define EMLIO_AVX512_INLINE EMLIO_INLINE EMLIO_AVX512

/* A value of $EMLIO_KERNELS, and the flags that it allows. */
typedef struct emlio_cpu_level {
    const char *name;
    unsigned mask;
} emlio_cpu_level;

/* Those of this architecture, from "plain" upwards. The last has no name, and ends the list. */
extern const emlio_cpu_level emlio_cpu_levels[];

/* It costs one load. */
unsigned emlio_cpu_flags(void);

/* From now on, the flags are those of `mask` that this CPU has. */
void emlio_cpu_set_mask(unsigned mask);

/* Sets the mask by $EMLIO_KERNELS, as the first use of the flags does. EMLIO_EINVAL if that names
 * no level of this architecture; the kernels are then the plain ones. */
emlio_status emlio_cpu_load_level(emlio_error *err);

#endif
