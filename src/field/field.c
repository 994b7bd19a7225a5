#include "field/field.h"

#include <stdlib.h>

#include "base/options.h"
#include "base/text.h"

const char *const emlio_field_kinds[] = {
    "image",   "crop",     "size", "label", "bytes", "record", "index", "key",     "valid", "seed",
    "encoded", "geometry", "text", "json",  "array", "tokens", "mask",  "objects", "deep",  NULL};

/* NULL if the kind takes no name, and empty if it has to be given one. */
static const char *default_name(emlio_field_kind kind)
{
    switch (kind) {
    case EMLIO_FIELD_IMAGE:
    case EMLIO_FIELD_ENCODED:
    case EMLIO_FIELD_SIZE:
    case EMLIO_FIELD_BYTES:
        return "image";
    case EMLIO_FIELD_LABEL:
    case EMLIO_FIELD_JSON:
    case EMLIO_FIELD_TOKENS:
    case EMLIO_FIELD_MASK:
    case EMLIO_FIELD_OBJECTS:
        return emlio_field_kinds[kind];
    case EMLIO_FIELD_TEXT:
    case EMLIO_FIELD_ARRAY:
        return "";
    default:
        return NULL;
    }
}

/* Reads the option `own`, and gives the others to a label spec. */
static emlio_status read_label_options(emlio_bound_field *field, const char *const *options,
                                       const emlio_option *own, bool *given, emlio_error *err)
{
    emlio_strvec others = {0};
    emlio_status rc = EMLIO_OK;
    for (; options && *options && rc == EMLIO_OK; options++) {
        bool is_own = emlio_text_starts(*options, own->key) && (*options)[strlen(own->key)] == '=';
        *given |= is_own;
        if (is_own)
            rc = emlio_options_parse((const char *[]){*options, NULL}, own, 1, err);
        else if (field->kind == EMLIO_FIELD_OBJECTS && !emlio_text_starts(*options, "class="))
            rc = emlio_fail(err, EMLIO_EINVAL,
                            "an objects field takes only the options of and class, not %s",
                            *options);
        else if (!emlio_strvec_add(&others, *options))
            rc = emlio_fail_memory(err);
    }
    if (rc == EMLIO_OK)
        rc = emlio_label_spec_new(emlio_strvec_view(&others).items, &field->label, err);
    emlio_strvec_free(&others);
    return rc;
}

static emlio_status read_value_options(emlio_bound_field *field, const char *const *options,
                                       emlio_error *err)
{
    const char *shape = NULL, *fill = NULL;
    field->array.dtype = EMLIO_NO_DTYPE;
    const emlio_option table[] = {
        {"optional", EMLIO_OPTION_BOOL, .target = &field->optional},
        {"many", EMLIO_OPTION_BOOL, .target = &field->many},
        {"dtype", EMLIO_OPTION_CHOICE, &field->array.dtype, .choices = emlio_dtype_names},
        {"shape", EMLIO_OPTION_TEXT, .target = &shape},
        {"default", EMLIO_OPTION_TEXT, .target = &fill}};
    size_t count = field->kind == EMLIO_FIELD_ARRAY  ? EMLIO_COUNT(table)
                   : field->kind == EMLIO_FIELD_JSON ? 1
                                                     : 2;
    emlio_status rc = emlio_options_parse(options, table, count, err);
    if (rc == EMLIO_OK)
        rc = emlio_array_spec_parse(&field->array, shape, fill, err);
    if (rc == EMLIO_OK && field->optional && !fill && emlio_bound_field_is_stacked(field))
        return emlio_fail(err, EMLIO_EINVAL,
                          "an optional array of fixed shape needs a number as its default");
    field->optional |= fill != NULL;
    return rc;
}

static emlio_status add_colour(emlio_bound_field *field, const char *given, emlio_error *err)
{
    emlio_span text = emlio_span_of(given);
    uint32_t colour = 0;
    bool sound = true;
    for (uint64_t level, shift = 0; sound && shift < 24; shift += 8) {
        sound = (shift == 0 || emlio_span_take_prefix(&text, ",")) &&
                emlio_span_take_decimal(&text, &level) && level <= UINT8_MAX;
        colour |= sound ? (uint32_t)level << shift : 0;
    }
    for (size_t at = 0; sound && at < field->colours.size; at += sizeof colour)
        sound = memcmp(field->colours.data + at, &colour, sizeof colour) != 0;
    if (!sound || text.size > 0)
        return emlio_fail(err, EMLIO_EINVAL,
                          "colors must be distinct triples of numbers from 0 to 255, unlike (%s)",
                          given);
    emlio_bytes_add(&field->colours, &colour, sizeof colour);
    return field->colours.failed ? emlio_fail_memory(err) : EMLIO_OK;
}

