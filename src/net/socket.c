#include "net/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/options.h"

static emlio_status split_address(char *text, emlio_address *address, emlio_error *err)
{
    char *host = text, *rest = text + strcspn(text, ":");
    if (*text == '[' && strchr(text, ']')) {
        host++;
        rest = strchr(text, ']');
        *rest++ = '\0';
    }
    int64_t port = EMLIO_DEFAULT_PORT;
    if (*rest == ':' && !strchr(rest + 1, ':')) {
        *rest = '\0';
        if (emlio_parse_int("the port", rest + 1, 0, UINT16_MAX, &port, err) != EMLIO_OK)
            return EMLIO_EINVAL;
    }
    if (*rest || strlen(host) >= sizeof address->host || strpbrk(host, "[]/@ "))
        return emlio_fail(err, EMLIO_EINVAL, "an address must be HOST, HOST:PORT or [IPV6]:PORT");
    snprintf(address->host, sizeof address->host, "%s", host);
    address->port = (unsigned)port;
    return EMLIO_OK;
}

emlio_status emlio_address_parse(emlio_span text, emlio_address *address, emlio_error *err)
{
    char *copy = emlio_span_to_text(text);
    emlio_status rc = copy ? split_address(copy, address, err) : emlio_fail_memory(err);
    free(copy);
    return rc;
}

emlio_status emlio_address_parse_remote(emlio_span text, emlio_address *address, emlio_error *err)
{
    emlio_status rc = emlio_address_parse(text, address, err);
    if (rc == EMLIO_OK && (!*address->host || address->port == 0))
        return emlio_fail(err, EMLIO_EINVAL, "an address needs a host, and a port other than 0");
    return rc;
}

void emlio_address_format(const emlio_address *address, char text[EMLIO_ADDRESS_TEXT])
{
    bool six = strchr(address->host, ':') != NULL;
    snprintf(text, EMLIO_ADDRESS_TEXT, "%s%s%s:%u", six ? "[" : "", address->host, six ? "]" : "",
             address->port);
}

emlio_status emlio_address_resolve(const emlio_address *address, struct addrinfo **list,
                                   bool *unknown, emlio_error *err)
{
    char port[16];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    int failure = getaddrinfo(*address->host ? address->host : NULL, port, &hints, list);
    if (unknown)
        *unknown = failure == EAI_NONAME;
    if (failure)
        return emlio_fail(err, EMLIO_ESOURCE, "cannot resolve %s: %s", address->host,
                          gai_strerror(failure));
    return EMLIO_OK;
}

bool emlio_address_is_loopback(const struct sockaddr *address)
{
    const struct sockaddr_in *four = (const void *)address;
    const struct sockaddr_in6 *six = (const void *)address;
    if (address->sa_family == AF_INET)
        return ntohl(four->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return address->sa_family == AF_INET6 && (IN6_IS_ADDR_LOOPBACK(&six->sin6_addr) ||
                                              (IN6_IS_ADDR_V4MAPPED(&six->sin6_addr) &&
                                               six->sin6_addr.s6_addr[12] == IN_LOOPBACKNET));
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* Keepalives hold a NAT's entry open while the trainer pauses, and reap peers that have vanished.
 * Accepted sockets inherit all of this from their listener. */
static int open_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 15);
    }
    return fd;
}

static emlio_status fail_socket(int *fd, const char *action, emlio_error *err)
{
    emlio_error_set_errno(err, EMLIO_ESOURCE, errno, "cannot %s", action);
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return EMLIO_ESOURCE;
}

emlio_status emlio_socket_listen(const struct addrinfo *address, int *fd, emlio_error *err)
{
    *fd = open_socket(address);
    if (*fd < 0)
        return fail_socket(fd, "listen", err);
    set_option(*fd, SOL_SOCKET, SO_REUSEADDR, 1);
    /* Loopback has no queue to protect, and where BBR is the default, its pacing timers cost as
     * much as the transfer. Every kernel has Reno. Choosing it after the accept leaves pacing on.
     */
    if (emlio_address_is_loopback(address->ai_addr))
        setsockopt(*fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    if (bind(*fd, address->ai_addr, address->ai_addrlen) != 0 || listen(*fd, SOMAXCONN) != 0)
        return fail_socket(fd, "listen", err);
    return EMLIO_OK;
}

emlio_status emlio_socket_connect(const struct addrinfo *address, int *fd, emlio_error *err)
{
    *fd = open_socket(address);
    if (*fd < 0 ||
        (connect(*fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS))
        return fail_socket(fd, "connect", err);
    return EMLIO_OK;
}

int emlio_socket_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

bool emlio_host_is_numeric(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

bool emlio_socket_is_loopback(int fd, bool peer)
{
    struct sockaddr_storage storage = {0};
    struct sockaddr *raw = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    return (peer ? getpeername(fd, raw, &size) : getsockname(fd, raw, &size)) == 0 &&
           emlio_address_is_loopback(raw);
}

emlio_address emlio_socket_address(int fd, bool peer)
{
    struct sockaddr_storage storage;
    struct sockaddr *raw = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    emlio_address address = {"unknown", 0};
    char port[16] = "0";
    if ((peer ? getpeername(fd, raw, &size) : getsockname(fd, raw, &size)) == 0)
        getnameinfo(raw, size, address.host, sizeof address.host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    address.port = (unsigned)strtoul(port, NULL, 10);
    return address;
}

void emlio_socket_name(int fd, bool peer, char text[EMLIO_ADDRESS_TEXT])
{
    emlio_address address = emlio_socket_address(fd, peer);
    emlio_address_format(&address, text);
}
