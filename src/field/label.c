#include "field/label.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/unicode.h"
#include "dataset/class_folders.h"
#include "field/assembler.h"
#include "format/json.h"
#include "format/packed.h"

enum {
    MAX_TEXT = 255
};

typedef struct named_class {
    const char *name;
    int64_t number;
} named_class;

typedef struct label_field {
    emlio_bound_field base;
    emlio_label_spec spec;
    int64_t fallback; /* for a sample that has no label, if the field is optional */
    bool by_class;    /* it goes by the name of a packed sample's class */
    /* If there are `classes`, a label is written as a row of `off`, with `on` in its own place. */
    struct {
        int64_t classes;
        float on, off;
    } one_hot;
} label_field;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const named_class *)a)->name, ((const named_class *)b)->name);
}

static bool read_number(const char *text, int64_t *number)
{
    char *rest;
    errno = 0;
    *number = strtoll(text, &rest, 10);
    return *text && !*rest && !errno;
}

emlio_status emlio_label_spec_index(emlio_label_spec *spec, emlio_error *err)
{
    size_t count = spec->names.count;
    if (count == 0)
        return EMLIO_OK;
    if (spec->count > 0)
        return emlio_fail(err, EMLIO_EINVAL, "give classes as a count or as names, not both");
    spec->count = (int64_t)count;
    spec->sorted = malloc(count * sizeof *spec->sorted);
    if (!spec->sorted)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        int64_t number;
        spec->sorted[i] = (named_class){spec->names.items[i], (int64_t)i};
        spec->numerals |= read_number(spec->names.items[i], &number);
    }
    qsort(spec->sorted, count, sizeof *spec->sorted, by_name);
    for (size_t i = 1; i < count; i++)
        if (by_name(&spec->sorted[i - 1], &spec->sorted[i]) == 0)
            return emlio_fail(err, EMLIO_EINVAL, "classes names '%s' twice", spec->sorted[i].name);
    return EMLIO_OK;
}

void emlio_label_spec_clear(emlio_label_spec *spec)
{
    emlio_strvec_free(&spec->names);
    free(spec->sorted);
}

static const named_class *look_up(const emlio_label_spec *spec, const char *name)
{
    named_class key = {.name = name};
    return spec->sorted ? bsearch(&key, spec->sorted, spec->names.count, sizeof key, by_name)
                        : NULL;
}

/* Adds the offset. Fails with `status` unless the result is among the classes. */
static emlio_status shift(const emlio_label_spec *spec, int64_t stored, int64_t *label,
                          emlio_status status, emlio_error *err)
{
    if (__builtin_add_overflow(stored, spec->offset, label))
        return emlio_fail(err, status, "the label %" PRId64 " overflows with its offset", stored);
    if (spec->count == 0 || (*label >= 0 && *label < spec->count))
        return EMLIO_OK;
    bool from_1 = *label == spec->count && spec->offset == 0;
    return emlio_fail(
        err, status,
        "the label %" PRId64 " with offset %" PRId64 " is outside the %" PRId64 " classes%s",
        stored, spec->offset, spec->count, from_1 ? "; if labels start at 1, use offset=-1" : "");
}

/* Whether the classes are named 0, 1, 2 and so on. One that is missing at the end shifts none. */
static bool are_their_labels(emlio_names classes)
{
    for (size_t i = 0; i < classes.count; i++) {
        int64_t number;
        if (!read_number(classes.items[i], &number) || number != (int64_t)i)
            return false;
    }
    return true;
}

