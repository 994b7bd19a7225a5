/* TIFF, through libtiff. The first page is decoded whole. Colours are worked out here, as Pillow
 * does it, because the library's own conversion multiplies by alpha and cannot give a mask's
 * values. */
#include <errno.h>
#include <stdio.h>
#include <tiffio.h>

#include "base/lazy_library.h"
#include "base/limits.h"
#include "image/decoder.h"

enum {
    MAX_PIXEL_BYTES = 16 /* four samples of 32 bits */
};

/* clang-format off */
#define FUNCTIONS(F) \
    F(TIFF, ClientOpenExt) F(TIFF, Close) F(TIFF, ComputeStrip) F(TIFF, ComputeTile) \
    F(TIFF, GetField) F(TIFF, GetFieldDefaulted) F(TIFF, IsTiled) F(TIFF, NumberOfStrips) \
    F(TIFF, NumberOfTiles) F(TIFF, OpenOptionsAlloc) F(TIFF, OpenOptionsFree) \
    F(TIFF, OpenOptionsSetErrorHandlerExtR) F(TIFF, OpenOptionsSetMaxSingleMemAlloc) \
    F(TIFF, OpenOptionsSetWarningHandlerExtR) F(TIFF, ReadEncodedStrip) F(TIFF, ReadEncodedTile) \
    F(TIFF, ReadRGBAImageOriented) F(TIFF, SetField) F(TIFF, StripSize64) F(TIFF, TileSize64)
/* clang-format on */
static struct {
    FUNCTIONS(EMLIO_LIBRARY_POINTER)
} libtiff;
EMLIO_LIBRARY(library, EMLIO_SONAME_TIFF, FUNCTIONS, libtiff);

typedef struct tiff_reader {
    TIFF *tiff;
    emlio_span file;
    uint64_t offset;
    char fault[160]; /* the first that the library reported */
    bool no_memory;  /* was its cause */

    uint32_t height, width;
    uint16_t bits, samples, planes, photometric, format, compression;
    uint16_t *palette[3];
    size_t channels;           /* that are used */
    bool premultiplied, alpha; /* the latter is a sample after those channels */
    bool decoding, values, deep;
} tiff_reader;

static tmsize_t read_file(thandle_t handle, void *into, tmsize_t size)
{
    tiff_reader *reader = handle;
    size_t start = EMLIO_MIN(reader->offset, reader->file.size);
    size_t count = EMLIO_MIN((size_t)size, reader->file.size - start);
    memcpy(into, reader->file.data + start, count);
    reader->offset += count;
    errno = 0; /* see fail_damaged */
    return (tmsize_t)count;
}

static toff_t seek_file(thandle_t handle, toff_t offset, int whence)
{
    tiff_reader *reader = handle;
    if (whence != SEEK_CUR)
        reader->offset = whence == SEEK_END ? reader->file.size : 0;
    return reader->offset += offset;
}

static toff_t size_of_file(thandle_t handle)
{
    return ((tiff_reader *)handle)->file.size;
}

static int close_file(thandle_t handle)
{
    (void)handle;
    return 0;
}

EMLIO_PRINTF(4, 0)
static int note_error(TIFF *tiff, void *context, const char *module, const char *format,
                      va_list arguments)
{
    (void)tiff;
    (void)module;
    tiff_reader *reader = context;
    if (*reader->fault)
        return 1;
    reader->no_memory = errno == ENOMEM;
    vsnprintf(reader->fault, sizeof reader->fault, format, arguments);
    return 1;
}

/* libjpeg only warns of data that is cut short or damaged, and fills in grey. */
EMLIO_PRINTF(4, 0)
static int note_warning(TIFF *tiff, void *context, const char *module, const char *format,
                        va_list arguments)
{
    bool damage = ((tiff_reader *)context)->decoding && module && strcmp(module, "JPEGLib") == 0;
    return damage ? note_error(tiff, context, module, format, arguments) : 1;
}

/* The library reports a lack of memory as it does damage, and only errno tells them apart. An
 * allocation that succeeds may set that too, so it is cleared before each call and at each read. */
