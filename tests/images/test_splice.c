/* Generated JPEGs of every sampling, spliced and compared with libjpeg's decode of the whole. Given
 * a folder, it writes them there for tests/fuzz/seeds.py. */
#include "fuzz/splice.h"

#include "base/atomic_file.h"
#include "base/files.h"
#include "base/text.h"
#include "support/jpegs.h"
#include "support/test.h"

enum {
    ROUNDS = 600,
    SEEDS = 60
};

static void every_sound_file_is_spliced_exactly(void **state)
{
    for (uint64_t seed = 0; seed < ROUNDS; seed++) {
        emlio_bytes file = generate_jpeg(seed);
        assert_int_equal(check_splicing(*state, emlio_bytes_span(&file), seed), CUTS);
        emlio_bytes_free(&file);
    }
}

static void a_damaged_file_goes_whole_or_is_spliced_exactly(void **state)
{
    int spliced = 0;
    for (uint64_t round = 0, seed = 0; round < 2 * (uint64_t)ROUNDS; round++) {
        emlio_bytes file = generate_jpeg(round);
        int32_t reach = round % 2 ? (int32_t)file.size : EMLIO_MIN((int32_t)file.size, 650);
        uint8_t *byte = &file.data[below(&seed, reach)];
        *byte = round % 3 ? *byte ^ (uint8_t)(1 << below(&seed, 8)) : 0xff;
        spliced += check_splicing(*state, emlio_bytes_span(&file), round) > 0;
        emlio_bytes_free(&file);
    }
    assert_in_range(spliced, ROUNDS / 4, 2 * ROUNDS - ROUNDS / 4);
}

static void a_file_that_is_cut_short_goes_whole(void **state)
{
    for (uint64_t round = 0, seed = 0; round < ROUNDS; round++) {
        emlio_bytes file = generate_jpeg(round);
        file.size -= 1 + (size_t)below(&seed, round % 2 ? 4 : (int32_t)file.size - 1);
        emlio_bytes_shrink(&file);
        assert_int_equal(check_splicing(*state, emlio_bytes_span(&file), round), 0);
        emlio_bytes_free(&file);
    }
}

static int write_seeds(const char *folder)
{
    bool written = emlio_make_folders(folder);
    for (int seed = 0; seed < SEEDS && written; seed++) {
        emlio_bytes file = generate_jpeg((uint64_t)seed);
        char *path = emlio_text_format("%s/%d.jpg", folder, seed);
        written = path && emlio_atomic_write(path, emlio_bytes_span(&file));
        free(path);
        emlio_bytes_free(&file);
    }
    return !written;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return write_seeds(argv[1]);
    static emlio_splicer splicer;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_sound_file_is_spliced_exactly, &splicer),
        cmocka_unit_test_prestate(a_damaged_file_goes_whole_or_is_spliced_exactly, &splicer),
        cmocka_unit_test_prestate(a_file_that_is_cut_short_goes_whole, &splicer),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    emlio_splicer_free(&splicer);
    return failed;
}