/* EMLIO_EINVAL if the labels of the dataset's classes would be a guess. */
static emlio_status check_classes(const emlio_label_spec *spec, const emlio_manifest *manifest,
                                  emlio_error *err)
{
    emlio_names classes = emlio_strvec_view(&manifest->classes);
    if (spec->sorted || classes.count == 0)
        return EMLIO_OK;
    if (emlio_class_folders_check(manifest, err) != EMLIO_OK)
        return EMLIO_EINVAL;
    if (spec->count - (int64_t)classes.count <= EMLIO_MAX(spec->offset, 0) ||
        are_their_labels(classes))
        return EMLIO_OK;
    char names[256];
    emlio_names_summary(classes, names, sizeof names);
    return emlio_fail(err, EMLIO_EINVAL,
                      "Label(classes=%" PRId64
                      ") is for more classes than the %zu that are there (%s), "
                      "and each that is missing would shift the labels after it: list them all by "
                      "name, as in Label(classes=train.classes)",
                      spec->count, classes.count, names);
}

bool emlio_label_number_class(const emlio_manifest *manifest, emlio_value *name)
{
    char text[MAX_TEXT + 1];
    if (name->kind != EMLIO_VALUE_BYTES || name->count != 1 || name->bytes.size > MAX_TEXT)
        return false;
    snprintf(text, sizeof text, "%.*s", (int)name->bytes.size, (const char *)name->bytes.data);
    ptrdiff_t number = emlio_names_search(emlio_strvec_view(&manifest->classes), text);
    if (number >= 0)
        *name = (emlio_value){EMLIO_VALUE_INTS, 1, .number = number};
    return number >= 0;
}

static emlio_status label_of_folder(const emlio_label_spec *spec, const emlio_shard *folder,
                                    int64_t *label, emlio_error *err)
{
    const named_class *found = look_up(spec, folder->name);
    if (spec->sorted && !found)
        return emlio_fail(err, EMLIO_EINVAL, "the class folder '%s' is not among the classes given",
                          folder->name);
    if (shift(spec, found ? found->number : folder->label, label, EMLIO_EINVAL, err) == EMLIO_OK)
        return EMLIO_OK;
    emlio_error_prefix(err, "the class folder '%s'", folder->name);
    return EMLIO_EINVAL;
}

/* A name among the classes, or else a decimal number; blanks around either are ignored. */
static emlio_status read_text(const emlio_label_spec *spec, emlio_span bytes, int64_t *number,
                              emlio_error *err)
{
    static const char blanks[] = " \t\r\n";
    char buffer[MAX_TEXT + 1];
    snprintf(buffer, sizeof buffer, "%.*s", (int)bytes.size, (const char *)bytes.data);
    bool whole = strlen(buffer) == bytes.size;
    char *text = buffer + (strncmp(buffer, EMLIO_UTF8_BOM, 3) == 0 ? 3 : 0);
    text += strspn(text, blanks);
    for (size_t end = strlen(text); end > 0 && strchr(blanks, text[end - 1]); end--)
        text[end - 1] = '\0';

    const named_class *found = look_up(spec, text);
    if (found)
        *number = found->number;
    if (whole && (found || (!spec->numerals && read_number(text, number))))
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EDATA, "the label '%.40s' is not %s", text,
                      spec->sorted ? "among the classes given"
                                   : "a whole number; for names, give Label(classes=[...])");
}

emlio_status emlio_label_of_value(const emlio_label_spec *spec, const emlio_value *value,
                                  int64_t *label, emlio_error *err)
{
    if (value->kind == EMLIO_VALUE_FLOATS)
        return emlio_fail(err, EMLIO_EDATA, "the label is a float, not a whole number");
    if (value->count != 1)
        return emlio_fail(err, EMLIO_EDATA, "the label has %" PRIu64 " values, not one",
                          value->count);
    int64_t stored = value->number;
    if (value->kind == EMLIO_VALUE_BYTES && read_text(spec, value->bytes, &stored, err) != EMLIO_OK)
        return EMLIO_EDATA;
    return shift(spec, stored, label, EMLIO_EDATA, err);
}

static emlio_status read_default(const char *key, const char *text, void *field, emlio_error *err)
{
    label_field *self = field;
    self->base.optional = true;
    return emlio_parse_int(key, text, INT64_MIN, INT64_MAX, &self->fallback, err);
}

