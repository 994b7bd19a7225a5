/* One field with its options read, before it meets a dataset. */
#ifndef EMLIO_FIELD_FIELD_H
#define EMLIO_FIELD_FIELD_H

#include "field/array_spec.h"
#include "field/label.h"
#include "format/encoding.h"
#include "image/image.h"

typedef enum emlio_field_kind {
    EMLIO_FIELD_IMAGE,
    EMLIO_FIELD_CROP,
    EMLIO_FIELD_SIZE,
    EMLIO_FIELD_LABEL,
    EMLIO_FIELD_BYTES,
    EMLIO_FIELD_RECORD,
    EMLIO_FIELD_INDEX,
    EMLIO_FIELD_KEY,
    EMLIO_FIELD_VALID,
    EMLIO_FIELD_SEED,
    EMLIO_FIELD_ENCODED,
    EMLIO_FIELD_GEOMETRY,
    EMLIO_FIELD_TEXT,
    EMLIO_FIELD_JSON,
    EMLIO_FIELD_ARRAY,
    EMLIO_FIELD_TOKENS,
    EMLIO_FIELD_MASK,
    EMLIO_FIELD_OBJECTS,
    /* For a uint8 image field that a device is to normalise: the samples that have over 8 bits, as
     * floats. Their place in that field is zeros. The others are absent here. */
    EMLIO_FIELD_DEEP,
} emlio_field_kind;

typedef struct emlio_bound_field {
    emlio_field_kind kind;
    char *name;              /* NULL if it reads no stored field */
    emlio_image_spec *image; /* IMAGE, ENCODED */
    emlio_image_spec *deep;  /* DEEP */
    uint32_t view;           /* IMAGE, ENCODED: its place among the fields of these two kinds */
    int64_t of;              /* CROP, GEOMETRY, MASK, OBJECTS, DEEP: its image's place among all */
    bool exif;               /* IMAGE, ENCODED, SIZE */
    emlio_label_spec *label; /* LABEL, OBJECTS */
    emlio_array_spec array;  /* ARRAY, TOKENS */
    int64_t fill;            /* MASK: for padding. LABEL: for a sample that has none. */
    emlio_bytes colours;     /* MASK: uint32_t[], with red in the lowest byte */
    bool by_class;           /* a label that goes by the name of a packed sample's class */
    bool optional;           /* a sample may lack it */
    bool many;               /* BYTES, TEXT, ARRAY: a group for each sample */
    bool whole_line;         /* JSON that was given no name */
} emlio_bound_field;

/* By kind, and ending in NULL. */
extern const char *const emlio_field_kinds[];

/* Fills a zeroed field. Clear it afterwards, on failure too. */
emlio_status emlio_field_compile(const emlio_field *given, emlio_bound_field *field,
                                 emlio_error *err);
void emlio_field_clear(emlio_bound_field *field);

/* Whether it gives arrays of one shape, as one array. */
static inline bool emlio_bound_field_is_stacked(const emlio_bound_field *field)
{
    return field->array.has_shape && !field->array.is_open && !field->many;
}

#endif
