/* The lines that a sink holds in memory, and the counts of what became of the others. Any thread
 * adds lines; one, the writer, takes them away. No call does I/O, or waits for any. */
#ifndef EMLIO_ENERGY_LINE_BUFFER_H
#define EMLIO_ENERGY_LINE_BUFFER_H

#include "base/clock.h"
#include "energy/sink.h"

/* How long lines gather before they are written. */
#define EMLIO_LINE_BUFFER_PERIOD EMLIO_SECOND

typedef struct emlio_line_buffer emlio_line_buffer;

/* The writer's account. An error whose status is EMLIO_OK is none. */
typedef struct emlio_sink_stats {
    uint64_t written, spooled, dropped;
    emlio_error delay;   /* why lines wait just now */
    emlio_error spoiled; /* why they cannot do so in the spool */
    emlio_error loss;    /* why the latest were dropped */
} emlio_sink_stats;

/* NULL if memory runs out. */
emlio_line_buffer *emlio_line_buffer_new(void);
void emlio_line_buffer_free(emlio_line_buffer *backlog);

/* Adds to `kept` the lines that fit in `limit` bytes, of which `used` are taken, and returns how
 * many did not. Batch events stay out of the last quarter, which leaves it to ticks and epochs. */
uint64_t emlio_line_buffer_admit(emlio_bytes *kept, emlio_span lines, uint64_t used,
                                 uint64_t limit);

/* Does nothing after the close. */
void emlio_line_buffer_add(emlio_line_buffer *backlog, emlio_span lines);

/* Sets all but the name. */
void emlio_line_buffer_report(emlio_line_buffer *backlog, emlio_sink_state *state);

/* Gives the writer until `deadline`, and waits for its end until `last_moment`. False if it is
 * stuck. Lines that are still in memory then count as dropped, and the report changes no more. */
bool emlio_line_buffer_close(emlio_line_buffer *backlog, int64_t deadline, int64_t last_moment);

/* The rest is for the writer. */

/* Sleeps until `time`, or until many lines have come. False once it is closed. */
bool emlio_line_buffer_wait(emlio_line_buffer *backlog, int64_t time);

/* Shows that the writer is not stuck. Returns the deadline, which is INT64_MAX until the close. */
int64_t emlio_line_buffer_pulse(emlio_line_buffer *backlog);

/* Adds the new lines to those that the writer holds. */
void emlio_line_buffer_collect(emlio_line_buffer *backlog);

/* They stay valid until the next collect or settle. */
emlio_span emlio_line_buffer_held(const emlio_line_buffer *backlog);

/* Forgets the first `size` bytes that it holds and, in the same moment, takes the new account. */
void emlio_line_buffer_settle(emlio_line_buffer *backlog, size_t size,
                              const emlio_sink_stats *ledger);

void emlio_line_buffer_end(emlio_line_buffer *backlog);

#endif
