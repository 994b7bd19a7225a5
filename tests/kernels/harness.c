/* The program test_kernels. support/kernels.h tells what it does. */
#include "support/kernels.h"

#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/hash.h"
#include "base/text.h"

enum {
    MAX_CHECKS = 512,
    MAX_BUFFERS = 4096,
    GUARD = EMLIO_ARENA_SLACK, /* bytes on each side of an output */
    TIMED_BATCHES = 15
};

static const int64_t BATCH_TIME = EMLIO_MS / 2;

typedef struct kernel_check {
    char name[64];
    void (*run)(void);
} kernel_check;

/* Allocated by itself and to the byte, so that a sanitizer sees an access outside it. */
typedef struct buffer {
    uint8_t *memory, *start;
    size_t size;
    bool is_output;
    uint8_t before[GUARD], after[GUARD];
} buffer;

typedef struct stopwatch {
    uint64_t calls; /* in the batch that is running; 0 before the first */
    int batches;    /* that were long enough to count */
    int64_t began;
    double best; /* nanoseconds for each item */
} stopwatch;

static kernel_check checks[MAX_CHECKS];
static size_t check_count;

static struct {
    bool bench;
    uint64_t seed, rounds;
} options = {.rounds = 300};

/* One call of a check. */
static struct {
    uint64_t random;
    emlio_arena arena;
    buffer buffers[MAX_BUFFERS];
    size_t buffer_count;
    emlio_bytes results;
    stopwatch watch;
} call;

void kernel_register(const char *file, const char *name, void (*check)(void))
{
    if (check_count == MAX_CHECKS)
        abort();
    const char *module = emlio_text_basename(file);
    kernel_check *entry = &checks[check_count++];
    snprintf(entry->name, sizeof entry->name, "%.*s.%s", (int)strcspn(module, "."), module, name);
    entry->run = check;
}

static uint64_t random_bits(void)
{
    return emlio_mix(call.random += 0x9e3779b97f4a7c15U);
}

int32_t kernel_random(int32_t low, int32_t high)
{
    return (int32_t)(low + (int64_t)(random_bits() % (uint64_t)((int64_t)high - low + 1)));
}

int32_t kernel_choice(int32_t typical, int32_t low, int32_t high)
{
    return options.bench ? typical : kernel_random(low, high);
}

int32_t kernel_size(int32_t typical, int32_t max)
{
    int32_t limit = kernel_random(0, 1) ? max : max >> kernel_random(1, 5);
    return kernel_choice(typical, 1, EMLIO_MAX(limit, 1));
}

bool kernel_is_timed(void)
{
    return options.bench;
}

emlio_arena *kernel_arena(void)
{
    return &call.arena;
}

/* Extremes make filters overshoot, and a narrow range makes many equal levels. */
static void fill_noise(uint8_t *bytes, size_t size)
{
    const uint64_t each_byte = 0x0101010101010101;
    int32_t kind = kernel_choice(0, 0, 5);
    uint64_t floor = (uint64_t)kernel_random(0, UINT8_MAX - 7) * each_byte;
    for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
        uint64_t bits = random_bits();
        if (kind == 4)
            bits = (bits & each_byte) * UINT8_MAX;
        else if (kind == 5)
            bits = (bits & 7 * each_byte) + floor;
        memcpy(bytes + i, &bits, EMLIO_MIN(size - i, sizeof bits));
    }
}

static buffer *new_buffer(size_t size, size_t alignment)
{
    size_t shift = (size_t)kernel_choice(0, 0, GUARD - 1) / alignment * alignment;
    size_t total = GUARD + shift + size + GUARD;
    void *memory;
    if (call.buffer_count == MAX_BUFFERS || posix_memalign(&memory, GUARD, total) != 0)
        abort();
    fill_noise(memory, total);
    buffer *b = &call.buffers[call.buffer_count++];
    *b = (buffer){.memory = memory, .start = (uint8_t *)memory + GUARD + shift, .size = size};
    return b;
}

