/* Walks a tf.train.Example or SequenceExample in place, in any encoding that protobuf allows. */
#ifndef EMLIO_FORMAT_EXAMPLE_H
#define EMLIO_FORMAT_EXAMPLE_H

#include "format/npy.h"

typedef struct emlio_example {
    emlio_span message, features; /* what is still to be walked */
    bool sequence;                /* `features` are feature lists */
    bool malformed;
} emlio_example;

typedef struct emlio_feature {
    emlio_span name;
    emlio_span entry; /* the whole map entry */
    bool sequence;    /* a feature list, which has a feature for each step */
} emlio_feature;

/* The first numbers are those of Feature's fields. */
typedef enum emlio_value_kind {
    EMLIO_VALUE_NONE = 0,
    EMLIO_VALUE_BYTES = 1,
    EMLIO_VALUE_FLOATS = 2,
    EMLIO_VALUE_INTS = 3,
    EMLIO_VALUE_JSON, /* one value of a line, as it is written there */
} emlio_value_kind;

/* A list of `count` values, and the last of them. */
typedef struct emlio_value {
    emlio_value_kind kind;
    uint64_t count;
    emlio_span bytes;
    int64_t number;
    emlio_feature feature; /* if it comes from one */
} emlio_value;

/* All of a feature's values. All zeros is empty. */
typedef struct emlio_feature_values {
    emlio_bytes values; /* emlio_span[], float[] or int64_t[] */
    emlio_bytes steps;  /* uint64_t[]: how many of them each step of a sequence has */
} emlio_feature_values;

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

/* Of a feature that is not malformed. False if memory runs out. */
bool emlio_feature_read_values(const emlio_feature *feature, emlio_feature_values *contents);
void emlio_feature_values_free(emlio_feature_values *contents);

/* Whether the bytes are exactly a tensor of numbers as tf.io.serialize_tensor writes it. */
bool emlio_tensor_proto_parse(emlio_span bytes, emlio_npy *layout);

/* Appends an entry to a Features message. `values` is one byte string, or packed numbers. */
void emlio_features_add(emlio_bytes *out, emlio_span name, emlio_value_kind kind,
                        emlio_span values);

/* Appends the feature such that `example` stays a valid Example. */
void emlio_example_append(emlio_bytes *example, const emlio_feature *feature);

#endif
