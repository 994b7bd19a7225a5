/* One sample on its way from a shard to a batch. */
#ifndef EMLIO_DATASET_SAMPLE_H
#define EMLIO_DATASET_SAMPLE_H

#include "base/buffer_pool.h"
#include "base/bytes.h"

/* As `fd_offset`: `fd` is a pipe, in which the payload follows that of the sample before. */
#define EMLIO_IN_PIPE UINT64_MAX

/* The payload of a valid sample is a TFRecord's, a line without its ending, a window of tokens as
 * stored, or is laid out as in format/members.h. That of a damaged one is its key, a NUL and the
 * reason. */
typedef struct emlio_sample {
    uint32_t shard, record; /* what is asked for; the rest is the answer */
    uint64_t offset;        /* in its file, for messages; of a line, its number from 1 */
    uint32_t size, crc;     /* of the payload */
    uint8_t *data;          /* NULL if the payload is `size` bytes of `fd` at `fd_offset` */
    emlio_buffer *buffer;   /* a reference that keeps `data` alive */
    uint64_t fd_offset;
    int fd;
    bool damaged;
    bool spliced;      /* the payload is then laid out as in image/crop_request.h */
    uint64_t draw_key; /* also asked for, if the selection has crops */
    /* If its bytes have passed checksums that EMLIO built, its shard's digest of those; else 0. */
    uint64_t checksum;
} emlio_sample;

static inline emlio_span emlio_sample_payload(const emlio_sample *sample)
{
    return (emlio_span){sample->data, sample->size};
}

/* Fills in the answer, and retains its buffer. What was asked for stays. */
static inline void emlio_sample_answer(emlio_sample *sample, emlio_sample answer)
{
    answer.shard = sample->shard;
    answer.record = sample->record;
    answer.draw_key = sample->draw_key;
    emlio_buffer_retain(answer.buffer);
    *sample = answer;
}

static inline void emlio_samples_release(emlio_sample *items, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        emlio_buffer_release(items[i].buffer);
        items[i].buffer = NULL;
    }
}

#endif
