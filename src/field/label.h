/* The label field: a stored number, a class folder, or a stored name looked up among the classes.
 */
#ifndef EMLIO_FIELD_LABEL_H
#define EMLIO_FIELD_LABEL_H

#include "dataset/manifest.h"
#include "format/example.h"

typedef struct emlio_label_spec emlio_label_spec;

/* Options: offset, and classes (a count) or class (once for each name, in order). */
emlio_status emlio_label_spec_new(const char *const *options, emlio_label_spec **spec,
                                  emlio_error *err);
void emlio_label_spec_free(emlio_label_spec *spec);

bool emlio_label_spec_has_names(const emlio_label_spec *spec);

/* EMLIO_EINVAL if the labels of the dataset's classes would be a guess. */
emlio_status emlio_label_check_classes(const emlio_label_spec *spec, const emlio_manifest *manifest,
                                       emlio_error *err);

/* Turns the name of a packed sample's class into its number among those of the whole dataset, since
 * its record has the number that it had among those packed with it. False if it is no class's. */
bool emlio_label_number_class(const emlio_manifest *manifest, emlio_value *name);

/* A class folder's label. EMLIO_EINVAL if the spec has no room for it. */
emlio_status emlio_label_of_folder(const emlio_label_spec *spec, const emlio_shard *folder,
                                   int64_t *label, emlio_error *err);

emlio_status emlio_label_of_value(const emlio_label_spec *spec, const emlio_value *value,
                                  int64_t *label, emlio_error *err);

#endif
