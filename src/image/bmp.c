/* BMP: palettes of 1 to 8 bits, plain or run-length coded, and colours of 16 to 32 bits. */
#include "image/decoder.h"

enum {
    FILE_HEADER = 14,
    OS2_HEADER = 12,
    WINDOWS_HEADER = 40
};

typedef enum bmp_coding {
    PLAIN,
    RUNS_OF_8,
    RUNS_OF_4,
    BIT_FIELDS
} bmp_coding;

typedef struct bmp_reader {
    emlio_span pixels;
    int32_t height, width;
    unsigned bits;
    uint32_t coding, masks[3];
    bool top_down;
    emlio_pixel palette[256];
} bmp_reader;

static const char cut_short[] = "the BMP is cut short";

static unsigned load16(const uint8_t *at)
{
    return (unsigned)at[1] << 8 | at[0];
}

/* Gives the number of the palette's colours, or 0 if that is not stated. */
static uint32_t read_fields(bmp_reader *reader, const uint8_t *info, uint32_t size)
{
    if (size == OS2_HEADER) {
        reader->width = (int32_t)load16(info + 4);
        reader->height = (int32_t)load16(info + 6);
        reader->bits = load16(info + 10);
        return 0;
    }
    uint32_t height = emlio_load32(info + 8);
    reader->top_down = height > INT32_MAX;
    reader->width = (int32_t)emlio_load32(info + 4);
    reader->height = (int32_t)(reader->top_down ? -height : height);
    reader->bits = load16(info + 14);
    reader->coding = emlio_load32(info + 16);
    for (size_t c = 0; c < 3; c++) {
        if (reader->coding == BIT_FIELDS)
            reader->masks[c] = emlio_load32(info + WINDOWS_HEADER + 4 * c);
        else if (reader->bits == 16)
            reader->masks[c] = 0x7c00U >> 5 * c;
    }
    return emlio_load32(info + 32);
}

static bool is_supported(const bmp_reader *r)
{
    if (r->bits == 1 || r->bits == 4 || r->bits == 8)
        return r->coding == PLAIN || (r->bits == 8 && r->coding == RUNS_OF_8) ||
               (r->bits == 4 && r->coding == RUNS_OF_4);
    return (r->bits == 16 || r->bits == 24 || r->bits == 32) &&
           (r->coding == PLAIN || r->coding == BIT_FIELDS);
}

static emlio_status open_bmp(void *state, emlio_span encoded, bool exif, emlio_image_header *header,
                             emlio_error *err)
{
    (void)exif;
    bmp_reader *reader = state;
    *reader = (bmp_reader){.masks = {0xff0000, 0xff00, 0xff}};
    const uint8_t *info = encoded.data + FILE_HEADER;
    uint64_t size = encoded.size >= FILE_HEADER + 4 ? emlio_load32(info) : UINT32_MAX;
    bool masks_follow =
        size == WINDOWS_HEADER && encoded.size >= FILE_HEADER + size && info[16] == BIT_FIELDS;
    uint64_t palette = FILE_HEADER + size + (masks_follow ? sizeof reader->masks : 0);
    if (palette > encoded.size)
        return emlio_fail(err, EMLIO_EDATA, cut_short);
    if (size != OS2_HEADER && size != WINDOWS_HEADER &&
        size < WINDOWS_HEADER + sizeof reader->masks)
        return emlio_fail(err, EMLIO_EDATA, "the BMP is damaged: its header has an unknown size");
    uint64_t colours = read_fields(reader, info, (uint32_t)size),
             entry = size == OS2_HEADER ? 3 : 4;
    if (!is_supported(reader))
        return emlio_fail(err, EMLIO_EDATA,
                          "the BMP has %u bits a pixel and compression %u, which cannot be read",
                          reader->bits, reader->coding);
    if (reader->width <= 0 || reader->height <= 0)
        return emlio_fail(err, EMLIO_EDATA, "the BMP is damaged: it has no pixels");
    if (reader->bits > 8)
        colours = 0;
    else
        colours = colours > 0 ? EMLIO_MIN(colours, 256) : 1U << reader->bits;
    uint64_t start = emlio_load32(encoded.data + 10);
    /* Some writers point at the palette, or at nothing. */
    start = start <= palette ? palette + colours * entry : start;
    if (start > encoded.size)
        return emlio_fail(err, EMLIO_EDATA, cut_short);
    for (size_t i = 0; i < EMLIO_MIN(colours, (start - palette) / entry); i++) {
        const uint8_t *bgr = encoded.data + palette + i * entry;
        reader->palette[i] = (emlio_pixel){{bgr[2], bgr[1], bgr[0]}};
    }
    reader->pixels = (emlio_span){encoded.data + start, encoded.size - start};
    *header = (emlio_image_header){reader->height, reader->width,
                                   .content = colours ? EMLIO_VALUES : EMLIO_COLOURS,
                                   .alpha = reader->bits == 32};
    return EMLIO_OK;
}

