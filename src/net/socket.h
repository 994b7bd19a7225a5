/* Addresses and non-blocking TCP sockets. Buffer sizes are left alone: setting one would switch
 * off the kernel's autotuning. */
#ifndef EMLIO_NET_SOCKET_H
#define EMLIO_NET_SOCKET_H

#include <netdb.h>
#include <sys/types.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
    EMLIO_DEFAULT_PORT = 7420,
    EMLIO_ADDRESS_TEXT = 280
};

typedef struct emlio_address {
    char host[256];
    unsigned port;
} emlio_address;

/* HOST, HOST:PORT, [IPV6] or [IPV6]:PORT. The host may be empty. */
emlio_status emlio_address_parse(emlio_span text, emlio_address *address, emlio_error *err);
/* The same, for one that can be connected to. */
emlio_status emlio_address_parse_remote(emlio_span text, emlio_address *address, emlio_error *err);
void emlio_address_format(const emlio_address *address, char text[EMLIO_ADDRESS_TEXT]);

/* Blocks. An empty host is every local address. `*unknown`, unless NULL, tells a name that does not
 * exist from a look-up that failed. Free the list with freeaddrinfo. */
emlio_status emlio_address_resolve(const emlio_address *address, struct addrinfo **list,
                                   bool *unknown, emlio_error *err);
bool emlio_address_is_loopback(const struct sockaddr *address);
bool emlio_host_is_numeric(const char *host);

emlio_status emlio_socket_listen(const struct addrinfo *address, int *fd, emlio_error *err);

/* Returns at once. A failure may show only at the first read. */
emlio_status emlio_socket_connect(const struct addrinfo *address, int *fd, emlio_error *err);

/* A new connection, or -1 with errno set. */
int emlio_socket_accept(int listener);

/* Whether the socket's own address, or its peer's, is loopback. One that is still connecting knows
 * only its own, which is loopback if the other is. */
bool emlio_socket_is_loopback(int fd, bool peer);

/* The socket's own address, or its peer's; and that as text. */
emlio_address emlio_socket_address(int fd, bool peer);
void emlio_socket_name(int fd, bool peer, char text[EMLIO_ADDRESS_TEXT]);

/* A socket for asking the kernel about others, for close(); -1 in a sandbox that allows none. */
int emlio_peer_user_open(void);
/* The user at the other end of a loopback connection. EMLIO_END if that end has been closed. */
emlio_status emlio_peer_user(int diagnostics, int fd, uid_t *user, emlio_error *err);

#endif
