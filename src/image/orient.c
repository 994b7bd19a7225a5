#include "image/orient.h"

enum {
    TIFF_HEADER_SIZE = 8,
    TIFF_ENTRY_SIZE = 12,
    TIFF_SHORT = 3,
    TIFF_LONG = 4,
    TAG_ORIENTATION = 0x0112
};

/* The number of `size` bytes at `offset`, or 0 past the end. */
static uint32_t tiff_number(emlio_span tiff, uint64_t offset, size_t size)
{
    if (offset + size > tiff.size)
        return 0;
    bool big_endian = tiff.data[0] == 'M';
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | tiff.data[offset + (big_endian ? i : size - 1 - i)];
    return value;
}

static uint32_t find_orientation(emlio_span tiff)
{
    if (tiff.size < TIFF_HEADER_SIZE ||
        (memcmp(tiff.data, "II*\0", 4) != 0 && memcmp(tiff.data, "MM\0*", 4) != 0))
        return 0;
    uint64_t directory = tiff_number(tiff, 4, 4), entries = tiff_number(tiff, directory, 2);
    for (uint64_t i = 0; i < entries; i++) {
        uint64_t entry = directory + 2 + i * TIFF_ENTRY_SIZE;
        uint32_t tag = tiff_number(tiff, entry, 2), type = tiff_number(tiff, entry + 2, 2);
        if (tag == TAG_ORIENTATION && (type == TIFF_SHORT || type == TIFF_LONG))
            return tiff_number(tiff, entry + 8, type == TIFF_SHORT ? 2 : 4);
    }
    return 0;
}

emlio_orientation emlio_orientation_read(emlio_span exif)
{
    static const char prefix[] = "Exif\0";
    static const emlio_orientation known[] = {
        [2] = {.reverse_columns = true},
        [3] = {.reverse_rows = true, .reverse_columns = true},
        [4] = {.reverse_rows = true},
        [5] = {.transpose = true},
        [6] = {.reverse_rows = true, .transpose = true},
        [7] = {.reverse_rows = true, .reverse_columns = true, .transpose = true},
        [8] = {.reverse_columns = true, .transpose = true},
    };
    if (exif.size >= sizeof prefix && memcmp(exif.data, prefix, sizeof prefix) == 0)
        exif = (emlio_span){exif.data + sizeof prefix, exif.size - sizeof prefix};
    uint32_t value = find_orientation(exif);
    return known[value < EMLIO_COUNT(known) ? value : 0];
}

emlio_box emlio_orientation_locate(emlio_orientation orientation, emlio_box upright, int32_t height,
                                   int32_t width)
{
    emlio_box box = upright;
    if (orientation.transpose)
        box = (emlio_box){upright.left, upright.top, upright.width, upright.height};
    if (orientation.reverse_rows)
        box.top = height - box.top - box.height;
    if (orientation.reverse_columns)
        box.left = width - box.left - box.width;
    return box;
}

static void reverse(ptrdiff_t *place, ptrdiff_t *step, int32_t count)
{
    *place += (count - 1) * *step;
    *step = -*step;
}

emlio_turn emlio_turn_of(emlio_orientation orientation, emlio_box upright, size_t stride)
{
    bool transpose = orientation.transpose;
    emlio_turn turn = {.width = transpose ? upright.height : upright.width,
                       .rows_left = transpose ? upright.width : upright.height,
                       .column_step = transpose ? (ptrdiff_t)stride : 1,
                       .row_step = transpose ? 1 : (ptrdiff_t)stride};
    if (orientation.reverse_rows)
        reverse(&turn.place, &turn.row_step, turn.rows_left);
    if (orientation.reverse_columns)
        reverse(&turn.place, &turn.column_step, turn.width);
    return turn;
}

typedef struct orient_stage {
    emlio_stage stage, *next;
    emlio_rows upright;
    emlio_turn turn;
} orient_stage;

static void take(emlio_stage *stage, emlio_rows rows)
{
    orient_stage *t = EMLIO_CONTAINER(stage, orient_stage, stage);
    emlio_turn *turn = &t->turn;
    for (int32_t row = 0; row < rows.count; row++, turn->place += turn->row_step) {
        const emlio_pixel *in = emlio_rows_at(rows, row);
        emlio_pixel *out = t->upright.pixels + turn->place;
        for (ptrdiff_t x = 0, width = turn->width, step = turn->column_step; x < width; x++)
            out[x * step] = in[x];
    }
    turn->rows_left -= rows.count;
    if (turn->rows_left == 0)
        t->next->take(t->next, t->upright);
}

emlio_stage *emlio_orient_stage(emlio_arena *arena, emlio_orientation orientation,
                                emlio_box upright, emlio_stage *next)
{
    emlio_rows rows;
    orient_stage *t = emlio_arena_take(arena, 1, sizeof *t);
    if (!t || !emlio_rows_new(arena, upright.height, upright.width, &rows))
        return NULL;
    *t = (orient_stage){.stage = {take},
                        .next = next,
                        .upright = rows,
                        .turn = emlio_turn_of(orientation, upright, rows.stride)};
    return &t->stage;
}
