/* PNG, through libpng. Every row is read whatever the region, since the checksums come last.
 * Alpha, gamma and colour profiles are ignored, as by Pillow's convert("RGB"). */
#include <png.h>
#include <stdlib.h>

#include "base/limits.h"
#include "image/decoder.h"

enum {
    MAX_DEFLATE_RATIO = 1032,
    READ_AHEAD = 64 << 10
};

typedef struct png_reader {
    png_structp png;
    png_infop info;
    emlio_span rest;
    uint64_t allowance; /* how much more of the file the library may read for this row */
    bool ran_out, no_memory;
    emlio_error *err;
    emlio_status status;
} png_reader;

static void on_error(png_structp png, const char *reason)
{
    png_reader *reader = png_get_error_ptr(png);
    if (reader->no_memory)
        reader->status = emlio_fail_memory(reader->err);
    else if (reader->ran_out)
        reader->status = emlio_fail(reader->err, EMLIO_EDATA, "the PNG is cut short");
    else
        reader->status = emlio_fail(reader->err, EMLIO_EDATA, "the PNG is damaged: %s", reason);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *reason)
{
    (void)png;
    (void)reason;
}

/* So that a lack of memory is not taken for a damaged sample. */
static void *allocate(png_structp png, png_alloc_size_t size)
{
    png_reader *reader = png_get_mem_ptr(png);
    void *memory = malloc(size);
    reader->no_memory |= !memory;
    return memory;
}

static void read_bytes(png_structp png, png_bytep out, size_t size)
{
    png_reader *reader = png_get_io_ptr(png);
    emlio_span taken;
    if (!emlio_span_take(&reader->rest, size, &taken)) {
        reader->ran_out = true;
        png_error(png, "no more bytes");
    }
    if (size > reader->allowance) {
        reader->status =
            emlio_fail_limit(reader->err, EMLIO_LIMIT_INFLATED,
                             "the PNG's data goes on past its pixels, and could inflate to");
        png_longjmp(png, 1);
    }
    reader->allowance -= size;
    memcpy(out, taken.data, size);
}

/* The chunk may follow the pixels, where libpng would find it too late. */
static emlio_span find_exif(emlio_span file)
{
    emlio_span signature, head, body, crc;
    emlio_span_take(&file, 8, &signature);
    while (emlio_span_take(&file, 8, &head) &&
           emlio_span_take(&file, png_get_uint_32(head.data), &body) &&
           emlio_span_take(&file, 4, &crc))
        if (memcmp(head.data + 4, "eXIf", 4) == 0)
            return body;
    return (emlio_span){0};
}

static emlio_pixel_content content_of(const png_reader *reader)
{
    int type = png_get_color_type(reader->png, reader->info);
    if (type != PNG_COLOR_TYPE_RGB && type != PNG_COLOR_TYPE_RGB_ALPHA)
        return EMLIO_VALUES;
    return png_get_bit_depth(reader->png, reader->info) > 8 ? EMLIO_DEEP_COLOURS : EMLIO_COLOURS;
}

static emlio_status open_png(void *state, emlio_span encoded, bool exif, emlio_image_header *header,
                             emlio_error *err)
{
    png_reader *reader = state;
    reader->rest = encoded;
    reader->allowance = encoded.size;
    reader->err = err;
    reader->png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, reader, on_error, on_warning,
                                           reader, allocate, NULL);
    reader->info = png_create_info_struct(reader->png);
    if (!reader->info)
        return emlio_fail_memory(err);
    if (setjmp(png_jmpbuf(reader->png)))
        return reader->status;

    png_set_read_fn(reader->png, reader, read_bytes);
    /* The caller checks the size, and has a clearer message. */
    png_set_user_limits(reader->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Skips text, profiles and all else that does not make pixels, rather than inflate them. */
    png_set_keep_unknown_chunks(reader->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(reader->png, reader->info);
    header->height = (int32_t)png_get_image_height(reader->png, reader->info);
    header->width = (int32_t)png_get_image_width(reader->png, reader->info);
    header->exif = exif ? find_exif(encoded) : (emlio_span){0};
    header->content = content_of(reader);
    header->deep_white = png_get_bit_depth(reader->png, reader->info) > 8 ? UINT16_MAX : 0;
    header->alpha = png_get_color_type(reader->png, reader->info) & PNG_COLOR_MASK_ALPHA ||
                    png_get_valid(reader->png, reader->info, PNG_INFO_tRNS);
    return EMLIO_OK;
}

static void ask_for_pixels(png_structp png, bool deep)
{
    png_set_expand(png);
    if (deep)
        png_set_swap(png);
    else
        png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_filler(png, 0, PNG_FILLER_AFTER);
}

/* One or two bytes a value, and as many for alpha. Grey of 2 or 4 bits runs to 255, as in Pillow:
 * optimisers shrink 8-bit files to those depths on that understanding. */
static void ask_for_values(png_structp png, png_infop info)
{
    int depth = png_get_bit_depth(png, info);
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY && (depth == 2 || depth == 4))
        png_set_expand_gray_1_2_4_to_8(png);
    png_set_packing(png);
}

