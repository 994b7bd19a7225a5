/* Labels: a stored number, a class folder, or a stored name looked up among the classes. */
#ifndef EMLIO_FIELD_LABEL_H
#define EMLIO_FIELD_LABEL_H

#include "dataset/manifest.h"
#include "field/field.h"
#include "format/example.h"

/* All zeros takes labels as they are stored. */
typedef struct emlio_label_spec {
    int64_t offset;
    int64_t count;              /* of the classes, or 0 if labels are not checked */
    emlio_strvec names;         /* of the classes, if they define the numbering */
    struct named_class *sorted; /* NULL without names */
    bool numerals;              /* some name is a number, so other numbers cannot be labels */
} emlio_label_spec;

/* Call it once the names have been added. Clear the spec afterwards, on failure too. */
emlio_status emlio_label_spec_index(emlio_label_spec *spec, emlio_error *err);
void emlio_label_spec_clear(emlio_label_spec *spec);

/* Turns the name of a packed sample's class into its number among those of the whole dataset, since
 * its record has the number that it had among those packed with it. False if it is no class's. */
bool emlio_label_number_class(const emlio_manifest *manifest, emlio_value *name);

emlio_status emlio_label_of_value(const emlio_label_spec *spec, const emlio_value *value,
                                  int64_t *label, emlio_error *err);

/* Makes a bound label field give float32 rows of `classes`, with label smoothing. */
emlio_status emlio_label_make_one_hot(emlio_bound_field *field, int64_t classes, double smoothing,
                                      emlio_error *err);

#endif
