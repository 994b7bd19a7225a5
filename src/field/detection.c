/* The fields that follow an image's geometry: masks and objects. */
#include <inttypes.h>
#include <math.h>

#include "field/sample_ctx.h"
#include "format/boxes.h"
#include "format/json.h"

/* The features of a detection TFRecord: first as TensorFlow's Object Detection API names them, and
 * then as TFDS does. */
enum {
    LEFT,
    TOP,
    RIGHT,
    BOTTOM,
    BOXES,
    LABELS,
    NAMES,
    CROWDS,
    AREAS,
    ID,
    FEATURES
};

static const char *const spellings[FEATURES][2] = {
    [LEFT] = {"image/object/bbox/xmin"},
    [TOP] = {"image/object/bbox/ymin"},
    [RIGHT] = {"image/object/bbox/xmax"},
    [BOTTOM] = {"image/object/bbox/ymax"},
    [BOXES] = {"objects/bbox"},
    [LABELS] = {"image/object/class/label", "objects/label"},
    [NAMES] = {"image/object/class/text"},
    [CROWDS] = {"image/object/is_crowd", "objects/is_crowd"},
    [AREAS] = {"image/object/area", "objects/area"},
    [ID] = {"image/source_id", "image/id"}};

typedef struct feature {
    const char *name;
    emlio_value value;
    emlio_feature_values contents;
} feature;

/* Rows whose boxes are left, top, right and bottom. */
typedef struct objects {
    int64_t image_id;
    emlio_bytes rows;
} objects;

/* Padding comes as -1. */
static emlio_status number_colours(const emlio_bound_field *field, int64_t *pixels, size_t count,
                                   emlio_error *err)
{
    const uint32_t *colours = (const uint32_t *)(void *)field->colours.data;
    size_t known = field->colours.size / sizeof *colours, place = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t colour = (uint32_t)pixels[i] & 0xffffff;
        if (pixels[i] >= 0 && colours[place] != colour)
            for (place = 0; place < known && colours[place] != colour;)
                place++;
        if (place == known)
            return emlio_fail(err, EMLIO_EDATA, "the colour (%u, %u, %u) is not among those given",
                              colour & 0xff, colour >> 8 & 0xff, colour >> 16);
        pixels[i] = pixels[i] < 0 ? field->fill : (int64_t)place;
    }
    return EMLIO_OK;
}

emlio_status emlio_put_mask(emlio_sample_ctx *a, size_t number, const emlio_view *view,
                            emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number],
                            *like = &a->schema->fields[field->of];
    emlio_span image = {0}, mask;
    emlio_status rc =
        like->exif ? emlio_sample_ctx_find_bytes(a, like->name, &image, err) : EMLIO_OK;
    if (rc != EMLIO_OK ||
        (rc = emlio_sample_ctx_find_bytes(a, field->name, &mask, err)) != EMLIO_OK)
        return rc;
    emlio_column *column = emlio_sample_ctx_column(a, number);
    int64_t shape[] = {emlio_view_height(like->image, view), emlio_view_width(like->image, view)};
    int64_t *out = emlio_column_kind_of(column) == EMLIO_COLUMN_DENSE
                       ? emlio_sample_ctx_slot(a, number)
                       : emlio_column_allocate(column, a->place->slot, shape, a->pool);
    if (!out)
        return emlio_fail_memory(err);
    bool colours = field->colours.size > 0;
    rc = emlio_renderer_render_mask(a->renderer, like->image, view, image, mask, colours,
                                    colours ? -1 : field->fill, out, err);
    if (rc == EMLIO_OK && colours)
        rc = number_colours(field, out, (size_t)(shape[0] * shape[1]), err);
    if (rc != EMLIO_OK)
        emlio_error_prefix(err, "'%s'", field->name);
    return rc;
}

static emlio_status refuse_annotation(emlio_span bytes, emlio_error *err)
{
    emlio_boxes_fault fault;
    memcpy(&fault, bytes.data, sizeof fault);
    const char *cause = "iscrowd is no whole number";
    if (fault.kind == EMLIO_BOXES_BAD_BOX)
        cause = "bbox is not four numbers";
    if (fault.kind == EMLIO_BOXES_BAD_CATEGORY)
        cause = "category_id is missing, or is no whole number";
    emlio_error_set(err, EMLIO_EDATA, "its %s", cause);
    if (fault.annotation_id == -1)
        emlio_error_prefix(err, "one of the image's annotations");
    else
        emlio_error_prefix(err, "the annotation with the id %" PRId64, fault.annotation_id);
    return EMLIO_EDATA;
}