#define AT(member) EMLIO_OPTION_AT(label_field, spec.member)
static const emlio_option label_options[] = {
    {"offset", EMLIO_OPTION_INT, AT(offset), .min = INT64_MIN, .max = INT64_MAX},
    {"classes", EMLIO_OPTION_INT, AT(count), .min = 1, .max = INT64_MAX},
    {"class", EMLIO_OPTION_TEXTS, AT(names)},
    {"default", EMLIO_OPTION_CUSTOM, .parse = read_default},
    {0}};

static emlio_status parse_label(emlio_bound_field *field, const char *const *options,
                                emlio_error *err)
{
    emlio_status rc = emlio_options_read(label_options, options, field, err);
    return rc == EMLIO_OK ? emlio_label_spec_index(&((label_field *)field)->spec, err) : rc;
}

/* The name "label" also stands for a sample's class folder, whether or not it has been packed. */
static emlio_status bind_classes(label_field *self, emlio_error *err)
{
    emlio_batch_schema *schema = self->base.schema;
    const emlio_manifest *manifest = schema->manifest;
    bool packed = emlio_batch_schema_lists(schema, EMLIO_PACKED_CLASS);
    self->by_class = packed && (self->spec.sorted || manifest->classes.count > 0);
    if (self->by_class && !emlio_strvec_add(&schema->stored_names, EMLIO_PACKED_CLASS))
        return emlio_fail_memory(err);
    if (self->by_class || emlio_batch_schema_lists(schema, "label"))
        return check_classes(&self->spec, manifest, err);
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

static emlio_status bind_label(emlio_bound_field *field, emlio_error *err)
{
    emlio_batch_schema *schema = field->schema;
    label_field *self = (label_field *)field;
    emlio_status rc = strcmp(field->name, "label") == 0 ? bind_classes(self, err) : EMLIO_OK;
    if (rc == EMLIO_OK)
        rc = emlio_field_select(field, self->by_class, err);
    for (size_t i = 0; i < schema->manifest->shard_count && rc == EMLIO_OK; i++) {
        const emlio_shard *shard = &schema->manifest->shards[i];
        if (shard->format->is_class && shard->count > 0)
            rc = label_of_folder(&self->spec, shard, &(int64_t){0}, err);
    }
    return rc;
}

static emlio_status find_label(const label_field *self, emlio_sample_ctx *ctx, emlio_value *value,
                               emlio_error *err)
{
    emlio_status rc = EMLIO_END;
    if (self->by_class)
        rc = emlio_ctx_find(ctx, EMLIO_PACKED_CLASS, true, value, err);
    if (rc == EMLIO_OK && !self->spec.sorted)
        emlio_label_number_class(ctx->schema->manifest, value);
    if (rc == EMLIO_END)
        rc = emlio_ctx_value(ctx, value, err);
    if (rc != EMLIO_OK || value->kind != EMLIO_VALUE_JSON)
        return rc;
    /* A JSON label is a whole number, or text like a stored one. */
    emlio_value json = *value;
    bool is_number = emlio_json_whole(json.bytes, &value->number);
    value->kind = is_number ? EMLIO_VALUE_INTS : EMLIO_VALUE_BYTES;
    if (!emlio_json_is_string(json.bytes))
        return EMLIO_OK;
    return emlio_ctx_bytes(ctx, self->base.name, &json, &value->bytes, err);
}

static emlio_status read_label(const label_field *self, emlio_sample_ctx *ctx, int64_t *label,
                               emlio_error *err)
{
    if (ctx->shard->format->is_class)
        return label_of_folder(&self->spec, ctx->shard, label, err);
    emlio_value value;
    emlio_status rc = find_label(self, ctx, &value, err);
    if (rc == EMLIO_END || (rc == EMLIO_OK && ctx->field->optional && value.count == 0)) {
        *label = self->fallback;
        return EMLIO_OK;
    }
    return rc == EMLIO_OK ? emlio_label_of_value(&self->spec, &value, label, err) : rc;
}

/* `status` is EMLIO_EDATA for a label that a sample stores. */
static emlio_status check_one_hot(const label_field *self, int64_t label, emlio_status status,
                                  emlio_error *err)
{
    int64_t classes = self->one_hot.classes;
    if (label >= 0 && label < classes)
        return EMLIO_OK;
    bool may_start_at_one = status == EMLIO_EDATA && label == classes && self->spec.offset == 0;
    return emlio_fail(
        err, status, "the label %" PRId64 " is outside the %" PRId64 " classes of MixUpCutMix%s",
        label, classes, may_start_at_one ? "; if labels start at 1, use Label(offset=-1)" : "");
}

static emlio_status check_class_folders(const label_field *self, emlio_error *err)
{
    const emlio_manifest *manifest = self->base.schema->manifest;
    int64_t highest = 0;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const emlio_shard *shard = &manifest->shards[i];
        int64_t label = 0;
        if (!shard->format->is_class || shard->count == 0 ||
            label_of_folder(&self->spec, shard, &label, err) != EMLIO_OK)
            continue;
        if (label < 0) {
            check_one_hot(self, label, EMLIO_EINVAL, err);
            emlio_error_prefix(err, "the class folder '%s'", shard->name);
            return EMLIO_EINVAL;
        }
        highest = EMLIO_MAX(highest, label);
    }
    if (highest < self->one_hot.classes)
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_EINVAL,
                      "the class folders have labels up to %" PRId64
                      ", but MixUpCutMix has only %" PRId64 " classes: pass classes=%" PRIu64,
                      highest, self->one_hot.classes, (uint64_t)highest + 1);
}

