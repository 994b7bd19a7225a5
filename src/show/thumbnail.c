#include "show/thumbnail.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "base/util.h"
#include "show/font.h"

enum {
    TAG_HEIGHT = EMLIO_GLYPH_HEIGHT + 1,
    MAX_TAG = 40,           /* characters of a class's name */
    MAX_MASK_TAGS = 32,     /* a mask of more classes gets none, since they would hide it */
    MIN_TAGGED_PIXELS = 48, /* nor does a speck */
    RECENT_TAGS = 64,       /* that a new one keeps clear of */
    DASH = 4                /* pixels of a crowd's outline, and of the hatching */
};

static const emlio_rgb black = {{0, 0, 0}}, white = {{255, 255, 255}};

typedef struct drawing {
    const emlio_annotated_image *image;
    emlio_bitmap bitmap;
    int zoom;
    size_t tag_count;
    emlio_rectangle tags[RECENT_TAGS];
} drawing;

/* Steps of the golden angle keep neighbouring classes far apart in hue. All of the colours are
 * light enough for black text. */
static emlio_rgb colour_of(int64_t label)
{
    double hue = 6 * (double)(uint32_t)((uint32_t)label * 0x9e3779b9u) / 0x1p32;
    emlio_rgb colour;
    for (int c = 0; c < 3; c++) {
        double distance = fabs(fmod(hue + 9 - 2 * c, 6) - 3);
        colour.levels[c] = (uint8_t)(80 + 175 * EMLIO_CLAMP(2 - distance, 0, 1));
    }
    return colour;
}

/* ---- Pixels ---- */

/* The first of `inputs` pixels that lie under one of `outputs`. */
static int32_t first_under(int32_t output, int32_t outputs, int32_t inputs)
{
    return (int32_t)((int64_t)output * inputs / outputs);
}

/* Each pixel is the mean of those under it. So an enlarged image shows its pixels as squares, and
 * one of the same size is exact. */
static emlio_rgb scaled_pixel(const drawing *d, int32_t x, int32_t y)
{
    const emlio_annotated_image *image = d->image;
    int32_t left = first_under(x, d->bitmap.width, image->width);
    int32_t top = first_under(y, d->bitmap.height, image->height);
    int32_t right = EMLIO_MAX(first_under(x + 1, d->bitmap.width, image->width), left + 1);
    int32_t bottom = EMLIO_MAX(first_under(y + 1, d->bitmap.height, image->height), top + 1);
    uint64_t sums[3] = {0}, count = (uint64_t)(right - left) * (uint64_t)(bottom - top);
    for (int64_t row = top; row < bottom; row++)
        for (int64_t column = left; column < right; column++)
            for (int c = 0; c < 3; c++)
                sums[c] += image->pixels[row * image->width + column].levels[c];
    emlio_rgb mean;
    for (int c = 0; c < 3; c++)
        mean.levels[c] = (uint8_t)((sums[c] + count / 2) / count);
    return mean;
}

static bool overlap(emlio_rectangle a, emlio_rectangle b)
{
    return a.left < b.left + b.width && b.left < a.left + a.width && a.top < b.top + b.height &&
           b.top < a.top + a.height;
}

/* A crop gives many boxes the same corner, so a tag steps right past those that it would hide. */
static emlio_rectangle place_tag(drawing *d, emlio_rectangle tag)
{
    tag.left = EMLIO_MAX(EMLIO_MIN(tag.left, d->bitmap.width - tag.width), 0);
    tag.top = EMLIO_MAX(EMLIO_MIN(tag.top, d->bitmap.height - tag.height), 0);
    for (size_t i = 0; i < EMLIO_MIN(d->tag_count, (size_t)RECENT_TAGS); i++) {
        int32_t past = d->tags[i].left + d->tags[i].width;
        if (overlap(tag, d->tags[i]) && past + tag.width <= d->bitmap.width)
            tag.left = past;
    }
    return d->tags[d->tag_count++ % RECENT_TAGS] = tag;
}

