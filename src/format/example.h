/* Walks a tf.train.Example in place, in any encoding that protobuf allows. */
#ifndef EMLIO_FORMAT_EXAMPLE_H
#define EMLIO_FORMAT_EXAMPLE_H

#include "base/bytes.h"

typedef struct emlio_example {
    emlio_span message, features; /* what is still to be walked */
    bool malformed;
} emlio_example;

typedef struct emlio_feature {
    emlio_span name;
    emlio_span entry; /* the whole map entry */
} emlio_feature;

/* The numbers are those of Feature's fields. */
typedef enum emlio_value_kind {
    EMLIO_VALUE_NONE = 0,
    EMLIO_VALUE_BYTES = 1,
    EMLIO_VALUE_FLOATS = 2,
    EMLIO_VALUE_INTS = 3,
} emlio_value_kind;

/* A list of `count` values, and the last of them. */
typedef struct emlio_value {
    emlio_value_kind kind;
    uint64_t count;
    emlio_span bytes;
    int64_t number;
} emlio_value;

static inline emlio_example emlio_example_begin(emlio_span payload)
{
    return (emlio_example){.message = payload};
}

/* False at the end, or with `malformed` set. Of two features with one name, the later counts. */
bool emlio_example_next(emlio_example *walk, emlio_feature *feature);

/* Whether a walk would reach the end. */
bool emlio_example_valid(emlio_span payload);

/* False if the feature is malformed. */
bool emlio_feature_value(const emlio_feature *feature, emlio_value *value);

/* Appends the feature such that `example` stays a valid Example. */
void emlio_example_append(emlio_bytes *example, const emlio_feature *feature);

#endif
