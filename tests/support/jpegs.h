/* Small JPEGs of every size, sampling, quality and restart interval. */
#ifndef EMLIO_TEST_JPEGS_H
#define EMLIO_TEST_JPEGS_H

#include "fuzz/jpeg.h"

static inline void keep_quiet(j_common_ptr info)
{
    (void)info;
}

static inline void choose_coding(j_compress_ptr info, uint64_t *seed)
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
static inline emlio_bytes generate_jpeg(uint64_t seed)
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

#endif
