/* One READ on its way through a daemon: parsed, answered by the source, then written out. */
#ifndef EMLIO_SERVER_READ_REPLY_H
#define EMLIO_SERVER_READ_REPLY_H

#include "rpc/channel.h"
#include "server/cpu_meter.h"
#include "source/source.h"
#include "wire/read_msg.h"

typedef struct emlio_reply {
    emlio_request request;
    emlio_selection selection;
    emlio_strvec fields;
    emlio_bytes crops;
    uint32_t id;
    uint64_t bytes;       /* of its payloads: estimated, then exact */
    emlio_error *failure; /* the source's, if it failed and there was memory to say why */
    bool failed;

    emlio_bytes header;  /* empty until it begins to go out */
    uint32_t next_piece; /* the header is piece 0, and item i is piece i + 1 */
    size_t piece_sent;
} emlio_reply;

/* Fills a zeroed reply, except for `request.complete`. It will stop after the sample that brings it
 * to `enough_bytes`. Clear it afterwards, on failure too. */
emlio_status emlio_reply_parse(emlio_reply *reply, emlio_span body, const emlio_manifest *manifest,
                               uint64_t enough_bytes, emlio_error *err);
void emlio_reply_clear(emlio_reply *reply);

/* Once it is answered: sets `bytes`, and returns how many of them are held in memory. */
uint64_t emlio_reply_measure(emlio_reply *reply);

emlio_status emlio_reply_begin(emlio_reply *reply, int64_t storage_wait, emlio_cpu_meter *cpu_meter,
                               emlio_error *err);

/* Writes until all has gone or the socket is full. */
emlio_status emlio_reply_send(emlio_reply *reply, emlio_channel *channel, emlio_error *err);

static inline bool emlio_reply_sent(const emlio_reply *reply)
{
    return reply->next_piece > reply->request.answered;
}

#endif
