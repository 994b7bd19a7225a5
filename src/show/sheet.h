/* A contact sheet: a grid with a cell for each sample, which holds its images side by side and a
 * caption under them. `emlio show` and Python's Loader.show() both draw with it. One thread at a
 * time. */
#ifndef EMLIO_SHOW_SHEET_H
#define EMLIO_SHOW_SHEET_H

#include "base/error.h"
#include "show/thumbnail.h"

enum {
    EMLIO_SHEET_MAX_SIDE = 4096, /* of a thumbnail */
    EMLIO_SHEET_MAX_PIXELS = 1 << 27
};

typedef struct emlio_sheet emlio_sheet;

/* NULL if memory ran out. */
emlio_sheet *emlio_sheet_new(void);

/* Accepts NULL. */
void emlio_sheet_free(emlio_sheet *sheet);

/* Begins the next cell. The two calls after it add to the latest one, and keep no pointer. */
emlio_status emlio_sheet_add_cell(emlio_sheet *sheet, emlio_error *err);

/* Its long side becomes `side`. EMLIO_EINVAL if that or the sheet is over its limit. */
emlio_status emlio_sheet_add_image(emlio_sheet *sheet, const emlio_annotated_image *image,
                                   int64_t side, emlio_error *err);

/* A line of any bytes. It is wrapped to the cell's width, and cut if it is very long. */
emlio_status emlio_sheet_add_caption(emlio_sheet *sheet, const char *line, emlio_error *err);

/* EMLIO_EINVAL if a sheet cannot have so many pixels. */
emlio_status emlio_sheet_check_size(uint64_t pixels, emlio_error *err);

/* Adds the PNG file of a sheet that has cells to `png`, which is yours to free whatever happens.
 * With 0 `columns`, the sheet is a little wider than high. */
emlio_status emlio_sheet_encode(const emlio_sheet *sheet, size_t columns, emlio_bytes *png,
                                emlio_error *err);

#endif