static emlio_status read_coco(emlio_span bytes, const emlio_view *view, objects *found,
                              emlio_error *err)
{
    emlio_boxes_header header;
    emlio_span taken;
    bool has_header = emlio_span_take(&bytes, sizeof header, &taken);
    if (has_header && bytes.size == sizeof(emlio_boxes_fault))
        return refuse_annotation(bytes, err);
    if (!has_header || bytes.size % sizeof(emlio_boxes_row) != 0)
        return emlio_fail(err, EMLIO_EDATA, "'%s' does not hold COCO annotations",
                          EMLIO_BOXES_MEMBER);
    memcpy(&header, taken.data, sizeof header);
    if (bytes.size > 0 && header.width > 0 && header.height > 0 &&
        (header.width != view->source_width || header.height != view->source_height))
        return emlio_fail(
            err, EMLIO_EDATA,
            "the image is %d wide and %d high, but its boxes were drawn on one of %" PRId64
            " by %" PRId64 "%s",
            view->source_width, view->source_height, header.width, header.height,
            header.width == view->source_height && header.height == view->source_width
                ? "; try the other value of Image(exif=...)"
                : "");
    found->image_id = header.image_id;
    for (emlio_boxes_row row; emlio_span_take(&bytes, sizeof row, &taken);) {
        memcpy(&row, taken.data, sizeof row);
        row.box[2] += row.box[0];
        row.box[3] += row.box[1];
        emlio_bytes_add(&found->rows, &row, sizeof row);
    }
    return EMLIO_OK;
}

emlio_status emlio_check_objects(emlio_span bytes, const emlio_view *view, emlio_error *err)
{
    objects found = {0};
    emlio_status rc = read_coco(bytes, view, &found, err);
    emlio_bytes_free(&found.rows);
    return rc;
}

static double real_at(const feature *f, size_t i)
{
    const void *values = f->contents.values.data;
    return f->value.kind == EMLIO_VALUE_FLOATS ? (double)((const float *)values)[i]
                                               : (double)((const int64_t *)values)[i];
}

