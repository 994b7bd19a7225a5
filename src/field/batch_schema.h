/* A list of fields, bound to a dataset: what to fetch, and what to make of it. Once made it is
 * constant. */
#ifndef EMLIO_FIELD_BATCH_SCHEMA_H
#define EMLIO_FIELD_BATCH_SCHEMA_H

#include "dataset/manifest.h"
#include "dataset/sample.h"
#include "field/field.h"

typedef enum emlio_verification {
    EMLIO_VERIFY_NOTHING,
    EMLIO_VERIFY_LINES,    /* that each line is JSON */
    EMLIO_VERIFY_CONTENTS, /* also that images, masks, JSON and arrays decode */
} emlio_verification;

struct emlio_batch_schema {
    const emlio_manifest *manifest;
    emlio_selection selection;
    emlio_strvec stored_names;
    emlio_verification verification;
    bool has_examples, has_lines;   /* some shards hold these */
    bool packed_lines, packed_keys; /* some records have these (format/packed.h) */

    /* If `may_crop`, a field may ask the source for only a part of the value named `cropped`. Its
     * `unwrap` turns the payload of such a sample into an ordinary one without that value, and
     * gives the size of the whole. That returns false if the payload is malformed. */
    bool may_crop;
    const char *cropped;
    emlio_bytes crop_request; /* the selection's */
    bool (*unwrap)(emlio_span *payload, uint32_t *whole_size);

    uint32_t repeats;         /* how many copies are made of each sample, from 1 */
    emlio_bound_field *mixup; /* the field of that kind, or NULL */

    size_t count;
    emlio_bound_field *fields[EMLIO_MAX_FIELDS];
    const emlio_bound_field *fill_order[EMLIO_MAX_FIELDS]; /* each leader, then its followers */
};

emlio_status emlio_batch_schema_new(const emlio_field *fields, size_t count,
                                    const emlio_manifest *manifest, bool may_crop,
                                    emlio_batch_schema **schema, emlio_error *err);

/* For a loader that repeats its samples. Call it before any other use. */
emlio_status emlio_batch_schema_set_repeats(emlio_batch_schema *schema, uint32_t repeats,
                                            emlio_error *err);

/* Fetches all of each sample, for a caller that wants the samples themselves. */
emlio_status emlio_batch_schema_of_everything(const emlio_manifest *manifest,
                                              emlio_verification verification,
                                              emlio_batch_schema **schema, emlio_error *err);

/* Accepts NULL. */
void emlio_batch_schema_free(emlio_batch_schema *schema);

/* A batch with room for `size` samples, or NULL. */
emlio_batch *emlio_batch_schema_allocate(const emlio_batch_schema *schema, size_t size,
                                         emlio_buffer_pool *pool);

/* How much smaller these samples came than they are stored, by a field's request. */
uint64_t emlio_batch_schema_bytes_saved(const emlio_batch_schema *schema,
                                        const emlio_sample *samples, size_t count);

/* For a type's `bind`: whether the dataset lists a stored name, in one of its spellings. */
bool emlio_batch_schema_lists(const emlio_batch_schema *schema, const char *name);

/* For a type's `bind`: fetches the field's stored value, if it has a name. The dataset must list
 * that, unless the field has `found_elsewhere` what it needs. */
emlio_status emlio_field_select(const emlio_bound_field *field, bool found_elsewhere,
                                emlio_error *err);

#endif
