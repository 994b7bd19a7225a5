#include "field/label.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/options.h"
#include "base/unicode.h"
#include "dataset/class_folders.h"

enum {
    LONGEST_TEXT = 255
};

typedef struct named_class {
    const char *name;
    int64_t number;
} named_class;

struct emlio_label_spec {
    int64_t offset;
    int64_t count; /* 0 if labels are not checked */
    emlio_strvec names;
    named_class *sorted; /* NULL without names */
    bool numerals;       /* some name is a number, so other numbers cannot be taken for places */
};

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

static emlio_status sort_classes(emlio_label_spec *spec, emlio_error *err)
{
    size_t count = spec->names.count;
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

emlio_status emlio_label_spec_new(const char *const *options, emlio_label_spec **out,
                                  emlio_error *err)
{
    emlio_label_spec *spec = calloc(1, sizeof *spec);
    if (!spec)
        return emlio_fail_memory(err);
    const emlio_option table[] = {
        {"offset", EMLIO_OPTION_INT, &spec->offset, .min = INT64_MIN, .max = INT64_MAX},
        {"classes", EMLIO_OPTION_INT, &spec->count, .min = 1, .max = INT64_MAX},
        {"class", EMLIO_OPTION_TEXTS, .target = &spec->names},
    };
    emlio_status rc = emlio_options_parse(options, table, EMLIO_COUNT(table), err);
    if (rc == EMLIO_OK && spec->names.count > 0)
        rc = sort_classes(spec, err);
    if (rc != EMLIO_OK) {
        emlio_label_spec_free(spec);
        return rc;
    }
    *out = spec;
    return EMLIO_OK;
}

void emlio_label_spec_free(emlio_label_spec *spec)
{
    if (!spec)
        return;
    emlio_strvec_free(&spec->names);
    free(spec->sorted);
    free(spec);
}

bool emlio_label_spec_has_names(const emlio_label_spec *spec)
{
    return spec->sorted != NULL;
}

static const named_class *look_up(const emlio_label_spec *spec, const char *name)
{
    if (!spec->sorted)
        return NULL;
    return bsearch(&(named_class){name, 0}, spec->sorted, spec->names.count, sizeof *spec->sorted,
                   by_name);
}

/* Whether the label, with its offset, is among the classes. */
static bool shift(const emlio_label_spec *spec, int64_t stored, int64_t *label, emlio_status status,
                  emlio_error *err)
{
    if (__builtin_add_overflow(stored, spec->offset, label)) {
        emlio_error_set(err, status, "the label %" PRId64 " overflows with its offset", stored);
        return false;
    }
    if (spec->count == 0 || (*label >= 0 && *label < spec->count))
        return true;
    emlio_error_set(
        err, status,
        "the label %" PRId64 " with offset %" PRId64 " is outside the %" PRId64 " classes%s",
        stored, spec->offset, spec->count,
        *label == spec->count && spec->offset == 0 ? "; if labels start at 1, use offset=-1" : "");
    return false;
}

/* Then a class that is missing at the end shifts none. */
static bool are_their_labels(emlio_names classes)
{
    for (size_t i = 0; i < classes.count; i++) {
        int64_t number;
        if (!read_number(classes.items[i], &number) || number != (int64_t)i)
            return false;
    }
    return true;
}

emlio_status emlio_label_check_classes(const emlio_label_spec *spec, const emlio_manifest *manifest,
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
    char text[LONGEST_TEXT + 1];
    if (name->kind != EMLIO_VALUE_BYTES || name->count != 1 || name->bytes.size > LONGEST_TEXT)
        return false;
    snprintf(text, sizeof text, "%.*s", (int)name->bytes.size, (const char *)name->bytes.data);
    ptrdiff_t number = emlio_names_search(emlio_strvec_view(&manifest->classes), text);
    if (number >= 0)
        *name = (emlio_value){EMLIO_VALUE_INTS, 1, .number = number};
    return number >= 0;
}

emlio_status emlio_label_of_folder(const emlio_label_spec *spec, const emlio_shard *folder,
                                   int64_t *label, emlio_error *err)
{
    const named_class *found = look_up(spec, folder->name);
    if (spec->sorted && !found)
        return emlio_fail(err, EMLIO_EINVAL, "the class folder '%s' is not among the classes given",
                          folder->name);
    if (shift(spec, found ? found->number : folder->label, label, EMLIO_EINVAL, err))
        return EMLIO_OK;
    emlio_error_prefix(err, "the class folder '%s'", folder->name);
    return EMLIO_EINVAL;
}

/* A name among the classes, or else a decimal number; blanks around either are ignored. */
static emlio_status read_text(const emlio_label_spec *spec, emlio_span bytes, int64_t *number,
                              emlio_error *err)
{
    static const char blanks[] = " \t\r\n";
    char buffer[LONGEST_TEXT + 1];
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
    return shift(spec, stored, label, EMLIO_EDATA, err) ? EMLIO_OK : EMLIO_EDATA;
}
