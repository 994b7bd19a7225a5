/* The geometry of torchvision's Resize, CenterCrop and RandomResizedCrop, rounding included. */
#include <inttypes.h>
#include <math.h>

#include "base/limits.h"
#include "base/util.h"
#include "image/spec.h"

/* Before the centre is cropped from it. */
#define LONGEST_SCALED_SIDE (1 << 28)

typedef struct sides {
    int64_t height, width;
} sides;

static sides scale_box(const emlio_image_spec *spec, emlio_box box)
{
    if (spec->scaled_height)
        return (sides){spec->scaled_height, spec->scaled_width};
    if (!spec->short_side)
        return (sides){box.height, box.width};
    int64_t shorter = spec->short_side;
    int64_t longer = shorter * EMLIO_MAX(box.height, box.width) / EMLIO_MIN(box.height, box.width);
    if (spec->max_side && longer > spec->max_side) {
        shorter = spec->max_side * shorter / longer;
        longer = spec->max_side;
    }
    return box.width <= box.height ? (sides){longer, shorter} : (sides){shorter, longer};
}

/* Takes the middle `output` of the scaled pixels, padding them if they are fewer. */
static emlio_axis centre(int32_t start, int32_t length, int64_t scaled, int64_t output)
{
    emlio_axis axis = {.start = start, .length = length, .scaled = (int32_t)scaled};
    axis.count = (int32_t)EMLIO_MIN(scaled, output);
    if (output > scaled)
        axis.padding = (int32_t)((output - scaled) / 2);
    else
        axis.first = (int32_t)rint((double)(scaled - output) / 2);
    return axis;
}

/* Where the output begins and how far it extends, in source pixels. Padding lies outside them. */
static void project(const emlio_axis *axis, int64_t output, float *start, float *length)
{
    double offset = (double)(axis->first - axis->padding) * axis->length / axis->scaled;
    *start = (float)(axis->start + offset);
    *length = (float)((double)output * axis->length / axis->scaled);
}

emlio_status emlio_image_check_size(const char *what, int64_t height, int64_t width,
                                    emlio_error *err)
{
    if (height > EMLIO_MAX_SIDE || width > EMLIO_MAX_SIDE)
        return emlio_fail(err, EMLIO_EDATA,
                          "%s %" PRId64 "x%" PRId64 ", over the limit of %d pixels a side", what,
                          width, height, EMLIO_MAX_SIDE);
    if ((uint64_t)(height * width) > emlio_limit(EMLIO_LIMIT_PIXELS))
        return emlio_fail_limit(err, EMLIO_LIMIT_PIXELS, "%s %" PRId64 "x%" PRId64 ",", what, width,
                                height);
    return EMLIO_OK;
}

emlio_status emlio_image_view(const emlio_image_spec *spec, uint64_t view_key, int32_t height,
                              int32_t width, emlio_view *view, emlio_error *err)
{
    if (height < 1 || width < 1)
        return emlio_fail(err, EMLIO_EDATA, "an image cannot be %d wide and %d high", width,
                          height);
    if (emlio_image_check_size("the image is", height, width, err) != EMLIO_OK)
        return EMLIO_EDATA;
    emlio_box box = {0, 0, height, width};
    if (spec->crop == EMLIO_CROP_RANDOM)
        box = emlio_draw_crop(view_key, &spec->bounds, height, width);
    sides scaled = scale_box(spec, box);
    sides output = spec->height ? (sides){spec->height, spec->width} : scaled;

    bool empty = scaled.height < 1 || scaled.width < 1;
    if (empty || EMLIO_MAX(scaled.height, scaled.width) > LONGEST_SCALED_SIDE)
        return emlio_fail(err, EMLIO_EDATA,
                          "a %dx%d image would be resized to %" PRId64 "x%" PRId64 ", which is %s",
                          width, height, scaled.width, scaled.height,
                          empty ? "empty" : "too large");
    if (emlio_image_check_size("the resized image would be too large:", output.height, output.width,
                               err) != EMLIO_OK)
        return EMLIO_EDATA;

    *view = (emlio_view){
        .source_height = height,
        .source_width = width,
        .flipped = spec->flip && emlio_draw_flip(view_key),
        .rows = centre(box.top, box.height, scaled.height, output.height),
        .columns = centre(box.left, box.width, scaled.width, output.width),
    };
    project(&view->rows, output.height, &view->crop[0], &view->crop[2]);
    project(&view->columns, output.width, &view->crop[1], &view->crop[3]);
    emlio_image_spec_lay_out(spec, (int32_t)output.height, (int32_t)output.width, view->shape);
    return EMLIO_OK;
}

emlio_box emlio_image_region(const emlio_image_spec *spec, const emlio_view *view)
{
    emlio_interval rows = emlio_filter_reach(&view->rows, spec->interpolation);
    emlio_interval columns = emlio_filter_reach(&view->columns, spec->interpolation);
    return (emlio_box){rows.start, columns.start, rows.length, columns.length};
}

int32_t emlio_view_height(const emlio_image_spec *spec, const emlio_view *view)
{
    return spec->height ? spec->height : view->rows.count;
}

int32_t emlio_view_width(const emlio_image_spec *spec, const emlio_view *view)
{
    return spec->width ? spec->width : view->columns.count;
}

static double map_edge(const emlio_axis *axis, double source)
{
    double shown = (source - axis->start) * axis->scaled / axis->length - axis->first;
    return axis->padding + fmin(fmax(shown, 0), axis->count);
}

bool emlio_view_map_box(const emlio_image_spec *spec, const emlio_view *view, double box[4])
{
    double left = map_edge(&view->columns, box[0]), right = map_edge(&view->columns, box[2]);
    double width = emlio_view_width(spec, view);
    box[0] = view->flipped ? width - right : left;
    box[1] = map_edge(&view->rows, box[1]);
    box[2] = view->flipped ? width - left : right;
    box[3] = map_edge(&view->rows, box[3]);
    return box[0] < box[2] && box[1] < box[3];
}
