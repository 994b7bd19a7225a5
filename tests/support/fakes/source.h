/* A source whose samples are made up in memory, and whose answers a test can hold back, reorder and
 * fail; and a request whose completion a test can wait for. Any thread.
 *
 * The shards are JSON Lines. A sample is {"shard":S,"record":R}, with spaces up to its size. */
#ifndef EMLIO_TEST_FAKES_SOURCE_H
#define EMLIO_TEST_FAKES_SOURCE_H

#include "source/source.h"
#include "support/fakes/gate.h"

typedef struct fake_source fake_source;

/* Zeros stand for the defaults. */
typedef struct fake_source_setup {
    const char *name;      /* "fake"; borrowed */
    uint32_t shards;       /* 1 */
    uint32_t first_shard;  /* S of its first shard, for a source that has part of a dataset */
    uint32_t records;      /* 100 in each shard */
    uint32_t sample_bytes; /* 64, which is also the least */
} fake_source_setup;

typedef struct fake_source_counts {
    uint64_t requests, samples; /* submitted */
    uint64_t completed, canceled;
} fake_source_counts;

/* It answers at once and in order, until it is told to hold. */
fake_source *fake_source_new(fake_source_setup setup);

/* emlio_source_free on this frees the fake. */
emlio_source *fake_source_base(fake_source *fake);

/* Requests that are submitted from now on wait for one of the next three, or to be canceled. */
void fake_source_hold(fake_source *fake);

/* Requests are numbered from 0, as they are submitted. These wait for the request to come, and
 * then until its `complete` has returned. */
void fake_source_answer(fake_source *fake, uint64_t number);
void fake_source_fail(fake_source *fake, uint64_t number, emlio_status status);

/* Answers all that are held, and holds no more. */
void fake_source_resume(fake_source *fake);

/* Waits for a request that will be held. It stays valid until it is answered or canceled. */
const emlio_request *fake_source_await(fake_source *fake, uint64_t number);

/* Waits until the `complete` of so many requests has returned. */
void fake_source_await_completed(fake_source *fake, uint64_t count);

/* From now on this sample is answered as damaged. `shard` is its place in this source. */
void fake_source_damage(fake_source *fake, uint32_t shard, uint32_t record);

/* What it reports from now on, with the samples that it has answered added to `progress`. */
void fake_source_set_health(fake_source *fake, emlio_source_health health);

fake_source_counts fake_source_count(fake_source *fake);

/* Whether a sample is in memory, has the right CRC, and is that record of shard S. */
bool fake_sample_is(const emlio_sample *sample, uint32_t shard, uint32_t record);

/* A request for whole samples, which may go to any source. */
typedef struct fake_request {
    emlio_request base;
    fake_gate completions;
    emlio_error failure; /* its status is EMLIO_OK on success */
} fake_request;

/* For `count` records of one shard, from `record` on. Adjust `base`, then submit that. */
fake_request *fake_request_new(uint32_t shard, uint32_t record, uint32_t count);
bool fake_request_is_complete(fake_request *request);
emlio_status fake_request_wait(fake_request *request);
/* Releases its samples too. It must have completed exactly once. */
void fake_request_free(fake_request *request);

#endif