void *kernel_input(size_t size, size_t alignment)
{
    return new_buffer(size, alignment)->start;
}

void *kernel_output(size_t size, size_t alignment)
{
    buffer *b = new_buffer(size, alignment);
    b->is_output = true;
    memcpy(b->before, b->start - GUARD, GUARD);
    memcpy(b->after, b->start + size, GUARD);
    return b->start;
}

emlio_rows kernel_rows(int32_t count, int32_t width)
{
    emlio_rows rows;
    assert_true(emlio_rows_new(&call.arena, count, width, &rows));
    fill_noise((uint8_t *)rows.pixels,
               (size_t)count * rows.stride * sizeof *rows.pixels + EMLIO_ARENA_SLACK);
    return rows;
}

void kernel_compare(const void *bytes, size_t size)
{
    emlio_bytes_add(&call.results, bytes, size);
}

void kernel_compare_rows(emlio_rows rows, int32_t width, int channels)
{
    uint32_t mask = UINT32_MAX >> 8 * (4 - channels);
    for (int32_t row = 0; row < rows.count; row++) {
        uint8_t *copy = emlio_bytes_extend(&call.results, (size_t)width * sizeof(emlio_pixel));
        assert_non_null(copy);
        for (int32_t x = 0; x < width; x++, copy += sizeof(emlio_pixel))
            emlio_store32(copy, emlio_pixel_value(emlio_rows_at(rows, row)[x]) & mask);
    }
}

/* Doubles the calls until a batch is long enough to time, then keeps the best of several. */
uint64_t kernel_next_calls(uint64_t items)
{
    stopwatch *w = &call.watch;
    if (!options.bench)
        return w->calls = !w->calls;
    int64_t elapsed = emlio_read_clock(CLOCK_THREAD_CPUTIME_ID) - w->began;
    if (w->calls == 0) {
        w->calls = 1;
    } else if (w->batches == 0 && elapsed < BATCH_TIME) {
        w->calls *= 2;
    } else {
        double each = (double)elapsed / (double)(w->calls * items);
        w->best = w->batches == 0 ? each : EMLIO_MIN(w->best, each);
        if (++w->batches == TIMED_BATCHES)
            return 0;
    }
    w->began = emlio_read_clock(CLOCK_THREAD_CPUTIME_ID);
    return w->calls;
}

/* Whether this CPU has the level, which is then in force. */
static bool use_level(const emlio_cpu_level *level)
{
    emlio_cpu_set_mask(level->mask);
    return emlio_cpu_flags() == level->mask;
}

/* Leaves the outputs in call.results. False if the kernel wrote outside one. */
static bool run_once(const kernel_check *check, uint64_t seed)
{
    call.random = emlio_mix(seed);
    call.results.size = 0;
    call.watch = (stopwatch){0};
    check->run();
    bool inside = true;
    while (call.buffer_count > 0) {
        const buffer *b = &call.buffers[--call.buffer_count];
        if (b->is_output) {
            kernel_compare(b->start, b->size);
            inside &= memcmp(b->before, b->start - GUARD, GUARD) == 0 &&
                      memcmp(b->after, b->start + b->size, GUARD) == 0;
        }
        free(b->memory);
    }
    /* Or a twin that left something unwritten would find the last one's result there. */
    if (call.arena.used > 0)
        memset(call.arena.kept, 0xa5, call.arena.used);
    emlio_arena_reset(&call.arena);
    assert_false(call.results.failed);
    return inside;
}

