#include "field/field.h"

#include <stdlib.h>

#include "base/util.h"

/* A row `X(kind)` stands for the emlio_field_type named emlio_field_type_kind. */
/* clang-format off */
#define FIELD_TYPES(X) \
    X(image) X(crop) X(size) X(encoded) X(geometry) X(deep) /* image.c */ \
    X(applied)                                              /* applied.c */ \
    X(paired)                                               /* paired_image.c */ \
    X(erased)                                               /* erased.c */ \
    X(mask)                                                 /* mask.c */ \
    X(objects)                                              /* objects.c */ \
    X(label)                                                /* label.c */ \
    X(mixup)                                                /* mixup.c */ \
    X(bytes) X(record) X(text) X(json)                      /* strings.c */ \
    X(array) X(tokens)                                      /* array.c */ \
    X(index) X(key) X(valid) X(seed)                        /* sample_info.c */
/* clang-format on */

#define DECLARE(kind) extern const emlio_field_type emlio_field_type_##kind;
#define ADDRESS(kind) &emlio_field_type_##kind,
FIELD_TYPES(DECLARE)
static const emlio_field_type *const types[] = {FIELD_TYPES(ADDRESS)};

emlio_status emlio_field_new(const emlio_field *given, emlio_bound_field **field, emlio_error *err)
{
    const char *kinds[EMLIO_COUNT(types) + 1] = {NULL};
    for (size_t i = 0; i < EMLIO_COUNT(types); i++)
        kinds[i] = types[i]->kind;
    int row = 0;
    *field = NULL;
    if (emlio_parse_choice("a field's kind", given->kind ? given->kind : "", kinds, &row, err) !=
        EMLIO_OK)
        return EMLIO_EINVAL;
    return emlio_field_new_of(types[row], given, field, err);
}

emlio_status emlio_field_new_of(const emlio_field_type *type, const emlio_field *given,
                                emlio_bound_field **out, emlio_error *err)
{
    emlio_bound_field *field = *out = calloc(1, EMLIO_MAX(type->size, sizeof *field));
    if (!field)
        return emlio_fail_memory(err);
    *field = (emlio_bound_field){.type = type, .unnamed = !given->name, .column = type->column};
    const char *name = given->name ? given->name : type->default_name;
    if (given->name && !type->default_name)
        return emlio_fail(err, EMLIO_EINVAL, "a %s field takes no name", type->kind);
    if (!given->name && name && !*name)
        return emlio_fail(err, EMLIO_EINVAL, "a %s field needs a name", type->kind);
    if (name && strlen(name) > EMLIO_MAX_FIELD_NAME)
        return emlio_fail(err, EMLIO_EINVAL, "a field's name has at most %d bytes",
                          EMLIO_MAX_FIELD_NAME);
    if (name && !(field->name = strdup(name)))
        return emlio_fail_memory(err);
    if (type->parse)
        return type->parse(field, given->options, err);
    static const emlio_option none[] = {{0}};
    return emlio_options_read(type->options ? type->options : none, given->options, field, err);
}

void emlio_field_free(emlio_bound_field *field)
{
    if (!field)
        return;
    if (field->type->clear)
        field->type->clear(field);
    free(field->name);
    free(field);
}

emlio_status emlio_field_check(const emlio_field *given, emlio_error *err)
{
    emlio_bound_field *field;
    emlio_status rc = emlio_field_new(given, &field, err);
    emlio_field_free(field);
    return rc;
}
