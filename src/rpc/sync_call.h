/* A connection for calls, whose user waits. A daemon that is working says so every second, so one
 * that stays silent is given up. One thread at a time. After a failure, close it. */
#ifndef EMLIO_RPC_SYNC_CALL_H
#define EMLIO_RPC_SYNC_CALL_H

#include "base/clock.h"
#include "net/socket.h"
#include "rpc/credentials.h"

#define EMLIO_LONGEST_SILENCE (3 * EMLIO_SECOND)

typedef struct emlio_line emlio_line;

emlio_status emlio_line_open(const emlio_address *address, const char *dataset,
                             emlio_credentials *credentials, const emlio_watch *watch,
                             emlio_line **line, emlio_error *err);
/* Accepts NULL. */
void emlio_line_close(emlio_line *line);

/* `call` is a whole frame. */
emlio_status emlio_line_send(emlio_line *line, const emlio_bytes *call, const emlio_watch *watch,
                             emlio_error *err);
/* The body is valid until the line is next used. */
emlio_status emlio_line_receive(emlio_line *line, const emlio_watch *watch, emlio_span *answer,
                                emlio_error *err);

/* Between calls: gives back the memory of a large answer. */
void emlio_line_rest(emlio_line *line);
/* Between calls: false if the daemon has hung up. */
bool emlio_line_is_up(const emlio_line *line);

#endif
