/* Writes messages. Any thread. */
#ifndef EMLIO_PUSH_ENCODE_H
#define EMLIO_PUSH_ENCODE_H

#include "push/message.h"

typedef struct emlio_encoded_message {
    emlio_buffer *buffer; /* yours to release */
    size_t size;
} emlio_encoded_message;

/* Message 0 describes the dataset too. Class folders give labels only if it `has_classes`. */
emlio_status emlio_message_encode(const emlio_envelope *envelope, const emlio_manifest *manifest,
                                  bool has_classes, const emlio_raw_batch *raw,
                                  emlio_buffer_pool *pool, emlio_encoded_message *packed,
                                  emlio_error *err);

/* Says why the envelope's batch, and all after it, will not come. */
emlio_status emlio_message_encode_failure(const emlio_envelope *envelope,
                                          const emlio_error *failure, emlio_buffer_pool *pool,
                                          emlio_encoded_message *packed, emlio_error *err);

#endif
