/* Finding fields by name, whatever a sample's format. */
#ifndef EMLIO_FORMAT_ENCODING_H
#define EMLIO_FORMAT_ENCODING_H

#include "format/example.h"
#include "format/members.h"

enum {
    EMLIO_MAX_FIELDS = 256,
    EMLIO_MAX_FIELD_NAME = 255
};

/* What a reader wants of each sample. */
typedef struct emlio_selection {
    emlio_names names;     /* at most EMLIO_MAX_FIELDS */
    bool whole;            /* TFRecords as stored, not cut down to the named features */
    emlio_windows windows; /* of token files, where they are not to be the dataset's own */
    emlio_span
        crops; /* empty, or a wish as in image/crop_request.h; items then have their draw keys */
} emlio_selection;

/* Whether `wanted`, or one of its usual spellings, is among the stored names. */
bool emlio_field_exists(const char *wanted, emlio_names stored);

/* Sets flags[i], unless `flags` is NULL, to whether member i is selected. Returns the total size
 * of those that are. */
uint64_t emlio_select_members(const emlio_selection *selection, emlio_members members,
                              uint8_t *flags);

/* Cuts an Example down to the selected features, in place, and returns its new size. One that
 * lacks a feature stays whole, so that the reader's error can list what it has. */
size_t emlio_select_features(const emlio_selection *selection, uint8_t *payload, size_t size);

/* A member, or a window of tokens, counts as a list of one byte string. EMLIO_END, with no message,
 * if the sample has no such field. */
emlio_status emlio_payload_find(emlio_format format, emlio_span payload, const char *name,
                                emlio_value *value, emlio_error *err);

/* These two return EMLIO_EDATA. The first lists the fields that there are. */
emlio_status emlio_payload_fail_missing(emlio_format format, emlio_span payload, const char *name,
                                        emlio_error *err);
emlio_status emlio_payload_fail_line(size_t fault, emlio_error *err);

/* JSON's null, or a feature with no type, which is how TensorFlow's writers leave a value out. */
static inline bool emlio_value_is_null(const emlio_value *value)
{
    return value->kind == EMLIO_VALUE_JSON
               ? value->bytes.data[0] == 'n'
               : value->kind == EMLIO_VALUE_NONE && !value->feature.sequence;
}

/* Appends a payload less a field that was found in it. */
void emlio_payload_without(emlio_format format, emlio_span payload, const emlio_value *field,
                           emlio_bytes *out);

/* The sample's own name; empty unless it has members. */
emlio_span emlio_payload_key(emlio_format format, emlio_span payload);

#endif
