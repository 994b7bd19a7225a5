/* Takes lines of the line protocol, and writes them in batches, on a thread of its own, to a file
 * or to InfluxDB (docs/reference/energy-logs.md). In a forked child, every call does nothing. */
#ifndef EMLIO_ENERGY_SINK_H
#define EMLIO_ENERGY_SINK_H

#include "base/atomic_file.h"
#include "base/clock.h"

typedef struct emlio_sink emlio_sink;

typedef struct emlio_sink_settings {
    const char *where;     /* a path or a URL */
    const char *spool_dir; /* NULL for the index folder */
    uint64_t spool_bytes;
} emlio_sink_settings;

typedef struct emlio_sink_state {
    char name[512];    /* printable, and without secrets */
    uint64_t written;  /* lines that the file or the database has taken */
    uint64_t waiting;  /* in memory or in the spool, whichever sink put them there */
    uint64_t dropped;  /* rejected by the database, or over a limit */
    char problem[512]; /* why lines wait or were dropped; empty if all is well */
} emlio_sink_state;

/* Fails for a file that cannot be written or a URL that is wrong, but not for a database that is
 * down. */
emlio_status emlio_sink_open(const emlio_sink_settings *settings, emlio_sink **sink,
                             emlio_error *err);

/* Copies whole lines, and never waits for I/O. Any thread. After the finish, it does nothing. */
void emlio_sink_write(emlio_sink *sink, emlio_span lines);

/* Any thread. */
void emlio_sink_report(emlio_sink *sink, emlio_sink_state *state);

/* Delivers what is waiting or, after a few seconds, leaves it in the spool for the next sink to the
 * same database. What neither took counts as dropped. Ends the thread. Once only. */
void emlio_sink_finish(emlio_sink *sink);

/* It has been finished. Accepts NULL. */
void emlio_sink_free(emlio_sink *sink);

/* The only kind of file that a sink adds to. */
extern const emlio_file_kind emlio_energy_log_kind;

/* The rest is between a sink and its writer, which runs on the sink's thread. */

/* How long lines gather before they are written. */
#define EMLIO_SINK_PERIOD EMLIO_SECOND

/* An error whose status is EMLIO_OK is none. */
typedef struct emlio_sink_stats {
    uint64_t written, spooled, dropped;
    emlio_error delay;       /* why lines wait just now */
    emlio_error spool_error; /* why they cannot do so in the spool */
    emlio_error loss;        /* why the latest were dropped */
} emlio_sink_stats;

/* The first member of each kind of writer. */
typedef struct emlio_sink_writer {
    /* Called each period, and a `last` time at the finish. What it leaves stays in memory. */
    void (*deliver)(struct emlio_sink_writer *writer, bool last);
    void (*close)(struct emlio_sink_writer *writer);
    const char *name; /* without secrets; needed only until the sink is open */
    emlio_sink *sink;
    emlio_sink_stats stats;
} emlio_sink_writer;

/* The sink sets `sink`. Once `*writer` is set, it is closed on failure too. */
emlio_status emlio_file_writer_open(const char *path, emlio_sink_writer **writer, emlio_error *err);
emlio_status emlio_influx_writer_open(const emlio_sink_settings *settings,
                                      emlio_sink_writer **writer, emlio_error *err);

/* Adds the new lines to those that the writer holds. */
void emlio_sink_collect(emlio_sink *sink);

/* They stay valid until the next collect or consume. */
emlio_span emlio_sink_held(const emlio_sink *sink);

/* Drops the first `size` bytes that are held and with that publishes the writer's stats. */
void emlio_sink_consume(emlio_sink *sink, size_t size);

/* Shows that the writer is not stuck. Returns its deadline, which is INT64_MAX until the finish. */
int64_t emlio_sink_heartbeat(emlio_sink *sink);

/* Adds to `kept` the lines that fit in `limit` bytes, of which `used` are taken, and returns how
 * many did not. Batch events stay out of the last quarter, which leaves it to ticks and epochs. */
uint64_t emlio_sink_admit(emlio_bytes *kept, emlio_span lines, uint64_t used, uint64_t limit);

#endif
