#include "field/batch_schema.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/limits.h"
#include "format/boxes.h"
#include "format/packed.h"
#include "image/crop_request.h"

static bool has_field(const emlio_manifest *manifest, const char *name)
{
    return emlio_field_exists(name, emlio_strvec_view(&manifest->fields));
}

static bool has_encoding(const emlio_manifest *manifest, const emlio_encoding *encoding)
{
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (manifest->shards[i].encoding == encoding)
            return true;
    return false;
}

static bool can_be_found(const emlio_batch_schema *schema, const emlio_bound_field *field)
{
    const emlio_manifest *manifest = schema->manifest;
    if (has_field(manifest, field->name) || field->by_class)
        return true;
    if (field->kind == EMLIO_FIELD_OBJECTS)
        return has_field(manifest, "image/object/bbox/xmin") || has_field(manifest, "objects/bbox");
    if (field->whole_line)
        return schema->packed_lines || has_encoding(manifest, &emlio_encoding_json);
    /* The names of TFRecords' features come from a sample, which a rare one can escape. */
    return field->optional && has_encoding(manifest, &emlio_encoding_example);
}

static emlio_status refuse_name(const emlio_bound_field *field, const emlio_manifest *manifest,
                                emlio_error *err)
{
    emlio_names stored = emlio_strvec_view(&manifest->fields);
    if (stored.count == 0 && has_encoding(manifest, &emlio_encoding_example))
        return emlio_fail(err, EMLIO_EINVAL,
                          "no field '%s': the records are not tf.train.Examples, or have no "
                          "features; Record() gives their bytes",
                          field->name);
    char summary[1500];
    emlio_names_summary(stored, summary, sizeof summary);
    const char *hint = field->kind == EMLIO_FIELD_OBJECTS
                           ? " (boxes come from #annotations=FILE, or detection TFRecords)"
                       : field->kind == EMLIO_FIELD_MASK
                           ? " (a folder's masks come from #masks=FOLDER)"
                       : field->kind == EMLIO_FIELD_TOKENS ? " (for lists of tokens, use Array)"
                                                           : "";
    return emlio_fail(err, EMLIO_EINVAL, "no field '%s'%s; the dataset's fields are: %s",
                      field->name, hint, summary);
}

static emlio_status check_shard(const emlio_bound_field *field, const emlio_shard *shard,
                                emlio_error *err)
{
    if (field->kind == EMLIO_FIELD_RECORD && !shard->encoding->is_record)
        return emlio_fail(
            err, EMLIO_EINVAL,
            "Record() needs TFRecord shards or JSON Lines, but %s is in %s format: use Bytes(name)",
            shard->name, emlio_shard_format_name(shard));
    if (!shard->format->is_class || !field->name || shard->count == 0)
        return EMLIO_OK;
    bool is_label = field->kind == EMLIO_FIELD_LABEL;
    if (is_label != (strcmp(field->name, "label") == 0))
        return emlio_fail(err, EMLIO_EINVAL,
                          "a %s field cannot read '%s' from class folders, whose fields are: "
                          "image, label (or audio or video in place of image)",
                          emlio_field_kinds[field->kind], field->name);
    int64_t label;
    return is_label ? emlio_label_of_folder(field->label, shard, &label, err) : EMLIO_OK;
}

/* Windows are an array whose length the dataset decides. */
static emlio_status bind_tokens(emlio_bound_field *field, const emlio_manifest *manifest,
                                emlio_error *err)
{
    uint64_t shortest = UINT64_MAX, longest = 0;
    for (size_t i = 0; i < manifest->shard_count + manifest->fields.count; i++) {
        uint64_t length = i < manifest->shard_count ? manifest->shards[i].tokens.windows.length : 0;
        emlio_span name = emlio_span_of(
            i < manifest->shard_count ? "" : manifest->fields.items[i - manifest->shard_count]);
        if (emlio_span_take_prefix(&name, EMLIO_PACKED_WINDOW))
            emlio_span_take_decimal(&name, &length);
        shortest = length > 0 ? EMLIO_MIN(shortest, length) : shortest;
        longest = EMLIO_MAX(longest, length);
    }
    if (longest == 0 || longest > EMLIO_MAX_WINDOW)
        return emlio_fail(err, EMLIO_EINVAL,
                          "Tokens() needs token files: for lists of tokens, use Array(name)");
    if (shortest != longest)
        return emlio_fail(err, EMLIO_EINVAL,
                          "Tokens() needs windows of one length, not of %" PRIu64 " and %" PRIu64,
                          shortest, longest);
    field->array = (emlio_array_spec){EMLIO_INT64, true, .ndim = 1, .shape = {(int64_t)longest},
                                      .count = longest};
    return EMLIO_OK;
}

