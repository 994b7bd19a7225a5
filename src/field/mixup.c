/* The draws and the arithmetic are those of timm's Mixup in its mode "batch". The draws are a
 * stored format (docs/internals/order.md). */
#include "field/mixup.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "augment/pair_blend.h"
#include "base/hash.h"
#include "field/image.h"
#include "field/label.h"

#define MAX_ALPHA 1e6

enum {
    MAX_CLASSES = 1 << 24,
    DRAW_NUMBERS = 6 /* partner, lambda, and the box */
};

enum {
    DRAW_MIXES,
    DRAW_CUTS,
    DRAW_LAMBDA,
    DRAW_ROW,
    DRAW_COLUMN
};

extern const emlio_field_type emlio_field_type_label;

/* A column that is mixed. A slot of it is `planes` arrays of height by width pixels. */
typedef struct mixed_column {
    size_t number;
    emlio_dtype dtype;
    size_t elements;   /* of a slot */
    size_t planes;     /* 0 for labels */
    size_t pixel_size; /* in bytes, within a plane */
} mixed_column;

typedef struct mixup_field {
    emlio_bound_field base;
    int64_t classes;
    double mixup, cutmix, prob, switch_prob, smoothing;
    int32_t height, width; /* of the images, if there is CutMix */
    size_t count;
    mixed_column columns[EMLIO_MAX_FIELDS];
} mixup_field;

struct emlio_mixup_batch {
    const mixup_field *field;
    double lambda; /* a sample's own share */
    bool cuts;
    emlio_box box;
    atomic_bool half_filled[]; /* by pair */
};

static emlio_status read_up_to(double max, const char *key, const char *text, double *number,
                               emlio_error *err)
{
    emlio_numbers given;
    if (emlio_parse_numbers(key, text, 1, 1, &given, NULL) != EMLIO_OK || given.values[0] < 0 ||
        given.values[0] > max)
        return emlio_fail(err, EMLIO_EINVAL, "%s must be a number from 0 to %.0f, not '%.40s'", key,
                          max, text);
    *number = given.values[0];
    return EMLIO_OK;
}

static emlio_status read_alpha(const char *key, const char *text, void *number, emlio_error *err)
{
    return read_up_to(MAX_ALPHA, key, text, number, err);
}

static emlio_status read_share(const char *key, const char *text, void *number, emlio_error *err)
{
    return read_up_to(1, key, text, number, err);
}

#define AT(member) EMLIO_OPTION_AT(mixup_field, member)
static const emlio_option mixup_options[] = {
    {"classes", EMLIO_OPTION_INT, AT(classes), .min = 1, .max = MAX_CLASSES},
    {"mixup", EMLIO_OPTION_CUSTOM, AT(mixup), .parse = read_alpha, .initial = "0.8"},
    {"cutmix", EMLIO_OPTION_CUSTOM, AT(cutmix), .parse = read_alpha, .initial = "1"},
    {"prob", EMLIO_OPTION_CUSTOM, AT(prob), .parse = read_share, .initial = "1"},
    {"switch_prob", EMLIO_OPTION_CUSTOM, AT(switch_prob), .parse = read_share, .initial = "0.5"},
    {"smoothing", EMLIO_OPTION_CUSTOM, AT(smoothing), .parse = read_share, .initial = "0.1"},
    {0}};

static emlio_status parse_mixup(emlio_bound_field *field, const char *const *options,
                                emlio_error *err)
{
    emlio_status rc = emlio_options_read(mixup_options, options, field, err);
    if (rc == EMLIO_OK && ((mixup_field *)field)->classes == 0)
        return emlio_fail(err, EMLIO_EINVAL, "a mixup field needs the option classes");
    return rc;
}

static emlio_status bind_mixup(emlio_bound_field *field, emlio_error *err)
{
    if (field->schema->mixup)
        return emlio_fail(err, EMLIO_EINVAL,
                          "a batch is mixed once: give one mixup field, or one MixUpDraws");
    field->schema->mixup = field;
    return EMLIO_OK;
}

