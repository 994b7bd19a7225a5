/* Four MCUs at a time are read and turned into samples, which collect in a plane for each
 * component. After a row of MCUs, the planes are upsampled and converted into strips of pixels.
 * MCUs outside the region are read too, since nothing else says where the next one begins, but
 * their coefficients are not kept. */
#include "image/jpeg_baseline.h"

#include "jpeg/kernels.h"
#include "jpeg/layout.h"

enum {
    COLOUR_COMPONENTS = 3,
    MAX_MCU_BLOCKS = 6,
    /* So many MCUs fill a whole number of groups: as many as an MCU has blocks. */
    RUN_MCUS = EMLIO_GROUP_BLOCKS,
    GROUP_WIDTH = 8 * EMLIO_GROUP_BLOCKS,
    /* libjpeg upsamples narrower images in another way. */
    MIN_UPSAMPLED_WIDTH = 5
};

/* One component's samples in the latest row of MCUs, within the columns that are decoded. Row -1 is
 * the last of the MCUs above, and there is room for column -1. */
typedef struct sample_plane {
    uint8_t *samples;
    ptrdiff_t stride;
    int32_t across, down; /* blocks in an MCU */
    emlio_quantisation quantisation;
} sample_plane;

typedef struct baseline_decoder {
    emlio_block_group groups[MAX_MCU_BLOCKS];
    int16_t *blocks[RUN_MCUS * MAX_MCU_BLOCKS]; /* in the groups, in the order of the scan */
    const emlio_jpeg_layout *layout;
    emlio_jpeg_kernels kernels;
    emlio_mcu_reader *read_mcus;

    emlio_scan scan;
    uint8_t *unstuffed;
    emlio_span stuffed;     /* what follows the current restart interval */
    uint64_t interval_left; /* in MCUs */
    unsigned restarts;

    emlio_box region, mcus;
    sample_plane planes[COLOUR_COMPONENTS];
    bool halved_across, halved_down;
    uint8_t *chroma[2]; /* a row of each at full size */

    emlio_stage *next;
    emlio_rows strip;
    int32_t rows_made, rows_given;
} baseline_decoder;

static void load_interval(baseline_decoder *d, bool through_restarts)
{
    d->scan.end = 8 * (uint64_t)emlio_unstuff(&d->stuffed, through_restarts, d->unstuffed);
    memset(d->scan.dc, 0, sizeof d->scan.dc);
    emlio_scan_seek(&d->scan, 0);
    d->interval_left = d->layout->restart > 0 ? d->layout->restart : UINT64_MAX;
}

/* False unless the scan runs up to an end marker. */
static bool begin_scan(baseline_decoder *d)
{
    bool restarts = d->layout->restart > 0;
    d->scan.data = d->unstuffed;
    d->stuffed = d->layout->data;
    load_interval(d, restarts);
    if (!emlio_span_take_prefix(&d->stuffed, "\xff\xd9"))
        return false;
    if (restarts) {
        d->stuffed = d->layout->data;
        load_interval(d, false);
    }
    return true;
}

/* The marker has to come right after the byte in which the interval's last MCU ends. */
static bool pass_restart(baseline_decoder *d)
{
    emlio_span marker;
    if (d->scan.end - emlio_scan_position(&d->scan) >= 8 ||
        !emlio_span_take(&d->stuffed, 2, &marker) ||
        marker.data[1] != EMLIO_RST0 + d->restarts++ % 8)
        return false;
    load_interval(d, false);
    return true;
}

/* Passes over them if `blocks` is NULL. */
static bool read_mcus(baseline_decoder *d, int32_t count, int16_t *const *blocks)
{
    for (uint64_t left = (uint64_t)count; left > 0;) {
        if (d->interval_left == 0 && !pass_restart(d))
            return false;
        uint64_t part = EMLIO_MIN(left, d->interval_left);
        if (!d->read_mcus(&d->scan, part, blocks))
            return false;
        blocks = blocks ? blocks + part * d->scan.blocks : NULL;
        d->interval_left -= part;
        left -= part;
    }
    return true;
}