static emlio_status fail_damaged(const tiff_reader *reader, emlio_error *err)
{
    if (reader->no_memory || (!*reader->fault && errno == ENOMEM))
        return emlio_fail_memory(err);
    return emlio_fail(err, EMLIO_EDATA, "the TIFF is damaged or cut short: %s",
                      *reader->fault ? reader->fault : "its pixels cannot be read");
}

static void read_tags(tiff_reader *r)
{
    uint16_t planar, extras, *kinds;
    libtiff.GetField(r->tiff, TIFFTAG_IMAGELENGTH, &r->height);
    libtiff.GetField(r->tiff, TIFFTAG_IMAGEWIDTH, &r->width);
    libtiff.GetField(r->tiff, TIFFTAG_PHOTOMETRIC, &r->photometric);
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_BITSPERSAMPLE, &r->bits);
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_SAMPLESPERPIXEL, &r->samples);
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_SAMPLEFORMAT, &r->format);
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_PLANARCONFIG, &planar);
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_COMPRESSION, &r->compression);
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    r->planes = planar == PLANARCONFIG_SEPARATE ? r->samples : 1;
    if (r->photometric == PHOTOMETRIC_YCBCR && r->compression == COMPRESSION_JPEG &&
        r->planes == 1 && libtiff.SetField(r->tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB))
        r->photometric = PHOTOMETRIC_RGB;
    r->premultiplied =
        r->photometric == PHOTOMETRIC_RGB && extras > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    if (r->photometric == PHOTOMETRIC_PALETTE)
        libtiff.GetField(r->tiff, TIFFTAG_COLORMAP, &r->palette[0], &r->palette[1], &r->palette[2]);
    if (r->photometric == PHOTOMETRIC_RGB)
        r->channels = 3U + r->premultiplied;
    else if (r->photometric == PHOTOMETRIC_SEPARATED)
        r->channels = 4;
    else
        r->channels = r->photometric <= PHOTOMETRIC_MINISBLACK || r->palette[0];
    r->alpha = r->channels % 2 == 1 && r->samples > r->channels && r->bits <= 16 &&
               r->format != SAMPLEFORMAT_INT;
}

/* NULL for those that are read. The library's own conversion of Lab is far from sRGB. */
static const char *name_unread_colours(const tiff_reader *r)
{
    uint16_t inks = INKSET_CMYK;
    libtiff.GetField(r->tiff, TIFFTAG_INKSET, &inks);
    switch (r->photometric) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_RGB:
    case PHOTOMETRIC_PALETTE:
    case PHOTOMETRIC_YCBCR:
        return NULL;
    case PHOTOMETRIC_SEPARATED:
        return inks == INKSET_CMYK ? NULL : "inks other than CMYK";
    case PHOTOMETRIC_CIELAB:
    case PHOTOMETRIC_ICCLAB:
    case PHOTOMETRIC_ITULAB:
        return "Lab colours";
    case PHOTOMETRIC_LOGL:
    case PHOTOMETRIC_LOGLUV:
        return "LogLuv colours";
    case PHOTOMETRIC_CFA:
        return "a camera's raw colours";
    default:
        return "colours of an unknown kind";
    }
}

/* WebP can be lossless, but a TIFF does not say whether it was. */
static bool is_lossy(uint16_t compression)
{
    return compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG ||
           compression == COMPRESSION_WEBP || compression == COMPRESSION_PIXARLOG;
}

