/* Push mode: a sender pushes planned batches to receivers over ZeroMQ (docs/reference/push.md). */
#ifndef EMLIO_PUSH_API_H
#define EMLIO_PUSH_API_H

#include "dataset.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sends rank i's batches to `receivers`[i], a NULL-terminated list of "tcp://HOST:PORT". Returns
 * once each receiver's host has acknowledged them all. `json`, unless NULL, becomes an object of
 * totals. Progress events count batches. */
EMLIO_API emlio_status emlio_push(emlio_dataset *dataset, const char *const *receivers,
                                  size_t batch_size, const char *const *options,
                                  const emlio_watch *watch, char **json, emlio_error *err);

/* One thread at a time. */
typedef struct emlio_receiver emlio_receiver;

typedef struct emlio_receiver_info {
    uint64_t epochs, steps; /* the steps are those of one epoch, from all senders */
    uint64_t batch_size;    /* the largest of the senders' */
    uint32_t rank, world_size;
    emlio_names classes; /* of all senders, in the order of their labels */
} emlio_receiver_info;

/* Listens at once, on "tcp://HOST:PORT". The host may be *; port 0 or * picks one.
 * Beyond loopback it needs a token or allow_anonymous. With neither, only
 * this user and root may send. */
EMLIO_API emlio_status emlio_receiver_open(const char *endpoint, const emlio_field *fields,
                                           size_t field_count, const char *const *options,
                                           emlio_receiver **receiver, emlio_error *err);
EMLIO_API void emlio_receiver_close(emlio_receiver *receiver);
/* With the port that was bound. */
EMLIO_API const char *emlio_receiver_endpoint(const emlio_receiver *receiver);
/* Waits until every sender has begun. `*info` is valid until the receiver is closed. */
EMLIO_API emlio_status emlio_receiver_describe(emlio_receiver *receiver, const emlio_watch *watch,
                                               const emlio_receiver_info **info, emlio_error *err);
/* After each epoch's last batch comes one EMLIO_END; after the last epoch's, EMLIO_ESTATE. A
 * failure consumes nothing. */
EMLIO_API emlio_status emlio_receiver_next(emlio_receiver *receiver, const emlio_watch *watch,
                                           emlio_batch **batch, emlio_error *err);
/* Discards the rest of the epoch, if a batch of it has been delivered or found damaged. */
EMLIO_API void emlio_receiver_end_pass(emlio_receiver *receiver);
/* The present epoch, and the batches that it has delivered. Either may be NULL. */
EMLIO_API void emlio_receiver_position(const emlio_receiver *receiver, uint64_t *epoch,
                                       uint64_t *step);

#ifdef __cplusplus
}
#endif

#endif