/* `column` is that of the run's first MCU in the planes. */
static bool invert_run(baseline_decoder *d, int32_t column)
{
    emlio_block_group *group = d->groups;
    bool valid = true;
    for (const sample_plane *p = d->planes; p < d->planes + d->layout->components; p++) {
        uint8_t *corner = p->samples + (ptrdiff_t)8 * column * p->across;
        for (ptrdiff_t y = 0; y < p->down; y++)
            for (ptrdiff_t x = 0; x < p->across; x++)
                valid &= d->kernels.inverse_dct(group++, &p->quantisation,
                                                corner + 8 * y * p->stride + GROUP_WIDTH * x,
                                                (size_t)p->stride);
    }
    return valid;
}

static bool decode_mcu_row(baseline_decoder *d)
{
    if (!read_mcus(d, d->mcus.left, NULL))
        return false;
    for (int32_t column = 0; column < d->mcus.width; column += RUN_MCUS)
        if (!read_mcus(d, EMLIO_MIN(d->mcus.width - column, RUN_MCUS), d->blocks) ||
            !invert_run(d, column))
            return false;
    return read_mcus(d, d->layout->columns - d->mcus.left - d->mcus.width, NULL);
}

static uint8_t *row_of(const sample_plane *plane, int32_t row)
{
    return plane->samples + row * plane->stride;
}

/* At the image's sides, a chroma sample stands in for its missing neighbour. */
static void extend_chroma(const baseline_decoder *d)
{
    int32_t width = EMLIO_MIN(8 * d->mcus.width, (d->layout->width + 1) / 2 - 8 * d->mcus.left);
    for (int c = 1; c < COLOUR_COMPONENTS; c++) {
        for (int32_t y = 0; y < 8; y++) {
            uint8_t *row = row_of(&d->planes[c], y);
            row[-1] = row[0];
            row[width] = row[width - 1];
        }
    }
}

static void keep_last_rows(const baseline_decoder *d)
{
    for (const sample_plane *p = d->planes; p < d->planes + COLOUR_COMPONENTS; p++)
        memcpy(row_of(p, -1) - 1, row_of(p, 8 * p->down - 1) - 1, (size_t)p->stride);
}

/* Whole vectors at a time, so that compilers need no kernel for it. */
static void blend_rows(const uint8_t *restrict near, const uint8_t *restrict far, size_t count,
                       uint8_t bias, uint8_t *restrict out)
{
    for (size_t x = 0; x < (count + 15) / 16 * 16; x++)
        out[x] = (uint8_t)((3 * near[x] + far[x] + bias) >> 2);
}

/* Chroma `c` for the region's part of the image's row `y`, which begins at pixel `left` of the
 * planes. They hold row `mcu_row` of MCUs. */
static const uint8_t *chroma_of(const baseline_decoder *d, int c, int32_t mcu_row, int32_t y,
                                int32_t left)
{
    static const uint8_t biases[2][2] = {{4, 8}, {8, 7}};
    const sample_plane *plane = &d->planes[1 + c];
    if (d->layout->components == 1)
        return d->chroma[c];
    int32_t row = y >> d->halved_down, other = row;
    if (d->halved_down)
        other = EMLIO_CLAMP(y % 2 ? row + 1 : row - 1, 0, (d->layout->height - 1) / 2);
    const uint8_t *near = row_of(plane, row - 8 * mcu_row) + (left >> d->halved_across);
    const uint8_t *far = near + (other - row) * plane->stride;
    if (d->halved_across) {
        size_t count = (size_t)(left % 2 + d->region.width + 1) / 2;
        d->kernels.upsample(near, far, count, biases[d->halved_down], d->chroma[c]);
        return d->chroma[c] + left % 2;
    }
    if (!d->halved_down)
        return near;
    blend_rows(near, far, (size_t)d->region.width, (uint8_t)(1 + y % 2), d->chroma[c]);
    return d->chroma[c];
}