emlio_status emlio_label_make_one_hot(emlio_bound_field *field, int64_t classes, double smoothing,
                                      emlio_error *err)
{
    label_field *self = (label_field *)field;
    double off = smoothing / (double)classes;
    self->one_hot.classes = classes;
    self->one_hot.on = (float)(1 - smoothing + off);
    self->one_hot.off = (float)off;
    field->column = (emlio_column_spec){EMLIO_COLUMN_DENSE, EMLIO_FLOAT32, 1, {classes}};
    if (self->spec.count > classes)
        return emlio_fail(err, EMLIO_EINVAL,
                          "Label has %" PRId64 " classes, but MixUpCutMix has only %" PRId64,
                          self->spec.count, classes);
    if (field->optional && check_one_hot(self, self->fallback, EMLIO_EINVAL, err) != EMLIO_OK) {
        emlio_error_prefix(err, "Label's default");
        return EMLIO_EINVAL;
    }
    return check_class_folders(self, err);
}

static emlio_status fill_label(emlio_sample_ctx *ctx, emlio_error *err)
{
    const label_field *self = (const label_field *)ctx->field;
    if (self->one_hot.classes == 0)
        return read_label(self, ctx, emlio_ctx_slot(ctx), err);
    int64_t label = 0;
    emlio_status rc = read_label(self, ctx, &label, err);
    if (rc == EMLIO_OK)
        rc = check_one_hot(self, label, EMLIO_EDATA, err);
    if (rc != EMLIO_OK)
        return rc;
    float *row = emlio_ctx_slot(ctx), off = self->one_hot.off;
    for (int64_t i = 0; i < self->one_hot.classes; i++)
        row[i] = off;
    row[label] = self->one_hot.on;
    return EMLIO_OK;
}

static void clear_label(emlio_bound_field *field)
{
    emlio_label_spec_clear(&((label_field *)field)->spec);
}

const emlio_field_type emlio_field_type_label = {
    .kind = "label",
    .default_name = "label",
    .size = sizeof(label_field),
    .column = {EMLIO_COLUMN_DENSE, .dtype = EMLIO_INT64},
    .reads_label = true,
    .parse = parse_label,
    .bind = bind_label,
    .fill = fill_label,
    .clear = clear_label,
};
