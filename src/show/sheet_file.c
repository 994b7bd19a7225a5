#include "show/sheet_file.h"

#include <png.h>

#include "base/atomic_file.h"
#include "base/util.h"

#define MARK_KEY "Software"
#define MARK_TEXT "EMLIO contact sheet"

/* The mark is the first chunk after the signature and the header, and follows its own length. */
static bool is_sheet(emlio_span start)
{
    static const char mark[] = "tEXt" MARK_KEY "\0" MARK_TEXT;
    const size_t at = 8 + 25 + 4;
    return start.size >= at + sizeof mark && png_sig_cmp(start.data, 0, 8) == 0 &&
           memcmp(start.data + at, mark, sizeof mark - 1) == 0;
}

static const emlio_file_kind sheet_kind = {"a contact sheet of EMLIO's", is_sheet};

static void add_bytes(png_structp writer, png_bytep data, size_t size)
{
    emlio_bytes_add(png_get_io_ptr(writer), data, size);
}

static void flush_nothing(png_structp writer)
{
    (void)writer;
}

/* libpng only warns when it has no memory for a text, and the mark must not be left out. */
static void give_up(png_structp writer, png_const_charp message)
{
    (void)message;
    png_longjmp(writer, 1);
}

static bool write_png(png_structp writer, png_infop info, const emlio_bitmap *bitmap,
                      const char *description)
{
    if (setjmp(png_jmpbuf(writer)))
        return false;
    png_set_user_limits(writer, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(writer, info, (png_uint_32)bitmap->width, (png_uint_32)bitmap->height, 8,
                 PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    png_text texts[] = {
        {.compression = PNG_TEXT_COMPRESSION_NONE, .key = MARK_KEY, .text = MARK_TEXT},
        {.compression = PNG_ITXT_COMPRESSION_NONE,
         .key = "Description",
         .text = (char *)description},
    };
    png_set_text(writer, info, texts, EMLIO_COUNT(texts));
    png_set_compression_level(writer, 1); /* photographs gain little from more */
    png_write_info(writer, info);
    for (int32_t y = 0; y < bitmap->height; y++)
        png_write_row(writer, (png_const_bytep)emlio_bitmap_at(bitmap, 0, y));
    png_write_end(writer, NULL);
    return true;
}

bool emlio_sheet_file_encode(const emlio_bitmap *bitmap, const char *description, emlio_bytes *png)
{
    png_structp writer = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, give_up);
    png_infop info = png_create_info_struct(writer);
    png_set_write_fn(writer, png, add_bytes, flush_nothing);
    bool written = info && write_png(writer, info, bitmap, description);
    png_destroy_write_struct(&writer, &info);
    return written && !png->failed;
}

emlio_status emlio_sheet_file_check(const char *path, emlio_error *err)
{
    return emlio_check_output(path, &sheet_kind, err);
}

static bool write_span(FILE *file, const void *context)
{
    const emlio_span *png = context;
    return fwrite(png->data, 1, png->size, file) == png->size;
}

emlio_status emlio_sheet_file_write(const char *path, emlio_span png, emlio_error *err)
{
    return emlio_write_output(path, &sheet_kind, write_span, &png, err);
}