static emlio_status open_tiff(void *state, emlio_span encoded, bool exif,
                              emlio_image_header *header, emlio_error *err)
{
    tiff_reader *r = state;
    *r = (tiff_reader){.file = encoded};
    emlio_status rc = emlio_library_load(&library, err);
    if (rc != EMLIO_OK)
        return rc;
    TIFFOpenOptions *options = libtiff.OpenOptionsAlloc();
    if (!options)
        return emlio_fail_memory(err);
    libtiff.OpenOptionsSetMaxSingleMemAlloc(
        options, (tmsize_t)EMLIO_MAX(emlio_limit(EMLIO_LIMIT_INFLATED), EMLIO_GIB));
    libtiff.OpenOptionsSetErrorHandlerExtR(options, note_error, r);
    libtiff.OpenOptionsSetWarningHandlerExtR(options, note_warning, r);
    errno = 0;
    r->tiff = libtiff.ClientOpenExt("image", "rm", r, read_file, read_file, seek_file, close_file,
                                    size_of_file, NULL, NULL, options);
    libtiff.OpenOptionsFree(options);
    if (!r->tiff)
        return fail_damaged(r, err);
    read_tags(r);
    const char *colours = name_unread_colours(r);
    if (colours)
        return emlio_fail(err, EMLIO_EDATA,
                          "the TIFF holds %s: convert it to RGB, or load it from Bytes()", colours);
    if (r->height - 1 >= INT32_MAX || r->width - 1 >= INT32_MAX || r->samples < r->channels)
        return fail_damaged(r, err);
    if (r->format > SAMPLEFORMAT_INT && r->format != SAMPLEFORMAT_VOID)
        return emlio_fail(err, EMLIO_EDATA,
                          "the TIFF holds floats, which have no set range: load it from Bytes()");
    if (r->bits == 0 || 32 % r->bits != 0 || (r->channels == 1 && r->samples > 2))
        return emlio_fail(
            err, EMLIO_EDATA,
            "the TIFF has %u bands of %u bits, which make no picture: load it from Bytes()",
            r->samples, r->bits);
    emlio_pixel_content values = r->format == SAMPLEFORMAT_INT ? EMLIO_SIGNED_VALUES : EMLIO_VALUES;
    emlio_pixel_content direct = r->bits > 8 ? EMLIO_DEEP_COLOURS : EMLIO_COLOURS;
    *header = (emlio_image_header){
        .height = (int32_t)r->height,
        .width = (int32_t)r->width,
        .exif = exif ? encoded : (emlio_span){0}, /* which is laid out as a TIFF is */
        .content = r->channels == 1 ? values : direct,
        .deep_white = r->bits == 16 && r->channels > 0 && !r->palette[0] ? UINT16_MAX : 0,
        .alpha = r->alpha || r->premultiplied,
        .lossy = is_lossy(r->compression)};
    return EMLIO_OK;
}

static uint32_t stored_sample(const tiff_reader *r, const uint8_t *row, size_t i)
{
    uint16_t half;
    uint32_t value = r->bits <= 8 ? emlio_packed_value(row, i, r->bits) : 0;
    if (r->bits == 16)
        value = *(uint16_t *)memcpy(&half, row + 2 * i, sizeof half);
    if (r->bits == 32)
        memcpy(&value, row + 4 * i, sizeof value);
    return value;
}

/* For a mask or a deep pixel all of it, and otherwise its level from 0 to 255. */
static uint32_t sample_at(const tiff_reader *r, const uint8_t *row, size_t i)
{
    uint32_t value = stored_sample(r, row, i), most = UINT32_MAX >> (32 - r->bits);
    if (r->photometric == PHOTOMETRIC_MINISWHITE)
        value = most - value;
    if (r->values && r->format == SAMPLEFORMAT_INT && value > most / 2)
        return value | ~most;
    /* Pillow gives greys of 2 and 4 bits as levels, in masks too. */
    if (r->palette[0] || r->deep || (r->values && r->bits != 2 && r->bits != 4))
        return value;
    return r->bits > 8 ? value >> (r->bits - 8) : value * UINT8_MAX / most;
}

typedef struct tiff_block {
    uint32_t top, left, height, width; /* of a strip or tile, as stored */
    uint16_t plane;
    uint8_t *data;
    size_t stride;
} tiff_block;

/* Copies one sample of each pixel: that of a channel, or alpha. */
static void copy_samples(const tiff_reader *r, const tiff_block *b, size_t channel,
                         const uint8_t *row, emlio_pixel *out)
{
    size_t step = r->planes > 1 ? 1 : r->samples, i = channel - b->plane;
    for (size_t x = 0; x < EMLIO_MIN(b->width, r->width - b->left); x++, i += step) {
        if (r->deep)
            memcpy((uint8_t *)&out[2 * x] + 2 * channel,
                   &(uint16_t){(uint16_t)sample_at(r, row, i)}, 2);
        else if (channel == r->channels)
            out[x].channel[3] = emlio_fold_alpha(stored_sample(r, row, i));
        else if (r->channels == 1)
            out[x] = emlio_pixel_of_value(sample_at(r, row, i));
        else
            out[x].channel[channel] = (uint8_t)sample_at(r, row, i);
    }
}

