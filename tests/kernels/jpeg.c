#include "jpeg/kernels.h"
#include "jpeg/stuffing.h"
#include "support/kernels.h"

enum {
    /* Too many bytes for a branch predictor to learn where their 0xffs are. */
    LONG_SCAN = 4 << 20
};

/* Coefficients of up to `most`, within the first `tiles` of each block. */
static void check_inverse_dct_of(int tiles, int32_t most)
{
    emlio_block_group given = {0}, group;
    emlio_quantisation quantisation;
    for (int tile = 0; tile < 8; tile++) {
        for (int i = 0; i < 8; i++) {
            quantisation.tiles[tile][i] = (int16_t)kernel_random(1, 8);
            for (int block = 0; tile < tiles && block < EMLIO_GROUP_BLOCKS; block++)
                given.tiles[tile][block][i] = (int16_t)kernel_random(-most, most);
        }
    }
    uint8_t samples[8][32];
    bool valid = false;
    emlio_jpeg_kernels kernels = emlio_jpeg_kernels_choose();
    KERNEL_RUN(sizeof samples, group = given,
               valid = kernels.inverse_dct(&group, &quantisation, *samples, sizeof *samples));
    kernel_compare(&valid, sizeof valid);
    if (!valid)
        return;
    kernel_compare(samples, sizeof samples);
    assert_memory_equal(&group, &(emlio_block_group){0}, sizeof group);
}

KERNEL_CHECK(inverse_dct)
{
    int tiles = kernel_choice(8, 3, 8);
    check_inverse_dct_of(tiles, kernel_size(10, 600));
}

KERNEL_CHECK(sparse_inverse_dct)
{
    int tiles = kernel_choice(2, 0, 2);
    check_inverse_dct_of(tiles, kernel_size(10, 2047));
}

KERNEL_CHECK(upsample)
{
    size_t count = (size_t)kernel_size(160, 300);
    const uint8_t *near = kernel_input(count + 2, 1), *far = kernel_input(count + 2, 1);
    uint8_t biases[2], *out = emlio_arena_take(kernel_arena(), count, 2);
    for (int i = 0; i < 2; i++)
        biases[i] = (uint8_t)kernel_random(4, 8);
    emlio_jpeg_kernels kernels = emlio_jpeg_kernels_choose();
    KERNEL_RUN(2 * count, kernels.upsample(near + 1, far + 1, count, biases, out));
    kernel_compare(out, 2 * count);
}

KERNEL_CHECK(to_rgb)
{
    size_t count = (size_t)kernel_size(320, 300);
    const uint8_t *luma = kernel_input(count, 1);
    const uint8_t *cb = kernel_input(count, 1), *cr = kernel_input(count, 1);
    uint8_t *out = emlio_arena_take(kernel_arena(), count, 4);
    emlio_jpeg_kernels kernels = emlio_jpeg_kernels_choose();
    KERNEL_RUN(count, kernels.to_rgb(luma, cb, cr, count, out));
    kernel_compare(out, 4 * count);
}

KERNEL_CHECK(stuff)
{
    size_t count = (size_t)kernel_size(LONG_SCAN, 600), size = 0;
    emlio_span data = {kernel_input(count, 1), count};
    uint8_t *stuffed = emlio_arena_take(kernel_arena(), count, 2);
    KERNEL_RUN(count, size = emlio_stuff(data, stuffed));
    kernel_compare(stuffed, size);
}

KERNEL_CHECK(unstuff)
{
    size_t count = (size_t)kernel_size(LONG_SCAN, 600), size = 0;
    uint8_t *stuffed = emlio_arena_take(kernel_arena(), count, 2);
    count = emlio_stuff((emlio_span){kernel_input(count, 1), count}, stuffed);
    for (int markers = count > 1 ? kernel_choice(0, 0, 2) : 0; markers > 0; markers--) {
        uint8_t *marker = stuffed + kernel_random(0, (int32_t)count - 2);
        marker[0] = 0xff;
        marker[1] = (uint8_t)kernel_random(0xd0, 0xd9);
    }
    bool restarts = kernel_random(0, 1);
    uint8_t *data = emlio_arena_take(kernel_arena(), 1, count + EMLIO_SCAN_SLACK);
    emlio_span rest = {0};
    KERNEL_RUN(count, rest = (emlio_span){stuffed, count},
               size = emlio_unstuff(&rest, restarts, data));
    kernel_compare(data, size + EMLIO_SCAN_SLACK);
    kernel_compare(&rest.size, sizeof rest.size);
}