static void give_rows(baseline_decoder *d)
{
    d->next->take(d->next, emlio_rows_part(d->strip, 0, 0, d->rows_made - d->rows_given));
    d->rows_given = d->rows_made;
}

/* Makes the rows that the planes now allow. The last may have to wait for the chroma below it. */
static void make_rows(baseline_decoder *d, int32_t mcu_row)
{
    const emlio_jpeg_layout *layout = d->layout;
    int32_t top = mcu_row * layout->mcu_height;
    int32_t left = d->region.left - d->mcus.left * layout->mcu_width;
    int32_t end = top + layout->mcu_height - (d->halved_down && mcu_row < layout->rows - 1);
    end = EMLIO_MIN(end, d->region.top + d->region.height);
    for (int32_t y = d->region.top + d->rows_made; y < end; y++) {
        int32_t waiting = d->rows_made++ - d->rows_given;
        d->kernels.to_rgb(row_of(&d->planes[0], y - top) + left, chroma_of(d, 0, mcu_row, y, left),
                          chroma_of(d, 1, mcu_row, y, left), (size_t)d->region.width,
                          (uint8_t *)emlio_rows_at(d->strip, waiting));
        if (waiting + 1 == d->strip.count && d->rows_made < d->region.height)
            give_rows(d);
    }
}

/* How many rows of MCUs libjpeg reads below those that the region needs. It upsamples rows in
 * pairs, and reads a grey image in bands as high as its sampling says. */
static int32_t rows_read_ahead(const baseline_decoder *d)
{
    const emlio_jpeg_layout *layout = d->layout;
    int32_t last = d->region.top + d->region.height - 1;
    if (d->halved_down)
        last = (last | 1) + 1;
    int32_t end = (last / layout->band_height + 1) * layout->band_height / layout->mcu_height;
    return EMLIO_MIN(end, layout->rows) - d->mcus.top - d->mcus.height;
}

/* The last strip waits until all is read in which the library could find damage. */
static void decode_rows(baseline_decoder *d)
{
    if (!begin_scan(d) || !read_mcus(d, d->mcus.top * d->layout->columns, NULL))
        return;
    for (int32_t row = d->mcus.top; row < d->mcus.top + d->mcus.height; row++) {
        if (!decode_mcu_row(d))
            return;
        if (d->halved_across)
            extend_chroma(d);
        make_rows(d, row);
        if (d->halved_down)
            keep_last_rows(d);
    }
    if (read_mcus(d, rows_read_ahead(d) * d->layout->columns, NULL))
        give_rows(d);
}

static bool has_usual_sampling(const emlio_jpeg_layout *layout)
{
    int32_t across = layout->mcu_width / 8, down = layout->mcu_height / 8;
    unsigned luma_blocks = (unsigned)(across * down);
    if (layout->components == 1)
        return true;
    return layout->components == COLOUR_COMPONENTS && across <= 2 && down <= 2 &&
           layout->scan.blocks == luma_blocks + 2 &&
           layout->scan.block[luma_blocks - 1].component == 0 &&
           (across == 1 || layout->width >= MIN_UPSAMPLED_WIDTH);
}

/* The MCUs that the region's pixels need. Upsampled chroma draws on the next sample to one side. */
static emlio_box cover(const baseline_decoder *d)
{
    const emlio_jpeg_layout *layout = d->layout;
    emlio_box region = d->region;
    int32_t top = EMLIO_MAX(region.top - d->halved_down, 0) / layout->mcu_height;
    int32_t left = EMLIO_MAX(region.left - d->halved_across, 0) / layout->mcu_width;
    int32_t bottom = (region.top + region.height - 1 + d->halved_down) / layout->mcu_height;
    int32_t right = (region.left + region.width - 1 + d->halved_across) / layout->mcu_width;
    return (emlio_box){.top = top,
                       .left = left,
                       .height = EMLIO_MIN(bottom + 1, layout->rows) - top,
                       .width = EMLIO_MIN(right + 1, layout->columns) - left};
}

