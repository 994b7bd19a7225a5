/* TFRecord files: runs of length, masked CRC of the length, payload, masked CRC of the payload. */
#ifndef EMLIO_FORMAT_TFRECORD_H
#define EMLIO_FORMAT_TFRECORD_H

#include "base/bytes.h"

enum {
    EMLIO_TFRECORD_HEADER = 12,
    EMLIO_TFRECORD_FOOTER = 4
};

/* Appends a record with its framing. */
void emlio_tfrecord_append(emlio_bytes *file, emlio_span payload);

#endif
