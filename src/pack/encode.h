/* Turns a sample of any format into a tf.train.Example. The features are a stored format
 * (docs/reference/pack.md). */
#ifndef EMLIO_PACK_ENCODE_H
#define EMLIO_PACK_ENCODE_H

#include "dataset/sample.h"
#include "field/label.h"

/* Scratch memory, kept from one sample to the next. All zeros is a new one. */
typedef struct emlio_pack_encoder {
    bool unlabelled; /* the numbers of class folders would be a guess, so only their names are kept
                      */
    emlio_bytes features, record, list, name, text;
} emlio_pack_encoder;

/* `*record` is valid until the next call, and while the item is. A TFRecord stays as it is. */
emlio_status emlio_pack_encode(emlio_pack_encoder *encoder, const emlio_shard *shard,
                               const emlio_sample *item, emlio_span *record, emlio_error *err);

void emlio_pack_encoder_free(emlio_pack_encoder *encoder);

#endif