static emlio_status read_mask_options(emlio_bound_field *field, const char *const *options,
                                      emlio_option of, emlio_option fill, emlio_error *err)
{
    emlio_strvec colours = {0};
    const emlio_option table[] = {of, fill, {"color", EMLIO_OPTION_TEXTS, .target = &colours}};
    field->fill = UINT8_MAX;
    emlio_status rc = emlio_options_parse(options, table, EMLIO_COUNT(table), err);
    for (size_t i = 0; i < colours.count && rc == EMLIO_OK; i++)
        rc = add_colour(field, colours.items[i], err);
    emlio_strvec_free(&colours);
    return rc;
}

/* The first is `of`, and the others are those of the image as floats. */
static emlio_status read_deep_options(emlio_bound_field *field, const char *const *options,
                                      const emlio_option *of, emlio_error *err)
{
    if (!options || !*options)
        return emlio_fail(err, EMLIO_EINVAL, "a deep field needs the option of");
    emlio_status rc = emlio_options_parse((const char *[]){*options, NULL}, of, 1, err);
    return rc == EMLIO_OK ? emlio_image_spec_new(options + 1, &field->deep, err) : rc;
}

static emlio_status read_options(emlio_bound_field *field, const char *const *options,
                                 emlio_error *err)
{
    const emlio_option of = {"of", EMLIO_OPTION_INT, &field->of, .max = EMLIO_MAX_FIELDS - 1};
    const emlio_option exif = {"exif", EMLIO_OPTION_BOOL, .target = &field->exif};
    emlio_option fill = {"fill", EMLIO_OPTION_INT, &field->fill, INT64_MIN, .max = INT64_MAX};
    switch (field->kind) {
    case EMLIO_FIELD_IMAGE:
    case EMLIO_FIELD_ENCODED: {
        emlio_status rc = emlio_image_spec_new(options, &field->image, err);
        field->exif = rc == EMLIO_OK && emlio_image_spec_exif(field->image);
        return rc;
    }
    case EMLIO_FIELD_DEEP:
        return read_deep_options(field, options, &of, err);
    case EMLIO_FIELD_CROP:
    case EMLIO_FIELD_GEOMETRY:
        return emlio_options_parse(options, &of, 1, err);
    case EMLIO_FIELD_SIZE:
        return emlio_options_parse(options, &exif, 1, err);
    case EMLIO_FIELD_LABEL:
        fill.key = "default";
        return read_label_options(field, options, &fill, &field->optional, err);
    case EMLIO_FIELD_OBJECTS:
        return read_label_options(field, options, &of, &(bool){false}, err);
    case EMLIO_FIELD_MASK:
        return read_mask_options(field, options, of, fill, err);
    case EMLIO_FIELD_BYTES:
    case EMLIO_FIELD_TEXT:
    case EMLIO_FIELD_JSON:
    case EMLIO_FIELD_ARRAY:
        return read_value_options(field, options, err);
    default:
        return emlio_options_parse(options, NULL, 0, err);
    }
}

emlio_status emlio_field_compile(const emlio_field *given, emlio_bound_field *field,
                                 emlio_error *err)
{
    int kind = 0;
    emlio_option choice = {"a field's kind", EMLIO_OPTION_CHOICE, &kind,
                           .choices = emlio_field_kinds};
    emlio_status rc = emlio_option_set(&choice, given->kind ? given->kind : "", err);
    if (rc != EMLIO_OK)
        return rc;
    field->kind = (emlio_field_kind)kind;
    const char *name = default_name(field->kind);
    if (given->name && !name)
        return emlio_fail(err, EMLIO_EINVAL, "a %s field takes no name", emlio_field_kinds[kind]);
    if (!given->name && name && !*name)
        return emlio_fail(err, EMLIO_EINVAL, "a %s field needs a name", emlio_field_kinds[kind]);
    field->whole_line = field->kind == EMLIO_FIELD_JSON && !given->name;
    if (given->name && strlen(given->name) > EMLIO_MAX_FIELD_NAME)
        return emlio_fail(err, EMLIO_EINVAL, "a field's name has at most %d bytes",
                          EMLIO_MAX_FIELD_NAME);
    if (name && !(field->name = strdup(given->name ? given->name : name)))
        return emlio_fail_memory(err);
    return read_options(field, given->options, err);
}

void emlio_field_clear(emlio_bound_field *field)
{
    free(field->name);
    emlio_bytes_free(&field->colours);
    emlio_image_spec_free(field->image);
    emlio_image_spec_free(field->deep);
    emlio_label_spec_free(field->label);
}

emlio_status emlio_field_check(const emlio_field *given, emlio_error *err)
{
    emlio_bound_field field = {0};
    emlio_status rc = emlio_field_compile(given, &field, err);
    emlio_field_clear(&field);
    return rc;
}
