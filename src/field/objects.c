/* The objects field: boxes and their classes, in the geometry of an image field. */
#include <inttypes.h>
#include <math.h>

#include "base/vec.h"
#include "field/image.h"
#include "field/label.h"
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

typedef struct box_feature {
    const char *name;
    emlio_value value;
    emlio_feature_values contents;
} box_feature;

/* Rows whose boxes are left, top, right and bottom. */
typedef struct found_objects {
    int64_t image_id;
    EMLIO_VEC(emlio_boxes_row) rows;
} found_objects;

typedef struct objects_field {
    emlio_bound_field base;
    emlio_label_spec classes;
} objects_field;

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

static emlio_status read_coco(emlio_span bytes, const emlio_view *view, found_objects *found,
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
        EMLIO_VEC_PUSH(&found->rows, row);
    }
    return EMLIO_OK;
}

emlio_status emlio_objects_check(emlio_span annotations, const emlio_view *view, emlio_error *err)
{
    found_objects found = {0};
    emlio_status rc = read_coco(annotations, view, &found, err);
    free(found.rows.items);
    return rc;
}

static double real_at(const box_feature *f, size_t i)
{
    const void *values = f->contents.values.data;
    return f->value.kind == EMLIO_VALUE_FLOATS ? (double)((const float *)values)[i]
                                               : (double)((const int64_t *)values)[i];
}

static bool has_right_type(size_t which, emlio_value_kind kind)
{
    if (which <= BOXES)
        return kind == EMLIO_VALUE_FLOATS;
    if (which == NAMES)
        return kind == EMLIO_VALUE_BYTES;
    return which == ID || kind == EMLIO_VALUE_INTS || (which == AREAS && kind != EMLIO_VALUE_BYTES);
}

/* A feature that is missing stays empty. */
static emlio_status read_features(const emlio_sample_ctx *ctx, box_feature *features,
                                  emlio_error *err)
{
    for (size_t i = 0; i < FEATURES; i++) {
        box_feature *f = &features[i];
        emlio_status rc = EMLIO_END;
        for (size_t s = 0; s < 2 && spellings[i][s] && rc == EMLIO_END; s++)
            rc = emlio_ctx_find(ctx, f->name = spellings[i][s], true, &f->value, err);
        if (rc == EMLIO_END)
            f->value = (emlio_value){0};
        else if (rc != EMLIO_OK)
            return rc;
        if (f->value.count > 0 && !has_right_type(i, f->value.kind))
            return emlio_fail(err, EMLIO_EDATA, "'%s' holds values of the wrong type", f->name);
        if (f->value.count > 0 && !emlio_feature_read_values(&f->value.feature, &f->contents))
            return emlio_fail_memory(err);
    }
    return EMLIO_OK;
}

static emlio_status check_counts(const box_feature *features, size_t count, emlio_error *err)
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

static emlio_status read_category(const emlio_label_spec *spec, const box_feature *features,
                                  size_t i, int64_t *category, emlio_error *err)
{
    const box_feature *names = &features[NAMES], *labels = &features[LABELS];
    if (names->value.count > 0 && spec->sorted) {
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

static emlio_status add_rows(const emlio_label_spec *spec, const box_feature *features,
                             const emlio_view *view, found_objects *found, emlio_error *err)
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
        EMLIO_VEC_PUSH(&found->rows, row);
    }
    return rc;
}

