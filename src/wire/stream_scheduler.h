/* Decides which stream carries which request, how many streams there are, and when to ask again or
 * reconnect. It does no I/O and reads no clock: events go in and actions come out. One thread. */
#ifndef EMLIO_WIRE_STREAM_SCHEDULER_H
#define EMLIO_WIRE_STREAM_SCHEDULER_H

#include "base/list.h"

enum {
    EMLIO_MAX_STREAMS = 32
};

typedef struct emlio_scheduler emlio_scheduler;

/* A request, as the scheduler sees it. Set `bytes`, an estimate; the rest is the scheduler's. */
typedef struct emlio_scheduler_entry {
    uint64_t bytes;
    uint64_t number;
    emlio_link link;
    struct emlio_inflight *inflights[2]; /* the second when it has been asked for twice */
} emlio_scheduler_entry;

/* One sending of a request. A stream's replies come in the order sent. */
typedef struct emlio_inflight {
    emlio_scheduler_entry *entry; /* NULL once its reply is of no use */
    unsigned stream;
    uint32_t id;
    uint32_t first_sample; /* the caller's own */
    uint64_t bytes;
    int64_t sent_at;
} emlio_inflight;

typedef struct emlio_scheduler_action {
    enum {
        EMLIO_CONNECT, /* answer with emlio_scheduler_up or emlio_scheduler_down, sooner or later */
        EMLIO_SEND,
        EMLIO_RESET, /* it has been silent for too long: close it and call emlio_scheduler_down */
    } kind;
    unsigned stream;
    emlio_inflight *inflight;
} emlio_scheduler_action;

typedef struct emlio_scheduler_stats {
    unsigned streams;
    int64_t rtt;
    double rate; /* bytes a second: the recent peak */
    uint64_t reconnects, hedged_bytes;
    int64_t busy; /* time with a reply outstanding, summed over streams */
} emlio_scheduler_stats;

/* `timeout` is how long a stream that owes something may be silent. `seed` is for the jitter of
 * the back-off, and must not be 0. For free(), or NULL. */
emlio_scheduler *emlio_scheduler_new(int64_t timeout, uint64_t seed);

/* Entries are served in the order added, and stay the scheduler's until removed. */
void emlio_scheduler_add(emlio_scheduler *self, emlio_scheduler_entry *entry);
void emlio_scheduler_remove(emlio_scheduler_entry *entry);

/* With `wanted`, one stream is kept open, or tried for, even without entries. */
void emlio_scheduler_keep_one(emlio_scheduler *self, bool wanted);

void emlio_scheduler_up(emlio_scheduler *self, unsigned stream, int64_t rtt, int64_t now);
/* Its entries go to other streams. */
void emlio_scheduler_down(emlio_scheduler *self, unsigned stream, int64_t now);
void emlio_scheduler_received(emlio_scheduler *self, unsigned stream, uint64_t bytes, int64_t now);
/* Something useful arrived, so past failures no longer slow down reconnecting. */
void emlio_scheduler_progressed(emlio_scheduler *self);

/* The request whose reply is next on a stream, or NULL. */
emlio_inflight *emlio_scheduler_expected(emlio_scheduler *self, unsigned stream);
/* That reply has ended. If its entry has not been removed, the entry is sent again. */
void emlio_scheduler_replied(emlio_scheduler *self, unsigned stream, int64_t now);

/* The next thing to do; false if there is nothing. */
bool emlio_scheduler_step(emlio_scheduler *self, int64_t now, emlio_scheduler_action *action);

/* Whether time alone can lead to an action, so that the caller has to keep stepping. */
bool emlio_scheduler_active(const emlio_scheduler *self);

emlio_scheduler_stats emlio_scheduler_report(const emlio_scheduler *self);

#endif