/* A feature that is missing stays empty. */
static emlio_status read_features(const emlio_sample_ctx *a, feature *features, emlio_error *err)
{
    for (size_t i = 0; i < FEATURES; i++) {
        feature *f = &features[i];
        emlio_status rc = EMLIO_END;
        for (size_t s = 0; s < 2 && spellings[i][s] && rc == EMLIO_END; s++)
            rc = emlio_sample_ctx_find(a, f->name = spellings[i][s], true, &f->value, err);
        if (rc == EMLIO_END)
            f->value = (emlio_value){0};
        else if (rc != EMLIO_OK)
            return rc;
        emlio_value_kind kind = f->value.kind;
        bool right = i <= BOXES   ? kind == EMLIO_VALUE_FLOATS
                     : i == NAMES ? kind == EMLIO_VALUE_BYTES
                     : i == AREAS ? kind != EMLIO_VALUE_BYTES
                                  : i == ID || kind == EMLIO_VALUE_INTS;
        if (f->value.count > 0 && !right)
            return emlio_fail(err, EMLIO_EDATA, "'%s' holds values of the wrong type", f->name);
        if (f->value.count > 0 && !emlio_feature_read_values(&f->value.feature, &f->contents))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static emlio_status check_counts(const feature *features, size_t count, emlio_error *err)
{
    for (size_t i = 0; i < ID; i++) {
        uint64_t has = features[i].value.count;
        bool needed = i < BOXES && features[BOXES].value.count == 0;
        if ((has > 0 || needed) && has != (i == BOXES ? 4 * count : count))
            return emlio_fail(err, EMLIO_EDATA, "'%s' has %" PRIu64 " values for %zu boxes",
                              features[i].name, has, count);
    }
    return EMLIO_OK;
}

static emlio_status read_category(const emlio_label_spec *spec, const feature *features, size_t i,
                                  int64_t *category, emlio_error *err)
{
    const feature *names = &features[NAMES], *labels = &features[LABELS];
    if (names->value.count > 0 && emlio_label_spec_has_names(spec)) {
        emlio_span name = ((const emlio_span *)(void *)names->contents.values.data)[i];
        return emlio_label_of_value(spec, &(emlio_value){EMLIO_VALUE_BYTES, 1, .bytes = name},
                                    category, err);
    }
    if (labels->value.count == 0)
        return emlio_fail(
            err, EMLIO_EDATA, "the boxes have no '%s'%s", spellings[LABELS][0],
            names->value.count > 0 ? ", only names: number those by Objects(classes=[...])" : "");
    *category = ((const int64_t *)(void *)labels->contents.values.data)[i];
    return EMLIO_OK;
}

static emlio_status add_rows(const emlio_label_spec *spec, const feature *features,
                             const emlio_view *view, objects *found, emlio_error *err)
{
    bool tfds = features[BOXES].value.count > 0;
    size_t count = tfds ? features[BOXES].value.count / 4 : features[LEFT].value.count;
    emlio_status rc = check_counts(features, count, err);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++) {
        emlio_boxes_row row = {0};
        for (size_t edge = LEFT; edge <= BOTTOM; edge++) {
            double fraction =
                tfds ? real_at(&features[BOXES], 4 * i + (edge ^ 1)) : real_at(&features[edge], i);
            /* Boxes may stick out a little, but pixels in place of fractions must not pass. */
            if (!(fraction > -1 && fraction < 2))
                return emlio_fail(err, EMLIO_EDATA,
                                  "a box has an edge at %g, but edges are fractions of the image",
                                  fraction);
            row.box[edge] = fraction * (edge % 2 ? view->source_height : view->source_width);
        }
        row.area = features[AREAS].value.count > 0
                       ? real_at(&features[AREAS], i)
                       : (row.box[2] - row.box[0]) * (row.box[3] - row.box[1]);
        row.crowd = features[CROWDS].value.count > 0 && real_at(&features[CROWDS], i) != 0;
        rc = read_category(spec, features, i, &row.category, err);
        emlio_bytes_add(&found->rows, &row, sizeof row);
    }
    return rc;
}

static emlio_status read_example(const emlio_sample_ctx *a, const emlio_label_spec *spec,
                                 const emlio_view *view, objects *found, emlio_error *err)
{
    feature features[FEATURES] = {{0}};
    emlio_status rc = read_features(a, features, err);
    if (rc == EMLIO_OK)
        rc = add_rows(spec, features, view, found, err);
    const emlio_value *id = &features[ID].value;
    found->image_id = id->number;
    if (id->kind != EMLIO_VALUE_INTS && !emlio_json_integer(id->bytes, &found->image_id))
        found->image_id = -1;
    for (size_t i = 0; i < FEATURES; i++)
        emlio_feature_values_free(&features[i].contents);
    return rc;
}

static emlio_status place_objects(emlio_sample_ctx *a, size_t number, const emlio_boxes_row *rows,
                                  int64_t count, int64_t image_id, emlio_error *err)
{
    emlio_column *column = emlio_sample_ctx_column(a, number);
    size_t slot = a->place->slot;
    const int64_t shape[] = {count, 4};
    emlio_column_clear(column, slot, true);
    float *boxes =
        emlio_column_add_part(column, slot, &(emlio_array){NULL, EMLIO_FLOAT32, 2, shape}, a->pool);
    int64_t *labels =
        emlio_column_add_part(column, slot, &(emlio_array){NULL, EMLIO_INT64, 1, shape}, a->pool);
    int64_t *crowds =
        emlio_column_add_part(column, slot, &(emlio_array){NULL, EMLIO_INT64, 1, shape}, a->pool);
    float *areas =
        emlio_column_add_part(column, slot, &(emlio_array){NULL, EMLIO_FLOAT32, 1, shape}, a->pool);
    int64_t *id =
        emlio_column_add_part(column, slot, &(emlio_array){NULL, EMLIO_INT64, 0, shape}, a->pool);
    if (!boxes || !labels || !crowds || !areas || !id)
        return emlio_fail_memory(err);
    *id = image_id;
    for (int64_t i = 0; i < count; i++) {
        for (int edge = 0; edge < 4; edge++)
            boxes[4 * i + edge] = (float)rows[i].box[edge];
        labels[i] = rows[i].category;
        crowds[i] = rows[i].crowd;
        areas[i] = (float)rows[i].area;
    }
    return EMLIO_OK;
}

/* A box that was drawn from right to left, or upwards, has a negative width or height. */
static void sort_corners(emlio_boxes_row *row)
{
    for (int start = LEFT; start <= TOP; start++) {
        double first = row->box[start], second = row->box[start + 2];
        if (!(second < first))
            continue;
        row->box[start] = second;
        row->box[start + 2] = first;
        row->area = fabs(row->area);
    }
}

emlio_status emlio_put_objects(emlio_sample_ctx *a, size_t number, const emlio_view *view,
                               emlio_error *err)
{
    const emlio_bound_field *field = &a->schema->fields[number];
    objects found = {0};
    emlio_value value;
    bool example = a->shard->encoding->has_features;
    emlio_status rc = emlio_sample_ctx_find(a, EMLIO_BOXES_MEMBER, example, &value, err);
    if (rc == EMLIO_OK)
        rc = read_coco(value.bytes, view, &found, err);
    else if (rc == EMLIO_END)
        rc = read_example(a, field->label, view, &found, err);
    if (rc == EMLIO_OK && found.rows.failed)
        rc = emlio_fail_memory(err);
    emlio_boxes_row *rows = (emlio_boxes_row *)(void *)found.rows.data;
    int64_t kept = 0;
    for (size_t i = 0; i < found.rows.size / sizeof *rows && rc == EMLIO_OK; i++) {
        sort_corners(&rows[i]);
        if (emlio_view_map_box(a->schema->fields[field->of].image, view, rows[i].box) &&
            (float)rows[i].box[0] < (float)rows[i].box[2] &&
            (float)rows[i].box[1] < (float)rows[i].box[3])
            rows[kept++] = rows[i];
    }
    if (rc == EMLIO_OK)
        rc = place_objects(a, number, rows, kept, found.image_id, err);
    emlio_bytes_free(&found.rows);
    return rc;
}
