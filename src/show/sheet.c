#include "show/sheet.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/strvec.h"
#include "base/text.h"
#include "base/util.h"
#include "base/vec.h"
#include "show/font.h"
#include "show/sheet_file.h"

enum {
    /* In pixels, before the zoom. */
    CELL_GAP = 8,
    IMAGE_GAP = 2,
    CAPTION_GAP = 4,
    LINE_HEIGHT = EMLIO_GLYPH_HEIGHT + 2,
    MIN_CELL_WIDTH = 16 * EMLIO_GLYPH_WIDTH,

    MAX_LINE = 1024, /* bytes of a caption's line */
    MAX_WRAPS = 8    /* rows that one line may take */
};

/* The background is neither black nor white, so that padding and erased parts stand out. */
static const emlio_rgb background = {{40, 44, 52}}, ink = {{235, 235, 235}};

typedef struct sheet_cell {
    EMLIO_VEC(emlio_bitmap) thumbnails;
    emlio_strvec caption; /* printable */
} sheet_cell;

struct emlio_sheet {
    EMLIO_VEC(sheet_cell) cells;
    uint64_t pixels; /* of all thumbnails */
    int32_t largest_side;
};

emlio_sheet *emlio_sheet_new(void)
{
    return calloc(1, sizeof(emlio_sheet));
}

void emlio_sheet_free(emlio_sheet *sheet)
{
    if (!sheet)
        return;
    for (size_t i = 0; i < sheet->cells.count; i++) {
        sheet_cell *cell = &sheet->cells.items[i];
        for (size_t t = 0; t < cell->thumbnails.count; t++)
            free(cell->thumbnails.items[t].pixels);
        free(cell->thumbnails.items);
        emlio_strvec_free(&cell->caption);
    }
    free(sheet->cells.items);
    free(sheet);
}

emlio_status emlio_sheet_add_cell(emlio_sheet *sheet, emlio_error *err)
{
    return EMLIO_VEC_PUSH(&sheet->cells, (sheet_cell){0}) ? EMLIO_OK : emlio_fail_memory(err);
}

static sheet_cell *latest_cell(emlio_sheet *sheet)
{
    return &sheet->cells.items[sheet->cells.count - 1];
}

emlio_status emlio_sheet_check_size(uint64_t pixels, emlio_error *err)
{
    if (pixels <= EMLIO_SHEET_MAX_PIXELS)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "the sheet would have over %d million pixels: lower its count or its size",
                      EMLIO_SHEET_MAX_PIXELS / 1000000);
}

emlio_status emlio_sheet_add_image(emlio_sheet *sheet, const emlio_annotated_image *image,
                                   int64_t side, emlio_error *err)
{
    if (side < 1 || side > EMLIO_SHEET_MAX_SIDE)
        return emlio_fail(err, EMLIO_EINVAL, "size must be from 1 to %d, not %" PRId64,
                          EMLIO_SHEET_MAX_SIDE, side);
    emlio_bitmap thumbnail = emlio_thumbnail_draw(image, (int32_t)side);
    if (!thumbnail.pixels || !EMLIO_VEC_PUSH(&latest_cell(sheet)->thumbnails, thumbnail)) {
        free(thumbnail.pixels);
        return emlio_fail_memory(err);
    }
    sheet->largest_side = EMLIO_MAX(sheet->largest_side, (int32_t)side);
    sheet->pixels += (uint64_t)thumbnail.height * (uint64_t)thumbnail.width;
    return emlio_sheet_check_size(sheet->pixels, err);
}

emlio_status emlio_sheet_add_caption(emlio_sheet *sheet, const char *line, emlio_error *err)
{
    char printable[MAX_LINE];
    emlio_text_printable(printable, sizeof printable, line);
    return emlio_strvec_add(&latest_cell(sheet)->caption, printable) ? EMLIO_OK
                                                                     : emlio_fail_memory(err);
}

/* ---- Layout. It runs twice: without pixels to find the height, and then to draw. ---- */

typedef struct sheet_grid {
    emlio_bitmap bitmap;
    size_t columns;
    int32_t cell_width;
    int zoom;
} sheet_grid;

static emlio_rectangle measure_images(const sheet_cell *cell, int zoom)
{
    emlio_rectangle all = {0};
    for (size_t i = 0; i < cell->thumbnails.count; i++) {
        all.width += cell->thumbnails.items[i].width + (i > 0 ? zoom * IMAGE_GAP : 0);
        all.height = EMLIO_MAX(all.height, cell->thumbnails.items[i].height);
    }
    return all;
}

static sheet_grid choose_grid(const emlio_sheet *sheet, size_t columns)
{
    int zoom = emlio_thumbnail_zoom(sheet->largest_side);
    int32_t width = zoom * MIN_CELL_WIDTH, height = 0;
    for (size_t i = 0; i < sheet->cells.count; i++) {
        emlio_rectangle images = measure_images(&sheet->cells.items[i], zoom);
        width = EMLIO_MAX(width, images.width);
        height = EMLIO_MAX(height, images.height);
    }
    size_t count = sheet->cells.count;
    if (columns == 0) {
        double shape = (double)(height + zoom * 2 * LINE_HEIGHT) / width;
        size_t rows = (size_t)fmax(round(sqrt((double)count / shape / 1.7)), 1);
        columns = emlio_div_up(count, rows);
    }
    return (sheet_grid){.columns = EMLIO_MIN(columns, count), .cell_width = width, .zoom = zoom};
}

