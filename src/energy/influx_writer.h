/* Takes a backlog's lines to InfluxDB: straight there while it answers, and otherwise by way of the
 * spool. One thread at a time. */
#ifndef EMLIO_ENERGY_INFLUX_WRITER_H
#define EMLIO_ENERGY_INFLUX_WRITER_H

#include "energy/line_buffer.h"

typedef struct emlio_courier emlio_courier;

/* Makes no request. */
emlio_status emlio_courier_open(const emlio_sink_settings *settings, emlio_line_buffer *backlog,
                                emlio_courier **courier, emlio_error *err);

/* Accepts NULL. */
void emlio_courier_close(emlio_courier *courier);

const char *emlio_courier_name(const emlio_courier *courier);

/* One round, to be called each period. While it waits for the database, it spools new lines. */
void emlio_courier_deliver(emlio_courier *courier);

/* After the backlog's close: goes on trying until its deadline. */
void emlio_courier_finish(emlio_courier *courier);

#endif