static emlio_status check_kind(const emlio_bound_field *other, emlio_error *err)
{
    static const char *const refused[][2] = {
        {"mask", "masks"},
        {"objects", "boxes"},
        {"paired", "an image that is like another"},
        {"encoded", "images that another library decodes"},
        {"deep", "images that a device is to normalise"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(refused); i++)
        if (strcmp(other->type->kind, refused[i][0]) == 0)
            return emlio_fail(err, EMLIO_EINVAL, "MixUpCutMix cannot mix %s", refused[i][1]);
    return EMLIO_OK;
}

static emlio_status add_image(mixup_field *self, const emlio_bound_field *image, emlio_error *err)
{
    if (image->column.kind != EMLIO_COLUMN_DENSE)
        return emlio_fail(err, EMLIO_EINVAL,
                          "MixUpCutMix needs images of one size: give Image('%s') a size",
                          image->name);
    const emlio_image_spec *spec = emlio_image_field_spec(image);
    if (spec->levels)
        return emlio_fail(err, EMLIO_EINVAL, "MixUpCutMix cannot mix images that have levels=true");
    const emlio_output_format *format = &spec->format;
    const int64_t *sides = image->column.shape + format->planar;
    if (self->cutmix > 0 && self->height > 0 &&
        (sides[0] != self->height || sides[1] != self->width))
        return emlio_fail(err, EMLIO_EINVAL,
                          "CutMix has one box for all Image fields, so they need the same size; "
                          "or else use cutmix=0");
    self->height = (int32_t)sides[0];
    self->width = (int32_t)sides[1];
    self->columns[self->count++] =
        (mixed_column){.number = image->number,
                       .dtype = format->dtype,
                       .elements = (size_t)(sides[0] * sides[1] * format->channels),
                       .planes = format->planar ? (size_t)format->channels : 1,
                       .pixel_size = emlio_output_pixel_step(format)};
    return EMLIO_OK;
}

static emlio_status add_label(mixup_field *self, emlio_bound_field *label, emlio_error *err)
{
    self->columns[self->count++] = (mixed_column){
        .number = label->number, .dtype = EMLIO_FLOAT32, .elements = (size_t)self->classes};
    return emlio_label_make_one_hot(label, self->classes, self->smoothing, err);
}

emlio_status emlio_mixup_bind_others(emlio_bound_field *field, emlio_error *err)
{
    mixup_field *self = (mixup_field *)field;
    bool has_label = false;
    for (size_t i = 0; i < field->schema->count; i++) {
        emlio_bound_field *other = field->schema->fields[i];
        bool is_label = other->type == &emlio_field_type_label;
        emlio_status rc = is_label ? add_label(self, other, err) : check_kind(other, err);
        if (rc == EMLIO_OK && emlio_field_is_image(other))
            rc = add_image(self, other, err);
        if (rc != EMLIO_OK)
            return rc;
        has_label |= is_label;
    }
    if (!has_label || self->height == 0)
        return emlio_fail(err, EMLIO_EINVAL, "MixUpCutMix needs %s among the fields",
                          has_label ? "an Image" : "a Label");
    return EMLIO_OK;
}

static bool happens(uint64_t key, uint64_t draw, double chance)
{
    return emlio_draw_real(emlio_hash_number(key, draw)) < chance;
}

/* One direction of the box: about `share` of the side, around any of its pixels, and clipped. */
static void draw_extent(uint64_t hash, int32_t side, double share, int32_t *start, int32_t *length)
{
    int32_t centre = (int32_t)(hash % (uint64_t)side), reach = (int32_t)(side * share) / 2;
    *start = EMLIO_MAX(centre - reach, 0);
    *length = EMLIO_MIN(centre + reach, side) - *start;
}

static void draw(emlio_mixup_batch *self, uint64_t key)
{
    const mixup_field *f = self->field;
    if ((f->mixup == 0 && f->cutmix == 0) || !happens(key, DRAW_MIXES, f->prob))
        return;
    self->cuts = f->cutmix > 0 && (f->mixup == 0 || happens(key, DRAW_CUTS, f->switch_prob));
    self->lambda =
        emlio_draw_beta(emlio_hash_number(key, DRAW_LAMBDA), self->cuts ? f->cutmix : f->mixup);
    if (!self->cuts)
        return;
    emlio_box *box = &self->box;
    double share = sqrt(1 - self->lambda);
    draw_extent(emlio_hash_number(key, DRAW_ROW), f->height, share, &box->top, &box->height);
    draw_extent(emlio_hash_number(key, DRAW_COLUMN), f->width, share, &box->left, &box->width);
    self->lambda = 1 - (double)box->height * box->width / ((double)f->height * f->width);
}

emlio_mixup_batch *emlio_mixup_batch_new(const emlio_bound_field *field, uint64_t key, size_t size)
{
    emlio_mixup_batch *self = calloc(1, sizeof *self + size / 2 * sizeof *self->half_filled);
    if (!self)
        return NULL;
    self->field = (const mixup_field *)field;
    self->lambda = 1;
    draw(self, key);
    return self;
}

static void swap_bytes(uint8_t *a, uint8_t *b, size_t size)
{
    uint8_t held[1024];
    for (size_t done = 0; done < size; done += sizeof held) {
        size_t part = EMLIO_MIN(size - done, sizeof held);
        memcpy(held, a + done, part);
        memcpy(a + done, b + done, part);
        memcpy(b + done, held, part);
    }
}

static void swap_boxes(const emlio_mixup_batch *self, const mixed_column *column, uint8_t *a,
                       uint8_t *b)
{
    size_t height = (size_t)self->field->height, width = (size_t)self->field->width;
    emlio_box box = self->box;
    for (size_t plane = 0; plane < column->planes; plane++) {
        for (int32_t row = box.top; row < box.top + box.height; row++) {
            size_t first = (plane * height + (size_t)row) * width + (size_t)box.left;
            swap_bytes(a + first * column->pixel_size, b + first * column->pixel_size,
                       (size_t)box.width * column->pixel_size);
        }
    }
}

static void mix_pair(const emlio_mixup_batch *self, emlio_batch *batch, size_t slot, size_t partner)
{
    const mixup_field *field = self->field;
    for (const mixed_column *c = field->columns; c < field->columns + field->count; c++) {
        emlio_column *column = emlio_batch_column(batch, c->number);
        void *a = emlio_column_slot(column, slot), *b = emlio_column_slot(column, partner);
        if (self->cuts && c->planes > 0)
            swap_boxes(self, c, a, b);
        else
            emlio_blend_pair(c->dtype, a, b, c->elements, self->lambda);
    }
    for (int side = 0; side < 2; side++) {
        const double numbers[DRAW_NUMBERS] = {(double)(side ? slot : partner),
                                              self->lambda,
                                              self->box.top,
                                              self->box.left,
                                              self->box.height,
                                              self->box.width};
        emlio_column *draws = emlio_batch_column(batch, field->base.number);
        memcpy(emlio_column_slot(draws, side ? partner : slot), numbers, sizeof numbers);
    }
}

void emlio_mixup_slot_filled(emlio_mixup_batch *self, emlio_batch *batch, size_t slot)
{
    size_t partner = emlio_batch_size(batch) - 1 - slot;
    if (self->lambda == 1 || partner == slot)
        return;
    /* The exchange also makes the first thread's pixels visible to the second. */
    if (atomic_exchange(&self->half_filled[EMLIO_MIN(slot, partner)], true))
        mix_pair(self, batch, slot, partner);
}

/* Until it is mixed, a sample is its own partner. */
static emlio_status fill_mixup(emlio_sample_ctx *ctx, emlio_error *err)
{
    (void)err;
    const double numbers[DRAW_NUMBERS] = {(double)ctx->slot.number, 1};
    memcpy(emlio_ctx_slot(ctx), numbers, sizeof numbers);
    return EMLIO_OK;
}

const emlio_field_type emlio_field_type_mixup = {
    .kind = "mixup",
    .size = sizeof(mixup_field),
    .column = {EMLIO_COLUMN_DENSE, EMLIO_FLOAT64, 1, {DRAW_NUMBERS}},
    .parse = parse_mixup,
    .bind = bind_mixup,
    .fill = fill_mixup,
};
