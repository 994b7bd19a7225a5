/* An event loop: one thread that advances its share of a server's sessions. */
#ifndef EMLIO_SERVER_EVENT_LOOP_H
#define EMLIO_SERVER_EVENT_LOOP_H

#include "server/session.h"

typedef struct emlio_loop emlio_loop;

emlio_status emlio_loop_new(emlio_server_state *server, emlio_loop **loop, emlio_error *err);

/* Takes a new connection, and releases its client when that is over. Any thread. */
void emlio_loop_adopt(emlio_loop *loop, emlio_transport *transport, emlio_client *client);

/* Advances all its sessions, or only those that wait for a rescan. Any thread. */
void emlio_loop_wake(emlio_loop *loop, bool all);

/* Closes its sessions and waits for their reads. */
void emlio_loop_free(emlio_loop *loop);

#endif
