/* A server's listening socket, and the thread that admits connections and hands them to loops. */
#ifndef EMLIO_SERVER_ACCEPTOR_H
#define EMLIO_SERVER_ACCEPTOR_H

#include "server/event_loop.h"

/* Begin with zeros, and both descriptors at -1. */
typedef struct emlio_acceptor {
    int listener, diagnostics; /* the second is from emlio_peer_user_open */
    bool owner_only;
    char address[EMLIO_ADDRESS_TEXT]; /* with the port that was bound */

    /* Set these before starting. They are borrowed. */
    emlio_clients *clients;
    const emlio_watch *log;
    emlio_loop **loops;
    size_t loop_count;

    pthread_t thread;
    bool started;
    atomic_bool stopped;
} emlio_acceptor;

/* Unless `anywhere`, the address must be loopback, and only this process's user and root get in. */
emlio_status emlio_acceptor_listen(emlio_acceptor *acceptor, const char *address, bool anywhere,
                                   emlio_error *err);
emlio_status emlio_acceptor_start(emlio_acceptor *acceptor, emlio_error *err);

/* Refuses connections from now on, and leaves the port to another process. The descriptors stay
 * yours to close. */
void emlio_acceptor_stop(emlio_acceptor *acceptor);

#endif
