/* A job, its daemons and the network between them, on a clock that the test moves. The protocol's
 * own code makes every decision and every frame; what does I/O in the product is modelled. */
#ifndef EMLIO_SIMULATION_WORLD_H
#define EMLIO_SIMULATION_WORLD_H

#include "base/clock.h"
#include "wire/frame.h"
#include "wire/read_msg.h"
#include "wire/replica_balancer.h"
#include "wire/stream_scheduler.h"

enum {
    MAX_DAEMONS = 3,
    MAX_SAMPLES = 6, /* in a request */
    SHARDS = 5,
    RECORDS = 1000,
    MAX_PAYLOAD = 90
};
#define NEVER INT64_MAX

/* Things that happened, summed over schedules to show that each was tried. */
typedef enum sim_event {
    CUT,
    FLIP,
    STALL,
    BAD_FRAME,
    BAD_PAYLOAD,
    PARTIAL_REPLY,
    HEDGE,
    RESET,
    REFUSAL,
    CANCEL,
    SECOND_HOLDER,
    SIM_EVENTS
} sim_event;

typedef struct world {
    uint64_t seed, draws;
    int64_t now;
    int64_t calm_at; /* no fault begins after this */
    int64_t timeout;
    /* Chances in a thousand. */
    unsigned cuts, flips, stalls, partial_replies, refusals, cancels;
    uint64_t *happened;
} world;

uint64_t draw(world *w, uint64_t below);
/* Never true once all is calm. Otherwise it counts `what`. */
bool strikes(world *w, unsigned in_a_thousand, sim_event what);

_Noreturn void broken(const world *w, const char *promise);
#define EXPECT(w, promise) ((promise) ? (void)0 : broken(w, #promise))

/* What a sample holds. */
emlio_span payload_of(const emlio_sample *sample, uint8_t space[MAX_PAYLOAD]);

/* Gives a reader as many of the bytes as it wants, of which there must be some. */
emlio_status feed(emlio_frame_reader *reader, emlio_span *bytes, emlio_frame *frame);

/* One direction of a connection. */
typedef struct direction {
    emlio_bytes bytes;
    size_t delivered;
    int64_t due;
} direction;

/* A connection, with the daemon at its far end. All zeros is a closed one. */
typedef struct connection {
    int64_t rtt, slowness;
    direction up, down;
    emlio_frame_reader reader; /* the daemon's */
    uint32_t next_id;
    bool cut;
} connection;

void connection_open(world *w, connection *c, int64_t rtt);
void connection_close(connection *c);
void connection_send(world *w, connection *c, const emlio_read_head *head,
                     const emlio_sample *samples);
/* When it next has something to do. */
int64_t connection_due(const connection *c);
/* Lets the daemon work, and returns what reaches the client now. Then look at `cut`. */
emlio_span connection_advance(world *w, connection *c);

/* A request to one daemon. */
typedef struct attempt {
    emlio_scheduler_entry entry;
    emlio_sample samples[MAX_SAMPLES];
    uint32_t count, answered;
    bool out;
    void (*on_end)(struct attempt *attempt, emlio_attempt_result result);
} attempt;

/* The job's streams to one daemon, as source/daemon_client.c has them. */
typedef struct client client;

/* The daemon is away from `dies_at` until `returns_at`. */
client *client_new(world *w, int64_t rtt, int64_t dies_at, int64_t returns_at);
void client_free(client *c);
void client_submit(client *c, attempt *t);
void client_cancel(attempt *t);
/* Does what is due, and returns when it next needs to be called. */
int64_t client_turn(client *c);
bool client_is_down(const client *c);

#endif