static void expect_same(const emlio_bytes *plain, const emlio_cpu_level *level, uint64_t seed)
{
    const emlio_bytes *got = &call.results;
    if (emlio_span_equal(emlio_bytes_span(plain), emlio_bytes_span(got)))
        return;
    if (got->size != plain->size)
        fail_msg("--seed %" PRIu64 ": %s gives %zu bytes, and plain %zu", seed, level->name,
                 got->size, plain->size);
    size_t at = 0;
    while (got->data[at] == plain->data[at])
        at++;
    fail_msg("--seed %" PRIu64 ": at byte %zu of %zu, %s gives %d, and plain %d", seed, at,
             got->size, level->name, got->data[at], plain->data[at]);
}

static void compare_levels(void **state)
{
    static emlio_bytes plain;
    size_t compared = 0;
    for (uint64_t seed = options.seed; seed < options.seed + options.rounds; seed++) {
        for (const emlio_cpu_level *level = emlio_cpu_levels; level->name; level++) {
            if (!use_level(level))
                continue;
            if (!run_once(*state, seed))
                fail_msg("--seed %" PRIu64 ": %s writes outside its output", seed, level->name);
            if (level->mask != 0) {
                expect_same(&plain, level, seed);
                continue;
            }
            plain.size = 0;
            emlio_bytes_add(&plain, call.results.data, call.results.size);
            compared += plain.size;
        }
    }
    if (compared == 0)
        fail_msg("%s", "the check has no output to compare");
}

static int compare_all(void)
{
    static struct CMUnitTest tests[MAX_CHECKS];
    for (size_t i = 0; i < check_count; i++)
        tests[i] = (struct CMUnitTest){
            .name = checks[i].name, .test_func = compare_levels, .initial_state = &checks[i]};
    return _cmocka_run_group_tests("kernels", tests, check_count, NULL, NULL) != 0;
}

static void time_levels(const kernel_check *check)
{
    double plain = 0;
    for (const emlio_cpu_level *level = emlio_cpu_levels; level->name; level++) {
        if (!use_level(level))
            continue;
        run_once(check, options.seed);
        if (call.watch.batches == 0)
            return;
        if (level->mask == 0)
            printf("%-36s %10.3f", check->name, plain = call.watch.best);
        else
            printf(" %10.3f %5.1fx", call.watch.best, plain / call.watch.best);
    }
    printf("\n");
}

static int time_all(void)
{
    printf("%-36s", "nanoseconds for each item");
    for (const emlio_cpu_level *level = emlio_cpu_levels; level->name; level++)
        if (use_level(level))
            printf(" %*s", level->mask == 0 ? 10 : 17, level->name);
    printf("\n");
    for (size_t i = 0; i < check_count; i++)
        time_levels(&checks[i]);
    return 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const kernel_check *)a)->name, ((const kernel_check *)b)->name);
}

static void keep_matching(const char *pattern)
{
    size_t kept = 0;
    for (size_t i = 0; i < check_count; i++)
        if (fnmatch(pattern, checks[i].name, 0) == 0)
            checks[kept++] = checks[i];
    check_count = kept;
    qsort(checks, check_count, sizeof *checks, by_name);
}

static bool parse_number(const char *text, uint64_t *number)
{
    emlio_span digits = emlio_span_of(text);
    return emlio_span_take_decimal(&digits, number) && digits.size == 0;
}

static bool parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"bench", no_argument, NULL, 'b'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"rounds", required_argument, NULL, 'r'},
                                          {0}};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'b')
            options.bench = true;
        else if (option == '?' ||
                 !parse_number(optarg, option == 's' ? &options.seed : &options.rounds))
            return false;
    }
    return argc - optind <= 1;
}

int main(int argc, char **argv)
{
    if (!parse_options(argc, argv)) {
        fprintf(stderr, "usage: test_kernels [--bench] [--seed N] [--rounds N] [PATTERN]\n");
        return 2;
    }
    const char *pattern = optind < argc ? argv[optind] : "*";
    keep_matching(pattern);
    if (check_count == 0) {
        fprintf(stderr, "test_kernels: no check matches '%s'\n", pattern);
        return 2;
    }
    return options.bench ? time_all() : compare_all();
}
