/* Takes lines of the line protocol, and writes them in batches, on a thread of its own, to a file
 * or to InfluxDB (docs/reference/energy-logs.md). In a forked child, every call does nothing. */
#ifndef EMLIO_ENERGY_SINK_H
#define EMLIO_ENERGY_SINK_H

#include "base/bytes.h"
#include "base/error.h"

typedef struct emlio_sink emlio_sink;

typedef struct emlio_sink_settings {
    const char *where;     /* a path or a URL */
    const char *spool_dir; /* NULL for the cache folder */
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

#endif