/* Fills `indexes`, which begins as zeros, in the order of the file's rows. False if cut short. */
static bool expand_runs(const bmp_reader *reader, uint8_t *indexes)
{
    size_t x = 0, y = 0, width = (size_t)reader->width, height = (size_t)reader->height;
    emlio_span rest = reader->pixels, pair, literal = rest;
    while (y < height && (y + 1 < height || x < width)) {
        if (!emlio_span_take(&rest, 2, &pair))
            return false;
        size_t count = pair.data[0], code = pair.data[1];
        if (count == 0 && code == 1)
            break;
        if (count == 0 && code <= 2) {
            if (code == 2 && !emlio_span_take(&rest, 2, &pair))
                return false;
            x = code == 2 ? x + pair.data[0] : 0;
            y += code == 2 ? pair.data[1] : 1;
            continue;
        }
        if (count == 0 &&
            !emlio_span_take(&rest, emlio_div_up(code * reader->bits, 16) * 2, &literal))
            return false;
        for (size_t i = 0; i < (count ? count : code) && x < width; i++) {
            unsigned byte = count ? (unsigned)code : literal.data[i * reader->bits / 8];
            unsigned nibble = i % 2 ? byte & 15 : byte >> 4;
            indexes[y * width + x++] = (uint8_t)(reader->bits == 8 ? byte : nibble);
        }
    }
    return true;
}

static emlio_pixel colour_at(const bmp_reader *reader, const uint8_t *at)
{
    if (reader->bits > 16 && reader->coding == PLAIN)
        return (emlio_pixel){{at[2], at[1], at[0], reader->bits == 32 ? at[3] : 0}};
    uint8_t bytes[4] = {0};
    memcpy(bytes, at, reader->bits / 8);
    uint32_t spare = ~(reader->masks[0] | reader->masks[1] | reader->masks[2]);
    emlio_pixel pixel = {
        {[3] = (uint8_t)(spare ? (emlio_load32(bytes) & spare) >> __builtin_ctz(spare) : 0)}};
    for (size_t c = 0; c < 3; c++)
        if (reader->masks[c])
            pixel.channel[c] = (uint8_t)((uint64_t)(emlio_load32(bytes) & reader->masks[c]) * 255 /
                                         reader->masks[c]);
    return pixel;
}

static emlio_status decode_bmp(void *state, const emlio_decode_request *request, emlio_error *err)
{
    const bmp_reader *reader = state;
    emlio_box region = request->region;
    size_t width = (size_t)reader->width, height = (size_t)reader->height;
    size_t stride = emlio_div_up(width * reader->bits, 32) * 4;
    const uint8_t *rows = reader->pixels.data;
    unsigned bits = reader->bits;
    if (reader->coding == RUNS_OF_8 || reader->coding == RUNS_OF_4) {
        uint8_t *indexes = emlio_arena_take(request->arena, height, width);
        if (!indexes)
            return emlio_fail_memory(err);
        if (!expand_runs(reader, memset(indexes, 0, height * width)))
            return emlio_fail(err, EMLIO_EDATA, cut_short);
        rows = indexes;
        stride = width;
        bits = 8;
    } else if ((height - 1) * stride + emlio_div_up(width * bits, 8) > reader->pixels.size) {
        return emlio_fail(err, EMLIO_EDATA, cut_short);
    }
    emlio_rows out;
    if (!emlio_rows_new(request->arena, 1, region.width, &out))
        return emlio_fail_memory(err);
    for (size_t y = (size_t)region.top; y < (size_t)region.top + (size_t)region.height; y++) {
        const uint8_t *row = rows + (reader->top_down ? y : height - 1 - y) * stride;
        for (size_t i = 0, x = (size_t)region.left; i < (size_t)region.width; i++, x++) {
            if (bits > 8)
                out.pixels[i] = colour_at(reader, row + x * bits / 8);
            else if (request->values)
                out.pixels[i] = emlio_pixel_of_value(emlio_packed_value(row, x, bits));
            else
                out.pixels[i] = reader->palette[emlio_packed_value(row, x, bits)];
        }
        request->next->take(request->next, out);
    }
    return EMLIO_OK;
}

const emlio_decoder emlio_decoder_bmp = {
    .state_size = sizeof(bmp_reader), .open = open_bmp, .decode = decode_bmp};
