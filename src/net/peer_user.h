/* Finds the user at the other end of a loopback connection, which TCP does not tell. One thread. */
#ifndef EMLIO_NET_PEER_USER_H
#define EMLIO_NET_PEER_USER_H

#include <sys/types.h>

#include "base/error.h"

/* A socket for asking the kernel, for close(). It is -1 in a sandbox that allows none. */
int emlio_peer_user_open(void);

/* Who owns the peer's socket. EMLIO_END if nobody does any more: it has been closed. */
emlio_status emlio_peer_user(int diagnostics, int fd, uid_t *user, emlio_error *err);

#endif