/* Takes as much as fits in `room` characters, up to a space if there is one. */
static emlio_span take_row(emlio_span *text, size_t room)
{
    size_t length = EMLIO_MIN(text->size, room);
    const uint8_t *space = text->size > room ? memrchr(text->data, ' ', room + 1) : NULL;
    if (space && space > text->data)
        length = (size_t)(space - text->data);
    emlio_span row = {0};
    emlio_span_take(text, length, &row);
    emlio_span_take_prefix(text, " ");
    return row;
}

/* Returns the top of what follows it. */
static int64_t place_line(sheet_grid *grid, int32_t left, int64_t top, const char *line)
{
    char spelt[MAX_LINE];
    emlio_font_spell(spelt, sizeof spelt, line);
    size_t room = (size_t)(grid->cell_width / (grid->zoom * EMLIO_GLYPH_WIDTH));
    emlio_span rest = emlio_span_of(spelt);
    for (int wraps = 1; rest.size > 0; wraps++, top += (int64_t)grid->zoom * LINE_HEIGHT) {
        if (wraps == MAX_WRAPS && rest.size > room) {
            memset(spelt + (rest.data - (uint8_t *)spelt) + room - 3, '.', 3);
            rest.size = room;
        }
        emlio_span row = take_row(&rest, room);
        if (grid->bitmap.pixels)
            emlio_bitmap_write(&grid->bitmap, left, (int32_t)top, row, grid->zoom, ink);
    }
    return top;
}

/* Images stand on the `base` of their row, next to their captions. Returns the cell's bottom. */
static int64_t place_cell(sheet_grid *grid, const sheet_cell *cell, int32_t left, int64_t base)
{
    int32_t x = left;
    for (size_t i = 0; grid->bitmap.pixels && i < cell->thumbnails.count; i++) {
        const emlio_bitmap *thumbnail = &cell->thumbnails.items[i];
        emlio_bitmap_paste(&grid->bitmap, x, (int32_t)base - thumbnail->height, thumbnail);
        x += thumbnail->width + grid->zoom * IMAGE_GAP;
    }
    int64_t bottom = base + (cell->caption.count > 0 ? grid->zoom * CAPTION_GAP : 0);
    for (size_t i = 0; i < cell->caption.count; i++)
        bottom = place_line(grid, left, bottom, cell->caption.items[i]);
    return bottom;
}

/* Returns the sheet's height. */
static int64_t place_cells(sheet_grid *grid, const emlio_sheet *sheet)
{
    int32_t gap = grid->zoom * CELL_GAP;
    int64_t top = gap;
    for (size_t first = 0; first < sheet->cells.count; first += grid->columns) {
        const sheet_cell *row = &sheet->cells.items[first];
        size_t count = EMLIO_MIN(grid->columns, sheet->cells.count - first);
        int64_t base = top;
        for (size_t i = 0; i < count; i++)
            base = EMLIO_MAX(base, top + measure_images(&row[i], grid->zoom).height);
        for (size_t i = 0; i < count; i++) {
            int32_t left = gap + (int32_t)i * (grid->cell_width + gap);
            int64_t bottom = place_cell(grid, &row[i], left, base);
            top = EMLIO_MAX(top, bottom + gap);
        }
    }
    return top;
}

/* The captions as text: a line for each cell, with tabs between its own lines. */
static void describe(const emlio_sheet *sheet, emlio_bytes *text)
{
    for (size_t i = 0; i < sheet->cells.count; i++) {
        const emlio_strvec *caption = &sheet->cells.items[i].caption;
        for (size_t line = 0; line < caption->count; line++) {
            emlio_bytes_add_text(text, line > 0 ? "\t" : "");
            emlio_bytes_add_text(text, caption->items[line]);
        }
        emlio_bytes_add_text(text, "\n");
    }
}

emlio_status emlio_sheet_encode(const emlio_sheet *sheet, size_t columns, emlio_bytes *png,
                                emlio_error *err)
{
    sheet_grid grid = choose_grid(sheet, columns);
    uint64_t gap = (uint64_t)grid.zoom * CELL_GAP;
    uint64_t width = gap + grid.columns * ((uint64_t)grid.cell_width + gap);
    if (emlio_sheet_check_size(width, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    uint64_t height = (uint64_t)place_cells(&grid, sheet);
    if (emlio_sheet_check_size(height * width, err) != EMLIO_OK)
        return EMLIO_EINVAL;

    grid.bitmap = emlio_bitmap_new((int32_t)height, (int32_t)width);
    if (!grid.bitmap.pixels)
        return emlio_fail_memory(err);
    emlio_rectangle whole = {.width = grid.bitmap.width, .height = grid.bitmap.height};
    emlio_bitmap_fill(&grid.bitmap, whole, background);
    place_cells(&grid, sheet);
    emlio_bytes captions = {0};
    describe(sheet, &captions);
    bool encoded =
        !captions.failed && emlio_sheet_file_encode(&grid.bitmap, (char *)captions.data, png);
    emlio_bytes_free(&captions);
    free(grid.bitmap.pixels);
    return encoded ? EMLIO_OK : emlio_fail_memory(err);
}
