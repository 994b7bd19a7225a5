/* Which instruction sets the kernels may use. A module with fast kernels fills its table with the
 * plain ones, then replaces entries for each flag in turn, from the oldest. Any thread. */
#ifndef EMLIO_BASE_CPU_H
#define EMLIO_BASE_CPU_H

enum {
    EMLIO_CPU_BMI2 = 1 << 0, /* with BMI and MOVBE */
    EMLIO_CPU_AVX2 = 1 << 1, /* with F16C */
};

/* It costs one load. */
unsigned emlio_cpu_flags(void);

/* From now on, the flags are those of `mask` that this CPU has. */
void emlio_cpu_set_mask(unsigned mask);

/* Sets the mask by $EMLIO_KERNELS, as the first use of the flags does. It is 0 for "plain". */
void emlio_cpu_load(void);

#endif
