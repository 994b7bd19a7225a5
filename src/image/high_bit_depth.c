/* The one stage of an image that has over 8 bits a sample and is wanted as floats. It turns, greys,
 * resizes and normalises with the geometry and filters of the 8-bit stages, but rounds nothing
 * between the filter's passes. */
#include "image/renderer.h"
#include "image/resize.h"

typedef struct deep_writer {
    emlio_stage stage;
    const emlio_output_format *format;
    double white;
    int planes;       /* 1 if the image or the output is grey */
    uint16_t *levels; /* the upright region, plane by plane */
    size_t plane_size;
    emlio_turn turn;
    emlio_filter across, down;
    double *blended; /* one row, filtered downwards */
    emlio_output_place place;
} deep_writer;

/* The share of one input in an output, as a whole number. Those past the inputs have none. */
static double weight_of(const emlio_filter *filter, int32_t output, int32_t tap)
{
    if (filter->taps == 1)
        return 1;
    return emlio_weight_of(&emlio_filter_weights(filter, output)[tap / 2], tap % 2);
}

static int32_t count_inputs(const emlio_filter *filter, int32_t output)
{
    return EMLIO_MIN(filter->taps, filter->inputs - filter->starts[output]);
}

/* Gives the sum of the weights, by which the row has yet to be divided. */
static double blend_rows(const deep_writer *w, const uint16_t *plane, int32_t output)
{
    size_t width = (size_t)w->across.inputs;
    double total = 0;
    memset(w->blended, 0, width * sizeof *w->blended);
    for (int32_t tap = 0; tap < count_inputs(&w->down, output); tap++) {
        const uint16_t *row = plane + (size_t)(w->down.starts[output] + tap) * width;
        double weight = weight_of(&w->down, output, tap);
        for (size_t x = 0; x < width; x++)
            w->blended[x] += weight * row[x];
        total += weight;
    }
    return total;
}

static double filter_pixel(const deep_writer *w, int32_t output)
{
    const double *window = w->blended + w->across.starts[output];
    double sum = 0, total = 0;
    for (int32_t tap = 0; tap < count_inputs(&w->across, output); tap++) {
        double weight = weight_of(&w->across, output, tap);
        sum += weight * window[tap];
        total += weight;
    }
    return sum / total;
}

static void write_row(const deep_writer *w, int plane, int32_t row)
{
    const emlio_output_format *format = w->format;
    size_t pixel_step = emlio_output_pixel_step(format);
    size_t channel_step = format->planar ? w->place.plane_size : format->element_size;
    uint8_t *out = w->place.first + (size_t)row * w->place.row_size;
    double white = w->white * blend_rows(w, w->levels + (size_t)plane * w->plane_size, row);
    for (int32_t x = 0; x < w->across.outputs; x++, out += pixel_step) {
        double fraction = filter_pixel(w, x) / white;
        for (int c = plane; c < format->channels; c += w->planes)
            emlio_output_store(format, c, EMLIO_CLAMP(fraction, 0.0, 1.0),
                               out + (size_t)c * channel_step);
    }
}

static void take(emlio_stage *stage, emlio_rows rows)
{
    deep_writer *w = EMLIO_CONTAINER(stage, deep_writer, stage);
    emlio_turn *turn = &w->turn;
    for (int32_t row = 0; row < rows.count; row++, turn->place += turn->row_step) {
        for (int32_t x = 0; x < turn->width; x++) {
            const emlio_deep_pixel pixel = emlio_deep_pixel_at(emlio_rows_at(rows, row), (size_t)x);
            const uint16_t *rgb = pixel.channel;
            uint16_t *level = w->levels + turn->place + x * turn->column_step;
            for (size_t c = 0; c < (size_t)w->planes; c++)
                level[c * w->plane_size] =
                    w->planes > 1 ? rgb[c] : (uint16_t)emlio_luma(rgb[0], rgb[1], rgb[2]);
        }
    }
    turn->rows_left -= rows.count;
    for (int plane = 0; turn->rows_left == 0 && plane < w->planes; plane++)
        for (int32_t row = 0; row < w->down.outputs; row++)
            write_row(w, plane, row);
}

emlio_stage *emlio_deep_stage(emlio_renderer *renderer, const emlio_output_format *format,
                              const emlio_view *view, void *out)
{
    emlio_arena *arena = &renderer->arena;
    const emlio_image_header *header = &renderer->header;
    deep_writer *w = emlio_arena_take(arena, 1, sizeof *w);
    if (!w)
        return NULL;
    emlio_box region = emlio_view_region(view);
    *w = (deep_writer){.stage = {take},
                       .format = format,
                       .white = header->deep_white,
                       .planes = header->content == EMLIO_VALUES ? 1 : format->channels,
                       .plane_size = (size_t)region.height * (size_t)region.width,
                       .turn = emlio_turn_of(renderer->orientation, region, (size_t)region.width)};
    w->levels = emlio_arena_take(arena, w->plane_size, (size_t)w->planes * sizeof *w->levels);
    w->blended = emlio_arena_take(arena, (size_t)region.width, sizeof *w->blended);
    bool made =
        w->levels && w->blended &&
        emlio_filter_new(arena, &view->columns, view->interpolation, view->flipped, &w->across) &&
        emlio_filter_new(arena, &view->rows, view->interpolation, false, &w->down) &&
        emlio_output_begin(arena, format, view, out, &w->place);
    return made ? &w->stage : NULL;
}
