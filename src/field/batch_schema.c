#include "field/batch_schema.h"

#include <stdlib.h>

#include "base/cpu.h"
#include "base/limits.h"
#include "field/mixup.h"
#include "format/packed.h"
#include "image/crop_request.h"

extern const emlio_field_type emlio_field_type_verify;

bool emlio_batch_schema_lists(const emlio_batch_schema *schema, const char *name)
{
    return emlio_field_exists(name, emlio_strvec_view(&schema->manifest->fields));
}

static emlio_status refuse_name(const emlio_batch_schema *schema, const emlio_bound_field *field,
                                emlio_error *err)
{
    emlio_names stored = emlio_strvec_view(&schema->manifest->fields);
    if (stored.count == 0 && schema->has_examples)
        return emlio_fail(err, EMLIO_EINVAL,
                          "no field '%s': the records are not tf.train.Examples, or have no "
                          "features; Record() gives their bytes",
                          field->name);
    char summary[1500];
    emlio_names_summary(stored, summary, sizeof summary);
    const char *hint = field->type->missing_hint;
    return emlio_fail(err, EMLIO_EINVAL, "no field '%s'%s; the dataset's fields are: %s",
                      field->name, hint ? hint : "", summary);
}

static bool has_class_folders(const emlio_manifest *manifest)
{
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (manifest->shards[i].format->is_class && manifest->shards[i].count > 0)
            return true;
    return false;
}

emlio_status emlio_field_select(const emlio_bound_field *field, bool found_elsewhere,
                                emlio_error *err)
{
    emlio_batch_schema *schema = field->schema;
    if (!field->name)
        return EMLIO_OK;
    /* The names of TFRecords' features come from a sample, which a rare one can escape. */
    bool may_be_unlisted = found_elsewhere || (field->optional && schema->has_examples);
    if (!may_be_unlisted && !emlio_batch_schema_lists(schema, field->name))
        return refuse_name(schema, field, err);
    if (field->type->reads_label != (strcmp(field->name, "label") == 0) &&
        has_class_folders(schema->manifest))
        return emlio_fail(err, EMLIO_EINVAL,
                          "a %s field cannot read '%s' from class folders, whose fields are: "
                          "image, label (or audio or video in place of image)",
                          field->type->kind, field->name);
    /* Anything larger than a label is most of its record, which then travels best as stored. */
    schema->selection.whole |= !field->type->reads_label;
    return emlio_strvec_add(&schema->stored_names, field->name) ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status bind_fields(emlio_batch_schema *schema, emlio_error *err)
{
    for (size_t i = 0; i < schema->count; i++) {
        emlio_bound_field *field = schema->fields[i];
        const emlio_field_type *type = field->type;
        field->schema = schema;
        field->number = i;
        field->leader = type->follows ? schema->fields[field->of] : NULL;
        if (type->follows && !(field->leader && type->follows(field->leader)))
            return emlio_fail(
                err, EMLIO_EINVAL,
                "a %s field's `of` must be a field of the right kind among the fields", type->kind);
        schema->selection.whole |= type->reads_record;
        emlio_status rc =
            type->bind ? type->bind(field, err) : emlio_field_select(field, false, err);
        if (rc != EMLIO_OK)
            return rc;
    }
    const emlio_bound_field **next = schema->fill_order;
    for (size_t i = 0; i < schema->count; i++) {
        if (!schema->fields[i]->leader)
            *next++ = schema->fields[i];
        for (size_t follower = 0; follower < schema->count; follower++)
            if (schema->fields[follower]->leader == schema->fields[i])
                *next++ = schema->fields[follower];
    }
    return schema->mixup ? emlio_mixup_bind_others(schema->mixup, err) : EMLIO_OK;
}

static emlio_status new_schema(const emlio_manifest *manifest, emlio_batch_schema **out,
                               emlio_error *err)
{
    if (emlio_limits_load(err) != EMLIO_OK || emlio_cpu_load_level(err) != EMLIO_OK)
        return EMLIO_EINVAL;
    emlio_batch_schema *schema = *out = calloc(1, sizeof *schema);
    if (!schema)
        return emlio_fail_memory(err);
    schema->manifest = manifest;
    schema->repeats = 1;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        schema->has_examples |= manifest->shards[i].encoding->has_features;
        schema->has_lines |= manifest->shards[i].encoding->is_json;
    }
    return EMLIO_OK;
}

static emlio_status keep_if_ok(emlio_batch_schema *schema, emlio_status rc,
                               emlio_batch_schema **out)
{
    if (rc == EMLIO_OK)
        *out = schema;
    else
        emlio_batch_schema_free(schema);
    return rc;
}

