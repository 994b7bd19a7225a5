/* A contact sheet's file: a PNG that says what it is, so that no other picture is overwritten. */
#ifndef EMLIO_SHOW_SHEET_FILE_H
#define EMLIO_SHOW_SHEET_FILE_H

#include "base/error.h"
#include "show/bitmap.h"

/* Adds the file to `png`. `description` is UTF-8. False if memory ran out. */
bool emlio_sheet_file_encode(const emlio_bitmap *bitmap, const char *description, emlio_bytes *png);

/* As emlio_check_output and emlio_write_output: only an earlier sheet is replaced. */
emlio_status emlio_sheet_file_check(const char *path, emlio_error *err);
emlio_status emlio_sheet_file_write(const char *path, emlio_span png, emlio_error *err);

#endif
