/* A list of fields, checked against a dataset: what to fetch, and what to make of it. Constant. */
#ifndef EMLIO_FIELD_BATCH_SCHEMA_H
#define EMLIO_FIELD_BATCH_SCHEMA_H

#include "field/field.h"

typedef struct emlio_batch_schema {
    const emlio_manifest *manifest;
    emlio_selection selection;
    emlio_strvec stored_names;
    emlio_bytes crops;   /* the selection's */
    const char *cropped; /* the field that they are of, or NULL */
    bool decodes;
    bool inspects;                  /* each sample as a whole, beyond its fields */
    emlio_image_spec *whole_image;  /* if not NULL, inspection decodes */
    bool packed_lines, packed_keys; /* some records have these (format/packed.h) */
    size_t count;
    emlio_bound_field fields[];
} emlio_batch_schema;

emlio_status emlio_batch_schema_new(const emlio_field *fields, size_t count,
                                    const emlio_manifest *manifest, emlio_batch_schema **schema,
                                    emlio_error *err);

/* Asks for only the parts of an image that are looked at, if nothing needs the whole file. `fields`
 * are those that the schema was made of. */
emlio_status emlio_batch_schema_crop(emlio_batch_schema *schema, const emlio_field *fields,
                                     emlio_error *err);

/* Has no fields, but fetches all of each sample. */
emlio_status emlio_batch_schema_of_everything(const emlio_manifest *manifest,
                                              emlio_batch_schema **schema, emlio_error *err);

void emlio_batch_schema_free(emlio_batch_schema *schema);

#endif
