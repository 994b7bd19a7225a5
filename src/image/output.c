#include "image/output.h"

#include "base/dtype_convert.h"
#include "image/kernels.h"

enum {
    CACHE_LINE = 64,
    /* Pixels that are mapped and then written, while they are in the first-level cache. */
    BAND_PIXELS = 512
};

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

static emlio_output_place place_of(const emlio_output_format *format, int32_t height, int32_t width,
                                   void *out)
{
    size_t row_size = (size_t)width * emlio_output_pixel_step(format);
    return (emlio_output_place){
        .first = out, .row_size = row_size, .plane_size = (size_t)height * row_size};
}

/* A batch is larger than the caches, so an ordinary store first reads from memory the line that it
 * is about to replace. */
static bool may_stream(const emlio_output_place *place)
{
    return ((uintptr_t)place->first | place->row_size) % CACHE_LINE == 0;
}

/* Streaming stores are not ordered with those by which the thread then hands the batch on. */
static void end_streaming(void)
{
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

bool emlio_output_begin(emlio_arena *arena, const emlio_output_format *format,
                        const emlio_view *view, void *out, emlio_output_place *place)
{
    *place = place_of(format, view->height, view->width, out);
    if (!emlio_view_is_padded(view))
        return true;
    /* Padding is black before it is normalised, so its elements need not be zero. */
    emlio_rows black;
    if (!emlio_rows_new(arena, 1, view->width, &black))
        return false;
    memset(black.pixels, 0, black.stride * sizeof *black.pixels);
    emlio_rows all = {.pixels = black.pixels, .stride = 0, .count = view->height};
    emlio_kernels_choose().write_rows(format, all, view->width, *place);
    place->first += emlio_view_first_pixel(view) * emlio_output_pixel_step(format);
    return true;
}

typedef struct output_writer {
    emlio_stage stage;
    emlio_kernels kernels;
    const emlio_output_format *format;
    emlio_output_place place; /* of the next row */
    int32_t width, rows_left;
} output_writer;

static void take(emlio_stage *stage, emlio_rows rows)
{
    output_writer *w = EMLIO_CONTAINER(stage, output_writer, stage);
    w->kernels.write_rows(w->format, rows, w->width, w->place);
    w->rows_left -= rows.count;
    if (w->rows_left > 0)
        w->place.first += (size_t)rows.count * w->place.row_size;
    else
        end_streaming();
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
                         .width = view->columns.count,
                         .rows_left = view->rows.count};
    if (!emlio_output_begin(arena, format, view, out, &w->place))
        return NULL;
    w->place.streamed = !emlio_view_is_padded(view) && may_stream(&w->place);
    return &w->stage;
}

void emlio_output_write(const emlio_output_format *format, emlio_rows rows, int32_t width,
                        const emlio_level_table *table, void *out)
{
    output_writer w = {.kernels = emlio_kernels_choose(),
                       .format = format,
                       .place = place_of(format, rows.count, width, out),
                       .width = width,
                       .rows_left = rows.count};
    w.place.streamed = may_stream(&w.place);
    int32_t step = (int32_t)emlio_div_up(BAND_PIXELS, rows.stride);
    for (int32_t top = 0; top < rows.count; top += step) {
        emlio_rows band = emlio_rows_part(rows, top, 0, EMLIO_MIN(step, w.rows_left));
        if (table)
            w.kernels.look_up(table, band.pixels, (size_t)band.count * band.stride);
        take(&w.stage, band);
    }
}