static void copy_block(const tiff_reader *r, const tiff_block *b, emlio_rows canvas)
{
    size_t end = r->planes > 1 ? b->plane + 1U : r->channels + r->alpha;
    for (size_t y = 0; y < EMLIO_MIN(b->height, r->height - b->top); y++) {
        emlio_pixel *out = emlio_rows_at(canvas, (int32_t)(b->top + y)) + (b->left << r->deep);
        for (size_t channel = b->plane; channel < end; channel++)
            copy_samples(r, b, channel, b->data + y * b->stride, out);
    }
}

static tmsize_t read_block(const tiff_reader *r, const tiff_block *b, bool tiled, tmsize_t size)
{
    if (!tiled)
        return libtiff.ReadEncodedStrip(r->tiff, libtiff.ComputeStrip(r->tiff, b->top, b->plane),
                                        b->data, size);
    return libtiff.ReadEncodedTile(
        r->tiff, libtiff.ComputeTile(r->tiff, b->left, b->top, 0, b->plane), b->data, size);
}

static emlio_status read_blocks(tiff_reader *r, emlio_arena *arena, emlio_rows canvas,
                                emlio_error *err)
{
    bool tiled = libtiff.IsTiled(r->tiff);
    tiff_block b = {.width = r->width};
    libtiff.GetFieldDefaulted(r->tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP,
                              &b.height);
    if (tiled)
        libtiff.GetField(r->tiff, TIFFTAG_TILEWIDTH, &b.width);
    else
        b.height = EMLIO_MIN(b.height, r->height);
    b.stride = emlio_div_up((uint64_t)b.width * (r->planes > 1 ? 1 : r->samples) * r->bits, 8);
    if (b.height == 0 || b.width == 0 || b.stride > emlio_limit(EMLIO_LIMIT_INFLATED) / b.height)
        return fail_damaged(r, err);
    b.data = emlio_arena_take(arena, b.height, b.stride);
    if (!b.data)
        return emlio_fail_memory(err);
    for (; b.plane < EMLIO_MIN(r->planes, r->channels + r->alpha); b.plane++) {
        for (b.top = 0; b.top < r->height; b.top += b.height) {
            tmsize_t size =
                (tmsize_t)(b.stride * (tiled ? b.height : EMLIO_MIN(b.height, r->height - b.top)));
            for (b.left = 0; b.left < r->width; b.left += b.width) {
                errno = 0;
                if (read_block(r, &b, tiled, size) != size || *r->fault)
                    return fail_damaged(r, err);
                copy_block(r, &b, canvas);
            }
        }
    }
    return EMLIO_OK;
}

static emlio_pixel to_rgb(const tiff_reader *r, emlio_pixel in)
{
    emlio_pixel out = in;
    unsigned last = in.channel[3];
    for (size_t c = 0; c < 3; c++) {
        unsigned inked = in.channel[c] * (UINT8_MAX - last) + 128;
        if (r->palette[0])
            out.channel[c] = (uint8_t)(r->palette[c][emlio_pixel_value(in) & UINT16_MAX] >> 8);
        else if (r->channels == 1)
            out.channel[c] = in.channel[0];
        else if (r->premultiplied)
            out.channel[c] = (uint8_t)(last ? EMLIO_MIN(in.channel[c] * 255U / last, 255U) : 0);
        else if (r->channels == 4)
            out.channel[c] = (uint8_t)(UINT8_MAX - last - ((inked + (inked >> 8)) >> 8));
    }
    return out;
}

static emlio_deep_pixel to_deep_rgb(const tiff_reader *r, emlio_deep_pixel in)
{
    emlio_deep_pixel out = in;
    uint32_t last = r->channels == 4 ? in.channel[3] : 0, white = UINT16_MAX;
    for (size_t c = 0; c < 3; c++) {
        if (r->channels == 1)
            out.channel[c] = in.channel[0];
        else if (r->premultiplied)
            out.channel[c] = (uint16_t)(last ? EMLIO_MIN(in.channel[c] * white / last, white) : 0);
        else if (r->channels == 4)
            out.channel[c] =
                (uint16_t)(((white - in.channel[c]) * (white - last) + white / 2) / white);
    }
    return out;
}