/* A class's name or number on its colour, moved as far as it must be to lie inside. */
static void draw_tag(drawing *d, int32_t left, int32_t top, int64_t label, emlio_names names)
{
    char printable[4 * MAX_TAG], text[MAX_TAG + 1];
    if ((uint64_t)label < names.count)
        emlio_text_printable(printable, sizeof printable, names.items[label]);
    else
        snprintf(printable, sizeof printable, "%" PRId64, label);
    emlio_font_spell(text, sizeof text, printable);
    int32_t width = d->zoom * ((int32_t)strlen(text) * EMLIO_GLYPH_WIDTH + 1);
    emlio_rectangle tag = place_tag(d, (emlio_rectangle){left, top, width, d->zoom * TAG_HEIGHT});
    emlio_bitmap_fill(&d->bitmap, tag, colour_of(label));
    emlio_bitmap_write(&d->bitmap, tag.left + d->zoom, tag.top + d->zoom, emlio_span_of(text),
                       d->zoom, black);
}

/* ---- Masks ---- */

static int64_t class_at(const drawing *d, int32_t x, int32_t y)
{
    const emlio_annotated_image *image = d->image;
    int64_t column =
        first_under(EMLIO_CLAMP(x, 0, d->bitmap.width - 1), d->bitmap.width, image->width);
    int64_t row =
        first_under(EMLIO_CLAMP(y, 0, d->bitmap.height - 1), d->bitmap.height, image->height);
    return image->mask[row * image->width + column];
}

static bool is_on_border(const drawing *d, int32_t x, int32_t y)
{
    int64_t own = class_at(d, x, y);
    return class_at(d, x - 1, y) != own || class_at(d, x + 1, y) != own ||
           class_at(d, x, y - 1) != own || class_at(d, x, y + 1) != own;
}

static void tint(emlio_rgb *pixel, emlio_rgb colour)
{
    for (int c = 0; c < 3; c++)
        pixel->levels[c] = (uint8_t)((3 * pixel->levels[c] + 2 * colour.levels[c]) / 5);
}

static void draw_mask_pixel(drawing *d, int32_t x, int32_t y)
{
    int64_t label = class_at(d, x, y);
    emlio_rgb *pixel = emlio_bitmap_at(&d->bitmap, x, y);
    if (label == 0)
        return;
    if (label == d->image->mask_fill)
        tint(pixel, (x + y) / d->zoom % DASH == 0 ? white : black);
    else if (is_on_border(d, x, y))
        *pixel = colour_of(label);
    else
        tint(pixel, colour_of(label));
}

typedef struct mask_region {
    int64_t label;
    int64_t pixels, passed;
} mask_region;

typedef struct mask_regions {
    size_t count;
    mask_region items[MAX_MASK_TAGS];
} mask_regions;

/* NULL if there are too many. */
static mask_region *region_of(mask_regions *regions, int64_t label)
{
    for (size_t i = 0; i < regions->count; i++)
        if (regions->items[i].label == label)
            return &regions->items[i];
    if (regions->count == MAX_MASK_TAGS)
        return NULL;
    regions->items[regions->count] = (mask_region){.label = label};
    return &regions->items[regions->count++];
}

/* The middle of the class's run of pixels in that row. */
static int32_t middle_of_run(const drawing *d, int32_t x, int32_t y)
{
    int32_t left = x, right = x;
    while (left > 0 && class_at(d, left - 1, y) == class_at(d, x, y))
        left--;
    while (right + 1 < d->bitmap.width && class_at(d, right + 1, y) == class_at(d, x, y))
        right++;
    return (left + right) / 2;
}

/* A tag goes by its class's median pixel which, unlike the centroid, lies in the class. */
static void tag_mask(drawing *d)
{
    mask_regions regions = {0};
    for (int32_t y = 0; y < d->bitmap.height; y++) {
        for (int32_t x = 0; x < d->bitmap.width; x++) {
            mask_region *region = region_of(&regions, class_at(d, x, y));
            if (!region)
                return;
            region->pixels++;
        }
    }
    for (int32_t y = 0; y < d->bitmap.height; y++) {
        for (int32_t x = 0; x < d->bitmap.width; x++) {
            mask_region *region = region_of(&regions, class_at(d, x, y));
            bool is_class = region->label != 0 && region->label != d->image->mask_fill;
            if (is_class && region->pixels >= MIN_TAGGED_PIXELS &&
                ++region->passed == region->pixels / 2)
                draw_tag(d, middle_of_run(d, x, y) - d->zoom * EMLIO_GLYPH_WIDTH / 2,
                         y - d->zoom * EMLIO_GLYPH_HEIGHT / 2, region->label, (emlio_names){0});
        }
    }
}