static bool make_plane(baseline_decoder *d, unsigned component, const uint16_t *steps,
                       emlio_arena *arena)
{
    sample_plane *p = &d->planes[component];
    p->across = component == 0 && d->halved_across ? 2 : 1;
    p->down = component == 0 && d->halved_down ? 2 : 1;
    ptrdiff_t runs = (d->mcus.width + RUN_MCUS - 1) / RUN_MCUS;
    p->stride = GROUP_WIDTH * (runs * p->across + 1);
    uint8_t *memory = emlio_arena_take(arena, 8 * (size_t)p->down + 2, (size_t)p->stride);
    if (!memory)
        return false;
    p->samples = memory + p->stride + GROUP_WIDTH;
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < 8; column++)
            p->quantisation.tiles[EMLIO_TILE_OF(row, column)][EMLIO_PLACE_IN_TILE(row, column)] =
                (int16_t)steps[8 * row + column];
    return true;
}

static bool take_memory(baseline_decoder *d, const emlio_baseline_jpeg *jpeg, emlio_arena *arena)
{
    for (unsigned c = 0; c < d->layout->components; c++)
        if (!make_plane(d, c, jpeg->quantisation[c], arena))
            return false;
    for (int c = 0; c < 2; c++) {
        size_t size = (size_t)d->region.width + 2;
        if (!(d->chroma[c] = emlio_arena_take(arena, 1, size)))
            return false;
        memset(d->chroma[c], 128, size); /* as it stays in a grey image */
    }
    d->unstuffed = emlio_arena_take(arena, 1, d->layout->data.size + EMLIO_SCAN_SLACK);
    return d->unstuffed && emlio_rows_new(arena, EMLIO_STRIP_ROWS, d->region.width, &d->strip);
}

/* The groups come component by component, and row by row within each. */
static void place_blocks(baseline_decoder *d)
{
    int16_t **next = d->blocks;
    for (int32_t mcu = 0; mcu < RUN_MCUS; mcu++) {
        emlio_block_group *row = d->groups;
        for (const sample_plane *p = d->planes; p < d->planes + d->layout->components; p++)
            for (int32_t y = 0; y < p->down; y++, row += p->across)
                for (int32_t x = mcu * p->across; x < (mcu + 1) * p->across; x++)
                    *next++ = (int16_t *)&row[x / EMLIO_GROUP_BLOCKS] +
                              (ptrdiff_t)8 * (x % EMLIO_GROUP_BLOCKS);
    }
}

emlio_status emlio_baseline_decode(const emlio_baseline_jpeg *jpeg,
                                   const emlio_decode_request *request, int32_t *rows_given)
{
    *rows_given = 0;
    emlio_jpeg_layout *layout = emlio_arena_lasting(request->arena, sizeof *layout);
    if (!layout)
        return EMLIO_ENOMEM;
    if (!emlio_jpeg_layout_read(jpeg->file, layout) || !has_usual_sampling(layout))
        return EMLIO_OK;
    emlio_jpeg_layout_add_pairs(layout);
    baseline_decoder d = {.layout = layout,
                          .kernels = emlio_jpeg_kernels_choose(),
                          .read_mcus = emlio_mcu_reader_choose(),
                          .scan = layout->scan,
                          .region = request->region,
                          .halved_across = layout->mcu_width > 8,
                          .halved_down = layout->mcu_height > 8,
                          .next = request->next};
    d.mcus = cover(&d);
    if (!take_memory(&d, jpeg, request->arena))
        return EMLIO_ENOMEM;
    place_blocks(&d);
    decode_rows(&d);
    *rows_given = d.rows_given;
    return EMLIO_OK;
}
