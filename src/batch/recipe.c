#include "batch/recipe.h"

#include <stdlib.h>

#include "base/options.h"

enum {
    LONGEST_NAME = 255
};

static const char *const kinds[] = {"image",   "crop",     "size", "label", "bytes",
                                    "record",  "index",    "key",  "valid", "seed",
                                    "encoded", "geometry", NULL};

static const char *default_name(emlio_field_kind kind)
{
    if (kind == EMLIO_FIELD_IMAGE || kind == EMLIO_FIELD_ENCODED || kind == EMLIO_FIELD_SIZE ||
        kind == EMLIO_FIELD_BYTES)
        return "image";
    return kind == EMLIO_FIELD_LABEL ? "label" : NULL;
}

static emlio_status read_options(emlio_recipe_field *field, const char *const *options,
                                 emlio_error *err)
{
    const emlio_option of = {"of", EMLIO_OPTION_INT, &field->of, .max = EMLIO_MAX_FIELDS - 1};
    const emlio_option exif = {"exif", EMLIO_OPTION_BOOL, .target = &field->exif};
    switch (field->kind) {
    case EMLIO_FIELD_IMAGE:
    case EMLIO_FIELD_ENCODED: {
        emlio_status rc = emlio_image_spec_new(options, &field->image, err);
        field->exif = rc == EMLIO_OK && emlio_image_spec_exif(field->image);
        return rc;
    }
    case EMLIO_FIELD_CROP:
    case EMLIO_FIELD_GEOMETRY:
        return emlio_options_parse(options, &of, 1, err);
    case EMLIO_FIELD_SIZE:
        return emlio_options_parse(options, &exif, 1, err);
    case EMLIO_FIELD_LABEL:
        return emlio_label_spec_new(options, &field->label, err);
    default:
        return emlio_options_parse(options, NULL, 0, err);
    }
}

/* Fills a zeroed field. Clear it afterwards, on failure too. */
static emlio_status compile(const emlio_field *given, emlio_recipe_field *field, emlio_error *err)
{
    int kind = 0;
    emlio_option choice = {"a field's kind", EMLIO_OPTION_CHOICE, &kind, .choices = kinds};
    emlio_status rc = emlio_option_set(&choice, given->kind ? given->kind : "", err);
    if (rc != EMLIO_OK)
        return rc;
    field->kind = (emlio_field_kind)kind;
    const char *name = default_name(field->kind);
    if (given->name && !name)
        return emlio_fail(err, EMLIO_EINVAL, "a %s field takes no name", kinds[kind]);
    if (given->name && strlen(given->name) > LONGEST_NAME)
        return emlio_fail(err, EMLIO_EINVAL, "a field's name has at most %d bytes", LONGEST_NAME);
    if (name && !(field->name = strdup(given->name ? given->name : name)))
        return emlio_fail_memory(err);
    return read_options(field, given->options, err);
}

static void clear(emlio_recipe_field *field)
{
    free(field->name);
    if (field->image)
        emlio_image_spec_free(field->image);
    emlio_label_spec_free(field->label);
}

emlio_status emlio_field_check(const emlio_field *given, emlio_error *err)
{
    emlio_recipe_field field = {0};
    emlio_status rc = compile(given, &field, err);
    clear(&field);
    return rc;
}

static emlio_status check_name(const char *name, const emlio_manifest *manifest, emlio_error *err)
{
    emlio_names stored = emlio_strings_view(&manifest->fields);
    if (emlio_field_exists(name, stored))
        return EMLIO_OK;
    if (stored.count == 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "no field '%s': the records are not tf.train.Examples, or have no "
                          "features; Record() gives their bytes",
                          name);
    char summary[1500];
    emlio_names_summary(stored, summary, sizeof summary);
    return emlio_fail(err, EMLIO_EINVAL, "no field '%s'; the dataset's fields are: %s", name,
                      summary);
}