/* ---- Boxes ---- */

static int32_t scale_edge(float edge, int32_t from, int32_t to)
{
    return (int32_t)lrint(fmin(fmax((double)edge * to / from, 0), to));
}

static emlio_rectangle scale_box(const drawing *d, size_t number)
{
    const float *box = d->image->boxes + 4 * number;
    int32_t left = scale_edge(box[0], d->image->width, d->bitmap.width);
    int32_t top = scale_edge(box[1], d->image->height, d->bitmap.height);
    int32_t right = scale_edge(box[2], d->image->width, d->bitmap.width);
    int32_t bottom = scale_edge(box[3], d->image->height, d->bitmap.height);
    return (emlio_rectangle){left, top, EMLIO_MAX(right - left, 1), EMLIO_MAX(bottom - top, 1)};
}

/* The outline lies just inside the box. */
static void draw_outline(drawing *d, emlio_rectangle box, emlio_rgb colour, bool dashed)
{
    int32_t pen = EMLIO_MIN(1 + d->zoom, EMLIO_MIN(box.width, box.height));
    int32_t dash = DASH * d->zoom, step = dashed ? 2 * dash : dash;
    for (int32_t x = 0; x < box.width; x += step) {
        emlio_rectangle piece = {box.left + x, box.top, EMLIO_MIN(dash, box.width - x), pen};
        emlio_bitmap_fill(&d->bitmap, piece, colour);
        piece.top += box.height - pen;
        emlio_bitmap_fill(&d->bitmap, piece, colour);
    }
    for (int32_t y = 0; y < box.height; y += step) {
        emlio_rectangle piece = {box.left, box.top + y, pen, EMLIO_MIN(dash, box.height - y)};
        emlio_bitmap_fill(&d->bitmap, piece, colour);
        piece.left += box.width - pen;
        emlio_bitmap_fill(&d->bitmap, piece, colour);
    }
}

static void draw_boxes(drawing *d)
{
    const emlio_annotated_image *image = d->image;
    for (size_t i = 0; i < image->box_count; i++)
        draw_outline(d, scale_box(d, i), colour_of(image->box_labels[i]), image->box_crowds[i]);
    /* After all the outlines, so that none strikes a tag through. */
    for (size_t i = 0; i < image->box_count; i++) {
        emlio_rectangle box = scale_box(d, i);
        draw_tag(d, box.left, box.top - d->zoom * TAG_HEIGHT, image->box_labels[i],
                 image->box_classes);
    }
}

static int32_t scale_side(int64_t length, int64_t longest, int32_t side)
{
    return (int32_t)EMLIO_MAX((length * side + longest / 2) / longest, 1);
}

emlio_bitmap emlio_thumbnail_draw(const emlio_annotated_image *image, int32_t side)
{
    int64_t height = image->true_height ? image->true_height : image->height;
    int64_t width = image->true_width ? image->true_width : image->width;
    int64_t longest = EMLIO_MAX(height, width);
    drawing d = {.image = image,
                 .bitmap = emlio_bitmap_new(scale_side(height, longest, side),
                                            scale_side(width, longest, side)),
                 .zoom = emlio_thumbnail_zoom(side)};
    if (!d.bitmap.pixels)
        return d.bitmap;
    for (int32_t y = 0; y < d.bitmap.height; y++) {
        for (int32_t x = 0; x < d.bitmap.width; x++) {
            *emlio_bitmap_at(&d.bitmap, x, y) = scaled_pixel(&d, x, y);
            if (image->mask)
                draw_mask_pixel(&d, x, y);
        }
    }
    if (image->mask)
        tag_mask(&d);
    draw_boxes(&d);
    return d.bitmap;
}
