/* What a receiver knows of its senders: their data as one dataset, and whose message is due. The
 * order depends only on what the senders announce, so it is the same on every receiver and in every
 * run. No I/O, and no lock of its own. */
#ifndef EMLIO_PUSH_MERGE_H
#define EMLIO_PUSH_MERGE_H

#include "push/message.h"

typedef struct emlio_merge emlio_merge;

/* One of a sender's connections. */
typedef struct emlio_merge_stream emlio_merge_stream;

/* NULL if memory runs out. */
emlio_merge *emlio_merge_new(size_t senders);
/* Accepts NULL. */
void emlio_merge_free(emlio_merge *merge);

/* Records a connection's next message, and takes its manifest. `*stream` is NULL before the
 * connection's first. A failure means that no epoch can be trusted to be whole. */
emlio_status emlio_merge_add(emlio_merge *merge, emlio_message *message, const char *peer,
                             emlio_merge_stream **stream, emlio_error *err);
/* The connection has ended. Accepts NULL. */
void emlio_merge_hang_up(emlio_merge_stream *stream);

/* These two are NULL until every sender has described its data, and constant from then on. */
const emlio_manifest *emlio_merge_manifest(const emlio_merge *merge);
const emlio_receiver_info *emlio_merge_info(const emlio_merge *merge);

typedef enum emlio_merge_turn {
    EMLIO_MERGE_EARLY,
    EMLIO_MERGE_DUE,
    EMLIO_MERGE_SKIPPED,
} emlio_merge_turn;

emlio_merge_turn emlio_merge_turn_of(const emlio_merge *merge, const emlio_envelope *envelope);

/* Gives the due message's samples their places in the whole dataset, and moves on to the next. The
 * position of `*at` counts the epoch's batches. */
emlio_status emlio_merge_accept(emlio_merge *merge, emlio_message *message, emlio_cursor *at,
                                emlio_error *err);

/* Gives up the epochs before `epoch`. */
void emlio_merge_skip_to(emlio_merge *merge, uint64_t epoch);

/* Says in `err` what is being waited for, and returns whether it may still come. */
bool emlio_merge_awaits(const emlio_merge *merge, emlio_error *err);

#endif