static emlio_status bind_label(emlio_batch_schema *schema, emlio_bound_field *field,
                               emlio_error *err)
{
    const emlio_manifest *manifest = schema->manifest;
    bool has_names = emlio_label_spec_has_names(field->label),
         packed = has_field(manifest, EMLIO_PACKED_CLASS);
    field->by_class = packed && (has_names || manifest->classes.count > 0);
    if (field->by_class && !emlio_strvec_add(&schema->stored_names, EMLIO_PACKED_CLASS))
        return emlio_fail_memory(err);
    if (field->by_class || has_field(manifest, field->name))
        return emlio_label_check_classes(field->label, manifest, err);
    if (packed)
        return emlio_fail(
            err, EMLIO_EINVAL,
            "the shards were packed from folders that did not look like classes, or had "
            "two numberings, so they have no label: if those are the classes, list them "
            "in Label(classes=[...])");
    if (manifest->findings.label_doubt)
        return emlio_fail(
            err, EMLIO_EINVAL,
            "no field 'label': %s. If the folders are the classes, add #format=folder",
            manifest->findings.label_doubt);
    return EMLIO_OK;
}

static emlio_status check_image(const emlio_batch_schema *schema, const emlio_bound_field *field,
                                emlio_error *err)
{
    const emlio_bound_field *image =
        (size_t)field->of < schema->count ? &schema->fields[field->of] : NULL;
    if (field->kind == EMLIO_FIELD_GEOMETRY && (!image || image->kind != EMLIO_FIELD_ENCODED))
        return emlio_fail(err, EMLIO_EINVAL, "a geometry field must be of an encoded field");
    if (field->kind == EMLIO_FIELD_DEEP &&
        (!image || image->kind != EMLIO_FIELD_IMAGE ||
         !emlio_image_spec_is_levels_of(image->image, field->deep)))
        return emlio_fail(err, EMLIO_EINVAL,
                          "a deep field must be of a uint8 image field with the same mode, layout "
                          "and interpolation");
    if ((field->kind == EMLIO_FIELD_CROP || field->kind == EMLIO_FIELD_MASK ||
         field->kind == EMLIO_FIELD_OBJECTS) &&
        (!image || !image->image))
        return emlio_fail(err, EMLIO_EINVAL, "a %s field's image must be among the fields",
                          emlio_field_kinds[field->kind]);
    return EMLIO_OK;
}

static emlio_status bind(emlio_batch_schema *schema, emlio_bound_field *field, emlio_error *err)
{
    const emlio_manifest *manifest = schema->manifest;
    emlio_status rc = check_image(schema, field, err);
    if (rc == EMLIO_OK && field->kind == EMLIO_FIELD_LABEL && strcmp(field->name, "label") == 0)
        rc = bind_label(schema, field, err);
    if (rc == EMLIO_OK && field->name && !can_be_found(schema, field))
        rc = refuse_name(field, manifest, err);
    if (rc == EMLIO_OK && field->kind == EMLIO_FIELD_TOKENS)
        rc = bind_tokens(field, manifest, err);
    for (size_t i = 0; i < manifest->shard_count && rc == EMLIO_OK; i++)
        rc = check_shard(field, &manifest->shards[i], err);
    const char *name =
        field->kind == EMLIO_FIELD_KEY && schema->packed_keys ? EMLIO_PACKED_KEY : field->name;
    if (rc == EMLIO_OK && name && !emlio_strvec_add(&schema->stored_names, name))
        return emlio_fail_memory(err);
    schema->decodes |= field->image || field->kind == EMLIO_FIELD_SIZE;
    /* Anything larger than a label is most of its record, which then travels best as it lies. */
    bool small = field->kind == EMLIO_FIELD_LABEL;
    schema->selection.whole |= field->kind == EMLIO_FIELD_RECORD || (field->name && !small);
    return rc;
}

