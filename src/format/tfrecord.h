/* TFRecord files: runs of length, masked CRC of the length, payload, masked CRC of the payload. */
#ifndef EMLIO_FORMAT_TFRECORD_H
#define EMLIO_FORMAT_TFRECORD_H

#include "format/buffered_reader.h"
#include "format/index.h"

enum {
    EMLIO_TFRECORD_HEADER = 12,
    EMLIO_TFRECORD_FOOTER = 4
};

bool emlio_tfrecord_recognise(emlio_span head);

/* Checks the framing, but not the payloads. Field names come from a sample of the records. */
emlio_status emlio_tfrecord_scan(emlio_reader *reader, emlio_index *index, emlio_error *err);

/* Appends a record with its framing. */
void emlio_tfrecord_append(emlio_bytes *file, emlio_span payload);

#endif
