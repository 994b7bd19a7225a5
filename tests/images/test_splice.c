/* Generated JPEGs of every sampling, spliced and compared with libjpeg's decode of the whole. Given
 * a folder, it writes them there for tests/fuzz/seeds.py. */
#include "fuzz/splice.h"

#include "base/atomic_file.h"
#include "base/files.h"
#include "base/text.h"
#include "support/test.h"

enum {
    ROUNDS = 600,
    SEEDS = 60
};

static void choose_coding(j_compress_ptr info, uint64_t *seed)
{
    /* Across and down for luma, and then for chroma. */
    static const int samplings[][4] = {{1, 1, 1, 1}, {2, 1, 1, 1}, {1, 2, 1, 1}, {2, 2, 1, 1},
                                       {4, 1, 1, 1}, {4, 2, 1, 1}, {1, 4, 1, 1}, {3, 1, 1, 1},
                                       {2, 2, 2, 1}, {1, 1, 2, 2}};
    const int *sampling = samplings[below(seed, EMLIO_COUNT(samplings))];
    jpeg_set_defaults(info);
    if (info->input_components == 3 && below(seed, 6) == 0)
        jpeg_set_colorspace(info, JCS_RGB);
    jpeg_set_quality(info, below(seed, 3) ? 5 + below(seed, 95) : 100, below(seed, 2));
    for (int c = 0; c < info->num_components &&
                    (info->num_components < 4 || sampling[0] * sampling[1] * sampling[2] < 8) &&
                    c < 3 - (info->num_components == 4);
         c++) {
        info->comp_info[c].h_samp_factor = sampling[c ? 2 : 0];
        info->comp_info[c].v_samp_factor = sampling[c ? 3 : 1];
    }
    info->optimize_coding = below(seed, 2);
    info->restart_interval = below(seed, 3) ? 0 : 1 + (unsigned)below(seed, 20);
    info->restart_in_rows = below(seed, 8) == 0;
}

/* A slope under noise of any strength, so that some tables lack categories and some blocks are
 * full. */
static emlio_bytes generate(uint64_t seed)
{
    static const J_COLOR_SPACE spaces[] = {JCS_GRAYSCALE, JCS_RGB, JCS_RGB, JCS_RGB, JCS_CMYK};
    struct jpeg_compress_struct info;
    struct jpeg_error_mgr errors;
    info.err = jpeg_std_error(&errors);
    errors.output_message = keep_quiet;
    jpeg_create_compress(&info);
    info.image_height = 1 + (unsigned)below(&seed, 100);
    info.image_width = 1 + (unsigned)below(&seed, 140);
    info.in_color_space = spaces[below(&seed, EMLIO_COUNT(spaces))];
    int channels = info.input_components = info.in_color_space == JCS_RGB    ? 3
                                           : info.in_color_space == JCS_CMYK ? 4
                                                                             : 1;
    choose_coding(&info, &seed);
    unsigned char *encoded = NULL;
    unsigned long size = 0;
    jpeg_mem_dest(&info, &encoded, &size);
    jpeg_start_compress(&info, TRUE);
    int noise = 1 << below(&seed, 9), slope = below(&seed, 4);
    for (int y = 0; y < (int)info.image_height; y++) {
        JSAMPLE row[4 * 140];
        for (int i = 0; i < (int)info.image_width * channels; i++)
            row[i] =
                (JSAMPLE)(slope * (i / channels + y * (i % channels)) / 2 + below(&seed, noise));
        jpeg_write_scanlines(&info, (JSAMPROW[]){row}, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    emlio_bytes file = {0};
    emlio_bytes_add(&file, encoded, size);
    free(encoded);
    return file;
}

static void every_sound_file_is_spliced_exactly(void **state)
{
    for (uint64_t seed = 0; seed < ROUNDS; seed++) {
        emlio_bytes file = generate(seed);
        assert_int_equal(check_splicing(*state, emlio_bytes_span(&file), seed), CUTS);
        emlio_bytes_free(&file);
    }
}

static void a_damaged_file_goes_whole_or_is_spliced_exactly(void **state)
{
    int spliced = 0;
    for (uint64_t round = 0, seed = 0; round < 2 * (uint64_t)ROUNDS; round++) {
        emlio_bytes file = generate(round);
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
        emlio_bytes file = generate(round);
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
        emlio_bytes file = generate((uint64_t)seed);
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