emlio_status emlio_batch_schema_new(const emlio_field *fields, size_t count,
                                    const emlio_manifest *manifest, emlio_batch_schema **out,
                                    emlio_error *err)
{
    if (count < 1 || count > EMLIO_MAX_FIELDS)
        return emlio_fail(err, EMLIO_EINVAL, "give from 1 to %d fields", EMLIO_MAX_FIELDS);
    if (emlio_limits_load(err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_batch_schema *schema = calloc(1, sizeof *schema + count * sizeof *schema->fields);
    if (!schema)
        return emlio_fail_memory(err);
    schema->manifest = manifest;
    schema->count = count;
    schema->packed_lines = has_field(manifest, EMLIO_PACKED_LINE);
    schema->packed_keys = has_field(manifest, EMLIO_PACKED_KEY);
    emlio_status rc = EMLIO_OK;
    for (uint32_t i = 0, views = 0; i < count && rc == EMLIO_OK; i++) {
        rc = emlio_field_compile(&fields[i], &schema->fields[i], err);
        if (schema->fields[i].image)
            schema->fields[i].view = views++;
    }
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = bind(schema, &schema->fields[i], err);
    if (rc != EMLIO_OK) {
        emlio_batch_schema_free(schema);
        return rc;
    }
    emlio_strvec_sort_unique(&schema->stored_names);
    schema->selection.names = emlio_strvec_view(&schema->stored_names);
    *out = schema;
    return EMLIO_OK;
}

static bool may_be_one_field(const char *a, const char *b)
{
    return emlio_field_exists(a, (emlio_names){1, &b}) ||
           emlio_field_exists(b, (emlio_names){1, &a});
}

static bool can_crop(const emlio_batch_schema *schema, const char *name)
{
    size_t views = 0;
    for (const emlio_bound_field *f = schema->fields; f < schema->fields + schema->count; f++) {
        if (f->kind == EMLIO_FIELD_RECORD)
            return false;
        if (!f->name || !may_be_one_field(name, f->name))
            continue;
        if (strcmp(name, f->name) != 0 || f->exif ||
            (f->image ? !emlio_image_spec_crops(f->image) : f->kind != EMLIO_FIELD_SIZE))
            return false;
        views += f->image != NULL;
    }
    return views <= EMLIO_MAX_VIEWS;
}

emlio_status emlio_batch_schema_crop(emlio_batch_schema *schema, const emlio_field *fields,
                                     emlio_error *err)
{
    for (size_t i = 0; i < schema->count; i++) {
        const emlio_bound_field *field = &schema->fields[i];
        if (!field->image || !field->name)
            continue;
        if (!schema->cropped && can_crop(schema, field->name)) {
            schema->cropped = field->name;
            emlio_bytes_add_sized(&schema->crops, emlio_span_of(field->name));
        }
        if (schema->cropped && strcmp(field->name, schema->cropped) == 0)
            emlio_crop_request_add_view(&schema->crops, field->view, fields[i].options);
    }
    schema->selection.crops = emlio_bytes_span(&schema->crops);
    return schema->crops.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

emlio_status emlio_batch_schema_of_everything(const emlio_manifest *manifest,
                                              emlio_batch_schema **out, emlio_error *err)
{
    if (emlio_limits_load(err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_selection selection = {.whole = true};
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (manifest->shards[i].encoding->has_members)
            selection.names = emlio_strvec_view(&manifest->fields);
    if (selection.names.count > EMLIO_MAX_FIELDS)
        return emlio_fail(err, EMLIO_EINVAL,
                          "every field is read, but the dataset has more than %d different ones",
                          EMLIO_MAX_FIELDS);
    emlio_batch_schema *schema = *out = calloc(1, sizeof *schema);
    if (!schema)
        return emlio_fail_memory(err);
    schema->manifest = manifest;
    schema->selection = selection;
    return EMLIO_OK;
}

void emlio_batch_schema_free(emlio_batch_schema *schema)
{
    if (!schema)
        return;
    for (size_t i = 0; i < schema->count; i++)
        emlio_field_clear(&schema->fields[i]);
    emlio_image_spec_free(schema->whole_image);
    emlio_bytes_free(&schema->crops);
    emlio_strvec_free(&schema->stored_names);
    free(schema);
}
