/* The geometry of torchvision's Resize, CenterCrop and RandomResizedCrop, rounding included. */
#include "image/view.h"

#include <inttypes.h>
#include <math.h>

#include "base/limits.h"
#include "image/resize.h"

const char *const emlio_interpolation_names[] = {"bilinear", "bicubic", "nearest", NULL};

/* Before the centre is cropped from it. */
#define MAX_SCALED_SIDE (1 << 28)

typedef struct image_sides {
    int64_t height, width;
} image_sides;

static image_sides scale_box(const emlio_geometry *geometry, emlio_box box)
{
    if (geometry->scaled_height)
        return (image_sides){geometry->scaled_height, geometry->scaled_width};
    if (!geometry->short_side)
        return (image_sides){box.height, box.width};
    int64_t shorter = geometry->short_side;
    int64_t longer = shorter * EMLIO_MAX(box.height, box.width) / EMLIO_MIN(box.height, box.width);
    if (geometry->max_side && longer > geometry->max_side) {
        shorter = geometry->max_side * shorter / longer;
        longer = geometry->max_side;
    }
    return box.width <= box.height ? (image_sides){longer, shorter}
                                   : (image_sides){shorter, longer};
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

emlio_status emlio_view_draw(const emlio_geometry *geometry, uint64_t view_key, int32_t height,
                             int32_t width, emlio_view *view, emlio_error *err)
{
    if (height < 1 || width < 1)
        return emlio_fail(err, EMLIO_EDATA, "an image cannot be %d wide and %d high", width,
                          height);
    if (emlio_image_check_size("the image is", height, width, err) != EMLIO_OK)
        return EMLIO_EDATA;
    emlio_box box = {0, 0, height, width};
    if (geometry->crop == EMLIO_CROP_RANDOM)
        box = emlio_draw_crop(view_key, &geometry->bounds, height, width);
    image_sides scaled = scale_box(geometry, box);
    image_sides output =
        geometry->height ? (image_sides){geometry->height, geometry->width} : scaled;

    bool empty = scaled.height < 1 || scaled.width < 1;
    if (empty || EMLIO_MAX(scaled.height, scaled.width) > MAX_SCALED_SIDE)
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
        .height = (int32_t)output.height,
        .width = (int32_t)output.width,
        .interpolation = geometry->interpolation,
        .flipped = geometry->flip && emlio_draw_flip(view_key),
        .rows = centre(box.top, box.height, scaled.height, output.height),
        .columns = centre(box.left, box.width, scaled.width, output.width),
    };
    project(&view->rows, output.height, &view->crop[0], &view->crop[2]);
    project(&view->columns, output.width, &view->crop[1], &view->crop[3]);
    return EMLIO_OK;
}

emlio_box emlio_view_region(const emlio_view *view)
{
    emlio_interval rows = emlio_filter_reach(&view->rows, view->interpolation);
    emlio_interval columns = emlio_filter_reach(&view->columns, view->interpolation);
    return (emlio_box){rows.start, columns.start, rows.length, columns.length};
}

size_t emlio_view_first_pixel(const emlio_view *view)
{
    const emlio_axis *columns = &view->columns;
    int32_t left =
        view->flipped ? view->width - columns->count - columns->padding : columns->padding;
    return (size_t)view->rows.padding * (size_t)view->width + (size_t)left;
}

static double map_edge(const emlio_axis *axis, double source)
{
    double shown = (source - axis->start) * axis->scaled / axis->length - axis->first;
    return axis->padding + fmin(fmax(shown, 0), axis->count);
}

bool emlio_view_map_box(const emlio_view *view, double box[4])
{
    double left = map_edge(&view->columns, box[0]), right = map_edge(&view->columns, box[2]);
    box[0] = view->flipped ? view->width - right : left;
    box[1] = map_edge(&view->rows, box[1]);
    box[2] = view->flipped ? view->width - left : right;
    box[3] = map_edge(&view->rows, box[3]);
    return box[0] < box[2] && box[1] < box[3];
}