/* In place, and so from the right. */
static void widen_values(const png_reader *reader, emlio_pixel *row, emlio_box region)
{
    const uint8_t *bytes = (const uint8_t *)row;
    bool deep = png_get_bit_depth(reader->png, reader->info) > 8;
    bool alpha = png_get_channels(reader->png, reader->info) > 1;
    for (ptrdiff_t x = region.left + region.width - 1; x >= region.left; x--) {
        const uint8_t *at = bytes + (x << (deep + alpha));
        emlio_pixel pixel = emlio_pixel_of_value(deep ? png_get_uint_16(at) : at[0]);
        if (alpha)
            pixel.channel[3] = deep ? emlio_fold_alpha(png_get_uint_16(at + 2)) : at[1];
        row[x] = pixel;
    }
}

/* After the last row the library inflates all that follows, only to throw it away. */
static void read_row(png_structp png, emlio_pixel *row)
{
    png_reader *reader = png_get_io_ptr(png);
    reader->allowance = 16 * (uint64_t)png_get_image_width(png, reader->info) + READ_AHEAD +
                        emlio_limit(EMLIO_LIMIT_INFLATED) / MAX_DEFLATE_RATIO;
    png_read_row(png, (png_bytep)row, NULL);
}

static void skip_rows(png_structp png, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        read_row(png, NULL);
}

static emlio_status decode_region(const png_reader *reader, const emlio_decode_request *request)
{
    emlio_box region = request->region;
    png_structp png = reader->png;
    int32_t height = (int32_t)png_get_image_height(png, reader->info);
    int32_t width = (int32_t)png_get_image_width(png, reader->info);
    if (request->values)
        ask_for_values(png, reader->info);
    else
        ask_for_pixels(png, request->deep);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader->info);
    /* The rows of an interlaced image fill up over all its passes, so its strip is the region. */
    emlio_rows strip;
    if (!emlio_rows_new(request->arena, passes > 1 ? region.height : EMLIO_STRIP_ROWS,
                        width << request->deep, &strip))
        return emlio_fail_memory(reader->err);

    for (int pass = 1; pass <= passes; pass++) {
        skip_rows(png, region.top);
        for (int32_t left = region.height; left > 0; left -= strip.count) {
            int32_t count = EMLIO_MIN(left, strip.count);
            for (int32_t i = 0; i < count; i++)
                read_row(png, emlio_rows_at(strip, i));
            if (pass < passes)
                continue;
            for (int32_t i = 0; request->values && i < count; i++)
                widen_values(reader, emlio_rows_at(strip, i), region);
            request->next->take(request->next,
                                emlio_rows_part(strip, 0, region.left << request->deep, count));
        }
        skip_rows(png, height - region.top - region.height);
    }
    return EMLIO_OK;
}

static emlio_status decode_png(void *state, const emlio_decode_request *request, emlio_error *err)
{
    png_reader *reader = state;
    reader->err = err;
    if (setjmp(png_jmpbuf(reader->png)))
        return reader->status;
    return decode_region(reader, request);
}

static void close_png(void *state)
{
    png_reader *reader = state;
    png_destroy_read_struct(&reader->png, &reader->info, NULL);
}

const emlio_decoder emlio_decoder_png = {
    .state_size = sizeof(png_reader), .open = open_png, .decode = decode_png, .close = close_png};
