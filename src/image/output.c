#include "image/output.h"

#include "base/dtype_convert.h"
#include "image/kernels.h"

/* The upper half of a float32, rounded to even. The carry would spoil a NaN, but none comes. */
static uint16_t to_bfloat(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* `single` is the value for the types of up to 32 bits. */
static void store_float(const emlio_output_format *format, float single, double exact, uint8_t *out)
{
    union {
        uint16_t float16, bfloat16;
        float float32;
        double float64;
    } element;
    if (format->dtype == EMLIO_FLOAT16)
        element.float16 = emlio_to_half(single);
    else if (format->dtype == EMLIO_BFLOAT16)
        element.bfloat16 = to_bfloat(single);
    else if (format->dtype == EMLIO_FLOAT32)
        element.float32 = single;
    else
        element.float64 = exact;
    memcpy(out, &element, format->element_size);
}

void emlio_output_store(const emlio_output_format *format, int channel, double fraction,
                        uint8_t *out)
{
    double exact = (fraction - format->mean[channel]) / format->std[channel];
    store_float(format, (float)exact, exact, out);
}

void emlio_output_format_init(emlio_output_format *format, emlio_dtype dtype, int channels,
                              bool planar, const double *mean, const double *std)
{
    *format = (emlio_output_format){dtype, emlio_dtype_width(dtype), channels, .planar = planar};
    for (int c = 0; c < channels; c++) {
        format->scale[c] = (float)(1 / (255 * std[c]));
        format->bias[c] = (float)(-mean[c] / std[c]);
        format->mean[c] = mean[c];
        format->std[c] = std[c];
        for (size_t level = 0; level < EMLIO_LEVELS; level++) {
            uint8_t *element = format->table[c] + level * format->element_size;
            if (dtype == EMLIO_UINT8)
                *element = (uint8_t)level;
            else
                store_float(format, (float)level * format->scale[c] + format->bias[c],
                            ((double)level / 255 - mean[c]) / std[c], element);
        }
    }
}

void emlio_output_shape(const emlio_output_format *format, int32_t height, int32_t width,
                        int64_t shape[3])
{
    shape[format->planar ? 0 : 2] = format->channels;
    shape[format->planar ? 1 : 0] = height;
    shape[format->planar ? 2 : 1] = width;
}

bool emlio_output_begin(emlio_arena *arena, const emlio_output_format *format,
                        const emlio_view *view, void *out, emlio_output_place *place)
{
    size_t pixel_step = emlio_output_pixel_step(format);
    place->first = (uint8_t *)out + emlio_view_first_pixel(view) * pixel_step;
    place->row_size = (size_t)view->width * pixel_step;
    place->plane_size = (size_t)view->height * place->row_size;
    if (!emlio_view_is_padded(view))
        return true;
    /* Padding is black before it is normalised, so its elements need not be zero. */
    emlio_rows black;
    if (!emlio_rows_new(arena, 1, view->width, &black))
        return false;
    memset(black.pixels, 0, black.stride * sizeof *black.pixels);
    emlio_kernels kernels = emlio_kernels_choose();
    for (size_t row = 0; row < (size_t)view->height; row++)
        kernels.write_row(format, black.pixels, view->width, (uint8_t *)out + row * place->row_size,
                          place->plane_size);
    return true;
}

typedef struct output_writer {
    emlio_stage stage;
    emlio_kernels kernels;
    const emlio_output_format *format;
    emlio_output_place place;
    size_t offset; /* of the next row */
    int32_t width; /* of the rows that it takes */
} output_writer;

static void take(emlio_stage *stage, emlio_rows rows)
{
    output_writer *w = EMLIO_CONTAINER(stage, output_writer, stage);
    for (int32_t row = 0; row < rows.count; row++, w->offset += w->place.row_size)
        w->kernels.write_row(w->format, emlio_rows_at(rows, row), w->width,
                             w->place.first + w->offset, w->place.plane_size);
}

emlio_stage *emlio_output_stage(emlio_arena *arena, const emlio_output_format *format,
                                const emlio_view *view, void *out)
{
    output_writer *w = emlio_arena_take(arena, 1, sizeof *w);
    if (!w)
        return NULL;
    *w = (output_writer){.stage = {take},
                         .kernels = emlio_kernels_choose(),
                         .format = format,
                         .width = view->columns.count};
    return emlio_output_begin(arena, format, view, out, &w->place) ? &w->stage : NULL;
}