static void convert_row(const tiff_reader *r, emlio_pixel *row, size_t width)
{
    for (size_t x = 0; x < width; x++) {
        if (r->deep)
            emlio_deep_pixel_put(row, x, to_deep_rgb(r, emlio_deep_pixel_at(row, x)));
        else
            row[x] = to_rgb(r, row[x]);
    }
}

/* For YCbCr. Asking for the file's own orientation leaves the rows as they are stored. */
static emlio_status read_converted(tiff_reader *r, emlio_rows canvas, emlio_error *err)
{
    uint16_t orientation;
    libtiff.GetFieldDefaulted(r->tiff, TIFFTAG_ORIENTATION, &orientation);
    errno = 0;
    if (!libtiff.ReadRGBAImageOriented(r->tiff, r->width, r->height,
                                       (uint32_t *)(void *)canvas.pixels, orientation, 1) ||
        *r->fault)
        return fail_damaged(r, err);
    for (int32_t y = canvas.count; y-- > 0;)
        memmove(emlio_rows_at(canvas, y), canvas.pixels + (size_t)y * r->width,
                r->width * sizeof(emlio_pixel));
    return EMLIO_OK;
}

/* Tiles may reach far past the image, a pixel may have thousands of samples, and all blocks may be
 * the same few bytes of the file. So the number of pixels bounds neither memory nor time. */
static emlio_status check_blocks(const tiff_reader *r, emlio_error *err)
{
    bool tiled = libtiff.IsTiled(r->tiff);
    uint64_t size = tiled ? libtiff.TileSize64(r->tiff) : libtiff.StripSize64(r->tiff);
    uint64_t count = tiled ? libtiff.NumberOfTiles(r->tiff) : libtiff.NumberOfStrips(r->tiff);
    uint64_t limit = emlio_limit(EMLIO_LIMIT_INFLATED);
    uint64_t needed = MAX_PIXEL_BYTES * (uint64_t)r->height * r->width;
    if (size > limit || (count > 0 && size > (needed + limit) / count))
        return emlio_fail_limit(err, EMLIO_LIMIT_INFLATED, "the TIFF's %s inflate to",
                                tiled ? "tiles" : "strips");
    return EMLIO_OK;
}

static emlio_status decode_tiff(void *state, const emlio_decode_request *request, emlio_error *err)
{
    tiff_reader *r = state;
    r->values = request->values;
    r->deep = request->deep;
    emlio_box region = request->region;
    if (!r->values && (r->bits > 16 || r->format == SAMPLEFORMAT_INT))
        return emlio_fail(err, EMLIO_EDATA,
                          "the TIFF holds signed or 32-bit numbers, which have no set range: read "
                          "it as a Mask, or from Bytes()");
    if (check_blocks(r, err) != EMLIO_OK)
        return EMLIO_EDATA;
    emlio_rows canvas;
    if (!emlio_rows_new(request->arena, (int32_t)r->height, (int32_t)r->width << r->deep, &canvas))
        return emlio_fail_memory(err);
    r->decoding = true;
    *r->fault = '\0';
    emlio_status rc = r->channels > 0 ? read_blocks(r, request->arena, canvas, err)
                                      : read_converted(r, canvas, err);
    if (rc != EMLIO_OK)
        return rc;
    emlio_rows part = emlio_rows_part(canvas, region.top, region.left << r->deep, region.height);
    for (int32_t y = 0; !r->values && r->channels != 3 && y < region.height; y++)
        convert_row(r, emlio_rows_at(part, y), (size_t)region.width);
    request->next->take(request->next, part);
    return EMLIO_OK;
}

static void close_tiff(void *state)
{
    tiff_reader *reader = state;
    if (reader->tiff)
        libtiff.Close(reader->tiff);
}

const emlio_decoder emlio_decoder_tiff = {.state_size = sizeof(tiff_reader),
                                          .open = open_tiff,
                                          .decode = decode_tiff,
                                          .close = close_tiff};
