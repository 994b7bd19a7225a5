/* Writes one monitor's ticks and events to a sink (docs/reference/energy-logs.md). Any thread. */
#ifndef EMLIO_ENERGY_LOG_WRITER_H
#define EMLIO_ENERGY_LOG_WRITER_H

#include <sys/types.h>

#include "energy/accumulator.h"
#include "energy/sink.h"

typedef struct emlio_journal emlio_journal;

/* Numbers that are negative, or NAN, are left out. */
typedef struct emlio_happening {
    const char *role; /* loader, daemon, push, receiver or monitor */
    const char *kind; /* batch_sent, batch_received, epoch_start, epoch_end, window, clock_offset */
    const char *name; /* of the source, the peer or the window */
    int64_t rank, epoch, step, samples, bytes;
    double seconds; /* how long a window or an epoch lasted; a peer's clock less ours */
} emlio_happening;

/* One with only these three set. */
static inline emlio_happening emlio_happening_of(const char *role, const char *kind,
                                                 const char *name)
{
    return (emlio_happening){role, kind, name, -1, -1, -1, -1, -1, NAN};
}

/* `program` and `pid` say whose share is logged. */
emlio_status emlio_journal_open(const emlio_sink_settings *settings, const char *node,
                                const char *program, pid_t pid, emlio_journal **journal,
                                emlio_error *err);

/* Before any tick. */
void emlio_journal_begin(emlio_journal *journal, const emlio_basis bases[EMLIO_COMPONENTS],
                         int64_t interval);
void emlio_journal_tick(emlio_journal *journal, const emlio_tick *tick);
void emlio_journal_event(emlio_journal *journal, const emlio_happening *happening);

/* The wall clock has stepped, so times may come again. */
void emlio_journal_step(emlio_journal *journal);

emlio_sink *emlio_journal_sink(const emlio_journal *journal);

/* Its sink has been finished. Accepts NULL. */
void emlio_journal_free(emlio_journal *journal);

#endif