static emlio_status check_shard(const emlio_recipe_field *field, const emlio_shard *shard,
                                emlio_error *err)
{
    if (field->kind == EMLIO_FIELD_RECORD && shard->format != EMLIO_FORMAT_TFRECORD)
        return emlio_fail(err, EMLIO_EINVAL,
                          "Record() needs TFRecord shards, but %s is in %s format: use Bytes(name)",
                          shard->name, emlio_format_names[shard->format]);
    if (shard->format != EMLIO_FORMAT_FOLDER || !field->name || shard->count == 0)
        return EMLIO_OK;
    if (strcmp(field->name, default_name(field->kind)) != 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "a %s field cannot read '%s' from class folders, whose fields are: "
                          "image, label",
                          kinds[field->kind], field->name);
    int64_t label;
    return field->label ? emlio_label_of_folder(field->label, shard, &label, err) : EMLIO_OK;
}

static emlio_status bind(emlio_recipe *recipe, const emlio_recipe_field *field, emlio_error *err)
{
    const emlio_manifest *manifest = recipe->manifest;
    if (field->kind == EMLIO_FIELD_CROP &&
        ((size_t)field->of >= recipe->count || !recipe->fields[field->of].image))
        return emlio_fail(err, EMLIO_EINVAL, "a crop field's image must be among the fields");
    if (field->kind == EMLIO_FIELD_GEOMETRY &&
        ((size_t)field->of >= recipe->count ||
         recipe->fields[field->of].kind != EMLIO_FIELD_ENCODED))
        return emlio_fail(err, EMLIO_EINVAL, "a geometry field must be of an encoded field");
    emlio_status rc = field->name ? check_name(field->name, manifest, err) : EMLIO_OK;
    for (size_t i = 0; i < manifest->shard_count && rc == EMLIO_OK; i++)
        rc = check_shard(field, &manifest->shards[i], err);
    if (rc == EMLIO_OK && field->name && !emlio_strings_add(&recipe->stored_names, field->name))
        return emlio_fail_memory(err);
    recipe->decodes |= field->image || field->kind == EMLIO_FIELD_SIZE;
    /* Anything larger than a label is most of its record, which then travels best as it lies. */
    recipe->selection.whole |= field->kind == EMLIO_FIELD_RECORD || (field->name && !field->label);
    return rc;
}

emlio_status emlio_recipe_new(const emlio_field *fields, size_t count,
                              const emlio_manifest *manifest, emlio_recipe **out, emlio_error *err)
{
    if (count < 1 || count > EMLIO_MAX_FIELDS)
        return emlio_fail(err, EMLIO_EINVAL, "give from 1 to %d fields", EMLIO_MAX_FIELDS);
    emlio_recipe *recipe = calloc(1, sizeof *recipe + count * sizeof *recipe->fields);
    if (!recipe)
        return emlio_fail_memory(err);
    recipe->manifest = manifest;
    recipe->count = count;
    emlio_status rc = EMLIO_OK;
    for (uint32_t i = 0, views = 0; i < count && rc == EMLIO_OK; i++) {
        rc = compile(&fields[i], &recipe->fields[i], err);
        if (recipe->fields[i].image)
            recipe->fields[i].view = views++;
    }
    for (size_t i = 0; i < count && rc == EMLIO_OK; i++)
        rc = bind(recipe, &recipe->fields[i], err);
    if (rc != EMLIO_OK) {
        emlio_recipe_free(recipe);
        return rc;
    }
    emlio_strings_sort_unique(&recipe->stored_names);
    recipe->selection.names = emlio_strings_view(&recipe->stored_names);
    *out = recipe;
    return EMLIO_OK;
}

void emlio_recipe_free(emlio_recipe *recipe)
{
    if (!recipe)
        return;
    for (size_t i = 0; i < recipe->count; i++)
        clear(&recipe->fields[i]);
    emlio_strings_free(&recipe->stored_names);
    free(recipe);
}
