/* Makes warps, and moves boxes. Matrices are worked out in the order of operations of torchvision
 * and Pillow, since their last bit decides a pixel whose centre falls on an edge. */
#include "augment/warp.h"

#include <math.h>

#include "augment/trig.h"

typedef struct point {
    double x, y;
} point;

static double radians(double degrees)
{
    return degrees * (M_PI / 180);
}

static point transform(const double m[6], point p)
{
    return (point){m[0] * p.x + m[1] * p.y + m[2], m[3] * p.x + m[4] * p.y + m[5]};
}

/* Replaces a box by the one around its transformed corners. */
static void transform_box(const double m[6], double box[4])
{
    point low = {INFINITY, INFINITY}, high = {-INFINITY, -INFINITY};
    for (int corner = 0; corner < 4; corner++) {
        point p = transform(m, (point){box[corner & 2], box[corner & 1 ? 3 : 1]});
        low = (point){fmin(low.x, p.x), fmin(low.y, p.y)};
        high = (point){fmax(high.x, p.x), fmax(high.y, p.y)};
    }
    memcpy(box, (double[]){low.x, low.y, high.x, high.y}, 4 * sizeof *box);
}

/* Makes a matrix take `from` to where it took the origin, and then add `to`. */
static void shift_matrix(double m[6], point from, point to)
{
    point offset = transform(m, (point){-from.x, -from.y});
    m[2] = offset.x + to.x;
    m[5] = offset.y + to.y;
}

static point centre_of(int32_t height, int32_t width, const double *given)
{
    return given ? (point){given[0], given[1]} : (point){width / 2.0, height / 2.0};
}

emlio_warp emlio_warp_matrix(int32_t height, int32_t width, const double matrix[6])
{
    emlio_warp warp = {.height = height, .width = width, .interpolation = EMLIO_NEAREST};
    memcpy(warp.matrix, matrix, sizeof warp.matrix);
    return warp;
}

emlio_warp emlio_warp_affine(int32_t height, int32_t width, const emlio_affine *affine)
{
    double angle = radians(affine->angle), shear_y = radians(affine->shear[1]);
    emlio_trig turn = emlio_trig_of(angle), both = emlio_trig_of(angle - shear_y);
    double tan_x = emlio_trig_of(radians(affine->shear[0])).tan, cos_y = emlio_trig_of(shear_y).cos;
    /* The forward matrix without its scale, whose determinant is 1. */
    double a = both.cos / cos_y, b = -both.cos * tan_x / cos_y - turn.sin;
    double c = both.sin / cos_y, d = -both.sin * tan_x / cos_y + turn.cos;
    double scale = affine->scale, m[6] = {d / scale, -b / scale, 0, -c / scale, a / scale, 0};
    point centre = centre_of(height, width, affine->center);
    shift_matrix(m, (point){centre.x + affine->translate[0], centre.y + affine->translate[1]},
                 centre);
    return emlio_warp_matrix(height, width, m);
}

static int32_t expanded_side(double low, double high)
{
    return (int32_t)fmin(fmax(ceil(high) - floor(low), 1), INT32_MAX);
}

emlio_warp emlio_warp_rotate(int32_t height, int32_t width, double angle, const double *center,
                             bool expand)
{
    angle = fmod(angle, 360);
    if (angle < 0)
        angle += 360;
    emlio_trig turn = emlio_trig_of(-radians(angle));
    double cosine = emlio_round_15_places(turn.cos), sine = emlio_round_15_places(turn.sin);
    double m[6] = {cosine, sine, 0, -sine, cosine, 0};
    point centre = centre_of(height, width, center);
    shift_matrix(m, centre, centre);
    if (!expand)
        return emlio_warp_matrix(height, width, m);
    double box[4] = {0, 0, width, height};
    transform_box(m, box);
    /* Pillow transposes for a quarter turn, so sides of unlike parity gain no pixel. */
    bool transposed = !center && (angle == 90 || angle == 270);
    int32_t new_width = transposed ? height : expanded_side(box[0], box[2]);
    int32_t new_height = transposed ? width : expanded_side(box[1], box[3]);
    shift_matrix(m, (point){(new_width - width) / 2.0, (new_height - height) / 2.0}, (point){0, 0});
    return emlio_warp_matrix(new_height, new_width, m);
}

emlio_warp emlio_warp_vertical_flip(int32_t height, int32_t width)
{
    return emlio_warp_matrix(height, width, (double[]){1, 0, 0, 0, -1, height});
}

emlio_warp emlio_warp_crop(emlio_box box, emlio_padding_mode padding_mode)
{
    emlio_warp warp =
        emlio_warp_matrix(box.height, box.width, (double[]){1, 0, box.left, 0, 1, box.top});
    warp.padding_mode = padding_mode;
    return warp;
}

bool emlio_warp_box(const emlio_warp *warp, double box[4])
{
    const double *m = warp->matrix, determinant = m[0] * m[4] - m[1] * m[3];
    double forward[6] = {m[4] / determinant,  -m[1] / determinant, 0,
                         -m[3] / determinant, m[0] / determinant,  0};
    shift_matrix(forward, (point){m[2], m[5]}, (point){0, 0});
    transform_box(forward, box);
    for (int edge = 0; edge < 4; edge++)
        box[edge] = fmin(fmax(box[edge], 0), edge % 2 ? warp->height : warp->width);
    return box[0] < box[2] && box[1] < box[3];
}
