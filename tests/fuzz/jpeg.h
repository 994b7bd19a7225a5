/* Compares the product's JPEG decoder with libjpeg by itself, on any bytes: for the fuzzer and the
 * unit tests alike. */
#ifndef EMLIO_TESTS_FUZZ_JPEG_H
#define EMLIO_TESTS_FUZZ_JPEG_H

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>
/* It needs jpeglib.h first. */
#include <jerror.h>

#include "base/cpu.h"
#include "base/hash.h"
#include "fuzz/require.h"
#include "image/decoder.h"

enum {
    MOST_FUZZED_PIXELS = 1 << 18,
    REGIONS = 3
};

typedef struct library_result {
    emlio_bytes pixels; /* four bytes each; empty if the file is refused */
    int32_t height, width;
    int components;
    bool one_scan;
    bool warned, lost_data; /* the second if it made up some blocks */
    int32_t sound_rows;     /* how many it gave before that */
    uint16_t quantisation[MAX_COMPONENTS][DCTSIZE2];
} library_result;

typedef struct oracle {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    library_result result;
} oracle;

static inline void escape(j_common_ptr info)
{
    longjmp(((oracle *)info->client_data)->escape, 1);
}

static inline void note_warning(j_common_ptr info, int level)
{
    library_result *result = &((oracle *)info->client_data)->result;
    int code = info->err->msg_code;
    result->warned |= level < 0;
    result->lost_data |=
        code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
}

static inline bool read_pixels(oracle *o, emlio_span file)
{
    j_decompress_ptr info = &o->info;
    library_result *result = &o->result;
    if (setjmp(o->escape))
        return false;
    jpeg_mem_src(info, file.data, file.size);
    jpeg_read_header(info, TRUE);
    result->height = (int32_t)info->image_height;
    result->width = (int32_t)info->image_width;
    result->components = info->num_components;
    result->one_scan = !jpeg_has_multiple_scans(info) && !info->arith_code;
    if (!result->one_scan || (int64_t)result->height * result->width > MOST_FUZZED_PIXELS)
        return false;
    info->out_color_space = info->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(info);
    for (int c = 0; c < info->num_components && info->comp_info[c].quant_table; c++)
        memcpy(result->quantisation[c], info->comp_info[c].quant_table->quantval,
               sizeof *result->quantisation);
    while (info->output_scanline < info->output_height) {
        JSAMPROW row = emlio_bytes_extend(&result->pixels, 4 * (size_t)info->output_width);
        jpeg_read_scanlines(info, &row, 1);
        result->sound_rows += !result->lost_data;
    }
    return true;
}

/* Only a file of one Huffman-coded scan is decoded, since the product leaves the rest to libjpeg.
 */
static inline library_result decode_with_library(emlio_span file)
{
    oracle o = {.info.client_data = &o};
    o.info.err = jpeg_std_error(&o.errors);
    o.errors.error_exit = escape;
    o.errors.emit_message = note_warning;
    jpeg_create_decompress(&o.info);
    if (!read_pixels(&o, file))
        emlio_bytes_free(&o.result.pixels);
    jpeg_destroy_decompress(&o.info);
    return o.result;
}

/* Counts round and round through the instruction sets. */
static inline void use_kernels(uint64_t number)
{
    size_t levels = 1;
    while (emlio_cpu_levels[levels].name)
        levels++;
    emlio_cpu_set_mask(emlio_cpu_levels[number % levels].mask);
}

static inline emlio_box whole_of(const library_result *result)
{
    return (emlio_box){.height = result->height, .width = result->width};
}

static inline int32_t below(uint64_t *seed, int32_t limit)
{
    *seed = emlio_hash_number(*seed, 1);
    return (int32_t)(*seed % (uint64_t)limit);
}

static inline emlio_box any_region(uint64_t *seed, int32_t height, int32_t width)
{
    emlio_box box = {.top = below(seed, height)};
    box.left = below(seed, width);
    box.height = 1 + below(seed, height - box.top);
    box.width = 1 + below(seed, width - box.left);
    return box;
}

/* Compares rows as they come, and then spoils them, as a stage may. */
typedef struct comparing_stage {
    emlio_stage stage;
    const library_result *expected;
    emlio_box region;
    int32_t rows;
} comparing_stage;

static inline void compare_rows(emlio_stage *stage, emlio_rows rows)
{
    comparing_stage *c = EMLIO_CONTAINER(stage, comparing_stage, stage);
    const library_result *expected = c->expected;
    size_t size = 4 * (size_t)c->region.width;
    REQUIRE(rows.count > 0 && c->rows + rows.count <= c->region.height);
    for (int32_t row = 0; row < rows.count; row++, c->rows++) {
        size_t at = 4 * (size_t)((c->region.top + c->rows) * expected->width + c->region.left);
        if (expected->pixels.size > 0 && expected->components < 4)
            REQUIRE(memcmp(emlio_rows_at(rows, row), expected->pixels.data + at, size) == 0);
        memset(emlio_rows_at(rows, row), 0x5a, size);
    }
}

/* Returns whether the product decodes the region. */
static inline bool check_region(emlio_arena *arena, emlio_span file, const library_result *expected,
                                emlio_box region)
{
    const emlio_decoder *decoder = &emlio_decoder_jpeg;
    comparing_stage last = {.stage = {compare_rows}, .expected = expected, .region = region};
    emlio_decode_request request = {.region = region, .arena = arena, .next = &last.stage};
    emlio_image_header header;
    void *state = calloc(1, decoder->state_size);
    bool decoded = decoder->open(state, file, false, &header, NULL) == EMLIO_OK &&
                   decoder->decode(state, &request, NULL) == EMLIO_OK;
    decoder->close(state);
    free(state);
    emlio_arena_reset(arena);
    REQUIRE(!decoded || last.rows == region.height);
    REQUIRE(!decoded || region.top + region.height <= expected->sound_rows);
    /* The product alone minds a file that ends in zeros. */
    if (expected->pixels.size > 0 && !expected->warned && file.data[file.size - 1] != 0)
        REQUIRE(decoded);
    return decoded;
}

/* Tries the whole image and some regions, and returns whether the product decodes the whole. */
static inline bool check_decoding(emlio_arena *arena, emlio_span file, uint64_t seed)
{
    library_result expected = decode_with_library(file);
    if (!expected.one_scan || (int64_t)expected.height * expected.width > MOST_FUZZED_PIXELS)
        return false;
    bool decoded = check_region(arena, file, &expected, whole_of(&expected));
    for (int i = 0; i < REGIONS; i++) {
        emlio_box region = any_region(&seed, expected.height, expected.width);
        REQUIRE(check_region(arena, file, &expected, region) || !decoded);
    }
    emlio_bytes_free(&expected.pixels);
    return decoded;
}

#endif
