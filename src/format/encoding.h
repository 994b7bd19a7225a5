/* Sample encodings: how a payload is laid out, whichever container it was read from. A shard's
 * encoding, and the few traits of its format, are all that a client knows of how it is stored. */
#ifndef EMLIO_FORMAT_ENCODING_H
#define EMLIO_FORMAT_ENCODING_H

#include "base/dtype.h"
#include "base/strvec.h"
#include "format/example.h"

#define EMLIO_TOKENS_FIELD "tokens"

enum {
    EMLIO_MAX_FIELDS = 256,
    EMLIO_MAX_FIELD_NAME = 255,
    EMLIO_MAX_WINDOW = 1 << 26
};

/* A token file's samples are windows of `length` tokens, one starting every `stride`. Either is 0
 * while it has not been chosen. */
typedef struct emlio_windows {
    uint32_t length, stride;
} emlio_windows;

typedef struct emlio_tokens {
    uint64_t count;    /* in the file */
    emlio_dtype dtype; /* an integer type, stored little-endian */
    emlio_windows windows;
    uint64_t row; /* the length of an array's rows, if it has several; otherwise 0 */
} emlio_tokens;

/* `own`, with whatever `chosen` sets. A new length brings its own default stride. */
static inline emlio_windows emlio_windows_choose(emlio_windows own, emlio_windows chosen)
{
    if (chosen.length > 0)
        own = (emlio_windows){chosen.length, chosen.length};
    own.stride = chosen.stride > 0 ? chosen.stride : own.stride;
    return own;
}

/* What a reader wants of each sample. */
typedef struct emlio_selection {
    emlio_names names;     /* at most EMLIO_MAX_FIELDS */
    bool whole;            /* records as stored, not cut down to the named features */
    emlio_windows windows; /* of token files, where they are not to be the dataset's own */
    /* Empty, or a request as in image/crop_request.h. Samples then have their draw keys. */
    emlio_span crops;
} emlio_selection;

typedef struct emlio_encoding {
    const char *unit;  /* what messages call one sample */
    bool is_record;    /* the payload means something as a whole, so Record() can give it */
    bool is_json;      /* it is one JSON value, and its position is a line's number */
    bool is_window;    /* it is a run of tokens, whose type and length the shard states */
    bool has_features; /* its fields are typed lists, which may be those of format/packed.h */
    bool has_members;  /* it has a key, and only those fields that were selected, even if `whole` */

    /* A member, or a window of tokens, counts as a list of one byte string. EMLIO_END, with no
     * message, if the sample has no such field. */
    emlio_status (*find)(emlio_span payload, const char *name, emlio_value *value,
                         emlio_error *err);
    void (*list_names)(emlio_span payload, emlio_strvec *names);
    /* Appends the payload less a field that was found in it. NULL if no field can be an image. */
    void (*remove)(emlio_span payload, const emlio_value *field, emlio_bytes *out);
    /* Cuts a record down to the selected fields, in place, and returns its new size. One that lacks
     * a field stays whole, so that the reader's error can list what it has. May be NULL. */
    size_t (*narrow)(const emlio_selection *selection, uint8_t *payload, size_t size);
} emlio_encoding;

extern const emlio_encoding emlio_encoding_example, emlio_encoding_members, emlio_encoding_json,
    emlio_encoding_window;

/* What a daemon or a push sender tells of a shard, as one number. The list is closed, because a
 * client refuses an unknown number. A new container presents itself as one of these. */
typedef struct emlio_format {
    unsigned number;
    const char *name;
    const emlio_encoding *encoding;
    bool has_crcs;        /* the index has each payload's CRC, and the fingerprint covers those */
    bool file_per_sample; /* the shard is a folder, and a sample is one or more files in it */
    bool is_class;        /* the folder's name is its samples' label */
    bool has_boxes;       /* an annotation file lists the samples, and gives each its boxes */
} emlio_format;

extern const emlio_format emlio_format_tfrecord, emlio_format_tar, emlio_format_folder,
    emlio_format_jsonl, emlio_format_tokens, emlio_format_files, emlio_format_coco;

/* NULL if no format has that number. */
const emlio_format *emlio_format_of(uint64_t number);

/* How well a stored name answers `wanted`: 0 if they are equal, more for each less usual spelling,
 * and EMLIO_NO_MATCH if it is another field. */
#define EMLIO_NO_MATCH INT32_MAX
int emlio_field_match(const char *wanted, emlio_span stored);
bool emlio_field_exists(const char *wanted, emlio_names stored);

/* These two return EMLIO_EDATA. The first lists the fields that there are. */
emlio_status emlio_payload_fail_missing(const emlio_encoding *encoding, emlio_span payload,
                                        const char *name, emlio_error *err);
emlio_status emlio_payload_fail_line(size_t fault, emlio_error *err);

/* The sample's own name; empty unless it has members. */
emlio_span emlio_payload_key(const emlio_encoding *encoding, emlio_span payload);

static inline bool emlio_encoding_has_images(const emlio_encoding *encoding)
{
    return encoding->remove != NULL;
}

/* JSON's null, or a feature with no type, which is how TensorFlow's writers leave a value out. */
static inline bool emlio_value_is_null(const emlio_value *value)
{
    return value->kind == EMLIO_VALUE_JSON
               ? value->bytes.data[0] == 'n'
               : value->kind == EMLIO_VALUE_NONE && !value->feature.sequence;
}

#endif
