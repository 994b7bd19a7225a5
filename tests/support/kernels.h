/* Compares every vector kernel with its plain twin, and times them. Each file in tests/kernels
 * holds the checks of one module, and all are linked into the program test_kernels:
 *
 *     KERNEL_CHECK(invert)
 *     {
 *         int32_t width = kernel_size(224, 300);
 *         const emlio_pixel *in = kernel_input(width * sizeof *in, sizeof *in);
 *         emlio_pixel *out = kernel_output(width * sizeof *out, sizeof *out);
 *         KERNEL_RUN(width, emlio_kernels_choose().invert(in, width, out));
 *     }
 *
 * For each of many seeds, a check is called once for every level that the CPU has, with the flags
 * of base/cpu.h set to that level and the same random numbers. Its outputs must be the same bytes
 * each time. It may call a kernel, or any function that chooses kernels by the flags.
 *
 *     test_kernels [--bench] [--seed N] [--rounds N] [PATTERN]    as in "resize.*" */
#ifndef EMLIO_TEST_KERNELS_H
#define EMLIO_TEST_KERNELS_H

#include "image/stage.h"
#include "support/test.h"

/* Defines a check, whose name is FILE.NAME. */
#define KERNEL_CHECK(name)                                                                         \
    static void check_##name(void);                                                                \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        kernel_register(__FILE__, #name, check_##name);                                            \
    }                                                                                              \
    static void check_##name(void)

/* Runs the statement once, or again and again under --bench, which gives the time for each of its
 * `items` (pixels, as a rule). Once in each check. */
#define KERNEL_RUN(items, ...)                                                                     \
    do {                                                                                           \
        for (uint64_t calls_; (calls_ = kernel_next_calls((uint64_t)(items)));)                    \
            while (calls_--) {                                                                     \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
    } while (0)

/* From `low` to `high`, both included. */
int32_t kernel_random(int32_t low, int32_t high);

/* The same, but `typical` under --bench. */
int32_t kernel_choice(int32_t typical, int32_t low, int32_t high);

/* From 1 to `max`, and often small; `typical` under --bench. */
int32_t kernel_size(int32_t typical, int32_t max);

/* Whether this is --bench, for a check that needs more than kernel_choice to be typical. */
bool kernel_is_timed(void);

/* Memory that lasts for this call of the check. */
emlio_arena *kernel_arena(void);

/* Noise, at a random multiple of `alignment`. EMLIO_ARENA_SLACK more bytes may be read. Now and
 * then it is all 0 and 255, or has a narrow range. */
void *kernel_input(size_t size, size_t alignment);

/* Noise too, so it also serves a kernel that works in place. Its bytes are compared, and writing
 * just before or after them fails the check. */
void *kernel_output(size_t size, size_t alignment);

/* Rows of noise, as from emlio_rows_new. */
emlio_rows kernel_rows(int32_t count, int32_t width);

/* Compares these bytes too, as they are now: for results in memory of the check's own. */
void kernel_compare(const void *bytes, size_t size);

/* Compares the first `channels` bytes, 1 to 4, of the first `width` pixels of each row. */
void kernel_compare_rows(emlio_rows rows, int32_t width, int channels);

/* For the macros. */
void kernel_register(const char *file, const char *name, void (*check)(void));
uint64_t kernel_next_calls(uint64_t items);

#endif
