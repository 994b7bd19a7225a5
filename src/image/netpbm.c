/* PBM, PGM and PPM, binary and plain. 8-bit levels are scaled to 255 as by Pillow. */
#include <math.h>

#include "image/decoder.h"

typedef struct netpbm_reader {
    emlio_span rest;
    size_t height, width, channels;
    uint32_t max;
    bool plain, bitmap, values, deep;
} netpbm_reader;

static const char damaged[] = "the Netpbm image is damaged or cut short";

static void skip_blanks(emlio_span *text)
{
    emlio_span taken;
    for (bool comment = false; text->size > 0; emlio_span_take(text, 1, &taken)) {
        uint8_t byte = *text->data;
        comment = byte == '#' || (comment && byte != '\n' && byte != '\r');
        if (!comment && byte != ' ' && (byte < '\t' || byte > '\r'))
            return;
    }
}

static bool take_number(emlio_span *text, uint64_t min, uint64_t max, uint64_t *number)
{
    skip_blanks(text);
    return emlio_span_take_decimal(text, number) && *number >= min && *number <= max;
}

static emlio_status open_netpbm(void *state, emlio_span encoded, bool exif,
                                emlio_image_header *header, emlio_error *err)
{
    (void)exif;
    netpbm_reader *reader = state;
    int kind = encoded.data[1] - '1';
    uint64_t width, height, max = 1;
    emlio_span taken;
    emlio_span_take(&encoded, 2, &taken);
    if (!take_number(&encoded, 1, INT32_MAX, &width) ||
        !take_number(&encoded, 1, INT32_MAX, &height) ||
        (kind % 3 > 0 && !take_number(&encoded, 1, UINT16_MAX, &max)) ||
        !emlio_span_take(&encoded, 1, &taken))
        return emlio_fail(err, EMLIO_EDATA, damaged);
    *reader = (netpbm_reader){.rest = encoded,
                              .height = height,
                              .width = width,
                              .channels = kind % 3 == 2 ? 3 : 1,
                              .max = (uint32_t)max,
                              .plain = kind < 3,
                              .bitmap = kind % 3 == 0};
    emlio_pixel_content colours = max == UINT8_MAX ? EMLIO_COLOURS : EMLIO_DEEP_COLOURS;
    *header = (emlio_image_header){(int32_t)height, (int32_t)width,
                                   .content = reader->channels == 1 ? EMLIO_VALUES : colours,
                                   .deep_white = max > UINT8_MAX ? (uint16_t)max : 0};
    return EMLIO_OK;
}

static bool take_plain(netpbm_reader *reader, uint32_t *levels)
{
    for (size_t i = 0; i < reader->width * reader->channels; i++) {
        uint64_t level;
        /* A bitmap's digits need nothing between them. */
        emlio_span digit, *text = reader->bitmap ? &digit : &reader->rest;
        skip_blanks(&reader->rest);
        if ((reader->bitmap && !emlio_span_take(&reader->rest, 1, &digit)) ||
            !take_number(text, 0, reader->max, &level))
            return false;
        levels[i] = (uint32_t)level;
    }
    return true;
}

static bool take_binary(netpbm_reader *reader, bool wanted, uint32_t *levels)
{
    size_t count = reader->width * reader->channels;
    unsigned bits = reader->bitmap ? 1 : reader->max > UINT8_MAX ? 16 : 8;
    emlio_span row;
    if (!emlio_span_take(&reader->rest, emlio_div_up(count * bits, 8), &row))
        return false;
    for (size_t i = 0; wanted && i < count; i++)
        levels[i] = bits == 16 ? (uint32_t)row.data[2 * i] << 8 | row.data[2 * i + 1]
                               : emlio_packed_value(row.data, i, bits);
    return true;
}

static emlio_pixel pixel_of(const netpbm_reader *reader, const uint32_t *levels)
{
    if (reader->values)
        return emlio_pixel_of_value(reader->bitmap ? !*levels : *levels);
    emlio_pixel pixel = {{0}};
    for (size_t c = 0; c < 3; c++) {
        uint32_t level =
            reader->bitmap ? !*levels : EMLIO_MIN(levels[c % reader->channels], reader->max);
        pixel.channel[c] = (uint8_t)(reader->max == UINT8_MAX
                                         ? level
                                         : nearbyint((double)level / reader->max * UINT8_MAX));
    }
    return pixel;
}

static void convert_row(const netpbm_reader *reader, const uint32_t *levels, size_t width,
                        emlio_pixel *out)
{
    for (size_t x = 0; x < width; x++, levels += reader->channels) {
        if (!reader->deep) {
            out[x] = pixel_of(reader, levels);
            continue;
        }
        emlio_deep_pixel pixel = {{0}};
        for (size_t c = 0; c < 3; c++)
            pixel.channel[c] = (uint16_t)EMLIO_MIN(levels[c % reader->channels], reader->max);
        emlio_deep_pixel_put(out, x, pixel);
    }
}

static emlio_status decode_netpbm(void *state, const emlio_decode_request *request,
                                  emlio_error *err)
{
    netpbm_reader *reader = state;
    reader->values = request->values;
    reader->deep = request->deep;
    emlio_box region = request->region;
    uint32_t *levels =
        emlio_arena_take(request->arena, reader->width * reader->channels, sizeof *levels);
    emlio_rows out;
    if (!levels || !emlio_rows_new(request->arena, 1, region.width << reader->deep, &out))
        return emlio_fail_memory(err);
    for (size_t y = 0; y < reader->height; y++) {
        bool wanted = y - (size_t)region.top < (size_t)region.height;
        if (!(reader->plain ? take_plain(reader, levels) : take_binary(reader, wanted, levels)))
            return emlio_fail(err, EMLIO_EDATA, damaged);
        if (!wanted)
            continue;
        convert_row(reader, levels + (size_t)region.left * reader->channels, (size_t)region.width,
                    out.pixels);
        request->next->take(request->next, out);
    }
    return EMLIO_OK;
}

const emlio_decoder emlio_decoder_netpbm = {
    .state_size = sizeof(netpbm_reader), .open = open_netpbm, .decode = decode_netpbm};
