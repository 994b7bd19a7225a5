/* Decides which stream carries which request, how many streams there are, and when to ask again or
 * reconnect. It does no I/O and reads no clock: events go in and actions come out. One thread. */
#ifndef EMLIO_WIRE_STREAM_SCHEDULER_H
#define EMLIO_WIRE_STREAM_SCHEDULER_H

#include "base/list.h"

enum {
    EMLIO_MAX_STREAMS = 32
};

typedef struct emlio_flow emlio_flow;

/* A request, as the flow sees it. Set `bytes`, an estimate; the rest is the flow's. */
typedef struct emlio_ticket {
    uint64_t bytes;
    uint64_t number;
    emlio_link link;
    struct emlio_flight *flights[2]; /* the second when it has been asked for twice */
} emlio_ticket;

/* One sending of a request. A stream's flights land in the order sent. */
typedef struct emlio_flight {
    emlio_ticket *ticket; /* NULL once its reply is of no use */
    unsigned stream;
    uint32_t id;
    uint32_t first_item; /* the caller's own */
    uint64_t bytes;
    int64_t sent_at;
} emlio_flight;

typedef struct emlio_action {
    enum {
        EMLIO_CONNECT, /* answer with emlio_flow_up or emlio_flow_down, sooner or later */
        EMLIO_SEND,
        EMLIO_RESET, /* it has been silent for too long: close it and call emlio_flow_down */
    } kind;
    unsigned stream;
    emlio_flight *flight;
} emlio_action;

typedef struct emlio_flow_stats {
    unsigned streams;
    int64_t rtt;
    double rate; /* bytes a second: the recent peak */
    uint64_t reconnects, hedged_bytes;
    int64_t busy; /* time with a reply outstanding, summed over streams */
} emlio_flow_stats;

/* `patience` is how long a stream that owes something may be silent. */
emlio_flow *emlio_flow_new(int64_t patience);
void emlio_flow_free(emlio_flow *flow);

/* Tickets are served in the order added, and stay the flow's until removed. */
void emlio_flow_add(emlio_flow *flow, emlio_ticket *ticket);
void emlio_flow_remove(emlio_ticket *ticket);

/* With `wanted`, one stream is kept open, or tried for, even without tickets. */
void emlio_flow_keep_one(emlio_flow *flow, bool wanted);

void emlio_flow_up(emlio_flow *flow, unsigned stream, int64_t rtt, int64_t now);
/* Its tickets go to other streams. */
void emlio_flow_down(emlio_flow *flow, unsigned stream, int64_t now);
void emlio_flow_heard(emlio_flow *flow, unsigned stream, uint64_t bytes, int64_t now);
/* Something useful arrived, so past failures no longer slow down reconnecting. */
void emlio_flow_progressed(emlio_flow *flow);

/* The flight whose reply is next on a stream, or NULL. */
emlio_flight *emlio_flow_expected(emlio_flow *flow, unsigned stream);
/* That reply has ended. If its ticket has not been removed, the ticket is sent again. */
void emlio_flow_landed(emlio_flow *flow, unsigned stream, int64_t now);

/* The next thing to do; false if there is nothing. */
bool emlio_flow_step(emlio_flow *flow, int64_t now, emlio_action *action);

/* Whether time alone can lead to an action, so that the caller has to keep stepping. */
bool emlio_flow_active(const emlio_flow *flow);

emlio_flow_stats emlio_flow_report(const emlio_flow *flow);

#endif
