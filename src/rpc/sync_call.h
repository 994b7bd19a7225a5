/* A connection for calls, whose user waits. A daemon that is working says so every second, so one
 * that stays silent is given up. One thread at a time. After a failure, close it. */
#ifndef EMLIO_RPC_SYNC_CALL_H
#define EMLIO_RPC_SYNC_CALL_H

#include "base/clock.h"
#include "net/socket.h"
#include "rpc/credentials.h"

#define EMLIO_CALL_TIMEOUT (3 * EMLIO_SECOND)

typedef struct emlio_sync_conn emlio_sync_conn;

emlio_status emlio_sync_open(const emlio_address *address, const char *dataset,
                             emlio_credentials *credentials, const emlio_watch *watch,
                             emlio_sync_conn **line, emlio_error *err);
/* Accepts NULL. */
void emlio_sync_close(emlio_sync_conn *line);

/* `call` is a whole frame. */
emlio_status emlio_sync_send(emlio_sync_conn *line, const emlio_bytes *call,
                             const emlio_watch *watch, emlio_error *err);
/* The body is valid until the line is next used. */
emlio_status emlio_sync_receive(emlio_sync_conn *line, const emlio_watch *watch, emlio_span *answer,
                                emlio_error *err);

/* Between calls: gives back the memory of a large answer. */
void emlio_sync_trim(emlio_sync_conn *line);
/* Between calls: false if the daemon has hung up. */
bool emlio_sync_is_up(const emlio_sync_conn *line);

#endif
