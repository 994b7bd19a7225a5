/* Resolves a host's name, and takes its addresses in turn. A name is looked up on a thread of its
 * own, which may be left behind. One thread. */
#ifndef EMLIO_NET_RESOLVER_H
#define EMLIO_NET_RESOLVER_H

#include "net/socket.h"

/* All zeros is a new one. The members are the module's own. */
typedef struct emlio_resolver {
    struct emlio_lookup *lookup;
    const struct addrinfo *current;
} emlio_resolver;

/* The address to connect to, valid until the next call. `*found` is NULL while a look-up is under
 * way: call again once `wakeup` is signalled. With a `wakeup` of -1 it first waits, for up to
 * EMLIO_WATCH_PERIOD. `*unknown` is as for emlio_address_resolve. An answer is kept until all its
 * addresses have failed, and for a second at least, so a caller may retry as often as it likes. */
emlio_status emlio_resolver_get(emlio_resolver *self, const emlio_address *address, int wakeup,
                                const struct addrinfo **found, bool *unknown, emlio_error *err);

/* The address that was given has failed. False if it was the last one. */
bool emlio_resolver_advance(emlio_resolver *self);

/* How long that address may take to accept a connection. One of several may lead nowhere and say
 * nothing. The last gets longer, and a host's only address has no limit. */
int64_t emlio_resolver_connect_timeout(const emlio_resolver *self);

/* Makes it new again. The wakeup may be closed at once, even with a look-up under way. */
void emlio_resolver_clear(emlio_resolver *self);

#endif
