/* Makes and renders small images, for the image tests. */
#ifndef EMLIO_TEST_IMAGES_H
#define EMLIO_TEST_IMAGES_H

#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include "base/hash.h"
#include "base/util.h"
#include "image/renderer.h"
#include "image/spec.h"
#include "support/test.h"

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline int32_t random_below(uint64_t *seed, size_t limit)
{
    *seed = emlio_hash_number(*seed, 0);
    return (int32_t)(*seed % limit);
}

/* Exactly `size` bytes, so that a sanitizer sees any access past them. */
static inline void *must_allocate(size_t size)
{
    void *memory = malloc(size ? size : 1);
    if (!memory)
        abort();
    return memory;
}

static inline uint8_t *new_noise(uint64_t *seed, size_t size)
{
    uint8_t *noise = must_allocate(size);
    for (size_t i = 0; i < size; i++)
        noise[i] = (uint8_t)random_below(seed, 256);
    return noise;
}

/* For free(). */
static inline emlio_image_spec *new_spec(const char *const *options)
{
    emlio_image_spec *spec = must_allocate(sizeof *spec);
    emlio_error err;
    if (emlio_image_spec_parse(options, spec, &err) != EMLIO_OK)
        fail_msg("%s", err.message);
    return spec;
}

typedef struct jpeg_recipe {
    J_COLOR_SPACE space; /* YCbCr if not set */
    int across, down;    /* the first component's sampling factors; 1 if not set */
    bool progressive, arithmetic, scan_each_component, optimised;
    unsigned restart_interval;
} jpeg_recipe;

static inline void follow_recipe(j_compress_ptr info, jpeg_recipe recipe)
{
    static const jpeg_scan_info scans[] = {
        {1, {0}, 0, 63, 0, 0}, {1, {1}, 0, 63, 0, 0}, {1, {2}, 0, 63, 0, 0}};
    bool inks = recipe.space == JCS_CMYK || recipe.space == JCS_YCCK;
    info->input_components = inks ? 4 : 3;
    info->in_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_set_defaults(info);
    jpeg_set_colorspace(info, recipe.space ? recipe.space : JCS_YCbCr);
    info->comp_info[0].h_samp_factor = EMLIO_MAX(recipe.across, 1);
    info->comp_info[0].v_samp_factor = EMLIO_MAX(recipe.down, 1);
    info->arith_code = recipe.arithmetic;
    info->optimize_coding = recipe.optimised;
    info->restart_interval = recipe.restart_interval;
    if (recipe.progressive)
        jpeg_simple_progression(info);
    if (recipe.scan_each_component) {
        info->scan_info = scans;
        info->num_scans = EMLIO_COUNT(scans);
    }
}

static inline emlio_bytes make_jpeg(uint64_t *seed, int height, int width, jpeg_recipe recipe)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
    unsigned char *data = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &data, &size);
    info.image_height = (JDIMENSION)height;
    info.image_width = (JDIMENSION)width;
    follow_recipe(&info, recipe);
    jpeg_start_compress(&info, TRUE);
    for (int y = 0; y < height; y++) {
        JSAMPROW row = new_noise(seed, 4 * (size_t)width);
        jpeg_write_scanlines(&info, &row, 1);
        free(row);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    return (emlio_bytes){.data = data, .size = size, .capacity = size};
}

typedef struct rendering {
    emlio_status status;
    emlio_error err;
    emlio_view view;
    emlio_orientation orientation;
    uint8_t *pixels; /* for free() */
    size_t size;
} rendering;

/* The spec's dtype is uint8. */
static inline rendering render(emlio_renderer *renderer, emlio_span file,
                               const emlio_image_spec *spec, uint64_t key)
{
    rendering r = {0};
    uint8_t *copy = memcpy(must_allocate(file.size), file.data, file.size);
    r.status = emlio_renderer_open(renderer, (emlio_span){copy, file.size}, spec->exif, &r.err);
    if (r.status == EMLIO_OK)
        r.status = emlio_view_draw(&spec->geometry, key, renderer->part.height,
                                   renderer->part.width, &r.view, &r.err);
    r.orientation = renderer->orientation;
    r.size = (size_t)r.view.height * (size_t)r.view.width * (size_t)spec->format.channels;
    r.pixels = must_allocate(r.size);
    if (r.status == EMLIO_OK)
        r.status = emlio_renderer_render(renderer, &spec->format, &r.view, r.pixels, &r.err);
    free(copy);
    return r;
}

static inline int make_renderer(void **state)
{
    *state = calloc(1, sizeof(emlio_renderer));
    return *state ? 0 : -1;
}

static inline int free_renderer(void **state)
{
    emlio_renderer_clear(*state);
    free(*state);
    return 0;
}

#endif