static emlio_status read_example(const emlio_sample_ctx *ctx, const emlio_label_spec *spec,
                                 const emlio_view *view, found_objects *found, emlio_error *err)
{
    box_feature features[FEATURES] = {{0}};
    emlio_status rc = read_features(ctx, features, err);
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

static emlio_status write_objects(emlio_sample_ctx *ctx, const emlio_boxes_row *rows, int64_t count,
                                  int64_t image_id, emlio_error *err)
{
    const int64_t shape[] = {count, 4};
    emlio_column_clear(ctx->column, ctx->slot.number, true);
    float *boxes = emlio_ctx_reserve(ctx, EMLIO_FLOAT32, 2, shape);
    int64_t *labels = emlio_ctx_reserve(ctx, EMLIO_INT64, 1, shape);
    int64_t *crowds = emlio_ctx_reserve(ctx, EMLIO_INT64, 1, shape);
    float *areas = emlio_ctx_reserve(ctx, EMLIO_FLOAT32, 1, shape);
    int64_t *id = emlio_ctx_reserve(ctx, EMLIO_INT64, 0, shape);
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

/* From source pixels to output pixels. False if no area is left, at any step or as floats. */
static bool move_box(const emlio_image_state *state, double box[4])
{
    if (!emlio_view_map_box(&state->view, box))
        return false;
    for (size_t i = 0; i < state->drawn.count; i++) {
        const emlio_warp *warp = emlio_operation_warp(&state->drawn.items[i]);
        if (warp && !emlio_warp_box(warp, box))
            return false;
    }
    return (float)box[LEFT] < (float)box[RIGHT] && (float)box[TOP] < (float)box[BOTTOM];
}

static emlio_status fill_objects(emlio_sample_ctx *ctx, emlio_error *err)
{
    const emlio_image_state *state = ctx->state;
    const emlio_view *view = &state->view;
    found_objects found = {0};
    emlio_value value;
    bool example = ctx->shard->encoding->has_features;
    emlio_status rc = emlio_ctx_find(ctx, EMLIO_BOXES_MEMBER, example, &value, err);
    if (rc == EMLIO_OK)
        rc = read_coco(value.bytes, view, &found, err);
    else if (rc == EMLIO_END)
        rc = read_example(ctx, &((const objects_field *)ctx->field)->classes, view, &found, err);
    if (rc == EMLIO_OK && found.rows.failed)
        rc = emlio_fail_memory(err);
    emlio_boxes_row *rows = found.rows.items;
    int64_t kept = 0;
    for (size_t i = 0; i < found.rows.count && rc == EMLIO_OK; i++) {
        sort_corners(&rows[i]);
        if (move_box(state, rows[i].box))
            rows[kept++] = rows[i];
    }
    if (rc == EMLIO_OK)
        rc = write_objects(ctx, rows, kept, found.image_id, err);
    free(found.rows.items);
    return rc;
}

static const emlio_option objects_options[] = {
    {EMLIO_FIELD_OF},
    {"class", EMLIO_OPTION_TEXTS, EMLIO_OPTION_AT(objects_field, classes.names)},
    {0}};

static emlio_status parse_objects(emlio_bound_field *field, const char *const *options,
                                  emlio_error *err)
{
    emlio_status rc = emlio_options_read(objects_options, options, field, err);
    return rc == EMLIO_OK ? emlio_label_spec_index(&((objects_field *)field)->classes, err) : rc;
}

static emlio_status bind_objects(emlio_bound_field *field, emlio_error *err)
{
    if (emlio_image_field_traits(field->leader).repeats_pixels)
        return emlio_fail(
            err, EMLIO_EINVAL,
            "Objects cannot follow an image that is padded with its own pixels, which "
            "would show objects that have no box: use padding_mode='constant'");
    emlio_batch_schema *schema = field->schema;
    bool in_features = emlio_batch_schema_lists(schema, spellings[LEFT][0]) ||
                       emlio_batch_schema_lists(schema, spellings[BOXES][0]);
    return emlio_field_select(field, in_features, err);
}

static void clear_objects(emlio_bound_field *field)
{
    emlio_label_spec_clear(&((objects_field *)field)->classes);
}

const emlio_field_type emlio_field_type_objects = {
    .kind = "objects",
    .default_name = "objects",
    .missing_hint = " (boxes come from #annotations=FILE, or detection TFRecords)",
    .size = sizeof(objects_field),
    .column.kind = EMLIO_COLUMN_GROUP,
    .thread_state = &emlio_image_thread_state,
    .follows = emlio_field_is_image,
    .parse = parse_objects,
    .bind = bind_objects,
    .fill = fill_objects,
    .clear = clear_objects,
};
