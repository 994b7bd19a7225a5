/* Writes one monitor's ticks and events to a sink (docs/reference/energy-logs.md). Any thread. */
#ifndef EMLIO_ENERGY_LOG_WRITER_H
#define EMLIO_ENERGY_LOG_WRITER_H

#include <pthread.h>

#include "energy/accumulator.h"
#include "energy/sink.h"

typedef struct emlio_log_writer {
    emlio_sink *sink;
    const char *node;
    char program[256], id[17];
    pid_t pid;
    emlio_energy_kind kinds[EMLIO_COMPONENTS];

    pthread_mutex_t lock;
    emlio_bytes text;
    unsigned steps; /* of the wall clock */
    int64_t latest_event;
} emlio_log_writer;

/* Numbers that are negative, or NAN, are left out. */
typedef struct emlio_log_event {
    const char *role; /* loader, daemon, push, receiver or monitor */
    const char *kind; /* batch_sent, batch_received, epoch_start, epoch_end, window, clock_offset */
    const char *name; /* of the source, the peer or the window */
    int64_t rank, epoch, step, samples, bytes;
    double seconds; /* how long a window or an epoch lasted; a peer's clock less ours */
} emlio_log_event;

/* One with only these three set. */
static inline emlio_log_event emlio_log_event_of(const char *role, const char *kind,
                                                 const char *name)
{
    return (emlio_log_event){role, kind, name, -1, -1, -1, -1, -1, NAN};
}

/* Borrows `node`. `program` and `pid` say whose share is logged. */
emlio_status emlio_log_writer_open(const emlio_sink_settings *settings, const char *node,
                                   const char *program, pid_t pid, emlio_log_writer *writer,
                                   emlio_error *err);

/* Before any tick. */
void emlio_log_writer_begin(emlio_log_writer *writer, const emlio_provenance *provs,
                            int64_t interval);
void emlio_log_writer_tick(emlio_log_writer *writer, const emlio_tick *tick);
void emlio_log_writer_event(emlio_log_writer *writer, const emlio_log_event *event);

/* The wall clock has stepped, so times may come again. */
void emlio_log_writer_clock_step(emlio_log_writer *writer);

/* Its sink has been finished. Accepts all zeros. */
void emlio_log_writer_close(emlio_log_writer *writer);

#endif