emlio_status emlio_batch_schema_new(const emlio_field *fields, size_t count,
                                    const emlio_manifest *manifest, bool may_crop,
                                    emlio_batch_schema **out, emlio_error *err)
{
    if (count < 1 || count > EMLIO_MAX_FIELDS)
        return emlio_fail(err, EMLIO_EINVAL, "give from 1 to %d fields", EMLIO_MAX_FIELDS);
    emlio_batch_schema *schema;
    emlio_status rc = new_schema(manifest, &schema, err);
    if (rc != EMLIO_OK)
        return rc;
    schema->count = count;
    schema->may_crop = may_crop;
    schema->packed_lines = emlio_batch_schema_lists(schema, EMLIO_PACKED_LINE);
    schema->packed_keys = emlio_batch_schema_lists(schema, EMLIO_PACKED_KEY);
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = emlio_field_new(&fields[i], &schema->fields[i], err);
    if (rc == EMLIO_OK)
        rc = bind_fields(schema, err);
    emlio_strvec_sort_unique(&schema->stored_names);
    schema->selection.names = emlio_strvec_view(&schema->stored_names);
    return keep_if_ok(schema, rc, out);
}

emlio_status emlio_batch_schema_set_repeats(emlio_batch_schema *schema, uint32_t repeats,
                                            emlio_error *err)
{
    schema->repeats = repeats;
    if (!schema->cropped)
        return EMLIO_OK;
    emlio_bytes once = schema->crop_request;
    schema->crop_request = (emlio_bytes){0};
    bool fits = emlio_crop_request_repeat(emlio_bytes_span(&once), repeats, &schema->crop_request);
    emlio_bytes_free(&once);
    schema->selection.crops = fits ? emlio_bytes_span(&schema->crop_request) : (emlio_span){0};
    if (!fits) {
        schema->cropped = NULL;
        schema->unwrap = NULL;
    }
    return schema->crop_request.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

emlio_status emlio_batch_schema_of_everything(const emlio_manifest *manifest,
                                              emlio_verification verification,
                                              emlio_batch_schema **out, emlio_error *err)
{
    emlio_selection selection = {.whole = true};
    for (size_t i = 0; i < manifest->shard_count; i++)
        if (manifest->shards[i].encoding->has_members)
            selection.names = emlio_strvec_view(&manifest->fields);
    if (selection.names.count > EMLIO_MAX_FIELDS)
        return emlio_fail(err, EMLIO_EINVAL,
                          "every field is read, but the dataset has more than %d different ones",
                          EMLIO_MAX_FIELDS);
    emlio_batch_schema *schema;
    emlio_status rc = new_schema(manifest, &schema, err);
    if (rc != EMLIO_OK)
        return rc;
    schema->selection = selection;
    schema->verification = verification;
    if (verification != EMLIO_VERIFY_NOTHING) {
        rc = emlio_field_new_of(&emlio_field_type_verify, &(emlio_field){0},
                                &schema->fields[schema->count++], err);
        schema->fill_order[0] = schema->fields[0];
    }
    return keep_if_ok(schema, rc, out);
}

void emlio_batch_schema_free(emlio_batch_schema *schema)
{
    if (!schema)
        return;
    for (size_t i = 0; i < schema->count; i++)
        emlio_field_free(schema->fields[i]);
    emlio_bytes_free(&schema->crop_request);
    emlio_strvec_free(&schema->stored_names);
    free(schema);
}

emlio_batch *emlio_batch_schema_allocate(const emlio_batch_schema *schema, size_t size,
                                         emlio_buffer_pool *pool)
{
    emlio_batch *batch = emlio_batch_new(size, schema->count);
    for (size_t i = 0; batch && i < schema->count; i++) {
        if (!emlio_batch_add_column(batch, &schema->fields[i]->column, pool)) {
            emlio_batch_free(batch);
            return NULL;
        }
    }
    return batch;
}

uint64_t emlio_batch_schema_bytes_saved(const emlio_batch_schema *schema,
                                        const emlio_sample *samples, size_t count)
{
    uint64_t saved = 0;
    for (size_t i = 0; schema->unwrap && i < count; i++) {
        emlio_span payload = emlio_sample_payload(&samples[i]);
        uint32_t whole_size;
        if (samples[i].spliced && schema->unwrap(&payload, &whole_size))
            saved += whole_size - EMLIO_MIN(samples[i].size, whole_size);
    }
    return saved;
}
